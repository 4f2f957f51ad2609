//! Intel PT: real programs, single-stepped, and code written by hand, under a made-up trace unit and recorder.

mod handmade;
#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
mod stepped;

use std::process::Command;

use fastreport_testkit::trace::pt::{Recorder, Retired};

use crate::support::{Folder, fastreport, perf, stderr, stdout};

/// Ways of sharing out the work, none of which may change a result.
const SCHEDULES: [[&str; 2]; 3] =
    [["-j1", "--chunk-bytes=100000000"], ["-j3", "--chunk-bytes=900"], ["-j8", "--chunk-bytes=70000"]];

struct Written<'a> {
    folder: &'a Folder,
    truth: Vec<Retired>,
    /// Whether the binaries are in the folder, and not where the recording says.
    has_symfs: bool,
}

impl<'a> Written<'a> {
    fn new(folder: &'a Folder, mut recorder: Recorder, has_symfs: bool) -> Self {
        std::fs::write(folder.path().join("perf.data"), recorder.finish()).unwrap();
        Self { folder, truth: recorder.truth, has_symfs }
    }

    fn with(&self, mut command: Command, arguments: &[&str]) -> Command {
        command.current_dir(self.folder.path()).args(arguments);
        if self.has_symfs {
            command.args(["--symfs", "."]);
        }
        command
    }

    fn run(&self, arguments: &[&str]) -> Command {
        self.with(fastreport(), arguments)
    }

    fn warnings(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments).output().unwrap();
        assert!(output.status.success(), "{}", stderr(&output));
        stderr(&output)
    }

    fn script(&self, arguments: &[&str]) -> Vec<String> {
        lines(&stdout(&mut self.run(&[&["script"], arguments].concat())))
    }

    /// Checks that perf prints the same lines. Only version 7 and later are compared with.
    #[track_caller]
    fn assert_like_perf(&self, arguments: &[&str]) {
        let Some(mut perf_version) = perf() else { return };
        let version = stdout(perf_version.arg("--version"));
        if version.trim_start_matches("perf version ").split('.').next().unwrap().parse::<u32>().unwrap() >= 7 {
            let theirs =
                stdout(&mut self.with(perf().unwrap(), &[&["script", "-f", "-i", "perf.data"], arguments].concat()));
            assert_same(&self.script(arguments), &lines(&theirs), &format!("{arguments:?} beside perf"));
        }
    }

    /// The addresses of the instructions that ran, as `-F ip` prints them.
    fn ips(&self) -> Vec<String> {
        self.truth.iter().map(|retired| format!("{:x}", retired.ip)).collect()
    }
}

/// The lines of a text, with single spaces, and none of those by which perf pads the paths in a call trace.
fn lines(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ").replace(" )", ")")).collect()
}

#[track_caller]
fn assert_same(found: &[String], wanted: &[String], what: &str) {
    let same = found.iter().zip(wanted).take_while(|(found, wanted)| found == wanted).count();
    let around = |lines: &[String]| lines[same.saturating_sub(2)..lines.len().min(same + 3)].join("\n");
    assert!(!wanted.is_empty(), "{what}: nothing is expected");
    assert!(
        found == wanted,
        "{what}: after {same} of {} lines\n{}\nis not\n{}",
        wanted.len(),
        around(found),
        around(wanted)
    );
}
