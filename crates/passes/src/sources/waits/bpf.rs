//! The recordings of `perf record --off-cpu`, whose waits a BPF program has measured already.

use std::sync::{Mutex, PoisonError};

use fastreport_format::{self as format, kind};
use fastreport_units::{TimeRange, Timestamp};

use super::marks::Position;
use super::roles::{Role, Roles};
use super::threads::Found;
use crate::pass1::{Chunk, RecordIndex};
use crate::schedule::{BpfWait, EntryFile, FIRST_MADE_UP_TIME, Meaning, View};

/// Calls `visit` with each sample of the chunks that are `wanted`: its place, its event and the times that it covers.
/// Those of a sum are [`TimeRange::UNTIMED`].
fn visit_samples(
    index: &RecordIndex,
    wanted: impl Fn(&Chunk) -> bool + Sync,
    visit: impl Fn(usize, &mut dyn Iterator<Item = (u32, usize, TimeRange)>) + Sync,
) -> Result<(), format::Error> {
    let decoder = &index.container.decoder;
    index.visit_chunks(wanted, |chunk, records| {
        let number = index.chunks.partition_point(|other| (other.stream, other.offset) < (chunk.stream, chunk.offset));
        let mut samples = records.filter(|(_, record)| record.kind == kind::SAMPLE).filter_map(|(offset, record)| {
            let (event, attr, sample) = decoder.sample(&record)?;
            let times = if Some(event) == index.schedule.bpf_event {
                BpfWait::of(&sample, sample.extras(attr, decoder.endian)?.raw, decoder.endian).times
            } else {
                TimeRange::at(sample.time)
            };
            Some((offset as u32, event, times))
        });
        visit(number, &mut samples);
    })
}

/// Takes the made-up times out of the chunks' bounds and the recording's.
pub(super) fn forget_made_up_times(index: &mut RecordIndex) -> Result<(), format::Error> {
    let is_made_up = |chunk: &Chunk| chunk.samples > 0 && chunk.sample_times.last.0 >= FIRST_MADE_UP_TIME;
    let real = Mutex::new(Vec::new());
    visit_samples(index, is_made_up, |chunk, samples| {
        let known = samples.map(|(.., times)| times.last).filter(|time| time.is_known());
        let times = known.map(TimeRange::at).fold(TimeRange::EMPTY, TimeRange::hull);
        real.lock().unwrap_or_else(PoisonError::into_inner).push((chunk, times));
    })?;
    let real = real.into_inner().unwrap_or_else(PoisonError::into_inner);
    for &(chunk, times) in &real {
        index.chunks[chunk].sample_times = times;
    }
    let whole = index.chunks.iter().map(|chunk| chunk.sample_times).fold(TimeRange::EMPTY, TimeRange::hull);
    index.schedule.times = Some(if whole.is_empty() { TimeRange::UNTIMED } else { whole });
    for &(chunk, _) in &real {
        index.chunks[chunk].sample_times.include(Timestamp::NONE);
    }
    Ok(())
}

/// An entry for each wait and, in the wall-clock view, for each sample of the clock.
pub(super) fn entries(index: &RecordIndex, roles: &Roles, view: View) -> Result<EntryFile, format::Error> {
    let file = Mutex::new(Ok(EntryFile::new(index.chunks.len())?));
    visit_samples(
        index,
        |chunk| chunk.samples > 0,
        |chunk, samples| {
            let mut found = Found::default();
            for (offset, event, times) in samples {
                if matches!((&roles.roles[event], view), (Role::BpfWaits, _) | (Role::Tick, View::Wall)) {
                    found.add(Position { chunk: chunk as u32, offset }, times, Meaning::Timed);
                }
            }
            let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
            if let Ok(open) = &mut *file
                && let Err(error) = open.append(found.take_segments(), &mut Vec::new())
            {
                *file = Err(error);
            }
        },
    )?;
    file.into_inner().unwrap_or_else(PoisonError::into_inner)
}
