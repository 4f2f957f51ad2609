//! From what was asked for to what a table is: perf's defaults depend on what the recording holds.

use fastreport_format::{Attr, feature, field};
use fastreport_passes::model::EventInfo;
use fastreport_passes::pass2::Pass;
use fastreport_passes::recording::Recording;
use regex::bytes::Regex;

use super::key::{Aspect, Column, End, Key, Latency, Measure};
use super::options::{Columns, GraphKey, GraphOptions, Mode, Order, TableQuery};
use super::scheduling::SchedulingError;
use crate::query::Query;

/// A [`TableQuery`] with nothing left open.
#[derive(Clone, Debug)]
pub struct TableSpec {
    pub query: Query,
    pub asked: TableQuery,
    pub mode: Mode,
    pub columns: Vec<Column>,
    /// What the rows are ordered by. It holds every column.
    pub(crate) order: Vec<Column>,
    pub children: bool,
    pub call_graphs: Option<GraphOptions>,
    /// Which way call graphs run, and the parent key searches.
    pub stack_order: Order,
    pub(super) parent: Option<Regex>,
}

/// Why the recordings cannot give a table.
#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error("no key to make rows by")]
    NoKey,
    #[error("no tracepoint has a field `{0}`")]
    UnknownField(String),
    #[error("the key `{0}` needs branch mode")]
    NeedsBranchMode(String),
    #[error("samples cannot be split by `{0}`")]
    CannotSplit(String),
    #[error("no call stacks were recorded")]
    NoStacks,
    #[error("no branch stacks were recorded")]
    NoBranchStacks,
    #[error("no data sources were recorded")]
    NoDataSources,
    #[error("{recording}: a saved profile does not keep what {lacking} needs; use the recording")]
    NotKept { recording: String, lacking: Lacking },
    #[error(transparent)]
    Scheduling(#[from] SchedulingError),
}

/// What is beyond a recording's capabilities.
#[derive(Debug, thiserror::Error)]
pub enum Lacking {
    #[error("the key `{0}`")]
    Key(String),
    #[error("a call graph by address or line")]
    GraphByAddress,
}

impl TableQuery {
    pub fn resolve(self, recordings: &[Recording], query: &Query) -> Result<TableSpec, TableError> {
        Ok(self.fit_scheduling(recordings).resolve_as_perf(recordings, query)?.with_scheduling(recordings)?)
    }

    fn resolve_as_perf(mut self, recordings: &[Recording], query: &Query) -> Result<TableSpec, TableError> {
        let events: Vec<_> = recordings.iter().flat_map(|recording| &recording.events).collect();
        self.take_tid_for_thread(&events);
        let has_stacks = events.iter().any(|event| event.attr.samples(field::CALLCHAIN) || event.attr.copies_stacks());
        let mode = self.resolve_mode(recordings, &events)?;
        let children = has_stacks && mode == Mode::Normal && self.children.unwrap_or(true);
        let call_graphs = if has_stacks && mode != Mode::Branch { self.call_graphs } else { None };

        let sort = self.sort_columns(mode, &events);
        let fields = self.fields.listed();
        sort.iter().chain(fields).filter_map(Column::key).try_for_each(|key| check_key(key, &events, mode))?;
        let shares = self.measures(&[(children, Measure::Children), (true, Measure::Overhead)]);
        let extras = self.measures(&[
            (self.show_utilization, Measure::Kernel),
            (self.show_utilization, Measure::User),
            (self.show_samples, Measure::Samples),
            (self.show_period, Measure::Period),
        ]);
        let columns = distinct(&[&shares, &extras, fields, &sort], children);
        let leading: Vec<_> = shares.iter().filter(|share| !sort.contains(share)).cloned().collect();
        let order = distinct(&[&leading, &sort, &columns], children);
        if columns.is_empty() || (self.hierarchy && columns.iter().all(|column| column.key().is_none())) {
            return Err(TableError::NoKey);
        }

        let wants_parent = columns.contains(&Column::Key(Key::Parent));
        if wants_parent && !has_stacks {
            return Err(TableError::NoStacks);
        }
        let parent =
            if wants_parent { self.parent.clone().or_else(|| Regex::new(Self::DEFAULT_PARENT).ok()) } else { None };
        if let Some(key) = &self.split_by {
            check_key(key, &events, Mode::Normal)?;
            if *key == Key::Parent {
                return Err(TableError::CannotSplit(key.name().to_owned()));
            }
        }
        let usual_order = if children { Order::CallersFirst } else { Order::CalleesFirst };
        let stack_order = call_graphs.and_then(|graphs| graphs.order).unwrap_or(usual_order);
        let spec = TableSpec {
            query: query.clone(),
            asked: self,
            mode,
            columns,
            order,
            children,
            call_graphs,
            stack_order,
            parent,
        };
        recordings.iter().try_for_each(|recording| spec.check_capabilities(recording))?;
        Ok(spec)
    }

    /// `tid` is the thread, unless a tracepoint has a field of that name.
    fn take_tid_for_thread(&mut self, events: &[&EventInfo]) {
        let tid = Key::Field { event: None, name: "tid".into() };
        if check_key(&tid, events, Mode::Normal).is_ok() {
            return;
        }
        for columns in [&mut self.sort, &mut self.fields] {
            let (Columns::Also(columns) | Columns::Only(columns)) = columns else { continue };
            columns
                .iter_mut()
                .filter(|column| column.key() == Some(&tid))
                .for_each(|tid| *tid = Column::Key(Key::Thread));
        }
        if self.split_by == Some(tid) {
            self.split_by = Some(Key::Thread);
        }
    }

    fn resolve_mode(&self, recordings: &[Recording], events: &[&EventInfo]) -> Result<Mode, TableError> {
        let sampled = |fields| events.iter().any(|event| event.attr.samples(fields));
        let flagged =
            recordings.iter().filter_map(Recording::features).any(|features| features.has(feature::BRANCH_STACK))
                || events.iter().any(|event| event.synthesized.is_some() && event.attr.samples(field::BRANCH_STACK));
        let as_stacks = events.iter().any(|event| event.attr.copies_stacks() || event.attr.branches_are_calls());
        match self.mode {
            Some(Mode::Memory) if !sampled(field::DATA_SRC) => Err(TableError::NoDataSources),
            Some(Mode::Branch) if !sampled(field::BRANCH_STACK) => Err(TableError::NoBranchStacks),
            Some(mode) => Ok(mode),
            None if flagged && sampled(field::BRANCH_STACK) && !as_stacks => Ok(Mode::Branch),
            None => Ok(Mode::Normal),
        }
    }

    fn sort_columns(&self, mode: Mode, events: &[&EventInfo]) -> Vec<Column> {
        let defaults = || match &self.default_sort {
            Some(chosen) if mode == Mode::Normal && !are_all_tracepoints(events) => chosen.clone().into_iter(),
            _ => Vec::from_iter(default_keys(mode, events).into_iter().map(Column::Key)).into_iter(),
        };
        let mut sort: Vec<_> = match &self.sort {
            Columns::Default if matches!(self.fields, Columns::Only(_)) => Vec::new(),
            Columns::Default => defaults().collect(),
            Columns::Also(more) => defaults().chain(more.iter().cloned()).collect(),
            Columns::Only(sort) => sort.clone(),
        };
        if self.parent.is_some() {
            sort.push(Column::Key(Key::Parent));
        }
        sort
    }

    /// Those of the usual measures that are wanted. There are none if the fields are all given.
    fn measures(&self, wanted: &[(bool, Measure)]) -> Vec<Column> {
        if matches!(self.fields, Columns::Only(_)) {
            return Vec::new();
        }
        wanted.iter().filter(|(is_wanted, _)| *is_wanted).map(|&(_, measure)| Column::Measure(measure)).collect()
    }
}

fn are_all_tracepoints(events: &[&EventInfo]) -> bool {
    events.iter().all(|event| event.attr.kind == Attr::TRACEPOINT && event.tracepoint.is_some())
}

fn default_keys(mode: Mode, events: &[&EventInfo]) -> Vec<Key> {
    let local = |which| Key::Latency { which, total: false };
    match mode {
        Mode::Branch => vec![
            Key::Comm,
            Key::BranchDso(End::From),
            Key::BranchSymbol(End::From),
            Key::BranchSymbol(End::To),
            Key::Cycles,
        ],
        Mode::Memory => vec![
            local(Latency::Weight),
            Key::Memory(Aspect::Level),
            Key::Symbol,
            Key::Dso,
            Key::DataSymbol,
            Key::DataDso,
            Key::Memory(Aspect::Snoop),
            Key::Memory(Aspect::Tlb),
            Key::Memory(Aspect::Locked),
            Key::Memory(Aspect::Blocked),
            local(Latency::Instruction),
            local(Latency::Stage),
        ],
        Mode::Normal if are_all_tracepoints(events) => vec![Key::Trace],
        Mode::Normal => vec![Key::Comm, Key::Dso, Key::Symbol],
    }
}

/// Each column of the lists, at its first appearance.
fn distinct(lists: &[&[Column]], has_children: bool) -> Vec<Column> {
    let mut kept = Vec::new();
    for column in lists.iter().copied().flatten() {
        if !kept.contains(column) && (has_children || *column != Column::Measure(Measure::Children)) {
            kept.push(column.clone());
        }
    }
    kept
}

fn check_key(key: &Key, events: &[&EventInfo], mode: Mode) -> Result<(), TableError> {
    if let Key::Field { event, name } = key {
        let has_field = |info: &&EventInfo| {
            event.as_ref().is_none_or(|event| info.name.contains(event))
                && info.tracepoint.as_ref().is_some_and(|format| format.field(name).is_some())
        };
        if !events.iter().any(has_field) {
            return Err(TableError::UnknownField(
                event.as_ref().map_or_else(|| name.clone(), |event| format!("{event}.{name}")),
            ));
        }
    }
    if key.is_per_branch() && mode != Mode::Branch {
        return Err(TableError::NeedsBranchMode(key.name().to_owned()));
    }
    Ok(())
}

impl TableSpec {
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.columns.iter().filter_map(Column::key)
    }

    /// The pass that counts the table, or collects its call trees.
    pub(crate) fn pass(&self, stacks: bool) -> Pass {
        let is_shared_by_repeats = |key: &Key| {
            use Key::*;
            matches!(key, Comm | Thread | Cpu | Socket | Host | Recording | State | Parallelism | Parent)
                || key.is_per_frame()
        };
        let ordering = self.order.iter().filter_map(Column::key);
        let mut keys = self.keys().chain(ordering).chain(&self.asked.split_by);
        Pass { sums_repeats: self.mode == Mode::Normal && keys.all(is_shared_by_repeats), ..self.query.pass(stacks) }
    }

    /// Whether Self is broken down by the mode that samples were taken in.
    pub fn splits_modes(&self) -> bool {
        use Measure::*;
        self.columns.iter().any(|column| matches!(column, Column::Measure(Kernel | User | GuestKernel | GuestUser)))
    }

    /// Leaves out the call graphs, for outputs that show none.
    pub fn without_graphs(self) -> Self {
        let stack_order = if self.children { Order::CallersFirst } else { Order::CalleesFirst };
        Self { call_graphs: None, stack_order, ..self }
    }

    fn check_capabilities(&self, recording: &Recording) -> Result<(), TableError> {
        let can = recording.capabilities;
        let lacking = if let Some(key) = self.keys().chain(&self.asked.split_by).find(|key| !key.is_within(can)) {
            Lacking::Key(key.name().to_owned())
        } else if !can.addresses && self.call_graphs.is_some_and(|graphs| graphs.key != GraphKey::Function) {
            Lacking::GraphByAddress
        } else {
            return Ok(());
        };
        Err(TableError::NotKept { recording: recording.name.clone(), lacking })
    }
}
