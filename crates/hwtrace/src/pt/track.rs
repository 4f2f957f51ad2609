//! Joining a queue's buffers into unbroken stretches of packets.
//!
//! Unlike Arm's hardware, Intel PT does not synchronize when it is restarted, so what one AUX record claims can be
//! decoded only as the sequel of what came before.

use std::collections::BTreeMap;
use std::ops::Range;

use fastreport_units::{Cpu, Moment, Pid, TaskIds};
use memchr::memmem;

use super::packet::PSB;
use crate::input::Input;
use crate::loss::{Loss, Losses};
use crate::records::{Buffer, Claim, Queue};
use crate::slices::{count_flagged, queue_of};

/// A buffer is padded with zeros to a multiple of this.
const ALIGNMENT: u64 = 8;
/// How much is read at once in a search.
pub(super) const WINDOW: u64 = 1 << 20;
/// The least and the most bytes, from a PSB on, by which a snapshot is recognised in the next.
const FINGERPRINT: Range<usize> = 64..1024;

/// Part of a track that lies in one buffer.
#[derive(Clone, Debug)]
pub(super) struct Extent {
    /// Its offsets in the track.
    pub range: Range<u64>,
    pub stream: usize,
    pub position: u64,
    /// A value of the TSC near those in its packets.
    pub reference: u64,
}

/// Who wrote a track up to an offset, and by when.
#[derive(Clone, Copy, Debug)]
pub(super) struct Writer {
    pub end: u64,
    pub moment: Moment,
    pub cpu: Cpu,
    pub task: TaskIds,
}

/// A synchronization point.
#[derive(Clone, Copy, Debug)]
pub(super) struct Psb {
    pub offset: u64,
    /// 0 if the trace has no timestamps.
    pub tsc: u64,
}

/// Packets of one queue with none missing between them. Offsets are those in the queue.
#[derive(Clone, Debug)]
pub(crate) struct Track {
    pub(super) queue: Queue,
    pub(super) range: Range<u64>,
    pub(super) extents: Vec<Extent>,
    /// In order; the last one reaches the track's end.
    pub(super) writers: Vec<Writer>,
    pub(super) psbs: Vec<Psb>,
    /// What was lost after it.
    pub(super) loss: Option<Loss>,
}

impl Track {
    /// The bytes in `range`. They are fewer if the file has shrunk.
    pub(super) fn read(&self, input: &Input, range: Range<u64>) -> Vec<u8> {
        let mut bytes = Vec::new();
        for extent in self.extents_from(range.start).iter().take_while(|extent| extent.range.start < range.end) {
            let in_file = |offset: u64| {
                extent.position + (offset.clamp(extent.range.start, extent.range.end) - extent.range.start)
            };
            if !input.append(extent.stream, in_file(range.start)..in_file(range.end), &mut bytes) {
                break;
            }
        }
        bytes
    }

    pub(super) fn extents_from(&self, offset: u64) -> &[Extent] {
        &self.extents[self.extents.partition_point(|extent| extent.range.end <= offset)..]
    }

    /// The index of the writer of the byte at `offset`.
    pub(super) fn writer_at(&self, offset: u64) -> usize {
        self.writers.partition_point(|writer| writer.end <= offset).min(self.writers.len() - 1)
    }

    /// Where the packets from PSB number `index` on end.
    pub(super) fn end_of_period(&self, index: usize) -> u64 {
        self.psbs.get(index + 1).map_or(self.range.end, |next| next.offset)
    }

    fn starting_with(buffer: &Buffer, start: u64) -> Self {
        let mut track = Self {
            queue: buffer.queue,
            range: start..start,
            extents: Vec::new(),
            writers: Vec::new(),
            psbs: Vec::new(),
            loss: None,
        };
        track.append(buffer, 0);
        track
    }

    /// Adds a buffer but for its first `skipped` bytes. It is its own writer until claims say better.
    fn append(&mut self, buffer: &Buffer, skipped: u64) {
        let length = (buffer.range.end - buffer.range.start).saturating_sub(skipped);
        let range = self.range.end..self.range.end.saturating_add(length);
        self.range.end = range.end;
        let cpu = if let Queue::Cpu(cpu) = buffer.queue { cpu } else { Cpu::NONE };
        let task = TaskIds { pid: Pid::NONE, tid: buffer.tid };
        self.writers.push(Writer { end: range.end, moment: buffer.moment, cpu, task });
        self.extents.push(Extent {
            range,
            stream: buffer.stream,
            position: buffer.position + skipped,
            reference: buffer.reference,
        });
    }

    /// Drops what lies from `end` on, which is within the last extent.
    fn truncate(&mut self, end: u64) {
        if let (Some(extent), Some(writer)) = (self.extents.last_mut(), self.writers.last_mut()) {
            self.range.end = end.clamp(extent.range.start, extent.range.end);
            extent.range.end = self.range.end;
            writer.end = self.range.end;
        }
    }

    /// The part in `range`.
    fn part(&self, range: Range<u64>, loss: Option<Loss>) -> Self {
        let extents = self.extents_from(range.start).iter().take_while(|extent| extent.range.start < range.end);
        let writers =
            &self.writers[self.writer_at(range.start)..=self.writer_at(range.end.saturating_sub(1).max(range.start))];
        Self {
            queue: self.queue,
            extents: extents.cloned().collect(),
            writers: writers.to_vec(),
            psbs: Vec::new(),
            loss,
            range,
        }
    }

    /// Takes the writers from the queue's claims, sorted by offset, and breaks up where the buffer was full.
    fn with_claims(mut self, claims: &[Claim]) -> Vec<Self> {
        let end = |claim: &Claim| claim.offset.saturating_add(claim.size);
        let claims = &claims[claims.partition_point(|claim| end(claim) <= self.range.start)..];
        let claims = &claims[..claims.partition_point(|claim| end(claim) <= self.range.end)];
        let unclaimed = std::mem::take(&mut self.writers);
        let mut cuts = vec![self.range.start];
        for claim in claims {
            let mut writer = unclaimed[unclaimed.partition_point(|writer| writer.end < end(claim))];
            writer.end = end(claim);
            writer.moment = claim.moment;
            if writer.cpu.is_none() {
                writer.cpu = claim.cpu;
            }
            if !claim.task.tid.is_none() {
                writer.task = claim.task;
            }
            self.writers.push(writer);
            if claim.flags & Claim::TRUNCATED != 0 {
                cuts.push(end(claim));
            }
        }
        let claimed = self.writers.last().map_or(0, |writer| writer.end.saturating_add(ALIGNMENT));
        self.writers.extend(unclaimed.into_iter().filter(|writer| writer.end >= claimed));
        let last = self.part(cuts[cuts.len() - 1]..self.range.end, self.loss);
        let parts = cuts.array_windows().map(|&[start, end]| self.part(start..end, Some(Loss::BufferFull)));
        parts.chain([last]).filter(|track| !track.range.is_empty()).collect()
    }

    /// If a snapshot repeats the end of this track, cuts off the track's padding and returns how much is repeated.
    fn overlap_with(&mut self, input: &Input, next: &Buffer) -> Option<u64> {
        let start = self.range.end.saturating_sub(WINDOW).max(self.range.start);
        let tail = self.read(input, start..self.range.end);
        let padding = tail.iter().rev().take(ALIGNMENT as usize - 1).take_while(|&&byte| byte == 0).count();
        let tail = &tail[..tail.len() - padding];
        let psb = memmem::rfind(&tail[..tail.len().checked_sub(FINGERPRINT.start - PSB.len())?], &PSB)?;
        let fingerprint = &tail[psb..tail.len().min(psb + FINGERPRINT.end)];
        let next = Self::starting_with(next, 0);
        let found = next.range.clone().step_by(WINDOW as usize).find_map(|at| {
            let window = next.read(input, at..at + WINDOW + FINGERPRINT.end as u64);
            Some(at + memmem::find(&window, fingerprint)? as u64)
        })?;
        self.truncate(start + tail.len() as u64);
        Some(found + (self.range.end - start).saturating_sub(psb as u64))
    }
}

/// The tracks of all queues, each queue's in order. They have no PSBs yet.
pub(super) fn join(
    input: &Input,
    is_snapshot: bool,
    buffers: Vec<Buffer>,
    claims: &[Claim],
    losses: &mut Losses,
) -> Vec<Track> {
    let mut queues = BTreeMap::<Queue, (Vec<Buffer>, Vec<Claim>)>::new();
    for mut buffer in buffers {
        let available = input.streams[buffer.stream].range.end.saturating_sub(buffer.position);
        if available < buffer.range.end - buffer.range.start {
            buffer.range.end = buffer.range.start + available;
            losses.add(Loss::MissingData);
        }
        // Offsets so large come only from damage, and leave no room for sums.
        if !buffer.range.is_empty() && buffer.range.end < 1 << 62 {
            queues.entry(buffer.queue).or_default().0.push(buffer);
        }
    }
    count_flagged(claims, losses);
    let only = if queues.len() == 1 { queues.keys().next().copied() } else { None };
    for claim in claims.iter().filter(|claim| claim.flags & Claim::OVERWRITE == 0 && !is_snapshot) {
        match queue_of(claim, only, |queue| queues.contains_key(queue)) {
            Some(queue) => queues.entry(queue).or_default().1.push(*claim),
            None if claim.size != 0 => losses.add(Loss::MissingData),
            None => {}
        }
    }
    let mut tracks = Vec::new();
    for (buffers, mut claims) in queues.into_values() {
        claims.sort_by_key(|claim| claim.offset.saturating_add(claim.size));
        let joined = if is_snapshot { join_snapshots(input, &buffers) } else { join_buffers(buffers, losses) };
        tracks.extend(joined.into_iter().flat_map(|track| track.with_claims(&claims)));
    }
    tracks
}

fn join_buffers(mut buffers: Vec<Buffer>, losses: &mut Losses) -> Vec<Track> {
    buffers.sort_by_key(|buffer| buffer.range.start);
    let mut tracks = Vec::<Track>::new();
    for buffer in &buffers {
        match tracks.last_mut() {
            Some(track) if buffer.range.start <= track.range.end => {
                if track.range.end - buffer.range.start < ALIGNMENT {
                    track.truncate(buffer.range.start);
                }
                // No byte is decoded twice, whatever the records claim.
                track.append(buffer, track.range.end - buffer.range.start);
            }
            last => {
                if let Some(track) = last {
                    track.loss = Some(Loss::MissingData);
                    losses.add(Loss::MissingData);
                }
                tracks.push(Track::starting_with(buffer, buffer.range.start));
            }
        }
    }
    tracks
}

/// The offsets of snapshots are positions in a ring, so only their bytes tell whether they overlap.
fn join_snapshots(input: &Input, buffers: &[Buffer]) -> Vec<Track> {
    let mut tracks = Vec::<Track>::new();
    for buffer in buffers {
        if let Some(track) = tracks.last_mut()
            && let Some(repeated) = track.overlap_with(input, buffer)
        {
            track.append(buffer, repeated);
        } else {
            tracks.push(Track::starting_with(buffer, buffer.range.start));
        }
    }
    tracks
}
