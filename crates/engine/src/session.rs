//! What the recordings of one run share: settings, symbol files, names, and the means to watch the work.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use fastreport_hwtrace::{Command, Itrace};
use fastreport_symbols::Store;
use rustix::time::{ClockId, clock_gettime};

use crate::catalog::Catalog;
use crate::error::Error;
use crate::recording::Recording;

#[derive(Clone, Debug)]
pub struct Options {
    pub symbols: fastreport_symbols::Options,
    pub demangle: bool,
    pub demangle_kernel: bool,
    /// Whether functions of one name in one object are the same wherever they lie, as they are across builds.
    pub merge_by_name: bool,
    /// About how many bytes of records make a unit of work. Results do not depend on it.
    pub chunk_bytes: u64,
    /// What to make of hardware trace; `None` leaves it undecoded.
    pub itrace: Option<Itrace>,
    pub itrace_defaults: Command,
}

impl Default for Options {
    fn default() -> Self {
        let symbols = fastreport_symbols::Options::default();
        Self {
            symbols,
            demangle: true,
            demangle_kernel: false,
            merge_by_name: false,
            chunk_bytes: 128 << 10,
            itrace: Some(Itrace::default()),
            itrace_defaults: Command::Report,
        }
    }
}

/// Work runs on the current rayon pool.
#[derive(Clone)]
pub struct Session {
    pub(crate) options: Arc<Options>,
    pub(crate) store: Arc<Store>,
    pub catalog: Arc<Catalog>,
    pub progress: Arc<Progress>,
}

impl Session {
    pub fn new(options: Options) -> Self {
        let (store, catalog) = (Store::new(options.symbols.clone()), Catalog::new(&options));
        Self { options: options.into(), store: store.into(), catalog: catalog.into(), progress: Arc::default() }
    }

    /// A session for one of many recordings. It shares this one's symbol files, as far as they fit in a bounded cache,
    /// but has its own progress, and its names are freed with it.
    pub fn with_new_catalog(&self) -> Self {
        let (store, catalog) = (self.store.for_next_recording().into(), Catalog::new(&self.options).into());
        Self { options: self.options.clone(), store, catalog, progress: Arc::default() }
    }

    /// Opens a recording and makes pass one over it.
    pub fn open(&self, path: &Path) -> Result<Recording, Error> {
        Recording::read(self, fastreport_format::Container::open(path)?)
    }
}

/// How far the current phase has come, and what the finished ones took.
#[derive(Debug, Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
    current: Mutex<&'static str>,
    finished: Mutex<Vec<Phase>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Phase {
    pub name: &'static str,
    pub wall: Duration,
    /// Summed over all threads of the process.
    pub cpu: Duration,
}

impl Progress {
    /// Runs `work` as a phase of `total` steps. Phases of one name add up.
    pub fn phase<T>(&self, name: &'static str, total: u64, work: impl FnOnce() -> T) -> T {
        let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        *self.current.lock().unwrap_or_else(PoisonError::into_inner) = name;
        self.done.store(0, Relaxed);
        self.total.store(total, Relaxed);
        let (wall, cpu) = (Instant::now(), cpu_time());
        let result = work();
        let (wall, cpu) = (wall.elapsed(), cpu_time().saturating_sub(cpu));
        let mut finished = self.finished.lock().unwrap_or_else(PoisonError::into_inner);
        match finished.iter_mut().find(|phase| phase.name == name) {
            Some(phase) => (phase.wall, phase.cpu) = (phase.wall + wall, phase.cpu + cpu),
            None => finished.push(Phase { name, wall, cpu }),
        }
        result
    }

    pub fn advance(&self, steps: u64) {
        self.done.fetch_add(steps, Relaxed);
    }

    /// The current phase, its steps done and its steps in all.
    pub fn now(&self) -> (&'static str, u64, u64) {
        (
            *self.current.lock().unwrap_or_else(PoisonError::into_inner),
            self.done.load(Relaxed),
            self.total.load(Relaxed),
        )
    }

    pub fn finished(&self) -> Vec<Phase> {
        self.finished.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
