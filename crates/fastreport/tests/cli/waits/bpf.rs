//! The recordings of `perf record --off-cpu`.

use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::{Event, field, marker};

use super::{MS, OBJECT, Switches, Task, function, milliseconds, periods};
use crate::support::{Folder, stdout};

const WORKER: Task = (10, 11);
const BYSTANDER: Task = (99, 99);
const MADE_UP: u64 = 0xffff_ffff_0000_0000;

/// A thread runs for 3 ms in `app_9`, and waits 700 ms in `app_1` and 200 ms in all in `app_2`.
fn recording(is_new_layout: bool) -> Recording {
    let fields = if is_new_layout { field::USUAL & !field::CALLCHAIN | field::RAW } else { field::USUAL };
    let mut recording = Recording::default();
    recording.events.push(Event { config: 10, ..Event::new("offcpu-time", fields) });
    recording.start(10).fork(WORKER, (10, 10)).exec(99, "bystander").ms(1).sample_in(WORKER, 0, 9, 3 * MS);
    for (number, milliseconds) in [(1, 700), (2, 200)] {
        let is_single = is_new_layout && number == 1;
        if is_single {
            recording.ms(800);
        } else {
            recording.at(MADE_UP + number);
        }
        if !is_new_layout {
            recording.sample_in(WORKER, 1, number, milliseconds * MS);
            continue;
        }
        let ids = if is_single { 10 << 32 | 11 } else { 11 << 32 | 10 };
        let words = [ids, milliseconds * MS, 3, marker::USER, function(number), function(0), 0];
        recording.sample_with(BYSTANDER, u64::MAX << 24, |sample| {
            sample.event = 1;
            sample.raw = words.map(u64::to_le_bytes).concat();
        });
    }
    recording
}

#[test]
fn both_layouts_give_the_waits_to_the_thread_that_waited() {
    let folder = Folder::with_objects(&[OBJECT]);
    for recording in [recording(false), recording(true)] {
        let report = |flags: &[&str]| periods(folder.run("report", &recording, Shape::File).args(flags), "pid,sym");
        let waits = [("11:app app_1", 700), ("11:app app_2", 200)];
        assert_eq!(report(&["--event", "offcpu-time"]), milliseconds(&waits));
        assert_eq!(report(&["--off-cpu"]), milliseconds(&waits));
        assert_eq!(report(&["--wall"]), milliseconds(&[waits[0], waits[1], ("11:app app_9", 3)]));
    }
}

#[test]
fn made_up_times_stay_out_of_durations_and_ranges() {
    let folder = Folder::with_objects(&[OBJECT]);
    let recording = recording(true);
    let within =
        |times| periods(folder.run("report", &recording, Shape::File).args(["--off-cpu", "--time", times]), "sym");
    assert_eq!(within("1.5,"), milliseconds(&[("app_1", 300)]));
    assert_eq!(within("0%-100%"), milliseconds(&[("app_1", 700)]));
    let mut info = crate::support::fastreport();
    let info = stdout(info.arg("info").arg(recording.write(folder.path(), Shape::File)));
    assert!(info.contains("0.799"), "{info}");
    assert!(!stdout(&mut folder.run("script", &recording, Shape::File)).contains("1844674"));
}
