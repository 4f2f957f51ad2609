//! From a path to a recording.

use std::path::Path;

use fastreport_format::{AttrFlag, Container, Damage, feature, kind, shown};
use fastreport_profile::{self as profile, Trust};

use crate::model::{Error, EventInfo};
use crate::pass1::{self, Inheritance, RecordCounts, RecordIndex, Registry, Survey, highest_buffer, split};
use crate::recording::{Capabilities, Origin, Recording};
use crate::session::Session;
pub use crate::sources::saved::saved_profile;
use crate::sources::{trace, waits};

/// Opens a recording and makes pass one over it.
pub fn recording(session: &Session, path: &Path) -> Result<Recording, Error> {
    rotated(session, path, &Inheritance::default())
}

/// The same for a file that may continue others.
pub fn rotated(session: &Session, path: &Path, inheritance: &Inheritance) -> Result<Recording, Error> {
    let container = Container::open(path)?;
    let progress = &session.progress;
    let registry = Registry::new(session, &container, true);
    let mut notes = Vec::new();
    let split = split::Verdict::on(&container, &mut notes);
    let files = split.files_to_walk(&container);
    let bytes = container.streams[..files].iter().map(|stream| stream.range.end - stream.range.start).sum();
    let Survey { mut streams, mut found } = progress
        .phase("side-band", bytes, || rayon::scope(|_| pass1::survey(session, &container, &registry, files)))?;
    split.complete(&container, &mut streams, &mut found);
    inheritance.add_to(&registry, &session.catalog, &mut found.changes, &mut notes);

    let events = EventInfo::of(&container, &session.catalog, &mut notes);
    let kernel = registry.early_kernel();
    let machine =
        progress.phase_on_pool("image", || pass1::build_machine(session, &container, registry, &mut found, &mut notes));
    // What there is to warn of must be known before any pass ends.
    kernel.inspect(|kernel| _ = kernel.symbols());
    let counts = std::mem::take(&mut found.counts);
    notes.extend(unknown_parts(&container, &counts));
    notes.extend(unfinished_scans(&counts));
    if !machine.has_times() && events.iter().any(|event| event.attr.is(AttrFlag::WriteBackward)) {
        notes.push(
            "an --overwrite recording without times cannot be put in order, so names may be wrong; record with -T"
                .into(),
        );
    }
    let missing = container.missing_files(highest_buffer(&container, &found.kept).max(split.highest_buffer()));
    let trust = Trust {
        lost_samples: counts.lost_samples(),
        lost_records: counts.lost_records,
        throttles: counts.records.get(&kind::THROTTLE).copied().unwrap_or(0),
        damage: all_damage(&container, &missing, &found.damage),
        notes: notes.into_iter().collect(),
        ..Trust::default()
    };
    let trace = std::mem::take(&mut found.trace);
    let mut recording = Recording {
        session: session.clone(),
        name: shown(&container.path),
        host: container.features.text(feature::HOSTNAME).unwrap_or_default(),
        events,
        machine,
        counts,
        trust,
        capabilities: Capabilities::RECORDS,
        origin: Origin::Records(Box::new(RecordIndex::new(container, streams, found)?)),
        sources: Vec::new(),
    };
    trace::attach(&mut recording, trace);
    waits::attach(&mut recording)?;
    Ok(recording)
}

fn all_damage(container: &Container, missing_files: &[Damage], in_records: &[Damage]) -> Vec<profile::Damage> {
    // A file that is shorter than its header says ends in the middle of a record too. Once is enough to say so.
    let is_known_cut = |damage: &Damage| {
        damage.defect.is_cut()
            && container.damage.iter().any(|known| known.path == damage.path && known.defect.is_cut())
    };
    let in_records = in_records.iter().filter(|damage| !is_known_cut(damage));
    let describe = |damage: &Damage| profile::Damage {
        file: shown(&damage.path),
        offset: damage.offset,
        bytes_lost: damage.length,
        cause: damage.defect.to_string(),
    };
    container.damage.iter().chain(missing_files).chain(in_records).map(describe).collect()
}

fn unfinished_scans(counts: &RecordCounts) -> Option<String> {
    let first = counts.unfinished_scans.first()?;
    let others = match counts.unfinished_scans.len() - 1 {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    Some(format!(
        "perf ran out of time while reading the mappings of process {first}{others}, so names and stacks may be \
         missing; record with a larger --proc-map-timeout (in ms; the default is 500)"
    ))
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
