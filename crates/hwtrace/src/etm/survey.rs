//! Cutting a slice into pieces, each of one source.
//!
//! A decoder that starts at a synchronization point misses a little before it has an address, and lacks the branch
//! that led there. So a piece starts to decode at such a point but takes over only some way after it, and the piece
//! before it runs on to that same packet:
//!
//! ```text
//!     earlier piece   ----------------------|
//!     later piece             |.............|----------------
//!                            sync        handover
//! ```

use std::collections::VecDeque;

use super::CoreSight;
use super::frames::{self, FRAME, NOBODY};
use super::packets::{Packet, Scanner, State};
use crate::loss::{Loss, Losses};
use crate::plan::{Plan, Survey};
use crate::slices::Slice;
use crate::trace::Piece;

const BLOCK: u64 = 16 << 10;
/// The least distance from a synchronization point to the handover. It nearly always fills a branch stack of 64.
const LEAD: u64 = 512;
/// A byte of CoreSight trace is about as much work as so many bytes of other samples.
const DENSITY: usize = 8;
/// Ids from here up are reserved.
const ID_LIMIT: usize = 0x70;

/// How to find a piece's packets within its bytes of the file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    /// The piece's source and the one in force at its first frame, unless the slice has no frames.
    pub(super) ids: Option<(u8, u8)>,
    /// Counts of the source's bytes: those before the synchronization point, and from there to each handover.
    pub(super) skip: u64,
    pub(super) lead: u64,
    pub(super) length: u64,
    pub(super) state: State,
    /// Whether the next piece takes over without a gap.
    pub(super) is_continued: bool,
}

/// A block of the file in which a source has bytes.
#[derive(Clone, Copy)]
struct Place {
    file: u64,
    id_in_force: u8,
    /// How many bytes the source had before it.
    position: u64,
}

#[derive(Clone, Copy)]
struct Start {
    place: Place,
    sync: u64,
    state: State,
    /// The least and the greatest time since then.
    times: Option<(u64, u64)>,
}

struct Open {
    start: Start,
    handover: u64,
    ticks: u64,
}

/// One source's progress through the slice.
struct Source {
    id: u8,
    unit: usize,
    scanner: Scanner,
    /// The bytes not yet scanned, which start at `position`, and the blocks that they came from.
    pending: Vec<u8>,
    position: u64,
    places: VecDeque<Place>,
    /// The end of the last block in which it had bytes.
    file_end: u64,
    open: Option<Open>,
    next: Option<Start>,
    is_lost: bool,
    latest_ticks: u64,
}

struct Surveyor<'a> {
    plan: &'a Plan,
    index: usize,
    slice: &'a Slice,
    size: u64,
    /// Each with the raw timestamp by which the sources of a slice are put in order.
    pieces: Vec<(u64, Piece)>,
    losses: Losses,
}

impl CoreSight {
    pub fn survey(&self, plan: &Plan, index: usize, size: usize) -> Survey {
        let slice = &plan.slices[index];
        let size = (size / DENSITY) as u64;
        let mut surveyor = Surveyor { plan, index, slice, size, pieces: Vec::new(), losses: Losses::default() };
        let (mut sources, mut block) = (Vec::<Source>::new(), Vec::new());
        let mut slots = [None; ID_LIMIT];
        let (mut file, mut length, mut id) = (slice.bytes.start, BLOCK, NOBODY);
        while file < slice.bytes.end {
            let is_whole = plan.read(slice, file..slice.bytes.end.min(file + length), &mut block);
            let (id_in_force, mut used, mut at_barrier) = (id, block.len(), false);
            let mut take = |id: u8, run: &[u8]| {
                let Some(slot) = slots.get_mut(usize::from(id)).filter(|_| !run.is_empty()) else { return };
                let slot = *slot.get_or_insert_with(|| {
                    let unit = if slice.framed { self.unit_with_id(id, slice) } else { self.unit_on(slice.cpu) };
                    match unit {
                        Some(unit) => {
                            sources.push(Source::new(id, unit, Scanner::new(&self.units[unit], State::default())))
                        }
                        None => surveyor.losses.add(Loss::UnknownSource),
                    }
                    unit.map(|_| sources.len() - 1)
                });
                if let Some(slot) = slot {
                    sources[slot].add(file, id_in_force, run);
                }
            };
            if slice.framed {
                for (number, frame) in block.as_chunks::<FRAME>().0.iter().enumerate() {
                    if frames::is_barrier(frame) {
                        (used, at_barrier, id) = ((number + 1) * FRAME, true, NOBODY);
                        break;
                    }
                    frames::unpack(frame, &mut id, |id, run| {
                        if id != NOBODY {
                            take(id, run);
                        }
                    });
                }
            } else {
                take(NOBODY, &block);
            }
            for source in sources.iter_mut().filter(|source| source.places.back().is_some_and(|at| at.file == file)) {
                source.file_end = file + used as u64;
                surveyor.scan(source);
            }
            if at_barrier {
                sources.drain(..).for_each(|source| surveyor.finish(source));
                slots = [None; ID_LIMIT];
            } else if !is_whole {
                surveyor.losses.add(Loss::MissingData);
                break;
            }
            // What follows a barrier is read again, so where they are many the blocks must be small.
            (file, length) = (file + used as u64, if at_barrier { 16 * FRAME as u64 } else { BLOCK.min(2 * length) });
        }
        sources.into_iter().for_each(|source| surveyor.finish(source));
        surveyor.into_survey(self.units.len())
    }
}

impl Source {
    fn new(id: u8, unit: usize, scanner: Scanner) -> Self {
        Self {
            id,
            unit,
            scanner,
            pending: Vec::new(),
            position: 0,
            places: VecDeque::new(),
            file_end: 0,
            open: None,
            next: None,
            is_lost: false,
            latest_ticks: 0,
        }
    }

    #[inline]
    fn add(&mut self, file: u64, id_in_force: u8, run: &[u8]) {
        if self.places.back().is_none_or(|place| place.file != file) {
            self.places.push_back(Place { file, id_in_force, position: self.position + self.pending.len() as u64 });
        }
        self.pending.extend_from_slice(run);
    }

    /// The block that holds the byte at `position`. Those before it are forgotten.
    fn place(&mut self) -> Place {
        while self.places.get(1).is_some_and(|next| next.position <= self.position) {
            self.places.pop_front();
        }
        self.places[0]
    }
}

impl Surveyor<'_> {
    fn scan(&mut self, source: &mut Source) {
        let mut at = 0;
        while let Some((packet, length)) = source.scanner.next(&source.pending[at..]) {
            let end = source.position + length as u64;
            match packet {
                Packet::Sync => {
                    source.is_lost = false;
                    let (place, state) = (source.place(), source.scanner.state);
                    let times = self.time(state.ticks).map(|time| (time, time));
                    let start = Start { place, sync: source.position, state, times };
                    match &source.open {
                        None => source.open = Some(Open { start, handover: start.sync, ticks: 0 }),
                        Some(open) if start.sync - open.start.sync >= self.size && start.sync >= open.handover => {
                            source.next = source.next.or(Some(start));
                        }
                        Some(_) => {}
                    }
                }
                Packet::Timestamp => {
                    source.latest_ticks = source.scanner.state.ticks;
                    if let Some(open) = source.open.as_mut().filter(|open| open.ticks == 0) {
                        open.ticks = source.latest_ticks;
                    }
                    if let Some(time) = self.time(source.latest_ticks) {
                        for start in source.open.iter_mut().map(|open| &mut open.start).chain(&mut source.next) {
                            let (first, last) = start.times.unwrap_or((time, time));
                            start.times = Some((first.min(time), last.max(time)));
                        }
                    }
                }
                Packet::Overflow => self.losses.add(Loss::Overflow),
                Packet::Corrupt => {
                    source.is_lost = true;
                    self.losses.add(Loss::Corrupt);
                }
                Packet::Skipped if !source.is_lost => {
                    // Zeros and Ignore packets are padding.
                    source.is_lost = source.pending[at..at + length].iter().any(|byte| !matches!(byte, 0 | 0x70));
                    if source.is_lost {
                        self.losses.add(Loss::Unsynchronized);
                    }
                }
                _ => {}
            }
            (at, source.position) = (at + length, end);
            // Two pieces agree on the time only at a timestamp or a gap, and on the call stack only at a gap.
            let knows_time = packet == Packet::Timestamp || self.time(source.latest_ticks).is_none();
            let may_cut = packet == Packet::TraceOn || (knows_time && !self.plan.options.has_callchains());
            if let Some(start) = source.next.filter(|next| may_cut && end >= next.sync + LEAD) {
                self.close(source, true);
                (source.open, source.next) = (Some(Open { start, handover: end, ticks: source.latest_ticks }), None);
            }
        }
        source.pending.drain(..at);
        source.place();
    }

    fn time(&self, ticks: u64) -> Option<u64> {
        self.plan.clock?.time(ticks)
    }

    fn finish(&mut self, mut source: Source) {
        self.close(&mut source, false);
    }

    fn close(&mut self, source: &mut Source, is_continued: bool) {
        let Some(Open { start, handover, ticks }) = source.open.take() else { return };
        let entry = Entry {
            ids: self.slice.framed.then_some((source.id, start.place.id_in_force)),
            skip: start.sync - start.place.position,
            lead: handover - start.sync,
            length: source.position - start.sync,
            state: start.state,
            is_continued,
        };
        let piece = Piece {
            times: start.times.unwrap_or((self.slice.time, self.slice.time)),
            size: source.position - handover,
            slice: self.index,
            source: source.unit,
            bytes: start.place.file..source.file_end,
            is_followed: false,
            entry,
        };
        self.pieces.push((ticks, piece));
    }

    /// Even timestamps that are not the kernel's tell which CPU came first, as when a thread migrates.
    fn into_survey(mut self, units: usize) -> Survey {
        if self.pieces.len() > 1 {
            let mut latest = vec![0; units];
            for (ticks, piece) in &mut self.pieces {
                latest[piece.source] = latest[piece.source].max(*ticks);
                *ticks = latest[piece.source];
            }
            self.pieces.sort_by_key(|&(ticks, _)| ticks);
        }
        Survey { pieces: self.pieces.into_iter().map(|(_, piece)| piece).collect(), losses: self.losses }
    }
}

/// The packets of a piece, from its synchronization point on. They are fewer than promised if the file has shrunk.
pub(super) fn packets_of(plan: &Plan, piece: &Piece) -> Vec<u8> {
    let (slice, entry) = (&plan.slices[piece.slice], &piece.entry);
    let mut packets = Vec::new();
    let Some((wanted, mut id)) = entry.ids else {
        let start = piece.bytes.start + entry.skip;
        plan.read(slice, start..start + entry.length, &mut packets);
        return packets;
    };
    let (mut block, end) = (Vec::new(), (entry.skip + entry.length) as usize);
    for file in piece.bytes.clone().step_by(BLOCK as usize) {
        let is_whole = plan.read(slice, file..piece.bytes.end.min(file + BLOCK), &mut block);
        for frame in block.as_chunks::<FRAME>().0 {
            frames::unpack(frame, &mut id, |id, run| {
                if id == wanted {
                    packets.extend_from_slice(run);
                }
            });
        }
        if !is_whole {
            break;
        }
    }
    packets.truncate(end);
    packets.drain(..packets.len().min(entry.skip as usize));
    packets
}
