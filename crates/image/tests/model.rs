//! The image against a model that copies every address space whole at each fork, and asks it only about the present.

use std::collections::BTreeMap;

use fastreport_image::{
    Builder, Change, Clock, CpuKey, EXEC_GRACE_NS, GRACE_NS, Image, Mapping, MappingClass, Name, ObjectId, Route,
    Survivors,
};
use fastreport_testkit::Dice;
use fastreport_units::{FileOffset, Moment, Pid, RuntimeAddr, Span, TaskIds, Tid};

const PAGES: u64 = 40;
const PROCESSES: u64 = 6;

/// What a process shows at each page, and its name.
#[derive(Clone, Default)]
struct Process {
    pages: BTreeMap<u64, ObjectId>,
    name: Option<Name>,
}

fn mapping(pages: std::ops::Range<u64>, made: u64, object: u32, class: MappingClass) -> Mapping {
    let span = Span { start: RuntimeAddr(pages.start << 12), end: RuntimeAddr(pages.end << 12) };
    Mapping {
        span,
        offset: FileOffset(0),
        made: Moment(made),
        object: ObjectId(object),
        class,
        is_executable: true,
        is_inferred: false,
    }
}

fn leader(pid: u32) -> TaskIds {
    TaskIds::leader_of(Pid::new(pid))
}

/// An image of random changes, one at each moment from 1, and the model's state after each.
fn replay(seed: u64, steps: u64) -> (Image, Vec<BTreeMap<u32, Process>>) {
    let mut dice = Dice(seed);
    let mut builder = Builder::new(Clock::Ordered, Name(0));
    let mut now = BTreeMap::from([(1, Process { name: Some(Name(1)), ..Process::default() })]);
    builder.comm(Moment::START, leader(1), Name(1), true);
    let mut states = Vec::new();
    for step in 1..=steps {
        let pid = *now.keys().nth(dice.below(now.len() as u64) as usize).unwrap();
        let other = 1 + dice.below(PROCESSES) as u32;
        // Some seeds make so many mappings between forks that they are searched through an index.
        match dice.below(if seed.is_multiple_of(4) { 400 } else { 10 }) {
            0..3 if other != pid => {
                builder.fork(Moment(step), leader(other), leader(pid), false);
                now.insert(other, now[&pid].clone());
            }
            3 => {
                builder.comm(Moment(step), leader(pid), Name(step as u32), true);
                now.insert(pid, Process { name: Some(Name(step as u32)), ..Process::default() });
            }
            _ => {
                let first = dice.below(PAGES);
                let pages = first..first + 1 + dice.below(6);
                let class = if dice.below(3) == 0 { MappingClass::Anonymous } else { MappingClass::File };
                builder.map(Some(Pid::new(pid)), mapping(pages.clone(), step, step as u32, class));
                now.get_mut(&pid).unwrap().pages.extend(pages.map(|page| (page, ObjectId(step as u32))));
            }
        }
        states.push(now.clone());
    }
    (builder.finish(), states)
}

#[test]
fn every_moment_is_as_the_model_had_it_and_holds_as_far_as_it_says() {
    for seed in 0..12 {
        let (image, states) = replay(seed, 300);
        let shown = |moment: u64, pid: u32, page: u64| states[moment as usize - 1].get(&pid)?.pages.get(&page).copied();
        let mut dice = Dice(seed);
        for _ in 0..2000 {
            let moment = 1 + dice.below(states.len() as u64);
            let state = &states[moment as usize - 1];
            let (&pid, process) = state.iter().nth(dice.below(state.len() as u64) as usize).unwrap();
            let page = dice.below(PAGES + 8);

            let mut valid = Span::ALL;
            let maps = image.spaces.process_at(Pid::new(pid), Moment(moment), &mut valid);
            let found = image.spaces.find(maps, RuntimeAddr((page << 12) + dice.below(4096)));
            let object = found.mapping.map(|id| image.spaces.mapping(id).object);
            assert_eq!(object, shown(moment, pid, page), "seed {seed}, moment {moment}, pid {pid}, page {page}");
            assert_eq!(image.tasks.at(leader(pid), Moment(moment), &mut { Span::ALL }).name, process.name);

            let times = [valid.start.0.max(1), (valid.end.0 - 1).min(states.len() as u64)];
            let pages = [found.range.start.0 >> 12, (found.range.end.0 - 1) >> 12];
            for (time, page) in times.into_iter().flat_map(|time| pages.map(|page| (time, page))) {
                assert_eq!(
                    shown(time, pid, page),
                    object,
                    "seed {seed}: the answer at {moment} does not hold at {time}"
                );
            }
        }
    }
}

#[test]
fn a_space_only_grows_while_all_that_was_mapped_stays() {
    let mut verdicts = [0; 2];
    for seed in 0..12 {
        let (image, states) = replay(seed, 60);
        let at = |moment: usize| image.spaces.process_at(Pid::new(1), Moment(moment as u64 + 1), &mut { Span::ALL });
        for (from, to) in (0..states.len()).flat_map(|from| (0..states.len()).map(move |to| (from, to))) {
            let stays =
                states[from][&1].pages.iter().all(|(page, object)| states[to][&1].pages.get(page) == Some(object));
            let grows = image.spaces.only_grows(at(from), at(to));
            assert!(stays || !grows, "seed {seed}, from {from} to {to}");
            verdicts[usize::from(grows)] += usize::from(at(from) != at(to));
        }
    }
    assert!(verdicts.iter().all(|&count| count > 100), "{verdicts:?}");
}

#[test]
fn a_heap_that_is_mapped_anew_as_it_grows_stays_one_range() {
    let mut builder = Builder::new(Clock::Ordered, Name(0));
    (1..=500).for_each(|step| builder.map(Some(Pid::new(1)), mapping(10..10 + step, step, 1, MappingClass::Anonymous)));
    builder.map(Some(Pid::new(1)), mapping(20..21, 501, 2, MappingClass::Anonymous));
    let spaces = builder.finish().spaces;
    let at = |time| spaces.process_at(Pid::new(1), Moment(time), &mut { Span::ALL });
    assert_eq!(spaces.find(at(400), RuntimeAddr(15 << 12)).range, mapping(10..410, 0, 0, MappingClass::File).span);
    assert!(spaces.only_grows(at(400), at(410)) && spaces.only_grows(at(499), at(500)));
    assert!(!spaces.only_grows(at(410), at(400)) && !spaces.only_grows(at(500), at(501)));
}

#[test]
fn anonymous_memory_that_grows_over_a_file_is_a_change() {
    let mut builder = Builder::new(Clock::Ordered, Name(0));
    builder.map(Some(Pid::new(1)), mapping(10..20, 1, 1, MappingClass::File));
    builder.map(Some(Pid::new(1)), mapping(10..20, 2, 2, MappingClass::Anonymous));
    builder.map(Some(Pid::new(1)), mapping(10..30, 3, 2, MappingClass::Anonymous));
    let spaces = builder.finish().spaces;
    let at = |time| spaces.process_at(Pid::new(1), Moment(time), &mut { Span::ALL });
    assert!(!spaces.only_grows(at(2), at(3)));
}

#[test]
fn the_recovery_rules_reach_as_far_in_time_as_they_say() {
    const EXEC: u64 = 1_000_000_000;
    const MAPPED: u64 = 2 * EXEC;
    let mut builder = Builder::new(Clock::Nanoseconds, Name(0));
    builder.map(Some(Pid::new(1)), mapping(1..2, 1, 1, MappingClass::File));
    builder.comm(Moment(EXEC), leader(1), Name(1), true);
    builder.map(Some(Pid::new(1)), mapping(5..6, MAPPED, 2, MappingClass::File));
    let spaces = builder.finish().spaces;
    let at = |time| spaces.process_at(Pid::new(1), Moment(time), &mut { Span::ALL });
    let route = |maps, page: u64| {
        Some(spaces.find(maps, RuntimeAddr(page << 12))).and_then(|found| found.mapping.and(Some(found.route)))
    };

    assert_eq!(route(at(EXEC + EXEC_GRACE_NS), 1), Some(Route::BeforeExec));
    assert_eq!(route(at(EXEC + EXEC_GRACE_NS).in_user_mode(), 1), None);
    assert_eq!(route(at(EXEC + EXEC_GRACE_NS + 1), 1), None);
    assert_eq!(route(at(MAPPED - GRACE_NS - 1), 5), None);
    assert_eq!(route(at(MAPPED - GRACE_NS), 5), Some(Route::Late));
    assert_eq!(route(at(MAPPED), 5), Some(Route::Exact));
}

#[test]
fn a_thread_keeps_its_id_after_its_exit_until_another_takes_it() {
    let thread = TaskIds { pid: Pid::new(1), tid: Tid::new(7) };
    let mut builder = Builder::new(Clock::Nanoseconds, Name(0));
    builder.comm(Moment(1), leader(1), Name(1), true);
    builder.fork(Moment(10), thread, leader(1), false);
    builder.comm(Moment(20), thread, Name(2), false);
    builder.exit(Moment(30), thread, None);
    builder.fork(Moment(50), leader(7), leader(1), false);
    let tasks = builder.finish().tasks;
    let name = |ids, time| tasks.at(ids, Moment(time), &mut { Span::ALL }).name;
    assert_eq!(
        [5, 15, 25, 45, 55].map(|time| name(thread, time)),
        [None, Some(Name(1)), Some(Name(2)), Some(Name(2)), None]
    );
    assert_eq!([45, 55].map(|time| name(leader(7), time)), [None, Some(Name(1))]);
}

#[test]
fn changes_that_fill_many_jobs_give_each_process_its_own_and_its_parents() {
    // A third of them map something, and those too must make several jobs.
    const PROCESSES: u32 = 7 * fastreport_parallel::JOB_ITEMS as u32;
    // Each process is forked by that of half its number. The first was never announced, and every third one execs.
    let mut changes = vec![
        Change::Comm { time: Moment(0), task: leader(1), name: Name(1), exec: false },
        Change::Map { pid: Some(Pid::new(1)), mapping: mapping(1..2, 0, 1, MappingClass::File) },
    ];
    let cpu = |pid: u32| CpuKey::RingBuffer(pid % 4);
    for pid in 2..=PROCESSES {
        let time = Moment(pid.into());
        changes.push(Change::Fork { time, child: leader(pid), parent: leader(pid / 2), synthesized: false });
        if pid % 3 == 0 {
            changes.push(Change::Comm { time, task: leader(pid), name: Name(pid), exec: true });
            changes.push(Change::Map {
                pid: Some(Pid::new(pid)),
                mapping: mapping(1..2, time.0, pid, MappingClass::File),
            });
        }
        changes.push(Change::Exit { time, task: leader(pid), cpu: Some(cpu(pid)) });
    }
    let mut builder = Builder::new(Clock::Ordered, Name(0));
    let log = |changes: &[Change]| {
        let mut log = fastreport_image::Log::default();
        changes.iter().for_each(|&change| log.add(change));
        log
    };
    changes
        .chunks(12 * fastreport_parallel::JOB_ITEMS)
        .for_each(|wave| builder.append(wave.chunks(3000).map(log).collect()));
    let Image { tasks, spaces } = builder.finish();
    for pid in 2..=PROCESSES {
        let time = Moment(pid.into());
        let program = std::iter::successors(Some(pid), |pid| Some(pid / 2)).find(|&pid| pid % 3 == 0 || pid == 1);
        let maps = spaces.process_at(Pid::new(pid), time, &mut { Span::ALL });
        let found = spaces.mapping(spaces.find(maps, RuntimeAddr(1 << 12)).mapping.unwrap());
        assert_eq!((Some(found.object), found.class), (program.map(ObjectId), MappingClass::Program), "{pid}");
        assert_eq!(tasks.at(leader(pid), time, &mut { Span::ALL }).name, program.map(Name), "{pid}");
        assert_eq!(tasks.reaped(cpu(pid), Pid::NONE, time).map(|task| task.ids), Some(leader(pid)));
    }
}

#[test]
fn a_mapping_is_held_by_its_process_or_by_a_copy_that_outlives_that() {
    let mut builder = Builder::new(Clock::Nanoseconds, Name(0));
    let map = |builder: &mut Builder, pid, time| {
        builder.map(Some(Pid::new(pid)), mapping(1..2, time, time as u32, MappingClass::File));
    };
    // Nothing announces 1, and it lives. 2 leaves a daemon, 4, by way of 3.
    map(&mut builder, 1, 1);
    builder.comm(Moment(2), leader(2), Name(1), true);
    map(&mut builder, 2, 3);
    for (time, pid) in [(4, 3), (5, 4)] {
        builder.fork(Moment(time), leader(pid), leader(pid - 1), false);
        builder.exit(Moment(time), leader(pid - 1), None);
    }
    // 5 leaves a child that execs, and its id is then used again.
    builder.comm(Moment(6), leader(5), Name(1), true);
    map(&mut builder, 5, 7);
    builder.fork(Moment(8), leader(6), leader(5), false);
    builder.comm(Moment(9), leader(6), Name(2), true);
    builder.exit(Moment(10), leader(5), None);
    builder.fork(Moment(11), leader(5), leader(1), false);
    map(&mut builder, 5, 12);
    // A second thread execs in 7 and in 8, which ends their first. Only 8 then exits.
    for (time, pid) in [(20, 7), (30, 8)] {
        builder.comm(Moment(time), leader(pid), Name(1), true);
        map(&mut builder, pid, time + 1);
        builder.exit(Moment(time + 2), leader(pid), None);
        builder.comm(Moment(time + 3), leader(pid), Name(1), true);
        map(&mut builder, pid, time + 4);
    }
    builder.exit(Moment(40), leader(8), None);
    // The daemon that 9 leaves has nothing from before its exec.
    map(&mut builder, 9, 41);
    builder.comm(Moment(42), leader(9), Name(1), true);
    builder.fork(Moment(43), leader(10), leader(9), false);
    builder.exit(Moment(44), leader(9), None);
    // The files of 11 cannot be reached once its first thread is gone.
    builder.comm(Moment(45), leader(11), Name(1), true);
    builder.exit(Moment(46), leader(11), None);
    map(&mut builder, 11, 47);

    let Image { tasks, spaces } = builder.finish();
    let survivors = Survivors::of(&tasks, &spaces);
    let held = survivors.mappings(3).flatten().map(|(mapping, holder)| (mapping.made.0, holder.map(Pid::raw)));
    let expected =
        [(1, Some(1)), (3, Some(4)), (7, None), (12, Some(5)), (21, None), (24, Some(7)), (31, None), (34, None)];
    assert_eq!(BTreeMap::from_iter(held), expected.into_iter().chain([(41, None), (47, None)]).collect());
    assert!((1..=8).filter(|&pid| survivors.include(Pid::new(pid))).eq([1, 4, 5, 6, 7]));
    assert!(survivors.forebears(Pid::new(4)).eq([3, 2].map(Pid::new)));
}
