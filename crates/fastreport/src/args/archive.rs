//! The flags of `fastreport archive`.

use std::path::{Path, PathBuf};

use clap::Args;
use fastreport_format::Codec;

use super::common::{NameArgs, RunArgs};
use crate::failure::Failure;

const EXAMPLES: &str = "\
Examples:
  fastreport archive                                 perf.data.tar.bz2, to be kept beside perf.data
  fastreport archive --all -o job.tar.zst            with the recording; `fastreport job.tar.zst` reads it anywhere
  fastreport archive night/*.data --store symbols    one folder for all, to be given to --buildid-dir";

const ENDINGS: [(&str, Option<Codec>); 5] = [
    (".tar.bz2", Some(Codec::Bzip2)),
    (".tar.zst", Some(Codec::Zstd)),
    (".tar.gz", Some(Codec::Gzip)),
    (".tgz", Some(Codec::Gzip)),
    (".tar", None),
];

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub struct ArchiveArgs {
    /// The recordings [default: perf.data]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The same as PATH; `-` is standard input
    #[arg(short, long, value_name = "PATH")]
    input: Vec<PathBuf>,
    /// The bundle to write: NAME.tar.bz2, .tar.zst (far quicker), .tar.gz or .tar [default: PATH.tar.bz2, or
    /// PATH.all.tar.bz2 with --all]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Put the recording into the bundle too
    #[arg(long)]
    pub all: bool,
    /// Add to this folder, a build-id cache that keeps each file once, instead of writing a bundle
    #[arg(long, value_name = "DIR", conflicts_with_all = ["output", "all"])]
    pub store: Option<PathBuf>,
    /// Say nothing but errors and damage
    #[arg(short, long)]
    pub quiet: bool,
    #[command(flatten)]
    pub names: NameArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

pub enum Target {
    Bundle { path: PathBuf, codec: Option<Codec> },
    Store(PathBuf),
}

impl ArchiveArgs {
    pub fn inputs(&self) -> Vec<PathBuf> {
        super::inputs(self.paths.iter().chain(&self.input).cloned().collect())
    }

    pub fn target(&self, inputs: &[PathBuf]) -> Result<Target, Failure> {
        let usage = |message: &str| Failure::Usage(message.to_owned());
        if let Some(store) = &self.store {
            return Ok(Target::Store(store.clone()));
        }
        if self.all && inputs.len() > 1 {
            return Err(usage("--all takes one recording; for several, leave it out and copy them beside the bundle"));
        }
        let path = match (&self.output, inputs) {
            (Some(path), _) => path.clone(),
            (None, [input]) if input != Path::new("-") && input.file_name().is_some() => {
                input.components().as_path().with_added_extension(if self.all { "all.tar.bz2" } else { "tar.bz2" })
            }
            _ => return Err(usage("name the bundle with -o, or a folder with --store")),
        };
        let has_ending = |(ending, _): &(&str, _)| path.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes());
        match ENDINGS.into_iter().find(has_ending) {
            Some((_, codec)) => Ok(Target::Bundle { path, codec }),
            None => Err(usage(&format!(
                "{}: a bundle's name ends in .tar.bz2, .tar.zst, .tar.gz or .tar; for a folder, use --store",
                path.display()
            ))),
        }
    }
}
