//! A whole report on a recording. Every sample must land in one bucket.

#![no_main]

use std::sync::LazyLock;

use fastreport_engine::internal::{Options, Query, Question, Recording, Session};
use fastreport_output::info::Info;
use fastreport_output::report::{Report, Request, Style};
use fastreport_output::script::{Script, Settings, Shown};
use tempfile::TempDir;

/// Stands in for the recorded machine's files, so that no path in the input leads to a file of this one.
static NO_FILES: LazyLock<TempDir> = LazyLock::new(|| {
    rayon::ThreadPoolBuilder::new().num_threads(1).stack_size(32 << 20).build_global().unwrap();
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("kallsyms"), "ffffffff81000000 T _text\nffffffff82000000 T _etext\n").unwrap();
    folder
});

/// The input's length chooses among these.
fn request(number: usize) -> Request {
    let sorted = |keys: &str| Request { sort: Some(keys.into()), show_period: true, ..Request::default() };
    match number % 6 {
        0 => sorted("pid,cpu,time,dso,sym,weight"),
        1 => Request { hierarchy: true, ..sorted("comm,dso,sym") },
        2 => Request { group: Some(true), children: Some(false), ..Request::default() },
        3 => Request { memory: true, ..Request::default() },
        _ => Request::default(),
    }
}

fn other_commands(recording: &Recording) {
    Info::read(recording).unwrap().write_text(&mut std::io::sink()).unwrap();
    let pid = recording.machine.image.tasks.all().last().map_or(0, |task| task.pid);
    if let Some(explanation) = recording.explain(Question { pid, address: 0xffff_ffff_8100_0000, times: None }).unwrap()
    {
        std::hint::black_box(fastreport_output::explain::text(&explanation, &recording.session.catalog));
    }
    let show = Shown { tasks: true, mappings: true, switches: true, losses: true, cgroups: true };
    if let Ok(script) = Script::new(recording, &Settings { show, ..Settings::default() }) {
        script.write(&Query::default(), &mut std::io::sink()).unwrap();
    }
}

fn report(bytes: &[u8]) {
    let (file, root) = (fastreport_fuzz::file_of(bytes), NO_FILES.path());
    let mut options = Options { chunk_bytes: 1024, ..Options::default() };
    options.symbols.symfs = Some(root.into());
    options.symbols.buildid_dirs = vec![root.into()];
    options.symbols.kallsyms = Some(root.join("kallsyms"));
    let Ok(recording) = Session::new(options).open(file.path()) else { return };
    if bytes.len().is_multiple_of(7) {
        other_commands(&recording);
    }
    let recordings = [recording];
    let Ok(spec) = request(bytes.len()).resolve(&recordings) else { return };
    // What pass one has accepted, pass two must be able to read.
    let report = Report::new(&recordings, spec, &Query::default()).unwrap();
    report.write(&Style::default(), &mut std::io::sink()).unwrap();
    let trust = &report.trust;
    assert_eq!(trust.samples, trust.exact + trust.recovered_samples() + trust.unresolved_samples());
    std::hint::black_box(fastreport_output::trust::warnings(trust));
}

// Starting on the pool's thread spares a hand-over for each parallel step.
libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&NO_FILES); }, |bytes: &[u8]| rayon::scope(|_| report(bytes)));
