//! Walking the records of a stream that may be damaged.
//!
//! Each record is checked, and handed on once the one after it has been seen, because damage usually starts inside a
//! record whose header is intact. After damage the walk resumes only where several records in a row pass a stricter
//! check. The same search lets a thread start in the middle of a file.

use std::io;

use crate::attr::field;
use crate::decoder::{Decoder, Stamp, least_body};
use crate::error::Defect;
use crate::record::{CpuMode, Record, kind};
use crate::sample::Sample;
use crate::stream::ReadAt;

/// How many records in a row confirm a place to resume.
const CONFIRMING_RECORDS: usize = 4;
/// Records this far apart in time are not taken for neighbours.
const PLAUSIBLE_GAP_NS: u64 = 24 * 3600 * 1_000_000_000;
const MAX_PID: u32 = 1 << 22;
const SECTOR: u64 = 512;
const BLOCK: usize = 256 << 10;

/// Receives what a [`Scanner`] finds, in order of offset.
pub trait Visitor {
    fn sample(&mut self, offset: u64, record: &Record<'_>, event: usize, sample: &Sample<'_>);
    fn record(&mut self, offset: u64, record: &Record<'_>, stamp: Stamp);
    fn damage(&mut self, offset: u64, length: u64, defect: Defect);
    /// The part of a record that precedes the end of the stream.
    fn cut_record(&mut self, _offset: u64, _record: &Record<'_>) {}
}

pub struct Scanner<'a, R> {
    pub source: R,
    decoder: &'a Decoder,
    /// Whether to look for more records after damage. What follows damage in decompressed data cannot be trusted.
    resume: bool,
    buffer: &'a mut Vec<u8>,
    /// The stream offset of `buffer[0]`, and how much of the buffer is valid.
    base: u64,
    filled: usize,
    at_end: bool,
}

impl<'a, R: ReadAt> Scanner<'a, R> {
    pub fn new(source: R, decoder: &'a Decoder, buffer: &'a mut Vec<u8>, resume: bool) -> Self {
        Self { source, decoder, resume, buffer, base: 0, filled: 0, at_end: false }
    }

    /// Visits the records that start in `at..until`. Returns where the next one starts, or `None` at the stream's end.
    pub fn scan(&mut self, mut at: u64, until: u64, visitor: &mut impl Visitor) -> io::Result<Option<u64>> {
        let mut last_time = 0;
        while at < until {
            self.load(at, 2 * Record::MAX_SIZE)?;
            if self.window(at).is_empty() {
                return Ok(None);
            }
            let stop = self.run(&mut at, until, &mut last_time, visitor);
            match stop {
                Stop::Window => {}
                Stop::Payload => {
                    // The last byte of the payload must exist.
                    self.load(at - 1, 1)?;
                    if self.window(at - 1).is_empty() {
                        visitor.damage(at, 0, Defect::Cut);
                        return Ok(None);
                    }
                }
                Stop::Damage => match self.recover(at, visitor)? {
                    Some(next) => at = next,
                    None => return Ok(None),
                },
            }
        }
        Ok(Some(at))
    }

    /// The first offset in `from..until` at which a run of plausible records starts.
    pub fn find_start(&mut self, from: u64, until: u64) -> io::Result<Option<u64>> {
        let mut at = from;
        while at < until {
            let reach = CONFIRMING_RECORDS * Record::MAX_SIZE;
            self.load(at, reach + 4096)?;
            let window = self.window(at);
            let candidates = if self.at_end { window.len() } else { window.len() - reach };
            if let Some(found) = (0..candidates).find(|&skip| self.confirms(&window[skip..])) {
                return Ok(Some(at + found as u64).filter(|&found| found < until));
            }
            at += candidates as u64;
            if self.at_end {
                break;
            }
        }
        Ok(None)
    }

    /// Visits the sound records of the loaded window.
    fn run(&self, at: &mut u64, until: u64, last_time: &mut u64, visitor: &mut impl Visitor) -> Stop {
        let (decoder, endian) = (self.decoder, self.decoder.endian);
        let mut rest = self.window(*at);
        let reserve = if self.at_end { 1 } else { Record::MAX_SIZE + Record::HEADER };
        while *at < until && rest.len() >= reserve {
            let Some(record) = Record::parse(rest, endian).filter(|record| is_framed(record.kind, record.size()))
            else {
                return Stop::Damage;
            };
            let (after, payload) = (&rest[record.size()..], record.payload());
            let followed = payload > 0 || self.starts_a_record(after);
            let sample = (record.kind == kind::SAMPLE).then(|| decoder.sample(&record));
            match sample {
                Some(Some((event, attr, sample))) if sample.slack(attr, endian).is_some() => {
                    if !followed && is_spoilt(*at, &record, after, sample.pid, sample.time, *last_time) {
                        return Stop::Damage;
                    }
                    *last_time = sample.time;
                    visitor.sample(*at, &record, event, &sample);
                }
                Some(_) if followed => visitor.damage(*at, record.size() as u64, Defect::Malformed),
                Some(_) => return Stop::Damage,
                None => {
                    let stamp = decoder.trailer(&record);
                    let unknown = kind::name(record.kind).is_none();
                    if !followed && (unknown || is_spoilt(*at, &record, after, stamp.pid, stamp.time, *last_time)) {
                        return Stop::Damage;
                    }
                    visitor.record(*at, &record, stamp);
                }
            }
            *at += record.size() as u64;
            rest = after;
            if payload > 0 {
                *at = at.saturating_add(payload).min(i64::MAX as u64 / 2);
                return Stop::Payload;
            }
        }
        Stop::Window
    }

    /// Whether `bytes` begin with a possible header, or with too little to tell.
    #[inline(always)]
    fn starts_a_record(&self, bytes: &[u8]) -> bool {
        let endian = self.decoder.endian;
        endian.u32(bytes, 0).zip(endian.u16(bytes, 6)).is_none_or(|(kind, size)| is_framed(kind, size.into()))
    }

    /// Reports the damage at `at`, and returns where records resume.
    fn recover(&mut self, at: u64, visitor: &mut impl Visitor) -> io::Result<Option<u64>> {
        self.load(at, 2 * Record::MAX_SIZE)?;
        let (window, endian) = (self.window(at), self.decoder.endian);
        let whole = Record::parse(window, endian).filter(|record| is_framed(record.kind, record.size()));
        let defect = match &window[whole.map_or(0, |record| record.size())..] {
            [0, 0, 0, 0, 0, 0, 0, 0, ..] => Defect::Zeroed,
            bad if bad.starts_with(b"[ perf") => Defect::Text,
            _ if whole.is_none() && self.starts_a_record(window) => Defect::Cut,
            _ => Defect::Garbled,
        };
        if let (Defect::Cut, Some(kind), Some(body)) = (defect, endian.u32(window, 0), window.get(Record::HEADER..)) {
            visitor.cut_record(at, &Record { kind, misc: 0, body, endian });
        }
        let next = if self.resume { self.find_start(at + 1, u64::MAX)? } else { None };
        let defect = if defect == Defect::Cut && next.is_some() { Defect::Garbled } else { defect };
        visitor.damage(at, next.unwrap_or(self.base + self.filled as u64).saturating_sub(at), defect);
        Ok(next)
    }

    /// Whether `bytes` start with enough plausible records, or with some that reach the end of the stream.
    fn confirms(&self, mut bytes: &[u8]) -> bool {
        let (endian, mut last_time) = (self.decoder.endian, 0);
        for seen in 0..CONFIRMING_RECORDS {
            let Some(record) = Record::parse(bytes, endian) else {
                return self.at_end && ((seen > 0 && bytes.is_empty()) || (seen > 1 && self.starts_a_record(bytes)));
            };
            let Some((pid, time)) = self.strictly(&record) else { return false };
            if !is_plausible(pid, time, last_time) {
                return false;
            }
            if record.payload() > 0 {
                return seen > 1;
            }
            last_time = if time == 0 { last_time } else { time };
            bytes = &bytes[record.size()..];
        }
        true
    }

    /// The pid and time of a record that is exactly what a recorder writes.
    fn strictly(&self, record: &Record<'_>) -> Option<(u32, u64)> {
        kind::name(record.kind).filter(|_| is_framed(record.kind, record.size()))?;
        match record.kind {
            kind::SAMPLE => {
                let (_, attr, sample) = self.decoder.sample(record)?;
                let exact = sample.slack(attr, record.endian)? == 0 || attr.samples(!field::KNOWN);
                (exact && record.mode() != CpuMode::Unknown).then_some((sample.pid, sample.time))
            }
            kind::FINISHED_ROUND | kind::FINISHED_INIT => record.body.is_empty().then_some((0, 0)),
            _ => Some(self.decoder.trailer(record)).map(|stamp| (stamp.pid, stamp.time)),
        }
    }

    fn window(&self, at: u64) -> &[u8] {
        let skip = at.checked_sub(self.base).and_then(|skip| usize::try_from(skip).ok());
        skip.and_then(|skip| self.buffer.get(skip..self.filled)).unwrap_or_default()
    }

    /// Makes `wanted` bytes from `at` on available, or all that are left.
    fn load(&mut self, at: u64, wanted: usize) -> io::Result<()> {
        let kept = self.window(at).len();
        if kept >= wanted || (self.at_end && at >= self.base) {
            return Ok(());
        }
        let size = BLOCK.max(wanted);
        if self.buffer.len() < size {
            self.buffer.resize(size, 0);
        }
        self.buffer.copy_within(self.filled - kept..self.filled, 0);
        let count = self.source.read_at(at + kept as u64, &mut self.buffer[kept..size])?;
        (self.base, self.filled, self.at_end) = (at, kept + count, kept + count < size);
        Ok(())
    }
}

enum Stop {
    Window,
    Payload,
    Damage,
}

/// Whether a header could be that of a record, of this version of perf or a later one.
#[inline(always)]
fn is_framed(kind: u32, size: usize) -> bool {
    match kind {
        kind::SAMPLE => size > Record::HEADER && size.is_multiple_of(4),
        1..kind::FIRST_USER => size >= Record::HEADER + least_body(kind) && size.is_multiple_of(4),
        kind::FIRST_USER..256 => size >= Record::HEADER + least_body(kind),
        _ => kind::SIMPLEPERF.contains(&kind) && size >= Record::HEADER,
    }
}

fn is_plausible(pid: u32, time: u64, last_time: u64) -> bool {
    let untimed = |time| time == 0 || time == u64::MAX;
    (pid <= MAX_PID || pid == u32::MAX)
        && (untimed(time) || untimed(last_time) || time.abs_diff(last_time) < PLAUSIBLE_GAP_NS)
}

/// Whether the damage that follows a record evidently began inside it.
#[cold]
fn is_spoilt(offset: u64, record: &Record<'_>, after: &[u8], pid: u32, time: u64, last_time: u64) -> bool {
    // File systems lose whole sectors. A record may also end in zeros of its own, so zeros alone prove nothing.
    let in_last_sector = ((offset + record.size() as u64) % SECTOR) as usize;
    let tail = record.body.len().checked_sub(in_last_sector).map(|start| &record.body[start..]);
    let zeros = record.body.iter().rev().take_while(|&&byte| byte == 0).count();
    let zeroed_sector = tail.is_some_and(|tail| !tail.is_empty() && zeros >= tail.len());
    let lost_time = record.kind == kind::SAMPLE && time == 0 && last_time != 0;
    (after.starts_with(&[0; 8]) && (zeroed_sector || lost_time)) || !is_plausible(pid, time, last_time)
}
