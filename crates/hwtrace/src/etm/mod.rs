//! Arm CoreSight: ETMv4 and ETE instruction trace.
//!
//! ```text
//! slice -> frames -> one source's packets -> screened -> OpenCSD -> steps -> samples
//! ```

mod flow;
mod frames;
mod opencsd;
mod packets;
mod sources;
mod step;
mod survey;
mod synthesis;

use fastreport_format::field;
use fastreport_units::{Cpu, Moment, Pid, TaskIds};

use self::flow::{Flow, Setting};
use self::sources::Sources;
use self::step::Step;
use self::survey::PacketRange;
use self::synthesis::Synthesizer;
use crate::clock::Clock;
use crate::code::{Code, Everywhere};
use crate::event::{Event, Kind, fields_if};
use crate::info::Unit;
use crate::input::Input;
use crate::loss::{Loss, Losses};
use crate::options::Itrace;
use crate::pieces::{Piece, Pieces, Workers};
use crate::records::TraceId;
use crate::sample::Receiver;
use crate::slices::Slice;
use crate::tally::Count;

/// The most steps that are kept from counting a piece for sampling it. A piece with more is decoded again.
const KEPT_STEPS: usize = 1 << 20;

pub(crate) struct CoreSightTrace {
    pub pieces: Pieces<PacketRange>,
    sources: Sources,
}

impl CoreSightTrace {
    pub fn open(
        input: &Input,
        units: Vec<Unit>,
        ids: Vec<TraceId>,
        slices: Vec<Slice>,
        piece_size: usize,
        workers: &impl Workers,
        losses: &mut Losses,
    ) -> Self {
        let sources = Sources::new(units, ids);
        let surveys = workers.map(slices.len(), |index| sources.survey(input, &slices[index], index, piece_size));
        Self { pieces: Pieces::new(slices, surveys, losses), sources }
    }

    pub fn events(options: &Itrace) -> Vec<Event> {
        let stacks = fields_if(options.has_callchains(), field::CALLCHAIN)
            | fields_if(options.has_branch_stacks(), field::BRANCH_STACK);
        let event = |kind, period, fields| Event { kind, period, fields: fields | field::TIME, shows_modifiers: true };
        let branches = options.branches.then(|| event(Kind::Branches, 1, field::ADDR));
        let instructions = options.instructions.then(|| event(Kind::Instructions, options.period(), stacks));
        branches.into_iter().chain(instructions).collect()
    }

    /// Calls `work` with a piece's flow. Also returns whether all of its bytes were there.
    fn with_flow<T>(
        &self,
        input: &Input,
        index: usize,
        code: &dyn Code,
        work: impl FnOnce(&mut Flow<'_>) -> T,
    ) -> (T, bool) {
        let piece = &self.pieces.all[index];
        let slice = self.pieces.slice_of(piece);
        let running = |moment| input.running(slice, self.cpu_of(piece), moment);
        let setting = Setting { unit: piece.source, clock: input.clock, time: slice.moment, running: &running };
        let packets = survey::packets_of(input, slice, piece);
        let is_whole = packets.len() as u64 == piece.packets.length;
        (work(&mut Flow::new(&self.sources, setting, &piece.packets, &packets, code)), is_whole)
    }

    fn cpu_of(&self, piece: &Piece<PacketRange>) -> Cpu {
        let slice = self.pieces.slice_of(piece);
        if slice.framed { self.sources.units[piece.source].cpu } else { slice.cpu }
    }

    pub fn read(&self, input: &Input, index: usize, code: &dyn Code, out: &mut impl Receiver) -> Losses {
        let piece = &self.pieces.all[index];
        let options = &input.options;
        let mut kept = None;
        let mut phase = 0;
        if options.instructions && options.period() > 1 {
            let before = self.pieces.tally.before(index, |other| {
                let keep = if other == index { KEPT_STEPS } else { 0 };
                let count = |flow: &mut Flow<'_>| count(flow, options.has_branch_stacks(), keep);
                let ((count, steps), is_whole) = self.with_flow(input, other, code, count);
                if other == index {
                    kept = steps.map(|steps| (steps, is_whole));
                }
                count
            });
            phase = before.count % options.period();
        }
        let cpu = self.cpu_of(piece);
        let mut synthesizer = Synthesizer::new(options, code, cpu, phase);
        let mut follow = |steps: &[Step]| steps.iter().for_each(|step| synthesizer.step(step, out));
        let stream = |flow: &mut Flow<'_>| {
            let mut steps = Vec::new();
            let mut has_more = true;
            while has_more {
                steps.clear();
                has_more = flow.fill(&mut steps);
                follow(&steps);
            }
        };
        let ((), is_whole) = match kept {
            Some((steps, is_whole)) => (follow(&steps), is_whole),
            None => self.with_flow(input, index, code, stream),
        };
        if !piece.packets.is_continued {
            synthesizer.finish(piece.is_followed, out);
        }
        if !is_whole {
            synthesizer.sampler.losses.add(Loss::MissingData);
        }
        synthesizer.sampler.losses
    }
}

/// Counts a flow's own instructions. Returns its steps too, unless they are more than `keep`.
fn count(flow: &mut Flow<'_>, restarts_at_gaps: bool, keep: usize) -> (Count, Option<Vec<Step>>) {
    let mut total = Count::default();
    let mut steps = Vec::new();
    let mut is_own = false;
    let mut is_kept = true;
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
    let registers =
        Unit { idr0: 0x0800_0ea1, idr1: 0x4100_fff0, idr2: 0x2000_1088, idr8: speculation.into(), ..Unit::default() };
    let sources = Sources::new(vec![Unit { config, architecture: Some(0x4773_5a13), ..registers }], Vec::new());
    let running = &|_| TaskIds::leader_of(Pid::new(1));
    let setting = Setting { unit: 0, clock: Some(Clock::IDENTITY), time: Moment(1), running };
    count(&mut Flow::new(&sources, setting, &PacketRange::default(), packets, &Everywhere(code)), false, 0).0.count
}
