//! Random machines, dealt over any number of files, must give the rows of the naive resolver.

use std::collections::BTreeMap;

use fastreport_testkit::recording::{Compression, Recording, Shape};
use fastreport_testkit::records::{Body, Event, field, marker};
use fastreport_testkit::{Dice, machine, naive};

use crate::support::{Folder, cells, stdout};

/// Set `FASTREPORT_SEEDS` to try more.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("FASTREPORT_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

#[test]
fn the_engine_equals_the_naive_resolver() {
    let folder = Folder::new();
    machine::write_objects(folder.path());
    for seed in seeds(48) {
        let (mut dice, mut recording) = (Dice(seed), machine::generate(seed, 600));
        if seed % 3 == 0 {
            machine::prolong(&mut recording, seed);
        }
        let wanted = naive::resolve(&recording.records);
        assert!(wanted.len() > 20);
        machine::disorder(&mut recording.records, seed);
        recording.big_endian = dice.below(4) == 0;
        recording.compression =
            [Compression::None, Compression::None, Compression::Padded, Compression::Unpadded][dice.below(4) as usize];
        let shape =
            [Shape::File, Shape::Pipe, Shape::Directory(1 + dice.below(7) as u32)][dice.below(4).min(2) as usize];

        let total: u64 = wanted.values().map(|sums| sums.1).sum();
        let share = |period: u64| format!("{:.2}%", 100.0 * period as f64 / total as f64);
        let row = |((comm, dso, sym), (samples, period, children)): (naive::Key, naive::Sums)| {
            (format!("{comm} {dso} {sym}"), format!("{} {samples} {period}", share(children)))
        };
        let wanted: BTreeMap<_, _> = wanted.into_iter().map(row).collect();

        let mut outputs = Vec::new();
        for (jobs, chunk) in [(1, 1 << 20), (2, 1), (3, 200), (8, 1 + dice.below(3000))] {
            let mut command = folder.run("report", &recording, shape);
            command.args(["-j", &jobs.to_string(), "--chunk-bytes", &chunk.to_string()]);
            outputs.push(stdout(command.args([
                "-t",
                "\t",
                "-F",
                "overhead_children,sample,period,comm,dso,sym",
                "-g",
                "graph,1",
            ])));
        }
        assert!(
            outputs.iter().all(|output| *output == outputs[0]),
            "seed {seed}: the output depends on threads or chunks"
        );
        let rows = cells(&outputs[0]).into_iter().filter(|row| row.len() == 6);
        let got: BTreeMap<_, _> = rows.map(|row| (row[3..].join(" "), row[..3].join(" "))).collect();
        let differing: Vec<_> =
            wanted.keys().chain(got.keys()).filter(|key| wanted.get(*key) != got.get(*key)).take(4).collect();
        let shown: Vec<_> = differing.iter().map(|&key| (key, wanted.get(key), got.get(key))).collect();
        assert!(shown.is_empty(), "seed {seed}, {shape:?}: (row, wanted, got): {shown:#?}");
    }
}

/// A task's consecutive samples take a quicker path, but never where each record is a chunk of its own.
#[test]
fn batches_give_what_single_samples_give() {
    const JOBS: [&str; 9] = [
        "report -n -g graph,1 --sort pid,cpu,dso,sym",
        "report -n -g graph,0.5,callee --no-children --max-stack 3",
        "report -g folded,0 --sort sym --showcpuutilization",
        "report --format json --time 10%-30%,50%-90% --split-by comm",
        "report -g none --sort comm,time,sym --comms cc,make,init",
        "report --format folded",
        "report --format folded --max-stack 2 -U",
        "report --format firefox",
        "script --ns",
    ];
    let folder = Folder::new();
    machine::write_objects(folder.path());
    for seed in seeds(10) {
        let (mut dice, mut recording) = (Dice(seed), machine::generate(seed, 400));
        machine::prolong(&mut recording, seed);
        let optional =
            [0, field::PERIOD, field::CALLCHAIN, field::ID | field::STREAM_ID, field::IDENTIFIER | field::ID];
        let fields = field::USUAL ^ optional[seed as usize % optional.len()];
        recording.events = vec![Event::new("cpu-clock", fields), Event::new("task-clock", fields)];
        recording.events.truncate(1 + dice.below(2) as usize);
        for record in &mut recording.records {
            let Body::Sample(sample) = &mut record.body else { continue };
            let at = dice.below(sample.callchain.len() as u64) as usize;
            match dice.below(40) {
                0 => {
                    sample.callchain[at] = [marker::USER, marker::KERNEL, u64::MAX, 0, 1 << 60][dice.below(5) as usize]
                }
                1 => sample.callchain.truncate(at),
                2 => sample.ip += 0x400,
                3 => sample.event = recording.events.len() - 1,
                4 => sample.mode = 5,
                5 => record.cpu = 0,
                6 => record.time = 0,
                _ => {}
            }
        }
        for job in JOBS {
            let (command, flags) = job.split_once(' ').unwrap();
            let [together, apart] = ["--chunk-bytes=1000000", "--chunk-bytes=1"].map(|chunk| {
                let output =
                    folder.run(command, &recording, Shape::File).args(flags.split(' ')).arg(chunk).output().unwrap();
                assert!(output.status.success() && output.stdout.len() > 200, "seed {seed}, {job}: {output:?}");
                (output.stdout, output.stderr)
            });
            assert!(together == apart, "seed {seed}: {job}");
        }
    }
}

#[test]
fn sums_too_large_to_hold_saturate_however_the_work_is_cut() {
    let (folder, mut recording) = (Folder::with_objects(&["/bin/sh"]), Recording::default());
    recording.exec(100, "sh").mmap(100, 0x40_0000, 0x4000, "/bin/sh");
    // Short stacks and long ones are counted apart, and either kind is too much by itself.
    for callers in [[1; 32], [5; 32], [1; 32]].concat() {
        recording.sample_with((100, 100), 0x40_0010, |sample| {
            sample.period = 1 << 60;
            sample.callchain = [vec![marker::USER, 0x40_0010], vec![0x40_0410; callers]].concat();
        });
    }
    for flags in [["-j1", "--chunk-bytes=100000"], ["-j1", "--chunk-bytes=500"], ["-j3", "--chunk-bytes=1"]] {
        let mut report = folder.run("report", &recording, Shape::File);
        let rows = cells(&stdout(report.args(flags).args(["-g", "none", "-t", "\t", "-s", "sym"])));
        assert_eq!(rows, [["100.00%", "100.00%", "[.] sh_0"], ["100.00%", "0.00%", "[.] sh_1"]], "{flags:?}");
    }
}
