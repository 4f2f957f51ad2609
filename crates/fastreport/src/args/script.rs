//! The flags of `fastreport script`.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::{ArgAction, Args};
use fastreport_analysis::Query;
use fastreport_output::script::{FieldChoice, Settings, Shown, Times};

use super::common::{NameArgs, RunArgs, SelectArgs};
use super::trust::CheckArgs;
use super::values;
use crate::failure::Failure;

#[derive(Args, Debug)]
pub struct ScriptArgs {
    /// A perf.data file or a `perf record --threads` directory [default: perf.data]
    #[arg(value_name = "PATH", conflicts_with = "input")]
    path: Option<PathBuf>,
    /// The same as PATH; `-` is standard input
    #[arg(short, long, value_name = "PATH")]
    input: Option<PathBuf>,
    /// The fields to print, or changes such as +pid,-period. A prefix (hw:, sw:, trace:, raw:) limits it to such events
    #[arg(short = 'F', long, value_name = "FIELD,...", action = ArgAction::Append, allow_hyphen_values = true)]
    #[arg(value_parser = FieldChoice::parse)]
    fields: Vec<FieldChoice>,
    /// Show times with nine decimals
    #[arg(long)]
    ns: bool,
    /// Show times since the first entry
    #[arg(long, conflicts_with = "deltatime")]
    reltime: bool,
    /// Show times since the entry before
    #[arg(long)]
    deltatime: bool,
    /// Leave out call stacks
    #[arg(short = 'G', long)]
    hide_call_graph: bool,
    /// End stacks at these functions
    #[arg(long, value_name = "NAME,...")]
    stop_bt: Option<String>,
    /// Show the recording's header first
    #[arg(long)]
    pub header: bool,
    /// Show only the header
    #[arg(long)]
    pub header_only: bool,
    /// Show FORK, COMM and EXIT records too
    #[arg(long)]
    show_task_events: bool,
    /// Show MMAP records too
    #[arg(long)]
    show_mmap_events: bool,
    /// Show context switches too
    #[arg(long)]
    show_switch_events: bool,
    /// Show where records were lost
    #[arg(long)]
    show_lost_events: bool,
    /// Show CGROUP records too
    #[arg(long)]
    show_cgroup_events: bool,
    /// Leave out all warnings but those of damage
    #[arg(short, long)]
    pub quiet: bool,
    #[command(flatten)]
    pub select: SelectArgs,
    /// Only these objects, by base name or path
    #[arg(long, value_name = "DSO,...")]
    dsos: Option<String>,
    #[command(flatten)]
    pub names: NameArgs,
    #[command(flatten)]
    pub checks: CheckArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

impl ScriptArgs {
    pub fn input(&self) -> PathBuf {
        super::inputs(self.path.iter().chain(&self.input).cloned().collect()).swap_remove(0)
    }

    /// What [`SelectArgs::fit`] is to complete.
    pub fn query(&self) -> Result<Query, Failure> {
        Ok(self.checks.widen(self.select.query(self.dsos.as_deref(), &self.names)?))
    }

    pub fn settings(&self) -> Result<Settings, Failure> {
        Ok(Settings {
            fields: self.fields.clone(),

            nanoseconds: self.ns,
            times: match (self.reltime, self.deltatime) {
                (true, _) => Times::SinceFirst,
                (_, true) => Times::SincePrevious,
                _ => Times::Absolute,
            },
            hide_stacks: self.hide_call_graph,

            full_source_path: self.names.full_source_path,
            stop_at: values::names(self.stop_bt.as_deref()).map_err(|message| anyhow!(message))?,
            show: Shown {
                tasks: self.show_task_events,
                mappings: self.show_mmap_events,
                switches: self.show_switch_events,
                losses: self.show_lost_events,
                cgroups: self.show_cgroup_events,
            },
        })
    }
}
