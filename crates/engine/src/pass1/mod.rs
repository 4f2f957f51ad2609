//! Pass one: walks every record header, keeps the side-band records and notes where chunks can be cut.
//!
//! Files are split into spans that are scanned in parallel. A span other than the first must guess where its first
//! record starts. The guess is checked against where the span before it ended, and a span that guessed wrong is
//! scanned again, so the outcome is that of a single walk.

mod build;
mod changes;
mod collect;
mod jit;
mod mapped;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastreport_format::{self as format, AttrFlag, Container, Damage, Defect, Inflater, Layout, Piece, Scanner, field};
use fastreport_image::Clock;
use rayon::prelude::*;

pub(crate) use self::build::{FIXED, build_machine};
use self::collect::Collector;
pub(crate) use self::collect::{Chunk, Findings, KeptRecord};
pub(crate) use self::jit::is_dump;
pub(crate) use self::mapped::{Key, Kind, Registry, base_name, is_anonymous, is_named_memory};
use crate::session::Session;

/// A span is this many chunks long.
const SPAN_CHUNKS: u64 = 32;
/// A malformed record this shortly before decompressed data breaks off is taken for the start of that damage.
const WARNING_BYTES: u64 = 1 << 20;

/// A sequence of records: a file's own, or those that its compressed records hold.
pub(crate) struct Lane {
    /// The index of the file in the container.
    pub stream: usize,
    pub compressed: Option<Arc<[Piece]>>,
}

impl Lane {
    /// A number for a place in the recording that grows with file and offset. Compressed records follow plain ones.
    pub fn position(&self, offset: u64) -> u64 {
        (self.stream as u64) << 46 | u64::from(self.compressed.is_some()) << 45 | offset & ((1 << 45) - 1)
    }
}

/// The index of the file that a [`Lane::position`] lies in.
pub(crate) fn stream_of(position: u64) -> u32 {
    (position >> 46) as u32
}

pub(crate) fn offset_of(position: u64) -> u64 {
    position & ((1 << 45) - 1)
}

pub(crate) fn is_compressed(position: u64) -> bool {
    position >> 45 & 1 == 1
}

#[derive(Clone, Debug, Default)]
pub struct RecordCounts {
    /// By record type.
    pub records: BTreeMap<u32, u64>,
    /// Samples and lost samples, by event.
    pub events: BTreeMap<usize, (u64, u64)>,
    pub lost_records: u64,
}

/// The records that compose the recording, in order of file and offset.
pub(crate) struct Survey {
    pub lanes: Vec<Lane>,
    pub found: Findings,
}

pub(crate) fn clock_of(container: &Container) -> Clock {
    let timed = |event: &format::Event| event.attr.samples(field::TIME) && event.attr.is(AttrFlag::SampleIdAll);
    if container.events.iter().any(timed) {
        Clock::Nanoseconds
    } else if container.layout == Layout::Directory && container.streams.len() > 2 {
        Clock::Unordered
    } else {
        Clock::Ordered
    }
}

/// Only the first `files` of the container are walked.
pub(crate) fn survey(
    session: &Session,
    container: &Container,
    registry: &Registry<'_>,
    files: usize,
) -> Result<Survey, format::Error> {
    let surveyor = Surveyor { session, container, registry };
    let (mut lanes, mut found) = (Vec::new(), Findings::default());
    let (plain, inflated) = std::thread::scope(|scope| {
        let plain = surveyor.plain_lanes(files, &|| registry.load_kernel_early(scope))?;
        let packed: Vec<_> = plain.iter().enumerate().filter(|(_, plain)| !plain.pieces.is_empty()).collect();
        let inflated =
            packed.into_par_iter().with_max_len(1).map(|(stream, plain)| surveyor.compressed_lane(stream, plain));
        inflated.collect::<Result<Vec<_>, _>>().map(|inflated| (plain, inflated))
    })?;
    let mut inflated = inflated.into_iter().peekable();
    registry.reserve(0).map_err(|cause| format::Error::new(&container.path, cause))?;
    for (stream, plain) in plain.into_iter().enumerate() {
        let own = (Lane { stream, compressed: None }, plain);
        for (lane, mut findings) in std::iter::once(own).chain(inflated.next_if(|(lane, _)| lane.stream == stream)) {
            findings.finish_lane(lanes.len() as u32);
            found.append(findings);
            lanes.push(lane);
        }
    }
    Ok(Survey { lanes, found })
}

struct Surveyor<'a> {
    session: &'a Session,
    container: &'a Container,
    registry: &'a Registry<'a>,
}

/// The records of a file that start in `from..until`.
#[derive(Clone, Copy)]
struct Stretch {
    stream: usize,
    from: u64,
    until: u64,
}

struct Scanned {
    /// Where the first record was taken to start, and where the one after the last does.
    start: Option<u64>,
    next: Option<u64>,
    findings: Findings,
}

impl Surveyor<'_> {
    /// Calls `after_span` as each span is done.
    fn plain_lanes(&self, files: usize, after_span: &(dyn Fn() + Sync)) -> Result<Vec<Findings>, format::Error> {
        let streams = &self.container.streams[..files];
        let span = self.session.options.chunk_bytes.saturating_mul(SPAN_CHUNKS).max(1);
        // Hardware trace lies between the records, and searching it for a start would be slow and in vain.
        let span = if self.container.features.has(format::feature::AUXTRACE) { u64::MAX } else { span };
        let stretches = streams.iter().enumerate().flat_map(|(stream, file)| {
            let starts = file.range.clone().step_by(usize::try_from(span).unwrap_or(usize::MAX));
            starts.map(move |from| Stretch { stream, from, until: from.saturating_add(span) })
        });
        let stretches: Vec<_> = stretches.collect();

        // Workers take spans in order, so that the kernel, which is named first, is known early.
        let next = AtomicUsize::new(0);
        let work = |_| {
            let (mut buffer, mut done) = (Vec::new(), Vec::new());
            loop {
                let index = next.fetch_add(1, Relaxed);
                let Some(&stretch) = stretches.get(index) else { return done };
                let guess = stretch.from > streams[stretch.stream].range.start;
                done.push((index, self.scan(stretch, guess, &mut buffer)));
                self.session.progress.advance(stretch.until.min(streams[stretch.stream].range.end) - stretch.from);
                after_span();
            }
        };
        let workers = rayon::current_num_threads().min(stretches.len());
        let mut scanned: Vec<_> = (0..workers).into_par_iter().with_max_len(1).flat_map_iter(work).collect();
        scanned.sort_unstable_by_key(|(index, _)| *index);

        let mut lanes: Vec<_> = streams.iter().map(|file| (Some(file.range.start), Findings::default())).collect();
        for (stretch, (_, scanned)) in stretches.into_iter().zip(scanned) {
            let (next, findings) = &mut lanes[stretch.stream];
            let Some(from) = next.filter(|&from| from < stretch.until) else { continue };
            let mut scanned = scanned?;
            if scanned.start != Some(from) {
                scanned = self.scan(Stretch { from, ..stretch }, false, &mut Vec::new())?;
            }
            *next = scanned.next;
            findings.append(scanned.findings);
        }
        Ok(lanes.into_iter().map(|(_, findings)| findings).collect())
    }

    fn scan(&self, stretch: Stretch, guess: bool, buffer: &mut Vec<u8>) -> Result<Scanned, format::Error> {
        let (file, lane) = (&self.container.streams[stretch.stream], Lane { stream: stretch.stream, compressed: None });
        let fail = |cause| format::Error::new(&file.path, cause);
        let mut scanner = Scanner::new(file, &self.container.decoder, buffer, true);
        let mut collector = Collector::new(self.session, self.container, self.registry, &lane);
        let start =
            if guess { scanner.find_start(stretch.from, stretch.until).map_err(fail)? } else { Some(stretch.from) };
        let next = start.map(|start| scanner.scan(start, stretch.until, &mut collector)).transpose().map_err(fail)?;
        Ok(Scanned { start, next: next.flatten(), findings: collector.finish() })
    }

    fn compressed_lane(&self, stream: usize, plain: &Findings) -> Result<(Lane, Findings), format::Error> {
        let file = &self.container.streams[stream];
        let fail = |cause: std::io::Error| format::Error::new(&file.path, cause);
        // Later pieces refer back to earlier ones, so nothing after a gap can be decoded.
        // If the first was lost, zstd refuses the second.
        let mut later = plain
            .damage
            .iter()
            .filter(|damage| damage.offset + 16 >= plain.pieces[0].offset || damage.defect == Defect::Scattered);
        let gap = later.find(|damage| !matches!(damage.defect, Defect::Cut | Defect::Text));
        // The intact start of the record that the gap begins in is a piece too, just after that record's header.
        let usable = plain.pieces.partition_point(|piece| gap.is_none_or(|gap| piece.offset <= gap.offset + 16));
        let pieces: Arc<[Piece]> = plain.pieces[..usable].into();
        let lane = Lane { stream, compressed: Some(pieces.clone()) };

        let scan = |end| {
            let (mut buffer, inflater) = (Vec::new(), Inflater::new(file, pieces.clone())?.until(end));
            let mut scanner = Scanner::new(inflater, &self.container.decoder, &mut buffer, false);
            let mut collector = Collector::new(self.session, self.container, self.registry, &lane);
            scanner.scan(0, u64::MAX, &mut collector)?;
            Ok((collector.finish(), scanner.halted_at, scanner.source))
        };
        let (mut findings, halted_at, inflater) = scan(u64::MAX).map_err(fail)?;
        // zstd can turn a damaged block into records that are nearly right, so none of that block's are believed.
        let is_cut = findings.damage.last().is_some_and(|damage| damage.defect == Defect::Cut);
        let stop = halted_at.or((is_cut || inflater.failed()).then(|| inflater.position()));
        let mut signs =
            findings.damage.iter().filter(|damage| damage.defect != Defect::Cut).map(|damage| damage.offset);
        let first_sign = stop.and_then(|stop| signs.find(|offset| offset + WARNING_BYTES > stop));
        let bad_block = first_sign.or(halted_at).map(|offset| inflater.origin(offset));
        if let Some((_, start)) = bad_block {
            findings = scan(start).map_err(fail)?.0;
        }
        let refused = inflater.failed().then(|| inflater.origin(inflater.position()));
        let unusable = plain.pieces.get(usable).map(|piece| piece.offset);

        // Offsets in decompressed data mean nothing to the user: say where in the file the trouble lies.
        findings.damage.pop_if(|damage| damage.defect == Defect::Cut);
        findings.damage.iter_mut().for_each(|damage| damage.offset = inflater.origin(damage.offset).0);
        let (path, end) = (file.path.clone(), file.range.end);
        if let Some(offset) = bad_block.or(refused).map(|(offset, _)| offset).or(unusable) {
            findings.damage.push(Damage { path, offset, length: end - offset, defect: Defect::Undecodable });
        } else if is_cut && plain.damage.is_empty() {
            findings.damage.push(Damage { path, offset: end, length: 0, defect: Defect::Cut });
        }
        Ok((lane, findings))
    }
}
