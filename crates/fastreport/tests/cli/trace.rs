//! Hardware trace: made-up programs run under a made-up recorder, so that every sample is known.

mod intel_pt;

use std::collections::BTreeMap;
use std::process::Command;

use fastreport_testkit::trace::{Exit, Hardware, Program, Ran, Sampled, Setup, Tracer};

use crate::support::{Folder, counts, expect, fastreport, stderr, stdout};

const APP: u64 = 0x5500_0000_0000;
const LIBRARY: u64 = 0x7f00_0000_0000;
const HARDWARE: &[Hardware] =
    if cfg!(feature = "coresight") { &[Hardware::Spe, Hardware::Etm, Hardware::Trbe] } else { &[Hardware::Spe] };
/// Ways of sharing out the work, none of which may change a result.
const SCHEDULES: [[&str; 2]; 3] =
    [["-j1", "--chunk-bytes=1000000"], ["-j3", "--chunk-bytes=900"], ["-j8", "--chunk-bytes=3000"]];

struct Written {
    folder: Folder,
    truth: Vec<Ran>,
}

impl Written {
    fn new(mut tracer: Tracer) -> Self {
        let folder = Folder::new();
        tracer.write(folder.path()).unwrap();
        Self { folder, truth: tracer.truth }
    }

    fn run(&self, arguments: &[&str]) -> Command {
        let mut command = fastreport();
        command.current_dir(self.folder.path()).args(arguments).args(["--symfs", "symfs"]);
        command
    }

    fn warnings(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments).output().unwrap();
        assert!(output.status.success(), "{}", stderr(&output));
        stderr(&output)
    }

    /// The lines of `script`, with single spaces.
    fn script(&self, arguments: &[&str]) -> Vec<String> {
        let text = stdout(&mut self.run(&[&["script"], arguments].concat()));
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    }

    /// The instruction samples by command, object and symbol.
    fn rows(&self) -> BTreeMap<String, u64> {
        let mut rows = BTreeMap::new();
        for ran in &self.truth {
            let key = format!("{} {} [.] {}", ran.comm, ran.object, ran.symbol());
            *rows.entry(key).or_default() += if ran.sampled.is_some() { 1 } else { ran.stride.length };
        }
        rows
    }

    fn reported(&self, flags: &[&str]) -> BTreeMap<String, u64> {
        counts(self.run(&["report", "--itrace=i1i"]).args(flags), "comm,dso,sym")
    }
}

/// A process that replaces a library and then itself, all at the same addresses, beside a second process.
/// `stops` says whether the hardware is stopped before each change.
fn changing(setup: Setup, stops: bool) -> Written {
    let programs: Vec<_> = ["shell", "libold", "libnew", "tool", "other"].into_iter().zip(1..).collect();
    let programs: Vec<_> = programs.into_iter().map(|(name, seed)| Program::new(name, 12, seed)).collect();
    let mut tracer = Tracer::new(Setup { sync_period: 200, ..setup });
    tracer.exec(100, "shell");
    tracer.exec(200, "other");
    let mut other = tracer.map(200, &programs[4], APP);
    for (step, base) in [APP, LIBRARY, LIBRARY, APP].into_iter().enumerate() {
        if step == 3 {
            tracer.exec(100, "tool");
        }
        let mut walk = tracer.map(100, &programs[step], base);
        tracer.run(0, 100, &mut walk, 900);
        tracer.run(1, 200, &mut other, 300);
        if stops || step == 3 {
            (0..2).for_each(|cpu| tracer.stop(cpu));
        }
        if step == 1 {
            tracer.save();
        }
    }
    Written::new(tracer)
}

#[test]
fn each_slice_is_decoded_against_the_image_at_its_time() {
    for &hardware in HARDWARE {
        let written = changing(Setup::new(hardware), true);
        for schedule in SCHEDULES {
            assert_eq!(written.reported(&schedule), written.rows(), "{hardware:?} {schedule:?}");
        }
    }
}

#[test]
fn every_way_of_recording_gives_the_same_rows() {
    for &hardware in HARDWARE {
        let usual = Setup::new(hardware);
        for setup in [
            Setup { kernel_clock: false, ..usual },
            Setup { timestamps: false, ..usual },
            Setup { context_ids: false, ..usual },
            Setup { context_ids: false, timestamps: false, per_thread: hardware != Hardware::Etm, ..usual },
            Setup { times: false, ..usual },
            Setup { announces_ids: true, ..usual },
            Setup { per_thread: true, ..usual },
            Setup { snapshots: true, ..usual },
            Setup { pipe: true, ..usual },
        ] {
            let written = changing(setup, true);
            assert_eq!(written.reported(&SCHEDULES[1]), written.rows(), "{setup:?}");
        }
    }
}

#[test]
fn timestamps_tell_programs_apart_within_one_slice() {
    for &hardware in HARDWARE {
        let written = changing(Setup::new(hardware), false);
        assert_eq!(written.reported(&SCHEDULES[1]), written.rows(), "{hardware:?}");
        assert_ne!(written.reported(&["--itrace=i1iZ"]), written.rows());
    }
}

#[test]
fn context_switches_name_the_thread_where_the_trace_does_not() {
    for &hardware in HARDWARE {
        let mut tracer = Tracer::new(Setup { context_ids: false, ..Setup::new(hardware) });
        let programs = [Program::new("ping", 5, 1), Program::new("pong", 5, 2)];
        let mut walks = [0, 1].map(|turn| {
            tracer.exec(100 + turn, &programs[turn as usize].name);
            tracer.map(100 + turn, &programs[turn as usize], APP)
        });
        (0..6).for_each(|turn| tracer.run(0, 100 + turn % 2, &mut walks[turn as usize % 2], 200));
        tracer.stop(0);
        let written = Written::new(tracer);
        assert_eq!(written.reported(&[]), written.rows(), "{hardware:?}");
    }
}

#[test]
fn script_is_in_time_order_and_the_same_for_any_schedule() {
    for &hardware in HARDWARE {
        let written = changing(Setup::new(hardware), true);
        let outputs = SCHEDULES.map(|schedule| written.script(&[&schedule[..], &["--ns", "--itrace=i13ibM"]].concat()));
        assert!(outputs[0].len() > 400 && outputs[1] == outputs[0] && outputs[2] == outputs[0], "{hardware:?}");
        let times: Vec<_> = outputs[0].iter().map(|line| line.split(' ').nth(3).unwrap()).collect();
        assert!(times.is_sorted() && times[0].starts_with("1.0000"), "{hardware:?}");
    }
}

#[test]
fn a_range_of_time_keeps_the_period_of_the_whole() {
    for &hardware in HARDWARE {
        let written = changing(Setup::new(hardware), true);
        let flags = ["--itrace=i37i", "--chunk-bytes=900", "--ns", "-F", "time,cpu,ip"];
        let all = written.script(&flags);
        let time_of = |line: &str| line.split([' ', ':']).nth(1).unwrap().to_owned();
        let from = time_of(&all[all.len() * 2 / 3]);
        let wanted: Vec<_> = all.iter().filter(|line| time_of(line) >= from).cloned().collect();
        assert_eq!(written.script(&[&flags[..], &["--time", &format!("{from},")]].concat()), wanted, "{hardware:?}");
    }
}

#[test]
fn spe_gives_each_event_that_a_record_matches_with_its_memory_data() {
    let written = changing(Setup::new(Hardware::Spe), true);
    let mut expected = Vec::new();
    for ran in &written.truth {
        let (pc, sampled) = ran.sampled.unwrap();
        let (target, weight) = match sampled {
            Sampled::Branch { target } => {
                expected.push(format!("branch: {target:x} 2 {pc:x}"));
                (target, 2)
            }
            Sampled::Load { address, events, latency, .. } => {
                let names = ["l1d-miss", "l1d-access", "llc-miss", "llc-access", "tlb-miss", "tlb-access", "memory"];
                let names = names.into_iter().zip([3, 2, 9, 8, 5, 4, 1]).filter(|(_, bit)| events >> bit & 1 == 1);
                expected.extend(names.map(|(name, _)| format!("{name}: {address:x} {latency} {pc:x}")));
                (0, latency)
            }
        };
        expected.push(format!("instructions: {target:x} {weight} {pc:x}"));
    }
    assert!(written.script(&["-F", "event,addr,weight,ip"]) == expected);

    let from_memory = |ran: &&Ran| matches!(ran.sampled, Some((_, Sampled::Load { source: 14, .. })));
    let levels = counts(&mut written.run(&["report", "--itrace=M", "--mem-mode"]), "mem");
    assert_eq!(levels["RAM hit"], written.truth.iter().filter(from_memory).count() as u64, "{levels:?}");
    assert!(written.warnings(&["report", "--itrace=i10us"]).contains("use the unit i"));
}

#[test]
fn losses_are_counted_by_cause() {
    for &hardware in HARDWARE {
        let (program, mut tracer) =
            (Program::new("app", 12, 1), Tracer::new(Setup { sync_period: 200, ..Setup::new(hardware) }));
        tracer.exec(100, "app");
        let mut walk = tracer.map(100, &program, APP);
        tracer.run(0, 100, &mut walk, 2000);
        tracer.stop_with(0, 1, |bytes| bytes[640..672].fill(0x08));
        let written = Written::new(tracer);
        let warnings = written.warnings(&["report", "--itrace=i1i"]);
        assert!(warnings.contains("the data is corrupt") && warnings.contains("buffer was full"), "{warnings}");
        let [found, all] = [written.reported(&[]), written.rows()].map(|rows| rows.values().sum::<u64>());
        assert!(found < all && found > all * 8 / 10, "{hardware:?}: {found} of {all}");
    }
}

#[test]
fn ordinary_samples_survive_a_trace_that_is_not_decoded() {
    for (hardware, flag) in [(Hardware::IntelBts, "--itrace"), (Hardware::Trbe, "--no-itrace")] {
        let (program, mut tracer) = (Program::new("app", 4, 1), Tracer::new(Setup::new(hardware)));
        tracer.exec(100, "app");
        let mut walk = tracer.map(100, &program, APP);
        tracer.run(0, 100, &mut walk, 100);
        tracer.stop(0);
        tracer.save();
        tracer.sample(100, APP);
        let written = Written::new(tracer);
        assert_eq!(counts(&mut written.run(&["report", flag]), "sym"), expect(&[("[.] app_0", 1)]));
        let warnings = written.warnings(&["report", flag]);
        assert_eq!(warnings.contains("Intel BTS trace is not decoded"), hardware == Hardware::IntelBts, "{warnings}");
    }
}

#[test]
fn a_wrong_letter_is_a_usage_error() {
    let output = fastreport().args(["script", "--itrace=bk"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(stderr(&output).contains("'k' is not an --itrace letter"), "{}", stderr(&output));
}

#[cfg_attr(not(feature = "coresight"), ignore = "built without CoreSight")]
#[test]
fn a_missing_binary_costs_only_its_own_samples_and_is_named() {
    let written = changing(Setup::new(Hardware::Etm), true);
    assert_eq!(written.warnings(&["report"]), "");
    std::fs::remove_file(written.folder.path().join("symfs/libold")).unwrap();
    let mut rows = written.rows();
    rows.retain(|key, _| !key.contains("libold"));
    assert_eq!(written.reported(&SCHEDULES[2]), rows);
    let warnings = written.warnings(&["report"]);
    assert!(warnings.contains("the trace of libold is left out") && warnings.contains("was not found"), "{warnings}");
}

#[cfg_attr(not(feature = "coresight"), ignore = "built without CoreSight")]
#[test]
fn script_shows_calls_by_default_as_perf_prints_them() {
    let written = changing(Setup::new(Hardware::Trbe), true);
    let Ran { stride, .. } = &written.truth[0];
    let text = stdout(&mut written.run(&["script", "-F", "+flags", "-F", "-time"]));
    assert!(text.lines().all(|line| ["  call ", "  tr strt ", "  tr end "].iter().any(|kind| line.contains(kind))));
    assert!(text.lines().all(|line| line.contains(" => ")));

    let text = stdout(&mut written.run(&["script", "-F", "flags,ip,addr,sym"]));
    let expected = format!(
        "  tr strt jmp                           0 [unknown] =>     550000000000 shell_0\n  \
         call                       {:x} shell_0 =>     {:x} {}\n",
        stride.last(),
        stride.next,
        written.truth[1].symbol()
    );
    assert!(text.starts_with(&expected), "{}", &text[..expected.len()]);
}

#[cfg_attr(not(feature = "coresight"), ignore = "built without CoreSight")]
#[test]
fn call_chains_and_branch_stacks_follow_the_program() {
    let (program, mut tracer) = (Program::new("app", 40, 3), Tracer::new(Setup::new(Hardware::Trbe)));
    tracer.exec(100, "app");
    let mut walk = tracer.map(100, &program, APP);
    tracer.run(0, 100, &mut walk, 600);
    tracer.stop(0);
    let written = Written::new(tracer);
    let (mut calls, mut branches) = (Vec::<u64>::new(), Vec::<String>::new());
    let (mut chains, mut stacks) = (Vec::new(), Vec::new());
    for Ran { stride, is_last, .. } in &written.truth {
        let stack = |ip| format!("{ip:x}{}", branches.iter().rev().take(3).cloned().collect::<String>());
        for ip in (stride.start..=stride.last()).step_by(4) {
            let chain = std::iter::once(&ip).chain(calls.iter().rev()).map(|address| format!("{address:x}"));
            chains.extend([String::new()].into_iter().chain(chain).chain([String::new()]));
            stacks.push(stack(ip));
        }
        if *is_last {
            stacks.push(stack(stride.last()));
            (calls, branches) = (Vec::new(), Vec::new());
            continue;
        }
        match stride.exit {
            Exit::Call(_) | Exit::IndirectCall => calls.push(stride.last() + 4),
            Exit::Return => _ = calls.pop(),
            _ => {}
        }
        branches.extend(stride.is_taken.then(|| format!(" {:#x}/{:#x}/-/-/-/0//-", stride.last(), stride.next)));
    }
    assert!(written.script(&["--itrace=i1ig", "-F", "ip"]) == chains);
    assert!(written.script(&["--itrace=i1il3", "-F", "ip,brstack"]) == stacks);
    assert!(stdout(&mut written.run(&["report", "--stdio", "--itrace=i20il"])).contains("Target Symbol"));
}
