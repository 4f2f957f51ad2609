//! The frames of a profile, which all workers share. They are spelled out once, at the end.

use fastreport_format::CpuMode;
use fastreport_parallel::{JOB_ITEMS, map_all};
use fastreport_passes::model::{Catalog, FunctionId, Interner, Location, ModuleId, TextId};
use fastreport_profile::{self as profile, Builder, FrameId, Mode, Site};
use fastreport_units::ObjectAddr;
use foldhash::HashMap;

use crate::labels::valid_text;

/// A file and a line.
pub(super) type Source = Option<(TextId, u32)>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Code {
    Named {
        name: TextId,
        inlined: bool,
    },
    /// The start of a function that has no name.
    Unnamed(ObjectAddr),
    Unknown,
}

impl Code {
    pub fn of(function: FunctionId, catalog: &Catalog) -> Self {
        let name = catalog.add_text(catalog.function_name(function).bytes());
        Self::Named { name, inlined: catalog.function(function).inlined }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct FrameKey {
    pub module: ModuleId,
    pub mode: CpuMode,
    pub code: Code,
    pub source: Source,
    pub site: Site,
}

impl FrameKey {
    /// It says only in which function a location is.
    pub fn of(at: &Location, code: Code) -> Self {
        Self { module: at.module, mode: at.frame.mode, code, source: None, site: Site::default() }
    }
}

#[derive(Default)]
pub(crate) struct FrameTable(Interner<FrameKey>);

impl FrameTable {
    /// It hashes the whole key, and so belongs behind a cache.
    pub(super) fn add(&self, key: FrameKey) -> FrameId {
        FrameId::new(self.0.intern(&key))
    }

    /// Adds the frames to `builder`, and returns its id for each of ours.
    pub(super) fn add_to(&self, builder: &mut Builder, catalog: &Catalog) -> Vec<FrameId> {
        let text = |id| valid_text(catalog.text(id).bytes());
        let keys = Vec::from_iter((0..self.0.count()).map(|number| self.0.get(number)));
        let mut objects = HashMap::default();
        for key in &keys {
            objects.entry(key.module).or_insert_with(|| {
                let module = catalog.module(key.module);
                let build_id = module.build_id.map(|id| id.to_string());
                builder.object(profile::Object { name: text(module.name), path: text(module.path), build_id })
            });
        }
        let frame = |key: &FrameKey| profile::Frame {
            object: objects[&key.module],
            place: match key.code {
                Code::Named { name, .. } => profile::FrameName::Function(text(name)),
                Code::Unnamed(start) => profile::FrameName::Offset(start.0),
                Code::Unknown => profile::FrameName::Unknown,
            },
            mode: match key.mode {
                CpuMode::User => Mode::User,
                CpuMode::Kernel => Mode::Kernel,
                CpuMode::GuestUser => Mode::GuestUser,
                CpuMode::GuestKernel => Mode::GuestKernel,
                CpuMode::Hypervisor | CpuMode::Unknown => Mode::Hypervisor,
            },
            inlined: matches!(key.code, Code::Named { inlined: true, .. }),
            source: key.source.map(|(file, line)| (text(file), line)),
            site: key.site,
        };
        let frames = map_all(keys.chunks(JOB_ITEMS), |keys| Vec::from_iter(keys.iter().copied().map(frame)));
        frames.into_iter().flatten().map(|frame| builder.frame(frame)).collect()
    }
}
