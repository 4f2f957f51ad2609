//! Hands out the jobs of an ordered pass and writes their results. It touches no item.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;

use crossbeam_channel::Sender;

use super::bell::Bell;
use super::text::{Portion, Rank, Slice, Text};
use super::worker::{Done, FormatJob, MergeJob};
use crate::model::Error;
use crate::pass2::units::{Job, Unit};

/// A merge job looks into every open unit, so it waits for about this much text from each, within these bounds.
const BYTES_PER_SLICE: usize = 4 << 10;
const MERGE_BYTES: std::ops::RangeInclusive<usize> = (128 << 10)..=(1 << 20);
/// The writer looks into every open unit too, and others may be waiting for it. So it cuts a portion for each so many
/// workers at once.
const WORKERS_PER_PORTION: usize = 4;

pub(super) enum Progress {
    Wrote,
    /// Nothing can be done until another job is.
    Waits,
    Finished,
}

pub(super) struct Writer<'a> {
    units: &'a [Unit],
    schedule: &'a [Rank],
    formats: Sender<FormatJob>,
    merges: Sender<MergeJob>,
    bell: &'a Bell,
    workers: usize,
    /// How many of the schedule's units have been started, and how many of those taken into `open`.
    started: usize,
    opened: usize,
    /// By unit, those that came before their turn.
    formatted: BTreeMap<usize, Text>,
    /// What has not yet gone to a merge job, and how much text has been opened since the last.
    open: Vec<Slice>,
    new_bytes: usize,
    /// What is final, and waits for room among the merge jobs. Units that start together make much final at once.
    portions: VecDeque<Portion>,
    /// How many merge jobs have been started, and how many written.
    merges_started: usize,
    merges_written: usize,
    /// By number, those that came before their turn.
    merged: BTreeMap<usize, Text>,
    spare_formatted: Vec<Text>,
    spare_merged: Vec<Text>,
}

impl<'a> Writer<'a> {
    pub fn new(
        units: &'a [Unit],
        schedule: &'a [Rank],
        workers: usize,
        formats: Sender<FormatJob>,
        merges: Sender<MergeJob>,
        bell: &'a Bell,
    ) -> Self {
        Self {
            units,
            schedule,
            formats,
            merges,
            bell,
            workers,
            started: 0,
            opened: 0,
            formatted: BTreeMap::new(),
            open: Vec::new(),
            new_bytes: 0,
            portions: VecDeque::new(),
            merges_started: 0,
            merges_written: 0,
            merged: BTreeMap::new(),
            spare_formatted: Vec::new(),
            spare_merged: Vec::new(),
        }
    }

    /// The most units that may be started and not yet opened.
    pub fn most_formats(workers: usize) -> usize {
        2 * workers + 4
    }

    /// The most merge jobs that may be started and not yet written.
    pub fn most_merges(workers: usize) -> usize {
        2 * workers
    }

    /// Takes the jobs that are `done`, starts all that there is room for, and writes the next text if that is ready.
    pub fn step(
        &mut self,
        done: Vec<Done>,
        write: &mut impl FnMut(&mut Text) -> io::Result<()>,
    ) -> Result<Progress, Error> {
        done.into_iter().try_for_each(|result| self.take(result))?;
        self.open_formatted();
        self.start_formats();
        let Some(mut text) = self.merged.remove(&self.merges_written) else {
            let is_finished = self.opened == self.schedule.len() && self.merges_written == self.merges_started;
            return Ok(if is_finished { Progress::Finished } else { Progress::Waits });
        };
        write(&mut text).map_err(Error::Output)?;
        self.merges_written += 1;
        self.spare_merged.push(text.cleared());
        Ok(Progress::Wrote)
    }

    fn take(&mut self, result: Done) -> Result<(), Error> {
        match result {
            Done::Formatted { unit, text } => _ = self.formatted.insert(unit, text),
            Done::Merged(MergeJob { number, portion, text }) => {
                self.merged.insert(number, text);
                let slices = Arc::into_inner(portion.slices).unwrap_or_default();
                let finished = slices.into_iter().filter_map(|slice| Arc::into_inner(slice.text));
                self.spare_formatted.extend(finished.map(Text::cleared));
                self.spare_formatted.truncate(Self::most_formats(self.workers));
            }
            Done::Failed(error) => return Err(error),
            // The caller gets the panic rather than this.
            Done::Panicked => return Err(Error::Cancelled),
        }
        Ok(())
    }

    fn start_formats(&mut self) {
        while self.started < self.schedule.len().min(self.opened + Self::most_formats(self.workers)) {
            let unit = self.schedule[self.started].unit as usize;
            let job = self.units[unit].sequence.map_or(Job::Unit(unit), Job::NextOf);
            _ = self.formats.send(FormatJob { job, text: self.spare_formatted.pop().unwrap_or_default() });
            self.bell.ring();
            self.started += 1;
        }
    }

    /// Opens the units whose turn it is. All that precedes the next unit's rank is then final.
    fn open_formatted(&mut self) {
        while self.start_merges()
            && let Some(&Rank { unit, .. }) = self.schedule.get(self.opened)
            && let Some(text) = self.formatted.remove(&(unit as usize))
        {
            self.opened += 1;
            self.new_bytes += text.bytes.len();
            if text.items.is_empty() {
                self.spare_formatted.push(text);
            } else {
                self.open.push(Slice { items: 0..text.items.len(), text: Arc::new(text), unit });
            }
            let limit = self.schedule.get(self.opened).copied();
            let enough = (self.open.len() * BYTES_PER_SLICE).clamp(*MERGE_BYTES.start(), *MERGE_BYTES.end());
            if self.new_bytes >= enough * self.workers.div_ceil(WORKERS_PER_PORTION) || limit.is_none() {
                let slices = Vec::from_iter(self.open.iter_mut().filter_map(|slice| slice.take_before(limit)));
                self.open.retain(|slice| !slice.items.is_empty());
                self.new_bytes = 0;
                self.portions.extend(Portion::cut(slices, enough));
            }
        }
    }

    /// Starts as many as there is room for, and returns whether room is left.
    fn start_merges(&mut self) -> bool {
        while self.merges_started < self.merges_written + Self::most_merges(self.workers) {
            let Some(portion) = self.portions.pop_front() else { return true };
            let text = self.spare_merged.pop().unwrap_or_default();
            _ = self.merges.send(MergeJob { number: self.merges_started, portion, text });
            self.bell.ring();
            self.merges_started += 1;
        }
        false
    }
}
