//! Warnings arrive however the reader leaves, and an empty result says why.

use std::fs::{self, File};
use std::process::{Command, Output};

use fastreport_testkit::find_program;
use fastreport_testkit::recording::{Recording, Shape};

use crate::export::{awkward, run_in};
use crate::support::{Folder, isolated, stderr, stdout};

const DAMAGE: &str = "warning: perf.data: ";
const NO_NAMES: &str = "in gone, have no name";

/// `perf.data` has lost its second half, and its program is gone.
fn doubtful() -> Folder {
    let folder = Folder::new();
    let mut recording = Recording::default();
    recording.exec(7, "app").mmap(7, 0x10000, 0x10000, "/bin/gone");
    (0..4000).for_each(|step| _ = recording.sample((7, 7), 0x10000 + 8 * step));
    let file = File::options().write(true).open(recording.write(folder.path(), Shape::File)).unwrap();
    file.set_len(file.metadata().unwrap().len() / 2).unwrap();
    folder
}

fn without_a_reader(command: &mut Command) -> Output {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    command.stdout(writer).output().unwrap()
}

#[test]
fn a_reader_that_has_left_changes_no_warning() {
    let folder = doubtful();
    for (words, resolves) in [
        ("report", true),
        ("report --format json", true),
        ("report -o /dev/stdout", true),
        ("report --stats", false),
        ("report --header-only", false),
        ("script", true),
        ("script --header-only", false),
        ("info", true),
        ("info -o /dev/stdout", true),
        ("diff perf.data perf.data", true),
        ("explain --pid 7 --addr 10000", false),
    ] {
        let left = without_a_reader(&mut run_in(&folder, words));
        let warnings = stderr(&left);
        assert!(left.status.success() && warnings.contains(DAMAGE), "{words}: {warnings}");
        assert_eq!(warnings.matches(NO_NAMES).count(), usize::from(resolves), "{words}: {warnings}");
        assert_eq!(warnings, stderr(&run_in(&folder, words).output().unwrap()), "{words}");
    }
}

#[test]
fn a_named_pipe_ends_as_standard_output_does_and_stops_no_other_output() {
    let folder = doubtful();
    let mut formats = vec!["text", "json", "csv", "folded", "pprof", "firefox", "html"];
    formats.extend(cfg!(feature = "parquet").then_some("parquet"));
    formats.extend(cfg!(feature = "flamegraph").then_some("svg"));
    for format in formats {
        let words = format!("report --format {format} -o /dev/stdout -o {format}.txt");
        let output = without_a_reader(&mut run_in(&folder, &words));
        assert!(output.status.success(), "{format}: {}", stderr(&output));
        assert!(folder.path().join(format!("{format}.txt")).exists());
    }
}

#[test]
fn a_terminal_shows_warnings_first_and_a_pager_does_not_hide_them() {
    let Some(script) = find_program("script") else { return };
    let folder = doubtful();
    let screen = |words: &str, pager: &str| {
        let line = format!("stty rows 40 cols 300; {} {words} --symfs .", env!("CARGO_BIN_EXE_fastreport"));
        let mut command = isolated(&script);
        command.current_dir(folder.path()).envs([("PAGER", pager), ("TERM", "dumb")]).env_remove("PERF_PAGER");
        stdout(command.args(["-qec", &line, "log"]))
    };
    for (words, first_row) in [("report", "# Samples"), ("script", "cpu-clock"), ("info", "cpu-clock")] {
        let plain = screen(words, "");
        let (above, _) = plain.split_once(first_row).unwrap();
        assert!(above.contains(DAMAGE) && above.contains(NO_NAMES), "{words}: {above}");
        let quit = screen(words, "true");
        assert!(quit.contains(DAMAGE) && quit.contains(NO_NAMES), "{words}: {quit}");
    }
    let is_repeated = |words| screen(words, "sed s/^/paged:/").contains(&format!("paged:fastreport: {DAMAGE}"));
    assert!(is_repeated("report") && is_repeated("script"));
    assert!(!is_repeated("report -s comm"));
}

#[test]
fn an_empty_result_names_the_filter_that_left_nothing() {
    let folder = awkward();
    let warning = |words: &str| {
        let output = run_in(&folder, words).output().unwrap();
        assert!(output.status.success(), "{words}: {}", stderr(&output));
        stderr(&output).lines().find(|line| line.contains("no samples")).unwrap_or_default().to_owned()
    };
    for command in ["report", "report --format folded", "script"] {
        for filter in
            ["--comms x", "--pid 9", "--tid 9", "--dsos x", "--symbols x", "--cpu 9", "--focus xx", "--ignore ."]
        {
            let (flag, _) = filter.split_once(' ').unwrap();
            let said = warning(&format!("{command} {filter} --event cpu-clock"));
            assert!(said.contains(&format!("{flag} leaves none")) && !said.contains("--event"), "{filter}: {said}");
        }
        let said = warning(&format!("{command} --time 5,6"));
        assert!(said.contains("--time leaves none (the samples lie in 1.00") && said.contains(",1.05"), "{said}");
        assert!(warning(&format!("{command} --tid 100 --cpu 2")).contains("--cpu and --tid each match some"));
        assert_eq!(warning(&format!("{command} --tid 101 --cpu 2")), "");
    }
    assert!(warning("report --symbol-filter xx").contains("--symbol-filter leaves none"));
    assert!(warning("report --exclude-other --parent xx").contains("--exclude-other leaves none"));
    let limited = |words| stderr(&run_in(&folder, words).output().unwrap()).contains("no row reaches --percent-limit");
    assert!(limited("report --event cpu-clock --no-children --percent-limit 99.9"));
    assert!(!limited("report --event cpu-clock --no-children --percent-limit 50"));

    // No filter is to blame if there was nothing to filter.
    fs::remove_file(folder.path().join("perf.data")).unwrap();
    Recording::default().exec(7, "app").write(folder.path(), Shape::File);
    for command in ["report", "script"] {
        assert_eq!(warning(&format!("{command} --comms x")), "fastreport: warning: perf.data: no samples to report");
    }
}
