//! The objects of a recording with their build ids, as `perf buildid-list` has them.

use std::collections::BTreeSet;

use fastreport_format::CpuMode;
use fastreport_passes::model::{Error, Location, ModuleId, Sample};
use fastreport_passes::pass2::{self, Sink};
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::{FrameCache, Locator};
use foldhash::HashSet;

use crate::query::Query;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct IdentifiedObject {
    pub path: Vec<u8>,
    /// Empty if the recording has none.
    pub build_id: Vec<u8>,
}

/// Those that the recorder listed or, if it listed none, those that have hits. They are ordered by path.
pub fn listed(recording: &Recording) -> Result<Vec<IdentifiedObject>, Error> {
    let entries = recording.container().into_iter().flat_map(|container| container.features.build_ids());
    let of_host = entries.filter(|entry| !matches!(entry.mode, CpuMode::GuestKernel | CpuMode::GuestUser));
    let objects: BTreeSet<_> =
        of_host.map(|entry| IdentifiedObject { path: entry.path.into(), build_id: entry.id.into() }).collect();
    if objects.is_empty() { with_hits(recording) } else { Ok(objects.into_iter().collect()) }
}

/// Those that a sample, a frame of its stack or one of its branches lies in.
pub fn with_hits(recording: &Recording) -> Result<Vec<IdentifiedObject>, Error> {
    let new = || Hits { modules: HashSet::default(), latest: ModuleId::UNKNOWN, frames: FrameCache::for_worker() };
    let (parts, _) = pass2::run(recording, &Query::default().pass(true), new)?;
    let catalog = &recording.machine.catalog;
    let modules = parts.into_iter().flat_map(|part| part.modules).filter(|&module| module != ModuleId::UNKNOWN);
    let objects: BTreeSet<_> = (modules.map(|module| catalog.module(module)))
        .map(|module| IdentifiedObject {
            path: catalog.text(module.path).bytes().into(),
            build_id: module.build_id.map_or_else(Vec::new, |id| id.as_bytes().into()),
        })
        .collect();
    Ok(objects.into_iter().collect())
}

struct Hits {
    modules: HashSet<ModuleId>,
    latest: ModuleId,
    /// The frames that have been seen.
    frames: FrameCache<()>,
}

impl Hits {
    fn add(&mut self, location: &Location) {
        if std::mem::replace(&mut self.latest, location.module) != location.module {
            self.modules.insert(location.module);
        }
    }
}

impl Sink for Hits {
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        self.add(&sample.location);
        for address in sample.extras.branches.iter().flat_map(|branch| [branch.from, branch.to]) {
            self.add(&locator.locate_in_either_mode(sample, address));
        }
        let add = |modules: &mut HashSet<ModuleId>, frame| _ = modules.insert(locator.locate(sample, frame).module);
        self.frames.for_each_frame(sample, 0, &mut self.modules, add, |_, ()| {});
    }
}
