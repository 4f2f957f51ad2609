//! The attribution rules, on made-up recordings whose right rows are known by construction.

use fastreport_testkit::elf::FUNCTION;
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::{Body, Event, field, marker};

use crate::support::{Folder, cells, counts, expect, stdout};

const AT: u64 = 0x5500_0000_1000;
const LIB: u64 = 0x7f00_0000_1000;
const SIZE: u64 = 16 * FUNCTION;
const KERNEL: u64 = 0xffff_ffff_8100_0000;
const MAIN: (u32, u32) = (100, 100);
const SHAPES: [Shape; 3] = [Shape::File, Shape::Pipe, Shape::Directory(4)];

fn folder() -> Folder {
    Folder::with_objects(&["/bin/sh", "/bin/ls", "/lib/old.so", "/lib/new.so", "/jit/jitted-100-1.so"])
}

/// A shell that has just started.
fn shell() -> Recording {
    let mut recording = Recording::default();
    recording.exec(100, "sh").mmap(100, AT, SIZE, "/bin/sh");
    recording
}

#[track_caller]
fn check_as(shapes: &[Shape], recording: &Recording, rows: &[(&str, u64)]) {
    for &shape in shapes {
        assert_eq!(counts(&mut folder().run("report", recording, shape), "comm,sym"), expect(rows), "{shape:?}");
    }
}

#[track_caller]
fn check(recording: &Recording, rows: &[(&str, u64)]) {
    check_as(&SHAPES, recording, rows);
}

/// The rows that a recording's frames make.
fn callers(recording: &Recording) -> Vec<String> {
    let report = stdout(folder().run("report", recording, Shape::File).args(["-g", "none", "-t", "\t", "-F", "sym"]));
    cells(&report).concat()
}

#[test]
fn anonymous_memory_does_not_hide_jitted_code() {
    let mut r = shell();
    r.mmap(100, LIB, FUNCTION, "/jit/jitted-100-1.so").on(1).mmap(100, LIB - 0x1000, 0x10000, "//anon");
    r.on(2).sample(MAIN, LIB + 8).sample(MAIN, LIB + FUNCTION);
    check(&r, &[("sh [.] jitted_100_1_0", 1), ("sh [.] 0x00007f0000001400", 1)]);
}

#[test]
fn exec_forgets_old_maps() {
    let mut r = shell();
    r.mmap(100, LIB, SIZE, "/lib/old.so").sample(MAIN, LIB).on(1).exec(100, "ls").mmap(100, AT, SIZE, "/bin/ls");
    r.on(2).sample(MAIN, AT).sample(MAIN, LIB);
    check(&r, &[("sh [.] old_0", 1), ("ls [.] ls_0", 1), ("ls [.] 0x00007f0000001000", 1)]);
}

#[test]
fn exec_from_a_second_thread_follows_the_leaders_exit() {
    let mut r = shell();
    r.fork((100, 101), MAIN).on(1).sample((100, 101), AT).on(0).exit(MAIN).on(1).exec(100, "ls");
    r.mmap(100, AT, SIZE, "/bin/ls").on(2).sample(MAIN, AT);
    check(&r, &[("sh [.] sh_0", 1), ("ls [.] ls_0", 1)]);
}

#[test]
fn the_kernel_sees_the_old_program_for_a_while_after_exec() {
    let in_exec = |pause| {
        let mut r = shell();
        r.exec(100, "ls").wait_ms(pause);
        r.sample_with(MAIN, KERNEL, |sample| {
            sample.callchain = vec![marker::KERNEL, KERNEL, marker::USER, AT + FUNCTION]
        });
        callers(&r).contains(&"[.] sh_1".to_owned())
    };
    assert_eq!((in_exec(99), in_exec(101)), (true, false));
}

#[test]
fn files_may_run_backwards() {
    let mut r = shell();
    r.mmap(100, LIB, SIZE, "/lib/old.so").sample(MAIN, LIB).on(1).rename(MAIN, "renamed");
    r.mmap(100, LIB, SIZE, "/lib/new.so").sample(MAIN, LIB).records.reverse();
    check(&r, &[("sh [.] old_0", 1), ("renamed [.] new_0", 1)]);
}

#[test]
fn a_fork_keeps_the_parent_as_it_was() {
    let mut r = shell();
    r.mmap(100, LIB, SIZE, "/lib/old.so").fork((200, 200), MAIN).on(1).rename(MAIN, "renamed");
    r.mmap(100, LIB, SIZE, "/lib/new.so").on(2).sample((200, 200), LIB).sample(MAIN, LIB);
    check(&r, &[("sh [.] old_0", 1), ("renamed [.] new_0", 1)]);
}

#[test]
fn samples_without_time_take_that_of_the_record_before() {
    for none in [0, u64::MAX] {
        let mut r = shell();
        r.at(none)
            .sample(MAIN, AT)
            .at(2_000_000_000)
            .exec(100, "ls")
            .mmap(100, AT, SIZE, "/bin/ls")
            .at(none)
            .sample(MAIN, AT);
        check(&r, &[("sh [.] sh_0", 1), ("ls [.] ls_0", 1)]);
        let in_small_chunks = counts(folder().run("report", &r, Shape::File).args(["--chunk-bytes", "1"]), "sym");
        assert_eq!(in_small_chunks, expect(&[("[.] sh_0", 1), ("[.] ls_0", 1)]));
    }
}

#[test]
fn threads_outlive_their_leader() {
    let mut r = shell();
    r.fork((100, 101), MAIN).rename((100, 101), "worker").exit(MAIN).wait_ms(500).on(1);
    r.add((100, 101), Body::Mmap { start: LIB, length: SIZE, offset: 0x1000, path: "/lib/new.so".into() });
    r.on(2).sample((100, 101), AT).sample((100, 101), LIB);
    check(&r, &[("worker [.] sh_0", 1), ("worker [.] new_0", 1)]);
}

#[test]
fn a_mapping_appended_after_all_rounds_counts_from_its_own_time() {
    let mut r = shell();
    for _ in 0..3 {
        r.wait_ms(100).sample(MAIN, LIB).add(MAIN, Body::FinishedRound);
    }
    r.on(3).at(1_150_000_000).mmap(100, LIB, SIZE, "/lib/new.so");
    check(&r, &[("sh [.] 0x00007f0000001000", 1), ("sh [.] new_0", 2)]);
}

#[test]
fn a_mapping_splits_an_older_one() {
    let mut r = shell();
    r.mmap(100, LIB, SIZE, "/lib/old.so").sample(MAIN, LIB + 4 * FUNCTION).mmap(
        100,
        LIB + 4 * FUNCTION,
        FUNCTION,
        "/lib/new.so",
    );
    (3..6).for_each(|function| _ = r.on(1).sample(MAIN, LIB + function * FUNCTION));
    check(&r, &[("sh [.] old_3", 1), ("sh [.] old_4", 1), ("sh [.] new_0", 1), ("sh [.] old_5", 1)]);
}

#[test]
fn a_mapping_stamped_just_after_a_sample_serves_it_but_not_across_exec() {
    let mut r = shell();
    r.sample(MAIN, LIB).wait_ms(5).sample(MAIN, LIB + FUNCTION).wait_ms(6).on(1).mmap(100, LIB, SIZE, "/lib/new.so");
    r.sample(MAIN, LIB + SIZE).exec(100, "ls").mmap(100, LIB + SIZE, SIZE, "/lib/old.so");
    check(&r, &[("sh [.] 0x00007f0000001000", 1), ("sh [.] new_1", 1), ("sh [.] 0x00007f0000005000", 1)]);
}

#[test]
fn without_timestamps_the_order_of_the_file_counts() {
    let mut r = shell();
    r.sample(MAIN, AT).exec(100, "ls").mmap(100, AT, SIZE, "/bin/ls").sample(MAIN, AT).sample(MAIN, AT);
    for (fields, flags) in [(field::IP | field::TID, Event::SAMPLE_ID_ALL), (field::IP | field::TID | field::TIME, 0)] {
        r.events = vec![Event { flags, ..Event::new("cycles", fields) }];
        check(&r, &[("sh [.] sh_0", 1), ("ls [.] ls_0", 2)]);
    }
}

#[test]
fn in_a_directory_without_timestamps_the_order_of_the_files_does_not() {
    let mut r = shell();
    r.events = vec![Event::new("cycles", field::IP | field::TID)];
    r.on(3).fork((200, 200), MAIN).on(2).exec(200, "ls").mmap(200, AT, SIZE, "/bin/ls");
    (0..4).for_each(|cpu| _ = r.on(cpu).sample((200, 200), AT).sample(MAIN, AT));
    check_as(&[Shape::Directory(4)], &r, &[("sh [.] sh_0", 4), ("ls [.] ls_0", 4)]);
}

#[test]
fn a_task_keeps_its_name_and_maps_after_exit() {
    let mut r = shell();
    r.exit(MAIN).wait_ms(1000).on(1).sample(MAIN, AT);
    check(&r, &[("sh [.] sh_0", 1)]);
}

#[test]
fn a_reaped_task_is_the_last_to_exit_on_that_cpu() {
    let reaped = (u32::MAX, u32::MAX);
    let mut r = shell();
    r.fork((200, 200), MAIN).exec(200, "ls").mmap(200, AT, SIZE, "/bin/ls").on(1).exit((200, 200)).on(2).exit(MAIN);
    r.on(1).sample(reaped, AT).on(2).sample(reaped, AT).on(3).sample(reaped, AT).wait_ms(11).on(1).sample(reaped, AT);
    let rows = [("ls [.] ls_0", 1), ("sh [.] sh_0", 1), (":-1 [.] 0x0000550000001000", 2)];
    check(&r, &rows);
    r.events[0].sample_type &= !field::CPU;
    check_as(&[Shape::Directory(4)], &r, &rows);
}

#[test]
fn a_reused_id_is_a_new_task() {
    let mut r = shell();
    r.fork((200, 200), MAIN)
        .on(1)
        .exec(200, "ls")
        .mmap(200, AT, SIZE, "/bin/ls")
        .sample((200, 200), AT)
        .exit((200, 200));
    r.on(2).fork((200, 200), MAIN).on(3).sample((200, 200), AT).sample((300, 200), AT);
    check(&r, &[("ls [.] ls_0", 1), ("sh [.] sh_0", 1), (":200 [.] 0x0000550000001000", 1)]);
    let threads = counts(&mut folder().run("report", &r, Shape::File), "pid");
    assert_eq!(threads, expect(&[("200:ls", 1), ("200:sh", 1), ("200::200", 1)]));
}

#[test]
fn a_call_that_ends_a_function_belongs_to_that_function() {
    let mut r = shell();
    r.sample_with(MAIN, AT + 5 * FUNCTION, |sample| {
        sample.callchain = vec![marker::USER, AT + 5 * FUNCTION, AT + 2 * FUNCTION]
    });
    assert_eq!(callers(&r), ["[.] sh_1", "[.] sh_5"]);
}

#[test]
fn kernel_symbols_come_and_go() {
    let program = |name: &str, removed| Body::Ksymbol { start: KERNEL, length: 64, name: name.into(), removed };
    let mut r = shell();
    r.add(MAIN, program("bpf_prog_a", false))
        .sample(MAIN, KERNEL)
        .add(MAIN, program("bpf_prog_a", true))
        .sample(MAIN, KERNEL);
    r.wait_ms(20).add(MAIN, program("bpf_prog_b", false)).sample(MAIN, KERNEL + 8);
    check(&r, &[("sh [k] bpf_prog_a", 1), ("sh [k] 0xffffffff81000000", 1), ("sh [k] bpf_prog_b", 1)]);
}

#[test]
fn kallsyms_names_the_kernel_and_its_modules_after_a_shift() {
    let (folder, mut r, module) = (folder(), shell(), 0xffff_ffff_c000_0000);
    let map = |start, offset, path: &str| Body::Mmap { start, length: 0x4000, offset, path: path.into() };
    r.at(0).add((u32::MAX, 0), map(KERNEL + 0x20_0000, KERNEL + 0x20_0000, "[kernel.kallsyms]_text"));
    r.add((u32::MAX, 0), map(module, 0, "/lib/modules/6.1/kernel/fs/some-fs.ko.xz"));
    r.at(2_000_000_000).sample(MAIN, KERNEL + 0x20_0110).sample((0, 0), module + 0x10);
    let kallsyms = folder.path().join("kallsyms");
    let text = "ffffffff81200000 T _text\nffffffff81200100 T schedule\nffffffff81200200 T _etext\nffffffffc0000000 t fs_read\t[some_fs]\n";
    std::fs::write(&kallsyms, text).unwrap();
    let rows = counts(folder.run("report", &r, Shape::File).arg("--kallsyms").arg(&kallsyms), "comm,dso,sym");
    assert_eq!(rows, expect(&[("sh [kernel.kallsyms] [k] schedule", 1), ("swapper [some_fs] [k] fs_read", 1)]));

    std::fs::write(&kallsyms, text.replace("ffffffff812", "ffffffff810")).unwrap();
    let rows = counts(folder.run("report", &r, Shape::File).arg("--kallsyms").arg(&kallsyms), "sym");
    assert_eq!(rows.get("[k] schedule"), Some(&1));
}

#[test]
fn a_caller_changes_its_name_when_a_mapping_covers_it_but_not_before() {
    const STEPS: u64 = 300;
    let folder = Folder::with_objects(&["/bin/app", "/lib/new", "/lib/over"]);
    let mut recording = Recording::default();
    recording.exec(100, "app").mmap(100, 0x40_0000, 0x4000, "/bin/app").mmap(100, 0x50_0000, 0x4000, "/bin/app");
    for step in 0..STEPS {
        // Most steps only add to the address space.
        match step {
            100 => recording.mmap(100, 0x60_0000, 0x4000, "/lib/new"),
            250 => recording.mmap(100, 0x50_0000, 0x4000, "/lib/over"),
            _ => recording.mmap(100, 0x100_0000 + 0x4000 * step, 0x4000, "/bin/app"),
        };
        recording.sample_with((100, 100), 0x40_0010, |sample| {
            sample.callchain = vec![marker::USER, 0x40_0010, 0x50_0410, 0x60_0410];
        });
        recording.wait_ms(50);
    }
    let mut report = folder.run("report", &recording, Shape::File);
    let rows = cells(&stdout(report.args(["-j1", "-g", "none", "-t", "\t", "-s", "sym"])));
    let expected = [
        ["100.00%", "100.00%", "[.] app_0"],
        ["83.33%", "0.00%", "[.] app_1"],
        ["66.67%", "0.00%", "[.] new_1"],
        ["33.33%", "0.00%", "[.] 0x0000000000600410"],
        ["16.67%", "0.00%", "[.] over_1"],
    ];
    assert_eq!(rows, expected);
}
