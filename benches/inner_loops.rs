//! The loops that every sample goes through, on one thread and on made-up input.

use std::hint::black_box;
use std::io;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use fastreport_analysis::table::{GraphOptions, TableQuery};
use fastreport_analysis::{Query, Report};
use fastreport_image::{Builder, Clock, Mapping, MappingClass, Name, ObjectId};
use fastreport_output::script::{Script, Settings};
use fastreport_passes::open;
use fastreport_passes::session::{Options, Session};
use fastreport_testkit::recording::Shape;
use fastreport_testkit::{Dice, stress};
use fastreport_units::{FileOffset, Moment, Pid, RuntimeAddr, Span, TaskIds};

/// Lookups in one process with many mappings, and at the end of a long chain of forks.
fn image(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("image");
    for (name, count, forks) in
        [("mappings", 1000, false), ("mappings", 1_000_000, false), ("chain", 1000, true), ("chain", 100_000, true)]
    {
        let (mut builder, mut pid) = (Builder::new(Clock::Nanoseconds, Name(0)), Pid::new(1));
        for time in 1..=count {
            let start = if time % 10 == 0 { 0 } else { time << 12 };
            let span = Span::with_length(RuntimeAddr(start), 4096);
            let made = Moment(time);
            builder.map(
                Some(pid),
                Mapping {
                    span,
                    offset: FileOffset(0),
                    made,
                    object: ObjectId(1),
                    class: MappingClass::File,
                    is_executable: true,
                    is_inferred: false,
                },
            );
            if forks {
                let child = Pid::new(pid.raw() + 1);
                builder.fork(made, TaskIds::leader_of(child), TaskIds::leader_of(pid), false);
                pid = child;
            }
        }
        let (spaces, mut dice) = (builder.finish().spaces, Dice(1));
        let maps = spaces.process_at(pid, Moment(count), &mut { Span::ALL });
        group.bench_function(format!("{name}/{count}"), |bencher| {
            bencher.iter(|| spaces.find(maps, RuntimeAddr(dice.below(count) << 12)))
        });
    }
}

fn symbols(criterion: &mut Criterion) {
    let lines: String = (0..100_000).map(|number| format!("{:x} f0 function_{number}\n", number << 8)).collect();
    let (table, mut dice) = (fastreport_symbols::parse::perf_map(lines.as_bytes()), Dice(1));
    criterion.bench_function("symbols/find", |bencher| {
        bencher.iter(|| table.find(fastreport_units::ObjectAddr(dice.below(100_000 << 8))))
    });
}

fn passes(criterion: &mut Criterion) {
    const SAMPLES: u64 = 100_000;
    let folder = tempfile::tempdir().expect("a scratch folder");
    let path = stress::busy(folder.path(), SAMPLES).write(folder.path(), Shape::Directory(2));
    let mut options = Options::default();
    options.symbols.symfs = Some(folder.path().into());
    let (session, query) = (Session::new(options), Query::default());
    let recordings = [open::recording(&session, &path).expect("a sound recording")];

    let mut group = criterion.benchmark_group("samples");
    group.throughput(Throughput::Elements(SAMPLES)).sample_size(20);
    group.bench_function("pass one", |bencher| bencher.iter(|| black_box(open::recording(&session, &path)).is_ok()));
    for (name, children, graph) in
        [("self", false, None), ("children", true, None), ("graph", true, Some(GraphOptions::default()))]
    {
        let table = TableQuery { children: Some(children), call_graphs: graph, ..TableQuery::default() };
        let spec = table.resolve(&recordings, &query).expect("sound settings");
        group.bench_function(name, |bencher| bencher.iter(|| Report::new(&recordings, spec.clone()).is_ok()));
    }
    let settings = Settings::default();
    let script = Script::new(&recordings[0], &settings).expect("sound settings");
    group.bench_function("script", |bencher| bencher.iter(|| script.write(&query, &mut io::sink())));
}

fn one_thread(_: &mut Criterion) {
    rayon::ThreadPoolBuilder::new().num_threads(1).build_global().expect("the pool is not running yet");
}

criterion_group!(benches, one_thread, image, symbols, passes);
criterion_main!(benches);
