//! What the views ask of `analysis`. All of it runs in the background.

use fastreport_analysis::annotation::{Annotation, Listing, SourceFiles, Syntax};
use fastreport_analysis::call_tree::{CallTrees, TreeQuery};
use fastreport_analysis::histogram::{Functions, HistogramQuery};
use fastreport_analysis::table::{
    Column, Columns, GraphKind, GraphOptions, Key, Mode, Order, RowId, Table, TableError, TableQuery, Value,
};
use fastreport_analysis::{Query, Report};
use fastreport_output::trust::bad_stacks;
use fastreport_passes::model::{EventKey, FunctionId};
use fastreport_passes::recording::Recording;
use fastreport_passes::session::CancelToken;
use fastreport_profile::{Trust, Weight};
use fastreport_units::{TimeRange, Timestamp};

use crate::jobs::Answer;
use crate::scope::Scope;
use crate::tree::Tree;

/// The least frame of a flame graph, as a percentage. It is one cell wide after zooming a hundredfold.
const FLAME_THRESHOLD: f64 = 0.01;
/// The activity over time is counted in about this many slots.
const SLOTS: u64 = 1024;
const NOT_SAMPLED: &str = "none of the chosen samples are in that function, or below it";

fn message(error: impl ToString) -> String {
    error.to_string()
}

fn report(recordings: &[Recording], table: TableQuery, query: &Query) -> Answer<Report> {
    let spec = table.resolve(recordings, query).map_err(|error| match error {
        TableError::UnknownField(name) => {
            format!("unknown sort key `{name}`; the keys are {}", Vec::from_iter(Column::names()).join(", "))
        }
        error => message(error),
    })?;
    Report::new(recordings, spec.without_graphs()).map_err(message)
}

/// A table with one key or more, of plain samples.
fn by_keys(keys: &[Key], children: bool) -> TableQuery {
    let sort = Columns::Only(keys.iter().cloned().map(Column::Key).collect());
    TableQuery { sort, children: Some(children), mode: Some(Mode::Normal), group: Some(false), ..TableQuery::default() }
}

/// The section of an event, or without one the first.
pub fn section_of(table: &Table, event: Option<EventKey>) -> Option<usize> {
    let has_event = |key| event.is_none_or(|event| event == key);
    table.sections.iter().position(|section| section.group.events.iter().any(|&(key, _)| has_event(key)))
}

pub struct MainTable {
    pub table: Table,
    pub trust: Trust,
    /// Whether Children was given up, as most stacks are broken.
    pub fell_back: bool,
}

pub fn table(recordings: &[Recording], scope: &Scope, cancel: &CancelToken) -> Answer<MainTable> {
    let query = scope.query(cancel);
    // The browser applies the limit itself, so that it can be lowered.
    let asked = TableQuery { percent_limit: None, ..scope.table.clone() };
    let Report { table, trust, .. } = report(recordings, asked.clone(), &query)?;
    if asked.children.is_some() || !table.spec.children || bad_stacks(&trust) <= trust.samples / 2 {
        return Ok(MainTable { table, trust, fell_back: false });
    }
    drop(table);
    let table = report(recordings, TableQuery { children: Some(false), ..asked }, &query)?.table;
    Ok(MainTable { table, trust, fell_back: true })
}

/// One tree for each row. The threshold is a percentage of the row, so that small rows have trees too.
pub fn trees(recordings: &[Recording], table: &Table, rows: &[RowId], wanted: TreeQuery) -> Answer<Vec<Tree>> {
    let own_only = wanted.own_samples_only;
    let trees = CallTrees::of_query(recordings, table, rows, wanted).map_err(message)?;
    let tree = |&id: &RowId| {
        let row = table.row(id);
        let weight = row.weight(table.spec.children && !own_only);
        Tree::new(&trees, &trees.tree(row, weight).unwrap_or_default(), row.symbol(), weight)
    };
    Ok(rows.iter().map(tree).collect())
}

pub fn tree_query(scope: &Scope, order: Order, own_samples_only: bool, cancel: &CancelToken) -> TreeQuery {
    let options =
        GraphOptions { kind: GraphKind::Graph, order: Some(order), ..scope.table.call_graphs.unwrap_or_default() };
    TreeQuery { options, own_samples_only, cancel: cancel.clone() }
}

/// One function's place among the others.
pub struct Relatives {
    pub callers: Tree,
    pub callees: Tree,
    pub own: Weight,
    pub everywhere: Weight,
}

pub fn relatives(
    recordings: &[Recording],
    scope: &Scope,
    cancel: &CancelToken,
    function: FunctionId,
) -> Answer<Relatives> {
    let table = match scope.functions.get() {
        Some(table) => table,
        None => {
            let counted = report(recordings, by_keys(&[Key::Dso, Key::Symbol], true), &scope.query(cancel))?;
            scope.functions.get_or_init(|| counted.table)
        }
    };
    let section = section_of(table, scope.event);
    let row = section
        .and_then(|section| table.level(section, 0).find(|&id| table.row(id).symbol().function() == Some(function)));
    let row = row.ok_or(NOT_SAMPLED)?;
    let tree =
        |order| Ok::<_, String>(trees(recordings, table, &[row], tree_query(scope, order, false, cancel))?.remove(0));
    Ok(Relatives {
        callers: tree(Order::CalleesFirst)?,
        callees: tree(Order::CallersFirst)?,
        own: table.row(row).sums.own,
        everywhere: table.sections[row.section as usize].totals[0],
    })
}

/// The stacks of each command, from their roots.
pub struct Flames {
    pub commands: Vec<(String, Tree)>,
    pub everywhere: Weight,
}

pub fn flames(recordings: &[Recording], scope: &Scope, cancel: &CancelToken) -> Answer<Flames> {
    let asked = TableQuery { relative: true, percent_limit: Some(FLAME_THRESHOLD), ..by_keys(&[Key::Comm], false) };
    let table = report(recordings, asked, &scope.query(cancel))?.table;
    let section = section_of(&table, scope.event).ok_or("no samples are chosen")?;
    let everywhere = table.sections[section].totals[0];
    let rows: Vec<_> = table.level(section, 0).collect();
    let options =
        GraphOptions { threshold: FLAME_THRESHOLD, order: Some(Order::CallersFirst), ..GraphOptions::default() };
    let wanted = TreeQuery { options, own_samples_only: true, cancel: cancel.clone() };
    let trees = CallTrees::of_query(recordings, &table, &rows, wanted).map_err(message)?;
    let command = |id| {
        let row = table.row(id);
        let Value::Text(name) = table.value(0, row, &Key::Comm) else { return None };
        let tree = Tree::new(&trees, &trees.tree(row, everywhere).unwrap_or_default(), row.symbol(), row.sums.own);
        Some((table.catalog.text(name).safe_string(), tree))
    };
    Ok(Flames { commands: rows.into_iter().filter_map(command).collect(), everywhere })
}

/// The costliest of the `functions`, in any recording.
pub fn listing(
    recordings: &[Recording],
    scope: &Scope,
    cancel: &CancelToken,
    functions: Functions,
    syntax: Syntax,
    sources: &SourceFiles,
) -> Answer<(Listing, Trust)> {
    let mut query = scope.query(cancel);
    // These have chosen the function, and would drop the samples in what it calls.
    if !matches!(functions, Functions::Named(_)) {
        query.selection.dsos.clear();
        query.selection.symbols.clear();
        query.selection.symbol_part = None;
    }
    let wanted = HistogramQuery { functions, callers: true, lines: true };
    let mut trust = Trust::default();
    let mut candidates = Vec::new();
    for recording in recordings.iter().filter(|recording| recording.capabilities.addresses) {
        let annotation = Annotation::new(recording, &query, &wanted, scope.table.group).map_err(message)?;
        trust.merge(&annotation.trust);
        let first = annotation.functions.into_iter().find(|function| {
            let mut events = function.events.iter().map(|event| recording.events[event.index].key);
            let is_host = match wanted.functions {
                Functions::HostsOf(inlined) => function.holds(inlined, &recording.machine.catalog),
                _ => true,
            };
            is_host && scope.event.is_none_or(|wanted| events.any(|event| event == wanted))
        });
        candidates.extend(first.map(|function| (recording, function)));
    }
    let Some((recording, function)) =
        candidates.into_iter().max_by_key(|(_, function)| function.events[0].total.period)
    else {
        let has_addresses = recordings.iter().any(|recording| recording.capabilities.addresses);
        return Err(message(if has_addresses {
            NOT_SAMPLED
        } else {
            "a saved profile keeps no addresses; open the recording to annotate"
        }));
    };
    let listing =
        Listing::new(recording, function, syntax, Some(sources)).map_err(|why| format!("cannot annotate: {why}"))?;
    Ok((listing, trust))
}

/// The period of each slot of time that has any, by event.
pub struct Activity {
    pub slot_nanoseconds: u64,
    pub events: Vec<(EventKey, Vec<(Timestamp, u64)>)>,
}

/// Over all of `times`, whichever of them are chosen.
pub fn activity(recordings: &[Recording], scope: &Scope, cancel: &CancelToken, times: TimeRange) -> Answer<Activity> {
    let mut query = Query { judge_stacks: false, ..scope.query(cancel) };
    query.selection.times.clear();
    let slot_nanoseconds = (times.nanoseconds() / SLOTS).max(1);
    let asked = TableQuery { time_quantum: Some(slot_nanoseconds), ..by_keys(&[Key::Time], false) };
    let table = report(recordings, asked, &query)?.table;
    let events = table.sections.iter().map(|section| {
        let slots = section.levels[0].rows.iter().filter_map(|row| match table.value(0, row, &Key::Time) {
            Value::Time(start) => Some((start, row.sums.own.period)),
            _ => None,
        });
        (section.group.events[0].0, slots.collect())
    });
    Ok(Activity { slot_nanoseconds, events: events.collect() })
}
