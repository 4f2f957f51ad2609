//! Several inputs, and saved profiles as inputs.
#![cfg(feature = "parquet")]

use std::collections::BTreeMap;
use std::fs;

use fastreport_testkit::machine;
use fastreport_testkit::recording::Shape;

use crate::export::{awkward, fails, json_of, periods, run_in};
use crate::support::{Folder, cells, fastreport, perf, stdout};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/profile-v1.parquet");

/// Recordings `0.data` to `2.data` of two hosts.
fn fleet() -> Folder {
    let folder = Folder::new();
    machine::write_objects(folder.path());
    for seed in 0..3 {
        let mut recording = machine::generate(seed, 600);
        recording.hostname = format!("host{}", seed / 2);
        fs::rename(recording.write(folder.path(), Shape::File), folder.path().join(format!("{seed}.data"))).unwrap();
    }
    folder
}

#[test]
fn a_saved_profile_reports_as_its_recording_does() {
    let (folder, elsewhere) = (awkward(), Folder::new());
    stdout(run_in(&folder, "perf.data").arg("-o").arg(elsewhere.path().join("a.parquet")));
    for flags in [
        "--stdio",
        "--no-children -n --sort pid,tgid,cpu,sym",
        "--hierarchy --sort host,recording,comm,dso",
        "--comms app --cpu 1 -g folded",
        "--focus script --split-by comm",
        "--parent ^main$",
        "--format json",
        "--format folded",
    ] {
        let saved = stdout(&mut run_in(&elsewhere, &format!("a.parquet {flags}")));
        assert_eq!(saved, stdout(&mut run_in(&folder, flags)), "{flags}");
    }
}

#[test]
fn merging_depends_on_neither_order_nor_grouping() {
    let folder = fleet();
    for words in [
        "0.data 1.data 2.data -o direct.parquet",
        "0.data -o 0.parquet",
        "2.data 1.data -o 12.parquet",
        "12.parquet 0.parquet -o saved.parquet",
        "-i 1.data -i 0.parquet -i 2.data -o mixed.parquet",
        "direct.parquet --ignore no_such_function -o replayed.parquet",
    ] {
        stdout(&mut run_in(&folder, words));
    }
    let read = |name| fs::read(folder.path().join(format!("{name}.parquet"))).unwrap();
    for name in ["saved", "mixed", "replayed"] {
        assert!(read(name) == read("direct"), "{name}");
    }
}

#[test]
fn merged_rows_are_the_sums_of_separate_reports() {
    let folder = fleet();
    stdout(&mut run_in(&folder, "0.data 1.data 2.data -o all.parquet"));
    for keys in ["comm,dso", "host,dso", "recording,pid,cpu", "tgid"] {
        let report = |inputs: &str| periods(&json_of(&mut run_in(&folder, &format!("{inputs} --sort {keys}"))));
        let mut sums = BTreeMap::new();
        for (row, period) in ["0.data", "1.data", "2.data"].into_iter().flat_map(report) {
            *sums.entry(row).or_default() += period;
        }
        assert!(sums.len() > 3);
        assert_eq!(report("0.data 1.data 2.data"), sums, "{keys}");
        assert_eq!(report("all.parquet"), sums, "{keys}");
    }
}

#[test]
fn merged_periods_equal_the_sum_of_perfs_reports() {
    let (folder, mut sums) = (Folder::new(), BTreeMap::new());
    // The program has no PLT stubs and no start-up code without sizes, which perf names in its own way.
    let source = "#include <unistd.h>
        static inline void spin(long n) { for (volatile long i = 0; i < n; i++); }
        __attribute__((noinline)) void a(void) { spin(1e7); } __attribute__((noinline)) void b(void) { spin(2e7); }
        __attribute__((noinline)) int main() { a(); b(); }
        void _start(void) { _exit(main()); }";
    let flags = ["-O1", "-g", "-fno-omit-frame-pointer", "-static", "-nostartfiles"];
    let Some(_) = folder.compile("gcc", "app", source, &flags) else { return };
    for (name, event) in [("1.data", "cpu-clock:u"), ("2.data", "cpu-clock:u"), ("3.data", "task-clock:u")] {
        let (Some(path), Some(mut perf)) = (folder.record(name, &["-g", "-e", event], &["./app"]), perf()) else {
            return;
        };
        perf.arg("report")
            .args("--no-demangle --stdio --no-children -g none --dsos app -t \t -s sym -F period,sym -i".split(' '))
            .arg(path);
        for row in cells(&stdout(&mut perf)) {
            *sums.entry(format!("{event} {}", &row[1][4..])).or_default() += row[0].parse::<u64>().unwrap();
        }
    }
    let ours = |words: &str| {
        let mut command = fastreport();
        command.current_dir(folder.path()).args(words.split(' '));
        command
    };
    assert!(sums.len() >= 4);
    assert_eq!(periods(&json_of(&mut ours("1.data 2.data 3.data --dsos app -s sym"))), sums);
    let inlined = stdout(&mut ours("1.data 2.data 3.data --event cpu-clock:u --format folded -o all.parquet -o -"));
    assert!(inlined.contains(";main;b;spin "), "{inlined}");

    fs::remove_file(folder.path().join("app")).unwrap();
    sums.retain(|row, _| row.starts_with("cpu-clock"));
    assert_eq!(periods(&json_of(&mut ours("all.parquet --dsos app -s sym"))), sums);
    assert_eq!(stdout(&mut ours("all.parquet --ignore no_such_function --format folded")), inlined);
}

#[test]
fn what_a_saved_profile_lacks_is_refused_and_damage_is_named() {
    let folder = awkward();
    stdout(&mut run_in(&folder, "-o a.parquet"));
    fails(&mut run_in(&folder, "a.parquet --sort srcline"), 2, "does not keep what the key `srcline` needs");
    fails(&mut run_in(&folder, "a.parquet --time 1,2"), 1, "keeps no times");
    fails(&mut run_in(&folder, "a.parquet -o a.parquet"), 2, "would overwrite an input");

    let whole = fs::read(folder.path().join("a.parquet")).unwrap();
    let (mut flipped, mut newer) = (whole.clone(), whole.clone());
    flipped[40] ^= 1;
    let version = whole.windows(9).rposition(|text| text == b"/1 crc32=").unwrap() + 1;
    newer[version] = b'2';
    for (bytes, reason) in
        [(&whole[..whole.len() / 2], "cut short"), (&flipped, "damaged"), (&newer, "format version 2")]
    {
        fs::write(folder.path().join("bad.parquet"), bytes).unwrap();
        fails(&mut run_in(&folder, "bad.parquet"), 1, reason);
    }
}

#[test]
fn a_profile_of_version_1_still_loads() {
    let folder = awkward();
    for flags in ["--sort host,recording,pid,cpu,dso,sym --format json", "--format folded"] {
        assert_eq!(stdout(run_in(&folder, flags).arg(FIXTURE)), stdout(&mut run_in(&folder, flags)));
    }
}

/// The recipe of the fixture. Once the format's version has risen, the file must stay as it is.
#[test]
#[ignore = "writes testdata/profile-v1.parquet"]
fn write_the_profile_of_version_1() {
    stdout(run_in(&awkward(), "perf.data").args(["-o", FIXTURE]));
}
