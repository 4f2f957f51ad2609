//! What a sample can be chosen by.

use std::ops::RangeInclusive;

use fastreport_passes::pass2::CpuRange;
use fastreport_passes::schedule::ThreadState;
use fastreport_units::{Pid, Tid, TimeRange};
use regex::bytes::Regex;

/// A sample must meet all that is set. A list is met by any of its items, and names are matched whole.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Before anything else, a sample is moved to the outermost function of its stack that matches.
    pub ignore_callees: Option<Regex>,

    // Samples that fail these are left out as if they had not been recorded.
    pub times: Vec<TimeRange>,
    pub cpus: Vec<CpuRange>,
    /// The event's name, with `#2` and so on after one that repeats an earlier name.
    pub event: Option<String>,
    /// Some function or object in the stack must match, inlined functions included.
    pub focus: Option<Regex>,
    /// None may match.
    pub ignore: Option<Regex>,
    /// Also leaves frames without a name out of a table's stacks.
    pub hide_unresolved: bool,

    // Samples that fail these still count in the total that a table's shares are taken of.
    pub comms: Vec<String>,
    pub pids: Vec<Pid>,
    pub tids: Vec<Tid>,
    /// Base names or paths.
    pub dsos: Vec<String>,
    /// Names, or `0x` addresses.
    pub symbols: Vec<String>,
    /// The sampled function's name must hold this text. A table applies it to its rows instead, as perf does.
    pub symbol_part: Option<String>,
    pub socket: Option<u32>,
    /// How many threads were running.
    pub parallelism: Vec<RangeInclusive<u32>>,
    pub states: Vec<ThreadState>,
    /// Some function in the stack must match.
    pub parent: Option<Regex>,
}

impl Selection {
    pub fn needs_stacks(&self) -> bool {
        self.focus.is_some() || self.ignore.is_some() || self.parent.is_some() || self.ignore_callees.is_some()
    }

    /// Whether every sample is selected.
    pub fn is_everything(&self) -> bool {
        self.times.is_empty()
            && self.cpus.is_empty()
            && self.symbol_part.is_none()
            && !self.goes_by_task()
            && !self.goes_by_code()
    }

    /// Whether a sample's event, task or CPU matters, beyond what the pass itself checks.
    pub(super) fn goes_by_task(&self) -> bool {
        let lists = self.comms.len() + self.pids.len() + self.tids.len() + self.parallelism.len() + self.states.len();
        lists > 0 || self.event.is_some() || self.socket.is_some()
    }

    /// Whether its address or stack matters, but for `symbol_part`.
    pub(super) fn goes_by_code(&self) -> bool {
        self.dsos.len() + self.symbols.len() > 0 || self.hide_unresolved || self.needs_stacks()
    }
}
