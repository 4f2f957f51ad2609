//! Records as plain values, and their bytes. This is written apart from fastreport's reader, so that each checks the other.

/// The bits of `sample_type`.
pub mod field {
    pub const IP: u64 = 1;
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
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const USUAL: u64 = IP | TID | TIME | CALLCHAIN | CPU | PERIOD | IDENTIFIER;
}

/// The context markers of a call chain.
pub mod marker {
    pub const KERNEL: u64 = -128i64 as u64;
    pub const USER: u64 = -512i64 as u64;
    pub const DEFERRED: u64 = -640i64 as u64;
}

/// Every event has this many ids. Further CPUs share them.
pub(crate) const CPUS: u32 = 16;

pub const KERNEL_MODE: u16 = 1;
pub const USER_MODE: u16 = 2;
const VARIANT: u16 = 1 << 13;

#[derive(Clone, Debug)]
pub struct Event {
    pub name: String,
    pub kind: u32,
    pub config: u64,
    pub sample_type: u64,
    /// The attr's one-bit options, by their place on a little-endian machine.
    pub flags: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    /// The `CLOCK_*` number, under [`Self::USE_CLOCK_ID`].
    pub clock_id: u32,
}

impl Event {
    pub const INHERIT: u64 = 1 << 1;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const USE_CLOCK_ID: u64 = 1 << 25;
    pub const DEFER_CALLCHAIN: u64 = 1 << 38;
    /// The period of a sample that has no field for it.
    pub const PERIOD: u64 = 1000;

    pub fn new(name: &str, sample_type: u64) -> Self {
        Self {
            name: name.into(),
            kind: 1,
            config: 0,
            sample_type,
            flags: Self::SAMPLE_ID_ALL,
            branch_sample_type: 0,
            sample_regs_user: 0,
            clock_id: 0,
        }
    }

    /// The id that event number `index` has on a CPU.
    pub fn id(index: usize, cpu: u32) -> u64 {
        1000 * (index as u64 + 1) + u64::from(cpu % CPUS)
    }
}

#[derive(Clone, Debug)]
pub struct Record {
    pub time: u64,
    pub cpu: u32,
    pub pid: u32,
    pub tid: u32,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub enum Body {
    /// `parent` is a (pid, tid).
    Fork {
        parent: (u32, u32),
        synthesized: bool,
    },
    Comm {
        name: Vec<u8>,
        exec: bool,
    },
    Exit,
    /// It is the kernel's if the pid is `u32::MAX`. `//anon` is writable too, as a JIT's memory is.
    Mmap {
        start: u64,
        length: u64,
        offset: u64,
        path: Vec<u8>,
    },
    Ksymbol {
        start: u64,
        length: u32,
        name: String,
        removed: bool,
    },
    Sample(Sample),
    Deferred {
        cookie: u64,
        callchain: Vec<u64>,
    },
    FinishedRound,
    /// Any other type. One below 64 gets a trailer.
    Other {
        kind: u32,
        misc: u16,
        words: Vec<u64>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub event: usize,
    pub mode: u16,
    pub ip: u64,
    pub addr: u64,
    pub period: u64,
    /// The running total of each event of the group.
    pub counters: Vec<u64>,
    pub callchain: Vec<u64>,
    pub raw: Vec<u8>,
    /// Source, target, whether it was mispredicted, and cycles.
    pub branches: Vec<(u64, u64, bool, u16)>,
    /// The ABI and the bytes of the user registers, and the stack copy.
    pub registers: (u64, Vec<u8>),
    pub stack: Vec<u8>,
    /// The words of whatever fields follow those.
    pub rest: Vec<u64>,
}

/// Bytes in one order or the other.
#[derive(Clone, Default)]
pub(crate) struct Bytes {
    pub bytes: Vec<u8>,
    pub big: bool,
}

impl Bytes {
    pub fn new(big: bool) -> Self {
        Self { bytes: Vec::new(), big }
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    fn integer(&mut self, value: u64, size: usize) -> &mut Self {
        if self.big { self.raw(&value.to_be_bytes()[8 - size..]) } else { self.raw(&value.to_le_bytes()[..size]) }
    }

    pub fn u16(&mut self, value: u16) -> &mut Self {
        self.integer(value.into(), 2)
    }

    pub fn u32s(&mut self, values: &[u32]) -> &mut Self {
        values.iter().fold(self, |out, &value| out.integer(value.into(), 4))
    }

    pub fn u64s(&mut self, values: &[u64]) -> &mut Self {
        values.iter().fold(self, |out, &value| out.integer(value, 8))
    }

    /// With a NUL, padded to a multiple of eight.
    pub fn name(&mut self, name: &[u8]) -> &mut Self {
        self.raw(name).raw(&[0; 8][name.len() % 8..])
    }

    /// A string of a feature section.
    pub fn string(&mut self, text: &str) -> &mut Self {
        self.u32s(&[(text.len() as u32 + 1).next_multiple_of(8)]).name(text.as_bytes())
    }

    pub fn record(&mut self, kind: u32, misc: u16, body: &[u8]) -> &mut Self {
        self.u32s(&[kind]).u16(misc).u16(u16::try_from(8 + body.len()).expect("a record holds under 64 KiB")).raw(body)
    }

    /// Writes `words` if `fields` has `field`.
    fn optional(&mut self, fields: u64, field: u64, words: &[u64]) -> &mut Self {
        if fields & field == 0 { self } else { self.u64s(words) }
    }

    fn optional_pair(&mut self, fields: u64, field: u64, pair: [u32; 2]) -> &mut Self {
        if fields & field == 0 { self } else { self.u32s(&pair) }
    }
}

impl Record {
    pub(crate) fn write(&self, events: &[Event], out: &mut Bytes) {
        let mut body = Bytes::new(out.big);
        let &Self { time, cpu, pid, tid, .. } = self;
        let (kind, misc) = match &self.body {
            Body::Sample(sample) => {
                self.write_sample(sample, &events[sample.event], &mut body);
                (9, sample.mode)
            }
            Body::Fork { parent, synthesized } => {
                body.u32s(&[pid, parent.0, tid, parent.1]).u64s(&[time]);
                (7, if *synthesized { VARIANT } else { 0 })
            }
            Body::Exit => {
                body.u32s(&[pid, 1, tid, 1]).u64s(&[time]);
                (4, 0)
            }
            Body::Comm { name, exec } => {
                body.u32s(&[pid, tid]).name(name);
                (3, if *exec { VARIANT } else { 0 })
            }
            Body::Mmap { start, length, offset, path } => {
                let protection = if path == b"//anon" { 7 } else { 5 };
                body.u32s(&[pid, tid]).u64s(&[*start, *length, *offset, 0, 0, 0]).u32s(&[protection, 2]).name(path);
                (10, if pid == u32::MAX { KERNEL_MODE } else { USER_MODE })
            }
            Body::Ksymbol { start, length, name, removed } => {
                body.u64s(&[*start]).u32s(&[*length]).u16(1).u16((*removed).into()).name(name.as_bytes());
                (17, 0)
            }
            Body::Deferred { cookie, callchain } => {
                body.u64s(&[*cookie, callchain.len() as u64]).u64s(callchain);
                (22, USER_MODE)
            }
            Body::FinishedRound => (68, 0),
            Body::Other { kind, misc, words } => {
                body.u64s(words);
                (*kind, *misc)
            }
        };
        if kind != 9 && kind < 64 && events[0].flags & Event::SAMPLE_ID_ALL != 0 {
            let fields = events[0].sample_type;
            let id = Event::id(0, cpu);
            body.optional_pair(fields, field::TID, [pid, tid]).optional(fields, field::TIME, &[time]);
            body.optional(fields, field::ID, &[id]).optional(fields, field::STREAM_ID, &[id]);
            body.optional_pair(fields, field::CPU, [cpu, 0]).optional(fields, field::IDENTIFIER, &[id]);
        }
        out.record(kind, misc, &body.bytes);
    }

    fn write_sample(&self, sample: &Sample, event: &Event, out: &mut Bytes) {
        let fields = event.sample_type;
        let id = Event::id(sample.event, self.cpu);
        let counted = |count: usize, words: Vec<u64>| [vec![count as u64], words].concat();
        let counters =
            sample.counters.iter().enumerate().flat_map(|(index, &value)| [value, Event::id(index, self.cpu)]);
        out.optional(fields, field::IDENTIFIER, &[id]).optional(fields, field::IP, &[sample.ip]);
        out.optional_pair(fields, field::TID, [self.pid, self.tid]).optional(fields, field::TIME, &[self.time]);
        out.optional(fields, field::ADDR, &[sample.addr]).optional(fields, field::ID, &[id]).optional(
            fields,
            field::STREAM_ID,
            &[id],
        );
        out.optional_pair(fields, field::CPU, [self.cpu, 0]).optional(fields, field::PERIOD, &[sample.period]);
        out.optional(fields, field::READ, &counted(sample.counters.len(), counters.collect()));
        out.optional(fields, field::CALLCHAIN, &counted(sample.callchain.len(), sample.callchain.clone()));
        if fields & field::RAW != 0 {
            let size = (sample.raw.len() + 4).next_multiple_of(8) - 4;
            out.u32s(&[size as u32]).raw(&sample.raw).raw(&[0; 8][..size - sample.raw.len()]);
        }
        let flags = |missed: bool, cycles: u16| match (u64::from(missed), u64::from(cycles)) {
            (missed, cycles) if out.big => missed << 63 | (missed ^ 1) << 62 | cycles << 44,
            (missed, cycles) => missed | (missed ^ 1) << 1 | cycles << 4,
        };
        let branches = sample.branches.iter().flat_map(|&(from, to, missed, cycles)| [from, to, flags(missed, cycles)]);
        let branches = counted(sample.branches.len(), branches.collect());
        out.optional(fields, field::BRANCH_STACK, &branches);
        if fields & field::REGS_USER != 0 {
            out.u64s(&[sample.registers.0]).raw(&sample.registers.1);
        }
        if fields & field::STACK_USER != 0 {
            let stack = &sample.stack[..sample.stack.len() / 8 * 8];
            let size = sample.stack.len() as u64 / 8 * 8;
            out.u64s(&[size]).raw(stack).u64s(&[size][..usize::from(size > 0)]);
        }
        out.u64s(&sample.rest);
    }
}
