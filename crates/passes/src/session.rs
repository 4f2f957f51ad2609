//! What the recordings of one run share: settings, symbol files, names, and the means to watch the work.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use fastreport_hwtrace::{Command, Itrace};
use fastreport_symbols::Store;
use rustix::time::{ClockId, clock_gettime};

use crate::model::{Catalog, Error};
use crate::schedule::View;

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
    pub view: View,
    /// Whether [`View::Samples`] is to be [`View::Parallelism`] for the recordings that have switches.
    pub prefers_parallelism: bool,
    pub read_ahead: ReadAhead,
}

/// What is read of the most sampled files during pass one, as it is going to be needed. Results do not depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadAhead {
    Nothing,
    Symbols,
    /// Their DWARF too, if samples have stacks.
    Inlines,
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
            view: View::Samples,
            prefers_parallelism: false,
            read_ahead: ReadAhead::Nothing,
        }
    }
}

/// Work runs on the current rayon pool.
#[derive(Clone)]
pub struct Session {
    pub options: Arc<Options>,
    pub(crate) store: Arc<Store>,
    pub catalog: Arc<Catalog>,
    pub progress: Arc<Progress>,
    /// Ends pass one. Each run of pass two has a token of its own.
    pub cancel: CancelToken,
}

impl Session {
    pub fn new(options: Options) -> Self {
        let store = Store::new(options.symbols.clone());
        let catalog = Catalog::new(options.merge_by_name);
        Self {
            options: options.into(),
            store: store.into(),
            catalog: catalog.into(),
            progress: Arc::default(),
            cancel: CancelToken::default(),
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// A session that opens recordings in another view. It shares all else with this one.
    pub fn with_view(&self, view: View) -> Self {
        Self { options: Options { view, ..Options::clone(&self.options) }.into(), ..self.clone() }
    }

    /// A session for one of many recordings. It shares this one's symbol files, as far as they fit in a bounded cache,
    /// but has its own progress, and its names are freed with it.
    pub fn with_new_catalog(&self) -> Self {
        let store = self.store.for_next_recording().into();
        let catalog = Catalog::new(self.options.merge_by_name).into();
        Self { options: self.options.clone(), store, catalog, progress: Arc::default(), cancel: CancelToken::default() }
    }
}

/// Lets one thread end a pass that others are running. Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct CancelToken(Arc<AtomicBool>);

impl CancelToken {
    /// The pass returns [`Error::Cancelled`] once each worker has finished the chunk at hand.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Relaxed)
    }

    pub fn check(&self) -> Result<(), Error> {
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }
}

/// How far the current phase has come, and what the finished ones took.
#[derive(Debug, Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
    current: Mutex<&'static str>,
    begun: Condvar,
    finished: Mutex<Vec<Phase>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Phase {
    pub name: &'static str,
    pub wall: Duration,
    /// Summed over all threads of the process.
    pub cpu: Duration,
    /// How often it ran.
    pub runs: u32,
}

impl Progress {
    /// Runs `work` as a phase of `total` steps. Phases of one name add up.
    pub fn phase<T>(&self, name: &'static str, total: u64, work: impl FnOnce() -> T) -> T {
        let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
        *self.current.lock().unwrap_or_else(PoisonError::into_inner) = name;
        self.begun.notify_all();
        self.done.store(0, Relaxed);
        self.total.store(total, Relaxed);
        let wall = Instant::now();
        let cpu = cpu_time();
        let result = work();
        let wall = wall.elapsed();
        let cpu = cpu_time().saturating_sub(cpu);
        let mut finished = self.finished.lock().unwrap_or_else(PoisonError::into_inner);
        match finished.iter_mut().find(|phase| phase.name == name) {
            Some(phase) => *phase = Phase { name, wall: phase.wall + wall, cpu: phase.cpu + cpu, runs: phase.runs + 1 },
            None => finished.push(Phase { name, wall, cpu, runs: 1 }),
        }
        result
    }

    /// A phase of many short parallel steps. It runs on a worker, so that they need not each be handed to the pool and back.
    pub fn phase_on_pool<T: Send>(&self, name: &'static str, work: impl FnOnce() -> T + Send) -> T {
        self.phase(name, 0, || rayon::scope(|_| work()))
    }

    /// Returns once the first phase has begun, or after the `longest`.
    pub fn wait_for_work(&self, longest: Duration) {
        let current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.begun.wait_timeout_while(current, longest, |name| name.is_empty()));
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
