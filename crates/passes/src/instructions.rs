//! The instruction at a sample's address, from the code that its task had then.

use std::cell::RefCell;

use fastreport_disassemble::{Arch, Disassembler, Syntax, decode};
use fastreport_hwtrace::Region;
pub use fastreport_hwtrace::{FlowDetails, Loss as TraceLoss};
use fastreport_units::{RuntimeAddr, TaskIds};

use crate::model::Sample;
use crate::recording::Recording;

const LONGEST_INSTRUCTION: usize = 15;

thread_local! {
    /// A disassembler cannot move between threads, as a reader may.
    static DISASSEMBLER: RefCell<Option<Disassembler>> = const { RefCell::new(None) };
}

/// Code that a task had, and its instruction set.
#[derive(Clone, Copy)]
struct Known<'a> {
    ids: TaskIds,
    region: Region<'a>,
    arch: Arch,
}

pub struct SampledInstruction<'a> {
    pub bytes: &'a [u8],
    /// Of a direct jump or call. The text ends with it.
    pub target: Option<RuntimeAddr>,
    address: RuntimeAddr,
    arch: Arch,
}

impl SampledInstruction<'_> {
    pub fn write(&self, text: &mut String) {
        DISASSEMBLER.with_borrow_mut(|slot| {
            slot.take_if(|disassembler| disassembler.arch() != self.arch);
            slot.get_or_insert_with(|| Disassembler::new(self.arch, Syntax::Att)).write(
                self.bytes,
                self.address.0,
                text,
            );
        });
    }
}

/// One worker's way to instructions.
pub struct InstructionReader<'a> {
    recording: &'a Recording,
    last: Option<Known<'a>>,
    bytes: Vec<u8>,
}

impl<'a> InstructionReader<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        Self { recording, last: None, bytes: Vec::new() }
    }

    /// `None` if the code is not to be had.
    pub fn read(&mut self, sample: &Sample<'_>) -> Option<SampledInstruction<'_>> {
        let address = sample.location.frame.address;
        let holds = |known: &Known<'_>| {
            known.ids == sample.ids
                && known.region.valid.contains(sample.moment)
                && known.region.bytes_at(address).is_some()
        };
        if !self.last.as_ref().is_some_and(holds) {
            self.last =
                Some(Known { ids: sample.ids, region: self.region(sample, address)?, arch: self.arch(sample)? });
        }
        let Known { region, arch, .. } = self.last?;
        self.bytes.clear();
        self.bytes.extend(region.bytes_at(address)?.iter().take(LONGEST_INSTRUCTION));
        if self.bytes.len() < LONGEST_INSTRUCTION {
            let rest = address.wrapping_add(self.bytes.len() as u64);
            let rest = self.region(sample, rest).and_then(|region| region.bytes_at(rest)).unwrap_or_default();
            self.bytes.extend(rest.iter().take(LONGEST_INSTRUCTION));
        }
        let instruction = decode(arch, &self.bytes, address.0)?;
        Some(SampledInstruction {
            bytes: &self.bytes[..instruction.length.into()],
            target: instruction.target.map(RuntimeAddr),
            address,
            arch,
        })
    }

    fn region(&self, sample: &Sample<'_>, address: RuntimeAddr) -> Option<Region<'a>> {
        let machine = &self.recording.machine;
        let saved = |address| machine.code_around(sample.ids, sample.moment, address).ok();
        match self.recording.trace() {
            Some(trace) => trace.text_pokes().apply(sample.moment, address, saved),
            None => saved(address),
        }
    }

    /// That of the sample's file, or else of the machine.
    fn arch(&self, sample: &Sample<'_>) -> Option<Arch> {
        let machine = &self.recording.machine;
        match machine.object(sample.location.object).file().and_then(|file| file.binary()) {
            Some(binary) => {
                let header: &[u8; 20] = (*binary).as_ref().first_chunk()?;
                Arch::of_elf(u16::from_le_bytes([header[18], header[19]]), header[4] == 2)
            }
            None => Arch::of_uname(&machine.arch),
        }
    }
}
