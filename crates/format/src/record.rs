//! The record header, and runs of whole records.

use crate::bytes::{Endian, Reader};

/// Record types.
pub mod kind {
    macro_rules! kinds {
        ($($name:ident = $number:literal),* $(,)?) => {
            $(pub const $name: u32 = $number;)*

            /// perf's name for a type that this version knows.
            pub fn name(kind: u32) -> Option<&'static str> {
                match kind {
                    $($number => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        };
    }
    kinds! {
        MMAP = 1, LOST = 2, COMM = 3, EXIT = 4, THROTTLE = 5, UNTHROTTLE = 6, FORK = 7, READ = 8, SAMPLE = 9,
        MMAP2 = 10, AUX = 11, ITRACE_START = 12, LOST_SAMPLES = 13, SWITCH = 14, SWITCH_CPU_WIDE = 15,
        NAMESPACES = 16, KSYMBOL = 17, BPF_EVENT = 18, CGROUP = 19, TEXT_POKE = 20, AUX_OUTPUT_HW_ID = 21,
        CALLCHAIN_DEFERRED = 22, ATTR = 64, EVENT_TYPE = 65, TRACING_DATA = 66, BUILD_ID = 67, FINISHED_ROUND = 68,
        ID_INDEX = 69, AUXTRACE_INFO = 70, AUXTRACE = 71, AUXTRACE_ERROR = 72, THREAD_MAP = 73, CPU_MAP = 74,
        STAT_CONFIG = 75, STAT = 76, STAT_ROUND = 77, EVENT_UPDATE = 78, TIME_CONV = 79, FEATURE = 80,
        COMPRESSED = 81, FINISHED_INIT = 82, COMPRESSED2 = 83, BPF_METADATA = 84, SCHEDSTAT_CPU = 85,
        SCHEDSTAT_DOMAIN = 86,
    }

    /// Types from here up are written by the recorder, not the kernel, and have no trailer.
    pub const FIRST_USER: u32 = 64;
    /// The types that Android's simpleperf adds.
    pub const SIMPLEPERF: std::ops::Range<u32> = 32769..32832;
}

/// The privilege level that a record or an address belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CpuMode {
    #[default]
    Unknown,
    Kernel,
    User,
    Hypervisor,
    GuestKernel,
    GuestUser,
}

impl CpuMode {
    #[inline]
    pub fn from_misc(misc: u16) -> Self {
        match misc & 7 {
            1 => Self::Kernel,
            2 => Self::User,
            3 => Self::Hypervisor,
            4 => Self::GuestKernel,
            5 => Self::GuestUser,
            _ => Self::Unknown,
        }
    }
}

/// One record, without the payload that AUXTRACE and TRACING_DATA carry after it.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    /// What follows the 8-byte header.
    pub body: &'a [u8],
    pub endian: Endian,
}

impl<'a> Record<'a> {
    pub const HEADER: usize = 8;
    pub const MAX_SIZE: usize = u16::MAX as usize;

    /// The record at the start of `bytes`, if all of it is there.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8], endian: Endian) -> Option<Self> {
        let header: &[u8; 8] = bytes.first_chunk()?;
        let body = bytes.get(Self::HEADER..usize::from(endian.u16(header, 6)?))?;
        Some(Self { kind: endian.u32(header, 0)?, misc: endian.u16(header, 4)?, body, endian })
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        Self::HEADER + self.body.len()
    }

    /// The length of the payload after the record.
    #[inline]
    pub fn payload(&self) -> u64 {
        match self.kind {
            kind::AUXTRACE => self.reader().u64().unwrap_or(0),
            kind::TRACING_DATA => self.reader().u32().map_or(0, u64::from),
            _ => 0,
        }
    }

    #[inline(always)]
    pub fn reader(&self) -> Reader<'a> {
        Reader::new(self.body, self.endian)
    }

    #[inline]
    pub fn mode(&self) -> CpuMode {
        CpuMode::from_misc(self.misc)
    }

    #[inline(always)]
    pub fn is_switch(&self) -> bool {
        matches!(self.kind, kind::SWITCH | kind::SWITCH_CPU_WIDE)
    }

    /// Bit 13 of `misc`: a data mapping, a COMM from exec, a synthesized FORK or a switch out, by type.
    pub fn variant(&self) -> bool {
        self.misc & 1 << 13 != 0
    }

    /// Bit 14 of `misc`: an exact ip, a preemption or a build id in an MMAP2, by type.
    pub fn second_variant(&self) -> bool {
        self.misc & 1 << 14 != 0
    }
}

/// The records of a stretch that has no payloads, each with its offset in that stretch.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    bytes: &'a [u8],
    at: usize,
    endian: Endian,
}

impl<'a> Records<'a> {
    pub fn new(bytes: &'a [u8], endian: Endian) -> Self {
        Self { bytes, at: 0, endian }
    }

    /// Goes on at the record that starts at `offset`.
    #[inline]
    pub fn seek(&mut self, offset: usize) {
        self.at = offset;
    }

    /// Whether every byte was part of a record.
    pub fn is_finished(&self) -> bool {
        self.at == self.bytes.len()
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = (usize, Record<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let at = self.at;
        let record = Record::parse(self.bytes.get(at..)?, self.endian)?;
        self.at += record.size();
        Some((at, record))
    }
}
