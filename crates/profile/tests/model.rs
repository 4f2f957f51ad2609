//! Profiles against a naive model: a plain list of samples.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use fastreport_profile::{
    Builder, CallTree, Context, ContextId, Detail, Frame, FrameId, FrameName, Interner, Mode, Object, Profile,
    Recording, StackCounts, Trust, Weight,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug)]
struct Sample {
    event: u8,
    task: u8,
    /// Object and function, from the root.
    stack: Vec<(u8, u8)>,
    time: u64,
    period: u64,
}

fn samples() -> impl Strategy<Value = Vec<Sample>> {
    let time = (0..u64::MAX, 0..64u32).prop_map(|(time, shift)| time >> shift);
    let sample = (0..2u8, 0..4u8, prop::collection::vec((0..4u8, 0..5u8), 0..6), time, 0..1000u64);
    let sample = sample.prop_map(|(event, task, stack, time, period)| Sample { event, task, stack, time, period });
    prop::collection::vec(sample, 0..60)
}

/// Objects 0 and 1 are copies of one file.
fn object(number: u8) -> Object {
    let build_id = (number < 2).then(|| "abcd".to_owned());
    Object { name: format!("o{number}"), path: format!("/lib/o{number}"), build_id }
}

fn build(samples: &[Sample]) -> Profile {
    let mut builder = Builder::default();
    let mut workers = [StackCounts::default(), StackCounts::default()];
    let mut frame_count = 0;
    let mut contexts = Interner::default();
    for (index, sample) in samples.iter().enumerate() {
        let counts = &mut workers[index % 2];
        let frames: Vec<_> = (sample.stack.iter())
            .map(|&(number, function)| {
                let object = builder.object(object(number));
                let source = (function == 3).then(|| ("a.c".to_owned(), 7));
                let mode = if number == 3 { Mode::Kernel } else { Mode::User };
                builder.frame(Frame {
                    object,
                    place: FrameName::Function(format!("f{function}")),
                    mode,
                    inlined: false,
                    source,
                    site: Default::default(),
                })
            })
            .collect();
        let (event, cpu) = (format!("e{}", sample.event), Some(u32::from(sample.task)).filter(|&cpu| cpu > 0));
        let pid = Some(i32::from(sample.task) - 1);
        let context = Context { event: event.as_str().into(), comm: "c".into(), pid, cpu, ..Context::default() };
        frame_count = frames.iter().fold(frame_count, |count, frame| count.max(frame.index() as u32 + 1));
        let context = ContextId::new(contexts.intern(context));
        let weight = Weight { samples: 1, period: sample.period };
        let time = if sample.task == 0 { NonZeroU64::new(sample.time) } else { None };
        counts.add(context, &frames, time, weight);
        builder.recording(Recording::default()).add(&event, cpu, sample.time, weight);
        builder.add_trust(&Trust { samples: 1, exact: 1, ..Trust::default() });
    }
    let frames = Vec::from_iter((0..frame_count).map(FrameId::new));
    builder.add_counted(workers.map(StackCounts::finish).into(), &frames, contexts.into_items());
    builder.finish()
}

type Periods = BTreeMap<(String, Vec<String>), u64>;

fn expected<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Periods {
    let mut periods = Periods::new();
    for sample in samples {
        let names = sample.stack.iter().rev().map(|(_, function)| format!("f{function}")).collect();
        *periods.entry((format!("e{}", sample.event), names)).or_default() += sample.period;
    }
    periods
}

fn found(profile: &Profile) -> Periods {
    let mut periods = Periods::new();
    for row in profile.rows() {
        let names = profile.stack(row.stack).map(|frame| profile.label(profile.frame(frame)).into_owned()).collect();
        *periods.entry((profile.context(row.context).event.to_string(), names)).or_default() += row.weight.period;
    }
    periods
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn merging_depends_on_neither_order_nor_grouping(a in samples(), b in samples(), c in samples()) {
        let all = [&a[..], &b, &c].concat();
        let (whole, a, b, c) = (build(&all), build(&a), build(&b), build(&c));
        prop_assert_eq!(found(&whole), expected(&all));
        prop_assert_eq!(&Profile::merged([&Profile::merged([&a, &b]), &c]), &whole);
        prop_assert_eq!(&Profile::merged([&c, &Profile::merged([&b, &a])]), &whole);
        prop_assert!(whole.objects().iter().filter(|object| object.build_id.is_some()).count() <= 1);
    }

    #[test]
    fn activity_is_bounded_and_loses_nothing(samples in samples()) {
        for activity in build(&samples).recordings().values() {
            prop_assert!(activity.span().unwrap().count() <= 256);
            let total: Weight = activity.events().values().flat_map(|buckets| buckets.values().copied()).sum();
            prop_assert_eq!(total.samples, samples.len() as u64);
        }
    }

    #[test]
    fn less_detail_keeps_each_leaf(mut samples in samples()) {
        let reduced = build(&samples).reduced(Detail::default());
        prop_assert!(reduced.contexts().len() <= 2 && reduced.rows().iter().all(|row| row.time.is_none()));
        samples.iter_mut().for_each(|sample| sample.stack = Vec::from_iter(sample.stack.pop()));
        prop_assert_eq!(found(&reduced), expected(&samples));
    }

    #[test]
    fn pruning_a_tree_keeps_its_total(samples in samples(), least in 0..3000u64) {
        let profile = build(&samples);
        let keys: Vec<u32> = (0..profile.frames().len() as u32).map(|frame| frame % 3).collect();
        let whole = CallTree::new(&profile, &keys, |_, context| (&*context.event == "e0").then_some(9));
        let tree = whole.pruned(least);
        let period: u64 = samples.iter().filter(|sample| sample.event == 0).map(|sample| sample.period).sum();
        prop_assert_eq!(tree.total().period, period);
        let with_periods = |tree: &CallTree| {
            Vec::from_iter(tree.nodes.iter().enumerate().map(|(index, node)| {
                let below = tree.nodes[index + 1..].iter().take_while(|later| later.depth > node.depth);
                (node.key, node.depth, node.own.period + below.map(|later| later.own.period).sum::<u64>())
            }))
        };
        let mut heavy = with_periods(&whole);
        heavy.retain(|&(_, depth, period)| depth <= 1 || period >= least);
        prop_assert_eq!(with_periods(&tree), heavy);
    }

    #[cfg(feature = "parquet")]
    #[test]
    fn saving_loses_nothing_and_damage_is_refused(samples in samples(), at: prop::sample::Index, flip in 1..=255u8) {
        let profile = build(&samples);
        let mut file = Vec::new();
        profile.save(&mut file).unwrap();
        prop_assert_eq!(Profile::load(file.clone()).unwrap(), profile);
        let at = at.index(file.len());
        prop_assert!(Profile::load(file[..at].to_vec()).is_err());
        file[at] ^= flip;
        prop_assert!(Profile::load(file).is_err());
    }
}

#[test]
fn a_tree_that_takes_several_jobs_has_each_stack_once() {
    let sample = |number: u32| {
        let stack = (0..7).map(|depth| (0, (number / 5u32.pow(depth) % 5) as u8)).collect();
        Sample { event: 0, task: 1, stack, time: 0, period: number.into() }
    };
    let samples = Vec::from_iter((0..3 * fastreport_parallel::JOB_ITEMS as u32).map(sample));
    let profile = build(&samples);
    let keys = Vec::from_iter(0..profile.frames().len() as u32);
    let mut names = Vec::new();
    let mut found = Periods::new();
    for node in CallTree::new(&profile, &keys, |_, _| Some(0)).nodes.iter().filter(|node| node.depth > 1) {
        names.truncate(node.depth as usize - 2);
        names.push(profile.label(profile.frame(FrameId::new(node.key))).into_owned());
        if node.own.samples > 0 {
            assert_eq!(found.insert(("e0".into(), names.iter().rev().cloned().collect()), node.own.period), None);
        }
    }
    assert!(found == expected(&samples));
}

#[cfg(feature = "parquet")]
#[test]
fn a_profile_of_several_row_groups_loads_back() {
    let mut builder = Builder::default();
    let object = builder.object(object(0));
    // Many differ from the one before in just one column, and some lack a value there.
    let context = |number: u32| Context {
        comm: (number / 12).to_string().into(),
        tid: (number % 12 >= 3).then_some(number as i32 / 3),
        cpu: (number % 3).checked_sub(1).or((number >= 60).then_some(9)),
        ..Context::default()
    };
    let contexts = Vec::from_iter((0..120).map(|number| builder.context(context(number))));
    let mut frame = |offset| {
        builder.frame(Frame {
            object,
            place: FrameName::Offset(offset),
            mode: Mode::User,
            inlined: false,
            source: None,
            site: Default::default(),
        })
    };
    let frames: Vec<_> = (0..300).map(&mut frame).collect();
    for (&caller, &callee) in frames.iter().flat_map(|caller| frames.iter().map(move |callee| (caller, callee))) {
        let context = contexts[caller.index() % contexts.len()];
        builder.add(context, &[caller, callee], None, Weight { samples: 1, period: u64::MAX - callee.index() as u64 });
    }
    let (profile, mut file) = (builder.finish(), Vec::new());
    profile.save(&mut file).unwrap();
    assert!(Profile::load(file).unwrap() == profile);
}

/// Loading ignores the column of names, so the library's own row reader checks it.
#[cfg(feature = "parquet")]
#[test]
fn other_readers_find_the_names_of_each_stack_however_many_there_are() {
    use parquet::file::reader::{FileReader, SerializedFileReader};
    use parquet::record::{ListAccessor, RowAccessor};

    for rows in [1, 9, 1_000] {
        let mut builder = Builder::default();
        let object = builder.object(object(0));
        let context = builder.context(Context::default());
        for row in 0..rows {
            let frame = |depth| {
                let place = FrameName::Function(format!("f{}", if depth < 90 { depth } else { 1000 * row + depth }));
                builder.frame(Frame {
                    object,
                    place,
                    mode: Mode::User,
                    inlined: false,
                    source: None,
                    site: Default::default(),
                })
            };
            let frames = Vec::from_iter((0..row % 300).map(frame));
            builder.add(context, &frames, None, Weight { samples: 1, period: 1 });
        }
        let profile = builder.finish();
        let mut file = Vec::new();
        profile.save(&mut file).unwrap();
        let file = SerializedFileReader::new(bytes::Bytes::from(file)).unwrap();
        assert_eq!(file.metadata().file_metadata().num_rows(), profile.rows().len() as i64);
        for (read, row) in file.get_row_iter(None).unwrap().zip(profile.rows()) {
            let read = read.unwrap();
            let names = read.get_list(14).unwrap();
            let names = (0..names.len()).rev().map(|index| names.get_string(index).unwrap().as_str());
            assert!(names.eq(profile.stack(row.stack).map(|frame| profile.label(profile.frame(frame)))));
        }
    }
}
