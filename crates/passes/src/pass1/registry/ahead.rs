//! Reading symbols while pass one goes on.

use std::cell::LazyCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread;

use fastreport_format::{AttrFlag, Container, field};
use fastreport_symbols::Object;

use super::Registry;
use super::scout::{Scout, Sighting};
use crate::model::InterruptEntries;
use crate::pass1::changes::Change;
use crate::pass1::factory::Factory;
use crate::pass1::object_key::{ObjectKeys, ObjectKind};
use crate::pass1::runs::Runs;
use crate::session::{ReadAhead, Session};

/// The default reads nothing.
#[derive(Default)]
pub(super) struct Ahead {
    is_kernel_wanted: AtomicBool,
    kernel: OnceLock<Arc<Object>>,
    /// Set if the most sampled files are wanted too.
    scout: Option<Scout>,
}

impl Ahead {
    pub fn new(session: &Session, container: &Container) -> Self {
        if rayon::current_num_threads() == 1 {
            return Self::default();
        }
        let samples_kernel = container.events.iter().any(|event| !event.attr.is(AttrFlag::ExcludeKernel));
        Self {
            is_kernel_wanted: samples_kernel.into(),
            kernel: OnceLock::new(),
            scout: (session.options.read_ahead != ReadAhead::Nothing).then(Scout::new),
        }
    }
}

impl<'a> Registry<'a> {
    /// Reading the running kernel's symbols takes as long as all of pass one, so it starts as soon as the kernel is known.
    /// It gets a thread of its own, because a worker that came late to a compressed file would hold up the whole pass.
    pub fn load_kernel_early(&self) {
        if self.kernel.get().is_none() || !self.ahead.is_kernel_wanted.swap(false, Relaxed) {
            return;
        }
        let factory = self.early_factory();
        let kernel =
            self.ahead.kernel.get_or_init(|| self.session.store.object(&factory.origin, factory.kernel)).clone();
        let has_stacks = self.has_stacks();
        let load = move || {
            if let (Ok(table), true) = (kernel.symbols(), has_stacks) {
                InterruptEntries::of(table);
            }
        };
        // Without the thread, they are read when they are first needed.
        _ = thread::Builder::new().spawn(load);
    }

    /// Starts to read the files that a span shows to be sampled often. Each gets a thread, as the kernel does.
    pub fn read_ahead(&self, changes: &Runs<Change>, sightings: Vec<Sighting>) {
        let Some(scout) = &self.ahead.scout else { return };
        let objects = scout.add(changes.iter(), sightings);
        let keys = objects.into_iter().filter_map(ObjectKeys::index).map(|index| self.keys.get(index));
        let factory = LazyCell::new(|| self.early_factory());
        for key in keys.filter(|key| key.kind == ObjectKind::File) {
            let build_id = factory.build_id(key);
            let origin = factory.origin.clone();
            let path = self.session.catalog.text(key.path).bytes().to_vec();
            let with_dwarf = self.session.options.read_ahead == ReadAhead::Inlines && self.has_stacks();
            let store = self.session.store.clone();
            _ = thread::Builder::new().spawn(move || store.read_ahead(origin, &path, build_id, with_dwarf));
        }
    }

    /// It knows only what the header says.
    fn early_factory(&self) -> Factory<'a> {
        Factory::new(self.session, self.container, self.kernel.get(), self.container.features.build_ids())
    }

    fn has_stacks(&self) -> bool {
        self.container.events.iter().any(|event| event.attr.samples(field::CALLCHAIN))
    }

    /// The kernel, if its symbols are being read.
    pub fn early_kernel(&self) -> Option<Arc<Object>> {
        self.ahead.kernel.get().cloned()
    }
}
