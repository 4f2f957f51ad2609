//! Reading the pieces of a trace, with what each needs from those before it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use fastreport_format::field;

use super::blocks::Blocks;
use super::calls::{Stint, stacks_at_starts};
use super::flow::{Flow, range_of};
use super::period::{Countdown, Meters};
use super::steps::{Happening, Steps};
use super::survey::{self, Cutting, Piece};
use super::synthesis::{Calls, Synthesizer};
use super::track::{self, Track};
use super::walker::Walker;
use crate::code::Code;
use crate::event::{Event, Kind, fields_if};
use crate::info::PtSetup;
use crate::input::Input;
use crate::loss::{Loss, Losses};
use crate::options::Command;
use crate::pieces::{Workers, predecessors};
use crate::records::{Buffer, Claim, Queue};
use crate::sample::{Receiver, Sample};
use crate::synthesis::CallStack;
use crate::tally::{Count, Tally};

/// The most bytes of steps that are kept from counting a piece for sampling it. A piece with more is decoded again.
const KEPT_BYTES: usize = 8 << 20;
/// A byte of trace is about as much work as so many bytes of other samples. If it gives a sample for each branch or
/// instruction, and all of them are written out, it is as much text as so many.
const DENSITY: usize = 4;
const BRANCH_DENSITY: usize = 40;
const INSTRUCTION_DENSITY: usize = 512;

pub(crate) struct PtTrace {
    pub(super) setup: PtSetup,
    pub(super) tracks: Vec<Track>,
    pub pieces: Vec<Piece>,
    /// The pieces of each queue, in order.
    pub(super) queues: BTreeMap<Queue, Vec<usize>>,
    countdown: Countdown,
    instructions: Tally<Count>,
    meters: Tally<Meters>,
    /// For each piece, the call stack at the start of each stint. Empty unless calls are followed.
    stacks: Vec<Vec<Arc<CallStack>>>,
    /// The caches and buffers that no reader is using.
    idle: Mutex<Vec<(Blocks, Steps)>>,
}

/// A piece that is being decoded.
pub(super) struct Decoding<'a> {
    trace: &'a PtTrace,
    pub flow: Option<Flow<'a>>,
    is_whole: bool,
    /// Whether the flow holds all the steps of the piece.
    is_kept: bool,
}

impl Drop for Decoding<'_> {
    fn drop(&mut self) {
        if let Some(Flow { walker, .. }) = self.flow.take().filter(|flow| !flow.walker.blocks.is_overgrown()) {
            self.trace.idle.lock().unwrap_or_else(PoisonError::into_inner).push((walker.blocks, walker.steps));
        }
    }
}

impl Decoding<'_> {
    /// Gives all the steps to `take`, in batches, each with the number of its first mark. They are kept for the next
    /// call if they are no more than `keep` bytes.
    fn replay(&mut self, keep: usize, mut take: impl FnMut(&Blocks, &Steps, usize)) {
        let Some(flow) = &mut self.flow else { return };
        if self.is_kept {
            return take(&flow.walker.blocks, &flow.walker.steps, 0);
        }
        self.is_kept = true;
        let mut has_more = true;
        while has_more {
            let known = flow.walker.steps.marks.len();
            has_more = flow.fill();
            take(&flow.walker.blocks, &flow.walker.steps, known);
            self.is_kept &= flow.walker.steps.bytes() <= keep;
            if !self.is_kept {
                flow.walker.steps.clear();
            }
        }
    }

    fn synthesize(&mut self, keep: usize, synthesizer: &mut Synthesizer<'_>, out: &mut impl Receiver) {
        self.replay(keep, |blocks, steps, first_mark| synthesizer.take(blocks, steps, first_mark, out));
    }

    /// The piece's own instructions.
    fn count(&mut self, keep: usize) -> Count {
        let mut first = 0;
        let mut last = 0;
        self.replay(keep, |_, steps, first_mark| {
            let marks = &steps.marks[first_mark..];
            first = marks
                .iter()
                .find(|mark| matches!(mark.what, Happening::Handover))
                .map_or(first, |mark| mark.instructions);
            last = marks.last().map_or(last, |mark| mark.instructions);
        });
        Count { restarted: false, count: last - first }
    }
}

fn discard(_: &Sample<'_>) {}

impl PtTrace {
    pub fn tracks(
        input: &Input,
        setup: &PtSetup,
        buffers: Vec<Buffer>,
        claims: &[Claim],
        losses: &mut Losses,
    ) -> Vec<Track> {
        track::join(input, setup.is_snapshot, buffers, claims, losses)
    }

    pub fn open(
        input: &Input,
        setup: PtSetup,
        mut tracks: Vec<Track>,
        piece_size: usize,
        code: &dyn Code,
        workers: &impl Workers,
        losses: &mut Losses,
    ) -> Self {
        let options = &input.options;
        let countdown = match options.period {
            Some(period) if (options.instructions || options.cycles) && options.quickness == 0 => {
                Countdown::new(period, setup.clock, input.clock.is_some())
            }
            _ => Countdown::Never,
        };
        let density = match countdown {
            _ if options.command == Command::Report || options.quickness != 0 => DENSITY,
            Countdown::Instructions { period: ..4, .. } => INSTRUCTION_DENSITY,
            Countdown::Instructions { period: ..64, .. } => BRANCH_DENSITY,
            _ if options.branches || options.period() < 64 => BRANCH_DENSITY,
            _ => DENSITY,
        };
        let has_history = options.power
            || options.cycles
            || options.ipc
            || options.has_branch_stacks()
            || options.adds_branch_stacks();
        let cutting = Cutting {
            size: (piece_size / density).max(1) as u64,
            is_fine: density != DENSITY,
            needs_lead: has_history || matches!(countdown, Countdown::Ticks(_)),
        };
        survey::find_psbs(input, &mut tracks, workers);
        let pieces = survey::cut(input, setup, &tracks, cutting, workers, losses);
        let previous = predecessors(pieces.iter().map(|piece| tracks[piece.track].queue));
        let mut queues = BTreeMap::<_, Vec<_>>::new();
        for (index, piece) in pieces.iter().enumerate() {
            queues.entry(tracks[piece.track].queue).or_default().push(index);
        }
        let mut trace = Self {
            setup,
            queues,
            tracks,
            pieces,
            countdown,
            instructions: Tally::new(&previous),
            meters: Tally::new(&previous),
            stacks: Vec::new(),
            idle: Mutex::default(),
        };
        if options.follows_calls() && options.quickness == 0 {
            trace.stacks = stacks_at_starts(workers.map(trace.pieces.len(), |piece| trace.stints(input, piece, code)));
        }
        trace
    }

    pub fn events(&self, input: &Input) -> Vec<Event> {
        let options = &input.options;
        let has_power_events = options.power && self.setup.has_power_events;
        let kinds = [
            (Kind::Branches, options.branches),
            (Kind::Instructions, options.instructions),
            (Kind::Cycles, options.cycles),
            (Kind::Transactions, options.transactions),
            (Kind::Ptwrite, options.ptwrites),
            (Kind::Frequency, options.power),
            (Kind::Psb, options.power),
            (Kind::Mwait, has_power_events),
            (Kind::PowerEntry, has_power_events),
            (Kind::ExecutionStop, has_power_events),
            (Kind::PowerExit, has_power_events),
            (Kind::Error, options.errors),
        ];
        // Without timestamps a sample has the time of its AUX record. That orders it, but is not worth printing.
        let time = fields_if(input.clock.is_some() || options.command != Command::Script, field::TIME);
        let stacks = fields_if(options.has_callchains(), field::CALLCHAIN)
            | fields_if(options.has_branch_stacks(), field::BRANCH_STACK);
        let event = |kind: Kind| Event {
            kind,
            period: match (kind, self.countdown) {
                (Kind::Instructions, Countdown::Instructions { period, .. }) => period,
                (Kind::Instructions | Kind::Cycles, _) => options.period(),
                _ => 1,
            },
            fields: time
                | match kind {
                    Kind::Branches => field::ADDR,
                    Kind::Error => 0,
                    _ => stacks | fields_if(kind.has_payload(), field::RAW),
                },
            shows_modifiers: matches!(kind, Kind::Branches | Kind::Instructions | Kind::Cycles),
        };
        kinds.into_iter().filter(|&(_, is_wanted)| is_wanted).map(|(kind, _)| event(kind)).collect()
    }

    pub(super) fn decode<'a>(&'a self, input: &'a Input, index: usize, code: &'a dyn Code) -> Decoding<'a> {
        let piece = &self.pieces[index];
        let track = &self.tracks[piece.track];
        let range = range_of(track, piece);
        let bytes = track.read(input, range.clone());
        let is_whole = bytes.len() as u64 == range.end - range.start;
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let (blocks, steps) = idle.unwrap_or_default();
        let flow = Flow::new(input, &self.setup, track, piece, bytes, code, Walker::new(blocks, steps));
        Decoding { trace: self, flow: Some(flow), is_whole, is_kept: false }
    }

    pub(super) fn calls_of(&self, piece: usize) -> Calls<'_> {
        Calls::From(self.stacks.get(piece).map_or(&[], Vec::as_slice))
    }

    fn stints(&self, input: &Input, piece: usize, code: &dyn Code) -> Vec<Stint> {
        let mut synthesizer = Synthesizer::new(input, Countdown::Never, Meters::default(), Calls::Gathered(Vec::new()));
        self.decode(input, piece, code).synthesize(0, &mut synthesizer, &mut discard);
        match synthesizer.calls {
            Calls::Gathered(stints) => stints,
            Calls::From(_) => Vec::new(),
        }
    }

    /// The countdown at the start of a piece. `kept` holds the piece's steps, if they have been decoded and fit.
    fn countdown_of<'a>(
        &'a self,
        input: &'a Input,
        piece: usize,
        code: &'a dyn Code,
        kept: &mut Option<Decoding<'a>>,
    ) -> Countdown {
        if !self.countdown.needs_count() {
            return self.countdown;
        }
        let before = self.instructions.before(piece, |other| {
            let mut decoding = self.decode(input, other, code);
            let count = decoding.count(if other == piece { KEPT_BYTES } else { 0 });
            if other == piece && decoding.is_kept {
                *kept = Some(decoding);
            }
            count
        });
        self.countdown.after(before.count)
    }

    /// What the earlier pieces have left on the meters.
    fn meters_of<'a>(
        &'a self,
        input: &'a Input,
        piece: usize,
        code: &'a dyn Code,
        kept: &mut Option<Decoding<'a>>,
    ) -> Meters {
        let options = &input.options;
        if !options.cycles && !options.ipc && !matches!(self.countdown, Countdown::Ticks(_)) {
            return Meters::default();
        }
        self.meters.before(piece, |other| {
            let mut steps = if other == piece { kept.take() } else { None };
            let countdown = self.countdown_of(input, other, code, &mut steps);
            let mut decoding = steps.unwrap_or_else(|| self.decode(input, other, code));
            let mut synthesizer =
                Synthesizer::new(input, countdown, Meters::default(), Calls::From(&[])).without_stacks();
            decoding.synthesize(KEPT_BYTES, &mut synthesizer, &mut discard);
            if other == piece && decoding.is_kept {
                *kept = Some(decoding);
            }
            synthesizer.meters()
        })
    }

    pub fn read(&self, input: &Input, piece: usize, code: &dyn Code, out: &mut impl Receiver) -> Losses {
        let mut kept = None;
        let countdown = self.countdown_of(input, piece, code, &mut kept);
        let meters = self.meters_of(input, piece, code, &mut kept);
        let mut decoding = kept.unwrap_or_else(|| self.decode(input, piece, code));
        let mut synthesizer = Synthesizer::new(input, countdown, meters, self.calls_of(piece));
        decoding.synthesize(0, &mut synthesizer, out);
        if !decoding.is_whole {
            synthesizer.sampler.losses.add(Loss::MissingData);
        }
        synthesizer.sampler.losses
    }
}
