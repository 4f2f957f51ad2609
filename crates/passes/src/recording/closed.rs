//! Recordings that give up their files and memory between passes, so that any number can be reported as one.

use fastreport_format::{Features, feature};
use fastreport_image::{Builder, Clock, Name};
use fastreport_units::TimeRange;

use super::{Origin, Recording};
use crate::model::{Error, TextId};
use crate::schedule::Schedule;

/// The sections that decide the layout of a table.
const KEPT_FEATURES: [u32; 2] = [feature::BRANCH_STACK, feature::GROUP_DESC];
/// Rough sizes in memory.
const BYTES_PER_SIDE_BAND_RECORD: u64 = 100;
const BYTES_PER_FRAME: u64 = 300;
const BYTES_PER_ROW: u64 = 40;
const BYTES_PER_STACK: u64 = 8;
const BYTES_OF_ANY: u64 = 64 << 10;

pub struct Closed {
    schedule: Option<Schedule>,
    pub(super) features: Option<Features>,
    pub(super) sample_times: Option<TimeRange>,
    reopen: Box<dyn Fn() -> Result<Recording, Error> + Send + Sync>,
}

/// About what an open recording holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    pub bytes: u64,
    pub descriptors: usize,
}

impl Recording {
    pub fn footprint(&self) -> Footprint {
        let records = self.counts.records.values().fold(0, |sum, count| count.saturating_add(sum));
        let image = records.saturating_sub(self.counts.samples()).saturating_mul(BYTES_PER_SIDE_BAND_RECORD);
        let saved = self.saved().map_or(0, |profile| {
            profile.frames().len() as u64 * BYTES_PER_FRAME
                + profile.rows().len() as u64 * BYTES_PER_ROW
                + profile.stack_count() as u64 * BYTES_PER_STACK
        });
        let descriptors = self.container().map_or(0, |container| container.streams.len() + container.enclosed.len());
        Footprint { bytes: image.saturating_add(saved + BYTES_OF_ANY), descriptors }
    }

    /// Keeps only the description: the names, events, counts and capabilities. Passes then need [`Self::while_open`].
    pub fn close(&mut self, reopen: impl Fn() -> Result<Self, Error> + Send + Sync + 'static) {
        let mut features = self.features().cloned();
        if let Some(features) = &mut features {
            features.sections.retain(|bit, _| KEPT_FEATURES.contains(bit));
        }
        let schedule = self.schedule().map(Schedule::outline);
        let closed = Closed { features, schedule, sample_times: self.sample_times(), reopen: Box::new(reopen) };
        self.origin = Origin::Closed(Box::new(closed));
        self.sources = Vec::new();
        self.machine.clear(Builder::new(Clock::Ordered, Name(TextId::EMPTY.0)).finish());
    }

    /// What was made of its switches. A saved profile has none.
    pub fn schedule(&self) -> Option<&Schedule> {
        match &self.origin {
            Origin::Records(records) => Some(&records.schedule),
            Origin::Closed(closed) => closed.schedule.as_ref(),
            Origin::Saved(_) => None,
        }
    }

    /// Calls `read` with this recording, which is opened again for that long if it was closed.
    pub fn while_open<T, E: From<Error>>(&self, read: impl FnOnce(&Self) -> Result<T, E>) -> Result<T, E> {
        let Origin::Closed(closed) = &self.origin else { return read(self) };
        let open = (closed.reopen)()?;
        let has_same_samples =
            open.counts.samples() == self.counts.samples() && open.trust.samples == self.trust.samples;
        if !has_same_samples || !open.events.iter().map(|event| event.key).eq(self.events.iter().map(|event| event.key))
        {
            return Err(Error::Reopening(format!("{}: it changed while it was being read", self.name)).into());
        }
        read(&open)
    }

    /// A pass over a closed recording would find no samples, which must not pass for an answer.
    pub(crate) fn check_open(&self) -> Result<(), Error> {
        match self.origin {
            Origin::Closed(_) => {
                Err(Error::Reopening(format!("{}: too many inputs for this view; give fewer", self.name)))
            }
            _ => Ok(()),
        }
    }
}
