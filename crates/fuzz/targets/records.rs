//! A whole report on a recording. Every sample must land in one bucket.

#![no_main]

use std::sync::LazyLock;

use fastreport_analysis::census::Census;
use fastreport_analysis::explain::{Explanation, Question};
use fastreport_analysis::table::{Column, Columns, GraphOptions, Mode, TableQuery};
use fastreport_analysis::{Query, Report};
use fastreport_output::info::Info;
use fastreport_output::report::{self, Style};
use fastreport_output::script::{Script, Settings, Shown};
use fastreport_passes::open;
use fastreport_passes::recording::Recording;
use fastreport_passes::session::{Options, Session};
use fastreport_units::{RuntimeAddr, Tid};
use tempfile::TempDir;

/// Stands in for the recorded machine's files, so that no path in the input leads to a file of this one.
static NO_FILES: LazyLock<TempDir> = LazyLock::new(|| {
    rayon::ThreadPoolBuilder::new().num_threads(1).stack_size(32 << 20).build_global().unwrap();
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("kallsyms"), "ffffffff81000000 T _text\nffffffff82000000 T _etext\n").unwrap();
    folder
});

/// The input's length chooses among these.
fn table(number: usize) -> TableQuery {
    let usual = TableQuery { call_graphs: Some(GraphOptions::default()), ..TableQuery::default() };
    let keys = |keys: &str| Columns::Only(keys.split(',').filter_map(Column::named).collect());
    match number % 6 {
        0 => TableQuery { sort: keys("pid,cpu,time,dso,sym,weight"), show_period: true, ..usual },
        1 => TableQuery { sort: keys("comm,dso,sym"), show_period: true, hierarchy: true, ..usual },
        2 => TableQuery { group: Some(true), children: Some(false), ..usual },
        3 => TableQuery { mode: Some(Mode::Memory), ..usual },
        _ => usual,
    }
}

fn other_commands(recording: &Recording) {
    Info::new(recording, Census::of(recording).unwrap()).write_text(&mut std::io::sink()).unwrap();
    let tid = recording.machine.image.tasks.all().last().map_or(Tid::IDLE, |task| task.ids.pid.leader());
    if let Some(explanation) =
        Explanation::new(recording, Question { tid, address: RuntimeAddr(0xffff_ffff_8100_0000), times: None }).unwrap()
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
    let Ok(recording) = open::recording(&Session::new(options), file.path()) else { return };
    if bytes.len().is_multiple_of(7) {
        other_commands(&recording);
    }
    let recordings = [recording];
    let Ok(spec) = table(bytes.len()).resolve(&recordings, &Query::default()) else { return };
    // What pass one has accepted, pass two must be able to read.
    let report = Report::new(&recordings, spec).unwrap();
    report::write(&report, &Style::default(), &mut std::io::sink()).unwrap();
    let trust = &report.trust;
    assert_eq!(trust.samples, trust.exact + trust.recovered_samples() + trust.unresolved_samples());
    std::hint::black_box(fastreport_output::trust::warnings(trust));
}

// Starting on the pool's thread spares a hand-over for each parallel step.
libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&NO_FILES); }, |bytes: &[u8]| rayon::scope(|_| report(bytes)));
