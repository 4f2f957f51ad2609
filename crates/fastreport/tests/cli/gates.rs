//! `fastreport diff` as a gate: it counts runs right, and says when it cannot compare.

use std::fs::{self, File};

use fastreport_testkit::elf::{FUNCTION, write_object};
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::{Body, marker};

use crate::export::{fails, json_of, run_in};
use crate::support::{Folder, stderr, stdout};

const TASK: (u32, u32) = (100, 100);

/// So many samples in the first function of each object, called from the first object's second.
fn run(costs: &[(&str, u64)]) -> Recording {
    let start = |index: u64| 0x5500_0000_1000 + (index << 20);
    let mut recording = Recording::default();
    recording.exec(100, "app");
    (0..).zip(costs).for_each(|(index, (path, _))| _ = recording.mmap(100, start(index), 16 * FUNCTION, path));
    for (index, &(_, samples)) in (0..).zip(costs) {
        let chain = vec![marker::USER, start(index), start(0) + FUNCTION + 8];
        (0..samples).for_each(|_| _ = recording.sample_with(TASK, start(index), |own| own.callchain = chain.clone()));
    }
    recording
}

fn save(folder: &Folder, name: &str, recording: &Recording) {
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::rename(recording.write(folder.path(), Shape::File), path).unwrap();
}

/// Four runs in `old`, and three in `new` that do three times the work. Logs and a bundle lie among them.
fn two_nights() -> Folder {
    let folder = Folder::with_objects(&["/bin/app"]);
    for (night, runs, work) in [("old", 4, 300), ("new", 3, 900)] {
        (0..runs).for_each(|n| save(&folder, &format!("{night}/{n}/perf.data"), &run(&[("/bin/app", work + n)])));
        save(&folder, &format!("{night}/0/perf.data.old"), &run(&[("/bin/app", 5)]));
        fs::write(folder.path().join(night).join("run.log"), "done\n").unwrap();
        let mut bundle = tar::Builder::new(File::create(folder.path().join(night).join("symbols.tar")).unwrap());
        bundle.append_path_with_name(folder.path().join("bin/app"), "bin/app").unwrap();
        bundle.finish().unwrap();
    }
    folder
}

#[test]
fn a_folder_of_runs_may_hold_logs_and_bundles() {
    let folder = two_nights();
    let event = &json_of(&mut run_in(&folder, "diff old new"))["events"][0];
    assert!(event["before_runs"] == 4 && event["after_runs"] == 3 && event["total"]["after"] == 901_000.0, "{event}");
    fails(&mut run_in(&folder, "diff old new --threshold 5"), 3, "app_0 grew");
    fails(&mut run_in(&folder, "diff old bin"), 1, "bin: the folder holds no runs");
    fs::write(folder.path().join("new/3.data"), "").unwrap();
    fails(&mut run_in(&folder, "diff old new"), 1, "new/3.data: not a perf recording");
}

#[test]
#[cfg(feature = "parquet")]
fn batches_compare_as_their_inputs_do_or_are_refused() {
    let folder = two_nights();
    let events = |words: &str| json_of(&mut run_in(&folder, words))["events"].clone();
    let expected = events("diff old new");
    for night in ["old", "new"] {
        stdout(&mut run_in(&folder, &format!("batch {night} -o {night}-out")));
        stdout(&mut run_in(&folder, &format!("batch {night} -o {night}/kept --keep recording")));
    }
    // Stores of build artifacts often drop hidden files.
    fs::remove_dir_all(folder.path().join("old-out/.fastreport-batch")).unwrap();
    for sides in ["old-out new-out", "old-out new", "old new", "old/kept/merged/report.parquet new/kept/merged"] {
        assert_eq!(events(&format!("diff {sides}")), expected, "{sides}");
    }
    fails(&mut run_in(&folder, "diff old-out new-out --threshold 5"), 3, "app_0 grew");
    fails(&mut run_in(&folder, "diff old-out/merged/report.parquet new"), 1, "only the sum of its runs");
    stdout(&mut run_in(&folder, "new-out/merged/report.parquet -o again.parquet"));
    fails(&mut run_in(&folder, "diff old again.parquet"), 1, "only the sum of its runs");

    fs::write(folder.path().join("new/3.data"), "").unwrap();
    fails(&mut run_in(&folder, "batch new -o new-out"), 1, "failed: 3.data");
    fails(&mut run_in(&folder, "diff old-out new-out"), 1, "the run 3.data has no report");
    let index = folder.path().join("old-out/index.json");
    fs::write(&index, fs::read_to_string(&index).unwrap().replace("\"complete\": true", "\"complete\": false"))
        .unwrap();
    fails(&mut run_in(&folder, "diff old-out new"), 1, "was interrupted");
}

#[test]
#[cfg(feature = "parquet")]
fn runs_that_were_saved_under_one_name_stay_apart_when_merged() {
    let folder = Folder::with_objects(&["/bin/app"]);
    fs::create_dir(folder.path().join("saved")).unwrap();
    for number in 0..3 {
        run(&[("/bin/app", 300)]).write(folder.path(), Shape::File);
        stdout(&mut run_in(&folder, &format!("perf.data -o saved/{number}.parquet")));
    }
    stdout(&mut run_in(&folder, "saved/0.parquet saved/1.parquet perf.data -o all.parquet"));
    stdout(&mut run_in(&folder, "batch saved -o out --keep recording"));
    for merged in ["all.parquet", "out/merged/report.parquet"] {
        let event = &json_of(&mut run_in(&folder, &format!("diff {merged} perf.data")))["events"][0];
        assert!(event["before_runs"] == 3 && event["total"]["before"] == 300_000.0, "{merged}: {event}");
    }
}

#[test]
fn names_on_one_side_only_cannot_be_compared() {
    let folder = Folder::with_objects(&["/new/app", "/new/app-2", "/lib/libm.so"]);
    for (name, program) in
        [("gone", "/old/app"), ("gone-too", "/older/app"), ("here", "/new/app"), ("renamed", "/new/app-2")]
    {
        save(&folder, name, &run(&[(program, 500), ("/lib/libm.so", 500)]));
    }
    for sides in ["gone here", "here gone", "gone renamed", "--before here here gone --after here"] {
        let output = run_in(&folder, &format!("diff {sides} --threshold 5")).output().unwrap();
        let said = stderr(&output);
        assert!(output.status.code() == Some(1) && output.stdout.is_empty(), "{sides}: {said}");
        let verdict = said.lines().last().unwrap();
        assert!(
            verdict.contains("cannot compare: 50.0% of the samples of gone") && verdict.contains("old/app"),
            "{said}"
        );
    }
    stdout(&mut run_in(&folder, "diff gone gone-too --threshold 5"));
    stdout(&mut run_in(&folder, "diff gone here --dsos libm.so --threshold 5"));

    // Callers matter only to stacks.
    save(&folder, "caller-gone", &run(&[("/old/app", 0), ("/lib/libm.so", 500)]));
    save(&folder, "caller-here", &run(&[("/new/app", 0), ("/lib/libm.so", 500)]));
    stdout(&mut run_in(&folder, "diff caller-gone caller-here --threshold 5"));
    fails(&mut run_in(&folder, "diff caller-gone caller-here --by stack"), 1, "cannot compare");
    fails(&mut run_in(&folder, "diff caller-gone caller-here --format folded"), 0, "the flame graph is misleading");

    // New work is a regression, with names or without.
    save(&folder, "more", &run(&[("/new/app", 500), ("/lib/libm.so", 500), ("/lib/unknown.so", 2000)]));
    fails(&mut run_in(&folder, "diff here more --threshold 5"), 3, "[unnamed code] grew");
}

#[test]
fn a_build_that_was_stripped_cannot_be_compared_with_one_that_was_not() {
    const SOURCE: &str = "
        #include <sys/mman.h>
        static __attribute__((noinline)) void touch(volatile char *page) { for (int i = 0; i < 1000; i++) page[i << 12] = 1; }
        int main(void) {
            char *pages = mmap(0, 1000 << 12, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            madvise(pages, 1000 << 12, MADV_NOHUGEPAGE);
            touch(pages);
        }";
    let folder = Folder::new();
    for (name, flags) in [("full", &["-O1"][..]), ("bare", &["-O2", "-s", "-rdynamic"])] {
        let Some(program) = folder.compile("gcc", name, SOURCE, flags) else { return };
        let flags = ["--no-bpf-event", "-e", "page-faults:u", "-c", "1"];
        let Some(_) = folder.record(&format!("{name}.data"), &flags, &[program.to_str().unwrap()]) else { return };
    }
    for flags in [&[][..], &["--group-stripped"]] {
        let mut diff = crate::support::fastreport();
        fails(
            diff.current_dir(folder.path()).args(["diff", "full.data", "bare.data"]).args(flags),
            1,
            "cannot compare",
        );
    }
}

#[test]
fn checks_hold_for_each_run_and_come_before_the_threshold() {
    let folder = Folder::new();
    write_object(folder.path(), "/bin/app", 16);
    save(&folder, "clean", &run(&[("/bin/app", 90)]));
    save(&folder, "unnamed", &run(&[("/bin/app", 90), ("/lib/gone.so", 9)]));
    save(&folder, "lossy", run(&[("/bin/app", 900)]).add(TASK, Body::Other { kind: 2, misc: 0, words: vec![0, 100] }));
    save(&folder, "cut", &run(&[("/bin/app", 180)]));
    let cut = File::options().write(true).open(folder.path().join("cut")).unwrap();
    cut.set_len(cut.metadata().unwrap().len() / 2).unwrap();
    for (words, status, said) in [
        ("clean clean --strict --max-unresolved 0 --max-lost 0", 0, ""),
        ("clean cut", 0, "warning: cut: "),
        ("cut clean --strict", 1, "cut: --strict: the recording is damaged"),
        ("clean lossy --threshold 5", 3, "grew"),
        ("clean lossy --threshold 5 --strict", 1, "lossy: --strict: the kernel lost 100"),
        ("clean lossy --strict --max-lost 10", 0, ""),
        ("--before clean clean clean unnamed --after clean --max-unresolved 5", 1, "unnamed: --max-unresolved"),
        ("clean lossy --time 0,1.0001 --ignore app_0", 1, "--ignore leaves none"),
    ] {
        fails(&mut run_in(&folder, &format!("diff {words}")), status, said);
    }
    assert!(!run_in(&folder, "diff cut clean --strict").output().unwrap().stdout.is_empty());
    fails(&mut run_in(&folder, "diff clean clean --time 5,6"), 1, "--time leaves none (the samples lie in 1.0");
    // A filter that fits one side only would pass any gate.
    fails(
        &mut run_in(&folder, "diff unnamed clean --dsos gone.so"),
        0,
        "clean: counts as a run that costs nothing: --dsos",
    );
    fails(&mut run_in(&folder, "diff unnamed clean --dsos gone.so --strict"), 1, "clean: --strict");
}
