//! Matching AUX records, which have the times, to AUXTRACE buffers, which have the bytes.

use std::collections::BTreeMap;
use std::ops::Range;

use fastreport_format::Stream;
use fastreport_units::{Cpu, Moment, Pid, TaskIds};

use crate::loss::{Loss, Losses};
use crate::records::{Buffer, Claim, Queue};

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
    pub moment: Moment,
    pub cpu: Cpu,
    pub task: TaskIds,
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

/// Counts what the kernel says that it lost.
pub(crate) fn count_flagged(claims: &[Claim], losses: &mut Losses) {
    for claim in claims {
        for (flag, loss) in
            [(Claim::TRUNCATED, Loss::BufferFull), (PARTIAL, Loss::Partial), (COLLISION, Loss::Collision)]
        {
            if claim.flags & flag != 0 {
                losses.add(loss);
            }
        }
    }
}

/// The queue that a claim is about, of those that `exists` accepts. `only` is the queue of a recording that has one.
pub(crate) fn queue_of(claim: &Claim, only: Option<Queue>, exists: impl Fn(&Queue) -> bool) -> Option<Queue> {
    let named = [Queue::Cpu(claim.cpu), Queue::Thread(claim.task.tid)];
    // A task's last AUX record may follow the release of its tid.
    let unnamed = only.filter(|queue| matches!(queue, Queue::Thread(_)) || claim.cpu.is_none());
    named.into_iter().find(exists).or(unnamed)
}

/// The slices, in order of time within each queue, and cut to what the files hold.
pub(crate) fn slices_within(
    streams: &[Stream],
    buffers: Vec<Buffer>,
    claims: &[Claim],
    policy: Unclaimed,
    losses: &mut Losses,
) -> Vec<Slice> {
    let mut slices = slices(buffers, claims, policy, losses);
    for slice in &mut slices {
        let end = streams[slice.stream].range.end;
        if slice.bytes.end > end {
            slice.bytes = slice.bytes.start.min(end)..end;
            losses.add(Loss::MissingData);
        }
    }
    slices
}

fn slices(buffers: Vec<Buffer>, claims: &[Claim], policy: Unclaimed, losses: &mut Losses) -> Vec<Slice> {
    let mut lanes = BTreeMap::<Queue, Lane>::new();
    for buffer in buffers {
        lanes.entry(buffer.queue).or_default().buffers.push(buffer);
    }
    let only = if lanes.len() == 1 { lanes.keys().next().copied() } else { None };
    count_flagged(claims, losses);
    for claim in claims {
        let queue = queue_of(claim, only, |queue| lanes.contains_key(queue));
        match queue.and_then(|queue| lanes.get_mut(&queue)) {
            _ if claim.size == 0 => {}
            Some(lane) => lane.claims.push(*claim),
            None if claim.flags & Claim::OVERWRITE != 0 => {}
            None => losses.add(Loss::MissingData),
        }
    }
    let framed = claims.iter().all(|claim| claim.flags & UNFRAMED == 0);
    let mut slices: Vec<_> = lanes.into_values().flat_map(|lane| lane.slices(policy, framed, losses)).collect();
    slices.sort_by_key(|slice| slice.moment);
    slices
}

impl Lane {
    fn slices(mut self, policy: Unclaimed, framed: bool, losses: &mut Losses) -> Vec<Slice> {
        self.buffers.sort_by_key(|buffer| buffer.range.start);
        self.claims.sort_by_key(|claim| claim.moment);
        let snapshots = self.claims.iter().any(|claim| claim.flags & Claim::OVERWRITE != 0);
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
            range.start = range.start.max(reached);
            reached = range.end.max(reached);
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
                at = at.max(resume);
                after += 1;
            }
        }
        for (range, buffer, claim) in claimed {
            slices.push(slice(buffer, range, Some(claim), claim.flags & UNFRAMED == 0));
        }
        slices.sort_by_key(|slice| (slice.moment, slice.bytes.start));
        slices
    }

    /// The buffer that holds the most of a claim, and the part that it holds.
    fn find(&self, claim: &Claim) -> Option<(&Buffer, Range<u64>)> {
        let wanted = match claim.flags & Claim::OVERWRITE {
            0 => claim.offset..claim.offset.checked_add(claim.size)?,
            _ => claim.offset.saturating_sub(claim.size)..claim.offset,
        };
        let before = &self.buffers[..self.buffers.partition_point(|buffer| buffer.range.start < wanted.end)];
        let parts = before[before.len().saturating_sub(CANDIDATES)..].iter().filter_map(|buffer| {
            let part = wanted.start.max(buffer.range.start)..wanted.end.min(buffer.range.end);
            (part.start < part.end && (part == wanted || claim.flags & Claim::OVERWRITE != 0)).then_some((buffer, part))
        });
        parts.max_by_key(|(_, part)| part.end - part.start)
    }
}

fn slice(buffer: &Buffer, range: Range<u64>, claim: Option<&Claim>, framed: bool) -> Slice {
    let position = |offset: u64| buffer.position.saturating_add(offset - buffer.range.start);
    let unknown = TaskIds { pid: Pid::NONE, tid: buffer.tid };
    Slice {
        stream: buffer.stream,
        bytes: position(range.start)..position(range.end),
        queue: buffer.queue,
        moment: claim.map_or(buffer.moment, |claim| claim.moment),
        cpu: match buffer.queue {
            Queue::Cpu(cpu) => cpu,
            Queue::Thread(_) => claim.map_or(Cpu::NONE, |claim| claim.cpu),
        },
        task: claim.map(|claim| claim.task).filter(|task| !task.tid.is_none()).unwrap_or(unknown),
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
            queue: Queue::Cpu(Cpu::new(1)),
            range: range.clone(),
            tid: Pid::new(7).leader(),
            stream: 0,
            position,
            reference: 0,
            moment: Moment(99),
        };
        let task = TaskIds::leader_of(Pid::new(7));
        let claim = |(&(offset, size, flags), time)| Claim {
            offset,
            size,
            flags,
            moment: Moment(time),
            cpu: Cpu::new(1),
            task,
        };
        let claims: Vec<_> = claims.iter().zip(1..).map(claim).collect();
        let mut losses = Losses::default();
        let buffers = buffers.iter().zip((1000..).step_by(1000)).map(buffer).collect();
        let found = slices(buffers, &claims, policy, &mut losses);
        (
            found.iter().map(|slice| [slice.bytes.start, slice.bytes.end, slice.moment.0]).collect(),
            losses.iter().collect(),
        )
    }

    #[test]
    fn padding_is_not_taken_for_the_next_buffers_data() {
        let found = plan(&[0..104, 99..203], &[(0, 50, 0), (50, 49, 0), (99, 3, 0), (102, 98, 0)], Unclaimed::Keep);
        assert_eq!(found, (vec![[1000, 1050, 1], [1050, 1099, 2], [2000, 2003, 3], [2003, 2101, 4]], vec![]));
    }

    #[test]
    fn a_snapshot_is_measured_from_its_end_and_cut_to_its_buffer() {
        let claims = [(64, 64, Claim::OVERWRITE), (400, 336, Claim::OVERWRITE), (448, 48, Claim::OVERWRITE)];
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
        let buffers = [0..96, 96..128];
        let claims = [(32, 32, Claim::TRUNCATED), (500, 16, 0)];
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
