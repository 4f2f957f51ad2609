//! Samples and locations, as [`Recording::fold`](crate::Recording::fold) lends them.

use std::fmt;

use fastreport_format::CpuMode;
use fastreport_passes::model::{self, Catalog, Text};
use fastreport_passes::pass2::Sink;
use fastreport_passes::resolve::Locator;
use fastreport_units::Timestamp;

pub(crate) struct Folder<T, F> {
    pub value: T,
    pub step: F,
}

impl<T: Send, F: Fn(&mut T, &mut Sample<'_, '_>) + Send> Sink for Folder<T, F> {
    fn sample(&mut self, sample: &model::Sample<'_>, locator: &mut Locator<'_>) {
        (self.step)(&mut self.value, &mut Sample { sample, locator });
    }
}

/// One sample, lent to the `step` of [`Recording::fold`](crate::Recording::fold).
pub struct Sample<'s, 'r> {
    sample: &'s model::Sample<'s>,
    locator: &'s mut Locator<'r>,
}

impl<'r> Sample<'_, 'r> {
    /// Its place among [`Recording::events`](crate::Recording::events).
    pub fn event(&self) -> usize {
        self.sample.event.index
    }

    /// When it was taken, if times were recorded.
    pub fn time(&self) -> Option<u64> {
        (self.sample.time != Timestamp::NONE).then_some(self.sample.time.0)
    }

    /// The CPU that it was taken on, if that was recorded.
    pub fn cpu(&self) -> Option<u32> {
        self.sample.cpu.known()
    }

    /// Its process, if that is known.
    pub fn pid(&self) -> Option<u32> {
        self.sample.ids.pid.known()
    }

    /// Its thread, if that is known.
    pub fn tid(&self) -> Option<u32> {
        self.sample.ids.tid.known()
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
        Location { location: self.sample.location, catalog: self.locator.catalog() }
    }

    /// Its call stack, from the leaf outwards, without inlined functions. It is empty if no stacks were recorded.
    pub fn frames(&mut self) -> impl Iterator<Item = Location<'r>> {
        let sample = self.sample;
        let locator = &mut *self.locator;
        sample
            .stack
            .frames()
            .map(move |frame| Location { location: locator.locate(sample, frame), catalog: locator.catalog() })
    }
}

/// What lies at an address.
#[derive(Clone, Copy)]
pub struct Location<'r> {
    pub(crate) location: model::Location,
    pub(crate) catalog: &'r Catalog,
}

impl<'r> Location<'r> {
    /// The address as it was recorded.
    pub fn address(&self) -> u64 {
        self.location.frame.address.0
    }

    /// Whether it is the kernel's.
    pub fn is_kernel(&self) -> bool {
        self.location.frame.mode == CpuMode::Kernel
    }

    /// The object as reports name it: a base name, `[kernel.kallsyms]`, or `[unknown]` where nothing was mapped.
    pub fn object(&self) -> &'r str {
        text(self.catalog.text(self.location.module_name))
    }

    /// The function, unless no file that can be trusted names one.
    pub fn function(&self) -> Option<&'r str> {
        self.location.function.map(|function| text(self.catalog.function_name(function)))
    }
}

impl fmt::Debug for Location<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} {} ({})", self.address(), self.function().unwrap_or("[unknown]"), self.object())
    }
}

pub(crate) fn text(text: &Text) -> &str {
    std::str::from_utf8(text.safe()).unwrap_or_default()
}
