//! The profile and its parts.
//!
//! Invariant: a [`Profile`] is canonical. Its objects, frames, contexts and rows are sorted and all in use, and its
//! stacks are numbered depth first. Equal contents therefore give equal values and equal output bytes, however the
//! samples were divided or merged.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::num::NonZeroU64;
use std::sync::Arc;

use foldhash::fast::FixedState;
use serde::{Deserialize, Serialize};

use crate::{Activity, StackCursor, Trust, Weight};

/// What perf calls an address outside every mapping.
pub const UNKNOWN: &str = "[unknown]";

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub(crate) u32);

        impl $name {
            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids!(
    /// An index into [`Profile::objects`].
    ObjectId,
    /// An index into [`Profile::frames`].
    FrameId,
    /// An index into [`Profile::contexts`].
    ContextId,
    /// A sequence of frames. The default is the empty one.
    StackId
);

impl FrameId {
    /// For a caller of [`StackCounts`](crate::StackCounts), which numbers its frames itself.
    #[inline]
    pub const fn new(number: u32) -> Self {
        Self(number)
    }
}

impl ContextId {
    /// As [`FrameId::new`].
    #[inline]
    pub fn new(number: u32) -> Self {
        Self(number)
    }
}

/// One step of a path. Node 0 is the empty path, and every other node comes after its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub parent: u32,
    pub item: u32,
}

impl Node {
    pub const ROOT: Self = Self { parent: 0, item: u32::MAX };
}

/// A file of code. Objects are the same if their build ids are or, lacking those, their paths and names.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Object {
    /// The short name that tables show.
    pub name: String,
    pub path: String,
    /// In lower-case hexadecimal.
    pub build_id: Option<String>,
}

/// Where in its object a frame is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FrameName {
    Function(String),
    /// Code without a name: the start of its function where that is known.
    Offset(u64),
    Unknown,
}

/// The privilege level that a frame ran at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    User,
    Kernel,
    GuestUser,
    GuestKernel,
    Hypervisor,
}

impl Mode {
    pub fn is_kernel(self) -> bool {
        !matches!(self, Self::User | Self::GuestUser)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub object: ObjectId,
    pub place: FrameName,
    pub mode: Mode,
    /// Whether the function was inlined into the frame that calls it.
    pub inlined: bool,
    /// A file and a line.
    pub source: Option<(String, u32)>,
    /// It is kept along with lines, and never saved.
    #[serde(skip)]
    pub site: Site,
}

/// What tells an optimizer or a disassembler just where a frame is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    /// A byte of the instruction. An inlined call has none of its own.
    pub address: Option<Address>,
    /// The line that the function is declared on, or zero.
    pub start_line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Address {
    InFile(u64),
    /// For code that has no file to be an offset in, such as the kernel's or a JIT's.
    AtRunTime(u64),
}

/// Who and what a sample is of. Parts that were not recorded, or not asked for, are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Context {
    pub event: Arc<str>,
    pub host: Arc<str>,
    pub recording: Arc<str>,
    pub comm: Arc<str>,
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    pub cpu: Option<u32>,
    /// The last names that the process and the thread had.
    pub process_name: Arc<str>,
    pub thread_name: Arc<str>,
}

/// The samples that share a context, a stack and, if it is kept, a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub context: ContextId,
    pub stack: StackId,
    /// Nanoseconds on the recording's clock.
    pub time: Option<NonZeroU64>,
    pub weight: Weight,
}

/// One of the recordings that went into a profile.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Recording {
    pub host: String,
    pub name: String,
    /// The `perf record` command line.
    pub command: String,
    /// The events that were recorded, whether or not any sample is left of them.
    pub events: Vec<String>,
}

/// Resolved samples that need neither their recordings nor the binaries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    pub(crate) objects: Vec<Object>,
    pub(crate) frames: Vec<Frame>,
    pub(crate) stacks: Vec<Node>,
    pub(crate) contexts: Vec<Context>,
    pub(crate) rows: Vec<Row>,
    pub(crate) recordings: BTreeMap<Recording, Activity>,
    pub(crate) trust: Trust,
}

impl Profile {
    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    pub fn contexts(&self) -> &[Context] {
        &self.contexts
    }

    /// Sorted by context, then stack, then time.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// How many stacks there are, with every prefix of one.
    pub fn stack_count(&self) -> usize {
        self.stacks.len()
    }

    pub fn recordings(&self) -> &BTreeMap<Recording, Activity> {
        &self.recordings
    }

    pub fn trust(&self) -> &Trust {
        &self.trust
    }

    pub fn object(&self, id: ObjectId) -> &Object {
        &self.objects[id.index()]
    }

    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.index()]
    }

    pub fn context(&self, id: ContextId) -> &Context {
        &self.contexts[id.index()]
    }

    /// Renames each recording to `FILE/NAME`, so that it stays apart from one of the same name in another profile.
    pub fn qualify_recordings(&mut self, file: &str) {
        // One prefix for all keeps the order.
        for context in self.contexts.iter_mut().filter(|context| !context.recording.is_empty()) {
            context.recording = format!("{file}/{}", context.recording).into();
        }
        for (recording, activity) in std::mem::take(&mut self.recordings) {
            self.recordings.insert(Recording { name: format!("{file}/{}", recording.name), ..recording }, activity);
        }
    }

    /// Equal for copies of a profile, and all but certain to differ for two runs.
    pub fn digest(&self) -> u64 {
        let mut hasher = FixedState::default().build_hasher();
        (&self.frames, &self.contexts).hash(&mut hasher);
        self.rows.iter().for_each(|row| (row.context, row.stack, row.weight.period).hash(&mut hasher));
        self.recordings.values().for_each(|activity| activity.span().hash(&mut hasher));
        hasher.finish()
    }

    /// Each context with its rows.
    pub fn by_context(&self) -> impl Iterator<Item = (&Context, &[Row])> {
        let mut rest = &self.rows[..];
        std::iter::from_fn(move || {
            let id = rest.first()?.context;
            let own = rest.split_off(..rest.partition_point(|row| row.context == id))?;
            Some((self.context(id), own))
        })
    }

    /// Each event with its total, the most sampled first.
    pub fn events(&self) -> Vec<(&str, Weight)> {
        let mut totals = BTreeMap::<&str, Weight>::new();
        for (context, rows) in self.by_context() {
            *totals.entry(&context.event).or_default() += rows.iter().map(|row| row.weight).sum();
        }
        let mut totals: Vec<_> = totals.into_iter().collect();
        totals.sort_by_key(|(_, total)| Reverse(total.samples));
        totals
    }

    pub fn cursor(&self) -> StackCursor<'_> {
        StackCursor::new(&self.stacks)
    }

    /// The frames of a stack, from the sampled one to the root.
    pub fn stack(&self, id: StackId) -> impl Iterator<Item = FrameId> {
        let mut at = id.index();
        std::iter::from_fn(move || {
            let node = (at != 0).then(|| self.stacks[at])?;
            at = node.parent as usize;
            Some(FrameId(node.item))
        })
    }

    /// Every stack but the empty one, in order of id, as the stack of its callers and its last frame.
    pub fn stacks(&self) -> impl Iterator<Item = (StackId, FrameId)> {
        self.stacks[1..].iter().map(|node| (StackId(node.parent), FrameId(node.item)))
    }

    /// The sampled function: the innermost frame that was not inlined.
    pub fn leaf(&self, id: StackId) -> Option<FrameId> {
        self.stack(id).find(|&frame| !self.frame(frame).inlined).or_else(|| self.stack(id).next())
    }

    /// A frame's name in exports: its function, else `OBJECT+0xOFFSET`, else `[OBJECT]`.
    pub fn label<'a>(&'a self, frame: &'a Frame) -> Cow<'a, str> {
        let object = &self.object(frame.object).name;
        match &frame.place {
            FrameName::Function(name) => name.into(),
            FrameName::Offset(offset) => format!("{object}+{offset:#x}").into(),
            FrameName::Unknown if object.starts_with('[') => object.into(),
            FrameName::Unknown => format!("[{object}]").into(),
        }
    }
}

/// Folds stacks from root to leaf, visiting each shared prefix once.
#[derive(Debug)]
pub struct StackFold<'a, T> {
    stacks: &'a [Node],
    root: T,
    /// For each stack, the round in which it was last folded, and the result.
    folded: Vec<(u32, T)>,
    round: u32,
    path: Vec<u32>,
}

impl<'a, T: Copy> StackFold<'a, T> {
    /// `root` is the value of the empty stack.
    pub fn new(profile: &'a Profile, root: T) -> Self {
        let stacks = &profile.stacks;
        Self { stacks, root, folded: vec![(0, root); stacks.len()], round: 1, path: Vec::new() }
    }

    /// Forgets all results, and starts from another root.
    pub fn restart(&mut self, root: T) {
        self.root = root;
        self.round += 1;
    }

    #[inline]
    pub fn fold(&mut self, stack: StackId, mut step: impl FnMut(T, FrameId) -> T) -> T {
        let mut at = stack.0;
        while at != 0 && self.folded[at as usize].0 != self.round {
            self.path.push(at);
            at = self.stacks[at as usize].parent;
        }
        let mut value = if at == 0 { self.root } else { self.folded[at as usize].1 };
        while let Some(at) = self.path.pop() {
            value = step(value, FrameId(self.stacks[at as usize].item));
            self.folded[at as usize] = (self.round, value);
        }
        value
    }
}
