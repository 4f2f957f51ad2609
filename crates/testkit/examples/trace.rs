//! Writes a large hardware trace and its programs, for timing beside perf.
//!
//! Usage: trace FOLDER [etm|trbe|spe] [MEGABYTES]
//!
//! Four processes of two threads each take turns on four CPUs, running a program and a library of 2,000 functions each.

use std::error::Error;
use std::path::Path;

use fastreport_testkit::trace::{Hardware, Program, Setup, Tracer, Walk};

const USAGE: &str = "usage: trace FOLDER [etm|trbe|spe] [MEGABYTES]";
const CPUS: u32 = 4;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().ok_or(USAGE)?;
    let hardware = match arguments.next().as_deref() {
        Some("etm") | None => Hardware::Etm,
        Some("trbe") => Hardware::Trbe,
        Some("spe") => Hardware::Spe,
        Some(_) => return Err(USAGE.into()),
    };
    let size = arguments.next().map_or(Ok(50), |megabytes| megabytes.parse::<usize>())? << 20;

    let mut tracer = Tracer::new(Setup { cpus: CPUS, keeps_truth: false, ..Setup::new(hardware) });
    let library = Program::new("libwork", 2000, 0);
    let programs: Vec<_> = (1..=4).map(|number| Program::new(&format!("app{number}"), 2000, number)).collect();
    let mut threads: Vec<(u32, Walk<'_>)> = Vec::new();
    for (program, pid) in programs.iter().zip((100..).step_by(100)) {
        tracer.exec(pid, &program.name);
        threads.push((pid, tracer.map(pid, program, 0xaaaa_0000_0000)));
        threads.push((pid + 1, tracer.map(pid, &library, 0xffff_0000_0000)));
        tracer.spawn_thread(pid, pid + 1);
    }
    // Either way, a turn is some 100 KB of trace.
    let blocks = if hardware == Hardware::Spe { 2000 } else { 80_000 };
    let mut turn = 0;
    while tracer.size() < size {
        for cpu in 0..CPUS {
            let (tid, walk) = &mut threads[(turn + 2 * cpu as usize) % 8];
            tracer.run(cpu, *tid, walk, blocks);
        }
        match hardware {
            Hardware::Etm => tracer.stop(turn as u32 % CPUS),
            _ => (0..CPUS).for_each(|cpu| tracer.stop(cpu)),
        }
        tracer.save();
        turn += 1;
    }
    tracer.write(Path::new(&folder))?;
    Ok(())
}
