//! `perf-PID.map`: lines of `START SIZE name` that a JIT appends as it compiles.

use std::io::{self, BufRead};

use crate::SymbolTable;
use crate::bytes::{for_each_line, hex_field};
use crate::table::{Entry, Names};

/// Skips what is not such a line. Where lines overlap, the later one wins.
pub(crate) fn parse(text: impl BufRead) -> io::Result<SymbolTable> {
    let mut entries = Vec::new();
    let mut names = Names::default();
    for_each_line(text, |line| {
        if let Some((start, rest)) = hex_field(line.trim_ascii_start())
            && let Some((size, name)) = hex_field(rest)
            && name.first().is_some_and(|&byte| byte != 0)
            && let Some(name) = names.push(name)
        {
            // perf lets an empty symbol match its own address.
            entries.push(Entry::new(start, size.max(1), name));
        }
    })?;
    Ok(SymbolTable::new(entries, names.freeze()))
}
