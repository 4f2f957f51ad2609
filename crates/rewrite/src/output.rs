//! The copy's main file: times and trailers, rounds, and the recorder's own records with their trace.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use fastreport_format::write::{FileWriter, Writer};
use fastreport_format::{ReadAt, Record, Stamp, feature, kind};
use fastreport_image::EXEC_GRACE_NS;
use fastreport_passes::pass1::KeptRecord;
use fastreport_passes::pass2::Chores;
use fastreport_units::{Moment, Point, TimeRange, Timestamp};

use crate::batch::{Batch, Samples};
use crate::features;
use crate::files::seal;
use crate::plan::{Plan, Times};
use crate::shards::Shards;
use crate::write_behind::WriteBehind;

/// A reader holds about two rounds in memory.
const ROUND_BYTES: u64 = 1 << 20;
/// Made-up times are this far apart, but for the step between a sample and a side-band record, which is too long for
/// any rule that goes by time to reach across.
const STEP_NS: u64 = 1000;
const LONG_STEP_NS: u64 = EXEC_GRACE_NS + STEP_NS;

pub(crate) struct Output<'a> {
    plan: &'a Plan<'a>,
    file: &'a File,
    main: FileWriter<WriteBehind>,
    shards: Option<Shards<'a>>,
    round_start: u64,
    /// The time of the last record, and whether that was a sample.
    last: (Timestamp, bool),
    last_side_band_time: Timestamp,
    samples: u64,
    /// Those that were made up.
    sample_times: Option<TimeRange>,
    /// Trace and decoding errors that are yet to be written.
    waiting: VecDeque<&'a KeptRecord>,
    /// The offset and size of each AUXTRACE record.
    trace_index: Vec<[u64; 2]>,
    scratch: Vec<u8>,
}

impl<'a> Output<'a> {
    pub fn new(plan: &'a Plan<'a>, file: &'a File, shards: Option<Shards<'a>>, chores: &Chores) -> io::Result<Self> {
        let main = FileWriter::new(WriteBehind::new(file, chores)?, &plan.events, plan.endian)?;
        let mut output = Self {
            plan,
            file,
            round_start: main.position(),
            main,
            shards,
            last: (Timestamp(1_000_000_000), false),
            last_side_band_time: Timestamp::NONE,
            samples: 0,
            sample_times: None,
            waiting: VecDeque::new(),
            trace_index: Vec::new(),
            scratch: Vec::new(),
        };
        for kept in &plan.records.kept {
            match kept.kind {
                kind::AUXTRACE | kind::AUXTRACE_ERROR if plan.keeps_trace => output.waiting.push_back(kept),
                kind::AUXTRACE_INFO if plan.keeps_trace => output.recorders(kept)?,
                kind::ID_INDEX if output.shards.is_none() || Shards::follow_buffers(plan) => output.recorders(kept)?,
                kind::THREAD_MAP | kind::CPU_MAP | kind::EVENT_UPDATE | kind::TIME_CONV => output.recorders(kept)?,
                _ => {}
            }
        }
        Ok(output)
    }

    /// The time for the hints that a sample needs. perf breaks ties between files by chance, so there they are earlier.
    #[inline]
    pub fn time_ahead_of_sample(&self, time: Timestamp) -> Timestamp {
        time.saturating_sub(self.shards.is_some().into()).max(self.last_side_band_time)
    }

    /// Writes the trace that came before `moment`.
    #[inline]
    pub fn catch_up(&mut self, moment: Moment) -> io::Result<()> {
        while let Some(kept) = self.waiting.pop_front_if(|kept| kept.moment < moment) {
            if kept.kind == kind::AUXTRACE { self.trace(kept)? } else { self.recorders(kept)? }
        }
        Ok(())
    }

    /// A kernel record whose body `fill` writes.
    pub fn side_band(
        &mut self,
        kind: u32,
        misc: u16,
        stamp: Stamp,
        fill: impl FnOnce(&mut Writer<'_>),
    ) -> io::Result<()> {
        let stamp = Stamp { time: self.make_up_time(false).unwrap_or(stamp.time), ..stamp };
        let attr = &self.plan.events[stamp.event].attr;
        let id = self.plan.first_id(stamp.event);
        self.last_side_band_time = stamp.time;
        self.record(kind, misc, |to| {
            fill(to);
            to.trailer(attr, id, stamp);
        })
    }

    /// The time of the next sample, unless it keeps its own.
    pub fn made_up_sample_time(&mut self) -> Option<Timestamp> {
        let time = self.make_up_time(true)?;
        self.sample_times = Some(TimeRange { first: self.sample_times.map_or(time, |times| times.first), last: time });
        Some(time)
    }

    /// Writes the samples that must precede whatever is written for a message. In files of their own, none must.
    pub fn samples_before(&mut self, message: usize, batch: &mut Batch) -> io::Result<()> {
        if self.shards.is_some() { Ok(()) } else { self.samples_in_main(batch.take_before(message)) }
    }

    /// Writes the samples that are left of a batch.
    pub fn rest_of(&mut self, batch: &Batch) -> io::Result<()> {
        self.samples += batch.samples.iter().sum::<u64>();
        match &mut self.shards {
            Some(shards) => shards.add(batch),
            None => batch.rest().try_for_each(|(_, samples)| self.samples_in_main(samples)),
        }
    }

    fn samples_in_main(&mut self, mut samples: Samples<'_>) -> io::Result<()> {
        while let Some(stretch) = samples.take(self.room_in_round() as usize) {
            self.main.write_all(stretch.records)?;
            self.end_full_round()?;
        }
        Ok(())
    }

    /// Returns the number of samples written.
    pub fn finish(mut self) -> io::Result<u64> {
        self.catch_up(Moment::GREATEST)?;
        let plan = self.plan;
        let mut sections = features::sections(self.plan);
        let mut add =
            |bit, words: Vec<u64>| sections.insert(bit, Writer::collect(plan.endian, |to| _ = to.words(words)));
        // Percentages of `--time` are to mean the same in the copy.
        let times = if plan.times == Times::MadeUp { self.sample_times } else { plan.recording.sample_times() };
        if let Some(TimeRange { first, last }) = times {
            add(feature::SAMPLE_TIME, vec![first.0, last.0]);
        }
        if plan.keeps_trace {
            add(feature::AUXTRACE, [&[self.trace_index.len() as u64], self.trace_index.as_flattened()].concat());
        }
        match self.shards {
            Some(shards) => sections.extend(shards.finish()?),
            None => self.main.end_round()?,
        }
        self.file.write_all_at(&self.main.finish(sections)?, 0)?;
        seal(self.file, plan.container.modified)?;
        Ok(self.samples)
    }

    fn make_up_time(&mut self, is_sample: bool) -> Option<Timestamp> {
        if self.plan.times != Times::MadeUp {
            return None;
        }
        self.last =
            (self.last.0.saturating_add(if self.last.1 == is_sample { STEP_NS } else { LONG_STEP_NS }), is_sample);
        Some(self.last.0)
    }

    fn record(&mut self, kind: u32, misc: u16, fill: impl FnOnce(&mut Writer<'_>)) -> io::Result<()> {
        self.scratch.clear();
        let written = Writer::new(&mut self.scratch, self.plan.endian).record(kind, misc, fill);
        written.ok_or_else(|| io::Error::other(format!("a record of type {kind} would be too long")))?;
        self.main.write_all(&self.scratch)?;
        if kind == kind::AUXTRACE { Ok(()) } else { self.end_full_round() }
    }

    fn room_in_round(&self) -> u64 {
        ROUND_BYTES.saturating_sub(self.main.position() - self.round_start)
    }

    /// A directory can have no rounds: they would release its side-band records ahead of the other files' samples.
    #[inline]
    fn end_full_round(&mut self) -> io::Result<()> {
        if self.shards.is_some() || self.room_in_round() > 0 {
            return Ok(());
        }
        self.round_start = self.main.position();
        self.main.end_round()
    }

    /// One of the recorder's own records, which have no time.
    fn recorders(&mut self, kept: &KeptRecord) -> io::Result<()> {
        let fits = Record::HEADER + kept.body.len().next_multiple_of(8) <= Record::MAX_SIZE;
        self.record(kept.kind, kept.misc, |to| _ = if fits { to.padded(&kept.body) } else { to.bytes(&kept.body) })
    }

    /// An AUXTRACE record, and as much of its payload as the original holds.
    fn trace(&mut self, kept: &KeptRecord) -> io::Result<()> {
        let container = self.plan.container;
        let record = kept.record(self.plan.endian);
        let mut stream = &container.streams[kept.position.file()];
        let start = kept.position.offset() + record.size() as u64;
        let length = record.payload().min(stream.range.end.saturating_sub(start) & !7);
        if kept.position.is_compressed() {
            return Err(io::Error::other(format!("{} has trace inside compressed records", stream.path.display())));
        }
        self.trace_index.push([self.main.position(), record.size() as u64]);
        self.record(kept.kind, kept.misc, |to| _ = to.u64(length).bytes(&kept.body[8..]))?;
        const STEP: usize = 256 << 10;
        for done in (0..length).step_by(STEP) {
            self.scratch.resize((length - done).min(STEP as u64) as usize, 0);
            let failed = |why: &dyn std::fmt::Display| {
                io::Error::other(format!("cannot read {}: {why}", container.path.display()))
            };
            if stream.read_at(start + done, &mut self.scratch).map_err(|error| failed(&error))? < self.scratch.len() {
                return Err(failed(&fastreport_format::Cause::Changed));
            }
            self.main.write_all(&self.scratch)?;
        }
        Ok(())
    }
}
