//! The loops that every sample goes through, on one thread and on made-up input.

use std::hint::black_box;
use std::io;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use fastreport_engine::internal::{Options, Query, Session};
use fastreport_image::{Builder, Class, Clock, Mapping, Name, Span};
use fastreport_output::report::{Report, Request};
use fastreport_output::script::{Script, Settings};
use fastreport_testkit::recording::Shape;
use fastreport_testkit::{Dice, stress};

/// Lookups in one process with many mappings, and at the end of a long chain of forks.
fn image(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("image");
    for (name, count, forks) in
        [("mappings", 1000, false), ("mappings", 1_000_000, false), ("chain", 1000, true), ("chain", 100_000, true)]
    {
        let (mut builder, mut pid) = (Builder::new(Clock::Nanoseconds, Name(0)), 1);
        for time in 1..=count {
            let start = if time % 10 == 0 { 0 } else { time << 12 };
            builder.map(
                Some(pid),
                Mapping { span: Span { start, end: start + 4096 }, offset: 0, time, object: 0, class: Class::File },
            );
            if forks {
                builder.fork(time, (pid + 1, pid + 1), (pid, pid), false);
                pid += 1;
            }
        }
        let (spaces, mut dice) = (builder.finish().spaces, Dice(1));
        let view = spaces.process_at(pid, count, &mut { Span::ALL });
        group.bench_function(format!("{name}/{count}"), |bencher| {
            bencher.iter(|| spaces.find(view, dice.below(count) << 12))
        });
    }
}

fn symbols(criterion: &mut Criterion) {
    let lines: String = (0..100_000).map(|number| format!("{:x} f0 function_{number}\n", number << 8)).collect();
    let (table, mut dice) = (fastreport_symbols::parse::perf_map(lines.as_bytes()), Dice(1));
    criterion.bench_function("symbols/find", |bencher| bencher.iter(|| table.find(dice.below(100_000 << 8))));
}

fn passes(criterion: &mut Criterion) {
    const SAMPLES: u64 = 100_000;
    rayon::ThreadPoolBuilder::new().num_threads(1).build_global().expect("the pool is not running yet");
    let folder = tempfile::tempdir().expect("a scratch folder");
    let path = stress::busy(folder.path(), SAMPLES).write(folder.path(), Shape::Directory(2));
    let mut options = Options::default();
    options.symbols.symfs = Some(folder.path().into());
    let (session, query) = (Session::new(options), Query::default());
    let recordings = [session.open(&path).expect("a sound recording")];

    let mut group = criterion.benchmark_group("samples");
    group.throughput(Throughput::Elements(SAMPLES)).sample_size(20);
    group.bench_function("pass one", |bencher| bencher.iter(|| black_box(session.open(&path)).is_ok()));
    for (name, children, graph) in [("self", false, "none"), ("children", true, "none"), ("graph", true, "graph")] {
        let request = Request { children: Some(children), call_graph: Some(graph.into()), ..Request::default() };
        let spec = request.resolve(&recordings).expect("sound settings");
        group.bench_function(name, |bencher| bencher.iter(|| Report::new(&recordings, spec.clone(), &query)));
    }
    let settings = Settings::default();
    let script = Script::new(&recordings[0], &settings).expect("sound settings");
    group.bench_function("script", |bencher| bencher.iter(|| script.write(&query, &mut io::sink())));
}

criterion_group!(benches, image, symbols, passes);
criterion_main!(benches);
