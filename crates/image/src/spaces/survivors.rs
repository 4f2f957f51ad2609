//! The processes that outlived a recording, and whose mappings they have.

use fastreport_parallel::{LIGHT_JOB_ITEMS, sort_light};
use fastreport_units::Pid;
use rayon::prelude::*;

use super::{SpaceId, Spaces};
use crate::mapping::Mapping;
use crate::tasks::Tasks;

const MOST_GENERATIONS: usize = 16;

pub struct Survivors<'a> {
    spaces: &'a Spaces,
    /// Sorted.
    living: Vec<Pid>,
    /// By space, its own process if that lives, or else one that lives with a copy of it, as a daemon does.
    holders: Vec<Option<Pid>>,
}

impl<'a> Survivors<'a> {
    pub fn of(tasks: &Tasks, spaces: &'a Spaces) -> Self {
        let leaders =
            tasks.all().par_iter().with_min_len(LIGHT_JOB_ITEMS).filter(|task| !task.is_gone && task.ids.is_leader());
        let mut living = Vec::from_par_iter(leaders.map(|task| task.ids.pid));
        living.extend(spaces.unannounced.keys());
        sort_light(&mut living, |&pid| pid);
        living.dedup();
        living.retain(|&pid| {
            tasks.with_id(pid.leader()).next_back().is_none_or(|last| !last.is_gone && last.ids.pid == pid)
        });

        let mut holders = vec![None; spaces.spaces.len()];
        for &pid in &living {
            let last_exit = tasks.with_id(pid.leader()).filter_map(|task| task.died).max();
            let all = spaces.processes.get(pid).iter().chain(spaces.unannounced.get(&pid));
            all.filter(|&&id| Some(spaces.space(id).since) >= last_exit)
                .for_each(|id| holders[id.0 as usize] = Some(pid));
        }
        for &pid in living.iter().rev() {
            copied_spaces(spaces, pid).for_each(|id| _ = holders[id.0 as usize].get_or_insert(pid));
        }
        Self { spaces, living, holders }
    }

    pub fn include(&self, pid: Pid) -> bool {
        self.living.binary_search(&pid).is_ok()
    }

    /// The processes whose memory `pid` last had a copy of, nearest first.
    pub fn forebears(&self, pid: Pid) -> impl Iterator<Item = Pid> {
        copied_spaces(self.spaces, pid).map(|id| self.spaces.space(id).pid)
    }

    /// All mappings, each with the survivor that may still have it, if any. They come in parts of so many `spaces`.
    pub fn mappings(&self, spaces: usize) -> impl Iterator<Item = impl Iterator<Item = (&Mapping, Option<Pid>)>> {
        let made_in = move |(id, &holder)| {
            let made = self.spaces.own_indexes(SpaceId(id)).into_iter().flat_map(|index| index.ids);
            made.map(move |&id| (self.spaces.mapping(id), holder))
        };
        let parts = (0..).step_by(spaces).zip(self.holders.chunks(spaces));
        parts.map(move |(first, holders)| (first..).zip(holders).flat_map(made_in))
    }
}

fn copied_spaces(spaces: &Spaces, pid: Pid) -> impl Iterator<Item = SpaceId> {
    let parent = |&id: &SpaceId| Some(spaces.space(id).parent()?.0);
    std::iter::successors(spaces.processes.get(pid).last().and_then(parent), parent).take(MOST_GENERATIONS)
}
