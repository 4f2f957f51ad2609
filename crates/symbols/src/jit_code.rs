//! The machine code of a jitdump's load. It stays in the file until someone disassembles it.

use std::fmt;

use crate::bytes::Slice;

#[derive(Clone, Default)]
pub struct JitCode {
    offset: u64,
    length: u64,
    bytes: Option<Slice>,
}

impl JitCode {
    pub(crate) fn at(offset: u64, length: u64) -> Self {
        Self { offset, length, bytes: None }
    }

    pub(crate) fn find_in(&mut self, dump: &Slice) {
        self.bytes = dump.part(self.offset, self.length);
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        self.bytes.as_ref().filter(|bytes| !bytes.is_empty() && bytes.is_intact()).map(|bytes| &bytes[..])
    }
}

impl PartialEq for JitCode {
    fn eq(&self, other: &Self) -> bool {
        self.offset == other.offset && self.length == other.length
    }
}

impl Eq for JitCode {}

impl fmt::Debug for JitCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JitCode({} bytes at {:#x})", self.length, self.offset)
    }
}
