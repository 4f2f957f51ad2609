//! The stable face of the engine. Everything here is kept from release to release, so it is kept small.

use std::fmt;
use std::path::{Path, PathBuf};

use fastreport_format::CpuMode;
use fastreport_image::Clock;

use crate::catalog::{Catalog, Text};
use crate::locator::Locator;
use crate::pass2::{Query, Sink};
use crate::sample::{self, Frame, Place};
use crate::session::{self, Session};

/// Why a recording could not be read. It displays as the file and the cause.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(crate::error::Error);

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
pub struct Recording(crate::recording::Recording);

impl Recording {
    /// Opens a `perf.data` file, a pipe-mode stream or a `perf record --threads` directory.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_with(path, &Options::default())
    }

    /// Like [`Self::open`], with other sources of names.
    pub fn open_with(path: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        let mut settings = session::Options { demangle: !options.no_demangle, ..session::Options::default() };
        settings.symbols.demangled_aliases = settings.demangle;
        (settings.symbols.symfs, settings.symbols.kallsyms) = (options.symfs.clone(), options.kallsyms.clone());
        Session::new(settings).open(path.as_ref()).map(Self).map_err(Error)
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
        let comm = Locator::new(&self.0.machine).comm(pid, tid, self.moment(time));
        text(self.0.machine.catalog.text(comm))
    }

    /// What lay at a user-space address of a process at a time.
    pub fn locate(&self, pid: u32, address: u64, time: u64) -> Location<'_> {
        let mut locator = Locator::new(&self.0.machine);
        let view = locator.situation(pid, pid, self.moment(time)).user.in_user_mode();
        Location { place: locator.place_in(view, Frame::exact(address, CpuMode::User)), catalog: locator.catalog() }
    }

    /// Folds all samples into one value, in parallel and in no particular order. Each thread starts from a value of
    /// `start`, gives its samples to `step`, and the threads' values are joined by `merge`.
    pub fn fold<T: Send>(
        &self,
        start: impl Fn() -> T + Sync,
        step: impl Fn(&mut T, &mut Sample<'_, '_>) + Sync,
        merge: impl FnMut(T, T) -> T,
    ) -> Result<T, Error> {
        let query = Query { stacks: true, ..Query::default() };
        let (folders, _) = self.0.run(&query, || Folder { value: start(), step: &step }).map_err(Error)?;
        Ok(folders.into_iter().map(|folder| folder.value).reduce(merge).unwrap_or_else(&start))
    }

    /// A recording without times can only be asked about its end.
    fn moment(&self, time: u64) -> u64 {
        if self.0.machine.clock == Clock::Nanoseconds { time } else { u64::MAX - 1 }
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recording").field(&self.0.name).finish()
    }
}

struct Folder<T, F> {
    value: T,
    step: F,
}

impl<T: Send, F: Fn(&mut T, &mut Sample<'_, '_>) + Send> Sink for Folder<T, F> {
    fn sample(&mut self, sample: &sample::Sample<'_>, locator: &mut Locator<'_>) {
        (self.step)(&mut self.value, &mut Sample { sample, locator });
    }
}

/// One sample, lent to the `step` of [`Recording::fold`].
pub struct Sample<'s, 'r> {
    sample: &'s sample::Sample<'s>,
    locator: &'s mut Locator<'r>,
}

impl<'r> Sample<'_, 'r> {
    /// Its place among [`Recording::events`].
    pub fn event(&self) -> usize {
        self.sample.event.index
    }

    /// When it was taken, if times were recorded.
    pub fn time(&self) -> Option<u64> {
        Some(self.sample.time).filter(|&time| time != 0)
    }

    /// The CPU that it was taken on, if that was recorded.
    pub fn cpu(&self) -> Option<u32> {
        known(self.sample.cpu)
    }

    /// Its process, if that is known.
    pub fn pid(&self) -> Option<u32> {
        known(self.sample.pid)
    }

    /// Its thread, if that is known.
    pub fn tid(&self) -> Option<u32> {
        known(self.sample.tid)
    }

    /// The thread's name at the time.
    pub fn command(&self) -> &'r str {
        text(self.locator.catalog().text(self.sample.comm))
    }

    /// How many events it stands for.
    pub fn period(&self) -> u64 {
        self.sample.period
    }

    /// Where it was taken.
    pub fn location(&self) -> Location<'r> {
        Location { place: self.sample.place, catalog: self.locator.catalog() }
    }

    /// Its call stack, from the leaf outwards, without inlined functions. It is empty if no stacks were recorded.
    pub fn frames(&mut self) -> impl Iterator<Item = Location<'r>> {
        let (sample, locator) = (self.sample, &mut *self.locator);
        sample
            .stack
            .frames()
            .map(move |frame| Location { place: locator.place(sample, frame), catalog: locator.catalog() })
    }
}

/// What lies at an address.
#[derive(Clone, Copy)]
pub struct Location<'r> {
    place: Place,
    catalog: &'r Catalog,
}

impl<'r> Location<'r> {
    /// The address as it was recorded.
    pub fn address(&self) -> u64 {
        self.place.frame.address
    }

    /// Whether it is the kernel's.
    pub fn is_kernel(&self) -> bool {
        self.place.frame.mode == CpuMode::Kernel
    }

    /// The object as reports name it: a base name, `[kernel.kallsyms]`, or `[unknown]` where nothing was mapped.
    pub fn object(&self) -> &'r str {
        text(self.catalog.text(self.place.module_name))
    }

    /// The function, unless no file that can be trusted names one.
    pub fn function(&self) -> Option<&'r str> {
        self.place.function.map(|function| text(self.catalog.function_name(function)))
    }
}

impl fmt::Debug for Location<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} {} ({})", self.address(), self.function().unwrap_or("[unknown]"), self.object())
    }
}

fn known(id: u32) -> Option<u32> {
    Some(id).filter(|&id| id != u32::MAX)
}

fn text(text: &Text) -> &str {
    std::str::from_utf8(text.safe()).unwrap_or_default()
}
