//! Arm CoreSight: ETMv4 and ETE instruction trace.
//!
//! ```text
//! slice -> frames -> one source's packets -> screened -> OpenCSD -> steps -> samples
//! ```

mod flow;
mod frames;
mod history;
mod opencsd;
mod packets;
mod step;
mod survey;
mod synthesis;

use std::sync::{Mutex, PoisonError};

use self::flow::{Flow, Setting};
use self::opencsd::Tree;
use self::step::Step;
pub(crate) use self::survey::Entry;
use self::synthesis::Synthesizer;
use crate::code::{Code, Region};
use crate::info::Unit;
use crate::loss::{Loss, Losses};
use crate::notes::TraceId;
use crate::sample::{Sample, Thread};
use crate::slices::Slice;
use crate::tally::Count;
use crate::trace::{Piece, Trace};

/// The most steps that are kept from counting a piece for sampling it. A piece with more is decoded again.
const KEPT_STEPS: usize = 1 << 20;

pub(crate) struct CoreSight {
    units: Vec<Unit>,
    /// By id, then time.
    ids: Vec<TraceId>,
    /// The sink of each CPU, by CPU.
    sinks: Vec<(u32, u32)>,
    /// Idle decoders for each unit. OpenCSD keeps a little of every one that is made, so they are reused.
    trees: Vec<Mutex<Vec<Tree>>>,
}

impl CoreSight {
    pub fn new(units: Vec<Unit>, mut ids: Vec<TraceId>) -> Self {
        ids.sort();
        ids.dedup_by_key(|id| (id.id, id.cpu, id.sink));
        let mut sinks: Vec<_> = ids.iter().filter_map(|id| Some((id.cpu, id.sink?))).collect();
        sinks.sort();
        sinks.dedup();
        Self { trees: units.iter().map(|_| Mutex::default()).collect(), units, ids, sinks }
    }

    /// The unit that wrote an unframed slice. A thread's buffer may not say where it ran.
    fn unit_on(&self, cpu: u32) -> Option<usize> {
        self.units.iter().position(|unit| unit.cpu == cpu || cpu == u32::MAX)
    }

    /// The unit that had trace id `id` in the sink that `slice` came from.
    fn unit_with_id(&self, id: u8, slice: &Slice) -> Option<usize> {
        let named = &self.ids[self.ids.partition_point(|known| known.id < id)..];
        let named = named.iter().take_while(|known| known.id == id);
        let first = self.sinks.get(self.sinks.partition_point(|&(cpu, _)| cpu < slice.cpu));
        let sink = first.filter(|&&(cpu, _)| cpu == slice.cpu).map(|&(_, sink)| sink);
        let in_sink = named.filter(|known| sink.is_none() || known.sink.is_none() || known.sink == sink);
        // The latest before the slice's end, or else the first after it.
        match in_sink.min_by_key(|known| (known.time > slice.time, known.time.abs_diff(slice.time))) {
            Some(known) => self.unit_on(known.cpu),
            None if self.ids.is_empty() => self.units.iter().position(|unit| unit.trace_id == id),
            None => None,
        }
    }

    fn take_tree(&self, unit: usize) -> Option<Tree> {
        let idle = self.trees[unit].lock().unwrap_or_else(PoisonError::into_inner).pop();
        idle.or_else(|| Tree::new(&self.units[unit]))
    }

    fn return_tree(&self, unit: usize, tree: Tree) {
        self.trees[unit].lock().unwrap_or_else(PoisonError::into_inner).push(tree);
    }

    /// Calls `work` with a piece's flow. Also returns whether all of its bytes were there.
    fn with_flow<T>(
        &self,
        trace: &Trace,
        index: usize,
        code: &dyn Code,
        work: impl FnOnce(&mut Flow<'_>) -> T,
    ) -> (T, bool) {
        let (plan, piece) = (&trace.plan, &trace.pieces[index]);
        let slice = &plan.slices[piece.slice];
        let running = |time| plan.running(slice, self.cpu_of(piece, slice), time);
        let setting = Setting { unit: piece.source, clock: plan.clock, time: slice.time, running: &running };
        let packets = survey::packets_of(plan, piece);
        (work(&mut Flow::new(self, setting, &piece.entry, &packets, code)), packets.len() as u64 == piece.entry.length)
    }

    fn cpu_of(&self, piece: &Piece, slice: &Slice) -> u32 {
        if slice.framed { self.units[piece.source].cpu } else { slice.cpu }
    }

    pub fn read(&self, trace: &Trace, index: usize, code: &dyn Code, take: &mut impl FnMut(&Sample<'_>)) -> Losses {
        let (piece, options) = (&trace.pieces[index], &trace.plan.options);
        let (mut kept, mut phase) = (None, 0);
        if options.instructions && options.period() > 1 {
            let before = trace.tally.before(index, |other| {
                let keep = if other == index { KEPT_STEPS } else { 0 };
                let count = |flow: &mut Flow<'_>| count(flow, options.has_branch_stacks(), keep);
                let ((count, steps), is_whole) = self.with_flow(trace, other, code, count);
                if other == index {
                    kept = steps.map(|steps| (steps, is_whole));
                }
                count
            });
            phase = before % options.period();
        }
        let cpu = self.cpu_of(piece, &trace.plan.slices[piece.slice]);
        let mut synthesizer = Synthesizer::new(options, code, cpu, phase);
        let mut follow = |steps: &[Step]| steps.iter().for_each(|step| synthesizer.step(step, take));
        let stream = |flow: &mut Flow<'_>| {
            let (mut steps, mut has_more) = (Vec::new(), true);
            while has_more {
                steps.clear();
                has_more = flow.fill(&mut steps);
                follow(&steps);
            }
        };
        let ((), is_whole) = match kept {
            Some((steps, is_whole)) => (follow(&steps), is_whole),
            None => self.with_flow(trace, index, code, stream),
        };
        if !piece.entry.is_continued {
            synthesizer.finish(piece.is_followed, take);
        }
        if !is_whole {
            synthesizer.losses.add(Loss::MissingData);
        }
        synthesizer.losses
    }
}

/// Counts a flow's own instructions. Returns its steps too, unless they are more than `keep`.
fn count(flow: &mut Flow<'_>, restarts_at_gaps: bool, keep: usize) -> (Count, Option<Vec<Step>>) {
    let (mut total, mut steps, mut is_own, mut is_kept) = (Count::default(), Vec::new(), false, true);
    let mut has_more = true;
    while has_more {
        let known = steps.len();
        has_more = flow.fill(&mut steps);
        for step in &steps[known..] {
            match step {
                Step::Run(run) if is_own => total.count += u64::from(run.count),
                Step::Gap | Step::Corrupt if is_own && restarts_at_gaps => total = Count { restarted: true, count: 0 },
                Step::Handover => is_own = true,
                _ => {}
            }
        }
        is_kept &= steps.len() <= keep;
        if !is_kept {
            steps.clear();
        }
    }
    (total, is_kept.then_some(steps))
}

/// Decodes unframed ETE packets and counts the instructions. `code` is mapped at every multiple of 64 KB.
pub fn count_instructions(packets: &[u8], code: &[u8], config: u32, speculation: u8) -> u64 {
    struct Everywhere<'a>(&'a [u8]);

    impl Code for Everywhere<'_> {
        fn region(&self, _: Thread, _: u64, address: u64) -> Option<Region<'_>> {
            Some(Region { start: address & !0xffff, bytes: self.0, times: 0..u64::MAX })
        }
    }

    let (idr0, idr1, idr2, idr8) = (0x0800_0ea1, 0x4100_fff0, 0x2000_1088, speculation.into());
    let unit = Unit { config, idr0, idr1, idr2, idr8, architecture: Some(0x4773_5a13), ..Unit::default() };
    let (coresight, code) = (CoreSight::new(vec![unit], Vec::new()), Everywhere(code));
    let running = &|_| Thread { pid: 1, tid: 1 };
    let setting = Setting { unit: 0, clock: Some(crate::clock::Clock::IDENTITY), time: 1, running };
    count(&mut Flow::new(&coresight, setting, &Entry::default(), packets, &code), false, 0).0.count
}
