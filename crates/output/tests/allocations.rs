//! The sample loop does not allocate: ten times the samples take hardly more allocations.

use std::alloc::System;
use std::io;
use std::path::Path;

use fastreport_analysis::table::{GraphOptions, TableQuery};
use fastreport_analysis::{Query, Report};
use fastreport_output::script::{Script, Settings};
use fastreport_passes::open;
use fastreport_passes::session::{Options, Session};
use fastreport_testkit::machine;
use fastreport_testkit::recording::Shape;
use fastreport_testkit::records::Body;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The number of samples, and the allocations that a flat report, one with call graphs and `script` each take.
fn measure(folder: &Path, copies: usize) -> (usize, [usize; 3]) {
    let mut made = machine::generate(1, 1000);
    let is_sample = |body: &Body| matches!(body, Body::Sample(_));
    let copied =
        made.records.iter().flat_map(|record| vec![record.clone(); if is_sample(&record.body) { copies } else { 1 }]);
    made.records = copied.collect();
    let mut options = Options::default();
    options.symbols.symfs = Some(folder.into());
    let recordings = [open::recording(&Session::new(options), &made.write(folder, Shape::Directory(2))).unwrap()];

    let count = |work: &dyn Fn()| {
        let region = Region::new(ALLOCATOR);
        work();
        region.change().allocations + region.change().reallocations
    };
    let report = |children: bool| {
        let table = TableQuery {
            children: Some(children),
            call_graphs: children.then(GraphOptions::default),
            ..TableQuery::default()
        };
        count(&|| {
            drop(Report::new(&recordings, table.clone().resolve(&recordings, &Query::default()).unwrap()).unwrap())
        })
    };
    let script = || {
        drop(
            Script::new(&recordings[0], &Settings::default())
                .unwrap()
                .write(&Query::default(), &mut io::sink())
                .unwrap(),
        )
    };
    (
        made.records.iter().filter(|record| is_sample(&record.body)).count(),
        [report(false), report(true), count(&script)],
    )
}

#[test]
fn more_samples_take_no_more_allocations() {
    // Each worker has caches of its own, and how many get any work depends on the size of the input.
    rayon::ThreadPoolBuilder::new().num_threads(1).build_global().unwrap();
    let folder = tempfile::tempdir().unwrap();
    machine::write_objects(folder.path());
    let (few, before) = measure(folder.path(), 30);
    let (many, after) = measure(folder.path(), 300);
    assert!(many - few > 100_000);
    for (before, after) in before.into_iter().zip(after) {
        // A chunk of a thousand samples may take a few.
        assert!(
            after.saturating_sub(before) < (many - few) / 100,
            "{before} allocations for {few} samples, {after} for {many}"
        );
    }
}
