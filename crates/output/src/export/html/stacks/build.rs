//! From a profile's rows to nodes and cells. A profile's stacks are numbered depth first, so each range of them makes a
//! stretch of nodes, and can be a job of its own.

use std::collections::BTreeMap;

use fastreport_profile::{Profile, Row, StackId};
use rayon::prelude::*;

use super::{Cell, Node, Placement, ROOT, Stacks};
use crate::export::html::names::Names;

/// A job gets about so many rows, or as many as there are contexts to look into.
const JOB_ROWS: usize = 1 << 13;
const PICKS_PER_JOB: usize = 8;

/// The rows of one command that have some range of stacks.
struct Job<'a> {
    command: u32,
    /// The last stack of the command's earlier jobs, if it has any.
    follows: Option<StackId>,
    /// Each from one context.
    parts: Vec<&'a [Row]>,
}

impl Stacks {
    /// `threads` has the thread of each context.
    pub fn new(profile: &Profile, event: &str, names: &Names, threads: &[u32]) -> Self {
        let mut commands = BTreeMap::<u32, Vec<_>>::new();
        for (_, rows) in profile.by_context().filter(|(context, _)| &*context.event == event) {
            commands.entry(names.of_contexts[rows[0].context.index()]).or_default().push(rows);
        }
        let jobs = commands.into_par_iter().flat_map_iter(|(command, contexts)| Job::cut(command, contexts));
        let jobs = Vec::from_par_iter(jobs);
        let mut cells = Vec::from_par_iter(rayon::iter::repeat_n(Cell::default(), jobs.iter().map(Job::rows).sum()));
        let mut rest = &mut cells[..];
        let mut places = Vec::from_iter(jobs.iter().filter_map(|job| rest.split_off_mut(..job.rows())));
        let run = |(job, cells): (&Job<'_>, &mut &mut [Cell])| job.run(profile, names, threads, cells);
        let made = Vec::from_par_iter(jobs.par_iter().zip(&mut places).map(run));

        let mut nodes = Vec::with_capacity(1 + made.iter().map(Vec::len).sum::<usize>());
        nodes.push(ROOT);
        let mut firsts = Vec::new();
        for part in made {
            firsts.push(nodes.len() as u32);
            nodes.extend(part);
        }
        (places, firsts)
            .into_par_iter()
            .for_each(|(cells, first)| cells.iter_mut().for_each(|cell| cell.node += first));
        Self { nodes, cells }
    }
}

impl<'a> Job<'a> {
    /// The rows of each of the `contexts` are in the order of their stacks.
    fn cut(command: u32, mut contexts: Vec<&'a [Row]>) -> Vec<Self> {
        let step = JOB_ROWS.max(contexts.len()) / PICKS_PER_JOB;
        let mut picks = Vec::from_iter(contexts.iter().copied().flatten().step_by(step).map(|row| row.stack));
        picks.sort_unstable();
        let mut jobs = Vec::new();
        let mut follows = None;
        for end in picks.into_iter().step_by(PICKS_PER_JOB).skip(1).map(Some).chain([None]) {
            let take = |rows: &mut &'a [Row]| {
                let count = rows.partition_point(|row| end.is_none_or(|end| row.stack < end));
                rows.split_off(..count).filter(|taken| !taken.is_empty())
            };
            let parts = Vec::from_iter(contexts.iter_mut().filter_map(take));
            if let Some(last) = parts.iter().map(|rows| rows[rows.len() - 1].stack).max() {
                jobs.push(Self { command, follows: follows.replace(last), parts });
            }
        }
        jobs
    }

    fn rows(&self) -> usize {
        self.parts.iter().map(|rows| rows.len()).sum()
    }

    /// Returns its nodes, and fills in its `cells`, which number them from zero.
    fn run(&self, profile: &Profile, names: &Names, threads: &[u32], cells: &mut [Cell]) -> Vec<Node> {
        let mut placed = Vec::with_capacity(cells.len());
        for rows in &self.parts {
            let thread = threads[rows[0].context.index()];
            let cpu = profile.context(rows[0].context).cpu.map_or(0, |cpu| cpu.saturating_add(1));
            let place = |row: &Row| Placement { thread, cpu, step: row.time.map_or(0, |code| code.get() as u32) };
            placed.extend(rows.iter().map(|row| (row.stack, place(row), row.weight)));
        }
        // Each part is in order already, so this only merges. One number is compared without a branch.
        placed.sort_by_key(|&(stack, Placement { thread, cpu, step }, _)| {
            [stack.index() as u32, thread, cpu, step].into_iter().fold(0, |key, part| key << 32 | u128::from(part))
        });
        let mut nodes = Vec::new();
        let mut cursor = profile.cursor();
        match self.follows {
            Some(stack) => _ = cursor.move_to(stack),
            None => nodes.push(Node { name: self.command, depth: 1 }),
        }
        for (cell, (stack, place, weight)) in cells.iter_mut().zip(placed) {
            let (kept, new) = cursor.move_to(stack);
            let depths = kept as u32 + 2..;
            nodes.extend(
                new.iter().zip(depths).map(|(frame, depth)| Node { name: names.of_frames[frame.index()], depth }),
            );
            // No stack is part of one that comes before it, so it ends at the latest node.
            *cell = Cell { node: nodes.len() as u32 - 1, place, weight };
        }
        nodes
    }
}

#[test]
fn every_cell_hangs_at_its_own_stack_however_many_jobs_there_are() {
    use std::collections::BTreeSet;

    use fastreport_profile::{Builder, Context, Frame, FrameName, Mode, Object, Weight};

    let mut builder = Builder::default();
    let object = builder.object(Object { name: "o".into(), path: "/o".into(), build_id: None });
    let frame = |name: u32| {
        let place = FrameName::Function(name.to_string());
        Frame { object, place, mode: Mode::User, inlined: false, source: None, site: Default::default() }
    };
    let frames = Vec::from_iter((0..5).map(|name| builder.frame(frame(name))));
    let mut expected = BTreeMap::<_, u64>::new();
    for sample in 0..100_000u32 {
        let dice = sample.wrapping_mul(2_654_435_761) >> 4;
        let comm = ["a", "a", "b"][sample as usize % 3];
        let cpu = sample % 7;
        let stack = Vec::from_iter((0..dice % 9).map(|depth| (dice >> (2 * depth + 4)) as usize % 5));
        let context = builder.context(Context { comm: comm.into(), cpu: Some(cpu), ..Context::default() });
        let weight = Weight { samples: 1, period: sample.into() };
        builder.add(context, &Vec::from_iter(stack.iter().map(|&name| frames[name])), None, weight);
        let path = Vec::from_iter([comm.to_owned()].into_iter().chain(stack.iter().map(usize::to_string)));
        *expected.entry((path, cpu + 1)).or_default() += weight.period;
    }
    let profile = builder.finish();
    assert!(profile.rows().len() > 3 * JOB_ROWS);
    let names = Names::new(&profile);
    let Stacks { nodes, cells } = Stacks::new(&profile, "", &names, &[0; 14]);

    let mut path = Vec::new();
    let paths = Vec::from_iter(nodes[1..].iter().map(|node| {
        path.truncate(node.depth as usize - 1);
        path.push(names.all[node.name as usize].name.clone());
        path.clone()
    }));
    assert_eq!(BTreeSet::from_iter(&paths).len(), paths.len());
    let found = cells.iter().map(|cell| ((paths[cell.node as usize - 1].clone(), cell.place.cpu), cell.weight.period));
    assert!(found.eq(expected));
}
