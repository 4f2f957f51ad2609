//! The traced program's bytes. A trace records only which way branches went, so decoding walks the code.

use fastreport_units::{Moment, RuntimeAddr, Span, TaskIds};

pub trait Code: Sync {
    /// The code around `address` as `task` saw it at `moment`. Decoded code is kept by where its bytes are, so they
    /// must stay there, unchanged, for as long as the trace is read.
    fn region(&self, task: TaskIds, moment: Moment, address: RuntimeAddr) -> Option<Region<'_>>;

    fn context(&self, _task: TaskIds, _moment: Moment) -> Context {
        Context { program: 0, valid: Span::ALL }
    }

    /// The address of the kernel's `__switch_to`, where one task's instructions end and the next one's begin.
    fn switch_address(&self) -> Option<RuntimeAddr> {
        None
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Region<'a> {
    /// The address of the first byte.
    pub start: RuntimeAddr,
    pub bytes: &'a [u8],
    /// When the task had these bytes there.
    pub valid: Span<Moment>,
}

impl<'a> Region<'a> {
    const EMPTY: Self = Self { start: RuntimeAddr(0), bytes: &[], valid: Span::EMPTY };

    /// The bytes from `address` on, if there are any.
    #[inline]
    pub fn bytes_at(&self, address: RuntimeAddr) -> Option<&'a [u8]> {
        self.bytes.get(usize::try_from(address.offset_from(self.start)).ok()?..).filter(|bytes| !bytes.is_empty())
    }
}

/// What a task was running.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    /// A number for the address space. It changes at an exec, which ends the task's call stack.
    pub program: u64,
    /// When that holds, and its mappings stay the same.
    pub valid: Span<Moment>,
}

/// The same code at every multiple of 64 KB, for fuzz targets and benchmarks.
pub(crate) struct Everywhere<'a>(pub &'a [u8]);

impl Code for Everywhere<'_> {
    fn region(&self, _: TaskIds, _: Moment, address: RuntimeAddr) -> Option<Region<'_>> {
        Some(Region { start: RuntimeAddr(address.0 & !0xffff), bytes: self.0, valid: Span::ALL })
    }
}

const SLOTS: usize = 64;

/// Reads code for one task at one moment, and remembers the answers while they hold.
pub(crate) struct Fetcher<'a> {
    code: &'a dyn Code,
    task: Option<TaskIds>,
    moment: Moment,
    valid: Span<Moment>,
    regions: [Region<'a>; SLOTS],
}

impl<'a> Fetcher<'a> {
    pub fn new(code: &'a dyn Code) -> Self {
        Self { code, task: None, moment: Moment::START, valid: Span::EMPTY, regions: [Region::EMPTY; SLOTS] }
    }

    /// With no task, nothing can be read. Returns whether what has been read so far may no longer hold.
    #[inline]
    pub fn look_at(&mut self, task: Option<TaskIds>, moment: Moment) -> bool {
        self.moment = moment;
        let is_stale = task != self.task || !self.valid.contains(moment);
        if is_stale {
            self.task = task;
            self.valid = Span::ALL;
            self.regions = [Region::EMPTY; SLOTS];
        }
        is_stale
    }

    /// The task's context. Its end makes all that has been read stale.
    pub fn context(&mut self) -> Option<Context> {
        let context = self.code.context(self.task?, self.moment);
        self.valid = self.valid.intersection(context.valid);
        Some(context)
    }

    #[inline]
    pub fn read<const N: usize>(&mut self, address: RuntimeAddr) -> Option<[u8; N]> {
        self.region(address)?.bytes_at(address)?.first_chunk().copied()
    }

    /// The region that has a byte at `address`.
    #[inline]
    pub fn region(&mut self, address: RuntimeAddr) -> Option<Region<'a>> {
        let slot = (address.0 >> 12) as usize % SLOTS;
        if self.regions[slot].bytes_at(address).is_some() { Some(self.regions[slot]) } else { self.load(slot, address) }
    }

    #[cold]
    fn load(&mut self, slot: usize, address: RuntimeAddr) -> Option<Region<'a>> {
        let region = self.code.region(self.task?, self.moment, address)?;
        self.valid = self.valid.intersection(region.valid);
        self.regions[slot] = region;
        region.bytes_at(address).map(|_| region)
    }
}
