//! Code written by hand, for what no small program does: losses, events, the kernel and generated code.

use std::fs;

use fastreport_testkit::elf::{TEXT, X86_64, shared_object};
use fastreport_testkit::trace::pt::{Ending, Mapping, Packets, Recorder, Setup};

use super::{SCHEDULES, Written, assert_same};
use crate::support::{Folder, counts, expect, stderr, stdout};

const APP: u64 = 0x40_0000;
const LIBRARY: u64 = 0x7f00_0000_0000;
const KERNEL: u64 = 0xffff_ffff_8100_0000;
const PID: u32 = 100;

/// ```text
/// 00 main: nop; call work; jne main      08 syscall      0a jmp 0a      0c call *%rax; jmp main
/// 10 work: nop; ret
/// ```
const CODE: [u8; 18] =
    [0x90, 0xe8, 10, 0, 0, 0, 0x75, 0xf8, 0x0f, 0x05, 0xeb, 0xfe, 0xff, 0xd0, 0xeb, 0xf0, 0x90, 0xc3];

fn object(code: &[u8]) -> Vec<u8> {
    shared_object(X86_64, code, &[("main".into(), 0, 0x10), ("work".into(), 0x10, 2)])
}

/// A recorder whose task has `CODE` at `APP`.
fn started(folder: &Folder, setup: Setup) -> Recorder {
    fs::write(folder.path().join("app"), object(&CODE)).unwrap();
    let mut recorder = Recorder::new(setup);
    recorder.switch_to(0, PID);
    recorder.exec("app", true);
    recorder.map(&Mapping { addresses: APP..APP + 0x1000, offset: TEXT, path: "/app".into() });
    recorder
}

fn with_psbs_every(psb_period: usize) -> Setup {
    Setup { packets: Packets { psb_period, ..Packets::USUAL }, ..Setup::default() }
}

/// Goes round the loop of `CODE` at `base`, five instructions each time.
fn rounds(recorder: &mut Recorder, base: u64, count: usize) {
    for _ in 0..count {
        recorder.block(&[base, base + 1], Ending::Call(base + 6), base + 0x10);
        recorder.block(&[base + 0x10, base + 0x11], Ending::Return, base + 6);
        recorder.block(&[base + 6], Ending::Conditional { is_taken: true }, base);
    }
}

fn errors(written: &Written<'_>, letters: &str) -> Vec<String> {
    let lines = written.script(&[&format!("--itrace={letters}")]);
    lines.iter().map(|line| line.split_once(" cpu 0 pid 100 tid 100 ").expect(line).1.to_owned()).collect()
}

#[test]
fn an_overflow_costs_only_what_it_dropped() {
    let folder = Folder::new();
    let mut recorder = started(&folder, Setup::default());
    rounds(&mut recorder, APP, 30);
    recorder.encoder().raw(&[]);
    let length = recorder.encoder().bytes.len();
    rounds(&mut recorder, APP, 5);
    recorder.encoder().overflow(length, APP);
    rounds(&mut recorder, APP, 20);
    let written = Written::new(&folder, recorder, true);
    assert_eq!(
        counts(&mut written.run(&["report", "--itrace=i1i"]), "sym"),
        expect(&[("[.] main", 150), ("[.] work", 100)])
    );
    assert_eq!(errors(&written, "e"), ["ip 0x400000 code 7: Overflow packet"]);
    assert_eq!(errors(&written, "e-o"), [""; 0]);
    assert!(written.warnings(&["report"]).contains("the trace unit overflowed"));
    assert_eq!(written.run(&["report", "--strict"]).output().unwrap().status.code(), Some(1));
    written.assert_like_perf(&["--itrace=be", "--ns", "-F", "+flags"]);
}

#[test]
fn a_bad_packet_or_a_full_buffer_costs_the_rest_of_one_period() {
    for is_full in [false, true] {
        let folder = Folder::new();
        let mut recorder = started(&folder, with_psbs_every(100));
        rounds(&mut recorder, APP, 1000);
        if is_full {
            recorder.interrupt(APP);
            recorder.stop(1);
            recorder.switch_to(0, PID);
        } else {
            recorder.encoder().raw(&[2, 0xff]);
        }
        rounds(&mut recorder, APP, 1000);
        let written = Written::new(&folder, recorder, true);
        for schedule in SCHEDULES {
            let found = written.script(&[&["--itrace=i1i", "-F", "ip"][..], &schedule].concat());
            // A period of 100 bytes holds fewer than 300 rounds.
            assert!((8500..10_000).contains(&found.len()), "{}", found.len());
            assert_same(&found[..5000], &written.ips()[..5000], "before the loss");
            assert!(written.ips().ends_with(&found[5000..]));
        }
        let (error, cause) = if is_full {
            ("ip 0 code 8: Lost trace data", "buffer was full")
        } else {
            ("ip 0x400000 code 3: Bad packet", "is corrupt")
        };
        assert_eq!(errors(&written, "e"), [error]);
        assert!(written.warnings(&["report"]).contains(cause));
    }
}

#[test]
fn missing_code_is_named_and_decoding_resumes_at_the_next_address_that_has_code() {
    let folder = Folder::new();
    let mut recorder = started(&folder, Setup::default());
    // It is so near that the way back is told in two bytes, which perf passes over after an error.
    recorder.map(&Mapping { addresses: APP + 0x1000..APP + 0x2000, offset: TEXT, path: "/gone".into() });
    recorder.block(&[APP + 0xc], Ending::IndirectCall(APP + 0xe), APP + 0x1000);
    rounds(&mut recorder, APP + 0x1000, 7);
    recorder.block(&[APP + 0x1000], Ending::IndirectJump, APP);
    rounds(&mut recorder, APP, 10);
    let written = Written::new(&folder, recorder, true);
    assert_eq!(counts(&mut written.run(&["report", "--itrace=i1i"]), "dso"), expect(&[("app", 51)]));
    assert_eq!(errors(&written, "e"), ["ip 0x401000 code 5: Failed to get instruction"]);
    assert!(written.warnings(&["report"]).contains("the trace of gone is left out"));
}

#[test]
fn code_that_is_not_what_ran_ends_in_an_error_and_not_in_a_loop() {
    let folder = Folder::new();
    let mut recorder = started(&folder, Setup::default());
    recorder.block(&[APP + 0xa], Ending::IndirectJump, APP);
    recorder.block(&[APP, APP + 1, APP + 0x10, APP + 0x11], Ending::Conditional { is_taken: false }, APP);
    recorder.interrupt(APP);
    rounds(&mut recorder, APP, 1);
    let written = Written::new(&folder, recorder, true);
    assert_eq!(
        errors(&written, "e"),
        ["ip 0x40000a code 10: Never-ending loop", "ip 0x400011 code 6: Trace doesn't match instruction"]
    );
    assert!(written.script(&["--itrace=i1i", "-F", "ip"]).ends_with(&written.ips()[5..]));
}

#[test]
fn snapshots_start_in_the_middle_and_repeat_nothing() {
    let folder = Folder::new();
    let mut recorder = started(&folder, Setup { snapshots: Some(1001), ..with_psbs_every(200) });
    for count in [5000, 700, 0, 900] {
        rounds(&mut recorder, APP, count);
        recorder.interrupt(APP);
        recorder.stop(0);
        recorder.save();
        recorder.switch_to(0, PID);
    }
    let written = Written::new(&folder, recorder, true);
    let times = |lines: Vec<String>| {
        lines.iter().map(|line| line.trim_end_matches(':').replace('.', "").parse::<u64>().unwrap()).collect::<Vec<_>>()
    };
    let found = times(written.script(&["--itrace=i1i", "-F", "time", "--ns"]));
    assert!(found.len() > 5 * 2600 && found.len() < 5 * 5000, "{}", found.len());
    // Were any instruction repeated or left out, the earlier ones would be set against the wrong times.
    assert!(
        found
            .iter()
            .rev()
            .zip(written.truth.iter().rev())
            .all(|(time, ran)| (0..220).contains(&ran.time.wrapping_sub(*time)))
    );
    assert_eq!(errors(&written, "e"), [""; 0]);
}

#[test]
fn transactions_ptwrite_and_power_events() {
    let folder = Folder::new();
    let mut recorder = started(&folder, Setup::default());
    rounds(&mut recorder, APP, 1);
    recorder.encoder().transaction(APP, true, None);
    rounds(&mut recorder, APP, 1);
    recorder.encoder().transaction(APP, false, None);
    recorder.encoder().ptwrite(0x6968, Some(APP + 1));
    rounds(&mut recorder, APP, 1);
    recorder.encoder().transaction(APP, true, None);
    recorder.run(&[APP]);
    recorder.encoder().transaction(APP + 1, false, Some(APP));
    recorder.encoder().sleep(APP);
    rounds(&mut recorder, APP, 1);
    recorder.encoder().ptwrite(0xff, None);
    let written = Written::new(&folder, recorder, true);
    let events = [
        "psb: psb offs: 0 0",
        "cbr: cbr: 20 freq: 2000 MHz (100%) 0",
        "transactions: 400000",
        "transactions: 400000",
        "ptwrite: IP: 1 payload: 0x6968 hi 400001",
        "transactions: 400000",
        "transactions: 400001",
        "mwait: hints: 0x20 extensions: 0x1 400000",
        "pwre: hw: 0 cstate: 2 sub-cstate: 1 400000",
        "exstop: IP: 1 400000",
        "pwrx: deepest cstate: 5 last cstate: 2 wake reason: 0x1 400000",
        "ptwrite: IP: 0 payload: 0xff 400000",
    ];
    assert_eq!(written.script(&["--itrace=xwpe", "-F", "event,synth,ip"]), events);
    let branches = written.script(&["--itrace=b", "-F", "flags,ip,addr"]);
    assert_eq!(
        branches[4..7],
        ["call (x) 400001 => 400010", "return (x) 400011 => 400006", "jcc (x) 400006 => 400000"]
    );
    assert_eq!(branches[10], "tx abrt 400001 => 400000");
    assert_same(&written.script(&["--itrace=i1i", "-F", "ip"]), &written.ips(), "among events");
    written.assert_like_perf(&["--itrace=bxwpe", "--ns"]);
}

#[test]
fn an_address_filter_ends_the_trace_at_a_direct_branch() {
    let folder = Folder::new();
    let mut recorder = started(&folder, Setup::default());
    for _ in 0..2 {
        recorder.run(&[APP + 6]);
        recorder.encoder().leave(Some(APP));
        recorder.run(&[APP + 1]);
        recorder.encoder().leave(Some(APP + 0x10));
    }
    let written = Written::new(&folder, recorder, true);
    let round = [
        "tr strt jmp 0 => 400006",
        "tr end jcc 400006 => 400000",
        "tr strt jmp 0 => 400001",
        "tr end call 400001 => 400010",
    ];
    assert_eq!(written.script(&["--itrace=be", "-F", "flags,ip,addr"]), round.repeat(2));
}

/// ```text
/// 000 entry: sysretq      010 schedule: call __switch_to; iretq      020 __switch_to: ret
/// ffe patched: a nop of five bytes, across two pages, or a jump over the next nop; nop; iretq
/// ```
#[test]
fn the_kernel_is_decoded_from_its_saved_memory_as_it_was_patched_at_the_time() {
    const NOP: [u8; 5] = [0x0f, 0x1f, 0x44, 0, 0];
    const JUMP: [u8; 5] = [0xe9, 1, 0, 0, 0];
    let folder = Folder::new();
    let mut code = vec![0xcc; 0x2000];
    let parts: [(usize, &[u8]); 5] = [
        (0, &[0x48, 0x0f, 0x07]),
        (0x10, &[0xe8, 11, 0, 0, 0, 0x48, 0xcf]),
        (0x20, &[0xc3]),
        (0xffe, &JUMP),
        (0x1003, &[0x90, 0x48, 0xcf]),
    ];
    parts.iter().for_each(|(at, bytes)| code[*at..][..bytes.len()].copy_from_slice(bytes));
    let mut kcore = shared_object(X86_64, &code, &[]);
    // The file's type, and its segment's address.
    kcore[16] = 4;
    kcore[80..88].copy_from_slice(&KERNEL.to_le_bytes());
    let symbols =
        [(0, "_text"), (0, "entry"), (0x10, "schedule"), (0x20, "__switch_to"), (0xffe, "patched"), (0x2000, "_etext")];
    let kallsyms: String = symbols.iter().map(|(offset, name)| format!("{:x} T {name}\n", KERNEL + offset)).collect();

    let mut recorder = started(&folder, Setup { traces_kernel: true, ..Setup::default() });
    recorder.map(&Mapping {
        addresses: KERNEL..KERNEL + 0x2000,
        offset: KERNEL,
        path: "[kernel.kallsyms]_text".into(),
    });
    recorder.become_task(PID + 1);
    recorder.exec("other", true);
    recorder.map(&Mapping { addresses: LIBRARY..LIBRARY + 0x1000, offset: TEXT, path: "/app".into() });
    recorder.become_task(PID);
    recorder.block(&[APP + 8], Ending::Far, KERNEL);
    recorder.block(&[KERNEL], Ending::Far, APP);
    for is_patched in [false, true] {
        rounds(&mut recorder, APP, 2);
        recorder.encoder().interrupt(APP, Some(KERNEL + 0xffe));
        if is_patched {
            recorder.block(&[KERNEL + 0xffe], Ending::Jump, KERNEL + 0x1004);
            recorder.block(&[KERNEL + 0x1004], Ending::Far, APP);
        } else {
            recorder.block(&[KERNEL + 0xffe, KERNEL + 0x1003, KERNEL + 0x1004], Ending::Far, APP);
            recorder.poke(KERNEL + 0xffe, &NOP, &JUMP);
        }
    }
    // The switch is recorded before the old task has run its last instructions.
    recorder.encoder().interrupt(APP, Some(KERNEL + 0x10));
    recorder.note_switch(PID + 1);
    recorder.block(&[KERNEL + 0x10], Ending::Call(KERNEL + 0x15), KERNEL + 0x20);
    recorder.become_task(PID + 1);
    recorder.block(&[KERNEL + 0x20], Ending::Return, KERNEL + 0x15);
    recorder.block(&[KERNEL + 0x15], Ending::Far, LIBRARY);
    rounds(&mut recorder, LIBRARY, 2);
    let written = Written::new(&folder, recorder, true);
    let saved = folder.path().join("saved");
    fs::create_dir_all(saved.join("kcore_dir")).unwrap();
    fs::rename(folder.path().join("perf.data"), saved.join("data")).unwrap();
    fs::write(saved.join("kcore_dir/kcore"), kcore).unwrap();
    fs::write(saved.join("kcore_dir/kallsyms"), kallsyms).unwrap();

    let wanted: Vec<_> = written.truth.iter().map(|ran| format!("{} {:x}", ran.tid, ran.ip)).collect();
    assert_same(&written.script(&["saved", "--itrace=i1ie", "-F", "tid,ip"]), &wanted, "the kernel");
    let branches = written.script(&["saved", "--itrace=b", "-F", "flags,ip,sym,addr"]);
    assert_eq!(
        branches[1..3],
        ["syscall 400008 main => ffffffff81000000 entry", "sysret ffffffff81000000 entry => 400000 main"]
    );
    assert_eq!(
        branches[9..11],
        ["hw int 400000 main => ffffffff81000ffe patched", "iret ffffffff81001004 patched => 400000 main"]
    );
    let bytes = written.script(&["saved", "--itrace=i1i", "-F", "ip,insn"]);
    let patched: Vec<_> = bytes.iter().filter_map(|line| line.strip_prefix("ffffffff81000ffe insn: ")).collect();
    assert_eq!(patched, ["0f 1f 44 00 00", "e9 01 00 00 00"]);
}

#[test]
fn call_traces_are_indented_by_depth() {
    let folder = Folder::new();
    let mut recorder = started(&folder, Setup::default());
    rounds(&mut recorder, APP, 1);
    recorder.interrupt(APP);
    let written = Written::new(&folder, recorder, true);
    let text = stdout(&mut written.run(&["script", "--call-ret-trace", "-F", "-comm,-tid,-cpu,-time"]));
    let wanted = [
        "  tr strt jmp           ([unknown])\tmain",
        "  call                  (/app)\t    work",
        "  return                (/app)\t    work",
        "  tr end  async         (/app)\tmain",
    ];
    assert_eq!(text.lines().skip(2).map(str::trim_end).collect::<Vec<_>>(), wanted);
    written.assert_like_perf(&["--call-trace"]);
    written.assert_like_perf(&["--call-ret-trace"]);
    written.assert_like_perf(&[]);
}

#[test]
fn ordinary_samples_show_their_instructions() {
    let folder = Folder::new();
    let mut recorder = started(&folder, Setup { has_samples: true, ..Setup::default() });
    for ip in [APP + 1, APP + 0xc, LIBRARY] {
        recorder.sample(ip);
    }
    let written = Written::new(&folder, recorder, true);
    let wanted = [
        "400001 ilen: 5 insn: e8 0a 00 00 00 call 400010 <work>",
        "40000c ilen: 2 insn: ff d0 call *%rax",
        "7f0000000000 ilen: 0",
    ];
    assert_eq!(written.script(&["--no-itrace", "-F", "ip,insnlen,insn,disasm"]), wanted);
    let refused = written.run(&["script", "--no-itrace", "--call-trace"]).output().unwrap();
    assert_eq!(refused.status.code(), Some(2), "{}", stderr(&refused));
}

#[test]
fn generated_code_comes_from_its_jitdump() {
    let folder = Folder::new();
    let mut recorder = started(&folder, Setup::default());
    recorder.map(&Mapping { addresses: 0x1000..0x2000, offset: 0, path: format!("/jit-{PID}.dump") });
    recorder.map(&Mapping { addresses: LIBRARY..LIBRARY + 0x1000, offset: 0, path: "//anon".into() });
    let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    // Its times are the TSC's, as when a runtime is told that Intel PT is in use.
    let mut dump = words(&[1 << 32 | 0x4a69_5444, u64::from(X86_64) << 32 | 40, u64::from(PID) << 32, 0, 1]);
    let codes: [(&str, &[u8], &[u64]); 2] =
        [("old\0", &[0x90, 0x90, 0x0f, 0x05], &[0, 1, 2]), ("new\0", &[0x31, 0xc0, 0x0f, 0x05], &[0, 2])];
    for (index, (name, code, offsets)) in codes.into_iter().enumerate() {
        let size = (56 + name.len() + code.len()) as u64;
        let ticks = 2 * (recorder.time() - 1500);
        dump.extend(words(&[
            size << 32,
            ticks,
            u64::from(PID) << 32 | u64::from(PID),
            LIBRARY,
            LIBRARY,
            code.len() as u64,
            index as u64,
        ]));
        dump.extend([name.as_bytes(), code].concat());
        recorder.block(&offsets.iter().map(|offset| LIBRARY + offset).collect::<Vec<_>>(), Ending::Far, 0);
    }
    fs::write(folder.path().join(format!("jit-{PID}.dump")), dump).unwrap();
    let written = Written::new(&folder, recorder, true);
    let wanted = ["0 old nop", "1 old nop", "2 old syscall", "0 new xor %eax,%eax", "2 new syscall"]
        .map(|line| format!("7f000000000{line}"));
    assert_eq!(written.script(&["--itrace=i1ie", "-F", "ip,sym,disasm"]), wanted);
}
