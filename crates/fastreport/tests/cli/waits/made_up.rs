//! Small schedules whose right answers are plain to see.

use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::{Body, Event, field};
use serde_json::Value;

use super::{MS, NOWHERE, OBJECT, Switches, Task, function, milliseconds, periods, recording, rows};
use crate::support::{Folder, cells, fastreport, stderr, stdout};

const MAIN: Task = (10, 10);
const WORKER: Task = (10, 11);

/// One thread runs for 40 ms in `app_9`, sleeps 700 ms in `app_1`, twice in `app_2`, and is preempted in `app_3`.
fn sleeper() -> Recording {
    let mut recording = recording();
    recording.start(10).ms(10).sample_in(MAIN, 0, 9, 10 * MS).sleep_in(MAIN, 1);
    recording.on(1).ms(710).switch_in(MAIN).ms(720).sample_in(MAIN, 0, 9, 10 * MS).sleep_in(MAIN, 2);
    recording.on(0).ms(740).switch_in(MAIN).ms(750).sample_in(MAIN, 0, 9, 10 * MS).sleep_in(MAIN, 2);
    recording.on(1).ms(780).switch_in(MAIN).ms(790).sample_in(MAIN, 0, 9, 10 * MS);
    recording.sample_in(MAIN, 1, 3, 1).switch_out(MAIN, true).ms(795).switch_in(MAIN).ms(795).exit(MAIN);
    recording
}

#[test]
fn a_table_gives_each_rows_time_waits_and_longest() {
    let folder = Folder::with_objects(&[OBJECT]);
    let report = |flags: &[&str]| {
        let mut command = folder.run("report", &sleeper(), Shape::Directory(2));
        cells(&stdout(command.args(["--off-cpu", "-g", "none", "-t", "\t", "-s", "sym"]).args(flags)))
    };
    let own = [
        ["92.72%", "700.00 ms", "1", "700.00 ms", "[.] app_1"],
        ["6.62%", "50.00 ms", "2", "30.00 ms", "[.] app_2"],
        ["0.66%", "5.00 ms", "1", "5.00 ms", "[.] app_3"],
    ];
    assert_eq!(report(&["--no-children"]), own);
    assert_eq!(report(&[])[0], ["100.00%", "0.00%", "755.00 ms", "4", "700.00 ms", "[.] app_0"]);
    let json = rows(folder.run("report", &sleeper(), Shape::File).arg("--off-cpu"), "sym");
    assert_eq!(json["app_2"]["longest_wait"], 30 * MS);
}

#[test]
fn waits_are_clipped_to_the_chosen_times() {
    let folder = Folder::with_objects(&[OBJECT]);
    let within =
        |times| periods(folder.run("report", &sleeper(), Shape::File).args(["--off-cpu", "--time", times]), "sym");
    assert_eq!(within("1.1,1.2"), milliseconds(&[("app_1", 100)]));
    assert_eq!(within("1.7,1.73 1.76,1.77"), milliseconds(&[("app_1", 10), ("app_2", 20)]));
}

#[test]
fn wall_time_is_the_life_whether_a_clock_cycles_or_nothing_sampled_it() {
    let folder = Folder::with_objects(&[OBJECT]);
    let running = |recording: &Recording| {
        periods(folder.run("report", recording, Shape::File).args(["--wall", "--state", "running"]), "sym")
    };
    let with_period = |period| {
        let mut recording = sleeper();
        for record in &mut recording.records {
            if let Body::Sample(sample) = &mut record.body {
                sample.period = period;
            }
        }
        recording
    };
    assert_eq!(running(&sleeper()), milliseconds(&[("app_9", 40)]));
    assert_eq!(running(&with_period(MS)), milliseconds(&[("app_9", 4), (NOWHERE, 36)]));
    let mut cycles = with_period(12_345);
    cycles.events[0] = Event { kind: 0, ..Event::new("cycles", field::USUAL) };
    assert_eq!(running(&cycles), milliseconds(&[("app_9", 40)]));
    cycles.events[0] = Event { config: 2, ..Event::new("page-faults", field::USUAL) };
    assert_eq!(running(&cycles), milliseconds(&[(NOWHERE, 40)]));
}

#[test]
fn a_clock_sample_is_a_switch_in_and_a_repeated_switch_out_is_ignored() {
    let folder = Folder::with_objects(&[OBJECT]);
    let mut recording = recording();
    recording.start(10).ms(1).sleep_in(MAIN, 1).ms(5).sleep_in(MAIN, 2).ms(11).sample_in(MAIN, 0, 9, MS);
    recording.ms(12).switch_out(MAIN, false).ms(15).rename(WORKER, "last");
    let waits = periods(folder.run("report", &recording, Shape::File).arg("--off-cpu"), "sym");
    assert_eq!(waits, milliseconds(&[("app_1", 10), (NOWHERE, 3)]));
}

#[test]
fn time_across_lost_records_is_unknown_and_said_to_be() {
    let folder = Folder::with_objects(&[OBJECT]);
    let mut recording = recording();
    recording.start(10).ms(1).sleep_in(MAIN, 1).on(1).ms(5).rename(WORKER, "other");
    recording.ms(50).lost().ms(61).switch_in(MAIN).ms(62).exit(MAIN);
    let mut command = folder.run("report", &recording, Shape::Directory(2));
    assert!(stderr(&command.arg("--wall").output().unwrap()).contains("for 56.000 ms is unknown"));
    assert_eq!(periods(&mut command, "state"), milliseconds(&[("running", 2), ("sleeping", 4), ("unknown", 56)]));
}

/// Adds `sched_switch` and `sched_waking`, as events 2 and 3.
fn add_tracepoints(recording: &mut Recording) {
    let format = |name: &str, id: u64, own: &str| {
        let field = |name, offset| format!("\tfield:int {name};\toffset:{offset};\tsize:4;\tsigned:1;\n");
        let fields = [field("common_flags", 0), field("common_pid", 4), "\n".into(), field(own, 8)].concat();
        let text = format!("name: {name}\nID: {id}\nformat:\n{fields}\nprint fmt: \"%d\", REC->{own}\n");
        [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
    };
    let head: &[u8] =
        b"\x17\x08\x44tracing0.6\0\0\x08\0\x10\0\0header_page\0\0\0\0\0\0\0\0\0header_event\0\0\0\0\0\0\0\0\0";
    let system: &[u8] = b"\0\0\0\0\x01\0\0\0sched\0\x02\0\0\0";
    let data = [head, system, &format("sched_switch", 1, "prev_state"), &format("sched_waking", 2, "pid"), &[0; 16]];
    recording.features.push((1, data.concat()));
    for (name, config) in [("sched:sched_switch", 1), ("sched:sched_waking", 2)] {
        recording.events.push(Event { kind: 2, config, ..Event::new(name, field::USUAL | field::RAW) });
    }
}

#[test]
fn wake_ups_give_wakers_and_split_sleep_from_the_wait_for_a_cpu() {
    let folder = Folder::with_objects(&[OBJECT]);
    // In a container, tracepoints know threads by other ids.
    for outside in [0, 5000] {
        let mut recording = recording();
        add_tracepoints(&mut recording);
        let trace = |recording: &mut Recording, ms, task: Task, event, flags: u32, value: u32| {
            recording.ms(ms).sample_with(task, function(1), |sample| {
                sample.event = event;
                sample.raw = [flags, task.1 + outside, value].map(u32::to_le_bytes).concat();
            });
            recording.ms(ms);
        };
        recording.start(10).ms(1).fork(WORKER, MAIN).ms(1).rename(WORKER, "worker").ms(1).switch_in(WORKER);
        trace(&mut recording, 10, MAIN, 2, 0, 2);
        recording.switch_out(MAIN, false);
        trace(&mut recording, 40, WORKER, 3, 0, 10 + outside);
        recording.ms(42).switch_in(MAIN);
        trace(&mut recording, 50, MAIN, 2, 0, 1);
        recording.switch_out(MAIN, false);
        trace(&mut recording, 57, WORKER, 3, 0x08, 10 + outside);
        recording.ms(60).switch_in(MAIN);

        let command = || {
            let mut command = folder.run("report", &recording, Shape::File);
            command.arg("--off-cpu");
            command
        };
        let wanted = [
            ("uninterruptible 11:worker", 30),
            ("runnable 11:worker", 2),
            ("sleeping -1:[interrupt]", 7),
            ("runnable -1:[interrupt]", 3),
        ];
        assert_eq!(periods(&mut command(), "state,waker"), milliseconds(&wanted));
        let whole = &rows(&mut command(), "comm")["app"];
        assert_eq!([&whole["samples"], &whole["longest_wait"]], [2, 32 * MS]);
    }
}

#[test]
fn what_a_recording_lacks_is_said_with_the_command_that_records_it() {
    let folder = Folder::with_objects(&[OBJECT]);
    let said = |recording: &Recording, flags: &[&str]| {
        let output = folder.run("report", recording, Shape::File).args(flags).output().unwrap();
        (output.status.code().unwrap(), stderr(&output))
    };
    let mut plain = recording();
    plain.start(10).sample(MAIN, function(1));
    for flags in [&["--off-cpu"][..], &["--wall"], &["--latency"], &["--parallelism=1"], &["--tasks=times"]] {
        let (status, message) = said(&plain, flags);
        assert!(status == 1 && message.contains("`perf record") && message.contains("--switch-events"), "{message}");
    }
    assert_eq!(said(&plain, &[]), (0, String::new()));
    assert!(said(&plain, &["-s", "parallelism"]).1.contains("--switch-events"));
    assert!(said(&sleeper(), &["-s", "state"]).1.contains("add --off-cpu or --wall"));
    assert!(said(&sleeper(), &["--wall", "-s", "waker"]).1.contains("sched:sched_waking"));
    let (status, hint) = said(&sleeper(), &[]);
    assert!(status == 0 && hint.lines().count() == 1 && hint.contains("--off-cpu, --wall and --latency"), "{hint}");

    let mut user_only = sleeper();
    user_only.records.retain(|record| !matches!(&record.body, Body::Sample(sample) if sample.event == 1));
    let (status, message) = said(&user_only, &["--off-cpu", "--strict"]);
    assert!(status == 0 && message.contains("no stacks"), "{message}");
    let report = stdout(folder.run("report", &user_only, Shape::File).args(["--off-cpu", "-t", "\t"]));
    assert_eq!(cells(&report)[0], ["99.34%", "750.00 ms", "3", "700.00 ms", "10:app", "sleeping"]);
}

#[test]
fn latency_counts_the_threads_that_run_even_when_attached() {
    let folder = Folder::with_objects(&[OBJECT]);
    let mut recording = recording();
    // The process was there before the recorder, and asleep.
    recording.at(0).start(10).rename(WORKER, "app");
    recording.ms(1).switch_in(MAIN).sample_in(MAIN, 0, 1, 1000).on(1).ms(2).switch_in(WORKER);
    (0..3).for_each(|_| _ = recording.sample_in(WORKER, 0, 2, 500));
    let report = |flags: &[&str]| {
        let mut command = folder.run("report", &recording, Shape::File);
        cells(&stdout(command.args(["--no-children", "-g", "none", "-t", "\t", "-s", "sym,parallelism"]).args(flags)))
    };
    assert_eq!(
        report(&["--latency"]),
        [["57.14%", "40.00%", "[.] app_1", "1"], ["42.86%", "60.00%", "[.] app_2", "2"]]
    );
    assert_eq!(report(&["--parallelism", "2-4"]), [["60.00%", "[.] app_2", "2"]]);
    let folded = stdout(folder.run("report", &recording, Shape::File).args(["--latency", "--format", "folded"]));
    assert_eq!(folded, "app;app_0;app_1 1000\napp;app_0;app_2 750\n");
}

#[test]
fn tasks_have_their_times_and_their_childrens() {
    let folder = Folder::with_objects(&[OBJECT]);
    let mut recording = recording();
    recording.start(10).ms(10).fork((20, 20), MAIN).ms(11).sleep_in(MAIN, 1).ms(12).switch_in((20, 20)).exec(20, "cc");
    recording.ms(100).exit((20, 20)).ms(101).switch_in(MAIN).ms(102).exit(MAIN);
    let tree = stdout(folder.run("report", &recording, Shape::File).arg("--tasks=times"));
    let lines: Vec<_> = tree.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
    assert_eq!(lines[2], "10 10 -1 0.000000 0.102000 0.012000 0.090000 0.100000 0.092000 | app");
    assert_eq!(lines[3], "20 20 10 0.010000 0.100000 0.088000 0.002000 0.088000 0.002000 | cc");
}

#[test]
fn other_commands_and_formats_take_waits_as_samples() {
    let folder = Folder::with_objects(&[OBJECT]);
    let run = |command: &str, flags: &[&str]| stdout(folder.run(command, &sleeper(), Shape::File).args(flags));
    let script = run("script", &["--off-cpu", "-F", "time,period,event", "-G"]);
    assert_eq!(
        Vec::from_iter(script.lines().next().unwrap().split_whitespace()),
        ["1.010000:", "700000000", "off-cpu:"]
    );

    let saved = folder.path().join("waits.parquet");
    run("report", &["--off-cpu", "-o", saved.to_str().unwrap()]);
    assert_eq!(periods(fastreport().arg(&saved), "sym"), milliseconds(&[("app_1", 700), ("app_2", 50), ("app_3", 5)]));
    assert!(stderr(&fastreport().arg(&saved).arg("--wall").output().unwrap()).contains("--wall needs the recording"));

    let input = folder.path().join("perf.data");
    let diff = stdout(fastreport().args(["diff", "--off-cpu", "--symfs"]).args([folder.path(), &saved, &input]));
    assert!(diff.contains("off-cpu") && diff.contains("app_1"), "{diff}");

    let firefox: Value = serde_json::from_str(&run("report", &["--wall", "--format", "firefox"])).unwrap();
    let thread = &firefox["threads"][0];
    assert_eq!(thread["markers"]["startTime"], serde_json::json!([0.0, 710.0, 740.0, 780.0]));
    assert_eq!(thread["markers"]["endTime"], serde_json::json!([700.0, 730.0, 770.0, 785.0]));
    let weights = thread["samples"]["weight"].as_array().unwrap();
    assert_eq!(weights.iter().map(|weight| weight.as_u64().unwrap()).sum::<u64>(), 795);
}

#[test]
fn a_batch_merges_waits() {
    let folder = Folder::with_objects(&[OBJECT]);
    for name in ["in/a", "in/b"] {
        std::fs::create_dir_all(folder.path().join(name)).unwrap();
        sleeper().write(&folder.path().join(name), Shape::File);
    }
    stdout(fastreport().current_dir(folder.path()).args(["batch", "in", "-o", "out", "--off-cpu", "--symfs", "."]));
    let merged = periods(fastreport().arg(folder.path().join("out/merged/report.parquet")), "sym");
    assert_eq!(merged, milliseconds(&[("app_1", 1400), ("app_2", 100), ("app_3", 10)]));
}
