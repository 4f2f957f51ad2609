//! The flags of `fastreport script`.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::{ArgAction, Args, ValueEnum};
use fastreport_analysis::Query;
use fastreport_output::script::{FieldChoice, Settings, Shown, Times};
use fastreport_passes::model::ItraceDefaults;
use fastreport_passes::session::{Options, ReadAhead};

use super::common::{NameArgs, RunArgs, SelectArgs};
use super::samples::SampleOutputArgs;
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
    pub fields: Vec<String>,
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
    pub hide_call_graph: bool,
    /// End stacks at these functions
    #[arg(long, value_name = "NAME,...")]
    stop_bt: Option<String>,
    /// Show the recording's header first
    #[arg(long)]
    pub header: bool,
    /// Show only the header
    #[arg(long, conflicts_with_all = ["output", "format"])]
    pub header_only: bool,
    /// Add the layout of CPUs, caches and memory to the header
    #[arg(short = 'I', long)]
    pub show_info: bool,
    /// Show only a line for each record
    #[arg(short = 'D', long, alias = "dump-unsorted-raw-trace", conflicts_with_all = ["header_only", "output", "format"])]
    pub dump_raw_trace: bool,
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
    /// Show the calls in a hardware trace, indented by their depth
    #[arg(long, help_heading = "Hardware trace", group = "trace_view", conflicts_with = "no_itrace")]
    call_trace: bool,
    /// Show its calls and returns
    #[arg(long, help_heading = "Hardware trace", group = "trace_view", conflicts_with = "no_itrace")]
    call_ret_trace: bool,
    /// Show its every instruction, as bytes or disassembled
    #[arg(long, help_heading = "Hardware trace", group = "trace_view", conflicts_with = "no_itrace")]
    #[arg(value_name = "FORM", num_args = 0..=1, require_equals = true, default_missing_value = "raw")]
    insn_trace: Option<InstructionForm>,
    /// Leave out all warnings but those of damage
    #[arg(short, long)]
    pub quiet: bool,
    #[command(flatten)]
    pub output: SampleOutputArgs,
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

#[derive(Clone, Copy, Debug, ValueEnum)]
enum InstructionForm {
    Raw,
    Disasm,
}

/// What a flag such as `--call-trace` is short for.
struct TraceView {
    fields: &'static str,
    itrace: &'static str,
}

fn field_choice(text: &str) -> Result<FieldChoice, Failure> {
    FieldChoice::parse(text).map_err(|cause| Failure::Usage(format!("--fields {text}: {cause}")))
}

impl ScriptArgs {
    fn trace_view(&self) -> Option<TraceView> {
        Some(match self.insn_trace {
            Some(InstructionForm::Raw) => TraceView { fields: "+insn,-event,-period", itrace: "i0nse" },
            Some(InstructionForm::Disasm) => TraceView { fields: "+disasm,-event,-period", itrace: "i0nse" },
            None if self.call_trace => TraceView { fields: "-ip,-addr,-event,-period,+callindent", itrace: "cewp" },
            None if self.call_ret_trace => {
                TraceView { fields: "-ip,-addr,-event,-period,+callindent,+flags", itrace: "crewp" }
            }
            None => return None,
        })
    }

    fn fields(&self) -> Result<Vec<FieldChoice>, Failure> {
        let implied = self.trace_view().map(|view| view.fields);
        implied.into_iter().chain(self.fields.iter().map(String::as_str)).map(field_choice).collect()
    }

    pub fn options(&self) -> Result<Options, Failure> {
        let options = self.names.options()?;
        // Letters that were given win over those that a flag implies.
        let implied = if options.itrace == Some(Default::default()) { self.trace_view() } else { None };
        let itrace = implied.and_then(|view| view.itrace.parse().ok()).or(options.itrace);
        let fields = self.fields()?;
        let itrace = itrace.map(|itrace| fields.iter().fold(itrace, |itrace, choice| choice.prepare(itrace)));
        Ok(Options { itrace, itrace_defaults: ItraceDefaults::Script, read_ahead: ReadAhead::Symbols, ..options })
    }

    pub fn input(&self) -> PathBuf {
        super::inputs(self.path.iter().chain(&self.input).cloned().collect()).swap_remove(0)
    }

    /// What [`SelectArgs::fit`] is to complete.
    pub fn query(&self) -> Result<Query, Failure> {
        Ok(self.checks.widen(self.select.query(self.dsos.as_deref(), &self.names)?))
    }

    /// Refuses the flags that shape perf's text, for an output that is data.
    pub fn refuse_text_flags(&self) -> Result<(), Failure> {
        let shows_records = self.show_task_events
            || self.show_mmap_events
            || self.show_switch_events
            || self.show_lost_events
            || self.show_cgroup_events;
        let flags = [
            ("--reltime", self.reltime),
            ("--deltatime", self.deltatime),
            ("--stop-bt", self.stop_bt.is_some()),
            ("--header", self.header),
            ("--...-trace", self.trace_view().is_some()),
            ("--show-...-events", shows_records),
        ];
        let refused = flags.iter().find(|(_, is_given)| *is_given);
        refused.map_or(Ok(()), |(flag, _)| Err(Failure::Usage(format!("{flag} applies only to text output"))))
    }

    pub fn settings(&self) -> Result<Settings, Failure> {
        Ok(Settings {
            fields: self.fields()?,
            nanoseconds: self.ns || self.trace_view().is_some(),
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
