//! Names for PLT stubs, which have no symbols: `name@plt`, after the function that each one calls.
//!
//! On x86 and AArch64 a stub is decoded to find the GOT entry that it jumps through, which holds for
//! every linker's layout. Elsewhere, stub `i` belongs to relocation `i`.

use fastreport_units::{ElfAddr, ObjectAddr};
use foldhash::HashMap;
use object::elf;

use super::{Elf, Relocation, Section};
use crate::table::{Names, SymbolEntry};

/// The position of each IFUNC resolver, by its address.
pub(super) type Ifuncs = HashMap<ElfAddr, ObjectAddr>;

const LONGEST_NAME: usize = 1 << 14;

struct Stub {
    /// From the start of its section.
    at: u64,
    size: u64,
    /// The address of its GOT entry.
    target: ElfAddr,
}

/// Adds the stubs to `entries`, which is and stays sorted.
pub(super) fn add_stubs(file: &Elf, ifuncs: &Ifuncs, entries: &mut Vec<SymbolEntry>, names: &mut Names) {
    let relocations_of = |sections: [&str; 2]| {
        let section = sections.into_iter().find_map(|name| file.section(name))?;
        let symbols = file.sections.get(section.link as usize).and_then(|table| file.symbols_in(table));
        Some((file.relocations(section), symbols))
    };
    let (lazy, lazy_symbols) = relocations_of([".rela.plt", ".rel.plt"]).unwrap_or_default();

    let mut stubs: Vec<(ObjectAddr, Stub)> = Vec::new();
    let mut added = Vec::new();
    for name in [".plt", ".plt.sec", ".plt.got", ".iplt"] {
        let Some(section) = file.section(name).filter(|section| section.is_code()) else { continue };
        let Some(code) = file.contents(section) else { continue };
        let found = match file.machine {
            elf::EM_X86_64 | elf::EM_386 => x86_stubs(file, section, &code),
            elf::EM_AARCH64 => aarch64_stubs(section, &code),
            _ if name == ".plt" => stubs_in_order(file, section, &lazy),
            _ => Vec::new(),
        };
        let header = found.first().map_or(section.size, |stub| stub.at);
        let start = ObjectAddr::in_file(section.offset);
        if name == ".plt" && header > 0 {
            added.extend(names.push(b".plt").map(|name| SymbolEntry::new(start, header, name)));
        }
        stubs.extend(found.into_iter().map(|stub| (start.wrapping_add(stub.at), stub)));
    }

    let mut callees: HashMap<ElfAddr, Option<Vec<u8>>> = stubs.iter().map(|(_, stub)| (stub.target, None)).collect();
    let name_callees = |callees: &mut HashMap<_, _>,
                        relocations: &[Relocation],
                        symbols: Option<super::SymbolSection>| {
        for relocation in relocations {
            let Some(callee @ None) = callees.get_mut(&relocation.address) else { continue };
            let name = if relocation.symbol == 0 {
                let start = ifuncs.get(&ElfAddr(relocation.addend));
                let at = start.and_then(|start| entries.binary_search_by_key(start, |entry| entry.start).ok());
                at.map(|at| names.get(entries[at].name))
            } else {
                symbols.as_ref().and_then(|table| Some(table.name(&table.get(relocation.symbol as usize)?)))
            };
            *callee = name.filter(|name| (1..=LONGEST_NAME).contains(&name.len())).map(|name| [name, b"@plt"].concat());
        }
    };
    name_callees(&mut callees, &lazy, lazy_symbols);
    if callees.values().any(Option::is_none)
        && let Some((eager, symbols)) = relocations_of([".rela.dyn", ".rel.dyn"])
    {
        name_callees(&mut callees, &eager, symbols);
    }

    for (start, stub) in stubs {
        let name = match callees.get(&stub.target) {
            Some(Some(name)) => names.push(name),
            _ => names.push(format!("offset_{start:#x}@plt").as_bytes()),
        };
        added.extend(name.map(|name| SymbolEntry::new(start, stub.size, name)));
    }
    entries.extend(added);
    entries.sort_by_key(|entry| entry.start);
}

fn x86_stubs(file: &Elf, section: &Section, code: &[u8]) -> Vec<Stub> {
    let is_endbr = |code: &[u8]| matches!(code, [0xf3, 0x0f, 0x1e, 0xfa | 0xfb, ..]);
    let got = file.section(".got.plt").or_else(|| file.section(".got")).map_or(0, |got| got.address.0);
    // A stub of 8 bytes is a jump and two bytes of padding.
    let is_short = section.entry_size == 8 || matches!(code, [0xff, 0x25 | 0xa3, _, _, _, _, 0x66, 0x90, ..]);
    let size = if is_short { 8 } else { 16 };
    let decode = |(index, stub): (usize, &[u8])| {
        let mut rest = if is_endbr(stub) { &stub[4..] } else { stub };
        // mold loads the stub's number first, and MPX prefixes the jump.
        if let [0x41, 0xbb, _, _, _, _, after @ ..] | [0xb9, _, _, _, _, after @ ..] | [0xf2, after @ ..] = rest {
            rest = after;
        }
        let [0xff, mode @ (0x25 | 0xa3), operand @ ..] = rest else { return None };
        let displacement = i32::from_le_bytes(*operand.first_chunk()?);
        let at = (index * size) as u64;
        let base = match (file.machine, mode) {
            (elf::EM_X86_64, _) => section.address.0.wrapping_add(at + (stub.len() - rest.len() + 6) as u64),
            (_, 0xa3) => got,
            _ => 0,
        };
        let target = base.wrapping_add_signed(displacement.into());
        Some(Stub { at, size: size as u64, target: ElfAddr(if file.is_64 { target } else { target & 0xffff_ffff }) })
    };
    code.chunks_exact(size).enumerate().filter_map(decode).collect()
}

/// A stub is `[bti c;] adrp x16, PAGE; ldr x17, [x16, OFFSET]; ...`, in 16 or 24 bytes.
fn aarch64_stubs(section: &Section, code: &[u8]) -> Vec<Stub> {
    const BTI_C: u32 = 0xd503_245f;
    const HEADER_PUSH: u32 = 0xa9bf_7bf0;
    let words: Vec<u32> = code.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    let mut stubs: Vec<Stub> = Vec::new();
    for (index, &[adrp, ldr]) in words.array_windows().enumerate() {
        let before = index.checked_sub(1).map(|before| words[before]);
        if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 || before == Some(HEADER_PUSH) {
            continue;
        }
        let here = index as u64 * 4;
        let pages = ((adrp >> 5 & 0x7ffff) << 2 | adrp >> 29 & 3) << 11;
        let page =
            (section.address.0.wrapping_add(here) & !0xfff).wrapping_add_signed(i64::from(pages.cast_signed()) << 1);
        let at = if before == Some(BTI_C) { here - 4 } else { here };
        let mut size = 16;
        if let Some(previous) = stubs.last_mut() {
            size = (at - previous.at).min(24);
            previous.size = size;
        }
        let target = ElfAddr(page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8));
        stubs.push(Stub { at, size: size.min(section.size - at), target });
    }
    stubs
}

fn stubs_in_order(file: &Elf, section: &Section, relocations: &[Relocation]) -> Vec<Stub> {
    let (header, size) = match file.machine {
        // GNU ld packs Arm stubs; lld pads them.
        elf::EM_ARM if section.size == 32 + 16 * relocations.len() as u64 => (32, 16),
        elf::EM_ARM => (20, 12),
        elf::EM_RISCV | elf::EM_LOONGARCH => (32, 16),
        elf::EM_SPARC => (48, 12),
        elf::EM_SPARCV9 => (128, 32),
        _ if (1..=64).contains(&section.entry_size) => (section.entry_size, section.entry_size),
        _ => return Vec::new(),
    };
    let stubs = relocations.iter().zip(0..).map(|(relocation, index)| Stub {
        at: header + index * size,
        size,
        target: relocation.address,
    });
    stubs.take_while(|stub| stub.at + size <= section.size).collect()
}
