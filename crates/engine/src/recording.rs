//! Opening a recording, and the questions that it answers.

use std::fmt;
use std::path::{Path, PathBuf};

use fastreport_analysis::Query;
use fastreport_format::CpuMode;
use fastreport_passes::model::Frame;
use fastreport_passes::resolve::{Locator, TaskContext};
use fastreport_passes::session::{self, Session};
use fastreport_passes::{open, pass2, recording};
use fastreport_units::{Moment, Pid, RuntimeAddr, TaskIds, Tid, Timestamp};

use crate::error::Error;
use crate::filter::Filter;
use crate::sample::{Folder, Location, Sample, text};
use crate::table::{Key, Table};

/// Where names come from.
///
/// ```
/// let mut options = fastreport_engine::Options::default();
/// options.symfs = Some("/srv/images/web-1".into());
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// A directory that stands in for the recorded machine's root.
    pub symfs: Option<PathBuf>,
    /// The recorded kernel's `/proc/kallsyms`.
    pub kallsyms: Option<PathBuf>,
    /// Leaves names as the symbol tables spell them.
    pub no_demangle: bool,
}

/// A recording whose side-band records have been read, and which can say what ran where at any time.
///
/// Work runs on the current [rayon](https://docs.rs/rayon) pool. Times are the recording's own nanoseconds. In all
/// names, control characters and invalid UTF-8 are written as `\xNN`.
pub struct Recording(recording::Recording);

impl Recording {
    /// Opens a `perf.data` file, a pipe-mode stream or a `perf record --threads` directory.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with(path, &Options::default())
    }

    /// Like [`Self::open`], with other sources of names.
    pub fn open_with(path: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        let mut settings = session::Options { demangle: !options.no_demangle, ..session::Options::default() };
        settings.symbols.demangled_aliases = settings.demangle;
        settings.symbols.symfs = options.symfs.clone();
        settings.symbols.kallsyms = options.kallsyms.clone();
        open::recording(&Session::new(settings), path.as_ref()).map(Self).map_err(Error::new)
    }

    /// The names of the events, in the order of [`Sample::event`].
    pub fn events(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.events.iter().map(|event| event.name.as_str())
    }

    /// Whether any part of the recording could not be read. All that could is still used.
    pub fn is_damaged(&self) -> bool {
        !self.0.trust.damage.is_empty()
    }

    /// The name that a thread had at a time, or `:TID` if it is not known.
    pub fn command_at(&self, pid: u32, tid: u32, time: u64) -> &str {
        let comm = self.task_context(TaskIds { pid: Pid::new(pid), tid: Tid::new(tid) }, time).comm;
        text(self.0.machine.catalog.text(comm))
    }

    /// What lay at a user-space address of a process at a time.
    pub fn locate(&self, pid: u32, address: u64, time: u64) -> Location<'_> {
        let mut locator = Locator::new(&self.0.machine);
        let maps = self.task_context(TaskIds::leader_of(Pid::new(pid)), time).spaces.user.in_user_mode();
        Location {
            location: locator.locate_in(maps, Frame::exact(RuntimeAddr(address), CpuMode::User)),
            catalog: locator.catalog(),
        }
    }

    /// Counts the samples that `filter` lets through into a row for each distinct value of the `keys`.
    pub fn table(&self, keys: &[Key], filter: &Filter) -> Result<Table<'_>, Error> {
        Table::new(&self.0, keys, filter)
    }

    /// Folds all samples into one value, in parallel and in no particular order. Each thread starts from a value of
    /// `start`, gives its samples to `step`, and the threads' values are joined by `merge`.
    pub fn fold<T: Send>(
        &self,
        start: impl Fn() -> T + Sync,
        step: impl Fn(&mut T, &mut Sample<'_, '_>) + Sync,
        merge: impl FnMut(T, T) -> T,
    ) -> Result<T, Error> {
        let pass = Query::default().pass(true);
        let (folders, _) = pass2::run(&self.0, &pass, || Folder { value: start(), step: &step }).map_err(Error::new)?;
        Ok(folders.into_iter().map(|folder| folder.value).reduce(merge).unwrap_or_else(&start))
    }

    fn task_context(&self, ids: TaskIds, time: u64) -> TaskContext {
        // A recording without times can only be asked about its end.
        let moment = if self.0.machine.has_times() { Moment::at(Timestamp(time)) } else { Moment::END };
        *Locator::new(&self.0.machine).task_context(ids, moment)
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recording").field(&self.0.name).finish()
    }
}
