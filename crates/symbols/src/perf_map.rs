//! `perf-PID.map`: lines of `START SIZE name` that a JIT appends as it compiles.

use std::io::{self, BufRead};

use fastreport_units::ObjectAddr;

use crate::bytes::{for_each_line, hex_field};
use crate::table::{Names, SymbolEntry, SymbolTable};

#[derive(Clone, Default)]
pub(crate) struct PerfMap {
    pub table: SymbolTable,
    /// It lists the code of one moment, as a JVM's does, and not all that there ever was.
    pub is_snapshot: bool,
}

/// Skips what is not such a line. Where lines overlap, the later one wins.
pub(crate) fn parse(text: impl BufRead) -> io::Result<PerfMap> {
    let mut entries = Vec::new();
    let mut names = Names::default();
    let mut is_snapshot = true;
    for_each_line(text, |line| {
        if let Some((start, rest)) = hex_field(line.trim_ascii_start())
            && let Some((size, name)) = hex_field(rest)
            && name.first().is_some_and(|&byte| byte != 0)
            && let Some(name) = names.push(name)
        {
            is_snapshot &= is_from_hotspot(line);
            // perf lets an empty symbol match its own address.
            entries.push(SymbolEntry::new(ObjectAddr(start), size.max(1), name));
        }
    })?;
    Ok(PerfMap { table: SymbolTable::new(entries, names.freeze()), is_snapshot })
}

/// HotSpot alone writes both numbers with `0x` and 16 digits.
fn is_from_hotspot(line: &[u8]) -> bool {
    line.starts_with(b"0x") && line.get(18..21) == Some(b" 0x") && line.get(37) == Some(&b' ')
}
