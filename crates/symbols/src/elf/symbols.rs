//! From ELF symbol tables to a [`SymbolTable`], by perf's rules for what is kept and which alias wins.

use std::cmp::{Ordering, Reverse};

use fastreport_demangle::demangle;
use fastreport_units::ElfAddr;
use object::elf;

use super::{Elf, FIRST_RESERVED_SECTION, Layout, RawSymbol, SymbolSection, Table, plt, unwind_ranges};
use crate::table::{Names, SymbolEntry, SymbolTable};

/// What one table is made from.
pub(crate) struct Recipe<'a> {
    pub tables: &'a [(&'a Elf, Table)],
    /// The file with the code, for its PLT and unwind ranges.
    pub binary: Option<&'a Elf>,
    pub layout: &'a Layout,
    pub group_stripped: bool,
    pub demangled_aliases: bool,
}

#[derive(Clone, Copy)]
struct Candidate {
    entry: SymbolEntry,
    /// The distance to the end of its section, which a symbol without a size cannot pass.
    room: u32,
    rank: Rank,
}

/// Among aliases, the greater wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_typed: bool,
    is_strong: bool,
    is_global: bool,
}

impl Recipe<'_> {
    pub fn build(&self) -> SymbolTable {
        let mut names = Names::default();
        let mut candidates = Vec::new();
        let mut ifuncs = plt::Ifuncs::default();
        for &(file, table) in self.tables {
            let Some(symbols) = file.symbol_table(table) else { continue };
            let Some(base) = names.borrow(symbols.strings.clone()) else { continue };
            let settled = candidates.len();
            candidates.reserve(if settled == 0 { symbols.len() } else { 0 });
            for symbol in symbols.iter() {
                let Some(candidate) = self.candidate(file, &symbols, &symbol, base) else { continue };
                if symbol.kind == elf::STT_GNU_IFUNC {
                    ifuncs.insert(symbol.value, candidate.entry.start);
                }
                if !is_repeat(&candidate, &candidates[..settled]) {
                    candidates.push(candidate);
                }
            }
            file.bytes.release();
            self.settle(&mut candidates, &names);
        }
        if let Some(binary) = self.binary
            && self.tables.iter().all(|(file, _)| file.symbol_count() == 0)
        {
            candidates.extend(self.go_candidates(binary, &mut names).into_iter().flatten());
            self.settle(&mut candidates, &names);
        }
        let mut entries: Vec<SymbolEntry> = candidates.into_iter().map(|candidate| candidate.entry).collect();

        if let Some(binary) = self.binary {
            if !entries.is_empty() || self.group_stripped {
                plt::add_stubs(binary, &ifuncs, &mut entries, &mut names);
            }
            if self.group_stripped {
                unwind_ranges::add_unnamed(binary, self.layout, &mut entries, &mut names);
            }
            binary.bytes.release();
        }
        for (file, _) in self.tables {
            file.bytes.release();
        }
        SymbolTable::new(entries, names.freeze())
    }

    fn go_candidates(&self, binary: &Elf, names: &mut Names) -> Option<Vec<Candidate>> {
        let table = binary.go_table()?;
        let base = names.borrow(table.names().clone())?;
        let candidates = table.functions(binary).filter(|function| function.size > 0).filter_map(|function| {
            Some(Candidate {
                entry: SymbolEntry::new(
                    self.layout.position(function.address, 0)?,
                    function.size,
                    base + function.name,
                ),
                room: 0,
                rank: Rank { is_typed: true, is_strong: true, is_global: true },
            })
        });
        Some(candidates.collect())
    }

    fn candidate(&self, file: &Elf, symbols: &SymbolSection, symbol: &RawSymbol, base: u32) -> Option<Candidate> {
        if symbol.name == 0 || symbol.name as usize >= symbols.strings.len() || symbol.section >= FIRST_RESERVED_SECTION
        {
            return None;
        }
        let section = file.sections.get(usize::from(symbol.section)).filter(|section| section.is_allocated())?;
        match symbol.kind {
            elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_OBJECT => {}
            elf::STT_NOTYPE => {
                let is_hidden = matches!(symbol.visibility, elf::STV_HIDDEN | elf::STV_INTERNAL);
                let holds_labels = file.name_of(section).windows(4).any(|part| part == b"text" || part == b"data");
                if is_hidden || !holds_labels || is_mapping_symbol(file.machine, symbols.name(symbol)) {
                    return None;
                }
            }
            _ => return None,
        }
        let is_thumb = file.machine == elf::EM_ARM && symbol.kind != elf::STT_OBJECT && symbol.kind != elf::STT_NOTYPE;
        let value = ElfAddr(symbol.value.0 & !u64::from(is_thumb));
        let room = section.address.saturating_add(section.size).0.saturating_sub(value.0);
        if symbol.size == 0 && (room == 0 || value < section.address) {
            return None;
        }
        let start = self.layout.position(value, symbol.section.into())?;
        // Zeroed data has no file offset. The one that it would get can be that of other code.
        if !section.is_code() && self.layout.address(start).is_some_and(|stored| stored != value) {
            return None;
        }
        Some(Candidate {
            entry: SymbolEntry::new(start, symbol.size, base + symbol.name),
            room: u32::try_from(room).unwrap_or(u32::MAX),
            rank: Rank {
                is_typed: symbol.kind != elf::STT_NOTYPE,
                is_strong: symbol.binding != elf::STB_WEAK,
                is_global: symbol.binding == elf::STB_GLOBAL,
            },
        })
    }

    /// Sorts, extends symbols without a size, and only then leaves one symbol per address.
    fn settle(&self, candidates: &mut Vec<Candidate>, names: &Names) {
        candidates.sort_by_key(|candidate| candidate.entry.start);
        for at in 0..candidates.len() {
            let next = candidates.get(at + 1).map(|next| next.entry.start);
            let Candidate { entry, room, .. } = &mut candidates[at];
            if entry.size == 0 {
                let end = next.unwrap_or(SymbolEntry::guessed_end(entry.start));
                entry.size = end.0.saturating_sub(entry.start.0).min(u64::from(*room)) as u32;
            }
        }
        candidates.dedup_by(|later, kept| {
            let is_alias = later.entry.start == kept.entry.start;
            if is_alias && self.compare(later, kept, names).is_gt() {
                *kept = *later;
            }
            is_alias
        });
    }

    fn compare(&self, a: &Candidate, b: &Candidate, names: &Names) -> Ordering {
        let rank = |candidate: &Candidate| (candidate.entry.size > 0, candidate.rank);
        rank(a).cmp(&rank(b)).then_with(|| {
            let a = names.get(a.entry.name);
            let b = names.get(b.entry.name);
            if !self.demangled_aliases || are_twins(a, b) {
                return name_rank(a).cmp(&name_rank(b));
            }
            let shown = |name| demangle(name).map_or_else(|| name_rank(name), |text| name_rank(text.as_bytes()));
            shown(a).cmp(&shown(b))
        })
    }
}

/// `.dynsym` mostly repeats `.symtab`, whose aliases are settled by then. Telling so without names
/// keeps both string tables unread.
fn is_repeat(candidate: &Candidate, settled: &[Candidate]) -> bool {
    let found = settled.binary_search_by_key(&candidate.entry.start, |other| other.entry.start);
    candidate.entry.size > 0 && found.is_ok_and(|at| settled[at].rank >= candidate.rank)
}

fn name_rank(name: &[u8]) -> (Reverse<usize>, usize, bool) {
    let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
    let is_wrapper = name.starts_with(b"SyS") || name.starts_with(b"compat_SyS");
    (Reverse(underscores), name.len(), !is_wrapper)
}

/// Most C++ aliases are the variants of one constructor or destructor, which demangle alike.
fn are_twins(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && a.iter().zip(b).filter(|(a, b)| a != b).count() <= 1
}

/// Marks of where code and data alternate, such as `$x` and `$d.1`.
fn is_mapping_symbol(machine: elf::Machine, name: &[u8]) -> bool {
    match machine {
        elf::EM_ARM | elf::EM_AARCH64 => {
            matches!(name, [b'$', b'a' | b'd' | b't' | b'x'] | [b'$', b'a' | b'd' | b't' | b'x', b'.', ..])
        }
        elf::EM_RISCV | elf::EM_LOONGARCH => {
            matches!(name, [b'$', b'd' | b'x', ..] | [b'.', b'L', ..] | [b'L', b'0', ..])
        }
        _ => false,
    }
}
