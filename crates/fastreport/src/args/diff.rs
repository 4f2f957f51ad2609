//! The flags of `fastreport diff`.

use std::path::PathBuf;

use clap::{ArgAction, Args, ValueEnum};

use super::common::{NameArgs, RunArgs, SelectArgs};
use super::output::OutputArgs;
use super::trust::CheckArgs;

#[derive(Args, Debug)]
pub struct DiffArgs {
    /// A recording, a saved profile, a folder with one for each run before the change, or a batch's output
    #[arg(value_name = "BEFORE", requires = "second", conflicts_with_all = ["before", "after"])]
    #[arg(required_unless_present_any = ["before", "after"])]
    first: Option<PathBuf>,
    /// The same after the change
    #[arg(value_name = "AFTER")]
    second: Option<PathBuf>,
    /// The runs before the change, in place of BEFORE
    #[arg(long, value_name = "PATH", num_args = 1.., action = ArgAction::Append, requires = "after")]
    before: Vec<PathBuf>,
    /// The runs after the change, in place of AFTER
    #[arg(long, value_name = "PATH", num_args = 1.., action = ArgAction::Append, requires = "before")]
    after: Vec<PathBuf>,
    /// What a row is; flame graphs are always by stack
    #[arg(long, value_enum, default_value_t = By::Function)]
    pub by: By,
    /// Exit with status 3 if a row or the total grows beyond noise, by more than this percentage of the total before
    #[arg(long, value_name = "PERCENT", value_parser = fraction)]
    pub threshold: Option<f64>,
    /// How much a function's cost varies between runs of one build, as far as repeated runs do not show it
    #[arg(long, value_name = "PERCENT", value_parser = fraction, default_value = "10")]
    pub noise: f64,
    /// Show every row that is within noise, not just the largest
    #[arg(long)]
    pub all: bool,
    /// Leave out all warnings but those of damage
    #[arg(short, long)]
    pub quiet: bool,
    #[command(flatten)]
    pub output: OutputArgs,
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
pub enum By {
    Function,
    Stack,
}

impl DiffArgs {
    /// The paths that were named for before and for after.
    pub fn sides(&self) -> [Vec<PathBuf>; 2] {
        [(&self.first, &self.before), (&self.second, &self.after)]
            .map(|(one, many)| one.iter().chain(many).cloned().collect())
    }
}

fn fraction(percent: &str) -> Result<f64, String> {
    let number = percent.trim_end_matches('%').parse::<f64>().ok().filter(|number| (0.0..=1e6).contains(number));
    number.map(|number| number / 100.0).ok_or_else(|| "expected a percentage such as 5".into())
}
