//! Walking the records of a stream that may be damaged.
//!
//! Each record is checked, and handed on once the one after it has been seen, because damage usually starts inside a
//! record whose header is intact. After damage the walk resumes only where several records in a row pass a stricter
//! check. The same search lets a thread start in the middle of a file.

use std::io;

use fastreport_units::Timestamp;

use crate::bytes::Endian;
use crate::decoder::Decoder;
use crate::error::Defect;
use crate::plausible::{self, CONFIRMING_RECORDS, Verdict, is_framed, starts_a_record};
use crate::record::{Record, kind};
use crate::stamp::{CommonFields, Stamp};
use crate::stream::ReadAt;

const BLOCK: usize = 256 << 10;
/// How often one search may look inside a record for others. It bounds the time that made-up input can take.
const INSPECTIONS: u32 = 64;

/// Receives what a [`Scanner`] finds, in order of offset.
pub trait Visitor {
    fn sample(&mut self, offset: u64, record: &Record<'_>, event: usize, time: Timestamp);
    fn record(&mut self, offset: u64, record: &Record<'_>, stamp: Stamp);
    /// Switches can outnumber all else, so a visitor may want a shorter way for them.
    fn switch(&mut self, offset: u64, record: &Record<'_>, stamp: Stamp) {
        self.record(offset, record, stamp);
    }
    fn damage(&mut self, offset: u64, length: u64, defect: Defect);
    /// The part of a record that precedes the end of the stream, or zeroed bytes.
    fn cut_record(&mut self, _offset: u64, _record: &Record<'_>) {}
    /// Asked between blocks of records. True ends the walk.
    fn has_had_enough(&mut self) -> bool {
        false
    }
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
    /// Where a walk that does not resume met damage other than the end of the stream.
    pub halted_at: Option<u64>,
}

impl<'a, R: ReadAt> Scanner<'a, R> {
    pub fn new(source: R, decoder: &'a Decoder, buffer: &'a mut Vec<u8>, resume: bool) -> Self {
        Self { source, decoder, resume, buffer, base: 0, filled: 0, at_end: false, halted_at: None }
    }

    /// Visits the records that start in `at..until`. Returns where the next one starts, or `None` at the stream's end.
    ///
    /// The record before damage is judged by the one before it. So that the verdict does not depend on `until`, the
    /// walk goes on rather than stop between the two.
    pub fn scan(&mut self, mut at: u64, mut until: u64, visitor: &mut impl Visitor) -> io::Result<Option<u64>> {
        let mut last_time = Timestamp::NONE;
        while !visitor.has_had_enough() {
            self.load(at, 2 * Record::MAX_SIZE)?;
            let window = self.window(at);
            let endian = self.decoder.endian;
            if window.is_empty() {
                break;
            }
            if at >= until {
                let is_last = |record: Record<'_>| !starts_a_record(&window[record.size()..], endian);
                if !Record::parse(window, endian).is_some_and(is_last) {
                    return Ok(Some(at));
                }
                until = at + 1;
            }
            let next = match self.run(&mut at, until, &mut last_time, visitor) {
                Stop::Window => continue,
                Stop::Payload(length) => self.skip_payload(at, length, visitor)?,
                Stop::Damage => self.recover(at, visitor)?,
            };
            let Some(next) = next else { break };
            at = next;
            last_time = Timestamp::NONE;
        }
        Ok(None)
    }

    /// The first offset in `from..until` at which a run of plausible records starts.
    pub fn find_start(&mut self, from: u64, until: u64) -> io::Result<Option<u64>> {
        let mut at = from;
        let mut inspections = INSPECTIONS;
        while at < until {
            let reach = CONFIRMING_RECORDS * Record::MAX_SIZE;
            self.load(at, reach + 4096)?;
            let window = self.window(at);
            let candidates = if self.at_end { window.len() } else { window.len() - reach };
            let mut skip = 0;
            while skip < candidates {
                let bytes = &window[skip..];
                if bytes.first_chunk() == Some(&[0; 64]) {
                    // A type is not zero, but its first three bytes may be.
                    skip += 61;
                } else if plausible::confirms(self.decoder, bytes, self.at_end)
                    && !plausible::hides_records(self.decoder, bytes, &mut inspections)
                {
                    return Ok(Some(at + skip as u64).filter(|&found| found < until));
                } else {
                    skip += 1;
                }
            }
            at += candidates as u64;
            if self.at_end {
                break;
            }
        }
        Ok(None)
    }

    /// Visits the sound records of the loaded window. `last_time` is that of the record before `at`, if that had one.
    fn run(&self, at: &mut u64, until: u64, last_time: &mut Timestamp, visitor: &mut impl Visitor) -> Stop {
        let decoder = self.decoder;
        let endian = self.decoder.endian;
        let mut rest = self.window(*at);
        let reserve = if self.at_end { 1 } else { Record::MAX_SIZE + Record::HEADER };
        while *at < until {
            // These need no reserve, so little of a window is left to be moved to the next.
            let may_be_ordinary = |record: Record<'_>| record.kind == kind::SAMPLE || record.is_switch();
            if endian == Endian::Little && Record::parse(rest, Endian::Little).is_some_and(may_be_ordinary) {
                let room = (until - *at).min(rest.len() as u64) as usize;
                if let length @ 1.. = ordinary_records(decoder, *at, rest, room, last_time, visitor) {
                    *at += length as u64;
                    rest = &rest[length..];
                    continue;
                }
            }
            if rest.len() < reserve {
                break;
            }
            let Some(record) = Record::parse(rest, endian).filter(|record| is_framed(record.kind, record.size()))
            else {
                return Stop::Damage;
            };
            let after = &rest[record.size()..];
            let followed = starts_a_record(after, endian);
            if record.kind == kind::SAMPLE {
                if let Some((event, attr, sample)) = decoder.sample(&record)
                    && followed
                    && sample.slack(attr, endian).is_some_and(|slack| slack == 0 || decoder.open_ended)
                    && !plausible::is_odd(sample.period, sample.ids.tid)
                {
                    *last_time = sample.time;
                    visitor.sample(*at, &record, event, sample.time);
                } else {
                    match (plausible::judge_sample(decoder, *at, rest, *last_time), decoder.sample(&record)) {
                        (Verdict::Sound, Some((event, _, sample))) => {
                            *last_time = sample.time;
                            visitor.sample(*at, &record, event, sample.time);
                        }
                        (Verdict::Malformed, _) => visitor.damage(*at, record.size() as u64, Defect::Malformed),
                        _ => return Stop::Damage,
                    }
                }
            } else {
                let stamp = decoder.trailer(&record);
                let payload = record.payload();
                if !followed && payload == 0 && plausible::is_spoilt(decoder, *at, &record, after, *last_time) {
                    return Stop::Damage;
                }
                *last_time = stamp.time;
                if record.is_switch() {
                    visitor.switch(*at, &record, stamp);
                } else {
                    visitor.record(*at, &record, stamp);
                }
                if payload > 0 {
                    *at += record.size() as u64;
                    return Stop::Payload(payload);
                }
            }
            *at += record.size() as u64;
            rest = after;
        }
        Stop::Window
    }

    /// Where records go on after the payload that starts at `at`.
    fn skip_payload(&mut self, at: u64, length: u64, visitor: &mut impl Visitor) -> io::Result<Option<u64>> {
        let end = at + length.min(1 << 60);
        self.load(end - 1, 1)?;
        if !self.window(end - 1).is_empty() {
            return Ok(Some(end));
        }
        // Either the file ends in the payload, or its length is wrong.
        let next = if self.resume { self.find_start(at, u64::MAX)? } else { None };
        match next {
            Some(next) => visitor.damage(at, next - at, Defect::Garbled),
            None => {
                let stop = (self.base + self.filled as u64).clamp(at, end);
                visitor.damage(stop, end - stop, Defect::Cut);
            }
        }
        Ok(next)
    }

    /// Reports the damage at `at`, and returns where records resume.
    fn recover(&mut self, at: u64, visitor: &mut impl Visitor) -> io::Result<Option<u64>> {
        self.load(at, 2 * Record::MAX_SIZE)?;
        let window = self.window(at);
        let endian = self.decoder.endian;
        let whole = Record::parse(window, endian).filter(|record| is_framed(record.kind, record.size()));
        let defect = match &window[whole.map_or(0, |record| record.size())..] {
            [0, 0, 0, 0, 0, 0, 0, 0, ..] => Defect::Zeroed,
            bad if bad.starts_with(b"[ perf") => Defect::Text,
            _ if whole.is_none() && starts_a_record(window, endian) => Defect::Cut,
            _ => Defect::Garbled,
        };
        let intact = match (defect, whole) {
            (Defect::Cut, _) => window.get(Record::HEADER..),
            (Defect::Zeroed, Some(record)) => Some(plausible::before_zeros(record.body)),
            _ => None,
        };
        if let (Some(kind), Some(body)) = (endian.u32(window, 0), intact) {
            visitor.cut_record(at, &Record { kind, misc: 0, body, endian });
        }
        self.halted_at = (!self.resume && defect != Defect::Cut).then_some(at);
        let next = if self.resume { self.find_start(at + 1, u64::MAX)? } else { None };
        let defect = if defect == Defect::Cut && next.is_some() { Defect::Garbled } else { defect };
        visitor.damage(at, next.unwrap_or(self.base + self.filled as u64).saturating_sub(at), defect);
        Ok(next)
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
        let size = BLOCK.max(wanted + BLOCK / 4);
        if self.buffer.len() < size {
            self.buffer.resize(size, 0);
        }
        self.buffer.copy_within(self.filled - kept..self.filled, 0);
        let count = self.source.read_at(at + kept as u64, &mut self.buffer[kept..size])?;
        self.base = at;
        self.filled = kept + count;
        self.at_end = kept + count < size;
        Ok(())
    }
}

/// Visits the samples and switches that start in the first `room` of `bytes`, for as long as there is nothing to judge,
/// and returns their length. Most of a recording passes through here, so it is for the usual byte order only.
#[inline(never)]
fn ordinary_records(
    decoder: &Decoder,
    offset: u64,
    bytes: &[u8],
    room: usize,
    last_time: &mut Timestamp,
    visitor: &mut impl Visitor,
) -> usize {
    const LITTLE: Endian = Endian::Little;
    let is_header =
        |at: usize| bytes.get(at..at + Record::HEADER).is_some_and(|header| starts_a_record(header, LITTLE));
    let mut done = 0;
    let mut time = *last_time;
    while done < room
        && let Some(record) = Record::parse(&bytes[done..], LITTLE)
        && let Some(CommonFields { stamp, period, .. }) = decoder.usual_fields(&record, &bytes[done..])
        && is_header(done + record.size())
    {
        let start = done;
        if record.kind != kind::SAMPLE {
            time = stamp.time;
            visitor.switch(offset + done as u64, &record, stamp);
            done += record.size();
            continue;
        }
        if plausible::is_odd(period, stamp.ids.tid) {
            break;
        }
        time = stamp.time;
        visitor.sample(offset + done as u64, &record, stamp.event, time);
        done += record.size();
        let Some(mut alike) = decoder.shape(stamp.event).map(|shape| shape.alike(&bytes[start..])) else { continue };
        if alike.next().is_none() {
            continue;
        }
        for next in alike {
            if done >= room || plausible::is_odd(next.period, stamp.ids.tid) || !is_header(done + next.size()) {
                break;
            }
            time = next.time;
            visitor.sample(offset + done as u64, &next.record(), stamp.event, time);
            done += next.size();
        }
    }
    *last_time = time;
    done
}

enum Stop {
    Window,
    Payload(u64),
    Damage,
}
