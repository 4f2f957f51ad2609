//! The flags of `fastreport evlist` and `fastreport buildid-list`.

use clap::Args;
use fastreport_output::events::EventStyle;

use super::common::{NameArgs, RunArgs};
use super::trust::InputArgs;

#[derive(Args, Debug)]
pub struct EvlistArgs {
    #[command(flatten)]
    pub input: InputArgs,
    /// Show every attribute that is set
    #[arg(short, long)]
    verbose: bool,
    /// Show how often each event is sampled
    #[arg(short = 'F', long)]
    freq: bool,
    /// Show groups in braces
    #[arg(short, long, conflicts_with_all = ["verbose", "freq"])]
    group: bool,
    /// Show the fields of tracepoints
    #[arg(long)]
    trace_fields: bool,
}

impl EvlistArgs {
    pub fn style(&self) -> EventStyle {
        EventStyle { attributes: self.verbose, rates: self.freq, groups: self.group, trace_fields: self.trace_fields }
    }
}

#[derive(Args, Debug)]
pub struct BuildIdListArgs {
    #[command(flatten)]
    pub input: InputArgs,
    /// Show the objects that samples or their stacks lie in, with or without a build id
    #[arg(short = 'H', long)]
    pub with_hits: bool,
    #[command(flatten)]
    pub names: NameArgs,
    #[command(flatten)]
    pub run: RunArgs,
}
