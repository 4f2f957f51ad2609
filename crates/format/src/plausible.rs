//! Telling records from damage. Records carry no checksum, so all that can be asked is whether a recorder could have
//! written these bytes. One odd value in a record with sound neighbours proves nothing; next to damage, it does.

use fastreport_units::{Cpu, TaskIds, Tid, Timestamp};

use crate::attr::field;
use crate::bytes::Endian;
use crate::decoder::{Decoder, least_body};
use crate::record::{CpuMode, Record, kind};

/// How many records in a row confirm a place to resume.
pub(crate) const CONFIRMING_RECORDS: usize = 4;
const MAX_PERIOD: u64 = 1 << 48;
/// Records this far apart in time are not taken for neighbours.
const MAX_GAP_NS: u64 = 24 * 3600 * 1_000_000_000;
/// The year 2116 on the wall clock.
const MAX_TIME: u64 = 1 << 62;
const MAX_PID: u32 = 1 << 22;
const MAX_CPU: u32 = 1 << 16;
const SECTOR: u64 = 512;
const AUXTRACE_SIZE: usize = 48;

#[derive(Clone, Copy)]
pub(crate) enum Verdict {
    Sound,
    /// Unusable, but its size leads to the next record.
    Malformed,
    Damaged,
}

/// Whether a header could be that of a record, of this version of perf or a later one.
#[inline(always)]
pub(crate) fn is_framed(kind: u32, size: usize) -> bool {
    match kind {
        kind::SAMPLE => size > Record::HEADER && size.is_multiple_of(4),
        kind::SWITCH => size >= Record::HEADER && size.is_multiple_of(4),
        1..kind::FIRST_USER => size >= Record::HEADER + least_body(kind) && size.is_multiple_of(4),
        kind::FIRST_USER..256 => size >= Record::HEADER + least_body(kind),
        _ => kind::SIMPLEPERF.contains(&kind) && size >= Record::HEADER,
    }
}

/// Whether `bytes` begin with a possible header, or with too little to tell.
#[inline(always)]
pub(crate) fn starts_a_record(bytes: &[u8], endian: Endian) -> bool {
    endian.u32(bytes, 0).zip(endian.u16(bytes, 6)).is_none_or(|(kind, size)| is_framed(kind, size.into()))
}

/// Whether `bytes` start with enough plausible records, or with some that reach the end of the stream.
pub(crate) fn confirms(decoder: &Decoder, mut bytes: &[u8], at_end: bool) -> bool {
    let mut last_time = Timestamp::NONE;
    for seen in 0..CONFIRMING_RECORDS {
        let Some(record) = Record::parse(bytes, decoder.endian) else {
            return at_end && seen > 0 && (bytes.is_empty() || (seen > 1 && starts_a_record(bytes, decoder.endian)));
        };
        let Some(time) = strictly(decoder, &record).filter(|&time| are_close(time, last_time)) else { return false };
        if record.payload() > 0 {
            return seen > 1 || (record.kind, record.misc, record.size()) == (kind::AUXTRACE, 0, AUXTRACE_SIZE);
        }
        last_time = if time == Timestamp::NONE { last_time } else { time };
        bytes = &bytes[record.size()..];
    }
    true
}

/// Whether another record ends where the first one in `bytes` does. Then the first is only some bytes that look like a
/// header, and whose size happens to lead to a true record. A sample, whose fields must fill it, is above suspicion.
pub(crate) fn hides_records(decoder: &Decoder, bytes: &[u8], inspections: &mut u32) -> bool {
    let outer = Record::parse(bytes, decoder.endian).filter(|record| record.kind != kind::SAMPLE && *inspections > 0);
    let Some(Record { body, .. }) = outer else { return false };
    *inspections -= 1;
    (0..body.len()).any(|start| {
        let inner = Record::parse(&body[start..], decoder.endian);
        inner.is_some_and(|inner| start + inner.size() == body.len() && strictly(decoder, &inner).is_some())
    })
}

/// Whether a sample deserves a closer look. It is asked of every one, so it looks at two fields only.
#[inline(always)]
pub(crate) fn is_odd(period: u64, tid: Tid) -> bool {
    (period / MAX_PERIOD) | u64::from(tid.raw().wrapping_add(1) / (2 * MAX_PID)) != 0
}

/// Judges the sample that `bytes` start with, which is odd in some way or is followed by damage.
#[cold]
pub(crate) fn judge_sample(decoder: &Decoder, offset: u64, bytes: &[u8], last_time: Timestamp) -> Verdict {
    let endian = decoder.endian;
    let Some(record) = Record::parse(bytes, endian) else { return Verdict::Damaged };
    let after = &bytes[record.size()..];
    let followed = starts_a_record(after, endian);
    let parsed =
        decoder.sample(&record).and_then(|(_, attr, sample)| Some((attr, sample, sample.slack(attr, endian)?)));
    let Some((attr, sample, slack)) = parsed else {
        return if followed { Verdict::Malformed } else { Verdict::Damaged };
    };
    if slack > 0 && !decoder.open_ended {
        // A wrong size can lead to a later record, past the one that starts where the fields end.
        let next = Record::parse(&bytes[record.size() - slack..record.size()], endian);
        if next.is_some_and(|next| strictly(decoder, &next).is_some()) {
            return Verdict::Damaged;
        }
        if followed && (sample.time == Timestamp::NONE && attr.samples(field::TIME)) && slack >= SECTOR as usize {
            return Verdict::Malformed;
        }
    }
    let ids = [sample.ids.pid.known(), sample.ids.tid.known()].map(|id| !is_within(id, MAX_PID));
    let oddities = [
        ids[0] || ids[1],
        ids[0] && ids[1] && sample.ids.pid.raw().abs_diff(sample.ids.tid.raw()) > MAX_PID,
        !is_within(sample.cpu.known(), MAX_CPU),
        !is_time(sample.time),
        sample.period >= MAX_PERIOD,
    ];
    let lost_period = sample.period == 0 && attr.samples(field::PERIOD) && record.body.ends_with(&[0; 8]);
    match followed {
        true if oddities.into_iter().filter(|&is_odd| is_odd).count() > 1 => Verdict::Malformed,
        false if lost_period || is_spoilt(decoder, offset, &record, after, last_time) => Verdict::Damaged,
        _ => Verdict::Sound,
    }
}

/// Whether the damage that follows a record evidently began inside it.
#[cold]
pub(crate) fn is_spoilt(
    decoder: &Decoder,
    offset: u64,
    record: &Record<'_>,
    after: &[u8],
    last_time: Timestamp,
) -> bool {
    let Some(time) = strictly(decoder, record).filter(|&time| are_close(time, last_time)) else { return true };
    // File systems lose whole sectors. A record may also end in zeros of its own, so zeros alone prove nothing.
    let in_last_sector = ((offset + record.size() as u64) % SECTOR) as usize;
    let zeros = record.body.len() - before_zeros(record.body).len();
    let zeroed = match record.kind {
        kind::COMPRESSED | kind::COMPRESSED2 => zeros >= 8,
        kind::FIRST_USER.. => (1..=zeros).contains(&in_last_sector),
        _ => (1..=zeros).contains(&in_last_sector) || (last_time.is_known() && time.0 < last_time.0 / 2),
    };
    zeroed && after.starts_with(&[0; 8])
}

pub(crate) fn before_zeros(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

/// The time, if it has one, of a record that is exactly what a recorder writes.
fn strictly(decoder: &Decoder, record: &Record<'_>) -> Option<Timestamp> {
    if kind::name(record.kind).is_none() || !is_framed(record.kind, record.size()) {
        return None;
    }
    match record.kind {
        kind::SAMPLE => {
            let (_, attr, sample) = decoder.sample(record)?;
            let exact = sample.slack(attr, record.endian)? == 0 || decoder.open_ended;
            let period = sample.period < MAX_PERIOD || !attr.samples(field::PERIOD);
            let stamp = is_stamp(sample.ids, sample.cpu, sample.time);
            (exact && period && stamp && record.mode() != CpuMode::Unknown).then_some(sample.time)
        }
        kind::FINISHED_ROUND | kind::FINISHED_INIT => record.body.is_empty().then_some(Timestamp::NONE),
        kind::COMPRESSED2 => {
            (record.body.len() as u64 - 8).checked_sub(record.reader().u64()?).map(|_| Timestamp::NONE)
        }
        _ if decoder.has_trailer(record) => {
            let stamp = decoder.read_trailer(record)?;
            is_stamp(stamp.ids, stamp.cpu, stamp.time).then_some(stamp.time)
        }
        _ => Some(Timestamp::NONE),
    }
}

fn is_stamp(ids: TaskIds, cpu: Cpu, time: Timestamp) -> bool {
    is_within(ids.pid.known(), MAX_PID)
        && is_within(ids.tid.known(), MAX_PID)
        && is_within(cpu.known(), MAX_CPU)
        && is_time(time)
}

fn is_within(value: Option<u32>, most: u32) -> bool {
    value.is_none_or(|value| value <= most)
}

fn is_time(time: Timestamp) -> bool {
    time.0 < MAX_TIME || time == Timestamp::MAX
}

fn are_close(time: Timestamp, other: Timestamp) -> bool {
    !time.is_known() || !other.is_known() || time.0.abs_diff(other.0) < MAX_GAP_NS
}
