//! A key's value in a row. It is two words while samples are counted, and becomes text only when it is printed.

use std::cmp::Ordering;

use fastreport_engine::internal::{Catalog, FunctionId, TextId};
use fastreport_format::CpuMode;

use super::key::Key;
use crate::memory::page_size;
use crate::text::{Append, function_name};

pub(super) const ADDRESS_DIGITS: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Cell(pub u64, pub u64);

impl From<TextId> for Cell {
    fn from(text: TextId) -> Self {
        Self(text.0.into(), 0)
    }
}

impl From<u64> for Cell {
    fn from(number: u64) -> Self {
        Self(number, 0)
    }
}

/// A function or an unnamed address, as far as the keys care. Parts that they do not care about are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Site {
    /// The name of the object, then three bits of mode and one that says whether `at` holds a function.
    scope: u32,
    /// The text of the source line or file.
    pub source: u32,
    /// An offset, or a function with the distance into it in the high half.
    at: u64,
}

impl Site {
    #[inline]
    pub fn object(name: TextId) -> Self {
        Self { scope: name.0 << 4, ..Self::default() }
    }

    #[inline]
    pub fn function(self, mode: CpuMode, function: FunctionId, within: u32) -> Self {
        Self { scope: self.scope | (mode as u32) << 1 | 1, at: u64::from(within) << 32 | u64::from(function.0), ..self }
    }

    #[inline]
    pub fn address(self, mode: CpuMode, offset: u64) -> Self {
        Self { scope: self.scope | (mode as u32) << 1, at: offset, ..self }
    }

    pub fn object_name(self) -> TextId {
        TextId(self.scope >> 4)
    }

    /// The function and the distance into it, or else the offset.
    pub fn target(self) -> Result<(FunctionId, u64), u64> {
        if self.scope & 1 == 1 { Ok((FunctionId(self.at as u32), self.at >> 32)) } else { Err(self.at) }
    }

    #[inline]
    pub fn cell(self) -> Cell {
        Cell(u64::from(self.source) << 32 | u64::from(self.scope), self.at)
    }

    fn of(cell: Cell) -> Self {
        Self { scope: cell.0 as u32, source: (cell.0 >> 32) as u32, at: cell.1 }
    }

    fn mark(self) -> &'static str {
        ["[H] ", "[k] ", "[.] ", "[H] ", "[g] ", "[u] ", "[H] ", "[H] "][(self.scope >> 1 & 7) as usize]
    }

    /// Functions by name, then addresses. Whatever looks the same is ordered by where it lies.
    pub fn compare(self, other: Self, catalog: &Catalog) -> Ordering {
        let by_target = match (self.target(), other.target()) {
            (Ok((a, within_a)), Ok((b, within_b))) if a == b => within_a.cmp(&within_b),
            (Ok((a, _)), Ok((b, _))) => {
                let identity = |id| Some(catalog.function(id)).map(|f| (f.inlined, f.start, &f.symbol));
                catalog
                    .function_name(a)
                    .bytes()
                    .cmp(catalog.function_name(b).bytes())
                    .then_with(|| identity(a).cmp(&identity(b)))
            }
            (Ok(_), Err(_)) => Ordering::Less,
            (Err(_), Ok(_)) => Ordering::Greater,
            (Err(a), Err(b)) => a.cmp(&b),
        };
        by_target
            .then_with(|| compare_texts(self.object_name(), other.object_name(), catalog))
            .then_with(|| compare_texts(TextId(self.source), TextId(other.source), catalog))
            .then(self.scope.cmp(&other.scope))
    }
}

#[inline]
fn compare_texts(a: TextId, b: TextId, catalog: &Catalog) -> Ordering {
    if a == b { Ordering::Equal } else { catalog.text(a).bytes().cmp(catalog.text(b).bytes()) }
}

enum Shape {
    Text,
    /// A number and a name in the first word, and in the second whatever tells apart two uses of the number.
    Task,
    Site {
        offset: bool,
    },
    Number,
}

impl Key {
    fn shape(&self) -> Shape {
        use Key::*;
        match self {
            Comm | Dso | SourceLine | SourceFile | Parent | Cgroup | Trace | Field { .. } | Host | Recording => {
                Shape::Text
            }
            BranchDso(_) | BranchLine(_) | DataDso => Shape::Text,
            Thread | Process => Shape::Task,
            Symbol | BranchSymbol(_) => Shape::Site { offset: false },
            SymbolOffset | BranchAddress(_) | DataSymbol | PhysicalAddress => Shape::Site { offset: true },
            _ => Shape::Number,
        }
    }

    pub(super) fn has_mode_mark(&self) -> bool {
        matches!(self.shape(), Shape::Site { .. })
    }

    /// The cell without what other keys have put in it, so that it is the same at every level of a hierarchy.
    pub(super) fn bare(&self, cell: Cell) -> Cell {
        let Shape::Site { offset } = self.shape() else { return cell };
        let site = Site::of(cell);
        let at = if site.target().is_ok() && !offset { site.at & 0xffff_ffff } else { site.at };
        Site { source: 0, at, ..site }.cell()
    }

    /// A total order that does not depend on how the catalog numbered things.
    #[inline]
    pub(super) fn compare(&self, a: Cell, b: Cell, catalog: &Catalog) -> Ordering {
        if a == b {
            return Ordering::Equal;
        }
        match self.shape() {
            Shape::Text => compare_texts(TextId(a.0 as u32), TextId(b.0 as u32), catalog),
            Shape::Task => (a.0 as u32, a.1)
                .cmp(&(b.0 as u32, b.1))
                .then_with(|| compare_texts(TextId((a.0 >> 32) as u32), TextId((b.0 >> 32) as u32), catalog)),
            Shape::Site { .. } => Site::of(a).compare(Site::of(b), catalog),
            Shape::Number => a.cmp(&b),
        }
    }

    /// The length of what [`Self::write`] writes, found without writing it where that is easy.
    #[inline]
    pub(super) fn width(
        &self,
        scratch: &mut Vec<u8>,
        cell: Cell,
        samples: u64,
        catalog: &Catalog,
        nanoseconds: bool,
    ) -> usize {
        match (self.shape(), Site::of(cell).target()) {
            (Shape::Text, _) => catalog.text(TextId(cell.0 as u32)).safe().len(),
            (Shape::Site { .. }, Err(1..)) => "[.] 0x".len() + ADDRESS_DIGITS,
            _ => {
                scratch.clear();
                self.write(scratch, cell, samples, catalog, nanoseconds);
                scratch.len()
            }
        }
    }

    /// `samples` is the number in the row.
    pub(super) fn write(&self, out: &mut Vec<u8>, cell: Cell, samples: u64, catalog: &Catalog, nanoseconds: bool) {
        let Cell(number, second) = cell;
        match (self.shape(), self) {
            (Shape::Text, _) => _ = out.bytes(catalog.text(TextId(number as u32)).safe()),
            (Shape::Task, _) => {
                _ = out.id(number as u32, 7).bytes(":").bytes(catalog.text(TextId((number >> 32) as u32)).safe())
            }
            (Shape::Site { offset }, _) => write_site(out, Site::of(cell), offset, catalog),
            (_, Key::Cpu | Key::Socket) if number as u32 == u32::MAX => _ = out.bytes("-001"),
            (_, Key::Cpu | Key::Socket) => _ = out.digits(number, 3, b'0'),
            (_, Key::Time) => _ = out.seconds(number, 0, nanoseconds),
            (_, Key::CgroupId) => _ = out.decimal(number).bytes("/0x").hex(second, 0, b' '),
            (_, Key::Mispredict) => _ = out.bytes(["N/A", "N", "Y"][number as usize % 3]),
            (_, Key::Abort) => _ = out.bytes(if number == 1 { "A" } else { "." }),
            (_, Key::InTransaction) => _ = out.bytes(if number == 1 { "T" } else { "." }),
            (_, Key::Cycles) if number == 0 => _ = out.bytes("-"),
            (_, Key::Latency { total: true, .. }) => _ = out.decimal(number.saturating_mul(samples)),
            (_, Key::Memory(aspect)) => aspect.write(out, number),
            (_, Key::DataPageSize | Key::CodePageSize) => page_size(out, number),
            _ => _ = out.decimal(number),
        }
    }
}

fn write_site(out: &mut Vec<u8>, site: Site, with_offset: bool, catalog: &Catalog) {
    out.bytes(site.mark());
    match site.target() {
        Ok((function, within)) => {
            function_name(out, catalog, function);
            if with_offset {
                out.bytes("+0x").hex(within, 0, b' ');
            }
        }
        Err(offset) => _ = out.bytes(if offset == 0 { "" } else { "0x" }).hex(offset, ADDRESS_DIGITS, b'0'),
    }
}
