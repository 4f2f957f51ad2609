//! Choosing samples.

use std::ops::RangeInclusive;

use fastreport_analysis::selection::Selection;
use fastreport_passes::pass2::CpuRange;
use fastreport_units::{Cpu, Pid, Tid, TimeRange, Timestamp};
use regex::bytes::Regex;

use crate::error::Error;

/// Which samples count. The default lets all through, and each method narrows that. A list is met by any of its items,
/// and a second call of the same method adds to it.
///
/// ```
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
/// use fastreport_engine::{Filter, Key, Recording};
///
/// let recording = Recording::open("testdata/perf.data.dir")?;
/// let under_parse = Filter::default().focus("^parse$")?.ignore("^tokenize$")?;
/// let table = recording.table(&[Key::Function], &under_parse)?;
/// let sampled: Vec<_> = table.rows().filter(|row| row.own().samples > 0).filter_map(|row| row.function()).collect();
/// assert!(sampled.contains(&"checksum") && !sampled.contains(&"tokenize") && !sampled.contains(&"compress"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Filter(pub(crate) Selection);

impl Filter {
    /// Samples taken in this range of the recording's nanoseconds.
    pub fn time(mut self, times: RangeInclusive<u64>) -> Self {
        self.0.times.push(TimeRange { first: Timestamp(*times.start()), last: Timestamp(*times.end()) });
        self
    }

    /// Samples taken on these CPUs.
    pub fn cpus(mut self, cpus: impl IntoIterator<Item = u32>) -> Self {
        self.0.cpus.extend(cpus.into_iter().map(Cpu::new).map(|cpu| CpuRange { first: cpu, last: cpu }));
        self
    }

    /// Samples of these processes.
    pub fn pids(mut self, pids: impl IntoIterator<Item = u32>) -> Self {
        self.0.pids.extend(pids.into_iter().map(Pid::new));
        self
    }

    /// Samples of these threads.
    pub fn tids(mut self, tids: impl IntoIterator<Item = u32>) -> Self {
        self.0.tids.extend(tids.into_iter().map(Tid::new));
        self
    }

    /// Samples of threads that had one of these names at the time.
    pub fn commands(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.comms.extend(names.into_iter().map(Into::into));
        self
    }

    /// Samples taken in these objects, given by base name or path.
    pub fn objects(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.dsos.extend(names.into_iter().map(Into::into));
        self
    }

    /// Samples taken in these functions.
    pub fn functions(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.symbols.extend(names.into_iter().map(Into::into));
        self
    }

    /// Samples of this event. It replaces an earlier choice.
    pub fn event(mut self, name: impl Into<String>) -> Self {
        self.0.event = Some(name.into());
        self
    }

    /// Samples with a function or object in their stack that matches a regular expression. It replaces an earlier one.
    pub fn focus(mut self, pattern: &str) -> Result<Self, Error> {
        self.0.focus = Some(Regex::new(pattern).map_err(Error::new)?);
        Ok(self)
    }

    /// Samples with nothing in their stack that matches. It replaces an earlier pattern.
    pub fn ignore(mut self, pattern: &str) -> Result<Self, Error> {
        self.0.ignore = Some(Regex::new(pattern).map_err(Error::new)?);
        Ok(self)
    }
}
