//! From what the user asked for to what a report is: perf's defaults depend on what the recording holds.

use fastreport_engine::internal::{EventInfo, Recording};
use fastreport_format::{Attr, feature, field};
use regex::bytes::Regex;

use super::graph::GraphSpec;
use super::key::{Column, Key, Measure};
use crate::Filters;

const MEMORY_KEYS: &str =
    "local_weight,mem,sym,dso,symbol_daddr,dso_daddr,snoop,tlb,locked,blocked,local_ins_lat,local_p_stage_cyc";

/// The options of `perf report` that shape its rows. `None` leaves the choice to the recording.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub sort: Option<String>,
    pub fields: Option<String>,
    pub children: Option<bool>,
    /// The text of each `-g`, with a space between them.
    pub call_graph: Option<String>,
    pub inverted: bool,
    pub branches: Option<bool>,
    pub memory: bool,
    pub group: Option<bool>,
    pub group_sort_index: usize,
    pub hierarchy: bool,
    pub show_samples: bool,
    pub show_period: bool,
    pub show_utilization: bool,
    pub percent_limit: Option<f64>,
    /// Whether shares are of what the filters leave.
    pub relative: bool,
    pub filters: Filters,
    /// Rows are kept if their symbol holds this text.
    pub symbol_part: Option<String>,
    pub socket: Option<u32>,
    pub parent: Option<String>,
    pub exclude_other: bool,
    pub hide_unresolved: bool,
    pub no_inline: bool,
    pub full_source_path: bool,
    /// Whether objects are shown by their paths.
    pub full_dso_path: bool,
    pub raw_trace: bool,
    pub nanoseconds: bool,
    pub time_quantum: Option<u64>,
    /// A key that gets a table for each of its values.
    pub split_by: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Normal,
    /// Each entry of a branch stack counts once.
    Branch,
    /// Samples count by their weight.
    Memory,
}

#[derive(Clone, Debug)]
pub struct Spec {
    pub(super) request: Request,
    pub(super) mode: Mode,
    pub(super) columns: Vec<Column>,
    /// What the rows are ordered by. It holds every column.
    pub(super) order: Vec<Column>,
    pub(super) children: bool,
    pub(super) graph: Option<GraphSpec>,
    pub(super) parent: Option<Regex>,
    pub(super) split: Option<Key>,
    pub(super) sort_text: String,
}

/// How a report is laid out.
#[derive(Clone, Debug, Default)]
pub struct Style {
    pub quiet: bool,
    pub separator: Option<String>,
    /// Widths in the order of the columns; 0 leaves one to fit its cells.
    pub widths: Vec<usize>,
    pub colour: bool,
    /// The text of `--time`, for the title.
    pub time_slices: Option<String>,
}

impl Request {
    /// Checks what can be checked without a recording, so that a slip is reported before any work.
    pub fn check(&self) -> Result<(), String> {
        GraphSpec::parse(self, true)?;
        self.parent_pattern().map(drop)
    }

    fn parent_pattern(&self) -> Result<Regex, String> {
        let pattern = self.parent.as_deref().unwrap_or("^sys_|^do_page_fault");
        Regex::new(pattern).map_err(|_| format!("--parent: `{pattern}` is not a regular expression"))
    }

    /// The error says which option is wrong, and why.
    pub fn resolve(self, recordings: &[Recording]) -> Result<Spec, String> {
        let events: Vec<_> = recordings.iter().flat_map(|recording| &recording.events).collect();
        let sampled = |fields| events.iter().any(|event| event.attr.samples(fields));
        let has_stacks = sampled(field::CALLCHAIN) || events.iter().any(|event| event.attr.copies_stacks());
        let mode = self.mode(recordings, &events)?;
        let children = has_stacks && mode == Mode::Normal && self.children.unwrap_or(true);
        let graph = GraphSpec::parse(&self, children)?.filter(|_| has_stacks && mode != Mode::Branch);

        let default = match mode {
            Mode::Branch => "comm,dso_from,symbol_from,symbol_to,cycles",
            Mode::Memory => MEMORY_KEYS,
            Mode::Normal
                if events.iter().all(|event| event.attr.kind == Attr::TRACEPOINT && event.tracepoint.is_some()) =>
            {
                "trace"
            }
            Mode::Normal => "comm,dso,symbol",
        };
        let only_fields = self.fields.as_deref().filter(|fields| !fields.starts_with('+'));
        let mut sort_text = match self.sort.as_deref() {
            Some(more) if more.starts_with('+') => format!("{default},{}", &more[1..]),
            Some(sort) => sort.to_owned(),
            None if only_fields.is_some() => String::new(),
            None => default.to_owned(),
        };
        if self.parent.is_some() || self.exclude_other {
            sort_text += ",parent";
        }
        let parse = |text: &str| -> Result<Vec<_>, String> {
            text.split([',', ' ']).filter(|name| !name.is_empty()).map(|name| column(name, &events, mode)).collect()
        };
        let sort = parse(&sort_text)?;
        let fields = parse(self.fields.as_deref().unwrap_or_default().trim_start_matches('+'))?;

        let measures = |wanted: &[(bool, Measure)]| -> Vec<_> {
            wanted
                .iter()
                .filter(|(on, _)| *on && only_fields.is_none())
                .map(|&(_, measure)| Column::Measure(measure))
                .collect()
        };
        let shares = measures(&[(children, Measure::Children), (true, Measure::Overhead)]);
        let extras = measures(&[
            (self.show_utilization, Measure::Kernel),
            (self.show_utilization, Measure::User),
            (self.show_samples, Measure::Samples),
            (self.show_period, Measure::Period),
        ]);
        let distinct = |lists: &[&[Column]]| {
            let all =
                lists.concat().into_iter().filter(|column| children || *column != Column::Measure(Measure::Children));
            all.fold(Vec::new(), |mut kept, column| {
                kept.extend((!kept.contains(&column)).then_some(column));
                kept
            })
        };
        let columns = distinct(&[&shares, &extras, &fields, &sort]);
        let leading: Vec<_> = shares.iter().filter(|share| !sort.contains(share)).cloned().collect();
        let order = distinct(&[&leading, &sort, &columns]);
        if columns.is_empty() || (self.hierarchy && columns.iter().all(|column| column.key().is_none())) {
            return Err("--sort and --fields name no key to make rows by".into());
        }

        let wants_parent = columns.contains(&Column::Key(Key::Parent));
        if wants_parent && !has_stacks {
            return Err("the parent key needs call stacks; record with `-g`".into());
        }
        let parent = wants_parent.then(|| self.parent_pattern()).transpose()?;
        let split = self.split_by.as_deref().map(|name| {
            let key = column(name, &events, Mode::Normal)?.key().filter(|&key| *key != Key::Parent).cloned();
            key.ok_or_else(|| format!("--split-by: `{name}` is not a key that samples can be split by"))
        });
        let split = split.transpose()?;
        if let Some(saved) = recordings.iter().find(|recording| recording.saved().is_some()) {
            let lost = columns.iter().filter_map(Column::key).chain(&split).find(|key| !key.is_saved());
            let lost = lost.map(|key| format!("the key `{}`", Column::Key(key.clone()).name()));
            let by_place = graph.as_ref().is_some_and(|graph| graph.key != super::GraphKey::Function);
            let lost = lost.or(by_place.then(|| "a call graph by address or line".into()));
            if let Some(what) = lost.or(self.socket.map(|_| "--socket-filter".into())) {
                return Err(format!(
                    "{}: a saved profile does not keep what {what} needs; use the recording",
                    saved.name
                ));
            }
        }
        Ok(Spec { request: self, mode, columns, order, children, graph, parent, split, sort_text })
    }

    fn mode(&self, recordings: &[Recording], events: &[&EventInfo]) -> Result<Mode, String> {
        let sampled = |fields| events.iter().any(|event| event.attr.samples(fields));
        let flagged = recordings
            .iter()
            .filter_map(Recording::container)
            .any(|container| container.features.has(feature::BRANCH_STACK))
            || events.iter().any(|event| event.synthesized.is_some() && event.attr.samples(field::BRANCH_STACK));
        let as_stacks = events.iter().any(|event| event.attr.copies_stacks() || event.attr.branches_are_calls());
        match (self.memory, self.branches) {
            (true, Some(true)) => Err("--mem-mode and --branch-stack cannot be combined".into()),
            (true, _) if !sampled(field::DATA_SRC) => {
                Err("--mem-mode needs data sources; record with `perf mem record` or `-d`".into())
            }
            (true, _) => Ok(Mode::Memory),
            (_, Some(true)) if !sampled(field::BRANCH_STACK) => {
                Err("--branch-stack needs branch stacks; record with `-b`".into())
            }
            (_, Some(true)) => Ok(Mode::Branch),
            (_, None) if flagged && sampled(field::BRANCH_STACK) && !as_stacks => Ok(Mode::Branch),
            _ => Ok(Mode::Normal),
        }
    }
}

fn column(name: &str, events: &[&EventInfo], mode: Mode) -> Result<Column, String> {
    let (event, field) = name.rsplit_once('.').map_or((None, name), |(event, field)| (Some(event), field));
    let has_field = |info: &&EventInfo| {
        event.is_none_or(|event| info.name.contains(event))
            && info.tracepoint.as_ref().is_some_and(|format| format.field(field).is_some())
    };
    let traced = || {
        events
            .iter()
            .any(has_field)
            .then(|| Column::Key(Key::Field { event: event.map(str::to_owned), name: field.to_owned() }))
    };
    let column = Column::named(name).or_else(traced).ok_or_else(|| {
        format!(
            "unknown sort key `{name}`; the keys are {}, and the fields of tracepoints",
            Column::names().collect::<Vec<_>>().join(", ")
        )
    })?;
    if column.key().is_some_and(Key::is_per_branch) && mode != Mode::Branch {
        return Err(format!("the key `{name}` needs branch mode (--branch-stack)"));
    }
    Ok(column)
}

impl Spec {
    pub(super) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.columns.iter().filter_map(Column::key)
    }

    /// Whether Self is broken down by the mode that samples were taken in.
    pub(super) fn splits_modes(&self) -> bool {
        use Measure::*;
        self.columns.iter().any(|column| matches!(column, Column::Measure(Kernel | User | GuestKernel | GuestUser)))
    }

    /// Leaves out the call graphs, for outputs that show none.
    pub fn without_graphs(self) -> Self {
        Self { graph: None, ..self }
    }
}
