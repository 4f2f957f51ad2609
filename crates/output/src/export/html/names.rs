//! The names and the threads of a profile, which the rest of a page refers to by index.

use fastreport_analysis::profile::Overview;
use fastreport_profile::{Context, Frame, FrameName, Profile, UNKNOWN, ranked};
use hashbrown::HashMap;
use rayon::prelude::*;
use serde::Serialize;

use crate::export::visible;

/// A function or a command.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Name {
    pub name: String,
    pub object: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Command,
    User,
    Kernel,
    Inlined,
    /// One function, of which only the start is known.
    Stripped,
    /// All of an object's other code that has no name.
    Unnamed,
    /// Stands for the frames that a page has no room for.
    Pruned,
}

pub(super) struct Names {
    /// In order.
    pub all: Vec<Name>,
    pub of_frames: Vec<u32>,
    /// The command of each context.
    pub of_contexts: Vec<u32>,
    pub pruned: u32,
}

impl Names {
    pub fn new(profile: &Profile) -> Self {
        let frames = Vec::from_par_iter(profile.frames().par_iter().map(|frame| Name::of(profile, frame)));
        let (comms, comm_ranks) = ranked(profile.contexts().iter().map(|context| Some(&*context.comm)));
        let comms = comms.iter().map(|comm| Name { name: visible(comm), object: String::new(), kind: Kind::Command });
        let pruned = Name { name: "[pruned]".to_owned(), object: String::new(), kind: Kind::Pruned };
        let (all, keys) = ranked([pruned].into_iter().chain(frames).chain(comms).map(Some));
        let (of_frames, of_comms) = keys[1..].split_at(profile.frames().len());
        let of_contexts = comm_ranks.iter().map(|&rank| of_comms[rank as usize]).collect();
        Self { all, of_frames: of_frames.to_vec(), of_contexts, pruned: keys[0] }
    }
}

impl Name {
    fn of(profile: &Profile, frame: &Frame) -> Self {
        let object = visible(&profile.object(frame.object).name);
        let kind = match frame.place {
            FrameName::Function(_) if frame.inlined => Kind::Inlined,
            FrameName::Function(_) if frame.mode.is_kernel() => Kind::Kernel,
            FrameName::Function(_) => Kind::User,
            FrameName::Offset(_) => Kind::Stripped,
            FrameName::Unknown => Kind::Unnamed,
        };
        let is_lump = kind == Kind::Unnamed && object != UNKNOWN;
        let name = if is_lump { format!("[unnamed code in {object}]") } else { visible(&profile.label(frame)) };
        Self { name, object, kind }
    }
}

/// Parts that a context does not keep are empty.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Thread<'a> {
    /// An index into the profile's recordings.
    run: Option<usize>,
    pid: Option<i32>,
    tid: Option<i32>,
    #[serde(serialize_with = "as_visible")]
    name: &'a str,
    #[serde(serialize_with = "as_visible")]
    process: &'a str,
    is_idle: bool,
}

fn as_visible<S: serde::Serializer>(name: &str, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&visible(name))
}

/// The threads in order, and the one of each context.
pub(super) fn threads(profile: &Profile) -> (Vec<Thread<'_>>, Vec<u32>) {
    let runs: HashMap<_, _> = profile.recordings().keys().map(|run| (&*run.host, &*run.name)).zip(0..).collect();
    let run_of = |context: &Context| runs.get(&(&*context.host, &*context.recording)).copied();
    ranked(profile.contexts().iter().map(|context| {
        Some(Thread {
            run: run_of(context),
            pid: context.pid,
            tid: context.tid,
            name: &context.thread_name,
            process: &context.process_name,
            is_idle: Overview::is_idle(context),
        })
    }))
}
