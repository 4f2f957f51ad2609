//! Writes small ELF files of any class and byte order.

use fastreport_symbols::BuildId;

pub const LOCAL_FUNCTION: u8 = 0x02;
pub const FUNCTION: u8 = 0x12;
pub const WEAK_FUNCTION: u8 = 0x22;
pub const LABEL: u8 = 0x10;
pub const THREAD_LOCAL: u8 = 0x16;

/// The file offset and size of `.text`, whose byte `n` is `n % 251`.
pub const TEXT: u64 = 0x1000;
pub const TEXT_SIZE: u64 = 0x1000;

#[derive(Clone)]
pub struct ElfFile {
    pub is_64: bool,
    pub big_endian: bool,
    pub machine: u16,
    pub kind: u16,
    /// The address of `.text`.
    pub address: u64,
    pub build_id: Option<BuildId>,
    /// Name, offset in `.text`, size, and binding with type.
    pub symbols: Vec<(&'static str, u64, u64, u8)>,
}

struct Writer<'a> {
    file: &'a ElfFile,
    bytes: Vec<u8>,
}

impl Writer<'_> {
    /// Writes (value, size in bytes) pairs. Size 0 is that of an address.
    fn put(&mut self, fields: &[(u64, usize)]) {
        for &(value, size) in fields {
            let size = if size > 0 { size } else { 4 << usize::from(self.file.is_64) };
            let mut field = value.to_le_bytes()[..size].to_vec();
            if self.file.big_endian {
                field.reverse();
            }
            self.bytes.extend(field);
        }
    }

    fn align(&mut self) -> u64 {
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        self.bytes.len() as u64
    }
}

impl ElfFile {
    /// A library with one function, which fills `.text`.
    pub fn with(function: &'static str, build_id: Option<BuildId>) -> Self {
        let symbols = vec![(function, 0, TEXT_SIZE, FUNCTION)];
        Self { is_64: true, big_endian: false, machine: 62, kind: 3, address: 0x40_5000, build_id, symbols }
    }

    pub fn bytes(&self) -> Vec<u8> {
        let [header_size, segment_size, section_size, symbol_size] =
            if self.is_64 { [64, 56, 64, 24] } else { [52, 32, 40, 16] };
        let mut out = Writer { file: self, bytes: vec![0; TEXT as usize] };
        out.bytes.extend((0..TEXT_SIZE).map(|at| (at % 251) as u8));

        let note = out.align();
        if let Some(id) = self.build_id {
            out.put(&[(4, 4), (id.as_bytes().len() as u64, 4), (3, 4)]);
            out.bytes.extend([b"GNU\0", id.as_bytes()].concat());
        }
        let note_size = out.bytes.len() as u64 - note;

        let mut names = b"\0.text\0.note\0.symtab\0.strtab\0".to_vec();
        let symbols = out.align();
        out.bytes.extend(vec![0; symbol_size as usize]);
        for &(name, offset, size, info) in &self.symbols {
            let (place, kind) = ([(self.address + offset, 0), (size, 0)], [(info.into(), 1), (0, 1), (1, 2)]);
            out.put(&[(names.len() as u64, 4)]);
            out.put(&if self.is_64 { [&kind[..], &place] } else { [&place[..], &kind] }.concat());
            names.extend(name.bytes().chain([0]));
        }
        let strings = out.bytes.len() as u64;
        out.bytes.extend(&names);

        let sections = out.align();
        for [name, kind, flags, address, offset, size, link] in [
            [0; 7],
            [1, 1, 6, self.address, TEXT, TEXT_SIZE, 0],
            [7, 7, 0, 0, note, note_size, 0],
            [13, 2, 0, 0, symbols, strings - symbols, 4],
            [21, 3, 0, 0, strings, names.len() as u64, 0],
        ] {
            out.put(&[
                (name, 4),
                (kind, 4),
                (flags, 0),
                (address, 0),
                (offset, 0),
                (size, 0),
                (link, 4),
                (0, 4),
                (4, 0),
                (0, 0),
            ]);
        }

        let mut head = Writer { file: self, bytes: b"\x7fELF".to_vec() };
        head.put(&[(1 + u64::from(self.is_64), 1), (1 + u64::from(self.big_endian), 1), (1, 1), (0, 1), (0, 8)]);
        head.put(&[
            (self.kind.into(), 2),
            (self.machine.into(), 2),
            (1, 4),
            (0, 0),
            (header_size, 0),
            (sections, 0),
            (0, 4),
        ]);
        head.put(&[(header_size, 2), (segment_size, 2), (1, 2), (section_size, 2), (5, 2), (4, 2)]);
        let (place, flags) = ([(TEXT, 0), (self.address, 0), (0, 0), (TEXT_SIZE, 0), (TEXT_SIZE, 0)], [(5, 4)]);
        head.put(&[(1, 4)]);
        head.put(&if self.is_64 { [&flags[..], &place] } else { [&place[..], &flags] }.concat());
        head.put(&[(0x1000, 0)]);
        out.bytes[..head.bytes.len()].copy_from_slice(&head.bytes);
        out.bytes
    }
}
