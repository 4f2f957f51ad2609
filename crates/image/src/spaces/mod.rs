//! Address spaces over time.
//!
//! Mappings are numbered in the order they were made, across the whole machine, and are never trimmed or removed: the
//! state of a space at any moment is "its mappings below some number", and the newest that covers an address wins.
//!
//! A forked space stores only its parent and the number at the fork. To keep lookups logarithmic in long chains of
//! forks, the family tree is cut into *lineages*: each space continues the lineage of its parent if it has the most
//! descendants among its siblings. A lineage lists once what is handed down along it, and a path to the root crosses
//! O(log n) lineages.

mod build;
mod survivors;

use fastreport_units::{Moment, Pid, RuntimeAddr, Span};
use foldhash::HashMap;

pub(crate) use self::build::{Cause, SpaceLog};
pub use self::survivors::Survivors;
use crate::clock::{Clock, EXEC_GRACE_NS, GRACE_NS};
use crate::histories::Histories;
use crate::mapping::{Mapping, MappingClass, MappingId};
use crate::mapping_index::{MappingIndex, MappingIndexes};

/// How many processes, from a child up through its forebears, are asked for the names of inherited JIT code.
const MOST_HOLDERS: usize = 8;
/// How many mappings, and how many ranges of addresses, are looked at to compare two snapshots.
const MOST_COMPARED: usize = 64;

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

    /// The same for all moments of a space, except that it tells those that see past an exec from the others.
    #[inline]
    pub fn family(self) -> u64 {
        u64::from(self.space.0) << 1 | u64::from(self.after_exec)
    }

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

/// A space and a lineage have two indexes each, because anonymous mappings hide only some of the others.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Layer {
    Named,
    Anonymous,
}

impl Layer {
    const BOTH: [Self; 2] = [Self::Named, Self::Anonymous];

    /// The number of this index of a space or a lineage.
    fn of(self, owner: u32) -> u32 {
        2 * owner + self as u32
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    /// It was there before the recording, or its FORK was lost.
    Unknown,
    /// With the first mapping made after the fork.
    Fork(SpaceId, MappingId),
    /// With the space that it replaced.
    Exec(Option<SpaceId>),
}

#[derive(Debug)]
struct Space {
    pid: Pid,
    since: Moment,
    origin: Origin,
    lineage: Option<u32>,
}

const _: () = assert!(size_of::<Space>() == 32);

impl Space {
    fn new(pid: Pid, since: Moment, origin: Origin) -> Self {
        Self { pid, since, origin, lineage: None }
    }

    fn parent(&self) -> Option<(SpaceId, MappingId)> {
        if let Origin::Fork(parent, fork) = self.origin { Some((parent, fork)) } else { None }
    }

    fn replaced(&self) -> Option<SpaceId> {
        if let Origin::Exec(replaced) = self.origin { replaced } else { None }
    }
}

#[derive(Debug)]
struct Lineage {
    /// The parent of the lineage's first space.
    parent: Option<(SpaceId, MappingId)>,
}

#[derive(Debug)]
pub struct Spaces {
    mappings: Vec<Mapping>,
    spaces: Vec<Space>,
    /// The mappings that each space has made.
    own: MappingIndexes,
    lineages: Vec<Lineage>,
    /// The mappings that are handed down along each lineage.
    handed_down: MappingIndexes,
    /// For each pid, the spaces that a fork or an exec began.
    processes: Histories<Pid, SpaceId>,
    /// The spaces of processes that mapped something before either was seen.
    unannounced: HashMap<Pid, SpaceId>,
    clock: Clock,
}

impl Spaces {
    pub fn mapping(&self, id: MappingId) -> &Mapping {
        &self.mappings[id.index()]
    }

    /// All that were ever made, in order.
    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// The space of `pid` at `time`. Narrows `valid` to the times for which the snapshot is the same.
    pub fn process_at(&self, pid: Pid, time: Moment, valid: &mut Span<Moment>) -> MapsSnapshot {
        let history = self.processes.get(pid);
        let begun = valid.count_until(time, history, |&id| self.space(id).since);
        let space = match history[..begun].last().or_else(|| self.unannounced.get(&pid)) {
            None if self.clock == Clock::Unordered => history.first(),
            space => space,
        };
        space.map_or(MapsSnapshot::EMPTY, |&space| self.snapshot(space, time, valid))
    }

    /// A space at `time`. Narrows `valid` likewise.
    pub fn snapshot(&self, id: SpaceId, time: Moment, valid: &mut Span<Moment>) -> MapsSnapshot {
        let space = self.space(id);
        let own = self.own_indexes(id);
        let mut first_after = |lead: u64| {
            let mut first = MappingId::END;
            for index in own.iter().filter(|index| !index.ids.is_empty()) {
                let made = valid.count_until(time, index.ids, |&id| self.mapping(id).made.saturating_sub(lead));
                first = index.ids.get(made).map_or(first, |&next| next.min(first));
            }
            first
        };
        let now = first_after(0);
        let soon = match self.clock {
            Clock::Nanoseconds => first_after(GRACE_NS),
            Clock::Ordered => now,
            Clock::Unordered => MappingId::END,
        };
        let after_exec = self.clock == Clock::Nanoseconds
            && space.replaced().is_some_and(|_| {
                let over = space.since.saturating_add(EXEC_GRACE_NS + 1);
                valid.cut(time, over);
                time < over
            });
        MapsSnapshot { space: id, now, soon, after_exec: after_exec.into() }
    }

    pub fn find(&self, maps: MapsSnapshot, address: RuntimeAddr) -> Lookup {
        let mut range = Span::ALL;
        if let Some((mapping, beneath)) = self.visible(maps.space, maps.now, address, &mut range) {
            return Lookup { mapping: Some(mapping), beneath, route: Route::Exact, range };
        }
        if maps.after_exec != 0
            && let Some(old) = self.space(maps.space).replaced()
            && let Some((mapping, beneath)) = self.visible(old, MappingId::END, address, &mut range)
        {
            return Lookup { mapping: Some(mapping), beneath, route: Route::BeforeExec, range };
        }
        if maps.now >= maps.soon {
            return Lookup { mapping: None, beneath: None, route: Route::Exact, range };
        }
        let indexes = self.own_indexes(maps.space).into_iter();
        let late = indexes.filter_map(|index| index.oldest(&self.mappings, address, maps.now..maps.soon, &mut range));
        let mapping = late.min().filter(|&id| self.mapping(id).class != MappingClass::Hole);
        Lookup { mapping, beneath: None, route: if mapping.is_some() { Route::Late } else { Route::Exact }, range }
    }

    /// Whether a process has only gained mappings between two snapshots, so that all that was mapped still shows the same.
    /// Where that would take long to tell, the answer is no.
    pub fn only_grows(&self, from: MapsSnapshot, to: MapsSnapshot) -> bool {
        let is_later = from.space == to.space && from.now <= to.now && from.soon <= to.soon;
        if !is_later || from.is_kernel() || from.after_exec != 0 || to.after_exec != 0 {
            return false;
        }
        let shown = |found: Lookup| {
            let mapping = self.mapping(found.mapping?);
            // Whether anonymous memory is a copy of the file beneath it is told by its size and place.
            let copy = found.beneath.map(|file| (file, mapping.span));
            Some((mapping.object, mapping.bias(), mapping.class, copy))
        };
        let made = self.own_indexes(from.space).into_iter().flat_map(|index| {
            let made_before = |limit| index.ids.partition_point(|&id| id < limit);
            &index.ids[made_before(from.now)..made_before(to.now)]
        });
        let mut compared = Vec::<Span<RuntimeAddr>>::new();
        let mut lookups = 0;
        // The newest mapping of a heap covers its earlier ones.
        for (count, span) in made.rev().map(|&id| self.mapping(id).span).enumerate() {
            if count == MOST_COMPARED {
                return false;
            }
            if compared.iter().any(|known| known.hull(span) == *known) {
                continue;
            }
            compared.push(span);
            let mut address = span.start;
            while address < span.end {
                let before = self.find(from, address);
                let after = self.find(to, address);
                lookups += 1;
                if lookups > MOST_COMPARED || (before.mapping.is_some() && shown(before) != shown(after)) {
                    return false;
                }
                address = before.range.end.min(after.range.end);
            }
        }
        true
    }

    /// The process of a snapshot, then the nearest forebears that had anonymous memory at `address` when they forked.
    pub fn holders(&self, maps: MapsSnapshot, address: RuntimeAddr) -> impl Iterator<Item = Pid> {
        let forebear = move |space: &&Space| {
            let (parent, fork) = space.parent()?;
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
        let named = self.newest(space, before, Layer::Named, address, range);
        let anonymous = self.newest(space, before, Layer::Anonymous, address, range);
        let class = named.map(|id| self.mapping(id).class);
        let file = if class == Some(MappingClass::Hole) { None } else { named };
        if anonymous > named && class != Some(MappingClass::Jitted) {
            Some((anonymous?, file))
        } else {
            Some((file?, None))
        }
    }

    /// The newest mapping at `address` in one layer of a space and of all that it inherited.
    #[inline(always)]
    fn newest(
        &self,
        mut id: SpaceId,
        mut before: MappingId,
        layer: Layer,
        address: RuntimeAddr,
        range: &mut Span<RuntimeAddr>,
    ) -> Option<MappingId> {
        loop {
            if let found @ Some(_) = self.own.get(layer.of(id.0)).newest(&self.mappings, address, before, range) {
                return found;
            }
            let space = self.space(id);
            (id, before) = space.parent()?;
            if let Some(lineage) = space.lineage {
                let inherited = self.handed_down.get(layer.of(lineage));
                if let found @ Some(_) = inherited.newest(&self.mappings, address, before, range) {
                    return found;
                }
                (id, before) = self.lineages[lineage as usize].parent?;
            }
        }
    }

    fn space(&self, id: SpaceId) -> &Space {
        &self.spaces[id.0 as usize]
    }

    #[inline(always)]
    fn own_indexes(&self, id: SpaceId) -> [MappingIndex<'_>; 2] {
        [self.own.get(Layer::Named.of(id.0)), self.own.get(Layer::Anonymous.of(id.0))]
    }
}
