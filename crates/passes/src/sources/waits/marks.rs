//! Reads from a chunk the marks that threads left in it: the records that say whether they were running.

use fastreport_format::{self as format, CommonFields, Record, SideBand, kind};
use fastreport_image::Tasks;
use fastreport_tracepoint::Field;
use fastreport_units::{Cpu, Moment, Pid, TaskIds, Tid, Timestamp};
use foldhash::HashMap;

use super::gaps::Buffers;
use super::roles::{Role, Roles};
use crate::pass1::RecordIndex;
use crate::schedule::{ThreadState, Wake, Waker};

/// Where a record lies. The order is that of files and offsets, however they are cut into chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub chunk: u32,
    pub offset: u32,
}

/// What puts records in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Order {
    pub time: Timestamp,
    pub position: Position,
}

impl Order {
    /// It compares alike, and without branches.
    #[inline(always)]
    pub fn as_number(self) -> u128 {
        u128::from(self.time.0) << 64 | u128::from(self.position.chunk) << 32 | u128::from(self.position.offset)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub at: Order,
    pub ids: TaskIds,
    /// The ring buffer that it was written to.
    pub buffer: Cpu,
    pub kind: MarkKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MarkKind {
    Fork,
    Exec,
    Exit,
    In,
    Out {
        preempted: bool,
    },
    Tick {
        period: Period,
    },
    Departure {
        gives_stack: bool,
        state: Option<ThreadState>,
    },
    /// The thread is the woken one, and its pid is not known.
    Wake(Wakes),
    /// Any other sample.
    Seen,
}

/// Who wakes a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wakes {
    Task(TaskIds),
    Interrupt,
}

impl Wakes {
    pub fn at(self, time: Timestamp) -> Wake {
        let waker = match self {
            Self::Task(ids) if ids.tid.is_none() => Waker::Unknown,
            Self::Task(ids) => Waker::Task { ids, time },
            Self::Interrupt => Waker::Interrupt,
        };
        Wake { time, waker }
    }
}

/// A `u64` that needs no alignment, which keeps a mark small.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Period([u8; 8]);

impl Period {
    pub fn get(self) -> u64 {
        u64::from_ne_bytes(self.0)
    }
}

const _: () = assert!(size_of::<Mark>() == 40);

/// Tracepoints name threads as the machine's first pid namespace does. This gives the recorder's id for each of those
/// that differs, or [`Tid::NONE`] if it had several.
#[derive(Default)]
pub(super) struct Aliases(HashMap<Tid, Tid>);

impl Aliases {
    fn add(&mut self, kernels: Tid, own: Tid) {
        let known = self.0.entry(kernels).or_insert(own);
        if *known != own {
            *known = Tid::NONE;
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(kernels, own)| self.add(kernels, own));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn own(&self, kernels: Tid) -> Tid {
        if self.is_empty() { kernels } else { self.0.get(&kernels).copied().unwrap_or(Tid::NONE) }
    }
}

/// What was read from some chunks.
#[derive(Default)]
pub(super) struct Marks {
    /// By the shard that their thread belongs to. The count is a power of two.
    pub by_shard: Vec<Vec<Mark>>,
    /// Every sample, if parallelism is wanted.
    pub samples: Vec<Order>,
    pub aliases: Aliases,
}

impl Marks {
    #[inline(always)]
    fn push(&mut self, mark: Mark) {
        let tid = mark.ids.tid;
        if mark.at.time.is_known() && !tid.is_none() && tid != Tid::IDLE {
            let shard = (tid.raw().wrapping_mul(0x9e37_79b9) >> 24) as usize & (self.by_shard.len() - 1);
            self.by_shard[shard].push(mark);
        }
    }
}

pub(super) struct MarkReader<'a> {
    pub index: &'a RecordIndex,
    pub roles: &'a Roles,
    pub buffers: Buffers,
    pub aliases: &'a Aliases,
    pub notes_samples: bool,
    pub without_exit: ThreadsWithoutExit,
}

/// By process, the threads other than its first that have no EXIT, and when they were born. One that calls exec takes
/// over the id of the first, and nothing records the end of its own.
pub(super) struct ThreadsWithoutExit(HashMap<Pid, Vec<(Moment, Tid)>>);

impl ThreadsWithoutExit {
    pub fn of(tasks: &Tasks) -> Self {
        let mut threads = HashMap::<_, Vec<_>>::default();
        for task in tasks.all().iter().filter(|task| task.died.is_none() && !task.ids.is_leader()) {
            threads.entry(task.ids.pid).or_default().push((task.born, task.ids.tid));
        }
        Self(threads)
    }

    fn born_before(&self, pid: Pid, time: Timestamp) -> impl Iterator<Item = Tid> {
        self.0.get(&pid).into_iter().flatten().filter(move |(born, _)| *born < Moment::at(time)).map(|&(_, tid)| tid)
    }
}

impl MarkReader<'_> {
    /// Adds the marks in `bytes`, which are those of chunk number `chunk`.
    #[inline(never)]
    pub fn read(&self, chunk: usize, bytes: &[u8], marks: &mut Marks) {
        let decoder = &self.index.container.decoder;
        let file = self.index.stream_of(&self.index.chunks[chunk]).file;
        for (offset, record) in format::Records::new(bytes, decoder.endian) {
            let position = Position { chunk: chunk as u32, offset: offset as u32 };
            match record.kind {
                kind::SAMPLE => {
                    if let Some(fields) = decoder.common_fields(&record, &bytes[offset..]) {
                        self.sample(fields, position, file, marks);
                    }
                }
                kind::SWITCH | kind::SWITCH_CPU_WIDE => {
                    let Some(CommonFields { stamp, .. }) = decoder.common_fields(&record, &bytes[offset..]) else {
                        continue;
                    };
                    let kind = if record.variant() {
                        MarkKind::Out { preempted: record.second_variant() }
                    } else {
                        MarkKind::In
                    };
                    let buffer = self.buffers.of(stamp.cpu, file);
                    marks.push(Mark { at: Order { time: stamp.time, position }, ids: stamp.ids, buffer, kind });
                }
                kind::FORK | kind::EXIT | kind::COMM => self.task_change(record, position, file, marks),
                _ => {}
            }
        }
    }

    #[inline(never)]
    fn task_change(&self, record: Record<'_>, position: Position, file: usize, marks: &mut Marks) {
        let stamp = self.index.container.decoder.trailer(&record);
        let at = Order { time: stamp.time, position };
        let mut push = |ids, kind| marks.push(Mark { at, ids, buffer: self.buffers.of(stamp.cpu, file), kind });
        match SideBand::parse(&record) {
            Some(SideBand::Fork(change)) if !change.synthesized => push(change.ids, MarkKind::Fork),
            Some(SideBand::Exit(change)) => push(change.ids, MarkKind::Exit),
            Some(SideBand::Comm(comm)) if comm.exec && !format::write::is_hint(&record) => {
                let pid = comm.ids.pid;
                self.without_exit.born_before(pid, at.time).for_each(|tid| push(TaskIds { pid, tid }, MarkKind::Exit));
                push(comm.ids, MarkKind::Exec);
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn sample(&self, fields: CommonFields<'_>, position: Position, file: usize, marks: &mut Marks) {
        let CommonFields { stamp: sample, period, raw } = fields;
        let event = sample.event;
        let at = Order { time: sample.time, position };
        let buffer = self.buffers.of(sample.cpu, file);
        let kernel_tid = &self.roles.kernel_tids[event];
        let integer = |field: &Option<Field>| field.as_ref()?.integer(raw);
        if let Some(kernels) = integer(kernel_tid).map(|tid| Tid::new(tid as u32))
            && kernels != sample.ids.tid
            && !sample.ids.tid.is_none()
            && sample.ids.tid != Tid::IDLE
        {
            marks.aliases.add(kernels, sample.ids.tid);
        }
        let kind = match &self.roles.roles[event] {
            Role::BpfWaits => return,
            Role::Tick => MarkKind::Tick { period: Period(period.to_ne_bytes()) },
            Role::Departure { gives_stack, state } => {
                MarkKind::Departure { gives_stack: *gives_stack, state: integer(state).map(state_of) }
            }
            Role::Wake { woken, flags } => {
                if let Some(woken) = woken.integer(raw) {
                    let ids = TaskIds { pid: Pid::NONE, tid: self.aliases.own(Tid::new(woken as u32)) };
                    marks.push(Mark { at, ids, buffer, kind: MarkKind::Wake(waker(sample.ids, integer(flags))) });
                }
                MarkKind::Seen
            }
            Role::Other => MarkKind::Seen,
        };
        marks.push(Mark { at, ids: sample.ids, buffer, kind });
        if self.notes_samples {
            marks.samples.push(at);
        }
    }
}

/// From `sched_switch`'s `prev_state`. The bits above the low byte mark a preemption, or qualify a state.
fn state_of(bits: i64) -> ThreadState {
    const UNINTERRUPTIBLE: i64 = 2;
    const NO_LOAD: i64 = 0x400;
    if bits & 0xff == 0 {
        ThreadState::Runnable
    } else if bits & (UNINTERRUPTIBLE | NO_LOAD) == UNINTERRUPTIBLE {
        ThreadState::Uninterruptible
    } else {
        ThreadState::Sleeping
    }
}

/// In an interrupt, the task that a sample names is a bystander.
fn waker(sampled: TaskIds, flags: Option<i64>) -> Wakes {
    const HARD_SOFT_OR_NMI: i64 = 0x08 | 0x10 | 0x40;
    if flags.is_some_and(|flags| flags & HARD_SOFT_OR_NMI != 0) { Wakes::Interrupt } else { Wakes::Task(sampled) }
}
