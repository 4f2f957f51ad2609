//! A recording after pass one.

use fastreport_format::{AttrFlag, Container, Damage, Defect, feature, kind, shown};
use fastreport_image::Clock;
use fastreport_profile::{self as profile, Trust};

use crate::error::Error;
use crate::events::EventInfo;
use crate::machine::Machine;
use crate::pass1::{self, KeptRecord, RecordCounts, Registry, Survey};
use crate::pass2::{Feed, Records};
use crate::session::Session;
use crate::split;

pub struct Recording {
    pub session: Session,
    /// The path, as it is shown.
    pub name: String,
    pub host: String,
    pub events: Vec<EventInfo>,
    pub machine: Machine,
    pub counts: RecordCounts,
    /// What is known before any sample has been resolved: damage, losses and notes.
    pub trust: Trust,
    /// `None` if there are no files of records behind it.
    pub(crate) records: Option<Records>,
    /// Sources of samples other than SAMPLE records.
    pub(crate) feeds: Vec<Box<dyn Feed>>,
}

impl Recording {
    pub(crate) fn read(session: &Session, container: Container) -> Result<Self, Error> {
        let progress = &session.progress;
        let registry = Registry::new(session, &container, true);
        let mut notes = Vec::new();
        let split = split::Verdict::on(&container, &mut notes);
        let files = split.files_to_walk(&container);
        let bytes = container.streams[..files].iter().map(|stream| stream.range.end - stream.range.start).sum();
        let Survey { mut lanes, mut found } =
            progress.phase("side-band", bytes, || pass1::survey(session, &container, &registry, files))?;
        split.complete(&container, &mut lanes, &mut found);

        let events = EventInfo::of(&container, &session.catalog, &mut notes);
        let machine =
            progress.phase("image", 0, || pass1::build_machine(session, &container, registry, &mut found, &mut notes));
        let counts = std::mem::take(&mut found.counts);
        notes.extend(unknown_parts(&container, &counts));
        if machine.clock != Clock::Nanoseconds && events.iter().any(|event| event.attr.is(AttrFlag::WriteBackward)) {
            notes.push(
                "an --overwrite recording without times cannot be put in order, so names may be wrong; record with -T"
                    .into(),
            );
        }

        let missing = container.missing_files(highest_buffer(&container, &found.kept).max(split.highest_buffer()));
        // A file that is shorter than its header says ends in the middle of a record too. Once is enough to say so.
        let said = |damage: &&Damage| {
            container.damage.iter().any(|known| (&known.path, known.defect) == (&damage.path, Defect::Cut))
        };
        let in_records = found.damage.iter().filter(|damage| damage.defect != Defect::Cut || !said(damage));
        let damage = container.damage.iter().chain(&missing).chain(in_records).map(|damage| profile::Damage {
            file: shown(&damage.path),
            offset: damage.offset,
            bytes_lost: damage.length,
            cause: damage.defect.to_string(),
        });
        let trust = Trust {
            lost_samples: counts.events.values().fold(0, |sum, &(_, lost)| lost.saturating_add(sum)),
            lost_records: counts.lost_records,
            throttles: counts.records.get(&kind::THROTTLE).copied().unwrap_or(0),
            damage: damage.collect(),
            notes: notes.into_iter().collect(),
            ..Trust::default()
        };
        let trace = std::mem::take(&mut found.trace);
        let mut recording = Self {
            session: session.clone(),
            name: shown(&container.path),
            host: container.features.text(feature::HOSTNAME).unwrap_or_default(),
            events,
            machine,
            counts,
            trust,
            records: Some(Records::new(container, lanes, found)?),
            feeds: Vec::new(),
        };
        crate::trace::attach(&mut recording, trace);
        Ok(recording)
    }

    pub fn container(&self) -> Option<&Container> {
        self.records.as_ref().map(|records| &records.container)
    }

    /// The times of the first and the last sample: as the recorder noted them, or else as found.
    pub fn sample_times(&self) -> Option<(u64, u64)> {
        let found = || {
            let records = self.records.iter().flat_map(|records| &records.chunks).filter(|chunk| chunk.samples > 0);
            let feeds = self.feeds.iter().flat_map(|feed| (0..feed.units()).map(|unit| feed.times(unit)));
            records.map(|chunk| chunk.times).chain(feeds).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
        };
        self.container().and_then(|container| container.features.sample_times()).or_else(found)
    }
}

/// The highest ring buffer that the recorder opened.
pub(crate) fn highest_buffer(container: &Container, kept: &[KeptRecord]) -> Option<u64> {
    let indexes = kept.iter().filter(|kept| kept.kind == kind::ID_INDEX).filter_map(|kept| {
        let mut from = kept.record(container.decoder.endian).reader();
        let count = from.u64()?;
        from.words(count.checked_mul(4)?)?.iter().skip(1).step_by(4).filter(|&index| index < u32::MAX.into()).max()
    });
    indexes.max()
}

/// Notes on what a later perf wrote and this version skips.
fn unknown_parts(container: &Container, counts: &RecordCounts) -> Vec<String> {
    let unknown = |kind: &u32| kind::name(*kind).is_none() && !kind::SIMPLEPERF.contains(kind);
    let records = counts.records.iter().filter(|(kind, _)| unknown(kind));
    let records = records.map(|(kind, count)| format!("skipped {count} records of unknown type {kind}"));
    // simpleperf keeps its own features from bit 128 up.
    let features = container.features.sections.keys().filter(|&&bit| bit < 128 && feature::name(bit).is_none());
    let notes = records.chain(features.map(|bit| format!("skipped unknown header feature {bit}")));
    notes.map(|note| format!("{}: {note}", shown(&container.path))).collect()
}
