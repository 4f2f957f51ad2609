//! Where records lie: streams, positions in them, and the chunks that they are cut into.

use std::sync::Arc;

use fastreport_format::{AttrFlag, Container, Event, Layout, Piece, field};
use fastreport_image::Clock;
use fastreport_units::{Moment, TimeRange, Timestamp};

/// A sequence of records: a file's own, or those that its compressed records hold.
pub struct RecordStream {
    /// The index of the file in the container.
    pub file: usize,
    pub compressed: Option<Arc<[Piece]>>,
}

impl RecordStream {
    pub fn position(&self, offset: u64) -> RecordPosition {
        let compressed = u64::from(self.compressed.is_some());
        RecordPosition((self.file as u64) << (OFFSET_BITS + 1) | compressed << OFFSET_BITS | offset & OFFSET_MASK)
    }
}

const OFFSET_BITS: u32 = 45;
const OFFSET_MASK: u64 = (1 << OFFSET_BITS) - 1;

/// Where a record lies. It grows with file and offset, and a file's compressed records follow its plain ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordPosition(u64);

impl RecordPosition {
    /// In a recording without times, positions serve as moments.
    pub fn moment(self) -> Moment {
        Moment(self.0)
    }

    pub(super) fn of_untimed(moment: Moment) -> Self {
        Self(moment.0)
    }

    pub fn file(self) -> usize {
        (self.0 >> (OFFSET_BITS + 1)) as usize
    }

    pub fn offset(self) -> u64 {
        self.0 & OFFSET_MASK
    }

    pub fn is_compressed(self) -> bool {
        self.0 >> OFFSET_BITS & 1 == 1
    }
}

/// What puts a recording's records in order.
pub(super) fn clock_of(container: &Container) -> Clock {
    let timed = |event: &Event| event.attr.samples(field::TIME) && event.attr.is(AttrFlag::SampleIdAll);
    if container.events.iter().any(timed) {
        Clock::Nanoseconds
    } else if container.layout == Layout::Directory && container.streams.len() > 2 {
        Clock::Unordered
    } else {
        Clock::Ordered
    }
}

/// A run of whole records that can be resolved without any other.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    /// The index of its [`RecordStream`].
    pub stream: u32,
    pub offset: u64,
    pub length: u32,
    pub samples: u32,
    pub sample_times: TimeRange,
    pub side_band_times: TimeRange,
    /// The time of the last timed record before it, which untimed samples take.
    pub time_before: Timestamp,
    /// The time of its own last timed record, if it has one.
    pub(super) last_time: Timestamp,
    pub(super) starts_untimed: bool,
    /// Whether any of its samples takes its time from an earlier record. Split files, which hold only samples, leave it
    /// unset.
    pub has_untimed_samples: bool,
}

const _: () = assert!(size_of::<Chunk>() == 72);

impl Chunk {
    pub(super) const EMPTY: Self = Self {
        stream: 0,
        offset: 0,
        length: 0,
        samples: 0,
        sample_times: TimeRange::EMPTY,
        side_band_times: TimeRange::EMPTY,
        time_before: Timestamp::NONE,
        last_time: Timestamp::NONE,
        starts_untimed: false,
        has_untimed_samples: false,
    };
}
