//! What other readers make of a copy.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;
use std::process::Command;

use fastreport_testkit::elf::FUNCTION;
use fastreport_testkit::machine;
use fastreport_testkit::recording::{Compression, Recording, Shape};
use fastreport_testkit::records::{Body, field, marker};
use linux_perf_data::linux_perf_event_reader::EventRecord;
use linux_perf_data::{PerfFileReader, PerfFileRecord};

use super::{AT, FORMS, LIB, MAIN, SIZE, assert_same, folder, machine_folder, ours, rewrite, shell};
use crate::property::seeds;
use crate::support::{Folder, counts, expect, perf, stderr, stdout};

pub(super) fn theirs(folder: &Folder, command: &str, path: &Path) -> Option<Command> {
    let mut run = perf()?;
    run.args([command, "-f", "-i"]).arg(path).arg("--symfs").arg(folder.path());
    Some(run)
}

/// perf cuts command names short unless it is given a width.
pub(super) fn their_rows(folder: &Folder, path: &Path) -> Option<BTreeMap<String, u64>> {
    Some(counts(theirs(folder, "report", path)?.args(["-w", "0,64,0,0"]), "comm,dso,sym"))
}

/// The words of each sample that `script` prints, without the call chain.
fn lines(script: &mut Command) -> String {
    let text = stdout(script.args(["-G", "--ns", "-F", "comm,pid,tid,time,ip,sym"]));
    let mut lines: Vec<_> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    lines.sort();
    lines.join("\n")
}

#[test]
fn perf_gets_our_results_from_a_copy_of_a_random_machine() {
    let (folder, mut wrong_at_first) = (machine_folder(), 0);
    for seed in seeds(9) {
        let mut recording = machine::generate(seed, 500);
        // Between files perf breaks ties by chance.
        let is_split = seed % 3 > 0;
        recording.records.dedup_by(|next, record| is_split && next.time == record.time && next.time > 0);
        // A process whose FORK was lost is given the mappings of an earlier one of its pid, which perf has dropped.
        let mut announced = BTreeMap::from([MAIN]);
        recording.records.retain(|record| {
            let is_announced = |(pid, tid)| announced.get(&tid) == Some(&pid);
            match record.body {
                Body::Fork { parent, .. } if is_announced(parent) => _ = announced.insert(record.tid, record.pid),
                Body::Fork { .. } => {
                    announced.remove(&record.tid);
                    return false;
                }
                _ => return is_announced((record.pid, record.tid)) && is_announced((record.pid, record.pid)),
            }
            true
        });
        machine::disorder(&mut recording.records, seed);
        let input = recording.write(folder.path(), Shape::Directory(3));
        let copy = rewrite(&folder, &input, FORMS[seed as usize % 3]);
        let wanted = counts(&mut ours(&folder, "report", &input), "comm,dso,sym");
        let Some(got) = their_rows(&folder, &copy) else { return };
        let differing: Vec<_> =
            wanted.keys().chain(got.keys()).filter(|key| wanted.get(*key) != got.get(*key)).collect();
        assert!(differing.is_empty(), "seed {seed}: {differing:#?}");
        let script = lines(&mut theirs(&folder, "script", &copy).unwrap());
        assert_same(&lines(&mut ours(&folder, "script", &input)), &script, &format!("seed {seed}"));
        wrong_at_first += usize::from(their_rows(&folder, &input) != Some(wanted));
    }
    assert!(wrong_at_first > 0);
}

#[test]
fn perf_gets_what_each_rule_recovered() {
    let (folder, mut r) = (folder(), shell());
    // Generated code under later anonymous memory, and a mapping that is stamped late.
    r.mmap(100, LIB, FUNCTION, "/jit/jitted-100-1.so").mmap(100, LIB - 0x1000, 0x2000, "//anon").sample(MAIN, LIB);
    r.sample(MAIN, LIB + SIZE).mmap(100, LIB + SIZE, SIZE, "/lib/new.so");
    // Text that was moved, and code in a memfd.
    r.mmap(100, AT, SIZE, "//anon").sample(MAIN, AT + FUNCTION);
    r.mmap(100, LIB + 4 * SIZE, SIZE, "/memfd:code (deleted)").sample(MAIN, LIB + 4 * SIZE);
    fs::create_dir(folder.path().join("tmp")).unwrap();
    fs::write(folder.path().join("tmp/perf-100.map"), format!("{:x} 100 compiled\n", LIB + 4 * SIZE)).unwrap();
    // An address of the program from before an exec, and a task that was already reaped.
    r.fork((200, 200), MAIN).exec(200, "ls").mmap(200, AT, SIZE, "/bin/ls").sample((200, 200), LIB + SIZE);
    r.exit((200, 200)).sample((u32::MAX, u32::MAX), AT);
    // A process whose FORK was lost, and whose pid was a thread's.
    r.fork((100, 300), MAIN).exit((100, 300)).exec(300, "lost").sample((300, 300), AT);
    let input = r.write(folder.path(), Shape::Directory(2));
    let wanted = expect(&[
        ("lost [unknown]", 1),
        ("sh jitted-100-1.so", 1),
        ("sh new.so", 1),
        ("sh sh", 1),
        ("sh [JIT] tid 100", 1),
        ("ls [unknown]", 1),
        ("ls ls", 1),
    ]);
    assert_eq!(counts(&mut ours(&folder, "report", &input), "comm,dso"), wanted);
    for flags in FORMS {
        let Some(mut report) = theirs(&folder, "report", &rewrite(&folder, &input, flags)) else { return };
        assert_eq!(counts(&mut report, "comm,dso"), wanted, "{flags:?}");
    }
}

/// The writer skips samples that are like the one before.
#[test]
fn perf_gets_samples_whose_like_came_before_a_record_that_misleads_it() {
    let (folder, mut r) = (folder(), shell());
    let thread = (100, 101);
    r.fork(thread, MAIN).rename(thread, "worker").fork((200, 200), MAIN);
    let rounds = |r: &mut Recording, address| {
        (0..3).for_each(|_| _ = r.sample(thread, address).sample(MAIN, address).sample((200, 200), address));
    };
    rounds(&mut r, AT);
    rounds(r.exit(thread), AT);
    rounds(r.exit((200, 200)), AT);
    // The hint for the kernel's sample must be covered for the next, which lies in nothing.
    r.exec(100, "ls").sample_with(MAIN, u64::MAX << 20, |it| it.callchain = vec![marker::USER, AT]);
    r.sample(MAIN, 0x10).sample(MAIN, AT);
    let input = r.write(folder.path(), Shape::Directory(2));
    for flags in FORMS {
        let Some(mut script) = theirs(&folder, "script", &rewrite(&folder, &input, flags)) else { return };
        assert_same(&lines(&mut ours(&folder, "script", &input)), &lines(&mut script), &format!("{flags:?}"));
    }
}

#[test]
fn perf_gets_the_callers_from_before_an_exec() {
    const KERNEL: u64 = 0xffff_ffff_8100_0000;
    let (folder, mut r) = (folder(), shell());
    r.exec(100, "ls")
        .sample_with(MAIN, KERNEL, |it| it.callchain = vec![marker::KERNEL, KERNEL, marker::USER, AT + FUNCTION]);
    let copy = rewrite(&folder, &r.write(folder.path(), Shape::File), &[]);
    let Some(mut script) = theirs(&folder, "script", &copy) else { return };
    assert!(stdout(&mut script).contains("sh_1"));
}

#[test]
fn rounds_are_correct_and_perf_6_1_can_open_a_later_perfs_file() {
    let (folder, mut r) = (folder(), shell());
    (0..40_000).for_each(|step| _ = r.on(step % 4).sample(MAIN, AT));
    r.add(MAIN, Body::Other { kind: 84, misc: 0, words: vec![0; 4] }).records.reverse();
    (r.attr_size, r.compression) = (144, Compression::Padded);
    let copy = rewrite(&folder, &r.write(folder.path(), Shape::Directory(4)), &[]);
    let stats = stdout(ours(&folder, "report", &copy).arg("--stats"));
    assert!(stats.contains("FINISHED_ROUND") && !stats.contains("BPF_METADATA"), "{stats}");
    assert_eq!(fs::read(&copy).unwrap()[16..24], (128u64 + 16).to_le_bytes());
    let Some(mut report) = theirs(&folder, "report", &copy) else { return };
    let output = report.args(["--stdio", "-n"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains(" 40000 "));
    assert!(!stderr(&output).contains("order"), "{}", stderr(&output));
}

/// This is the library that samply reads recordings with. It cannot read a directory, and it needs times.
#[test]
fn a_second_reader_finds_every_sample_in_order() {
    let folder = machine_folder();
    for (seed, without) in [(1, 0), (2, field::TIME)] {
        let mut recording = machine::generate(seed, 3000);
        recording.events[0].sample_type &= !without;
        let periods = recording
            .records
            .iter()
            .filter_map(|it| if let Body::Sample(it) = &it.body { Some(it.period) } else { None });
        let mut wanted: Vec<_> = periods.collect();
        let copy = rewrite(&folder, &recording.write(folder.path(), Shape::Directory(5)), &[]);

        let PerfFileReader { mut perf_file, mut record_iter } =
            PerfFileReader::parse_file(BufReader::new(File::open(copy).unwrap())).unwrap();
        let (mut times, mut got) = (Vec::new(), Vec::new());
        while let Some(record) = record_iter.next_record(&mut perf_file).unwrap() {
            if let PerfFileRecord::EventRecord { record, .. } = record
                && let EventRecord::Sample(sample) = record.parse().unwrap()
            {
                times.push(sample.timestamp.unwrap());
                got.push(sample.period.unwrap());
            }
        }
        [&mut wanted, &mut got].into_iter().for_each(|periods| periods.sort_unstable());
        assert!(wanted == got && times[0] > 0 && times.is_sorted());
        assert_eq!(perf_file.event_attributes()[0].name(), Some("cpu-clock"));
    }
}
