//! Why a result is empty. The samples are counted again with one filter at a time, which only an empty result pays for.

use std::time::Duration;

use fastreport_engine::internal::{Query, Recording};
use fastreport_output::Filters;
use fastreport_output::report::Request;

use super::results::Results;
use crate::args::output::Format;
use crate::failure::Failure;

/// Which samples count.
#[derive(Clone)]
pub struct Selection {
    request: Request,
    query: Query,
}

/// A flag that leaves samples out.
struct Filter {
    flag: &'static str,
    /// How to find values that match.
    hint: &'static str,
    /// Copies this filter from one selection to another.
    copy: fn(&Selection, &mut Selection),
}

const TIME: &str = "--time";

impl Selection {
    pub fn new(request: &Request, query: &Query) -> Self {
        Self { request: request.clone(), query: query.clone() }
    }

    /// For a command that has no table of its own.
    pub fn of_samples(filters: &Filters, query: &Query) -> Self {
        let request = Request {
            filters: filters.clone(),
            sort: Some("comm".into()),
            branches: Some(false),
            ..Request::default()
        };
        Self::new(&request, query)
    }

    /// Whether the results that were read with it are empty.
    pub fn left_nothing(&self, results: &Results) -> bool {
        let may_hide_rows = self.request.percent_limit.is_some() || !self.filters().is_empty();
        results.trust.samples == 0 || (may_hide_rows && results.has_no_rows())
    }

    /// Names the filters that match no sample. It is `None` if there are no samples for any filter to match.
    pub fn why_empty(&self, recordings: &[Recording]) -> Result<Option<String>, Failure> {
        let filters = self.filters();
        let unfiltered = self.unfiltered();
        if filters.is_empty() || unfiltered.matches_nothing(recordings)? {
            return Ok(None);
        }
        let mut causes = Vec::new();
        for filter in &filters {
            let mut alone = unfiltered.clone();
            (filter.copy)(self, &mut alone);
            if filters.len() == 1 || alone.matches_nothing(recordings)? {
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
        if self.request.percent_limit.is_some() && !self.matches_nothing(recordings)? {
            return Ok("no row reaches --percent-limit".to_owned());
        }
        Ok(match self.why_empty(recordings)? {
            Some(cause) => format!("no samples to report: {cause}"),
            None => "no samples to report".to_owned(),
        })
    }

    fn matches_nothing(&self, recordings: &[Recording]) -> Result<bool, Failure> {
        let request = Request { children: Some(false), percent_limit: None, ..self.request.clone() };
        Ok(Results::read(recordings, request, &self.query, &[Format::Json])?.has_no_rows())
    }

    fn unfiltered(&self) -> Self {
        let mut unfiltered = self.clone();
        let defaults = Self::new(&Request::default(), &Query::default());
        self.filters().iter().for_each(|filter| (filter.copy)(&defaults, &mut unfiltered));
        unfiltered
    }

    /// Those that were given.
    fn filters(&self) -> Vec<Filter> {
        let Self { request, query } = self;
        let Filters { comms, pids, tids, dsos, symbols } = &request.filters;
        let mut filters = Vec::new();
        let mut add = |is_given: bool, flag, hint, copy| {
            if is_given {
                filters.push(Filter { flag, hint, copy });
            }
        };
        add(!query.times.is_empty(), TIME, "", |from, to| to.query.times = from.query.times.clone());
        add(!query.cpus.is_empty(), "--cpu", "`report -s cpu` lists the CPUs", |from, to| {
            to.query.cpus = from.query.cpus.clone();
        });
        add(query.focus.event.is_some(), "--event", "`fastreport info` counts each event's samples", |from, to| {
            to.query.focus.event = from.query.focus.event.clone();
        });
        add(query.focus.keep.is_some(), "--focus", "no stack has such a function or object", |from, to| {
            to.query.focus.keep = from.query.focus.keep.clone();
        });
        add(query.focus.drop.is_some(), "--ignore", "every stack has such a function or object", |from, to| {
            to.query.focus.drop = from.query.focus.drop.clone();
        });
        add(!comms.is_empty(), "--comms", "`report -s comm` lists the commands", |from, to| {
            to.request.filters.comms = from.request.filters.comms.clone();
        });
        add(!pids.is_empty(), "--pid", "`report -s tgid` lists the processes", |from, to| {
            to.request.filters.pids = from.request.filters.pids.clone();
        });
        add(!tids.is_empty(), "--tid", "`report -s pid` lists the threads", |from, to| {
            to.request.filters.tids = from.request.filters.tids.clone();
        });
        add(!dsos.is_empty(), "--dsos", "`report -s dso` lists the objects", |from, to| {
            to.request.filters.dsos = from.request.filters.dsos.clone();
        });
        add(!symbols.is_empty(), "--symbols", "it takes whole names, as `report -s sym` lists them", |from, to| {
            to.request.filters.symbols = from.request.filters.symbols.clone();
        });
        add(request.symbol_part.is_some(), "--symbol-filter", "`report -s sym` lists the symbols", |from, to| {
            to.request.symbol_part = from.request.symbol_part.clone();
        });
        add(request.socket.is_some(), "--socket-filter", "`report -s socket` lists the sockets", |from, to| {
            to.request.socket = from.request.socket;
        });
        add(request.exclude_other, "--exclude-other", "no stack has a frame that matches --parent", |from, to| {
            to.request.exclude_other = from.request.exclude_other;
        });
        add(request.hide_unresolved, "--hide-unresolved", "no sample has a symbol", |from, to| {
            to.request.hide_unresolved = from.request.hide_unresolved;
        });
        filters
    }
}

/// In the form that `--time` takes.
fn times_covered(recordings: &[Recording]) -> String {
    let seconds = |nanoseconds| {
        let time = Duration::from_nanos(nanoseconds);
        format!("{}.{:09}", time.as_secs(), time.subsec_nanos())
    };
    let spans = || recordings.iter().filter_map(Recording::sample_times);
    match spans().map(|(first, _)| first).min().zip(spans().map(|(_, last)| last).max()) {
        Some((first, last)) => format!("the samples lie in {},{}", seconds(first), seconds(last)),
        None => "the samples have no times".to_owned(),
    }
}
