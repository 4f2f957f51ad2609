//! The flags of `fastreport batch`.

use std::ops::Range;
use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::common::{NameArgs, RunArgs, SelectArgs};
use super::output::Format;
use super::report::{LayoutArgs, RowArgs};
use super::trust::CheckArgs;

#[derive(Args, Debug)]
pub struct BatchArgs {
    /// Where to look for recordings, their archives and saved profiles, at any depth
    pub folder: PathBuf,
    /// The folder for the reports and the index; a later run goes on from what is there
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// The formats of each report; parquet is always written, and html for the merged report
    #[arg(long, value_enum, value_name = "FORMAT,...", value_delimiter = ',', default_value = "text")]
    pub format: Vec<Format>,
    /// What the merged profile tells apart beside hosts, commands, stacks and the sort keys; its size grows with these
    #[arg(long, value_enum, value_name = "KEY,...", value_delimiter = ',')]
    pub keep: Vec<Kept>,
    /// Make every report again, as after supplying binaries that were missing
    #[arg(long)]
    pub redo: bool,
    /// Run on the workers of this Dask scheduler, such as tcp://head:8786; they must see the same paths
    #[arg(long, value_name = "ADDRESS", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub scheduler: Option<String>,
    /// Name only the inputs that failed or are damaged
    #[arg(short, long)]
    pub quiet: bool,
    #[command(flatten)]
    pub step: StepArgs,
    #[command(flatten)]
    pub rows: RowArgs,
    #[command(flatten)]
    pub layout: LayoutArgs,
    #[command(flatten)]
    pub select: SelectArgs,
    /// Only these objects, by base name or path
    #[arg(short, long, value_name = "DSO,...")]
    pub dsos: Option<String>,
    #[command(flatten)]
    pub names: NameArgs,
    #[command(flatten)]
    pub checks: CheckArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Kept {
    Recording,
    /// Processes and threads
    Pid,
    Cpu,
}

/// What the Python package adds to a batch's command line to have a worker do one step of it.
#[derive(Args, Debug)]
pub struct StepArgs {
    /// The work folder of the run
    #[arg(long, hide = true, requires = "step_part")]
    pub step_work: Option<PathBuf>,
    /// The number of the partial profile to make
    #[arg(long, hide = true, requires = "step_work")]
    pub step_part: Option<usize>,
    /// The inputs to report on and add, as START..END
    #[arg(long, hide = true, requires = "step_work", value_parser = range)]
    pub step_inputs: Option<Range<usize>>,
    /// The partial profiles to add
    #[arg(long, hide = true, requires = "step_work", value_delimiter = ',')]
    pub step_parts: Vec<usize>,
}

fn range(text: &str) -> Result<Range<usize>, &'static str> {
    let parse = |(start, end): (&str, &str)| Some(start.parse().ok()?..end.parse().ok()?);
    text.split_once("..").and_then(parse).ok_or("expected START..END")
}
