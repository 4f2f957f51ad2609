//! Walks the files of a recording.
//!
//! Files are split into spans that are scanned in parallel. A span other than the first must guess where its first
//! record starts. The guess is checked against where the span before it ended, and a span that guessed wrong is
//! scanned again, so the outcome is that of a single walk.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastreport_format::{self as format, Container, Damage, Defect, Inflater, Piece, Scanner};
use fastreport_parallel::map_all;

use super::chunk::RecordStream;
use super::collect::Collector;
use super::findings::Findings;
use super::registry::Registry;
use crate::model::Error;
use crate::session::Session;

/// A span is this many chunks long.
const SPAN_CHUNKS: u64 = 32;
/// A malformed record this shortly before decompressed data breaks off is taken for the start of that damage.
const WARNING_BYTES: u64 = 1 << 20;

/// The records that compose the recording, in order of file and offset.
pub(crate) struct Survey {
    pub streams: Vec<RecordStream>,
    pub found: Findings,
}

/// Only the first `files` of the container are walked.
pub(crate) fn survey(
    session: &Session,
    container: &Container,
    registry: &Registry<'_>,
    files: usize,
) -> Result<Survey, Error> {
    let surveyor = Surveyor { session, container, registry };
    let mut streams = Vec::new();
    let mut found = Findings::default();
    let plain = surveyor.plain_streams(files)?;
    let packed = plain.iter().enumerate().filter(|(_, plain)| !plain.pieces.is_empty());
    let inflated = map_all(packed, |(stream, plain)| surveyor.compressed_stream(stream, plain));
    let inflated = inflated.into_iter().collect::<Result<Vec<_>, _>>()?;
    session.cancel.check()?;
    found.chunks.reserve(plain.iter().map(|plain| plain.chunks.len()).sum());
    let mut inflated = inflated.into_iter().peekable();
    registry.reserve(0).map_err(|cause| format::Error::new(&container.path, cause))?;
    for (stream, plain) in plain.into_iter().enumerate() {
        let own = (RecordStream { file: stream, compressed: None }, plain);
        for (records, mut findings) in
            std::iter::once(own).chain(inflated.next_if(|(records, _)| records.file == stream))
        {
            findings.finish_stream(streams.len() as u32);
            found.append(findings);
            streams.push(records);
        }
    }
    // The records do not tell how many followed the one that a file ends in.
    for cut in found.damage.iter_mut().filter(|damage| damage.defect == Defect::Cut) {
        cut.defect = Defect::CutByUnknownAmount;
        cut.length = 0;
    }
    Ok(Survey { streams, found })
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
    fn plain_streams(&self, files: usize) -> Result<Vec<Findings>, Error> {
        let files = &self.container.streams[..files];
        let span = self.session.options.chunk_bytes.saturating_mul(SPAN_CHUNKS).max(1);
        // Hardware trace lies between the records, and searching it for a start would be slow and in vain.
        let span = if self.container.features.has(format::feature::AUXTRACE) { u64::MAX } else { span };
        let stretches = files.iter().enumerate().flat_map(|(stream, file)| {
            let starts = file.range.clone().step_by(usize::try_from(span).unwrap_or(usize::MAX));
            starts.map(move |from| Stretch { stream, from, until: from.saturating_add(span) })
        });
        let stretches: Vec<_> = stretches.collect();

        // Workers take spans in order, so that the kernel, which is named first, is known early.
        let next = AtomicUsize::new(0);
        let work = |_| {
            let mut buffer = Vec::new();
            let mut done = Vec::new();
            loop {
                let index = next.fetch_add(1, Relaxed);
                if self.session.cancel.is_cancelled() {
                    return done;
                }
                let Some(&stretch) = stretches.get(index) else { return done };
                let guess = stretch.from > files[stretch.stream].range.start;
                done.push((index, self.scan(stretch, guess, &mut buffer)));
                self.session.progress.advance(stretch.until.min(files[stretch.stream].range.end) - stretch.from);
                self.registry.load_kernel_early();
            }
        };
        let workers = rayon::current_num_threads().min(stretches.len());
        let mut scanned = Vec::from_iter(map_all(0..workers, work).into_iter().flatten());
        self.session.cancel.check()?;
        scanned.sort_unstable_by_key(|(index, _)| *index);

        let mut streams: Vec<_> = files.iter().map(|file| (Some(file.range.start), Findings::default())).collect();
        for (stretch, (_, scanned)) in stretches.into_iter().zip(scanned) {
            let (next, findings) = &mut streams[stretch.stream];
            let Some(from) = next.filter(|&from| from < stretch.until) else { continue };
            let mut scanned = scanned?;
            if scanned.start != Some(from) {
                scanned = self.scan(Stretch { from, ..stretch }, false, &mut Vec::new())?;
            }
            *next = scanned.next;
            findings.append(scanned.findings);
        }
        Ok(streams.into_iter().map(|(_, findings)| findings).collect())
    }

    fn scan(&self, stretch: Stretch, guess: bool, buffer: &mut Vec<u8>) -> Result<Scanned, format::Error> {
        let records = RecordStream { file: stretch.stream, compressed: None };
        let file = &self.container.streams[stretch.stream];
        let fail = |cause| format::Error::new(&file.path, cause);
        let mut scanner = Scanner::new(file, &self.container.decoder, buffer, true);
        let mut collector = Collector::new(self.session, self.container, self.registry, &records);
        let start =
            if guess { scanner.find_start(stretch.from, stretch.until).map_err(fail)? } else { Some(stretch.from) };
        let next = start.map(|start| scanner.scan(start, stretch.until, &mut collector)).transpose().map_err(fail)?;
        Ok(Scanned { start, next: next.flatten(), findings: collector.finish() })
    }

    fn compressed_stream(&self, stream: usize, plain: &Findings) -> Result<(RecordStream, Findings), format::Error> {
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
        let records = RecordStream { file: stream, compressed: Some(pieces.clone()) };

        let scan = |end| {
            let mut buffer = Vec::new();
            let inflater = Inflater::new(file, pieces.clone())?.until(end);
            let mut scanner = Scanner::new(inflater, &self.container.decoder, &mut buffer, false);
            let mut collector = Collector::new(self.session, self.container, self.registry, &records);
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
        let path = file.path.clone();
        let end = file.range.end;
        if let Some(offset) = bad_block.or(refused).map(|(offset, _)| offset).or(unusable) {
            findings.damage.push(Damage { path, offset, length: end - offset, defect: Defect::Undecodable });
        } else if is_cut && plain.damage.is_empty() {
            // What does not fit in a record stays with perf's compressor until the next one, and there may be none.
            let defect = if pieces.last().is_some_and(Piece::is_full) { Defect::Unflushed } else { Defect::Cut };
            findings.damage.push(Damage { path, offset: end, length: 0, defect });
        }
        Ok((records, findings))
    }
}
