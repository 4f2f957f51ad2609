//! A function's bytes, at the address that objdump would show them at.

use std::path::Path;

use fastreport_units::{ElfAddr, ObjectAddr, Span};

use crate::missing::{Missing, Reason};
use crate::object::Object;
use crate::request::Request;

pub struct FunctionCode<'a> {
    /// Code that is in no ELF file has its run-time address.
    pub start: ElfAddr,
    pub bytes: &'a [u8],
    /// `None` is the recorded machine's own.
    pub machine: Option<ElfMachine>,
}

#[derive(Clone, Copy, Debug)]
pub struct ElfMachine {
    pub number: u16,
    pub is_64_bit: bool,
}

impl Object {
    pub fn function_code(&self, span: Span<ObjectAddr>) -> Result<FunctionCode<'_>, Missing> {
        let bytes = self.code(span.start).ok_or_else(|| self.why_no_code())?;
        let length = usize::try_from(span.length()).unwrap_or(usize::MAX);
        let files = self.files().ok();
        let start = files.and_then(|files| files.layout.address(files.shift.to_listed(span.start)));
        let binary = files.and_then(|files| files.binary.as_ref());
        Ok(FunctionCode {
            start: start.unwrap_or(ElfAddr(span.start.0)),
            bytes: &bytes[..length.min(bytes.len())],
            machine: binary.map(|binary| ElfMachine { number: binary.elf.machine.0, is_64_bit: binary.elf.is_64 }),
        })
    }

    /// The way back from an address in the terms of [`FunctionCode::start`].
    pub fn object_address(&self, address: ElfAddr) -> Option<ObjectAddr> {
        match (self.request(), self.files()) {
            (Request::Module { .. }, _) | (_, Err(_)) => Some(ObjectAddr(address.0)),
            (_, Ok(files)) => Some(files.shift.to_recorded(files.layout.position(address, 0)?)),
        }
    }

    fn why_no_code(&self) -> Missing {
        let source = self.source().unwrap_or(Path::new("its file"));
        let (cause, remedy) = match self.request() {
            Request::Kernel { .. } => ("has names, but no code", "give --vmlinux, or record with --kcore"),
            Request::Module { .. } => ("lacks the module's code as it was loaded", "record with --kcore"),
            Request::PerfMap { .. } => (
                "has names, but no code",
                "have the runtime write a jitdump (node --perf-prof, libperf-jvmti.so), and record with -k mono",
            ),
            _ => ("has symbols, but no code", "supply the binary with --symfs, --buildid-dir or --debuginfod"),
        };
        Missing::new(Reason::NoFile, source, cause, remedy)
    }
}
