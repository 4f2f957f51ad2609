//! Tiny shared objects with symbol tables, for made-up recordings to map.

use std::fs;
use std::path::Path;

use crate::records::Bytes;

/// The address and the file offset of the code.
pub const TEXT: u64 = 0x1000;
/// The size of each function of [`write_object`].
pub const FUNCTION: u64 = 0x400;
pub const X86_64: u16 = 62;
pub const AARCH64: u16 = 183;

/// A shared object whose functions are given as (name, offset in `code`, size).
pub fn shared_object(machine: u16, code: &[u8], functions: &[(String, u64, u64)]) -> Vec<u8> {
    let words = |words: &[u64]| Bytes::default().u64s(words).bytes.clone();
    let mut symbols = vec![0; 24];
    let mut names = b"\0.text\0.symtab\0.strtab\0".to_vec();
    let size = code.len() as u64;
    for (name, start, size) in functions {
        symbols.extend(words(&[names.len() as u64 | 0x12 << 32 | 1 << 48, TEXT + start, *size]));
        names.extend(name.bytes().chain([0]));
    }
    let symbols_at = (TEXT + size).next_multiple_of(8);
    let names_at = symbols_at + symbols.len() as u64;
    let sections_at = (names_at + names.len() as u64).next_multiple_of(8);
    let mut file = Bytes::default();
    file.raw(b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0").u16(3).u16(machine).u32s(&[1]);
    file.u64s(&[TEXT, 64, sections_at, 64 << 32 | 56 << 48, 1 | 64 << 16 | 4 << 32 | 3 << 48]);
    file.u64s(&[1 | 5 << 32, TEXT, TEXT, TEXT, size, size, 0x1000]);
    let sections = [
        [0; 8],
        [1 | 1 << 32, 6, TEXT, TEXT, size, 0, 4, 0],
        [7 | 2 << 32, 0, 0, symbols_at, symbols.len() as u64, 3 | 1 << 32, 8, 24],
        [15 | 3 << 32, 0, 0, names_at, names.len() as u64, 0, 1, 0],
    ];
    for (at, part) in
        [(TEXT, code.to_vec()), (symbols_at, symbols), (names_at, names), (sections_at, words(sections.as_flattened()))]
    {
        file.bytes.resize(at as usize, 0);
        file.raw(&part);
    }
    file.bytes
}

/// The name that [`write_object`] gives function `number` of `path`: `/lib/libm.so` has `libm_0`, `libm_1`, ...
pub fn function_name(path: &str, number: u64) -> String {
    let base = path.rsplit('/').next().unwrap_or(path);
    format!("{}_{number}", base.trim_end_matches(".so").replace('-', "_"))
}

/// Writes an x86-64 object with so many functions to `path` under `symfs`.
pub fn write_object(symfs: &Path, path: &str, functions: u64) {
    let list: Vec<_> =
        (0..functions).map(|number| (function_name(path, number), number * FUNCTION, FUNCTION)).collect();
    let file = symfs.join(path.trim_start_matches('/'));
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, shared_object(X86_64, &vec![0x90; (functions * FUNCTION) as usize], &list)).unwrap();
}
