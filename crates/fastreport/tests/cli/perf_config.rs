//! perf's configuration files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use fastreport_testkit::find_program;
use fastreport_testkit::recording::{Recording, Shape};

use crate::binary::{Binary, run_at};
use crate::names::{symbols, warnings};
use crate::support::{Folder, cells, expect, isolated, perf, stdout};

const FASTREPORT: &str = env!("CARGO_BIN_EXE_fastreport");

/// A home with a `.perfconfig`, and a link called `perf` to fastreport.
struct Home(Folder);

impl Home {
    fn with(settings: &str) -> Self {
        let folder = Folder::new();
        fs::write(folder.path().join(".perfconfig"), settings).unwrap();
        std::os::unix::fs::symlink(FASTREPORT, folder.path().join("perf")).unwrap();
        Self(folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn enter(&self, mut command: Command) -> Command {
        command.env_remove("PERF_CONFIG").env("PERF_CONFIG_NOSYSTEM", "1").env("HOME", self.0.path());
        command.current_dir(self.0.path());
        command
    }

    /// A report on the project's example, which has stacks.
    fn report(&self, program: impl AsRef<Path>, flags: &str) -> Command {
        let mut command = self.enter(isolated(program.as_ref()));
        command.args(["report", "-i"]).arg(example()).args(flags.split_whitespace());
        command
    }

    fn as_perf(&self, flags: &str) -> String {
        stdout(&mut self.report(self.path("perf"), flags))
    }
}

fn example() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/perf.data.dir")
}

fn unconfigured(flags: &str) -> String {
    Home::with("").as_perf(flags)
}

#[test]
fn each_setting_is_a_default_that_flags_override() {
    let usual = unconfigured("");
    for (settings, same_flags, overriding) in [
        ("[report]\nchildren = false", "--no-children", "--children"),
        ("[report]\nsort_order = dso,sym", "-s dso,sym", "-s comm,dso,sym"),
        ("[report]\npercent-limit = 20", "--percent-limit 20", "--percent-limit 0 -g 0.5"),
        ("[call-graph]\nprint-type = fractal", "-g fractal", "-g graph"),
        ("[call-graph]\nprint-type = none\norder = caller", "-g none", "-g"),
        ("[call-graph]\norder = callee", "-g callee", "-G"),
        ("[call-graph]\nsort-key = address", "-g address", "-g func"),
        ("[call-graph]\nthreshold = 20", "-g 20", "--percent-limit 0.5"),
        ("[call-graph]\nprint-limit = 1", "-g 0.5,1", "-g 0.5,0"),
    ] {
        let home = Home::with(settings);
        let configured = home.as_perf("");
        assert!(configured == unconfigured(same_flags) && configured != usual, "{settings}");
        assert!(home.as_perf(overriding) == unconfigured(overriding), "{settings}");
    }
}

#[test]
fn settings_combine_with_flags_as_in_perf() {
    let home = Home::with("[report]\nsort_order = dso\nchildren = no\ngroup = 1\n[hist]\npercentage = relative");
    assert!(home.as_perf("-s +sym") == unconfigured("--no-children -s dso,sym"));
    assert!(home.as_perf("-F overhead,comm") == unconfigured("--no-children -F overhead,comm"));

    let flags = "--stdio -g none -t , -s +sym --symbols parse";
    assert!(home.as_perf(flags) == unconfigured(&format!("{flags} -s dso,sym --no-children --percentage relative")));
    assert!(home.as_perf(flags) != home.as_perf(&format!("{flags} --percentage absolute")));

    let flags = "--stdio -g none -t ,";
    let ours = cells(&home.as_perf(flags));
    assert_eq!(ours, [["100.00%,pipeline"]]);
    if let Some(perf) = perf() {
        assert_eq!(cells(&stdout(&mut home.report(perf.get_program(), flags))), ours);
    }
}

#[test]
fn a_recorded_group_is_split_on_request() {
    let home = Home::with("[report]\ngroup = false");
    let busy = ["sh", "-c", "i=0; while [ $i -lt 30000 ]; do i=$((i + 1)); done"];
    let Some(recording) = home.0.record("group.data", &["-e", "{cpu-clock:u,task-clock:u}"], &busy) else { return };
    let tables = |flags: &[&str]| {
        let mut command = home.enter(isolated(home.path("perf")));
        stdout(command.arg("report").arg(&recording).args(flags)).matches("# Samples:").count()
    };
    assert_eq!((tables(&[]), tables(&["--group"])), (2, 1));
}

#[test]
fn a_pipe_keeps_its_output_and_gets_a_note() {
    let home = Home::with("[report]\nchildren = false\n[call-graph]\nrecord-mode = dwarf");
    assert!(stdout(&mut home.report(FASTREPORT, "")) == unconfigured(""));
    let said = warnings(&mut home.report(FASTREPORT, ""));
    assert!(
        said.contains(&format!("note: {}: left aside report.children;", home.path(".perfconfig").display())),
        "{said}"
    );
    for flags in ["--no-children", "--quiet", "--header-only"] {
        assert!(!warnings(&mut home.report(FASTREPORT, flags)).contains("left aside"), "{flags}");
    }
}

#[test]
fn a_terminal_gets_the_settings_unless_the_result_is_for_a_program() {
    let Some(script) = find_program("script") else { return };
    let home = Home::with("[report]\nchildren = false");
    let on_a_terminal = |flags: &str| {
        let line = format!("{FASTREPORT} {} --stdio --no-pager {flags}", example().display());
        stdout(home.enter(isolated(&script)).args(["-qec", &line, "log"]))
    };
    let text = on_a_terminal("");
    assert!(text.contains("Overhead") && !text.contains("Children") && !text.contains("left aside"), "{text}");
    assert!(on_a_terminal("-o table.txt").contains("left aside"));
    assert!(fs::read_to_string(home.path("table.txt")).unwrap().contains("Children"));
}

#[test]
fn mistakes_are_named_and_the_rest_holds() {
    let home = Home::with("[report]\nsort_order = nonsense\nchildren = off\nwhat is this\npercent-limit = 50");
    assert!(home.as_perf("") == unconfigured("--no-children"));
    let said = warnings(&mut home.report(home.path("perf"), ""));
    assert!(said.contains(".perfconfig:2: report.sort_order is ignored: `nonsense`"), "{said}");
    assert!(said.contains(".perfconfig:4: not `[section]`"), "{said}");
}

#[test]
fn the_environment_chooses_the_file_and_info_names_it() {
    let home = Home::with("[report]\nchildren = false");
    fs::write(home.path("other"), "\u{feff}[report]\r\n\tpercent-limit = 20\r\n").unwrap();
    assert!(
        stdout(home.report(home.path("perf"), "").env("PERF_CONFIG", "other")) == unconfigured("--percent-limit 20")
    );

    let read = |variable: &str, value: &str| {
        let mut info = home.enter(isolated(FASTREPORT));
        let text = stdout(info.env(variable, value).arg("info").arg(example()));
        text.lines().find_map(|line| line.strip_prefix("Configuration ").map(PathBuf::from))
    };
    assert_eq!(read("PERF_CONFIG_NOGLOBAL", "0"), Some(home.path(".perfconfig")));
    assert_eq!(read("PERF_CONFIG_NOGLOBAL", "1"), None);
    assert_eq!(read("PERF_CONFIG", "other"), Some("other".into()));
    assert_eq!(read("PERF_CONFIG", "/dev/null"), None);
}

#[test]
fn the_build_id_cache_is_where_the_configuration_puts_it() {
    let home = Home::with("");
    let Some(library) = Binary::with_functions(&home.0, "library", &["cached"], 0x7f00_0000_0000) else { return };
    let mut recording = Recording::default();
    recording.exec(1, "app");
    library.map_by_build_id().add(&mut recording, 1);
    run_at(&mut recording, 1, &[(library.at("cached"), 3)]);
    recording.write(home.0.path(), Shape::File);
    let id = library.build_id();
    let entry = home.path(&format!("my cache/.build-id/{}/{}", &id[..2], &id[2..]));
    fs::create_dir_all(&entry).unwrap();
    fs::rename(&library.path, entry.join("elf")).unwrap();

    let command = |words: &[&str]| {
        let mut command = home.enter(isolated(FASTREPORT));
        command.args(words).args(["-i", "perf.data"]);
        command
    };
    let configure = |folder: &Path| {
        fs::write(home.path(".perfconfig"), format!("[buildid]\n\tdir = {}\n", folder.display())).unwrap()
    };
    configure(&home.path("my cache"));
    assert_eq!(symbols(&mut command(&["report"])), expect(&[("cached", 3)]));
    assert!(stdout(&mut command(&["script", "-G", "-F", "ip,sym"])).contains("cached"));
    assert_eq!(symbols(&mut command(&["report", "--buildid-dir", "."])), expect(&[("?", 3)]));

    fs::rename(home.path("my cache"), home.path(".debug")).unwrap();
    configure(Path::new("/dev/null"));
    assert_eq!(symbols(&mut command(&["report"])), expect(&[("?", 3)]));
    assert_eq!(warnings(&mut command(&["report"])).lines().count(), 1);
}
