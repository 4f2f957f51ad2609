//! A table with the call graphs of its larger rows: what `perf report` shows.

use fastreport_passes::model::Error;
use fastreport_passes::pass2::Memo;
use fastreport_passes::recording::Recording;
use fastreport_profile::{Builder, Profile, Trust};

use crate::call_tree::{CallTrees, FirstReading, Forecaster, Recorded, Recorder, bounding_layout};
use crate::profile::ProfileQuery;
use crate::table::apart::Apart;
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
    /// One pass counts the rows. If call graphs are wanted, and it could not be foreseen which rows are large enough to
    /// show one, a second collects their stacks. `recordings` must not be empty.
    pub fn new(recordings: &[Recording], spec: TableSpec) -> Result<Self, Error> {
        Self::read(recordings, spec, None)
    }

    /// Like [`Self::new`], but the first pass also makes a profile.
    pub fn with_profile(
        recordings: &[Recording],
        spec: TableSpec,
        wanted: &ProfileQuery<'_>,
    ) -> Result<(Self, Profile), Error> {
        if wanted.query.by_latency {
            // The two weigh samples differently.
            return Ok((Self::new(recordings, spec)?, wanted.read(recordings)?));
        }
        let mut builder = Builder::default();
        let report = Self::read(recordings, spec, Some((wanted, &mut builder)))?;
        Ok((report, recordings[0].session.progress.phase_on_pool("profile", || builder.finish())))
    }

    fn read(
        recordings: &[Recording],
        spec: TableSpec,
        mut profile: Option<(&ProfileQuery<'_>, &mut Builder)>,
    ) -> Result<Self, Error> {
        let layouts = Layout::levels(&spec);
        let by_function = layouts.last().and_then(|last| bounding_layout(&spec, last));
        let mut counts: Vec<_> = layouts.iter().chain(&by_function).map(Counts::new).collect();
        let apart = Apart::new(&spec, &layouts);

        let has_parent = spec.keys().any(|key| *key == Key::Parent);
        let needs_stacks = has_parent || counts.iter().any(|counts| counts.layout.children);
        let mut pass = if profile.is_some() { spec.query.pass(true) } else { spec.pass(needs_stacks) };
        let is_read_again = spec.call_graphs.is_some() && pass.stacks && recordings.len() == 1;
        pass.memo = (is_read_again && pass.sums_repeats).then(Memo::default);
        // Without rows `by_function` beside them, the table's own tell how often each function appears.
        let forecaster = match (recordings, counts.last(), &by_function) {
            ([only], Some(last), None) => Forecaster::new(only, &spec, last, &pass),
            _ => None,
        };
        let mut trust = Trust::default();
        for recording in recordings {
            let counted = recording.while_open(|recording| {
                let counters = || {
                    let forecast = forecaster.as_ref().map(Forecaster::forecast);
                    let (plain, last) = counts.split_at(counts.len() - usize::from(forecast.is_some()));
                    let plain = Vec::from_iter(plain.iter().map(|counts| Counter::new(counts, &spec, recording)));
                    let recorded = forecast.zip(last.first()).map(|(forecast, counts)| {
                        Counter::with_reader(counts, &spec, recording, |symbols| Recorder::new(forecast, symbols))
                    });
                    ((plain, recorded), apart.sinks(recording))
                };
                match &mut profile {
                    Some((wanted, builder)) => wanted.read_beside(builder, recording, &pass, None, counters),
                    None => spec.query.run(recording, &pass, counters),
                }
            })?;
            trust.merge(&counted);
        }

        let bounds = if by_function.is_some() { counts.pop() } else { None };
        let forecast = forecaster.and_then(Forecaster::into_forecast);
        let progress = &recordings[0].session.progress;
        let sort = || Table::new(spec, recordings, layouts.clone(), counts);
        let (mut table, recorded) = progress.phase("rows", 0, || rayon::join(sort, || forecast.map(Recorded::of)));
        apart.add_to(&mut table);
        let options = table.spec.call_graphs;
        let first = FirstReading { bounds, memo: pass.memo, recorded };
        let call_trees =
            options.map(|options| CallTrees::of_large_rows(recordings, &table, options, first)).transpose()?;
        if let Some(trees) = &call_trees {
            trees.order_ties(&mut table);
        }
        Ok(Self { table, call_trees, trust })
    }
}
