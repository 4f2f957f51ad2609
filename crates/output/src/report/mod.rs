//! `perf report`'s tables.
//!
//! One pass counts the rows. If call graphs are wanted, a second pass collects the stacks of just those rows that are
//! large enough to show one. Memory follows the size of the answer, not the number of samples.

mod cell;
mod count;
mod graph;
mod key;
mod keyer;
mod print;
mod row_set;
mod rows;
mod spec;
mod sums;

use std::io::{self, Write};
use std::sync::Arc;

use fastreport_engine::internal::{Catalog, Error, Query, Recording, Sink};
use fastreport_profile::{Table, Trust};

use self::count::Counter;
pub use self::graph::{GraphKey, GraphKind, GraphSpec, GraphValue};
pub use self::key::{Column, Key, Measure};
use self::keyer::Layout;
use self::rows::Section;
pub use self::spec::{Mode, Request, Spec, Style};
use self::sums::Counts;

/// The counted and sorted rows of one or more recordings of one session.
pub struct Report {
    spec: Spec,
    catalog: Arc<Catalog>,
    /// The layout of each level of a hierarchy. A flat report has one level.
    layouts: Vec<Layout>,
    sections: Vec<Section>,
    forest: Option<graph::Forest>,
    pub trust: Trust,
}

impl Report {
    /// `recordings` must not be empty. `query` selects samples; whether stacks are read is decided here.
    pub fn new(recordings: &[Recording], spec: Spec, query: &Query) -> Result<Self, Error> {
        Self::with_sink(recordings, spec, query, |_| (), |_, _, _| ())
    }

    /// Like [`Self::new`], but the same reading also serves the sinks of `make`, which are handed to `done` after each
    /// recording. They get stacks if `query` asks for them.
    pub fn with_sink<'a, S: Sink>(
        recordings: &'a [Recording],
        spec: Spec,
        query: &Query,
        make: impl Fn(&'a Recording) -> S + Sync,
        mut done: impl FnMut(&'a Recording, Vec<S>, &Trust),
    ) -> Result<Self, Error> {
        let session = &recordings[0].session;
        let layouts = Layout::levels(&spec);
        let leaf = &layouts[layouts.len() - 1];
        let by_function = spec.graph.as_ref().and_then(|graph| graph::bounding_layout(&spec, graph, leaf));
        let counts: Vec<_> = layouts.iter().chain(&by_function).map(Counts::new).collect();

        let stacks = query.stacks || counts.iter().any(|counts| counts.layout.needs_stacks());
        let (query, mut trust) = (Query { stacks, ..query.clone() }, Trust::default());
        for recording in recordings {
            let counters = || counts.iter().map(|counts| Counter::new(counts, &spec, recording)).collect::<Vec<_>>();
            let (sinks, counted) = recording.run(&query, || (counters(), make(recording)))?;
            done(recording, sinks.into_iter().map(|(_, sink)| sink).collect(), &counted);
            trust.merge(&counted);
        }

        let mut counts = counts;
        let bounds = by_function.as_ref().and_then(|_| counts.pop());
        let mut sections = session.progress.phase("rows", 0, || rows::sections(&spec, recordings, counts));
        let mut forest = None;
        if let Some(graph) = &spec.graph {
            let forest = forest.insert(graph::grow(recordings, &spec, graph, leaf, &sections, bounds, &query)?);
            sections.iter_mut().for_each(|section| forest.order_ties(&spec, graph, section));
        }
        Ok(Self { spec, catalog: session.catalog.clone(), layouts, sections, forest, trust })
    }

    /// Writes the report as `perf report --stdio` does.
    pub fn write(&self, style: &Style, out: &mut dyn Write) -> io::Result<()> {
        print::write(self, style, out)
    }

    /// The rows as plain values, one section for each event.
    pub fn table(&self) -> Table {
        rows::plain_table(self)
    }
}
