//! Address spaces over time.
//!
//! Mappings are numbered in the order they were made, across the whole machine, and are never trimmed or removed: the
//! state of a space at any moment is "its mappings below some number", and the newest that covers an address wins.
//!
//! A forked space stores only its parent and the number at the fork. To keep lookups logarithmic in long chains of
//! forks, the family tree is cut into *lineages*: each space continues the lineage of its parent if it has the most
//! descendants among its siblings. A lineage lists once what is handed down along it, and a path to the root crosses
//! O(log n) lineages.

use fastreport_units::{Moment, Pid, RuntimeAddr, Span};
use foldhash::HashMap;

use crate::clock::{Clock, EXEC_GRACE_NS, GRACE_NS};
use crate::mapping::{Mapping, MappingClass, MappingId};
use crate::mapping_index::MappingIndex;

/// How many processes, from a child up through its forebears, are asked for the names of inherited JIT code.
const MOST_HOLDERS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SpaceId(pub(crate) u32);

impl SpaceId {
    /// The space of a process that nothing is known of.
    pub const EMPTY: Self = Self(0);
    pub const KERNEL: Self = Self(1);
}

/// An address space at a moment. Lookups depend on nothing else, so equal snapshots give equal answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MapsSnapshot {
    space: SpaceId,
    /// The first mapping that has not been made yet, and the first that will not be made soon.
    now: MappingId,
    soon: MappingId,
    /// Whether the space from before an exec may serve addresses that this one lacks. It is a whole word, as snapshots
    /// without padding are compared in one step.
    after_exec: u32,
}

impl MapsSnapshot {
    pub const EMPTY: Self = Self { space: SpaceId::EMPTY, now: MappingId::END, soon: MappingId::END, after_exec: 0 };

    /// A cheap number for spreading snapshots over a cache.
    #[inline]
    pub fn hint(self) -> u64 {
        self.space.0.into()
    }

    pub fn is_kernel(self) -> bool {
        self.space == SpaceId::KERNEL
    }

    /// The snapshot for a sample taken in user mode, which cannot hold an earlier program's addresses.
    #[inline]
    pub fn in_user_mode(self) -> Self {
        Self { after_exec: 0, ..self }
    }
}

const _: () = assert!(size_of::<MapsSnapshot>() == 16);

/// How a mapping was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Exact,
    /// In the space that an exec has just replaced.
    BeforeExec,
    /// Stamped just after the moment asked about.
    Late,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lookup {
    pub mapping: Option<MappingId>,
    /// The file mapping that an anonymous `mapping` replaced.
    pub beneath: Option<MappingId>,
    pub route: Route,
    /// The addresses for which the answer is the same.
    pub range: Span<RuntimeAddr>,
}

/// Mappings in two indexes, because anonymous ones hide only some of the others.
#[derive(Debug, Default)]
struct Layer {
    named: MappingIndex,
    anonymous: MappingIndex,
}

impl Layer {
    fn indexes(&self) -> [&MappingIndex; 2] {
        [&self.named, &self.anonymous]
    }
}

#[derive(Debug, Default)]
struct Space {
    pid: Pid,
    own: Layer,
    /// The parent, and the first mapping made after the fork.
    parent: Option<(SpaceId, MappingId)>,
    /// The space that an exec replaced with this one, and when.
    replaced: Option<(SpaceId, Moment)>,
    from_exec: bool,
    lineage: Option<u32>,
}

#[derive(Debug)]
struct Lineage {
    handed_down: Layer,
    /// The parent of the lineage's first space.
    parent: Option<(SpaceId, MappingId)>,
}

#[derive(Debug)]
pub struct Spaces {
    mappings: Vec<Mapping>,
    spaces: Vec<Space>,
    lineages: Vec<Lineage>,
    /// For each pid, its spaces and when each began.
    processes: HashMap<Pid, Vec<(Moment, SpaceId)>>,
    clock: Clock,
}

impl Spaces {
    pub fn mapping(&self, id: MappingId) -> &Mapping {
        &self.mappings[id.index()]
    }

    /// The space of `pid` at `time`. Narrows `valid` to the times for which the snapshot is the same.
    pub fn process_at(&self, pid: Pid, time: Moment, valid: &mut Span<Moment>) -> MapsSnapshot {
        let Some(history) = self.processes.get(&pid) else { return MapsSnapshot::EMPTY };
        match valid.count_until(time, history, |&(since, _)| since).checked_sub(1) {
            Some(index) => self.snapshot(history[index].1, time, valid),
            None if self.clock == Clock::Unordered => self.snapshot(history[0].1, time, valid),
            None => MapsSnapshot::EMPTY,
        }
    }

    /// A space at `time`. Narrows `valid` likewise.
    pub fn snapshot(&self, id: SpaceId, time: Moment, valid: &mut Span<Moment>) -> MapsSnapshot {
        let space = &self.spaces[id.0 as usize];
        let mut first_after = |lead: u64| {
            let next = space.own.indexes().map(|index| {
                let made = valid.count_until(time, &index.ids, |&id| self.mapping(id).made.saturating_sub(lead));
                index.ids.get(made).copied().unwrap_or(MappingId::END)
            });
            next[0].min(next[1])
        };
        let now = first_after(0);
        let soon = match self.clock {
            Clock::Nanoseconds => first_after(GRACE_NS),
            Clock::Ordered => now,
            Clock::Unordered => MappingId::END,
        };
        let after_exec = self.clock == Clock::Nanoseconds
            && space.replaced.is_some_and(|(_, at)| {
                let over = at.saturating_add(EXEC_GRACE_NS + 1);
                valid.cut(time, over);
                time < over
            });
        MapsSnapshot { space: id, now, soon, after_exec: after_exec.into() }
    }

    pub fn find(&self, maps: MapsSnapshot, address: RuntimeAddr) -> Lookup {
        let space = &self.spaces[maps.space.0 as usize];
        let mut range = Span::ALL;
        if let Some((mapping, beneath)) = self.visible(maps.space, maps.now, address, &mut range) {
            return Lookup { mapping: Some(mapping), beneath, route: Route::Exact, range };
        }
        if maps.after_exec != 0
            && let Some((old, _)) = space.replaced
            && let Some((mapping, beneath)) = self.visible(old, MappingId::END, address, &mut range)
        {
            return Lookup { mapping: Some(mapping), beneath, route: Route::BeforeExec, range };
        }
        if maps.now >= maps.soon {
            return Lookup { mapping: None, beneath: None, route: Route::Exact, range };
        }
        let indexes = space.own.indexes().into_iter();
        let late = indexes.filter_map(|index| index.oldest(&self.mappings, address, maps.now..maps.soon, &mut range));
        let mapping = late.min().filter(|&id| self.mapping(id).class != MappingClass::Hole);
        Lookup { mapping, beneath: None, route: if mapping.is_some() { Route::Late } else { Route::Exact }, range }
    }

    /// The process of a snapshot, then the nearest forebears that had anonymous memory at `address` when they forked.
    pub fn holders(&self, maps: MapsSnapshot, address: RuntimeAddr) -> impl Iterator<Item = Pid> {
        let forebear = move |space: &&Space| {
            let (parent, fork) = space.parent?;
            let (mapping, _) = self.visible(parent, fork, address, &mut { Span::ALL })?;
            (self.mapping(mapping).class == MappingClass::Anonymous).then(|| &self.spaces[parent.0 as usize])
        };
        let spaces = std::iter::successors(Some(&self.spaces[maps.space.0 as usize]), forebear);
        spaces.take(MOST_HOLDERS).map(|space| space.pid)
    }

    /// The mapping that shows at `address`, and the file mapping beneath it if it is anonymous.
    fn visible(
        &self,
        space: SpaceId,
        before: MappingId,
        address: RuntimeAddr,
        range: &mut Span<RuntimeAddr>,
    ) -> Option<(MappingId, Option<MappingId>)> {
        let mut newest = |index: fn(&Layer) -> &MappingIndex| {
            let mut layers = self.layers(space, before);
            layers.find_map(|(layer, before)| index(layer).newest(&self.mappings, address, before, range))
        };
        let named = newest(|layer| &layer.named);
        let anonymous = newest(|layer| &layer.anonymous);
        let class = named.map(|id| self.mapping(id).class);
        let file = if class == Some(MappingClass::Hole) { None } else { named };
        if anonymous > named && class != Some(MappingClass::Jitted) {
            Some((anonymous?, file))
        } else {
            Some((file?, None))
        }
    }

    /// The layers that make up a space, newest first, each with the first mapping that does not count.
    fn layers(&self, space: SpaceId, before: MappingId) -> impl Iterator<Item = (&Layer, MappingId)> {
        let lineage = |space: &Space| space.lineage.map(|index| &self.lineages[index as usize]);
        let steps = std::iter::successors(Some((space, before)), move |(id, _)| {
            let space = &self.spaces[id.0 as usize];
            lineage(space).map_or(space.parent, |lineage| lineage.parent)
        });
        steps.flat_map(move |(id, before)| {
            let space = &self.spaces[id.0 as usize];
            let inherited = lineage(space).zip(space.parent).map(|(lineage, (_, fork))| (&lineage.handed_down, fork));
            std::iter::once((&space.own, before)).chain(inherited)
        })
    }
}

/// Building. Times never go back.
impl Spaces {
    pub(crate) fn new(clock: Clock) -> Self {
        let spaces = vec![Space::default(), Space::default()];
        Self { mappings: Vec::new(), spaces, lineages: Vec::new(), processes: HashMap::default(), clock }
    }

    pub(crate) fn fork(&mut self, time: Moment, pid: Pid, parent: Option<Pid>) {
        let parent = parent.and_then(|pid| self.current(pid)).map(|space| (space, self.next_mapping()));
        self.begin(time, pid, Space { parent, ..Space::default() });
    }

    pub(crate) fn exec(&mut self, time: Moment, pid: Pid) {
        let replaced = self.current(pid).map(|space| (space, time));
        self.begin(time, pid, Space { replaced, from_exec: true, ..Space::default() });
    }

    /// Adds a mapping to a process, or to the kernel.
    pub(crate) fn map(&mut self, pid: Option<Pid>, mut mapping: Mapping) {
        let space = pid.map_or(SpaceId::KERNEL, |pid| {
            self.current(pid).unwrap_or_else(|| self.begin(Moment::START, pid, Space::default()))
        });
        let id = self.next_mapping();
        let Space { own, from_exec, .. } = &mut self.spaces[space.0 as usize];
        let is_first_file =
            own.named.ids.first().is_none_or(|first| self.mappings[first.index()].object == mapping.object);
        if mapping.class == MappingClass::File
            && pid.is_some()
            && (*from_exec || mapping.made == Moment::START)
            && is_first_file
        {
            mapping.class = MappingClass::Program;
        }
        if mapping.class == MappingClass::Anonymous { &mut own.anonymous } else { &mut own.named }.ids.push(id);
        self.mappings.push(mapping);
    }

    /// Cuts the family tree into lineages. Parents have lower numbers than their children.
    pub(crate) fn freeze(&mut self) {
        let parent_of = |space: &Space| space.parent.map(|(parent, _)| parent.0 as usize);
        let mut sizes = vec![1u32; self.spaces.len()];
        let mut heirs: Vec<Option<usize>> = vec![None; self.spaces.len()];
        for (child, space) in self.spaces.iter().enumerate().rev() {
            let Some(parent) = parent_of(space) else { continue };
            sizes[parent] += sizes[child];
            // A child without children ends its path anyway, so joining a lineage would save it nothing.
            if sizes[child] > heirs[parent].map_or(1, |heir| sizes[heir]) {
                heirs[parent] = Some(child);
            }
        }
        for (parent, heir) in heirs.into_iter().enumerate().filter_map(|(parent, heir)| Some((parent, heir?))) {
            let Some((_, fork)) = self.spaces[heir].parent else { continue };
            let parent = &self.spaces[parent];
            let index = parent.lineage.unwrap_or_else(|| {
                self.lineages.push(Lineage { handed_down: Layer::default(), parent: parent.parent });
                self.lineages.len() as u32 - 1
            });
            let layer = &mut self.lineages[index as usize].handed_down;
            for (to, from) in [&mut layer.named, &mut layer.anonymous].into_iter().zip(parent.own.indexes()) {
                to.ids.extend(from.ids.iter().take_while(|&&id| id < fork));
            }
            self.spaces[heir].lineage = Some(index);
        }
    }

    fn next_mapping(&self) -> MappingId {
        MappingId(self.mappings.len() as u32)
    }

    fn current(&self, pid: Pid) -> Option<SpaceId> {
        self.processes.get(&pid)?.last().map(|&(_, space)| space)
    }

    fn begin(&mut self, time: Moment, pid: Pid, space: Space) -> SpaceId {
        let id = SpaceId(self.spaces.len() as u32);
        self.spaces.push(Space { pid, ..space });
        self.processes.entry(pid).or_insert_with(|| Vec::with_capacity(2)).push((time, id));
        id
    }
}
