//! The kernel's symbol list: lines of `ADDRESS TYPE name`, with `[module]` after a module's.

use std::io::{self, BufRead};
use std::sync::Arc;

use fastreport_units::{ObjectAddr, RuntimeAddr};
use foldhash::HashMap;

use crate::bytes::{for_each_line, hex_field};
use crate::table::{Names, SymbolEntry, SymbolTable};

const PAGE: u64 = 4096;
/// Every worker waits for the list, and growing to this size would take a fifth of that time.
const USUAL_SYMBOLS: usize = 130_000;
const USUAL_NAME_BYTES: usize = 30 * USUAL_SYMBOLS;
/// A list gets that room once it has so many, as `ulimit -d` counts it whether it is used or not.
const FEW_SYMBOLS: usize = 1000;

/// The symbols that perf records the address of. Aliases can hide them from the table.
const REFERENCES: [&[u8]; 3] = [b"_text", b"_stext", b"stext"];

pub(crate) struct Kallsyms {
    pub kernel: SymbolTable,
    /// The list has symbols, but the reader was not allowed to see their addresses.
    pub hidden: bool,
    references: [Option<RuntimeAddr>; REFERENCES.len()],
    modules: HashMap<Vec<u8>, Module>,
}

pub(crate) struct Module {
    pub table: SymbolTable,
    /// The page of its first function, which is usually where it was loaded.
    pub base: Option<RuntimeAddr>,
}

pub(crate) fn page_of(address: RuntimeAddr) -> RuntimeAddr {
    RuntimeAddr(address.0 & !(PAGE - 1))
}

struct Line<'a> {
    address: RuntimeAddr,
    kind: u8,
    name: &'a [u8],
    module: &'a [u8],
}

impl<'a> Line<'a> {
    fn parse(text: &'a [u8]) -> Option<Self> {
        let (address, [kind, b' ' | b'\t', rest @ ..]) = hex_field(text.trim_ascii())? else {
            return None;
        };
        let rest = rest.trim_ascii_start();
        let (name, module) = match memchr::memrchr(b'[', rest) {
            Some(at) if at > 0 && rest[at - 1].is_ascii_whitespace() => rest.split_at(at),
            _ => (rest, &[][..]),
        };
        Some(Self {
            address: RuntimeAddr(address),
            kind: kind.to_ascii_uppercase(),
            name: name.trim_ascii_end(),
            module,
        })
    }

    fn is_symbol(&self) -> bool {
        matches!(self.kind, b'T' | b'W' | b'D' | b'B')
            && !matches!(self.name, [b'$', ..] | [b'.', b'L', ..] | [b'L', b'0', ..])
    }
}

impl Kallsyms {
    pub fn parse(text: impl BufRead) -> io::Result<Self> {
        let mut names = Names::default();
        let mut references = [None; REFERENCES.len()];
        // Until the ends are known, an entry's size holds its owner: 0, or a module's number.
        let mut entries = Vec::new();
        let mut owners: HashMap<Vec<u8>, (u32, Option<RuntimeAddr>)> = HashMap::default();
        for_each_line(text, |line| {
            let Some(line) = Line::parse(line) else { return };
            if line.module.is_empty()
                && let Some(which) = REFERENCES.iter().position(|&name| name == line.name)
            {
                references[which].get_or_insert(line.address);
            }
            if !line.is_symbol() {
                return;
            }
            let mut owner = 0;
            if !line.module.is_empty() {
                let next = owners.len() as u32 + 1;
                let (number, base) = owners.entry(line.module.to_vec()).or_insert((next, None));
                if matches!(line.kind, b'T' | b'W') {
                    let page = page_of(line.address);
                    *base = Some(base.unwrap_or(page).min(page));
                }
                owner = *number;
            }
            if entries.len() == FEW_SYMBOLS {
                entries.reserve(USUAL_SYMBOLS);
                names.reserve(USUAL_NAME_BYTES);
            }
            let start = ObjectAddr::absolute(line.address);
            entries.extend(names.push(line.name).map(|name| SymbolEntry { start, size: owner, name }));
        })?;

        let hidden = !entries.is_empty() && entries.iter().all(|entry| entry.start == ObjectAddr(0));
        let names = names.freeze();
        let mut lists = split_by_owner(entries, owners.len());
        let mut table = |owner: u32| SymbolTable::new(std::mem::take(&mut lists[owner as usize]), Arc::clone(&names));
        let kernel = table(0);
        let modules =
            owners.into_iter().map(|(name, (owner, base))| (name, Module { table: table(owner), base })).collect();
        Ok(Self { kernel, hidden, references, modules })
    }

    pub fn module(&self, name: &[u8]) -> Option<&Module> {
        self.modules.get(name)
    }

    pub fn address_of(&self, name: &[u8]) -> Option<ObjectAddr> {
        match REFERENCES.iter().position(|&reference| reference == name) {
            Some(which) => self.references[which].map(ObjectAddr::absolute),
            None => (0..self.kernel.len() as u32)
                .map(|index| self.kernel.get(index))
                .find(|symbol| symbol.name == name)
                .map(|symbol| symbol.start),
        }
    }
}

/// Keeps the last listed of each set of aliases, as perf does, and ends it at the next symbol.
/// The last before another owner's symbols gets a page or two.
fn split_by_owner(mut entries: Vec<SymbolEntry>, modules: usize) -> Vec<Vec<SymbolEntry>> {
    // Names are stored in the order of the list.
    entries.sort_unstable_by_key(|entry| (entry.start, entry.name));
    let mut lists = vec![Vec::new(); modules + 1];
    let mut kept = 0;
    for at in 0..entries.len() {
        let SymbolEntry { start, size: owner, name } = entries[at];
        let end = match entries.get(at + 1) {
            Some(next) if next.start == start => continue,
            Some(next) if next.size == owner => next.start,
            _ => SymbolEntry::guessed_end(start),
        };
        let entry = SymbolEntry::new(start, end.0.saturating_sub(start.0), name);
        if owner == 0 {
            entries[kept] = entry;
            kept += 1;
        } else {
            lists[owner as usize].push(entry);
        }
    }
    entries.truncate(kept);
    lists[0] = entries;
    lists
}
