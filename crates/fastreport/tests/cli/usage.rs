//! How the program behaves in a shell: errors, pipes, terminals, and the example that the README shows.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use fastreport_testkit::elf::write_object;
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::field;
use fastreport_testkit::{find_program, stress};

use crate::support::{Folder, counts, expect, fastreport, fastreport_after, isolated, perf, stderr, stdout};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn example() -> PathBuf {
    root().join("testdata/perf.data.dir")
}

#[test]
fn the_readme_shows_the_examples_real_output() {
    let output = fastreport().arg(example()).output().unwrap();
    assert_eq!((output.status.code(), stderr(&output).as_str()), (Some(0), ""));
    let (report, readme) =
        (String::from_utf8(output.stdout).unwrap(), fs::read_to_string(root().join("README.md")).unwrap());
    let shown: Vec<_> = readme.split("```text\n").nth(1).unwrap().lines().take_while(|line| *line != "```").collect();
    let printed: Vec<_> =
        report.lines().map(str::trim_end).skip_while(|line| *line != shown[0]).take(shown.len()).collect();
    assert!(shown.len() > 10 && !report.contains('\x1b'));
    assert_eq!(shown, printed);
}

#[test]
fn what_is_no_recording_gets_one_line_and_status_1() {
    let folder = Folder::new();
    fs::write(folder.path().join("notes"), "some text\n").unwrap();
    fs::create_dir(folder.path().join("empty")).unwrap();
    for command in ["report", "script"] {
        for (name, cause) in
            [("absent", "No such file"), ("notes", "not a perf recording"), ("empty", "not a perf recording")]
        {
            let output = fastreport().current_dir(folder.path()).args([command, name]).output().unwrap();
            let message = stderr(&output);
            assert_eq!(
                (output.status.code(), message.lines().count(), output.stdout.len()),
                (Some(1), 1, 0),
                "{message}"
            );
            assert!(message.contains(name) && message.contains(cause), "{message}");
        }
    }
}

#[test]
fn wrong_usage_is_named_and_gets_status_2() {
    for (flags, named) in [
        ("--tui", "--tui"),
        ("--stitch-lbr", "--stitch-lbr"),
        ("-s nonsense", "nonsense"),
        ("-g sideways", "sideways"),
        ("-j 0", "--jobs"),
    ] {
        let output = fastreport().arg(example()).args(flags.split(' ')).output().unwrap();
        assert!(output.status.code() == Some(2) && stderr(&output).contains(named), "{flags}: {}", stderr(&output));
    }
}

#[test]
fn perfs_ways_of_writing_flags_work() {
    let run = |flags: &str| stdout(fastreport().current_dir(root().join("testdata")).args(flags.split(' ')));
    let wanted = run("report --no-children --sort comm,symbol --input perf.data.dir");
    for flags in [
        "-j1 report --stdio -fi perf.data.dir --children --no-chil -s dso -scomm,sym",
        "--no-children --sort=co,sym -g perf.data.dir",
    ] {
        assert_eq!(run(flags), wanted, "{flags}");
    }
}

#[test]
fn an_abbreviation_keeps_its_meaning_beside_later_flags() {
    let run = |flags: &str| stdout(fastreport().args(flags.split(' ')).arg("-i").arg(example()));
    assert_eq!(run("report --sta"), run("report --stats"));
    assert_eq!(run("script --for --co=writer"), run("script --comms writer"));
    assert_ne!(run("script --co writer"), run("script"));
}

#[test]
fn later_flags_add_to_earlier_ones_or_take_them_back() {
    let run = |flags: &str| stdout(fastreport().arg("-i").arg(example()).args(flags.split(' ')));
    let pairs = [
        ("-g none -g folded,1 -g 20,count", "-g folded,20,count"),
        ("-n --header --no-show-nr-samples --no-header --no-source --no-call-graph", "-g none"),
        ("--max-stack 100000 check", "--symbol-filter check"),
    ];
    for (flags, plain) in pairs {
        assert!(run(flags) == run(plain) && run(plain) != run("--stdio"), "{flags}");
    }
}

#[test]
fn a_pipe_with_a_recording_wins_over_perf_data_and_an_empty_one_does_not() {
    let (folder, mut recording) = (Folder::new(), Recording::default());
    let piped = fs::read(recording.exec(7, "piped").sample((7, 7), 1).write(folder.path(), Shape::Pipe)).unwrap();
    recording.rename((7, 7), "stored").sample((7, 7), 1).write(folder.path(), Shape::File);
    for (input, is_from_file) in [(&piped[..], false), (&[], true)] {
        let mut command = fastreport();
        let mut child = command
            .current_dir(folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let report = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        assert!(report.contains("piped") && report.contains("stored") == is_from_file, "{report}");
    }
}

#[test]
fn asking_for_what_was_not_recorded_is_an_error() {
    let (folder, mut recording) = (Folder::new(), Recording::default());
    recording.sample((7, 7), 1).events[0].sample_type = field::IP | field::TID;
    for (command, flags, named) in [
        ("script", "-F comm,cpu", "`cpu`"),
        ("script", "-F +weight", "`weight`"),
        ("report", "--time 1,2", "--time"),
        ("report", "-C 1", "--cpu"),
    ] {
        let output = folder.run(command, &recording, Shape::File).args(flags.split(' ')).output().unwrap();
        assert!(output.status.code() == Some(1) && stderr(&output).contains(named), "{flags}: {}", stderr(&output));
    }
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let (folder, recording) = (Folder::new(), stress::processes(5000, 8));
    for command in ["report", "script"] {
        let mut run = folder.run(command, &recording, Shape::File);
        run.args(if command == "report" { &["-s", "pid,sym"][..] } else { &[] });
        let mut child = run.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", stderr(&output));
        assert!(stderr(&output).lines().all(|line| line.starts_with("fastreport: warning: ")), "{}", stderr(&output));
    }
}

#[test]
fn a_terminal_gets_colour_and_a_pager() {
    let (Some(script), folder) = (find_program("script"), Folder::new()) else { return };
    let on_a_terminal = |flags: &str| {
        let line = format!("{} {} --stdio {flags}", env!("CARGO_BIN_EXE_fastreport"), example().display());
        let mut command = isolated(&script);
        command.envs([("PAGER", "sed s/^/paged:/"), ("TERM", "xterm"), ("NO_COLOR", "")]).env_remove("PERF_PAGER");
        stdout(command.args(["-qec", &line]).arg(folder.path().join("log")))
    };
    let (paged, plain) = (on_a_terminal(""), on_a_terminal("--no-pager --stdio-color never"));
    assert!(paged.contains("paged:# Samples") && paged.contains("\x1b[31m"), "{paged}");
    assert!(plain.contains("\n# Samples") && !plain.contains("\x1b[31m"), "{plain}");
}

#[test]
fn names_cannot_drive_the_terminal() {
    let (folder, mut recording) = (Folder::new(), Recording::default());
    recording.exec(7, b"a\x1b[2J\n\xff").mmap(7, 0x1000, 0x1000, b"/x/\x07bell").sample((7, 7), 0x1000);
    for command in ["report", "script"] {
        let output = folder
            .run(command, &recording, Shape::File)
            .args(Some("-G").filter(|_| command == "script"))
            .output()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            text.contains(r"a\x1b[2J\x0a\xff") && text.contains(r"\x07bell") && !text.contains(['\x1b', '\x07']),
            "{text}"
        );
    }
}

/// `ulimit -d` counts room that is never touched.
#[test]
fn a_small_report_with_call_graphs_reserves_little() {
    let folder = Folder::new();
    let mut recording = Recording::default();
    recording.rename((7, 7), "app").sample_with((7, 7), 0x10, |sample| sample.callchain = vec![0x10, 0x20]);
    let path = recording.write(folder.path(), Shape::File);
    let report = stdout(fastreport_after("ulimit -d 40000").arg("-j2").arg(path));
    assert!(report.contains("---0x20"), "{report}");
}

/// Each would take gigabytes or hours if a fork copied mappings or a lookup went through them one by one.
#[test]
fn many_forks_and_mappings_fit_in_100_mb() {
    let folder = Folder::new();
    write_object(folder.path(), stress::OBJECT, stress::FUNCTIONS);
    for (recording, samples) in
        [(stress::forks(20_000, 2_000), 20_000), (stress::chain(50_000), 50_000), (stress::mappings(50_000), 50_000)]
    {
        let mut limited = fastreport_after("ulimit -d 100000");
        limited.args(["-j2", "--symfs"]);
        limited.arg(folder.path()).arg(recording.write(folder.path(), Shape::Directory(2)));
        assert_eq!(counts(&mut limited, "comm,sym"), expect(&[("stress [.] libstress_0", samples)]));
    }
}

#[test]
fn a_graph_that_branches_at_every_frame_does_not_overflow_the_stack() {
    let (folder, mut recording) = (Folder::new(), Recording::default());
    for depth in 1..=2500 {
        recording.sample_with((7, 7), 0x10, |sample| sample.callchain = vec![0x10; depth]);
    }
    let flags = ["--max-stack", "9999", "--no-children", "-g", "folded,0,1,caller,count"];
    assert!(stdout(folder.run("report", &recording, Shape::File).args(flags)).contains("\n1 0x10\n"));
}

#[test]
fn the_page_of_flags_lists_all_of_perfs_and_each_is_known() {
    let page = fs::read_to_string(root().join("docs/flags.md")).unwrap();
    for command in ["report", "script"] {
        let Some(mut perf) = perf() else { return };
        let help = stderr(&perf.args([command, "-h"]).output().unwrap());
        let lines = help.lines().filter(|line| line.starts_with("    -") || line.starts_with("        --"));
        let flags: Vec<_> =
            lines.filter_map(|line| line.split([' ', '[']).find(|word| word.starts_with("--"))).collect();
        assert!(flags.len() > 40, "{help}");
        let sections = page
            .split("\n## ")
            .filter(|section| section.starts_with("Both") || section.starts_with(&format!("`{command}`")));
        let listed: String = sections.collect();
        for flag in flags {
            assert!(listed.contains(&format!("{flag}`")), "{command} {flag} is not in docs/flags.md");
            let message = stderr(&fastreport().args([command, "-i", "/nonexistent", flag]).output().unwrap());
            assert!(!message.contains("unexpected argument"), "{command} {flag}: {message}");
        }
    }
}

#[test]
fn manual_pages_and_completions_come_from_the_flags() {
    let folder = Folder::new();
    stdout(fastreport().arg("manpages").arg(folder.path()));
    assert!(fs::read_to_string(folder.path().join("fastreport-report.1")).unwrap().contains(r"\-\-percent\-limit"));
    for shell in ["bash", "zsh", "fish"] {
        assert!(stdout(fastreport().args(["completions", shell])).contains("show-task-events"));
    }
}
