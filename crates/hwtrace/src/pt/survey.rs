//! Finding the PSBs of the tracks, and cutting them into pieces.
//!
//! Decoding can start only at a PSB. A piece may take over later than that, at any packet: to keep its samples few,
//! or to learn from the packets before it what a PSB does not say.
//!
//! ```text
//!     track    PSB-----------PSB-----------PSB-----------PSB------
//!     piece    |.............|===========================|           whole periods, after a lead-in
//!     piece                                              |..|===|    part of a period
//! ```

use std::ops::Range;

use fastreport_units::{TimeRange, Timestamp};
use memchr::memmem;

use super::packet::{PSB, Packet, parse};
use super::timer::{Timer, extend_tsc};
use super::track::{Psb, Track, WINDOW};
use crate::info::PtSetup;
use crate::input::Input;
use crate::loss::{Loss, Losses};
use crate::pieces::Workers;

/// The packets from a PSB to its PSBEND are fewer bytes than this, with any padding that hardware adds.
pub(super) const HEADER: u64 = 512;
/// The most bytes that hardware can be set to write between PSBs.
const LONGEST_PERIOD: u64 = 65 << 20;
/// So many bytes of packets settle all the state that a lead-in is for.
const LEAD: u64 = 1024;

#[derive(Clone, Debug)]
pub(crate) struct Piece {
    /// Bounds on the times of its samples.
    pub times: TimeRange,
    pub(super) track: usize,
    /// The number of the PSB that decoding starts at.
    pub(super) first_psb: usize,
    /// The offsets of the packets whose samples are its own.
    pub(super) own: Range<u64>,
}

#[derive(Clone, Copy)]
pub(super) struct Cutting {
    /// About how many bytes a piece has.
    pub size: u64,
    /// Whether to cut between PSBs where they are further apart than that.
    pub is_fine: bool,
    pub needs_lead: bool,
}

/// A place where one piece may end and the next begin.
#[derive(Clone, Copy)]
struct Cut {
    offset: u64,
    /// The number of the last PSB up to there.
    psb: usize,
    /// No sample after it is earlier than the first of these, and none before it is later than the second.
    last_branch_tsc: u64,
    tsc: u64,
}

/// Fills in the tracks' PSBs.
pub(super) fn find_psbs(input: &Input, tracks: &mut [Track], workers: &impl Workers) {
    let windows_of =
        |(index, track): (usize, &Track)| track.range.clone().step_by(WINDOW as usize).map(move |start| (index, start));
    let windows: Vec<_> = tracks.iter().enumerate().flat_map(windows_of).collect();
    let found = workers.map(windows.len(), |index| {
        let (track, start) = windows[index];
        let track = &tracks[track];
        let bytes = track.read(input, start..track.range.end.min(start + WINDOW + HEADER));
        let reference = |offset| track.extents_from(offset).first().map_or(0, |extent| extent.reference);
        psbs_in(&bytes, start, reference).take_while(|psb| psb.offset < start + WINDOW).collect::<Vec<_>>()
    });
    for (&(track, _), psbs) in windows.iter().zip(found) {
        tracks[track].psbs.extend(psbs);
    }
}

/// The PSBs in `bytes`, which start at offset `start`, that have a sound header.
pub(super) fn psbs_in(bytes: &[u8], start: u64, reference: impl Fn(u64) -> u64) -> impl Iterator<Item = Psb> {
    memmem::find_iter(bytes, &PSB).filter_map(move |mut at| {
        // The packet before may end in the same two bytes.
        while bytes[at + PSB.len()..].starts_with(&PSB[..2]) && !bytes[at + PSB.len()..].starts_with(&PSB) {
            at += 2;
        }
        let offset = start + at as u64;
        let mut header = &bytes[at + PSB.len()..bytes.len().min(at + HEADER as usize)];
        let mut tsc = 0;
        loop {
            let (packet, length) = parse(header)?;
            header = &header[length..];
            match packet {
                Packet::Tsc(low) => tsc = extend_tsc(low, reference(offset)),
                Packet::PsbEnd | Packet::Overflow => return Some(Psb { offset, tsc }),
                Packet::Tnt(_) | Packet::Tip(_) | Packet::Enable(_) | Packet::Disable(_) | Packet::Psb => return None,
                _ => {}
            }
        }
    })
}

/// The pieces of all tracks, in about the order of time, and each queue's in its own order.
pub(super) fn cut(
    input: &Input,
    setup: PtSetup,
    tracks: &[Track],
    cutting: Cutting,
    workers: &impl Workers,
    losses: &mut Losses,
) -> Vec<Piece> {
    let periods_of = |(index, track): (usize, &Track)| (0..track.psbs.len()).map(move |psb| (index, psb));
    let periods: Vec<_> = tracks.iter().enumerate().flat_map(periods_of).collect();
    let inner = |index: usize| inner_cuts(input, setup, &tracks[periods[index].0], periods[index].1, cutting.size);
    let mut inner = if cutting.is_fine { workers.map(periods.len(), inner) } else { Vec::new() }.into_iter();
    let mut pieces = Vec::new();
    let mut latest = (None, Timestamp::NONE);
    for (index, track) in tracks.iter().enumerate() {
        let first_psb = track.psbs.first().map_or(track.range.end, |psb| psb.offset);
        let before = track.read(input, track.range.start..first_psb.min(track.range.start + WINDOW));
        if before.iter().any(|&byte| byte != 0) {
            losses.add(Loss::Unsynchronized);
        }
        let mut cuts = Vec::new();
        for (psb, &Psb { offset, tsc }) in track.psbs.iter().enumerate() {
            cuts.push(Cut { offset, psb, last_branch_tsc: tsc, tsc });
            cuts.extend(inner.next().unwrap_or_default());
        }
        if latest.0.replace(track.queue) != Some(track.queue) {
            latest.1 = Timestamp::NONE;
        }
        let mut rest = &cuts[..];
        while let [start, after @ ..] = rest {
            rest = &after[after.partition_point(|cut| cut.offset - start.offset < cutting.size)..];
            let mut piece = piece_between(input, track, index, start, rest.first(), cutting.needs_lead);
            if piece.own.end - piece.own.start > LONGEST_PERIOD + cutting.size {
                piece.own.end = piece.own.start + LONGEST_PERIOD + cutting.size;
                losses.add(Loss::Corrupt);
            }
            latest.1 = latest.1.max(piece.times.first);
            pieces.push((latest.1, piece));
        }
    }
    pieces.sort_by_key(|&(time, _)| time);
    pieces.into_iter().map(|(_, piece)| piece).collect()
}

fn piece_between(
    input: &Input,
    track: &Track,
    index: usize,
    start: &Cut,
    end: Option<&Cut>,
    needs_lead: bool,
) -> Piece {
    let own = start.offset..end.map_or(track.range.end, |end| end.offset);
    let written = |offset| track.writers[track.writer_at(offset)].moment.time();
    let time = |tsc| input.clock?.time(tsc);
    let first = time(start.last_branch_tsc).unwrap_or_else(|| written(own.start));
    let copied = || track.extents.last().and_then(|extent| time(extent.reference)).unwrap_or_default();
    let last = end.and_then(|end| time(end.tsc)).unwrap_or_else(|| written(own.end).max(copied()));
    let is_short = |psb: &Psb| needs_lead && start.offset - psb.offset < LEAD;
    let lead = track.psbs[..=start.psb].iter().rposition(|psb| !is_short(psb)).unwrap_or(0);
    let first_psb = if start.offset - track.psbs[lead].offset > LONGEST_PERIOD { start.psb } else { lead };
    Piece { times: TimeRange { first, last: last.max(first) }, track: index, first_psb, own }
}

/// The cuts between PSB number `psb` and the next.
fn inner_cuts(input: &Input, setup: PtSetup, track: &Track, psb: usize, size: u64) -> Vec<Cut> {
    let Psb { offset: start, tsc } = track.psbs[psb];
    let length = track.end_of_period(psb) - start;
    let mut cuts = Vec::new();
    // Each piece decodes all of the period before it, so a long one is not cut into more than so many.
    let size = size.max(HEADER).max(length / 64);
    if length < 2 * size || length > LONGEST_PERIOD {
        return cuts;
    }
    let bytes = track.read(input, start..start + length);
    let mut timer = Timer::new(setup);
    timer.synchronize(tsc, track.psbs.get(psb + 1).map(|next| next.tsc));
    let mut last_branch_tsc = tsc;
    let mut next = size;
    let mut at = 0;
    while let Some((packet, packet_length)) = parse(&bytes[at..]) {
        // A TIP may belong to a branch among the outcomes before it, so no cut comes just before one.
        let is_due = at as u64 >= next && matches!(packet, Packet::Tnt(_));
        if is_due && length - at as u64 >= size / 2 {
            cuts.push(Cut { offset: start + at as u64, psb, last_branch_tsc, tsc: timer.now });
            next = at as u64 + size;
        }
        at += packet_length;
        timer.take(packet, &bytes[at..]);
        if matches!(packet, Packet::Tnt(_)) {
            last_branch_tsc = timer.now;
        }
    }
    cuts
}
