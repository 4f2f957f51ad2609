//! What several fuzz targets share. This crate is internal to fastreport and has no stable API.

use std::io::Write;

use fastreport_symbols::SymbolTable;
use tempfile::NamedTempFile;

/// A file that holds `bytes`, and is removed when dropped.
pub fn file_of(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

/// Looks up the addresses around each symbol. None may get a symbol that starts after it.
pub fn probe(table: &SymbolTable) {
    for index in 0..table.len() as u32 {
        let start = table.get(index).start;
        for address in [start.saturating_sub(1), start, start.wrapping_add(1)] {
            if let Some(found) = table.find(address) {
                assert!(table.get(found).start <= address);
            }
        }
    }
}
