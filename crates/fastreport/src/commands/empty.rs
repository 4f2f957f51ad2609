//! Why a result is empty. The samples are counted again with one filter at a time, which only an empty result pays for.

use std::time::Duration;

use fastreport_analysis::Query;
use fastreport_analysis::selection::Selection;
use fastreport_analysis::table::{Column, Columns, Key, Mode, TableQuery};
use fastreport_passes::recording::Recording;
use fastreport_units::{TimeRange, Timestamp};

use super::results::Results;
use crate::args::output::Format;
use crate::failure::Failure;

/// What a result was asked with.
pub struct Asked<'a> {
    table: TableQuery,
    query: &'a Query,
}

/// A flag that leaves samples out.
struct Filter {
    flag: &'static str,
    /// How to find values that match.
    hint: &'static str,
    /// The selection with only this filter.
    alone: Selection,
}

const TIME: &str = "--time";

impl<'a> Asked<'a> {
    pub fn new(table: &TableQuery, query: &'a Query) -> Self {
        Self { table: table.clone(), query }
    }

    /// For a command that has no table of its own.
    pub fn of_samples(query: &'a Query) -> Self {
        let sort = Columns::Only(vec![Column::Key(Key::Comm)]);
        Self { table: TableQuery { sort, mode: Some(Mode::Normal), ..TableQuery::default() }, query }
    }

    /// Whether the results that were read with it are empty.
    pub fn left_nothing(&self, results: &Results) -> bool {
        let may_hide_rows = self.table.percent_limit.is_some() || !self.query.selection.is_everything();
        results.trust.samples == 0 || (may_hide_rows && results.has_no_rows())
    }

    /// Names the filters that match no sample. It is `None` if there are no samples for any filter to match.
    pub fn why_empty(&self, recordings: &[Recording]) -> Result<Option<String>, Failure> {
        let filters = filters(&self.query.selection);
        if filters.is_empty() || self.matches_nothing(&Selection::default(), recordings)? {
            return Ok(None);
        }
        let mut causes = Vec::new();
        for filter in &filters {
            if filters.len() == 1 || self.matches_nothing(&filter.alone, recordings)? {
                let hint = if filter.flag == TIME { times_covered(recordings) } else { filter.hint.to_owned() };
                causes.push(format!("{} leaves none ({hint})", filter.flag));
            }
        }
        if causes.is_empty() {
            let flags = Vec::from_iter(filters.iter().map(|filter| filter.flag)).join(" and ");
            return Ok(Some(format!("{flags} each match some samples, but no sample matches them all")));
        }
        Ok(Some(causes.join("; ")))
    }

    /// The warning about an empty result.
    pub fn warning(&self, recordings: &[Recording]) -> Result<String, Failure> {
        if self.table.percent_limit.is_some() && !self.matches_nothing(&self.query.selection, recordings)? {
            return Ok("no row reaches --percent-limit".to_owned());
        }
        Ok(match self.why_empty(recordings)? {
            Some(cause) => format!("no samples to report: {cause}"),
            None => "no samples to report".to_owned(),
        })
    }

    fn matches_nothing(&self, selection: &Selection, recordings: &[Recording]) -> Result<bool, Failure> {
        let table = TableQuery { children: Some(false), percent_limit: None, ..self.table.clone() };
        let query = Query { selection: selection.clone(), ..self.query.clone() };
        Ok(Results::read(recordings, &table, &query, &[Format::Json])?.has_no_rows())
    }
}

/// Those that were given.
fn filters(selection: &Selection) -> Vec<Filter> {
    let Selection {
        times,
        cpus,
        event,
        focus,
        ignore,
        hide_unresolved,
        comms,
        pids,
        tids,
        dsos,
        symbols,
        symbol_part,
        socket,
        parallelism,
        states,
        parent,
        ignore_callees: _,
    } = selection.clone();
    let none = Selection::default;
    let filters = [
        (TIME, "", Selection { times, ..none() }),
        ("--cpu", "`report -s cpu` lists the CPUs", Selection { cpus, ..none() }),
        ("--event", "`fastreport info` counts each event's samples", Selection { event, ..none() }),
        ("--focus", "no stack has such a function or object", Selection { focus, ..none() }),
        ("--ignore", "every stack has such a function or object", Selection { ignore, ..none() }),
        ("--comms", "`report -s comm` lists the commands", Selection { comms, ..none() }),
        ("--pid", "`report -s tgid` lists the processes", Selection { pids, ..none() }),
        ("--tid", "`report -s pid` lists the threads", Selection { tids, ..none() }),
        ("--dsos", "`report -s dso` lists the objects", Selection { dsos, ..none() }),
        ("--symbols", "it takes whole names, as `report -s sym` lists them", Selection { symbols, ..none() }),
        ("--symbol-filter", "`report -s sym` lists the symbols", Selection { symbol_part, ..none() }),
        ("--socket-filter", "`report -s socket` lists the sockets", Selection { socket, ..none() }),
        ("--parallelism", "`report -s parallelism` lists the levels", Selection { parallelism, ..none() }),
        ("--state", "`-s state` lists the states", Selection { states, ..none() }),
        ("--exclude-other", "no stack has a frame that matches --parent", Selection { parent, ..none() }),
        ("--hide-unresolved", "no sample has a symbol", Selection { hide_unresolved, ..none() }),
    ];
    let given = filters.into_iter().filter(|(.., alone)| !alone.is_everything());
    given.map(|(flag, hint, alone)| Filter { flag, hint, alone }).collect()
}

/// In the form that `--time` takes.
fn times_covered(recordings: &[Recording]) -> String {
    let seconds = |time: Timestamp| {
        let time = Duration::from_nanos(time.0);
        format!("{}.{:09}", time.as_secs(), time.subsec_nanos())
    };
    match recordings.iter().filter_map(Recording::sample_times).reduce(TimeRange::hull) {
        Some(times) => format!("the samples lie in {},{}", seconds(times.first), seconds(times.last)),
        None => "the samples have no times".to_owned(),
    }
}
