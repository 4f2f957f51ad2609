//! What can be asked of a table and of its call graphs.

use regex::bytes::Regex;

use super::key::{Column, Key};

/// `None` and the defaults leave the choice to what was recorded, as perf does.
#[derive(Clone, Debug, Default)]
pub struct TableQuery {
    /// What makes a row, and what rows are ordered by after their shares.
    pub sort: Columns,
    /// The default keys of a table of samples, in place of command, object and symbol.
    pub default_sort: Option<Vec<Column>>,
    /// The columns, beside the sort keys.
    pub fields: Columns,
    /// A key that gets a table for each of its values.
    pub split_by: Option<Key>,
    pub mode: Option<Mode>,
    pub children: Option<bool>,
    pub call_graphs: Option<GraphOptions>,
    /// Whether events share a table.
    pub group: Option<bool>,
    /// The event of a shared table that its rows are ordered by.
    pub group_sort_index: usize,
    /// One level of rows for each key.
    pub hierarchy: bool,
    pub show_samples: bool,
    pub show_period: bool,
    pub show_utilization: bool,
    pub percent_limit: Option<f64>,
    /// Whether shares are of the samples that are shown, rather than of the hidden ones too.
    pub relative: bool,
    /// Adds the parent key, whose value is the first frame that matches.
    pub parent: Option<Regex>,
    pub full_source_path: bool,
    /// Whether objects go by their paths.
    pub full_dso_path: bool,
    /// Whether the trace key is a tracepoint's fields, rather than its own text.
    pub raw_trace: bool,
    /// The width of a slot of the time key, in nanoseconds.
    pub time_quantum: Option<u64>,
}

impl TableQuery {
    /// What the parent key looks for if no pattern is given.
    pub const DEFAULT_PARENT: &str = "^sys_|^do_page_fault";
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Columns {
    #[default]
    Default,
    /// The default ones, and then these.
    Also(Vec<Column>),
    Only(Vec<Column>),
}

impl Columns {
    /// Those that were named.
    pub fn listed(&self) -> &[Column] {
        match self {
            Self::Default => &[],
            Self::Also(columns) | Self::Only(columns) => columns,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Normal,
    /// Each entry of a branch stack counts once.
    Branch,
    /// Samples count by their weight.
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GraphOptions {
    pub kind: GraphKind,
    /// The least percentage that is shown.
    pub threshold: f64,
    /// By default callers come first if the table has Children.
    pub order: Option<Order>,
    pub key: GraphKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphKind {
    /// A tree, with shares of the total.
    Graph,
    /// A tree, with shares of the parent.
    Fractal,
    /// Whole paths, each with the stacks that go on beyond it.
    Flat,
    /// Whole paths, each with the stacks that end with it.
    Folded,
}

/// Which way stacks are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// From the root, so that a frame's children are what it calls.
    CallersFirst,
    /// From the leaf, so that a frame's children are what calls it.
    CalleesFirst,
}

/// What makes two frames the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphKey {
    Function,
    Address,
    SourceLine,
}

impl Default for GraphOptions {
    fn default() -> Self {
        Self { kind: GraphKind::Graph, threshold: 0.5, order: None, key: GraphKey::Function }
    }
}

impl GraphOptions {
    /// Whether a frame that is rare in the whole recording can never be shown.
    pub(crate) fn prunes_by_total(&self) -> bool {
        self.kind != GraphKind::Fractal && self.threshold > 0.0
    }

    /// The least period that is shown anywhere in a table with this total.
    pub(crate) fn least(&self, total: u64) -> u64 {
        if self.prunes_by_total() { (total as f64 * (self.threshold / 100.0)) as u64 } else { 0 }
    }
}
