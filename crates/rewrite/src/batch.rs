//! Successive messages, prepared by a worker so that the writer need look at few of them.
//!
//! A sample that requires no mapping needs only its task's name. If the sample before it with that tid had the same
//! name, and nothing has been written about the tid since, the reader knows it already. So the writer goes from one
//! *due* message to the next, and copies the records between them at once.

use std::io;

use fastreport_format::write::Writer;
use fastreport_format::{Attr, Endian};
use fastreport_passes::model::TextId;
use fastreport_passes::pass2::Text;
use fastreport_units::{Pid, Tid, TimeRange, Timestamp};

use crate::message::Message;

#[derive(Default)]
pub(crate) struct Batch {
    pub messages: Text,
    /// By message.
    is_due: Vec<bool>,
    /// One for each sample, by tid and then in order.
    names: Vec<TaskName>,
    /// One for each sample, by shard and then in order. `records` has them in the same order.
    places: Vec<Place>,
    records: Vec<u8>,
    /// For each shard that has any, where its `places` end.
    shard_ends: Vec<usize>,
    /// How many of the `places` have been taken.
    taken: usize,
    /// By event, as far as any has samples here.
    pub samples: Vec<u64>,
}

struct TaskName {
    tid: Tid,
    message: u32,
    pid: Pid,
    comm: TextId,
}

/// Where a sample's record lies.
struct Place {
    shard: u32,
    message: u32,
    time: Timestamp,
    length: usize,
    start: usize,
}

impl Batch {
    /// Call it once the `messages` are in.
    pub fn prepare(&mut self, endian: Endian, all_are_due: bool) -> io::Result<()> {
        let Self { messages, is_due, names, places, records, shard_ends, taken, samples } = self;
        is_due.clear();
        names.clear();
        places.clear();
        records.clear();
        samples.clear();
        *taken = 0;
        for (message, (time, bytes)) in (0..).zip(messages.iter()) {
            let Message::Sample(sample) = Message::decode(bytes, endian)? else {
                is_due.push(true);
                continue;
            };
            is_due.push(all_are_due || sample.requires_mappings());
            names.push(TaskName { tid: sample.ids.tid, message, pid: sample.ids.pid, comm: sample.comm });
            places.push(Place { shard: sample.shard, message, time, length: sample.record.len(), start: 0 });
            samples.resize(samples.len().max(sample.event + 1), 0);
            samples[sample.event] += 1;
        }
        names.sort_by_key(|name| name.tid);
        for same in names.chunk_by(|a, b| (a.tid, a.pid, a.comm) == (b.tid, b.pid, b.comm)) {
            is_due[same[0].message as usize] = true;
        }
        places.sort_by_key(|place| place.shard);
        shard_ends.clear();
        for own in places.chunk_by(|a, b| a.shard == b.shard) {
            shard_ends.push(shard_ends.last().unwrap_or(&0) + own.len());
        }
        for place in places {
            // A message ends with its record.
            let (_, bytes) = messages.get(place.message as usize);
            place.start = records.len();
            records.extend_from_slice(&bytes[bytes.len() - place.length..]);
        }
        Ok(())
    }

    /// The first due message from this one on.
    pub fn next_due(&self, from: usize) -> Option<usize> {
        self.is_due[from..].iter().position(|&is_due| is_due).map(|skipped| from + skipped)
    }

    /// Makes the next sample of `tid` due, as what was written for `message` has changed what the reader knows of it.
    pub fn recheck(&mut self, tid: Tid, message: usize) {
        let earlier = self.names.partition_point(|name| (name.tid, name.message as usize) <= (tid, message));
        if let Some(next) = self.names.get(earlier).filter(|next| next.tid == tid) {
            self.is_due[next.message as usize] = true;
        }
    }

    /// Gives the sample in `message` another time. `attr` is its event's.
    pub fn set_time(&mut self, shard: u32, message: usize, time: Timestamp, attr: &Attr, endian: Endian) {
        let earlier = self.places.partition_point(|place| (place.shard, place.message as usize) < (shard, message));
        let place = &mut self.places[earlier];
        place.time = time;
        Writer::new(&mut self.records, endian).set_sample_time(place.start, attr, time);
    }

    /// The samples before `message` that have not been taken. All must be of one shard.
    pub fn take_before(&mut self, message: usize) -> Samples<'_> {
        let rest = &self.places[self.taken..];
        let count = rest.partition_point(|place| (place.message as usize) < message);
        self.taken += count;
        Samples { places: &rest[..count], records: &self.records }
    }

    /// The samples that have not been taken, by shard.
    pub fn rest(&self) -> impl Iterator<Item = (usize, Samples<'_>)> {
        let mut start = self.taken;
        self.shard_ends.iter().filter_map(move |&end| {
            let places = &self.places[std::mem::replace(&mut start, end)..end];
            let shard = places.first()?.shard;
            Some((shard as usize, Samples { places, records: &self.records }))
        })
    }
}

/// Successive samples of one shard.
pub(crate) struct Samples<'a> {
    places: &'a [Place],
    records: &'a [u8],
}

/// Some of those, and at least one.
pub(crate) struct Stretch<'a> {
    pub records: &'a [u8],
    pub count: usize,
    pub times: TimeRange,
}

impl<'a> Samples<'a> {
    /// Takes samples until they fill `room` bytes, or until there are no more.
    pub fn take(&mut self, room: usize) -> Option<Stretch<'a>> {
        let first = self.places.first()?;
        let has_room = |place: &Place| place.start - first.start < room;
        // Mostly all fit, and each step of a search would miss the cache.
        let count = if has_room(self.places.last()?) {
            self.places.len()
        } else {
            self.places.partition_point(has_room).max(1)
        };
        let last = self.places.split_off(..count)?.last()?;
        let records = &self.records[first.start..last.start + last.length];
        Some(Stretch { records, count, times: TimeRange { first: first.time, last: last.time } })
    }
}
