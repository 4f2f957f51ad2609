//! Real programs, of which every instruction is known.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::OnceLock;

use fastreport_testkit::skip;
use fastreport_testkit::trace::pt::{Action, Ending, Execution, Packets, Recorder, Setup, single_step};

use super::{SCHEDULES, Written, assert_same};
use crate::support::{Folder, counts, stdout};

const PID: u32 = 100;
const OFTEN: Packets = Packets { psb_period: 200, ..Packets::USUAL };

/// Compiles `busy.c` and single-steps it. It ends by running a second build, with these flags, at the same addresses.
fn step_busy(second_flags: &[&str]) -> Option<(Folder, Execution)> {
    let folder = Folder::new();
    let flags = ["-O1", "-fno-inline", "-static", "-nostdlib", "-fno-pie", "-fno-stack-protector", "-mno-sse"];
    let source = include_str!("busy.c");
    folder.compile("gcc", "second", source, &[&flags, second_flags, &["-DSEED=6", "-O0"]].concat())?;
    let first = folder.compile("gcc", "first", source, &[&flags[..], &["-DSEED=5", "-DNEXT=\"second\""]].concat())?;
    let execution = step(Command::new(first).current_dir(folder.path()))?;
    Some((folder, execution))
}

fn step(command: &mut Command) -> Option<Execution> {
    single_step(command).inspect_err(|error| skip(&format!("a program cannot be single-stepped: {error}"))).ok()
}

/// One run serves all tests. Its folder lasts as long as they do.
fn busy() -> Option<&'static Execution> {
    static BUSY: OnceLock<Option<(Folder, Execution)>> = OnceLock::new();
    BUSY.get_or_init(|| step_busy(&[])).as_ref().map(|(_, execution)| execution)
}

/// Records an execution that moves on to the next of three CPUs at each interrupt.
fn moving<'a>(folder: &'a Folder, execution: &Execution, setup: Setup) -> Written<'a> {
    let mut recorder = Recorder::new(setup);
    let mut cpu = 0;
    recorder.switch_to(cpu, PID);
    recorder.play(execution, 1500, |recorder, ip| {
        cpu = (cpu + 1) % 3;
        if setup.has_samples {
            recorder.sample(ip);
        }
        recorder.switch_to(cpu, PID);
        if cpu == 0 && setup.snapshots.is_none() {
            recorder.save();
        }
    });
    Written::new(folder, recorder, false)
}

/// For each instruction, the return addresses on the stack, innermost first.
fn callers(execution: &Execution) -> Vec<Vec<u64>> {
    let mut stack = Vec::new();
    let mut all = Vec::new();
    for action in &execution.actions {
        match action {
            Action::Exec { .. } => stack.clear(),
            Action::Map(_) => {}
            Action::Block { ips, ending, next } => {
                all.extend(ips.clone().map(|_| stack.iter().rev().copied().collect()));
                match *ending {
                    Ending::Call(after) | Ending::IndirectCall(after) if after != *next => stack.push(after),
                    Ending::Return => _ = stack.pop(),
                    _ => {}
                }
            }
        }
    }
    all
}

/// The lines of `-F ip` for a sample with a call chain.
fn chain_lines(ip: u64, callers: &[u64], depth: usize) -> impl Iterator<Item = String> {
    let frames = std::iter::once(ip).chain(callers.iter().copied()).take(depth).map(|address| format!("{address:x}"));
    [String::new()].into_iter().chain(frames).chain([String::new()])
}

#[test]
fn every_address_comes_back_across_an_exec_and_moves_between_cpus() {
    let Some(execution) = busy() else { return };
    let packets = |packets| Setup { packets, ..Setup::default() };
    let timeless = Packets { tsc: false, mtc: false, ..OFTEN };
    let setups = [
        Setup::default(),
        packets(OFTEN),
        packets(Packets { cyc: true, psb_period: 3000, ..OFTEN }),
        packets(Packets { long_tnt: true, defers_tips: true, ..OFTEN }),
        packets(Packets { compresses_returns: false, mtc: false, ..OFTEN }),
        packets(timeless),
        Setup { per_thread: true, ..packets(OFTEN) },
        Setup { per_thread: true, ..packets(timeless) },
        Setup { pipe: true, ..packets(OFTEN) },
    ];
    for (setup, schedule) in setups.into_iter().zip(SCHEDULES.iter().cycle()) {
        let folder = Folder::new();
        let written = moving(&folder, execution, setup);
        let mut wanted: Vec<_> =
            written.truth.iter().map(|ran| format!("{PID} [{:03}] {:x}", ran.cpu, ran.ip)).collect();
        let mut found = written.script(&[&["--itrace=i1ie", "-F", "tid,cpu,ip", "--strict"][..], schedule].concat());
        if !setup.packets.tsc && !setup.per_thread {
            // Nothing tells the order of the CPUs.
            wanted.sort_by_key(|line| line[..9].to_owned());
            found.sort_by_key(|line| line[..9].to_owned());
        }
        assert_same(&found, &wanted, &format!("{setup:?}"));
    }
}

#[test]
fn a_32_bit_program_follows_a_64_bit_one() {
    let Some((folder, execution)) = step_busy(&["-m32"]) else { return };
    if !execution.actions.iter().any(|action| matches!(action, Action::Exec { is_64_bit: false, .. })) {
        return skip("this kernel runs no 32-bit programs");
    }
    let written = moving(&folder, &execution, Setup { packets: OFTEN, ..Setup::default() });
    assert_same(&written.script(&["--itrace=i1ie", "-F", "ip"]), &written.ips(), "32 bits");
    assert!(written.script(&["--insn-trace=disasm"]).last().unwrap().ends_with("int $0x80"));
}

#[test]
fn a_library_that_takes_the_place_of_another_is_decoded_as_itself() {
    let folder = Folder::new();
    let library = |name: &str, body: &str| {
        let source = format!("int {name}(volatile int n) {{ {body} }} int (*entry)(int) = {name};");
        folder.compile("gcc", &format!("{name}.so"), &source, &["-shared", "-fPIC", "-nostdlib"])
    };
    let main = r#"#include <dlfcn.h>
        static int run(const char *path) {
            void *library = dlopen(path, RTLD_LAZY);
            return (*(int (**)(int))dlsym(library, "entry"))(9), dlclose(library);
        }
        int main(void) { return run("./early.so"), run("./late.so"); }"#;
    let Some(_) = library("early", "while (n) n--; return n;") else { return };
    library("late", "int sum = 0; for (; n > 2; n -= 2) sum += n & 2 ? n : 1; return sum;");
    let program = folder.compile("gcc", "main", main, &["-ldl"]).unwrap();
    let Some(execution) = step(Command::new(program).env_clear().current_dir(folder.path())) else { return };
    let mapping = |name| {
        execution
            .actions
            .iter()
            .position(|action| matches!(action, Action::Map(mapping) if mapping.path.ends_with(name)))
    };
    let [early, late] = ["early.so", "late.so"].map(|name| mapping(name).unwrap());
    let [Action::Map(first), Action::Map(second)] = [early, late].map(|index| &execution.actions[index]) else {
        unreachable!()
    };
    assert_eq!(first.addresses, second.addresses);
    let instructions_within = |actions: &[Action]| {
        let blocks = actions
            .iter()
            .filter_map(|action| if let Action::Block { ips, .. } = action { Some(ips.clone()) } else { None });
        blocks.flatten().filter(|&index| first.addresses.contains(&execution.ips[index])).count() as u64
    };

    let written = moving(&folder, &execution, Setup::default());
    assert_same(&written.script(&["--itrace=i1ie", "-F", "ip"]), &written.ips(), "dlopen");
    let rows = counts(&mut written.run(&["report", "--itrace=i1i"]), "sym");
    assert_eq!(rows["[.] early"], instructions_within(&execution.actions[early..late]));
    assert_eq!(rows["[.] late"], instructions_within(&execution.actions[late..]));
}

#[test]
fn times_are_those_of_the_last_packet_used() {
    let Some(execution) = busy() else { return };
    // An MTC packet comes every 200 ns. CYC packets date each packet, which tells of up to six branches.
    for (cyc, slack) in [(false, 260), (true, 200)] {
        let folder = Folder::new();
        let written = moving(&folder, execution, Setup { packets: Packets { cyc, ..OFTEN }, ..Setup::default() });
        let parse = |line: &String| line.trim_end_matches(':').replace('.', "").parse::<u64>().unwrap();
        let times: Vec<_> = written.script(&["--itrace=i1i", "-F", "time", "--ns"]).iter().map(parse).collect();
        let lags: Vec<_> =
            written.truth.iter().zip(&times).map(|(ran, time)| ran.time.checked_sub(*time).unwrap()).collect();
        assert_eq!(times.len(), written.truth.len());
        assert!(lags.iter().max().unwrap() <= &(2 * slack), "{:?}", lags.iter().max());
        assert_eq!(lags.iter().sum::<u64>() / (lags.len() as u64) < 40, cyc);
    }
}

#[test]
fn periods_and_call_chains_run_on_through_pieces_and_cpus() {
    let Some(execution) = busy() else { return };
    let folder = Folder::new();
    let written = moving(&folder, execution, Setup { packets: OFTEN, ..Setup::default() });
    let mut seen = BTreeMap::<u32, u64>::new();
    let mut wanted = Vec::new();
    for (ran, callers) in written.truth.iter().zip(callers(execution)) {
        let count = seen.entry(ran.cpu).or_default();
        *count += 1;
        if count.is_multiple_of(37) {
            wanted.extend(chain_lines(ran.ip, &callers, 100));
        }
    }
    for schedule in SCHEDULES {
        assert_same(
            &written.script(&[&["--itrace=i37ig100", "-F", "ip"][..], &schedule].concat()),
            &wanted,
            schedule[1],
        );
    }
}

#[test]
fn no_letter_depends_on_how_the_work_is_shared() {
    let Some(execution) = busy() else { return };
    let folder = Folder::new();
    let written =
        moving(&folder, execution, Setup { packets: Packets { psb_period: 700, ..OFTEN }, ..Setup::default() });
    for letters in ["i1usg", "bp", "i500il8", "crs1000", "biq", "iqq", "bZ"] {
        let itrace = format!("--itrace={letters}");
        let [first, others @ ..] = SCHEDULES
            .map(|schedule| written.script(&[&[&itrace, "-F", "+brstack,+flags,+callindent"][..], &schedule].concat()));
        others.iter().for_each(|other| assert_same(other, &first, letters));
    }
    let all = written.script(&["--itrace=b"]);
    assert_same(&written.script(&["--itrace=bs1000"]), &all[1000..], "skipping");
}

#[test]
fn cycles_and_ipc_add_up_to_the_run() {
    let Some(execution) = busy() else { return };
    let folder = Folder::new();
    let setup = Setup { packets: Packets { cyc: true, ..OFTEN }, per_thread: true, ..Setup::default() };
    let written = moving(&folder, execution, setup);
    // The made-up core takes one cycle for each instruction. What follows the last sample is in none.
    let total = written.truth.len() as u64;
    for schedule in SCHEDULES {
        let script = |arguments: &[&str]| written.script(&[arguments, &schedule].concat());
        let cycles: u64 =
            script(&["--itrace=y100i", "-F", "period"]).iter().map(|line| line.parse::<u64>().unwrap()).sum();
        assert!((total - 300..=total).contains(&cycles), "{cycles} of {total}");
        let mut instructions = 0;
        for line in script(&["--itrace=b", "-F", "ipc"]).iter().filter(|line| !line.is_empty()) {
            let (count, cycles) =
                line.strip_prefix("IPC: 1.00 (").and_then(|rest| rest.strip_suffix(')')?.split_once('/')).expect(line);
            assert_eq!(count, cycles);
            instructions += count.parse::<u64>().unwrap();
        }
        assert_eq!(instructions, total);
    }
}

#[test]
fn ordinary_samples_get_their_stacks_from_the_trace() {
    let Some(execution) = busy() else { return };
    let folder = Folder::new();
    let written = moving(&folder, execution, Setup { packets: OFTEN, has_samples: true, ..Setup::default() });
    let callers = callers(execution);
    let interrupted =
        (1..written.truth.len()).filter(|&index| written.truth[index - 1].cpu != written.truth[index].cpu);
    let wanted: Vec<_> =
        interrupted.flat_map(|index| chain_lines(written.truth[index].ip, &callers[index], 5)).collect();
    for schedule in SCHEDULES {
        assert_same(&written.script(&[&["--itrace=G5", "-F", "ip"][..], &schedule].concat()), &wanted, "G");
    }
    let as_entry = |(from, to)| format!("0x{from}/0x{to}/-/-/-/0//-").replace("0x0/", "0/");
    let lines = written.script(&["--itrace=b", "-F", "ip,addr"]);
    let branches: Vec<_> = lines.iter().filter_map(|line| line.split_once(" => ")).map(as_entry).collect();
    let stacks = written.script(&["--itrace=L4", "-F", "ip,brstack"]);
    assert_eq!(stacks.len(), written.script(&["--no-itrace"]).len());
    for line in stacks {
        let [ip, stack @ ..] = &line.split(' ').map(|word| word.replace("0x0/", "0/")).collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        assert!(stack.len() == 4 && stack[0].starts_with(&format!("0x{ip}/0/")), "{line}");
        assert!(branches.windows(4).any(|window| window.iter().rev().eq(stack)), "{line}");
    }
}

#[test]
fn a_rewritten_trace_has_the_same_samples() {
    let Some(execution) = busy() else { return };
    let folder = Folder::new();
    let written = moving(&folder, execution, Setup { packets: OFTEN, ..Setup::default() });
    for letters in ["--itrace=i50ig", "--itrace=bp"] {
        stdout(&mut written.run(&["rewrite", "perf.data", "-o", "plain.data", "--force", letters]));
        assert_same(&written.script(&["plain.data", "--ns"]), &written.script(&[letters, "--ns"]), letters);
    }
}

/// perf decodes all of a recording against one program's code, so this is only the first.
#[test]
fn perf_reads_a_plain_trace_alike() {
    let Some(execution) = busy() else { return };
    let second = execution.actions.iter().rposition(|action| matches!(action, Action::Exec { .. })).unwrap();
    let execution = Execution { actions: execution.actions[..second].to_vec(), ..execution.clone() };
    let folder = Folder::new();
    let written = moving(&folder, &execution, Setup { packets: OFTEN, ..Setup::default() });
    written.assert_like_perf(&["--itrace=i1ibe", "--ns", "-F", "+flags,+addr"]);
    written.assert_like_perf(&["--itrace=i300t", "--ns"]);
    written.assert_like_perf(&["--itrace=cre", "-F", "+flags"]);
    written.assert_like_perf(&["--itrace=iqq"]);
    written.assert_like_perf(&["--insn-trace"]);
    // perf counts no cycles from a TSC packet that no CYC packet precedes, so its times lag after each move.
    let written =
        moving(&folder, &execution, Setup { packets: Packets { cyc: true, ..Packets::USUAL }, ..Setup::default() });
    written.assert_like_perf(&["--itrace=i1ibe", "-F", "+flags,+addr,-time"]);
}
