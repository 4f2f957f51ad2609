//! Opening a recording's trace, and reading its pieces.

use fastreport_format::{Container, feature};
use fastreport_units::{Moment, TimeRange, Timestamp};

#[cfg(feature = "coresight")]
use crate::clock::Clock;
use crate::code::Code;
#[cfg(feature = "coresight")]
use crate::etm::CoreSightTrace;
use crate::event::{Event, Kind};
use crate::info::{Hardware, Info};
use crate::input::Input;
use crate::loss::{Losses, Undecodable};
use crate::options::Itrace;
use crate::pieces::Workers;
use crate::pokes::{Patched, TextPokes};
use crate::pt::{Lookback, PtTrace};
use crate::records::TraceRecords;
use crate::sample::{Receiver, Sample};
use crate::skip::{Skipper, share_out};
use crate::slices::{Unclaimed, slices_within};
use crate::spe::SpeTrace;

enum Decoder {
    IntelPt(Box<PtTrace>),
    #[cfg(feature = "coresight")]
    CoreSight(CoreSightTrace),
    Spe(SpeTrace),
}

pub struct Trace {
    input: Input,
    decoder: Decoder,
    pokes: TextPokes,
    pmu: u32,
    losses: Losses,
    /// For each piece, how many samples it leaves out. Empty if none does.
    skipped: Vec<u64>,
}

impl Trace {
    /// Surveys the trace. `piece_size` is the bytes of SPE data in a piece; denser kinds of trace get fewer.
    pub fn open(
        mut records: TraceRecords,
        recording: &Container,
        options: Itrace,
        piece_size: usize,
        code: &dyn Code,
        workers: &impl Workers,
    ) -> Result<Self, Undecodable> {
        let Info { pmu, hardware } = records.info.take().ok_or(Undecodable::Damaged)??;
        let streams = recording.streams.clone();
        records.buffers.retain(|buffer| buffer.stream < streams.len());
        records.claims.iter_mut().for_each(|claim| claim.moment = claim.moment.max(Moment(1)));
        records.buffers.iter_mut().for_each(|buffer| buffer.moment = buffer.moment.max(Moment(1)));
        records.switches.sort_by_key(|switch| (switch.cpu, switch.moment));
        let mut input = Input { options, clock: None, streams, switches: records.switches };
        let mut losses = Losses::default();
        let mut pokes = records.pokes;
        pokes.sort();
        let mut use_clock = |clock| {
            if !options.timeless {
                input.clock = clock;
            }
        };
        let decoder = match hardware {
            Hardware::IntelPt(info) => {
                let attr = recording.events.iter().map(|event| &event.attr).find(|attr| attr.kind == pmu);
                let mut setup = info.setup(attr);
                if setup.traces_kernel && setup.has_switches {
                    setup.switch_address = code.switch_address();
                }
                use_clock(setup.clock);
                input.options = options.for_intel_pt();
                let tracks = PtTrace::tracks(&input, &setup, records.buffers, &records.claims, &mut losses);
                let code = &Patched { pokes: &pokes, code };
                Decoder::IntelPt(PtTrace::open(&input, setup, tracks, piece_size, code, workers, &mut losses).into())
            }
            _ if options.adds_to_samples() => return Err(Undecodable::NeedsIntelPt),
            #[cfg(feature = "coresight")]
            Hardware::CoreSight(units) => {
                if options.trust_timestamps {
                    use_clock(records.clock.or(Some(Clock::IDENTITY)));
                } else if units.iter().all(|unit| unit.kernel_clock) {
                    use_clock(records.clock);
                }
                input.options = options.for_coresight();
                let slices =
                    slices_within(&input.streams, records.buffers, &records.claims, Unclaimed::Drop, &mut losses);
                Decoder::CoreSight(CoreSightTrace::open(
                    &input,
                    units,
                    records.ids,
                    slices,
                    piece_size,
                    workers,
                    &mut losses,
                ))
            }
            #[cfg(not(feature = "coresight"))]
            Hardware::CoreSight(_) => return Err(Undecodable::NotBuilt),
            Hardware::Spe(_) if options.period_is_time() => return Err(Undecodable::PeriodUnit),
            Hardware::Spe(models) => {
                use_clock(records.clock);
                input.options = options.for_spe();
                let slices =
                    slices_within(&input.streams, records.buffers, &records.claims, Unclaimed::Keep, &mut losses);
                let cpuid = recording.features.text(feature::CPUID);
                Decoder::Spe(SpeTrace::open(&input, models, cpuid, slices, piece_size, workers))
            }
        };
        let mut trace = Self { input, decoder, pokes, pmu, losses, skipped: Vec::new() };
        if options.skip != 0 {
            let starts: Vec<_> = (0..trace.piece_count()).map(|piece| trace.times(piece).first).collect();
            let read = |piece, take: &mut dyn FnMut(Timestamp)| {
                trace.read(piece, code, &mut |sample: &Sample<'_>| {
                    if sample.kind != Kind::Error {
                        take(sample.origin.time);
                    }
                });
            };
            trace.skipped = share_out(options.skip, &starts, read);
        }
        Ok(trace)
    }

    /// The attr type of the event that recorded the trace.
    pub fn pmu(&self) -> u32 {
        self.pmu
    }

    /// The options in force, with the decoder's defaults.
    pub fn options(&self) -> &Itrace {
        &self.input.options
    }

    /// The events that are synthesized, in perf's order.
    pub fn events(&self) -> Vec<Event> {
        match &self.decoder {
            Decoder::IntelPt(pt) => pt.events(&self.input),
            #[cfg(feature = "coresight")]
            Decoder::CoreSight(_) => CoreSightTrace::events(&self.input.options),
            Decoder::Spe(_) => SpeTrace::events(&self.input.options),
        }
    }

    /// Reading the pieces in about their order is the fastest.
    pub fn piece_count(&self) -> usize {
        match &self.decoder {
            Decoder::IntelPt(pt) => pt.pieces.len(),
            #[cfg(feature = "coresight")]
            Decoder::CoreSight(coresight) => coresight.pieces.all.len(),
            Decoder::Spe(spe) => spe.pieces.all.len(),
        }
    }

    /// Bounds on the times of a piece's samples.
    pub fn times(&self, piece: usize) -> TimeRange {
        match &self.decoder {
            Decoder::IntelPt(pt) => pt.pieces[piece].times,
            #[cfg(feature = "coresight")]
            Decoder::CoreSight(coresight) => coresight.pieces.all[piece].times,
            Decoder::Spe(spe) => spe.pieces.all[piece].times,
        }
    }

    /// What is known to be lost before any piece is read.
    pub fn losses(&self) -> Losses {
        self.losses
    }

    /// Hands over a piece's samples in the order in which they happened, and returns what the piece has lost.
    ///
    /// This may wait for threads that are reading earlier pieces, so `code` must never wait for the caller's pool.
    pub fn read(&self, piece: usize, code: &dyn Code, receiver: &mut impl Receiver) -> Losses {
        let code = &self.patched(code);
        let out = &mut Skipper { left: self.skipped.get(piece).copied().unwrap_or(0), receiver };
        match &self.decoder {
            Decoder::IntelPt(pt) => pt.read(&self.input, piece, code, out),
            #[cfg(feature = "coresight")]
            Decoder::CoreSight(coresight) => coresight.read(&self.input, piece, code, out),
            Decoder::Spe(spe) => spe.read(&self.input, piece, out),
        }
    }

    pub fn text_pokes(&self) -> &TextPokes {
        &self.pokes
    }

    pub fn patched<'a>(&'a self, code: &'a dyn Code) -> Patched<'a> {
        Patched { pokes: &self.pokes, code }
    }

    /// A source of stacks for ordinary samples, if `G` or `L` asks for them and the trace has times.
    pub fn lookback<'a>(&'a self, code: &'a Patched<'a>) -> Option<Lookback<'a>> {
        match &self.decoder {
            Decoder::IntelPt(pt) if self.adds_to_samples() => Some(Lookback::new(pt, &self.input, code)),
            _ => None,
        }
    }

    /// Whether there is a [`Lookback`].
    pub fn adds_to_samples(&self) -> bool {
        self.input.options.adds_to_samples() && self.input.clock.is_some()
    }
}
