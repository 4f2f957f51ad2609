//! Running fastreport and perf, and reading what they print.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use fastreport_testkit::elf::write_object;
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::{find_program, skip};
use tempfile::TempDir;

/// A command that no setting, cache or server of the user's takes part in.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.envs([("HOME", "/nonexistent"), ("DEBUGINFOD_URLS", ""), ("PERF_CONFIG", "/dev/null"), ("LC_ALL", "C")]);
    command.stdin(Stdio::null());
    command
}

pub fn fastreport() -> Command {
    isolated(env!("CARGO_BIN_EXE_fastreport"))
}

/// fastreport, in a shell that has first run `setup`.
pub fn fastreport_after(setup: &str) -> Command {
    let mut command = isolated("sh");
    command.args(["-c", &format!("{setup} && exec \"$@\""), "sh", env!("CARGO_BIN_EXE_fastreport")]);
    command
}

/// The perf to compare with: `$PERF`, or else the one on the `PATH`. Without one the test is skipped.
pub fn perf() -> Option<Command> {
    std::env::var_os("PERF").map(PathBuf::from).or_else(|| find_program("perf")).map(isolated)
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, stderr(&output));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// The trimmed cells of each row of a report whose separator is a tab.
pub fn cells(report: &str) -> Vec<Vec<String>> {
    let rows = report.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
    rows.map(|line| line.split('\t').map(|cell| cell.trim().to_owned()).collect()).collect()
}

/// The number of samples in each row of a report, by its key cells joined with spaces.
#[track_caller]
pub fn counts(command: &mut Command, keys: &str) -> BTreeMap<String, u64> {
    let report = stdout(command.args([
        "--stdio",
        "--no-children",
        "-g",
        "none",
        "-t",
        "\t",
        "-s",
        keys,
        "-F",
        &format!("sample,{keys}"),
    ]));
    let mut counts = BTreeMap::new();
    cells(&report)
        .into_iter()
        .for_each(|row| *counts.entry(row[1..].join(" ")).or_default() += row[0].parse::<u64>().unwrap());
    counts
}

pub fn expect(rows: &[(&str, u64)]) -> BTreeMap<String, u64> {
    rows.iter().map(|&(key, count)| (key.to_owned(), count)).collect()
}

/// Whether perf's buffers may have any size.
fn may_lock_memory() -> bool {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let mask = status.lines().find_map(|line| line.strip_prefix("CapEff:")).unwrap();
    u64::from_str_radix(mask.trim(), 16).unwrap() & CAP_IPC_LOCK != 0
}

/// A scratch folder, which also serves as the `--symfs` of made-up recordings.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With an object of sixteen functions at each path.
    pub fn with_objects(paths: &[&str]) -> Self {
        let folder = Self::new();
        paths.iter().for_each(|path| write_object(folder.path(), path, 16));
        folder
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Writes a made-up recording, and starts a fastreport command on it.
    pub fn run(&self, command: &str, recording: &Recording, shape: Shape) -> Command {
        let mut run = fastreport();
        run.args([command, "-i"]).arg(recording.write(self.path(), shape)).arg("--symfs").arg(self.path());
        run
    }

    /// Compiles `source` to `name` in the folder. Without the compiler the test is skipped.
    pub fn compile(&self, compiler: &str, name: &str, source: &str, flags: &[&str]) -> Option<PathBuf> {
        let extension =
            [("rustc", "rs"), ("g++", "cpp")].into_iter().find(|pair| pair.0 == compiler).map_or("c", |pair| pair.1);
        let file = format!("{name}.{extension}");
        std::fs::write(self.path().join(&file), source).unwrap();
        stdout(Command::new(find_program(compiler)?).current_dir(self.path()).args([&file, "-o", name]).args(flags));
        Some(self.path().join(name))
    }

    /// Records a command with real perf, in the folder, to `name`. Where perf cannot record, the test is skipped.
    pub fn record(&self, name: &str, flags: &[&str], command: &[&str]) -> Option<PathBuf> {
        let mut perf = perf()?;
        perf.current_dir(self.path()).args(["record", "-q", "-N", "-o", name]);
        // Copies of the stack fill the default buffer in milliseconds, so a perf that is held up would lose most.
        if flags.iter().any(|flag| flag.starts_with("dwarf")) && may_lock_memory() {
            perf.args(["-m", "8M"]);
        }
        perf.args(flags).arg("--").args(command);
        let output = perf.output().unwrap();
        if !output.status.success() {
            skip(&format!("{perf:?} failed: {}", stderr(&output)));
            return None;
        }
        Some(self.path().join(name))
    }
}
