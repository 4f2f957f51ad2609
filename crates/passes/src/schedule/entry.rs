//! What pairing the switches has found out about one record, and its bytes in the [`EntryFile`](super::EntryFile).

use fastreport_units::{Pid, TaskIds, Tid, Timestamp};

use super::{ThreadState, Waker};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ScheduleEntry {
    /// Where the record lies in its chunk.
    pub offset: u32,
    pub meaning: Meaning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Meaning {
    /// A sample that was taken while this many threads ran.
    Parallelism(u32),
    /// A sample of CPU time, in this life of its thread, after samples with this much period.
    Tick { life: u32, before: u64 },
    /// A sample whose own period is nanoseconds.
    Timed,
    /// The running time of one life that no sample stands for.
    Unsampled { ids: TaskIds, start: Timestamp, end: Timestamp, nanoseconds: u64 },
    /// A stretch of a thread's life, which began at about the record's time.
    Interval(Interval),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Interval {
    /// The thread, unless the record is its sample and has the stack.
    pub unlocated: Option<TaskIds>,
    pub state: ThreadState,
    pub start: Timestamp,
    pub end: Timestamp,
    pub wake: Option<Wake>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wake {
    pub time: Timestamp,
    pub waker: Waker,
}

/// An entry is a few words. The first holds the offset, and above that one of these, a state and the flags.
mod tag {
    pub const PARALLELISM: u8 = 0;
    pub const TICK: u8 = 1;
    pub const TIMED: u8 = 2;
    pub const UNSAMPLED: u8 = 3;
    pub const INTERVAL: u8 = 4;
}

const UNLOCATED: u8 = 1;
const WOKEN: u8 = 2;
const BY_TASK: u8 = 4;
const BY_INTERRUPT: u8 = 8;

fn word_of(ids: TaskIds) -> u64 {
    u64::from(ids.pid.raw()) << 32 | u64::from(ids.tid.raw())
}

fn ids_of(word: u64) -> TaskIds {
    TaskIds { pid: Pid::new((word >> 32) as u32), tid: Tid::new(word as u32) }
}

impl ScheduleEntry {
    #[inline(always)]
    pub fn write(&self, out: &mut Vec<u8>) {
        let head = |tag: u8, state: u8, flags: u8| {
            u64::from(self.offset) | u64::from(u32::from_le_bytes([tag, state, flags, 0])) << 32
        };
        let mut put = |word: u64| out.extend_from_slice(&word.to_le_bytes());
        match self.meaning {
            Meaning::Parallelism(threads) => [head(tag::PARALLELISM, 0, 0), threads.into()].into_iter().for_each(put),
            Meaning::Tick { life, before } => [head(tag::TICK, 0, 0), life.into(), before].into_iter().for_each(put),
            Meaning::Timed => put(head(tag::TIMED, 0, 0)),
            Meaning::Unsampled { ids, start, end, nanoseconds } => {
                [head(tag::UNSAMPLED, 0, 0), word_of(ids), start.0, end.0, nanoseconds].into_iter().for_each(put);
            }
            Meaning::Interval(Interval { unlocated, state, start, end, wake }) => {
                let woken = match wake.map(|wake| wake.waker) {
                    None => 0,
                    Some(Waker::Unknown) => WOKEN,
                    Some(Waker::Interrupt) => WOKEN | BY_INTERRUPT,
                    Some(Waker::Task { .. }) => WOKEN | BY_TASK,
                };
                put(head(tag::INTERVAL, state as u8, woken | if unlocated.is_some() { UNLOCATED } else { 0 }));
                put(start.0);
                put(end.0);
                if let Some(ids) = unlocated {
                    put(word_of(ids));
                }
                if let Some(wake) = wake {
                    put(wake.time.0);
                    if let Waker::Task { ids, .. } = wake.waker {
                        put(word_of(ids));
                    }
                }
            }
        }
    }

    #[inline(always)]
    pub fn read(words: &mut impl Iterator<Item = u64>) -> Option<Self> {
        let head = words.next()?;
        let [.., tag, state, flags, _] = head.to_le_bytes();
        let meaning = match tag {
            tag::PARALLELISM => Meaning::Parallelism(words.next()? as u32),
            tag::TICK => Meaning::Tick { life: words.next()? as u32, before: words.next()? },
            tag::TIMED => Meaning::Timed,
            tag::UNSAMPLED => Meaning::Unsampled {
                ids: ids_of(words.next()?),
                start: Timestamp(words.next()?),
                end: Timestamp(words.next()?),
                nanoseconds: words.next()?,
            },
            _ => Meaning::Interval(Interval {
                state: *ThreadState::ALL.get(usize::from(state))?,
                start: Timestamp(words.next()?),
                end: Timestamp(words.next()?),
                unlocated: if flags & UNLOCATED != 0 { Some(ids_of(words.next()?)) } else { None },
                wake: if flags & WOKEN != 0 { Some(read_wake(flags, words)?) } else { None },
            }),
        };
        Some(Self { offset: head as u32, meaning })
    }
}

fn read_wake(flags: u8, words: &mut impl Iterator<Item = u64>) -> Option<Wake> {
    let time = Timestamp(words.next()?);
    let waker = match flags & (BY_TASK | BY_INTERRUPT) {
        BY_TASK => Waker::Task { ids: ids_of(words.next()?), time },
        BY_INTERRUPT => Waker::Interrupt,
        _ => Waker::Unknown,
    };
    Some(Wake { time, waker })
}
