//! A table with the call graphs of its larger rows: what `perf report` shows.

use fastreport_passes::model::Error;
use fastreport_passes::pass2::{self, Sink};
use fastreport_passes::recording::Recording;
use fastreport_profile::{Builder, Profile, Trust};

use crate::call_tree::{CallTrees, bounding_layout};
use crate::profile::ProfileQuery;
use crate::table::count::Counter;
use crate::table::layout::Layout;
use crate::table::sums::Counts;
use crate::table::{Key, Table, TableSpec};

pub struct Report {
    pub table: Table,
    /// Set if the table's spec asks for call graphs.
    pub call_trees: Option<CallTrees>,
    pub trust: Trust,
}

impl Report {
    /// One pass counts the rows. If call graphs are wanted, a second collects the stacks of just those rows that are
    /// large enough to show one. `recordings` must not be empty.
    pub fn new(recordings: &[Recording], spec: TableSpec) -> Result<Self, Error> {
        Self::with_sink(recordings, spec, false, |_| (), |_, _, _| ())
    }

    /// Like [`Self::new`], but the first pass also makes a profile.
    pub fn with_profile(
        recordings: &[Recording],
        spec: TableSpec,
        wanted: &ProfileQuery<'_>,
    ) -> Result<(Self, Profile), Error> {
        let mut builder = Builder::default();
        let add = |recording, sinks, trust: &Trust| wanted.add(&mut builder, recording, sinks, trust);
        let report = Self::with_sink(recordings, spec, true, |recording| wanted.sink(recording), add)?;
        Ok((report, recordings[0].session.progress.phase("profile", 0, || builder.finish())))
    }

    /// The sinks of `make` are handed to `done` after each recording.
    fn with_sink<'a, S: Sink>(
        recordings: &'a [Recording],
        spec: TableSpec,
        needs_stacks: bool,
        make: impl Fn(&'a Recording) -> S + Sync,
        mut done: impl FnMut(&'a Recording, Vec<S>, &Trust),
    ) -> Result<Self, Error> {
        let layouts = Layout::levels(&spec);
        let by_function = layouts.last().and_then(|last| bounding_layout(&spec, last));
        let mut counts: Vec<_> = layouts.iter().chain(&by_function).map(Counts::new).collect();

        let has_parent = spec.keys().any(|key| *key == Key::Parent);
        let pass = spec.query.pass(needs_stacks || has_parent || counts.iter().any(|counts| counts.layout.children));
        let mut trust = Trust::default();
        for recording in recordings {
            let counters = || counts.iter().map(|counts| Counter::new(counts, &spec, recording)).collect::<Vec<_>>();
            let (sinks, counted) = pass2::run(recording, &pass, || (counters(), make(recording)))?;
            done(recording, sinks.into_iter().map(|(_, sink)| sink).collect(), &counted);
            trust.merge(&counted);
        }

        let bounds = if by_function.is_some() { counts.pop() } else { None };
        let progress = &recordings[0].session.progress;
        let mut table = progress.phase("rows", 0, || Table::new(spec, recordings, layouts.clone(), counts));
        let options = table.spec.call_graphs;
        let call_trees =
            options.map(|options| CallTrees::of_large_rows(recordings, &table, options, bounds)).transpose()?;
        if let Some(trees) = &call_trees {
            trees.order_ties(&mut table);
        }
        Ok(Self { table, call_trees, trust })
    }
}
