//! A key's value in a row. It is a [`Cell`] of two words while samples are counted, and a [`Value`] to those who read
//! the table.

use std::cmp::Ordering;

use fastreport_image::TaskId;
use fastreport_passes::model::{Catalog, TextId};
use fastreport_passes::resolve::CgroupNamespace;
use fastreport_units::{Cpu, Tid, Timestamp};

use super::key::{Aspect, Key};
use super::symbol_key::{SymbolKey, compare_texts};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Text(TextId),
    /// A thread, or the first thread of a process, with its last name.
    Task {
        tid: Tid,
        name: TextId,
    },
    Symbol(SymbolKey),
    /// The same, where the distance into the function counts.
    SymbolOffset(SymbolKey),
    Cpu(Cpu),
    Socket(Option<u32>),
    /// The start of a slot of time.
    Time(Timestamp),
    CgroupNamespace(CgroupNamespace),
    Prediction(Prediction),
    Aborted(bool),
    InTransaction(bool),
    /// Zero if they were not counted.
    Cycles(u64),
    /// The bits of a data source that belong to an aspect.
    DataSource(Aspect, u64),
    PageSize(u64),
    /// Zero if it is not known.
    SymbolSize(u64),
    Number(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prediction {
    Unknown = 0,
    Predicted = 1,
    Mispredicted = 2,
}

/// What the words mean depends on the [`Shape`] of the key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Cell(pub(super) [u64; 2]);

impl From<TextId> for Cell {
    #[inline]
    fn from(text: TextId) -> Self {
        Self([text.0.into(), 0])
    }
}

impl From<u64> for Cell {
    #[inline]
    fn from(number: u64) -> Self {
        Self([number, 0])
    }
}

impl From<SymbolKey> for Cell {
    #[inline]
    fn from(symbol: SymbolKey) -> Self {
        Self(symbol.to_words())
    }
}

impl Cell {
    /// `task` tells apart two uses of one tid.
    pub(super) fn of_task(tid: Tid, name: TextId, task: Option<TaskId>) -> Self {
        Self([u64::from(name.0) << 32 | u64::from(tid.raw()), task.map_or(0, |task| task.0.into())])
    }

    /// Those that are not known come last.
    pub(super) fn of_socket(socket: Option<u32>) -> Self {
        socket.map_or(u64::MAX, u64::from).into()
    }

    fn text(self) -> TextId {
        TextId(self.0[0] as u32)
    }

    fn tid(self) -> Tid {
        Tid::new(self.0[0] as u32)
    }

    fn task_name(self) -> TextId {
        TextId((self.0[0] >> 32) as u32)
    }

    fn symbol(self) -> SymbolKey {
        SymbolKey::from_words(self.0)
    }
}

enum Shape {
    Text,
    Task,
    Symbol { with_offset: bool },
    Number,
}

impl Key {
    #[inline]
    fn shape(&self) -> Shape {
        use Key::*;
        match self {
            Comm | Dso | SourceLine | SourceFile | Parent | Cgroup | Trace | Field { .. } | Host | Recording => {
                Shape::Text
            }
            BranchDso(_) | BranchLine(_) | DataDso | State => Shape::Text,
            Thread | Process | Waker => Shape::Task,
            Symbol | BranchSymbol(_) => Shape::Symbol { with_offset: false },
            SymbolOffset | BranchAddress(_) | DataSymbol | PhysicalAddress => Shape::Symbol { with_offset: true },
            _ => Shape::Number,
        }
    }

    /// The cell without what other keys have put in it, so that it is the same at every level of a hierarchy.
    pub(super) fn bare(&self, cell: Cell) -> Cell {
        match self.shape() {
            Shape::Symbol { with_offset } => cell.symbol().bare(with_offset).into(),
            _ => cell,
        }
    }

    /// A total order that does not depend on how the catalog numbered things.
    #[inline]
    pub(super) fn compare(&self, a: Cell, b: Cell, catalog: &Catalog) -> Ordering {
        if a == b {
            return Ordering::Equal;
        }
        match self.shape() {
            Shape::Text => compare_texts(a.text(), b.text(), catalog),
            Shape::Task => (a.tid(), a.0[1])
                .cmp(&(b.tid(), b.0[1]))
                .then_with(|| compare_texts(a.task_name(), b.task_name(), catalog)),
            Shape::Symbol { .. } => a.symbol().compare(b.symbol(), catalog),
            Shape::Number => a.cmp(&b),
        }
    }

    /// `samples` is the number in the row.
    #[inline]
    pub(super) fn value(&self, cell: Cell, samples: u64) -> Value {
        let Cell([number, second]) = cell;
        match (self.shape(), self) {
            (Shape::Text, _) => Value::Text(cell.text()),
            (Shape::Task, _) => Value::Task { tid: cell.tid(), name: cell.task_name() },
            (Shape::Symbol { with_offset: false }, _) => Value::Symbol(cell.symbol()),
            (Shape::Symbol { with_offset: true }, _) => Value::SymbolOffset(cell.symbol()),
            (_, Key::Cpu) => Value::Cpu(Cpu::new(number as u32)),
            (_, Key::Socket) => Value::Socket(i32::try_from(number).ok().map(i32::cast_unsigned)),
            (_, Key::Time) => Value::Time(Timestamp(number)),
            (_, Key::CgroupId) => Value::CgroupNamespace(CgroupNamespace { device: number, inode: second }),
            (_, Key::Mispredict) => Value::Prediction(
                [Prediction::Unknown, Prediction::Predicted, Prediction::Mispredicted][number as usize % 3],
            ),
            (_, Key::Abort) => Value::Aborted(number == 1),
            (_, Key::InTransaction) => Value::InTransaction(number == 1),
            (_, Key::Cycles) => Value::Cycles(number),
            (_, Key::Latency { total: true, .. }) => Value::Number(number.saturating_mul(samples)),
            (_, Key::Memory(aspect)) => Value::DataSource(*aspect, number),
            (_, Key::DataPageSize | Key::CodePageSize) => Value::PageSize(number),
            (_, Key::SymbolSize) => Value::SymbolSize(number),
            _ => Value::Number(number),
        }
    }
}
