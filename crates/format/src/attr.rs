//! `perf_event_attr`, of any size, and the event that it describes.

use crate::bytes::Endian;

/// The bits of `sample_type`.
pub mod field {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const WEIGHT: u64 = 1 << 14;
    pub const DATA_SRC: u64 = 1 << 15;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const TRANSACTION: u64 = 1 << 17;
    pub const REGS_INTR: u64 = 1 << 18;
    pub const PHYS_ADDR: u64 = 1 << 19;
    pub const AUX: u64 = 1 << 20;
    pub const CGROUP: u64 = 1 << 21;
    pub const DATA_PAGE_SIZE: u64 = 1 << 22;
    pub const CODE_PAGE_SIZE: u64 = 1 << 23;
    pub const WEIGHT_STRUCT: u64 = 1 << 24;

    /// The names of the bits above, in order.
    pub const NAMES: &str = "IP TID TIME ADDR READ CALLCHAIN ID CPU PERIOD STREAM_ID RAW BRANCH_STACK REGS_USER \
        STACK_USER WEIGHT DATA_SRC IDENTIFIER TRANSACTION REGS_INTR PHYS_ADDR AUX CGROUP DATA_PAGE_SIZE \
        CODE_PAGE_SIZE WEIGHT_STRUCT";
    pub(crate) const KNOWN: u64 = (1 << 25) - 1;
    /// What ends a record other than a sample, under `sample_id_all`.
    pub const TRAILER: u64 = TID | TIME | ID | STREAM_ID | CPU | IDENTIFIER;
    /// What comes before the first field of variable length.
    pub(crate) const HEAD: u64 = TRAILER | IP | ADDR | PERIOD;
}

/// The one-bit options that change how a recording is read.
#[derive(Clone, Copy, Debug)]
pub enum AttrFlag {
    Inherit = 1,
    ExcludeUser = 4,
    ExcludeKernel = 5,
    ExcludeHypervisor = 6,
    Frequency = 10,
    SampleIdAll = 18,
    ExcludeHost = 19,
    ExcludeGuest = 20,
    UseClockId = 25,
    WriteBackward = 27,
    DeferCallchain = 38,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attr {
    pub kind: u32,
    pub config: u64,
    /// The period, or the frequency under [`AttrFlag::Frequency`].
    pub sample_period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    /// The bitfields, in a little-endian machine's order.
    pub flags: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    /// How many bytes of the stack a sample is to copy.
    pub sample_stack_user: u32,
    pub sample_regs_intr: u64,
    /// The structure as recorded.
    pub bytes: Vec<u8>,
}

pub(crate) const PRECISE_IP: u32 = 15;

impl Attr {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;
    pub const CACHE: u32 = 3;
    pub const RAW: u32 = 4;
    pub const BREAKPOINT: u32 = 5;

    /// Fields beyond a short structure are zero, and the tail of a long one is ignored.
    pub fn parse(bytes: &[u8], endian: Endian) -> Self {
        let word = |offset| endian.u64(bytes, offset).unwrap_or(0);
        let mut flags = word(40);
        if endian == Endian::Big {
            let precise = endian.bitfield(flags, PRECISE_IP, 2);
            flags = flags.reverse_bits() & !(3 << PRECISE_IP) | precise << PRECISE_IP;
        }
        Self {
            kind: endian.u32(bytes, 0).unwrap_or(0),
            config: word(8),
            sample_period: word(16),
            sample_type: word(24),
            read_format: word(32),
            flags,
            branch_sample_type: word(72),
            sample_regs_user: word(80),
            sample_stack_user: endian.u32(bytes, 88).unwrap_or(0),
            sample_regs_intr: word(96),
            bytes: bytes.to_vec(),
        }
    }

    /// The size that the structure at the start of `bytes` claims for itself.
    pub(crate) fn claimed_size(bytes: &[u8], endian: Endian) -> Option<usize> {
        endian.u32(bytes, 4).map(|size| if size == 0 { 64 } else { size as usize })
    }

    #[inline]
    pub fn is(&self, flag: AttrFlag) -> bool {
        self.flags >> flag as u32 & 1 == 1
    }

    /// Whether samples carry any of these [`field`]s.
    #[inline(always)]
    pub fn samples(&self, fields: u64) -> bool {
        self.sample_type & fields != 0
    }

    /// Whether times are on `CLOCK_MONOTONIC` (`-k mono`). The raw clock drifts away from it.
    pub fn has_monotonic_clock(&self, endian: Endian) -> bool {
        const MONOTONIC: u32 = 1;
        self.is(AttrFlag::UseClockId) && endian.u32(&self.bytes, 92) == Some(MONOTONIC)
    }

    /// Whether the branch stack is a call stack (`--call-graph lbr`).
    pub fn branches_are_calls(&self) -> bool {
        self.samples(field::BRANCH_STACK) && self.branch_sample_type & 1 << 11 != 0
    }

    /// Whether samples carry what DWARF unwinding needs.
    pub fn copies_stacks(&self) -> bool {
        self.samples(field::REGS_USER) && self.samples(field::STACK_USER)
    }

    /// Whether each sample is one branch, from its `ip` to its `addr`, as those decoded from a trace are.
    pub fn is_each_branch(&self) -> bool {
        (self.kind, self.config, self.sample_period) == (Self::HARDWARE, 4, 1) && !self.is(AttrFlag::Frequency)
    }

    /// The event that perf adds only to carry side-band records.
    pub fn is_dummy(&self) -> bool {
        self.kind == Self::SOFTWARE && self.config == 9
    }

    /// The name that `perf record -e` takes for this event, for recordings that store none.
    pub fn conventional_name(&self) -> String {
        const HARDWARE: &str = "cycles instructions cache-references cache-misses branches branch-misses bus-cycles \
            stalled-cycles-frontend stalled-cycles-backend ref-cycles";
        const SOFTWARE: &str = "cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults \
            major-faults alignment-faults emulation-faults dummy";
        let pick = |names: &'static str, index: u64| names.split_whitespace().nth(index as u32 as usize);
        let cache = || {
            let level = pick("L1-dcache L1-icache LLC dTLB iTLB branch node", self.config & 0xff)?;
            let missed = self.config >> 16 & 0xff == 1;
            let operations =
                if missed { "load-misses store-misses prefetch-misses" } else { "loads stores prefetches" };
            Some(format!("{level}-{}", pick(operations, self.config >> 8 & 0xff)?))
        };
        let name = match self.kind {
            Self::HARDWARE => pick(HARDWARE, self.config).map(str::to_owned),
            Self::SOFTWARE => pick(SOFTWARE, self.config).map(str::to_owned),
            Self::CACHE => cache(),
            Self::RAW => Some(format!("raw {:#x}", self.config)),
            _ => None,
        };
        let name = name.unwrap_or_else(|| format!("type {} config {:#x}", self.kind, self.config));
        let modifiers = self.modifiers();
        if modifiers.is_empty() { name } else { format!("{name}:{modifiers}") }
    }

    fn modifiers(&self) -> String {
        use AttrFlag::*;
        let included = |set: &[(AttrFlag, char)]| -> String {
            set.iter().filter(|(flag, _)| !self.is(*flag)).map(|(_, letter)| letter).collect()
        };
        let levels = included(&[(ExcludeKernel, 'k'), (ExcludeUser, 'u'), (ExcludeHypervisor, 'h')]);
        let mut text = if levels.len() < 3 { levels } else { String::new() };
        text.extend((0..self.flags >> PRECISE_IP & 3).map(|_| 'p'));
        if self.is(ExcludeHost) || self.is(ExcludeGuest) {
            text += &included(&[(ExcludeHost, 'H'), (ExcludeGuest, 'G')]);
        }
        text
    }
}

#[derive(Clone, Debug, Default)]
pub struct Event {
    pub attr: Attr,
    /// The name that the recording stores, if it does.
    pub name: Option<String>,
    /// One for each CPU and thread that the event was opened on.
    pub ids: Vec<u64>,
}
