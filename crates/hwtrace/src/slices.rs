//! Matching AUX records, which have the times, to AUXTRACE buffers, which have the bytes.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::loss::{Loss, Losses};
use crate::notes::{Buffer, Claim, Queue};
use crate::sample::Thread;

const TRUNCATED: u64 = 1;
/// In a snapshot, a claim's offset is where its data ends.
const OVERWRITE: u64 = 2;
const PARTIAL: u64 = 4;
const COLLISION: u64 = 8;
const UNFRAMED: u64 = 0x100;
/// A buffer is padded to a multiple of this.
const ALIGNMENT: u64 = 8;
/// How many of the buffers that start before a claim are searched for it. Only snapshots overlap.
const CANDIDATES: usize = 16;

/// Bytes of a file that the hardware wrote in one go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Slice {
    pub stream: usize,
    pub bytes: Range<u64>,
    pub queue: Queue,
    /// When the hardware stopped, where, and in which thread.
    pub time: u64,
    pub cpu: u32,
    pub thread: Thread,
    pub framed: bool,
}

/// What to do with bytes that no AUX record claims.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unclaimed {
    /// For self-contained records.
    Keep,
    /// For a trace that cannot be entered at an unknown place and time. It is still kept where a queue has no claims.
    Drop,
}

#[derive(Default)]
struct Lane {
    buffers: Vec<Buffer>,
    claims: Vec<Claim>,
}

/// The slices, in order of time within each queue.
pub(crate) fn slices(buffers: Vec<Buffer>, claims: &[Claim], policy: Unclaimed, losses: &mut Losses) -> Vec<Slice> {
    let mut lanes = BTreeMap::<Queue, Lane>::new();
    for buffer in buffers {
        lanes.entry(buffer.queue).or_default().buffers.push(buffer);
    }
    let only = lanes.keys().next().copied().filter(|_| lanes.len() == 1);
    for claim in claims {
        for (flag, loss) in [(TRUNCATED, Loss::BufferFull), (PARTIAL, Loss::Partial), (COLLISION, Loss::Collision)] {
            if claim.flags & flag != 0 {
                losses.add(loss);
            }
        }
        let named = [Queue::Cpu(claim.cpu), Queue::Thread(claim.thread.tid)];
        // A task's last AUX record may follow the release of its tid.
        let unnamed = only.filter(|queue| matches!(queue, Queue::Thread(_)) || claim.cpu == u32::MAX);
        let queue = named.into_iter().find(|queue| lanes.contains_key(queue)).or(unnamed);
        match queue.and_then(|queue| lanes.get_mut(&queue)) {
            _ if claim.size == 0 => {}
            Some(lane) => lane.claims.push(*claim),
            None if claim.flags & OVERWRITE != 0 => {}
            None => losses.add(Loss::MissingData),
        }
    }
    let framed = claims.iter().all(|claim| claim.flags & UNFRAMED == 0);
    let mut slices: Vec<_> = lanes.into_values().flat_map(|lane| lane.slices(policy, framed, losses)).collect();
    slices.sort_by_key(|slice| slice.time);
    slices
}

impl Lane {
    fn slices(mut self, policy: Unclaimed, framed: bool, losses: &mut Losses) -> Vec<Slice> {
        self.buffers.sort_by_key(|buffer| buffer.range.start);
        self.claims.sort_by_key(|claim| claim.time);
        let snapshots = self.claims.iter().any(|claim| claim.flags & OVERWRITE != 0);
        let mut claimed = Vec::new();
        for claim in &self.claims {
            match self.find(claim) {
                Some((buffer, range)) => claimed.push((range, buffer, claim)),
                // Most of a snapshot recording's trace is overwritten, as intended.
                None if snapshots => {}
                None => losses.add(Loss::MissingData),
            }
        }
        claimed.sort_by_key(|(range, ..)| (range.start, range.end));
        // No byte is decoded twice, whatever the records claim.
        let mut reached = 0;
        claimed.retain_mut(|(range, ..)| {
            (range.start, reached) = (range.start.max(reached), range.end.max(reached));
            !range.is_empty()
        });
        let mut slices = Vec::new();
        for (index, buffer) in self.buffers.iter().enumerate() {
            // Where the next buffer starts inside this one, the rest is padding or is there again.
            let next = self.buffers.get(index + 1).map(|next| &next.range);
            let next =
                next.filter(|next| next.end >= buffer.range.end && (snapshots || next.start > buffer.range.start));
            let end = next.map_or(buffer.range.end, |next| next.start.min(buffer.range.end));
            let mut at = buffer.range.start;
            let mut after = claimed.partition_point(|(range, ..)| range.end <= at);
            while at < end {
                let (stop, resume) = claimed.get(after).map_or((end, end), |(range, ..)| (range.start, range.end));
                if stop.min(end).saturating_sub(at) >= ALIGNMENT {
                    let nearest = claimed.get(after).or(claimed.last()).map(|&(.., claim)| claim);
                    if policy == Unclaimed::Keep || self.claims.is_empty() {
                        slices.push(slice(buffer, at..stop.min(end), nearest, framed));
                    } else if !snapshots {
                        losses.add(Loss::Unclaimed);
                    }
                }
                (at, after) = (at.max(resume), after + 1);
            }
        }
        for (range, buffer, claim) in claimed {
            slices.push(slice(buffer, range, Some(claim), claim.flags & UNFRAMED == 0));
        }
        slices.sort_by_key(|slice| (slice.time, slice.bytes.start));
        slices
    }

    /// The buffer that holds the most of a claim, and the part that it holds.
    fn find(&self, claim: &Claim) -> Option<(&Buffer, Range<u64>)> {
        let wanted = match claim.flags & OVERWRITE {
            0 => claim.offset..claim.offset.checked_add(claim.size)?,
            _ => claim.offset.saturating_sub(claim.size)..claim.offset,
        };
        let before = &self.buffers[..self.buffers.partition_point(|buffer| buffer.range.start < wanted.end)];
        let parts = before[before.len().saturating_sub(CANDIDATES)..].iter().filter_map(|buffer| {
            let part = wanted.start.max(buffer.range.start)..wanted.end.min(buffer.range.end);
            (part.start < part.end && (part == wanted || claim.flags & OVERWRITE != 0)).then_some((buffer, part))
        });
        parts.max_by_key(|(_, part)| part.end - part.start)
    }
}

fn slice(buffer: &Buffer, range: Range<u64>, claim: Option<&Claim>, framed: bool) -> Slice {
    let position = |offset: u64| buffer.position.saturating_add(offset - buffer.range.start);
    let unknown = Thread { pid: u32::MAX, tid: buffer.tid };
    Slice {
        stream: buffer.stream,
        bytes: position(range.start)..position(range.end),
        queue: buffer.queue,
        time: claim.map_or(buffer.time, |claim| claim.time),
        cpu: match buffer.queue {
            Queue::Cpu(cpu) => cpu,
            Queue::Thread(_) => claim.map_or(u32::MAX, |claim| claim.cpu),
        },
        thread: claim.map(|claim| claim.thread).filter(|thread| thread.tid != u32::MAX).unwrap_or(unknown),
        framed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Slices as (start, end, time), where buffer number `n` lies at 1000 * (n + 1) in the file.
    fn plan(
        buffers: &[Range<u64>],
        claims: &[(u64, u64, u64)],
        policy: Unclaimed,
    ) -> (Vec<[u64; 3]>, Vec<(Loss, u64)>) {
        let buffer = |(range, position): (&Range<u64>, u64)| Buffer {
            queue: Queue::Cpu(1),
            range: range.clone(),
            tid: 7,
            stream: 0,
            position,
            time: 99,
        };
        let thread = Thread { pid: 7, tid: 7 };
        let claim = |(&(offset, size, flags), time)| Claim { offset, size, flags, time, cpu: 1, thread };
        let claims: Vec<_> = claims.iter().zip(1..).map(claim).collect();
        let mut losses = Losses::default();
        let buffers = buffers.iter().zip((1000..).step_by(1000)).map(buffer).collect();
        let found = slices(buffers, &claims, policy, &mut losses);
        (found.iter().map(|slice| [slice.bytes.start, slice.bytes.end, slice.time]).collect(), losses.iter().collect())
    }

    #[test]
    fn padding_is_not_taken_for_the_next_buffers_data() {
        let found = plan(&[0..104, 99..203], &[(0, 50, 0), (50, 49, 0), (99, 3, 0), (102, 98, 0)], Unclaimed::Keep);
        assert_eq!(found, (vec![[1000, 1050, 1], [1050, 1099, 2], [2000, 2003, 3], [2003, 2101, 4]], vec![]));
    }

    #[test]
    fn a_snapshot_is_measured_from_its_end_and_cut_to_its_buffer() {
        let claims = [(64, 64, OVERWRITE), (400, 336, OVERWRITE), (448, 48, OVERWRITE)];
        let found = plan(&[272..400, 320..448], &claims, Unclaimed::Drop);
        assert_eq!(found, (vec![[1000, 1128, 2], [2080, 2128, 3]], vec![]));
    }

    #[test]
    fn claims_that_overlap_share_no_bytes() {
        let found =
            plan(&[0..96, 96..104], &[(0, 64, 0), (0, 64, 0), (16, 16, 0), (32, 64, 0), (96, 8, 0)], Unclaimed::Drop);
        assert_eq!(found, (vec![[1000, 1064, 1], [1064, 1096, 4], [2000, 2008, 5]], vec![]));
    }

    #[test]
    fn unclaimed_bytes_are_kept_or_counted() {
        let (buffers, claims) = ([0..96, 96..128], [(32, 32, TRUNCATED), (500, 16, 0)]);
        let kept = vec![[1000, 1032, 1], [1032, 1064, 1], [1064, 1096, 1], [2000, 2032, 1]];
        assert_eq!(
            plan(&buffers, &claims, Unclaimed::Keep),
            (kept, vec![(Loss::BufferFull, 1), (Loss::MissingData, 1)])
        );
        let losses = vec![(Loss::BufferFull, 1), (Loss::MissingData, 1), (Loss::Unclaimed, 3)];
        assert_eq!(plan(&buffers, &claims, Unclaimed::Drop), (vec![[1032, 1064, 1]], losses));
        assert_eq!(plan(&buffers, &[], Unclaimed::Drop), (vec![[1000, 1096, 99], [2000, 2032, 99]], vec![]));
    }
}
