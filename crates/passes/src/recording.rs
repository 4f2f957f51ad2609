//! A recording after pass one, as plain data.

mod closed;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastreport_format::{Container, Features};
use fastreport_hwtrace::Trace;
use fastreport_image::ObjectId;
use fastreport_profile::{Profile, Trust};
use fastreport_units::TimeRange;

pub use self::closed::{Closed, Footprint};
use crate::model::{Error, EventInfo, RawSample};
use crate::pass1::{RecordCounts, RecordIndex};
use crate::resolve::{Machine, Names};
use crate::session::Session;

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
    pub capabilities: Capabilities,
    pub origin: Origin,
    /// Sources of samples other than SAMPLE records.
    pub sources: Vec<Box<dyn SampleSource>>,
}

/// What was opened.
pub enum Origin {
    Records(Box<RecordIndex>),
    Saved(Arc<Profile>),
    /// Either of them, after [`Recording::close`].
    Closed(Box<Closed>),
}

/// What a kind of input can tell about its samples, beyond their events, tasks, CPUs, objects, functions and stacks.
/// Whether a field was recorded at all is another question, which each event's `attr` answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// When each was taken.
    pub times: bool,
    /// Addresses within functions, and with them source lines and instructions.
    pub addresses: bool,
    /// The machine's topology, and the rarer fields of a sample: cgroups, weights, branches and tracepoint data.
    pub details: bool,
    /// How each got its name. Otherwise [`Recording::trust`] has the counts already.
    pub attribution: bool,
}

impl Capabilities {
    pub(crate) const RECORDS: Self = Self { times: true, addresses: true, details: true, attribution: true };
    pub(crate) const SAVED: Self = Self { times: false, addresses: false, details: false, attribution: false };
}

/// A source of samples other than SAMPLE records, cut into units that can be produced in parallel.
pub trait SampleSource: Send + Sync {
    fn units(&self) -> usize;
    /// Bounds on the times of a unit's samples.
    fn times(&self, unit: usize) -> TimeRange;
    /// Produces a unit's samples, and counts in `losses` whatever could not be produced.
    fn produce(
        &self,
        machine: &Machine,
        unit: usize,
        losses: &mut Trust,
        emit: &mut dyn FnMut(&RawSample<'_>),
    ) -> Result<(), Error>;
    /// The hardware trace that it decodes, if it does.
    fn trace(&self) -> Option<&Trace> {
        None
    }
}

/// Where an object's names come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NameSource {
    File(PathBuf),
    /// A jitdump file, or a KSYMBOL record: the mapping itself is one function.
    Mapping,
    None,
}

impl Recording {
    pub fn records(&self) -> Option<&RecordIndex> {
        match &self.origin {
            Origin::Records(records) => Some(records),
            Origin::Saved(_) | Origin::Closed(_) => None,
        }
    }

    /// The profile that this recording replays, if it does.
    pub fn saved(&self) -> Option<&Profile> {
        match &self.origin {
            Origin::Records(_) | Origin::Closed(_) => None,
            Origin::Saved(profile) => Some(profile),
        }
    }

    pub fn trace(&self) -> Option<&Trace> {
        self.sources.iter().find_map(|source| source.trace())
    }

    pub fn container(&self) -> Option<&Container> {
        self.records().map(|records| &records.container)
    }

    /// The header's sections. A closed recording has only those that decide the layout of a table.
    pub fn features(&self) -> Option<&Features> {
        match &self.origin {
            Origin::Closed(closed) => closed.features.as_ref(),
            _ => self.container().map(|container| &container.features),
        }
    }

    /// The times of the first and the last sample: as the recorder noted them, or else as found.
    pub fn sample_times(&self) -> Option<TimeRange> {
        if let Origin::Closed(closed) = &self.origin {
            return closed.sample_times;
        }
        let found = || {
            let chunks =
                self.records().into_iter().flat_map(|records| &records.chunks).filter(|chunk| chunk.samples > 0);
            let others = self.sources.iter().flat_map(|source| (0..source.units()).map(|unit| source.times(unit)));
            chunks.map(|chunk| chunk.sample_times).chain(others).reduce(TimeRange::hull)
        };
        let corrected = self.records().and_then(|records| records.schedule.times);
        corrected.or_else(|| self.container()?.features.sample_times()).or_else(found)
    }

    /// Where an object's names come from. A file inside an archive is named as a member of it.
    pub fn name_source(&self, object: ObjectId) -> NameSource {
        let enclosed = self.container().map_or(&[][..], |container| &container.enclosed);
        match &self.machine.object(object).names {
            Names::Table(object) => object.source().map_or(NameSource::None, |path| {
                let packed = enclosed.iter().find_map(|file| {
                    Some(Path::new(&self.name).join(&file.name).join(path.strip_prefix(file.path()).ok()?))
                });
                NameSource::File(packed.map_or_else(|| path.to_owned(), |packed| packed.components().collect()))
            }),
            Names::Listed(_) => NameSource::Mapping,
            Names::None => NameSource::None,
        }
    }
}
