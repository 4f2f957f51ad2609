//! Code that has names on one side of a comparison and not on the other, as when a binary is gone.
//!
//! Its cost would seem to move between its functions and a row without a name, so both would be blamed. Code that has no
//! name on either side, or that only one side ran, is no such case.

use std::collections::{BTreeMap, BTreeSet};

use super::names::stable;
use super::noise::{LEAST_SHARE, TESTED_SAMPLES};
use crate::{Frame, FrameId, FrameName, Profile, Row};

/// A run has an object's names if it has this many times less of it unnamed than a run that lacks them.
const CONTRAST: f64 = 10.0;
/// Memory without a build id is often anonymous, so a little of it says nothing about another object's names.
const LEAST_SHARE_WITHOUT_ID: f64 = 0.05;

/// An object that lacks its names in one run, although a run of the other side has them.
#[derive(Clone, Debug)]
pub struct OneSidedNames<'a> {
    /// The position of the run's profile among those before and then those after.
    pub profile: usize,
    pub object: &'a str,
    /// The fraction of the run's samples that are affected.
    pub share: f64,
}

impl<'a> OneSidedNames<'a> {
    /// The largest case that could change a verdict. With `by_stack`, callers count too.
    pub fn find(before: &'a [Profile], after: &'a [Profile], by_stack: bool) -> Option<Self> {
        let profiles = before.iter().chain(after).enumerate();
        let runs: Vec<_> = profiles.flat_map(|(position, profile)| Run::all(position, profile, by_stack)).collect();
        let (before, after) = runs.split_at(runs.partition_point(|run| run.profile < before.len()));
        let mut cases = Vec::new();
        for (side, others) in [(before, after), (after, before)] {
            for run in side {
                for (&object, code) in run.objects.iter().filter(|(_, code)| run.is_notable(code.unnamed)) {
                    if others.iter().any(|other| other.has_names_for(run, object)) {
                        cases.push(Self { profile: run.profile, object, share: run.share(code.unnamed) });
                    }
                }
            }
        }
        cases.into_iter().max_by(|a, b| a.share.total_cmp(&b.share))
    }
}

struct Run<'a> {
    profile: usize,
    samples: u64,
    /// By name.
    objects: BTreeMap<&'a str, Code<'a>>,
}

/// The samples of a run in one object.
#[derive(Default)]
struct Code<'a> {
    build_id: Option<&'a str>,
    unnamed: u64,
    functions: BTreeMap<String, u64>,
}

impl<'a> Run<'a> {
    fn all(position: usize, profile: &'a Profile, by_stack: bool) -> Vec<Self> {
        let mut runs = BTreeMap::<(&str, &str), Vec<&Row>>::new();
        for (context, rows) in profile.by_context() {
            runs.entry((&context.host, &context.recording)).or_default().extend(rows);
        }
        runs.values().map(|rows| Self::new(position, profile, rows, by_stack)).collect()
    }

    fn new(position: usize, profile: &'a Profile, rows: &[&Row], by_stack: bool) -> Self {
        let mut run = Self { profile: position, samples: 0, objects: BTreeMap::new() };
        let mut by_frame = vec![0u64; profile.frames().len()];
        let mut by_unnamed_object = vec![0u64; profile.objects().len()];
        let mut frames = Vec::<FrameId>::new();
        let mut unnamed_objects = BTreeSet::new();
        for row in rows {
            frames.clear();
            if by_stack {
                frames.extend(profile.stack(row.stack).filter(|&frame| !profile.frame(frame).inlined));
            } else {
                frames.extend(profile.leaf(row.stack));
            }
            let add = |sum: &mut u64| *sum = sum.saturating_add(row.weight.samples);
            add(&mut run.samples);
            unnamed_objects.clear();
            for &id in &frames {
                add(&mut by_frame[id.index()]);
                let frame = profile.frame(id);
                if name_of(frame).is_none() && unnamed_objects.insert(frame.object) {
                    add(&mut by_unnamed_object[frame.object.index()]);
                }
            }
        }
        for (frame, samples) in profile.frames().iter().zip(by_frame).filter(|&(_, samples)| samples > 0) {
            let object = profile.object(frame.object);
            let code = run.objects.entry(&object.name).or_default();
            code.build_id = object.build_id.as_deref();
            match name_of(frame) {
                Some(name) => {
                    let sum = code.functions.entry(stable(name)).or_default();
                    *sum = sum.saturating_add(samples);
                }
                None => {
                    let unnamed = std::mem::take(&mut by_unnamed_object[frame.object.index()]);
                    code.unnamed = code.unnamed.saturating_add(unnamed);
                }
            }
        }
        run
    }

    fn share(&self, samples: u64) -> f64 {
        samples as f64 / self.samples.max(1) as f64
    }

    /// Whether so many samples could make a row stand out.
    fn is_notable(&self, samples: u64) -> bool {
        samples >= TESTED_SAMPLES && self.share(samples) >= LEAST_SHARE
    }

    /// Whether this run has names for what `lacking` has unnamed in `object`.
    fn has_names_for(&self, lacking: &Self, object: &str) -> bool {
        let unnamed = &lacking.objects[object];
        let share = lacking.share(unnamed.unnamed);
        let is_new = |name: &String| lacking.objects.values().all(|code| !code.functions.contains_key(name));
        let has_names = |code: &Code| {
            // One file with only some of its symbols gives both runs the same names, and cost may move between its named
            // and its unnamed parts. Other symbols of the same build leave nothing unnamed.
            let is_same_build = code.build_id.is_some() && code.build_id == unnamed.build_id;
            let is_same_file = is_same_build && !unnamed.functions.is_empty() && code.unnamed > 0;
            if is_same_file || self.share(code.unnamed) * CONTRAST > share {
                return false;
            }
            let new = code.functions.iter().filter(|(name, _)| is_new(name));
            let new = new.fold(0, |sum, (_, &samples)| samples.saturating_add(sum));
            self.is_notable(new) && self.share(new) * CONTRAST > share
        };
        if let Some(code) = self.objects.get(object) {
            return has_names(code);
        }
        // It may have another name here.
        let is_telling = unnamed.build_id.is_some() || share >= LEAST_SHARE_WITHOUT_ID;
        is_telling && self.objects.iter().any(|(name, code)| !lacking.objects.contains_key(name) && has_names(code))
    }
}

/// The names that `--group-stripped` makes up are only offsets.
fn name_of(frame: &Frame) -> Option<&str> {
    match &frame.place {
        FrameName::Function(name) if !name.starts_with("function@0x") => Some(name),
        _ => None,
    }
}
