//! The unwind data that a jitdump gives for one function.

use std::sync::{Arc, OnceLock};

use fastreport_unwind::{Arch, UnwindTable};

pub struct JitUnwindData {
    eh_frame: Arc<[u8]>,
    code_size: u32,
    /// Made when a stack first passes through the function.
    table: OnceLock<Option<UnwindTable>>,
}

impl JitUnwindData {
    pub(crate) fn new(eh_frame: Arc<[u8]>, code_size: u64) -> Option<Box<Self>> {
        Some(Box::new(Self { eh_frame, code_size: code_size.try_into().ok()?, table: OnceLock::new() }))
    }

    /// Its offsets count from the start of the function.
    pub(super) fn table(&self, arch: Arch) -> Option<&UnwindTable> {
        let make = || UnwindTable::of_jit_function(arch, self.code_size, Arc::new(self.eh_frame.clone()));
        self.table.get_or_init(make).as_ref()
    }
}
