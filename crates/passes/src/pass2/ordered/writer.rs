//! Hands out the jobs of an ordered pass and writes their results. It touches no item.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use crossbeam_channel::Sender;

use super::bell::Bell;
use super::text::{Portion, Rank, Slice, Text};
use super::turns::{Lead, Turns};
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
    /// The schedule's units, by their numbers, until they are taken into `open`.
    formatted: Turns<Text>,
    /// What has not yet gone to a merge job, and how much text has been opened since the last.
    open: Vec<Slice>,
    new_bytes: usize,
    /// What is final, and waits for room among the merge jobs. Units that start together make much final at once.
    portions: VecDeque<Portion>,
    /// The merge jobs, by their numbers, until they are written.
    merged: Turns<Text>,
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
            formatted: Turns::new(Self::format_lead(workers)),
            open: Vec::new(),
            new_bytes: 0,
            portions: VecDeque::new(),
            merged: Turns::new(Self::merge_lead(workers)),
            spare_formatted: Vec::new(),
            spare_merged: Vec::new(),
        }
    }

    /// For the units that are started and not yet opened.
    pub fn format_lead(workers: usize) -> Lead {
        Lead { usual: 2 * workers + 4, most: 4 * workers + 4 }
    }

    /// For the merge jobs that are started and not yet written.
    pub fn merge_lead(workers: usize) -> Lead {
        Lead { usual: 2 * workers, most: 6 * workers }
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
        let Some(mut text) = self.merged.take(self.merged.taken) else {
            let is_finished = self.due().is_none() && self.merged.taken == self.merged.started;
            return Ok(if is_finished { Progress::Finished } else { Progress::Waits });
        };
        write(&mut text).map_err(Error::Output)?;
        self.spare_merged.push(text.cleared());
        Ok(Progress::Wrote)
    }

    /// Closes the queues of jobs, and gives the texts that were kept for them.
    pub fn into_spare_texts(self) -> Vec<Text> {
        self.spare_formatted.into_iter().chain(self.spare_merged).collect()
    }

    fn take(&mut self, result: Done) -> Result<(), Error> {
        match result {
            Done::Formatted { unit, text } => self.formatted.finish(unit, text),
            Done::Merged(MergeJob { number, portion, text }) => {
                self.merged.finish(number, text);
                let slices = Arc::into_inner(portion.slices).unwrap_or_default();
                let finished = slices.into_iter().filter_map(|slice| Arc::into_inner(slice.text));
                self.spare_formatted.extend(finished.map(Text::cleared));
                self.spare_formatted.truncate(Self::format_lead(self.workers).most);
            }
            Done::Failed(error) => return Err(error),
            // The caller gets the panic rather than this.
            Done::Panicked => return Err(Error::Cancelled),
        }
        Ok(())
    }

    /// The unit that is to be opened next.
    fn due(&self) -> Option<Rank> {
        self.schedule.get(self.formatted.taken).copied()
    }

    fn start_formats(&mut self) {
        while let Some(next) = self.schedule.get(self.formatted.started)
            && self.due().is_some_and(|due| self.formatted.has_room(due.unit as usize))
        {
            let unit = next.unit as usize;
            let job = self.units[unit].sequence.map_or(Job::Unit(unit), Job::NextOf);
            _ = self.formats.send(FormatJob { job, text: self.spare_formatted.pop().unwrap_or_default() });
            self.bell.ring();
            self.formatted.started += 1;
        }
    }

    /// Opens the units whose turn it is. All that precedes the next unit's rank is then final.
    fn open_formatted(&mut self) {
        while self.start_merges()
            && let Some(Rank { unit, .. }) = self.due()
            && let Some(text) = self.formatted.take(unit as usize)
        {
            self.new_bytes += text.bytes.len();
            if text.items.is_empty() {
                self.spare_formatted.push(text);
            } else {
                self.open.push(Slice { items: 0..text.items.len(), text: Arc::new(text), unit });
            }
            let limit = self.due();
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
        while self.merged.has_room(self.merged.taken) {
            let Some(portion) = self.portions.pop_front() else { return true };
            let text = self.spare_merged.pop().unwrap_or_default();
            _ = self.merges.send(MergeJob { number: self.merged.started, portion, text });
            self.bell.ring();
            self.merged.started += 1;
        }
        false
    }
}
