//! From the notes on a recording to the pieces of its trace.

use std::collections::BTreeMap;
use std::ops::Range;

use fastreport_format::{Container, ReadAt, Stream, feature};

use crate::clock::Clock;
#[cfg(feature = "coresight")]
use crate::etm::CoreSight;
use crate::info::{Hardware, Info};
use crate::loss::{Loss, Losses};
use crate::notes::{Notes, Queue, Switch};
use crate::options::{Command, Itrace};
use crate::sample::{Kind, Thread};
use crate::slices::{Slice, Unclaimed, slices};
use crate::spe::Spe;
use crate::tally::Tally;
use crate::trace::{Piece, Trace};

/// Why a trace gives no samples at all.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undecodable {
    #[error("{0} trace is not decoded; `perf inject --itrace` turns it into samples that can be read")]
    Kind(&'static str),
    #[error("AUX data of unknown kind {0} is not decoded")]
    UnknownKind(u32),
    #[error("the hardware trace is not decoded: its AUXTRACE_INFO record is missing, damaged or of a later version")]
    Damaged,
    #[error("CoreSight trace is not decoded by this build; build it with the cargo feature `coresight`")]
    NotBuilt,
    #[error("Arm SPE counts its period in records, not in time; use the unit i, as in --itrace=i100i")]
    PeriodUnit,
}

pub(crate) enum Decoder {
    #[cfg(feature = "coresight")]
    CoreSight(CoreSight),
    Spe(Spe),
}

/// The slices of a trace and what is needed to read them.
pub struct Plan {
    pub(crate) decoder: Decoder,
    pub(crate) options: Itrace,
    /// `None` if the trace's own timestamps are not to be used.
    pub(crate) clock: Option<Clock>,
    pub(crate) slices: Vec<Slice>,
    pmu: u32,
    streams: Vec<Stream>,
    /// By CPU, then time.
    switches: Vec<Switch>,
    losses: Losses,
}

/// The pieces of one slice.
#[derive(Default)]
pub struct Survey {
    pub(crate) pieces: Vec<Piece>,
    pub(crate) losses: Losses,
}

impl Plan {
    pub fn new(notes: Notes, recording: &Container, options: Itrace, command: Command) -> Result<Self, Undecodable> {
        let Notes { info, clock, mut buffers, mut claims, ids, mut switches } = notes;
        let Info { pmu, hardware } = info.ok_or(Undecodable::Damaged)??;
        let (decoder, options, clock, unclaimed) = match hardware {
            #[cfg(feature = "coresight")]
            Hardware::CoreSight(units) => {
                let clock = match options.trust_timestamps {
                    true => clock.or(Some(Clock::IDENTITY)),
                    false => clock.filter(|_| units.iter().all(|unit| unit.kernel_clock)),
                };
                (Decoder::CoreSight(CoreSight::new(units, ids)), options.for_coresight(command), clock, Unclaimed::Drop)
            }
            #[cfg(not(feature = "coresight"))]
            Hardware::CoreSight(_) => {
                let _ = (ids, command);
                return Err(Undecodable::NotBuilt);
            }
            Hardware::Spe(_) if options.period_is_time => return Err(Undecodable::PeriodUnit),
            Hardware::Spe(models) => {
                let spe = Spe::new(models, recording.features.text(feature::CPUID));
                (Decoder::Spe(spe), options.for_spe(), clock, Unclaimed::Keep)
            }
        };
        let streams = recording.streams.clone();
        let mut losses = Losses::default();
        buffers.retain(|buffer| buffer.stream < streams.len());
        claims.iter_mut().for_each(|claim| claim.time = claim.time.max(1));
        buffers.iter_mut().for_each(|buffer| buffer.time = buffer.time.max(1));
        let mut slices = slices(buffers, &claims, unclaimed, &mut losses);
        for slice in &mut slices {
            let end = streams[slice.stream].range.end;
            if slice.bytes.end > end {
                slice.bytes = slice.bytes.start.min(end)..end;
                losses.add(Loss::MissingData);
            }
        }
        switches.sort_by_key(|switch| (switch.cpu, switch.time));
        let clock = clock.filter(|_| !options.timeless);
        Ok(Self { decoder, options, clock, slices, pmu, streams, switches, losses })
    }

    /// The attr type of the event that recorded the trace.
    pub fn pmu(&self) -> u32 {
        self.pmu
    }

    /// Whether this is Arm SPE, whose samples have memory data.
    pub fn is_spe(&self) -> bool {
        matches!(self.decoder, Decoder::Spe(_))
    }

    /// The sampling period of a synthesized event.
    pub fn period(&self, kind: Kind) -> u64 {
        if kind == Kind::Branches { 1 } else { self.options.period() }
    }

    /// The events that are synthesized, in perf's order.
    pub fn events(&self) -> Vec<Kind> {
        let (options, spe) = (&self.options, self.is_spe());
        let events = [
            (Kind::L1Miss, spe && options.first_level),
            (Kind::L1Access, spe && options.first_level),
            (Kind::LastLevelMiss, spe && options.last_level),
            (Kind::LastLevelAccess, spe && options.last_level),
            (Kind::TlbMiss, spe && options.tlb),
            (Kind::TlbAccess, spe && options.tlb),
            (Kind::SampledBranch, spe && options.branches),
            (Kind::RemoteAccess, spe && options.remote),
            (Kind::Memory, spe && options.memory),
            (Kind::Branches, !spe && options.branches),
            (Kind::Instructions, options.instructions),
        ];
        events.into_iter().filter_map(|(kind, wanted)| wanted.then_some(kind)).collect()
    }

    pub fn slice_count(&self) -> usize {
        self.slices.len()
    }

    /// Cuts a slice into pieces. `size` is the bytes of SPE data in a piece; denser kinds of trace get fewer.
    pub fn survey(&self, slice: usize, size: usize) -> Survey {
        match &self.decoder {
            #[cfg(feature = "coresight")]
            Decoder::CoreSight(coresight) => coresight.survey(self, slice, size),
            Decoder::Spe(_) => Spe::survey(self, slice, size),
        }
    }

    /// Takes the surveys of all slices, in their order.
    pub fn finish(self, surveys: impl IntoIterator<Item = Survey>) -> Trace {
        let (mut pieces, mut losses) = (Vec::new(), self.losses);
        for mut survey in surveys {
            pieces.append(&mut survey.pieces);
            losses += survey.losses;
        }
        let mut last = BTreeMap::new();
        let mut previous = Vec::new();
        for index in 0..pieces.len() {
            let before = last.insert((self.slices[pieces[index].slice].queue, pieces[index].source), index);
            if let Some(before) = before {
                pieces[before].is_followed = true;
            }
            previous.push(before);
        }
        Trace { plan: self, pieces, losses, tally: Tally::new(previous.into_iter()) }
    }

    /// Reads part of a slice's file into `buffer`. Returns whether all of it was there.
    pub(crate) fn read(&self, slice: &Slice, bytes: Range<u64>, buffer: &mut Vec<u8>) -> bool {
        let length = (bytes.end - bytes.start) as usize;
        buffer.resize(length, 0);
        let count = (&self.streams[slice.stream]).read_at(bytes.start, buffer).unwrap_or(0);
        buffer.truncate(count);
        count == length
    }

    /// Who ran on `cpu` at a time within `slice`, going by the recording's context switches.
    pub(crate) fn running(&self, slice: &Slice, cpu: u32, time: u64) -> Thread {
        // A switch with the very time of the AUX record starts the next slice.
        let time = time.min(slice.time.saturating_sub(1));
        let before = self.switches.partition_point(|switch| (switch.cpu, switch.time) <= (cpu, time));
        let last = self.switches[..before].last().filter(|switch| switch.cpu == cpu);
        match slice.queue {
            Queue::Cpu(_) => last.map_or(slice.thread, |switch| switch.thread),
            Queue::Thread(_) => slice.thread,
        }
    }
}
