//! The flags of `fastreport rewrite`.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use fastreport_passes::model::Itrace;
use fastreport_passes::schedule::View;
use fastreport_passes::session::Options;

use super::common::RunArgs;
use crate::failure::Failure;
use crate::perf_config;

const EXAMPLES: &str = "\
Examples:
  fastreport rewrite perf.data.dir -o perf.data        one file, for perf, samply and other readers
  fastreport rewrite perf.data -o quick --split -z     a directory that fastreport reads in one pass
  fastreport rewrite etm.data -o samples.data --itrace=i1000i";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub struct RewriteArgs {
    /// A perf.data file or a `perf record --threads` directory, damaged or not [default: perf.data]
    #[arg(value_name = "PATH", conflicts_with = "input")]
    path: Option<PathBuf>,
    /// The same as PATH; `-` is standard input
    #[arg(short, long, value_name = "PATH")]
    input: Option<PathBuf>,
    /// The file to write or replace; with --split, the directory to make
    #[arg(short, long, value_name = "PATH")]
    pub output: PathBuf,
    /// Write a directory with the side-band records in `data` and only samples in `data.N`
    #[arg(long)]
    pub split: bool,
    /// Compress the samples of --split with zstd, at a level from 1 to 22 [default level: 1]
    #[arg(short = 'z', long, value_name = "LEVEL", requires = "split")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=22))]
    pub compress: Option<u8>,
    /// Replace hardware trace by samples, chosen with the letters that `report` takes
    #[arg(long, value_name = "LETTERS", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    itrace: Option<Itrace>,
    /// Say nothing but errors and damage
    #[arg(short, long)]
    pub quiet: bool,
    /// Accepted because perf needs it for files of other users
    #[arg(short, long, hide = true)]
    force: bool,
    #[command(flatten)]
    code: CodeArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

/// Binaries are needed to decode trace, to unwind, and to tell moved text from generated code.
#[derive(Args, Debug)]
#[command(next_help_heading = "Finding code")]
struct CodeArgs {
    /// Look for the recorded machine's files under this directory
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
    /// The recorded kernel's vmlinux
    #[arg(short = 'k', long, value_name = "FILE")]
    vmlinux: Option<PathBuf>,
    /// A build-id cache or a `perf archive` bundle; may be repeated [default: perf's buildid.dir, or ~/.debug]
    #[arg(long, value_name = "PATH")]
    buildid_dir: Vec<PathBuf>,
}

impl RewriteArgs {
    pub fn input(&self) -> PathBuf {
        super::inputs(self.path.iter().chain(&self.input).cloned().collect()).swap_remove(0)
    }

    pub fn options(&self) -> Result<Options, Failure> {
        let CodeArgs { symfs, vmlinux, buildid_dir } = &self.code;
        for path in [symfs, vmlinux].into_iter().flatten().chain(buildid_dir) {
            path.metadata().with_context(|| path.display().to_string())?;
        }
        let symbols = fastreport_symbols::Options {
            symfs: symfs.clone(),
            vmlinux: vmlinux.clone(),
            buildid_dirs: perf_config::buildid_dirs(buildid_dir),
            ..Default::default()
        };
        Ok(Options { symbols, itrace: self.itrace, view: View::Records, ..Options::default() })
    }
}
