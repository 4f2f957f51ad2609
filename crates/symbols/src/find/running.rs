//! Recorded processes that are still running in containers.
//!
//! Ids are reused. A live process is the recorded one only if the recording is of this boot, the process had started
//! before the recording ended, and it still has what it was recorded to have mapped.

use std::sync::Arc;
use std::time::Duration;

use super::Context;
use crate::host::{self, HOST, LiveMapping};
use crate::process::Process;
use crate::request::{FileRequest, Inode, Mapping};

/// The times of boot, of a process's start and of a file are all coarse.
pub(super) const CLOCK_SLACK: Duration = Duration::from_millis(100);

/// A file as a running process has it.
pub(super) struct LiveFile {
    pub process: Arc<Process>,
    pub mapping: LiveMapping,
    pub inode: Inode,
}

impl Context {
    /// A process that still maps the file.
    pub(super) fn live_file(&self, request: &FileRequest) -> Option<LiveFile> {
        request.mappings.iter().find_map(|recorded| {
            let process = self.process_of(recorded)?;
            let mapping = *process.file_at(recorded)?;
            let inode = request.inode.unwrap_or(Inode { device: mapping.device, number: mapping.inode, generation: 0 });
            (inode.number == mapping.inode).then_some(LiveFile { process, mapping, inode })
        })
    }

    /// A process that still has code in one of these mappings of its generated code.
    pub(super) fn live_runtime(&self, mappings: &[Mapping]) -> Option<Arc<Process>> {
        mappings.iter().find_map(|recorded| self.process_of(recorded).filter(|process| process.has_code_at(recorded)))
    }

    fn process_of(&self, recorded: &Mapping) -> Option<Arc<Process>> {
        let pid = recorded.holder.filter(|_| HOST.made(&self.origin))?;
        let process = self.findings.processes.get(pid, || Process::in_container(pid).map(Arc::new))?;
        let is_old_enough = process.started <= self.origin.recorded_until?.checked_add(CLOCK_SLACK)?;
        (is_old_enough && !host::booted_since(&self.origin)).then_some(process)
    }
}
