//! The flags of `fastreport report`.

use std::path::{Path, PathBuf};

use clap::{ArgAction, Args, ValueEnum};
use fastreport_analysis::Query;
use fastreport_analysis::table::{Column, Columns, Mode, TableQuery};
use fastreport_output::report::Style;
use regex::bytes::Regex;

use super::annotate::CodeArgs;
use super::call_graph::{self, CallGraph, PercentLimit};
use super::common::{NameArgs, RunArgs, SelectArgs};
use super::interface::InterfaceArgs;
use super::output::OutputArgs;
use super::trust::CheckArgs;
use super::{keys, values};
use crate::failure::Failure;
use crate::perf_config::{self, Defaults};
use crate::terminal;

#[derive(Args, Debug)]
pub struct ReportArgs {
    /// A perf.data file, a `perf record --threads` directory or a saved profile; several are merged [default: perf.data]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The same as PATH; `-` is standard input
    #[arg(short, long, value_name = "PATH", action = ArgAction::Append)]
    input: Vec<PathBuf>,
    /// Show the recording's header before the report
    #[arg(long)]
    pub header: bool,
    /// Show only the header
    #[arg(long)]
    pub header_only: bool,
    /// Add the layout of CPUs, caches and memory to the header
    #[arg(short = 'I', long)]
    pub show_info: bool,
    /// Show only a line for each record
    #[arg(short = 'D', long, conflicts_with_all = ["header_only", "stats", "output", "format"])]
    pub dump_raw_trace: bool,
    /// Show only the tree of processes and threads, with what each had mapped at its end
    #[arg(long, conflicts_with_all = ["header_only", "stats", "dump_raw_trace", "output", "format"])]
    pub mmaps: bool,
    /// Add each thread's own counts, as `perf record --stat` has them
    #[arg(short = 'T', long)]
    pub threads: bool,
    /// Show only how many records of each type there are
    #[arg(long, alias = "stat")]
    pub stats: bool,
    /// Show only the tree of processes and threads; `=times` adds when each lived, and its CPU and waiting time
    #[arg(long, value_name = "times", value_parser = ["tree", "times"], conflicts_with_all = ["stats", "header_only"])]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "tree", hide_possible_values = true)]
    pub tasks: Option<String>,
    /// Leave out headings, and all warnings but those of damage
    #[arg(short, long)]
    pub quiet: bool,
    #[command(flatten)]
    pub output: OutputArgs,
    /// Put the source text of the hottest functions in the HTML page, for whoever gets it to read
    #[arg(long, help_heading = "Output")]
    pub html_source: bool,
    #[command(flatten)]
    interface: InterfaceArgs,
    #[command(flatten)]
    rows: RowArgs,
    #[command(flatten)]
    layout: LayoutArgs,
    #[command(flatten)]
    pub select: SelectArgs,
    /// Only these objects, by base name or path
    #[arg(short, long, value_name = "DSO,...")]
    dsos: Option<String>,
    /// Only rows whose symbol holds this text
    #[arg(long, value_name = "TEXT")]
    symbol_filter: Option<String>,
    /// Only this processor socket
    #[arg(long, value_name = "N")]
    socket_filter: Option<u32>,
    /// Drop the samples and frames that have no symbol
    #[arg(short = 'U', long)]
    hide_unresolved: bool,
    /// Only samples that have a frame matching --parent
    #[arg(short = 'x', long)]
    exclude_other: bool,
    /// Charge the matching functions with all that they call
    #[arg(long, value_name = "REGEX", value_parser = Regex::new)]
    ignore_callees: Option<Regex>,
    #[command(flatten)]
    pub names: NameArgs,
    #[command(flatten)]
    pub code: CodeArgs,
    #[command(flatten)]
    pub checks: CheckArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Rows")]
pub struct RowArgs {
    /// The keys that make a row: comm, pid, tgid, dso, sym, symoff, srcline, srcfile, cpu, socket, time, parent, ...
    #[arg(short, long, value_name = "KEY,...")]
    sort: Option<String>,
    /// The columns: overhead, overhead_children, overhead_sys, overhead_us, sample, period and any key
    #[arg(short = 'F', long, value_name = "KEY,...")]
    fields: Option<String>,
    /// One table for each value of this key, such as cpu, pid or host
    #[arg(long, value_name = "KEY")]
    split_by: Option<String>,
    /// Count each sample for its callers too (the default with stacks)
    #[arg(long, overrides_with = "no_children")]
    children: bool,
    /// Count each sample only where it was taken
    #[arg(long)]
    no_children: bool,
    /// Call graphs: graph|fractal|flat|folded|none, threshold[,limit], caller|callee, function|address|srcline,
    /// percent|period|count [default: graph,0.5,caller,function,percent]
    #[arg(short = 'g', long, value_name = "SETTINGS", num_args = 0..=1, default_missing_value = "")]
    call_graph: Vec<String>,
    /// Call graphs start from the callers
    #[arg(short = 'G', long)]
    inverted: bool,
    /// Add the parent key: the first frame that matches
    #[arg(short, long, value_name = "REGEX")]
    parent: Option<String>,
    /// Hide rows and call-graph entries under this percentage
    #[arg(long, value_name = "PERCENT")]
    percent_limit: Option<f64>,
    /// Whether percentages are of all samples, or of those that the filters leave [default: absolute]
    #[arg(long, value_enum)]
    percentage: Option<Percentage>,
    /// One table for all events (the default for events recorded as a group)
    #[arg(long, overrides_with = "no_group")]
    group: bool,
    /// One table for each event
    #[arg(long)]
    no_group: bool,
    /// Sort a group's table by this member
    #[arg(long, value_name = "N", default_value_t = 0)]
    group_sort_idx: usize,
    /// Count branches instead of samples (the default if they were recorded)
    #[arg(short, long, overrides_with = "no_branch_stack")]
    branch_stack: bool,
    /// Count samples, even if branches were recorded
    #[arg(long)]
    no_branch_stack: bool,
    /// Count memory accesses, by their weight
    #[arg(long)]
    mem_mode: bool,
    /// Show tracepoints as their fields, not their own text
    #[arg(long)]
    raw_trace: bool,
    /// The width of a slot of the time key [default: 100ms]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    time_quantum: Option<u64>,
    /// From perf's configuration.
    #[arg(skip)]
    default_sort: Option<Vec<Column>>,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Layout")]
pub struct LayoutArgs {
    /// Add a column of sample counts
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Add a column of periods
    #[arg(long)]
    show_total_period: bool,
    /// Add columns for the kernel's and the user's share
    #[arg(long, alias = "showcpuutilization")]
    show_cpu_utilization: bool,
    /// One indented level for each key
    #[arg(short = 'H', long, overrides_with = "no_hierarchy")]
    hierarchy: bool,
    #[arg(long, hide = true)]
    no_hierarchy: bool,
    /// Join cells with this text
    #[arg(short = 't', long, value_name = "SEP", allow_hyphen_values = true)]
    field_separator: Option<String>,
    /// The widths of the columns; 0 fits one to its cells
    #[arg(short = 'w', long, value_name = "N,...", value_delimiter = ',')]
    column_widths: Vec<u16>,
    /// Show objects by their paths
    #[arg(short, long, action = ArgAction::Count)]
    verbose: u8,
    /// Show times with nine decimals
    #[arg(long)]
    ns: bool,
    /// When to colour percentages
    #[arg(long, value_enum, value_name = "WHEN", num_args = 0..=1, default_value_t = Colour::Auto, default_missing_value = "always")]
    stdio_color: Colour,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Percentage {
    Absolute,
    Relative,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Colour {
    Auto,
    Always,
    Never,
}

/// A pair of flags such as `--group` and `--no-group`.
fn choice(yes: bool, no: bool) -> Option<bool> {
    (yes || no).then_some(yes)
}

impl ReportArgs {
    /// In `perf report WORD`, the word is a filter. Here it is one if it looks like no path, and there is something else
    /// to read. `is_named` says that `report` was typed.
    pub(super) fn take_symbol(&mut self, is_named: bool) {
        let has_input =
            !self.input.is_empty() || (is_named && self.paths.len() == 1 && Path::new("perf.data").exists());
        let is_word = |path: &mut PathBuf| {
            !path.exists() && path.to_str().is_some_and(|word| word != "-" && !word.contains(['/', '.']))
        };
        if let Some(word) = self.paths.pop_if(|path| has_input && is_word(path)) {
            self.symbol_filter = Some(word.to_string_lossy().into_owned());
        }
    }

    pub fn take_inputs(&mut self) -> Vec<PathBuf> {
        // In `fastreport -g PATH`, the flag has taken the path for its optional value.
        let is_path = |text: &mut String| {
            CallGraph::parse(std::slice::from_ref(text), None, false).is_err() && Path::new(text).exists()
        };
        let swallowed = self.rows.call_graph.pop_if(is_path).map(PathBuf::from);
        super::inputs(self.input.drain(..).chain(swallowed).chain(self.paths.drain(..)).collect())
    }

    /// Fills in what no flag has settled from perf's configuration.
    pub fn take_defaults(&mut self, defaults: &mut Defaults) {
        self.rows.take_defaults(defaults);
    }

    pub fn wants_browser(&self) -> Result<bool, Failure> {
        self.interface.wants_browser(&[
            ("-o or --format", self.output.is_given()),
            ("--header", self.header),
            ("--header-only", self.header_only),
            ("--stats", self.stats),
            ("--tasks", self.tasks.is_some()),
            ("--field-separator", self.layout.field_separator.is_some()),
        ])
    }

    /// What [`SelectArgs::fit`] is to complete.
    pub fn query(&self) -> Result<Query, Failure> {
        let mut query = self.checks.widen(self.select.query(self.dsos.as_deref(), &self.names)?);
        query.selection.symbol_part = self.symbol_filter.clone();
        query.selection.ignore_callees = self.ignore_callees.clone();
        query.selection.socket = self.socket_filter;
        query.selection.hide_unresolved = self.hide_unresolved;
        query.selection.parent = if self.exclude_other { self.rows.parent(true)? } else { None };
        Ok(query)
    }

    pub fn table(&self) -> Result<TableQuery, Failure> {
        Ok(TableQuery { parent: self.rows.parent(self.exclude_other)?, ..self.rows.table(&self.layout, &self.names)? })
    }

    pub fn style(&self, to_stdout: bool) -> Result<Style, Failure> {
        let style = self.layout.style(&self.rows, &self.select, to_stdout)?;
        Ok(Style { quiet: self.quiet, sort_order: self.rows.sort_order(self.exclude_other), ..style })
    }
}

impl RowArgs {
    pub fn table(&self, layout: &LayoutArgs, names: &NameArgs) -> Result<TableQuery, Failure> {
        Ok(TableQuery {
            sort: keys::columns(self.sort.as_deref()),
            default_sort: self.default_sort.clone(),
            fields: keys::columns(self.fields.as_deref()),
            split_by: self.split_by.as_deref().map(keys::split_key).transpose()?,
            mode: self.mode()?,
            children: choice(self.children, self.no_children),
            call_graphs: self.call_graph()?.options(),
            group: choice(self.group, self.no_group),
            group_sort_index: self.group_sort_idx,
            hierarchy: layout.hierarchy,
            show_samples: layout.show_nr_samples,
            show_period: layout.show_total_period,
            show_utilization: layout.show_cpu_utilization,
            percent_limit: self.percent_limit,
            relative: self.percentage == Some(Percentage::Relative),
            parent: self.parent(false)?,
            full_source_path: names.full_source_path,
            full_dso_path: layout.verbose > 0,
            raw_trace: self.raw_trace,
            time_quantum: self.time_quantum,
        })
    }

    fn take_defaults(&mut self, defaults: &mut Defaults) {
        let has_default_keys = match keys::columns(self.sort.as_deref()) {
            Columns::Default => !matches!(keys::columns(self.fields.as_deref()), Columns::Only(_)),
            Columns::Also(_) => true,
            Columns::Only(_) => false,
        };
        if has_default_keys {
            self.default_sort = defaults.get("report.sort_order", keys::known_columns);
        }
        // Both are on by default. `--group` does more: it joins events that were not recorded as a group.
        let mut is_turned_off = |key| defaults.get(key, perf_config::boolean) == Some(false);
        self.no_children = self.no_children || (!self.children && is_turned_off("report.children"));
        self.no_group = self.no_group || (!self.group && is_turned_off("report.group"));
        let percentage = |value: &str| {
            Percentage::from_str(value, false).map_err(|_| format!("`{value}` is not absolute or relative"))
        };
        self.percentage = self.percentage.or_else(|| defaults.get("hist.percentage", percentage));

        let mut limit = self.percent_limit.map_or(PercentLimit::None, PercentLimit::Flag);
        if self.percent_limit.is_none() {
            self.percent_limit = defaults.get("report.percent-limit", perf_config::percentage);
            limit = self.percent_limit.map_or(PercentLimit::None, PercentLimit::Configured);
        }
        let configured = call_graph::configured(defaults, &self.call_graph, limit);
        self.call_graph.splice(..0, configured);
    }

    fn mode(&self) -> Result<Option<Mode>, Failure> {
        match (self.mem_mode, choice(self.branch_stack, self.no_branch_stack)) {
            (true, Some(true)) => Err(Failure::Usage("--mem-mode and --branch-stack cannot be combined".into())),
            (true, _) => Ok(Some(Mode::Memory)),
            (false, branches) => Ok(branches.map(|branches| if branches { Mode::Branch } else { Mode::Normal })),
        }
    }

    fn call_graph(&self) -> Result<CallGraph, Failure> {
        CallGraph::parse(&self.call_graph, self.percent_limit, self.inverted).map_err(Failure::Usage)
    }

    /// The pattern of `--parent`, or else perf's if one `is_needed`.
    fn parent(&self, is_needed: bool) -> Result<Option<Regex>, Failure> {
        let pattern = self.parent.as_deref().or(is_needed.then_some(TableQuery::DEFAULT_PARENT));
        let compile = |pattern| {
            Regex::new(pattern)
                .map_err(|_| Failure::Usage(format!("--parent: `{pattern}` is not a regular expression")))
        };
        pattern.map(compile).transpose()
    }

    fn sort_order(&self, exclude_other: bool) -> String {
        keys::memory_sort_order(
            self.sort.as_deref(),
            &keys::columns(self.fields.as_deref()),
            exclude_other || self.parent.is_some(),
        )
    }
}

impl LayoutArgs {
    pub fn style(&self, rows: &RowArgs, select: &SelectArgs, to_stdout: bool) -> Result<Style, Failure> {
        let LayoutArgs { field_separator, column_widths, stdio_color, .. } = self;
        if field_separator.as_ref().is_some_and(|separator| separator.starts_with('.')) {
            return Err(Failure::Usage(
                "--field-separator cannot start with `.`, which replaces it inside cells".into(),
            ));
        }
        let call_graph = rows.call_graph()?;
        Ok(Style {
            quiet: false,
            separator: field_separator.clone(),
            widths: column_widths.iter().map(|&width| width.into()).collect(),
            colour: *stdio_color == Colour::Always
                || (*stdio_color == Colour::Auto && to_stdout && terminal::wants_colour()),
            nanoseconds: self.ns,
            time_slices: select.time_text(),
            sort_order: rows.sort_order(false),
            graph_limit: call_graph.limit,
            graph_value: call_graph.value,
        })
    }
}
