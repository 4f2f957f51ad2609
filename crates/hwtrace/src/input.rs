//! What every decoder reads from: the recording's files and context switches, and the options.

use std::ops::Range;

use fastreport_format::{ReadAt, Stream};
use fastreport_units::{Cpu, Moment, TaskIds};

use crate::clock::Clock;
use crate::options::Itrace;
use crate::records::{Queue, Switch};
use crate::slices::Slice;

pub(crate) struct Input {
    pub options: Itrace,
    /// `None` if the trace's own timestamps are not to be used.
    pub clock: Option<Clock>,
    pub streams: Vec<Stream>,
    /// By CPU, then time.
    pub switches: Vec<Switch>,
}

impl Input {
    /// Appends part of a file to `buffer`. Returns whether all of it was there.
    pub fn append(&self, stream: usize, bytes: Range<u64>, buffer: &mut Vec<u8>) -> bool {
        let start = buffer.len();
        let length = (bytes.end - bytes.start) as usize;
        buffer.resize(start + length, 0);
        let count = (&self.streams[stream]).read_at(bytes.start, &mut buffer[start..]).unwrap_or(0);
        buffer.truncate(start + count);
        count == length
    }

    /// Reads part of a slice's file into `buffer`. Returns whether all of it was there.
    pub fn read(&self, slice: &Slice, bytes: Range<u64>, buffer: &mut Vec<u8>) -> bool {
        buffer.clear();
        self.append(slice.stream, bytes, buffer)
    }

    /// The context switches of one CPU, in order of time.
    pub fn switches_on(&self, cpu: Cpu) -> &[Switch] {
        let from_first = &self.switches[self.switches.partition_point(|switch| switch.cpu < cpu)..];
        &from_first[..from_first.partition_point(|switch| switch.cpu == cpu)]
    }

    /// Who ran on `cpu` at a moment within `slice`, going by the recording's context switches.
    pub fn running(&self, slice: &Slice, cpu: Cpu, moment: Moment) -> TaskIds {
        // A switch with the very time of the AUX record starts the next slice.
        let moment = moment.min(slice.moment.saturating_sub(1));
        let before = self.switches.partition_point(|switch| (switch.cpu, switch.moment) <= (cpu, moment));
        let last = self.switches[..before].last().filter(|switch| switch.cpu == cpu);
        match slice.queue {
            Queue::Cpu(_) => last.map_or(slice.task, |switch| switch.task),
            Queue::Thread(_) => slice.task,
        }
    }
}
