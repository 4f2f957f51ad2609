//! Recordings from other machines and other versions of perf, and the records that carry state.

use fastreport_testkit::elf::FUNCTION;
use fastreport_testkit::recording::{Compression, Recording, Shape};
use fastreport_testkit::records::{Body, Event, field, marker};
use fastreport_testkit::{Dice, machine};

use crate::property::seeds;
use crate::support::{Folder, cells, counts, expect, stderr, stdout};

const AT: u64 = 0x40_1000;
const KERNEL: u64 = 0xffff_ffff_8100_0000;
const MAIN: (u32, u32) = (100, 100);

fn started(events: Vec<Event>) -> (Folder, Recording) {
    let mut recording = Recording { events, ..Recording::default() };
    recording.exec(100, "app").mmap(100, AT, 16 * FUNCTION, "/bin/app");
    (Folder::with_objects(&["/bin/app"]), recording)
}

#[test]
fn any_byte_order_magic_attr_size_and_compression_reads_alike() {
    let (folder, mut r) = started(vec![
        Event::new("cycles", field::USUAL),
        Event::new("misses", field::IP | field::TID | field::TIME | field::IDENTIFIER),
    ]);
    r.sample(MAIN, AT).sample_with(MAIN, AT + FUNCTION, |sample| sample.event = 1);
    let wanted = stdout(&mut folder.run("script", &r, Shape::File));
    assert_eq!(wanted.split_whitespace().filter(|word| word.starts_with("app_")).collect::<Vec<_>>(), ["app_1+0x0"]);
    for (big_endian, old_magic) in [(false, false), (true, false), (false, true), (true, true)] {
        for (attr_size, compression) in
            [(64, Compression::None), (72, Compression::Unpadded), (144, Compression::Padded), (512, Compression::None)]
        {
            let variant = Recording { big_endian, old_magic, attr_size, compression, ..r.clone() };
            for shape in [Shape::File, Shape::Pipe, Shape::Directory(2)] {
                assert_eq!(
                    stdout(&mut folder.run("script", &variant, shape)),
                    wanted,
                    "{shape:?} {big_endian} {old_magic} {attr_size}"
                );
            }
        }
    }
}

#[test]
fn every_sample_field_is_found_in_its_place() {
    let every = ((1 << 24) - 1) & !field::READ;
    for big_endian in [false, true] {
        let (folder, mut r) = started(vec![Event { sample_regs_user: 0b1, ..Event::new("cycles", every) }]);
        r.big_endian = big_endian;
        r.sample_with(MAIN, AT, |sample| {
            (sample.addr, sample.raw, sample.stack) = (0xadd, vec![1, 2, 3], vec![0; 16]);
            sample.registers = (2, if big_endian { 7u64.to_be_bytes() } else { 7u64.to_le_bytes() }.to_vec());
            sample.branches = vec![(AT + 4, AT + FUNCTION, true, 9)];
            // Weight, data source, transaction, no interrupt registers, physical address, cgroup, page sizes, no AUX.
            sample.rest = vec![77, 0x2_6810_0142, 0, 0, 0xbeef, 1, 2 << 20, 4096, 0];
        });
        let fields = "addr,data_src,weight,uregs,brstacksym,phys_addr,data_page_size,code_page_size";
        let line = stdout(folder.run("script", &r, Shape::File).args(["-F", fields]));
        assert_eq!(
            line.split_whitespace().collect::<Vec<_>>().join(" "),
            "add 268100142 |OP LOAD|LVL L1 hit|SNP None|TLB L1 or L2 hit|LCK No|BLK N/A 77 ABI:2 AX:0x7 app_0+0x4/app_1+0x0/M/-/-/9//- beef 2M 4K"
        );
        let memory = stdout(folder.run("report", &r, Shape::File).args([
            "--mem-mode",
            "-t",
            "\t",
            "-g",
            "none",
            "-F",
            "period,mem,snoop,tlb,sym",
        ]));
        assert_eq!(cells(&memory), [["77", "L1 hit", "None", "L1 or L2 hit", "[.] app_0"]]);
    }
}

#[test]
fn what_a_later_perf_adds_is_skipped_with_a_note() {
    let (folder, mut r) = started(vec![Event::new("cycles", field::USUAL)]);
    r.features.push((60, vec![1, 2, 3]));
    for kind in [40, 120] {
        r.add(MAIN, Body::Other { kind, misc: 0, words: vec![1, 2] }).sample(MAIN, AT);
    }
    assert_eq!(counts(&mut folder.run("report", &r, Shape::File), "sym"), expect(&[("[.] app_0", 2)]));
    let notes = stderr(&folder.run("report", &r, Shape::File).output().unwrap());
    assert!(["unknown type 40", "unknown type 120", "feature 60"].iter().all(|note| notes.contains(note)), "{notes}");
}

#[test]
fn losses_and_throttling_are_counted() {
    let (folder, mut r) = started(vec![Event::new("cycles", field::USUAL)]);
    r.sample(MAIN, AT).add(MAIN, Body::Other { kind: 2, misc: 0, words: vec![1000, 42] });
    r.add(MAIN, Body::Other { kind: 13, misc: 0, words: vec![42] })
        .add(MAIN, Body::Other { kind: 5, misc: 0, words: vec![0; 3] });
    let output = folder.run("report", &r, Shape::File).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("# Total Lost Samples: 42\n"));
    assert!(stderr(&output).contains(" 42 ") && stderr(&output).contains("throttled"), "{}", stderr(&output));
    assert!(
        stdout(folder.run("script", &r, Shape::File).arg("--show-lost-events"))
            .contains(": PERF_RECORD_LOST lost 42\n")
    );
}

#[test]
fn guest_samples_get_rows_of_their_own() {
    let (folder, mut r) = started(vec![Event::new("cycles", field::USUAL)]);
    r.sample_with(MAIN, KERNEL, |sample| sample.mode = 4).sample_with(MAIN, AT, |sample| sample.mode = 5);
    let rows = [("[guest.kernel.kallsyms] [g] 0xffffffff81000000", 1), ("[unknown] [u] 0x0000000000401000", 1)];
    assert_eq!(counts(&mut folder.run("report", &r, Shape::File), "dso,sym"), expect(&rows));
}

#[test]
fn a_call_stack_from_branch_records_follows_the_kernel_frames() {
    let (folder, mut r) = started(vec![Event {
        branch_sample_type: 1 << 11,
        ..Event::new("cycles", field::USUAL | field::BRANCH_STACK)
    }]);
    r.features.push((15, Vec::new()));
    r.sample_with(MAIN, KERNEL, |sample| {
        sample.callchain = vec![marker::KERNEL, KERNEL, marker::USER, AT + 3 * FUNCTION + 8, 0xbad];
        // A call site at the very start of a function is no return address.
        sample.branches =
            vec![(AT + 2 * FUNCTION, AT + 3 * FUNCTION, false, 0), (AT + FUNCTION + 8, AT + 2 * FUNCTION, false, 0)];
    });
    let report = stdout(folder.run("report", &r, Shape::File).args(["--no-children", "-g", "folded,0,caller,count"]));
    assert!(report.contains("\n1 app_1;app_2;app_3;0xffffffff81000000\n"), "{report}");
}

#[test]
fn leader_sampling_gives_the_same_periods_wherever_chunks_are_cut() {
    for seed in seeds(6) {
        let event = |name| Event {
            flags: Event::SAMPLE_ID_ALL | Event::INHERIT,
            ..Event::new(name, field::USUAL | field::READ)
        };
        let (folder, mut r) = started(vec![event("leader"), event("member")]);
        r.fork((100, 101), MAIN);
        let (mut dice, mut totals, mut wanted) = (Dice(seed), [[[0; 2]; 2]; 3], [[(0, 0); 4]; 2]);
        for _ in 0..300 {
            let [cpu, thread, function] = [3, 2, 4].map(|limit| dice.below(limit) as usize);
            for (event, step) in [1 + dice.below(100), dice.below(3)].into_iter().enumerate() {
                totals[cpu][thread][event] += step;
                wanted[event][function] =
                    (wanted[event][function].0 + u64::from(step > 0), wanted[event][function].1 + step);
            }
            r.on(cpu as u32).sample_with((100, 100 + thread as u32), AT + function as u64 * FUNCTION, |sample| {
                sample.counters = totals[cpu][thread].to_vec()
            });
        }
        if seed % 2 == 1 {
            r.records.reverse();
        }
        if seed % 3 == 2 {
            r.records.sort_by_key(|record| matches!(record.body, Body::Sample(_)));
            r.records[..3].sort_by_key(|record| record.time);
            r.events.iter_mut().for_each(|event| event.sample_type &= !field::TIME);
        }
        let row = |(function, (samples, period)): (usize, &(u64, u64))| {
            vec![format!("[.] app_{function}"), samples.to_string(), period.to_string()]
        };
        let wanted: Vec<_> = wanted.iter().flat_map(|rows| rows.iter().enumerate().map(row)).collect();
        for (shape, chunk) in [(Shape::File, "1"), (Shape::File, "100000"), (Shape::Directory(3), "700")] {
            let flags = ["--chunk-bytes", chunk, "--no-children", "-g", "none", "-t", "\t", "-F", "sym,sample,period"];
            assert_eq!(
                cells(&stdout(folder.run("report", &r, shape).args(flags))),
                wanted,
                "seed {seed}, {shape:?}, {chunk}"
            );
        }
    }
}

#[test]
fn deferred_chains_find_their_samples_wherever_they_lie() {
    let (folder, mut r) = started(vec![Event {
        flags: Event::SAMPLE_ID_ALL | Event::DEFER_CALLCHAIN,
        ..Event::new("cycles", field::USUAL)
    }]);
    let sample = |r: &mut Recording, cookie| {
        r.sample_with(MAIN, KERNEL, |sample| sample.callchain = vec![marker::KERNEL, KERNEL, marker::DEFERRED, cookie]);
    };
    // One chain for two samples, then one that arrives on another CPU after a rename, and one that never does.
    [1, 1].into_iter().for_each(|cookie| sample(&mut r, cookie));
    r.add(MAIN, Body::Deferred { cookie: 1, callchain: vec![AT + FUNCTION, AT + 8] });
    sample(&mut r, 2);
    r.rename(MAIN, "later").on(1).add(MAIN, Body::Deferred { cookie: 2, callchain: vec![AT + 2 * FUNCTION] });
    sample(&mut r, 3);
    for compression in [Compression::None, Compression::Padded] {
        for (shape, chunk) in [(Shape::File, "1"), (Shape::File, "100000"), (Shape::Directory(2), "200")] {
            let mut script = folder.run("script", &Recording { compression, ..r.clone() }, shape);
            let text = stdout(script.args(["--chunk-bytes", chunk, "-F", "comm,ip,sym"]));
            let words: Vec<_> = text.split_whitespace().filter(|word| word.starts_with(['a', 'l', '['])).collect();
            assert_eq!(
                words.join(" "),
                "app [unknown] app_1 app_0 app [unknown] app_1 app_0 app [unknown] app_2 later [unknown]"
            );
        }
    }
}

#[test]
fn script_is_in_time_order_however_the_records_lie() {
    let folder = Folder::new();
    machine::write_objects(folder.path());
    for seed in seeds(8) {
        let mut recording = machine::generate(seed, 2500);
        // Equal times go by file and offset, which the other layouts change.
        recording
            .records
            .dedup_by_key(|record| Some(record.time).filter(|&time| time > 0).ok_or(std::ptr::from_ref(record)));
        let flags = ["--ns", "--show-task-events", "--show-mmap-events"];
        let wanted = stdout(folder.run("script", &recording, Shape::File).args(flags).args(["-j", "1"]));
        let times: Vec<_> = wanted
            .lines()
            .filter_map(|line| line.split_once("] ")?.1.split_once(':')?.0.trim().parse::<f64>().ok())
            .collect();
        assert!(times.len() == recording.records.len() && times.is_sorted());

        machine::disorder(&mut recording.records, seed);
        recording.compression = [Compression::None, Compression::Padded][seed as usize / 4 % 2];
        for (shape, jobs, chunk) in [(Shape::File, "2", "150"), (Shape::Directory(5), "5", "900")] {
            let got =
                stdout(folder.run("script", &recording, shape).args(flags).args(["-j", jobs, "--chunk-bytes", chunk]));
            assert!(got == wanted, "seed {seed}, {shape:?}");
        }
    }
}

#[test]
fn the_last_switch_of_a_reaped_task_has_its_name() {
    let format = "name: sched_switch\nID: 7\nformat:\n\tfield:char prev_comm[16];\toffset:8;\tsize:16;\tsigned:0;\n\
        \tfield:pid_t prev_pid;\toffset:24;\tsize:4;\tsigned:1;\n\nprint fmt: \"%s:%d leaves\", REC->prev_comm, REC->prev_pid\n";
    let sized = |text: &str| [&(text.len() as u64).to_le_bytes()[..], text.as_bytes()].concat();
    let parts: [&[u8]; 7] = [
        b"\x17\x08\x44tracing0.5\0\0\x08\0\x10\0\0header_page\0",
        &sized(""),
        b"header_event\0",
        &sized(""),
        b"\0\0\0\0\x01\0\0\0sched\0\x01\0\0\0",
        &sized(format),
        &[0; 8],
    ];
    let (folder, mut r) = started(vec![Event {
        kind: 2,
        config: 7,
        ..Event::new("sched:sched_switch", (field::USUAL | field::RAW) & !field::CALLCHAIN)
    }]);
    r.features.push((1, parts.concat()));
    let raw = |pid: u32| [&[0; 8][..], b"app\0\0\0\0\0\0\0\0\0\0\0\0\0", &pid.to_le_bytes()].concat();
    r.exit(MAIN).sample_with(MAIN, KERNEL, |sample| sample.raw = raw(100));
    // The second is recorded from inside a pid namespace, where the task has another id than the tracepoint gives.
    r.sample_with((u32::MAX, u32::MAX), KERNEL, |sample| sample.raw = raw(5100));
    r.wait_ms(500).on(1).sample_with((u32::MAX, u32::MAX), KERNEL, |sample| sample.raw = raw(100));
    let text = stdout(folder.run("script", &r, Shape::File).args(["-F", "comm,tid,trace"]));
    let lines: Vec<_> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(lines, ["app 100 app:100 leaves", "app 100 app:5100 leaves", "app 100 app:100 leaves"]);
    let report = stdout(folder.run("report", &r, Shape::File).args(["-t", "\t"]));
    assert_eq!(cells(&report), [["66.67%", "app:100 leaves"], ["33.33%", "app:5100 leaves"]]);
}
