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

use fastreport_units::{TimeRange, Timestamp};

use super::frames::{self, FRAME, NOBODY};
use super::packets::{Packet, Scanner, State};
use super::sources::Sources;
use crate::input::Input;
use crate::loss::{Loss, Losses};
use crate::pieces::{Piece, Survey};
use crate::slices::Slice;

const BLOCK: u64 = 16 << 10;
/// The least distance from a synchronization point to the handover. It nearly always fills a branch stack of 64.
const LEAD: u64 = 512;
/// A byte of CoreSight trace is about as much work as so many bytes of other samples.
const DENSITY: usize = 8;
/// Ids from here up are reserved.
const ID_LIMIT: usize = 0x70;

/// How to find a piece's packets within its bytes of the file.
#[derive(Clone, Debug, Default)]
pub(crate) struct PacketRange {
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
struct FileBlock {
    file: u64,
    id_in_force: u8,
    /// How many bytes the source had before it.
    position: u64,
}

#[derive(Clone, Copy)]
struct SyncPoint {
    block: FileBlock,
    sync: u64,
    state: State,
    /// The least and the greatest time since then.
    times: Option<TimeRange>,
}

struct OpenPiece {
    start: SyncPoint,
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
    blocks: VecDeque<FileBlock>,
    /// The end of the last block in which it had bytes.
    file_end: u64,
    open: Option<OpenPiece>,
    next: Option<SyncPoint>,
    is_lost: bool,
    latest_ticks: u64,
}

struct Surveyor<'a> {
    input: &'a Input,
    index: usize,
    slice: &'a Slice,
    size: u64,
    /// Each with the raw timestamp by which the sources of a slice are put in order.
    pieces: Vec<(u64, Piece<PacketRange>)>,
    losses: Losses,
}

impl Sources {
    pub fn survey(&self, input: &Input, slice: &Slice, index: usize, size: usize) -> Survey<PacketRange> {
        let size = (size / DENSITY) as u64;
        let mut surveyor = Surveyor { input, index, slice, size, pieces: Vec::new(), losses: Losses::default() };
        let mut sources = Vec::<Source>::new();
        let mut block = Vec::new();
        let mut slots = [None; ID_LIMIT];
        let mut file = slice.bytes.start;
        let mut length = BLOCK;
        let mut id = NOBODY;
        while file < slice.bytes.end {
            let is_whole = input.read(slice, file..slice.bytes.end.min(file + length), &mut block);
            let id_in_force = id;
            let mut used = block.len();
            let mut at_barrier = false;
            let mut take = |id: u8, run: &[u8]| {
                if run.is_empty() {
                    return;
                }
                let Some(slot) = slots.get_mut(usize::from(id)) else { return };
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
                        used = (number + 1) * FRAME;
                        at_barrier = true;
                        id = NOBODY;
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
            for source in sources.iter_mut().filter(|source| source.blocks.back().is_some_and(|at| at.file == file)) {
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
            length = if at_barrier { 16 * FRAME as u64 } else { BLOCK.min(2 * length) };
            file += used as u64;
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
            blocks: VecDeque::new(),
            file_end: 0,
            open: None,
            next: None,
            is_lost: false,
            latest_ticks: 0,
        }
    }

    #[inline]
    fn add(&mut self, file: u64, id_in_force: u8, run: &[u8]) {
        if self.blocks.back().is_none_or(|block| block.file != file) {
            self.blocks.push_back(FileBlock { file, id_in_force, position: self.position + self.pending.len() as u64 });
        }
        self.pending.extend_from_slice(run);
    }

    /// The block that holds the byte at `position`. Those before it are forgotten.
    fn block(&mut self) -> FileBlock {
        while self.blocks.get(1).is_some_and(|next| next.position <= self.position) {
            self.blocks.pop_front();
        }
        self.blocks[0]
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
                    let block = source.block();
                    let state = source.scanner.state;
                    let times = self.time(state.ticks).map(TimeRange::at);
                    let start = SyncPoint { block, sync: source.position, state, times };
                    match &source.open {
                        None => source.open = Some(OpenPiece { start, handover: start.sync, ticks: 0 }),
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
                            start.times.get_or_insert(TimeRange::EMPTY).include(time);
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
            at += length;
            source.position = end;
            // Two pieces agree on the time only at a timestamp or a gap, and on the call stack only at a gap.
            let knows_time = packet == Packet::Timestamp || self.time(source.latest_ticks).is_none();
            let may_cut = packet == Packet::TraceOn || (knows_time && !self.input.options.follows_calls());
            if let Some(start) = source.next.filter(|next| may_cut && end >= next.sync + LEAD) {
                self.close(source, true);
                source.open = Some(OpenPiece { start, handover: end, ticks: source.latest_ticks });
                source.next = None;
            }
        }
        source.pending.drain(..at);
        source.block();
    }

    fn time(&self, ticks: u64) -> Option<Timestamp> {
        self.input.clock?.time(ticks)
    }

    fn finish(&mut self, mut source: Source) {
        self.close(&mut source, false);
    }

    fn close(&mut self, source: &mut Source, is_continued: bool) {
        let Some(OpenPiece { start, handover, ticks }) = source.open.take() else { return };
        let packets = PacketRange {
            ids: self.slice.framed.then_some((source.id, start.block.id_in_force)),
            skip: start.sync - start.block.position,
            lead: handover - start.sync,
            length: source.position - start.sync,
            state: start.state,
            is_continued,
        };
        let piece = Piece {
            times: start.times.unwrap_or(TimeRange::at(self.slice.moment.time())),
            slice: self.index,
            source: source.unit,
            bytes: start.block.file..source.file_end,
            is_followed: false,
            packets,
        };
        self.pieces.push((ticks, piece));
    }

    /// Even timestamps that are not the kernel's tell which CPU came first, as when a thread migrates.
    fn into_survey(mut self, units: usize) -> Survey<PacketRange> {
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
pub(super) fn packets_of(input: &Input, slice: &Slice, piece: &Piece<PacketRange>) -> Vec<u8> {
    let range = &piece.packets;
    let mut packets = Vec::new();
    let Some((wanted, mut id)) = range.ids else {
        let start = piece.bytes.start + range.skip;
        input.read(slice, start..start + range.length, &mut packets);
        return packets;
    };
    let mut block = Vec::new();
    let end = (range.skip + range.length) as usize;
    for file in piece.bytes.clone().step_by(BLOCK as usize) {
        let is_whole = input.read(slice, file..piece.bytes.end.min(file + BLOCK), &mut block);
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
    packets.drain(..packets.len().min(range.skip as usize));
    packets
}
