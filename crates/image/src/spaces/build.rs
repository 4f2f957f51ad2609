//! From forks, execs and mappings to address spaces. Their numbers follow from their order alone, so once they are
//! listed by process each can be placed without waiting for the others.

use fastreport_parallel::{JOB_ITEMS, LIGHT_JOB_ITEMS, append_all, map_light, sort_light};
use fastreport_units::{Moment, Pid};
use foldhash::HashMap;
use rayon::prelude::*;

use super::{Layer, Lineage, Origin, Space, SpaceId, Spaces};
use crate::clock::Clock;
use crate::histories::Histories;
use crate::mapping::{Mapping, MappingClass, MappingId};
use crate::mapping_index::MappingIndexes;

/// [`SpaceId::EMPTY`] and [`SpaceId::KERNEL`]. Those that were announced follow in order, and then the others.
const BUILT_IN: u32 = 2;

/// What gave a process a new space.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cause {
    /// With the process whose mappings it inherits.
    Fork(Option<Pid>),
    Exec,
}

#[derive(Clone, Copy, Debug)]
struct Start {
    time: Moment,
    pid: Pid,
    cause: Cause,
    next_mapping: MappingId,
}

/// What happened to address spaces, in order of time.
#[derive(Debug, Default)]
pub(crate) struct SpaceLog {
    starts: Vec<Start>,
    mappings: Vec<Mapping>,
    /// For each mapping, its process. The kernel's have none.
    makers: Vec<Option<Pid>>,
}

impl SpaceLog {
    pub fn with_room(mappings: usize) -> Self {
        Self { starts: Vec::new(), mappings: Vec::with_capacity(mappings), makers: Vec::with_capacity(mappings) }
    }

    pub fn start(&mut self, time: Moment, pid: Pid, cause: Cause) {
        self.starts.push(Start { time, pid, cause, next_mapping: MappingId(self.mappings.len() as u32) });
    }

    pub fn map(&mut self, pid: Option<Pid>, mapping: Mapping) {
        self.mappings.push(mapping);
        self.makers.push(pid);
    }

    pub fn append(&mut self, mut later: Vec<Self>) {
        let mut count = self.mappings.len() as u32;
        let starts = later.iter_mut().map(|log| {
            let before = count;
            count += log.mappings.len() as u32;
            (&mut log.starts, before)
        });
        map_light(
            starts,
            |(starts, _)| starts.len(),
            |(starts, before)| starts.iter_mut().for_each(|start| start.next_mapping.0 += before),
        );
        append_all(&mut self.starts, &Vec::from_iter(later.iter().map(|log| &log.starts[..])));
        append_all(&mut self.mappings, &Vec::from_iter(later.iter().map(|log| &log.mappings[..])));
        append_all(&mut self.makers, &Vec::from_iter(later.iter().map(|log| &log.makers[..])));
    }

    pub fn into_spaces(self, clock: Clock) -> Spaces {
        let processes = Histories::of(&self.starts, |start| Some(start.pid), |index| SpaceId(BUILT_IN + index));
        let mut owners = self.announced_owners(&processes);
        let early = self.makers.par_iter().zip(&owners).with_min_len(LIGHT_JOB_ITEMS);
        let mut early = Vec::from_par_iter(early.filter_map(|(&pid, &owner)| pid.filter(|_| owner == SpaceId::EMPTY)));
        sort_light(&mut early, |&pid| pid);
        early.dedup();
        let ids = (BUILT_IN + self.starts.len() as u32..).map(SpaceId);
        let unannounced = HashMap::from_iter(early.iter().copied().zip(ids));
        owners.par_iter_mut().zip(self.makers).with_min_len(LIGHT_JOB_ITEMS).for_each(|(owner, pid)| {
            if let (SpaceId::EMPTY, Some(pid)) = (*owner, pid) {
                *owner = unannounced[&pid];
            }
        });

        let announced = |(index, start): (usize, Start)| {
            let own = BUILT_IN + index as u32;
            let latest = |pid| processes.latest(pid, |space| space.0 < own).or_else(|| unannounced.get(&pid)).copied();
            let origin = match start.cause {
                Cause::Exec => Origin::Exec(latest(start.pid)),
                Cause::Fork(parent) => {
                    parent.and_then(latest).map_or(Origin::Unknown, |parent| Origin::Fork(parent, start.next_mapping))
                }
            };
            Space::new(start.pid, start.time, origin)
        };
        let always_there = |pid| Space::new(pid, Moment::START, Origin::Unknown);
        let mut spaces = Vec::with_capacity(BUILT_IN as usize + self.starts.len() + early.len());
        spaces.extend((0..BUILT_IN).map(|_| always_there(Pid::NONE)));
        spaces.par_extend(self.starts.into_par_iter().enumerate().with_min_len(JOB_ITEMS).map(announced));
        spaces.extend(early.into_iter().map(always_there));

        let mut mappings = self.mappings;
        let own = own_indexes(&mappings, &owners);
        mark_programs(&mut mappings, &owners, &spaces, &own);
        let (lineages, handed_down) = cut_lineages(&mut spaces, &own);
        Spaces { mappings, spaces, own, lineages, handed_down, processes, unannounced, clock }
    }

    /// The space of each mapping, or the empty one if none had been announced for its process.
    fn announced_owners(&self, processes: &Histories<Pid, SpaceId>) -> Vec<SpaceId> {
        let owner = |(index, pid): (usize, &Option<Pid>)| {
            let Some(pid) = *pid else { return SpaceId::KERNEL };
            let has_begun = |space: &SpaceId| self.starts[(space.0 - BUILT_IN) as usize].next_mapping.index() <= index;
            processes.latest(pid, has_begun).copied().unwrap_or(SpaceId::EMPTY)
        };
        self.makers.par_iter().enumerate().with_min_len(JOB_ITEMS).map(owner).collect()
    }
}

fn own_indexes(mappings: &[Mapping], owners: &[SpaceId]) -> MappingIndexes {
    let entry = |(index, (mapping, owner)): (usize, (&Mapping, &SpaceId))| {
        let layer = if mapping.class == MappingClass::Anonymous { Layer::Anonymous } else { Layer::Named };
        (layer.of(owner.0), MappingId(index as u32))
    };
    MappingIndexes::of(mappings.par_iter().zip(owners).enumerate().with_min_len(LIGHT_JOB_ITEMS).map(entry).collect())
}

/// A program is the first file that is mapped after an exec, or that is listed for a process that was running already.
fn mark_programs(mappings: &mut [Mapping], owners: &[SpaceId], spaces: &[Space], own: &MappingIndexes) {
    let is_program = |(mapping, &owner): (&Mapping, &SpaceId)| {
        mapping.class == MappingClass::File
            && owner != SpaceId::KERNEL
            && (matches!(spaces[owner.0 as usize].origin, Origin::Exec(_)) || mapping.made == Moment::START)
            && mappings[own.get(Layer::Named.of(owner.0)).ids[0].index()].object == mapping.object
    };
    let marks = Vec::from_par_iter(mappings.par_iter().zip(owners).with_min_len(LIGHT_JOB_ITEMS).map(is_program));
    let marked = mappings.par_iter_mut().zip(marks).with_min_len(LIGHT_JOB_ITEMS).filter(|&(_, is_program)| is_program);
    marked.for_each(|(mapping, _)| mapping.class = MappingClass::Program);
}

/// Also returns what each lineage hands down. A parent that has a parent itself has a lower number than its children.
fn cut_lineages(spaces: &mut [Space], own: &MappingIndexes) -> (Vec<Lineage>, MappingIndexes) {
    let mut descendants = vec![0u32; spaces.len()];
    // A child without children ends its path anyway, so joining a lineage would save it nothing.
    let mut heirs = HashMap::<SpaceId, usize>::default();
    for (child, space) in spaces.iter().enumerate().rev() {
        let Some((parent, _)) = space.parent() else { continue };
        descendants[parent.0 as usize] += descendants[child] + 1;
        if descendants[child] > 0 && heirs.get(&parent).is_none_or(|&heir| descendants[child] > descendants[heir]) {
            heirs.insert(parent, child);
        }
    }
    let mut heirs = Vec::from_iter(heirs.into_values());
    heirs.sort_unstable();
    let mut lineages = Vec::new();
    let mut handed_down = Vec::new();
    for heir in heirs {
        let Some((id, fork)) = spaces[heir].parent() else { continue };
        let parent = &spaces[id.0 as usize];
        let lineage = parent.lineage.unwrap_or_else(|| {
            lineages.push(Lineage { parent: parent.parent() });
            lineages.len() as u32 - 1
        });
        for layer in Layer::BOTH {
            let before_fork = own.get(layer.of(id.0)).ids.iter().take_while(|&&mapping| mapping < fork);
            handed_down.extend(before_fork.map(|&mapping| (layer.of(lineage), mapping)));
        }
        spaces[heir].lineage = Some(lineage);
    }
    (lineages, MappingIndexes::of(handed_down))
}
