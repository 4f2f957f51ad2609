//! Go's table of functions, lines and inlined calls (`.gopclntab`), which stripping leaves because the
//! runtime reads it. The runtime's `symtab.go` defines the layouts.

mod header;
mod module;

use fastreport_units::ElfAddr;
use gimli::{EndianSlice, Reader, RunTimeEndian};

use self::header::{Header, Version};
use self::module::Pointers;
use super::Elf;
use crate::bytes::{Slice, until_nul};

/// Which of a function's tables by address gives the inlined call there, and which of its data lists those calls.
const INLINE_INDEX_TABLE: u64 = 2;
const INLINE_TREE_DATA: u64 = 3;
const DEEPEST_INLINING: usize = 256;
/// How many functions must have sound inlined calls before the address that leads to those is believed.
const FUNCTIONS_TO_CHECK: usize = 32;

pub(crate) struct GoTable {
    header: Header,
    pointers: Pointers,
    /// The address that functions' entries count from.
    text: ElfAddr,
    /// The address that functions' data counts from, since Go 1.18. Without it, inlined calls are not known.
    data: Option<ElfAddr>,
}

pub(crate) struct GoFunction {
    pub address: ElfAddr,
    pub size: u64,
    /// A position in [`GoTable::names`].
    pub name: u32,
    /// Where its fields start in the list of functions, after its entry.
    fields: u64,
}

/// A function's fields of 32 bits, by position.
#[derive(Clone, Copy)]
enum Field {
    Name = 0,
    FileTable = 4,
    LineTable = 5,
    TableCount = 6,
    FirstFile = 7,
}

struct InlinedCall {
    name: u32,
    /// The offset in the function of an instruction that has the call's file and line.
    called_at: u64,
}

impl Elf {
    pub fn go_table(&self) -> Option<&GoTable> {
        self.go_table.get_or_init(|| Header::all_in(self).find_map(|header| GoTable::new(self, header))).as_ref()
    }
}

/// A function that was running at an address, and where it had got to.
pub(crate) struct GoFrame<'a> {
    pub function: &'a [u8],
    pub file: Option<&'a [u8]>,
    pub line: Option<u32>,
}

impl GoTable {
    fn new(file: &Elf, header: Header) -> Option<Self> {
        let pointers = Pointers::new(file, header.words);
        let module = module::find(file, &header, &pointers)?;
        let mut table = Self { header, pointers, text: module.text, data: None };
        // Where a linker has moved the parts of a very large program apart, the entries do not give addresses.
        if table.entry(file, table.header.function_count)? != module.end {
            return None;
        }
        for data in module.possible_data {
            table.data = Some(data);
            if table.has_sound_inlined_calls(file) {
                return Some(table);
            }
        }
        Some(Self { data: None, ..table })
    }

    /// The functions' names, each ending in NUL.
    pub fn names(&self) -> &Slice {
        &self.header.names
    }

    pub fn functions(&self, file: &Elf) -> impl Iterator<Item = GoFunction> {
        (0..self.header.function_count).filter_map(|index| self.function(file, index))
    }

    /// The functions at `address`, innermost first.
    pub fn frames(&self, file: &Elf, address: ElfAddr, with_lines: bool) -> Option<Vec<GoFrame<'_>>> {
        let function = self.function_at(file, address)?;
        let frame = |name: u32, offset: u64| {
            let mut frame =
                GoFrame { function: until_nul(&self.header.names[name as usize..]), file: None, line: None };
            if with_lines {
                frame.file = self.source_file(&function, offset);
                frame.line = self.value(self.field(&function, Field::LineTable), offset);
            }
            frame
        };
        let mut offset = address.offset_from(function.address);
        let mut frames = Vec::new();
        while let Some(index) = self.inline_index(&function, offset) {
            if frames.len() == DEEPEST_INLINING {
                return None;
            }
            let call = self.inlined_call(file, &function, index)?;
            frames.push(frame(call.name, offset));
            offset = call.called_at;
        }
        frames.push(frame(function.name, offset));
        Some(frames)
    }

    /// The size of an entry, and of the position after it, in the index of functions.
    fn entry_size(&self) -> u64 {
        if self.header.version == Version::Go116 { self.header.words.size } else { 4 }
    }

    /// The address of function number `index`. After the last comes the end of the code.
    fn entry(&self, file: &Elf, index: u64) -> Option<ElfAddr> {
        let at = index * 2 * self.entry_size();
        if self.header.version == Version::Go116 {
            return self.pointers.at(file, self.header.functions_address.wrapping_add(at));
        }
        Some(self.text.wrapping_add(self.header.words.u32_at(&self.header.functions, at)?.into()))
    }

    fn function(&self, file: &Elf, index: u64) -> Option<GoFunction> {
        let entry_size = self.entry_size();
        let address = self.entry(file, index)?;
        let size = self.entry(file, index + 1)?.0.checked_sub(address.0)?;
        let start = self.header.words.number_at(&self.header.functions, (index * 2 + 1) * entry_size, entry_size)?;
        let mut function =
            GoFunction { address, size, name: 0, fields: u64::from(u32::try_from(start).ok()?) + entry_size };
        function.name = self.field(&function, Field::Name)?;
        self.is_name(function.name).then_some(function)
    }

    fn function_at(&self, file: &Elf, address: ElfAddr) -> Option<GoFunction> {
        let mut range = 0..self.header.function_count;
        while range.end - range.start > 1 {
            let middle = range.start.midpoint(range.end);
            if self.entry(file, middle)? <= address {
                range.start = middle;
            } else {
                range.end = middle;
            }
        }
        let function = self.function(file, range.start)?;
        (address.offset_from(function.address) < function.size).then_some(function)
    }

    fn field(&self, function: &GoFunction, field: Field) -> Option<u32> {
        self.header.words.u32_at(&self.header.functions, function.fields + field as u64 * 4)
    }

    /// Where the list of a function's tables starts. The byte before it is the count of its data.
    fn tables_start(&self, function: &GoFunction) -> u64 {
        function.fields + if self.header.version == Version::Go120 { 40 } else { 36 }
    }

    fn is_name(&self, position: u32) -> bool {
        let names = &self.header.names;
        let position = position as usize;
        names.get(position).is_some_and(|&first| first != 0) && (position == 0 || names[position - 1] == 0)
    }

    fn source_file(&self, function: &GoFunction, offset: u64) -> Option<&[u8]> {
        let in_unit = self.value(self.field(function, Field::FileTable), offset)?;
        let number = u64::from(self.field(function, Field::FirstFile)?) + u64::from(in_unit);
        let position = self.header.words.u32_at(&self.header.unit_files, number * 4)?;
        self.header.file_names.get(position as usize..).map(until_nul)
    }

    /// What a table says of the instruction at `offset` in its function, unless that is negative.
    fn value(&self, table: Option<u32>, offset: u64) -> Option<u32> {
        u32::try_from(self.runs(table).find(|run| offset < run.end)?.value).ok()
    }

    fn runs(&self, table: Option<u32>) -> Runs<'_> {
        let bytes = table.filter(|&start| start != 0).and_then(|start| self.header.tables.get(start as usize..));
        Runs {
            rest: EndianSlice::new(bytes.unwrap_or_default(), RunTimeEndian::Little),
            instruction_size: self.header.instruction_size,
            last: Run { value: -1, end: 0 },
        }
    }

    fn inline_index_table(&self, function: &GoFunction) -> Option<u32> {
        if u64::from(self.field(function, Field::TableCount)?) <= INLINE_INDEX_TABLE {
            return None;
        }
        self.header.words.u32_at(&self.header.functions, self.tables_start(function) + INLINE_INDEX_TABLE * 4)
    }

    /// The number of the innermost inlined call that the instruction at `offset` belongs to.
    fn inline_index(&self, function: &GoFunction, offset: u64) -> Option<u32> {
        self.value(self.inline_index_table(function), offset)
    }

    fn inline_tree_address(&self, file: &Elf, function: &GoFunction) -> Option<ElfAddr> {
        let Header { functions, words, .. } = &self.header;
        let tables = self.tables_start(function);
        if words.number_at(functions, tables - 1, 1)? <= INLINE_TREE_DATA {
            return None;
        }
        let list = tables + u64::from(self.field(function, Field::TableCount)?) * 4;
        if self.header.version == Version::Go116 {
            let list = self.header.functions_address.wrapping_add(list).0.checked_next_multiple_of(words.size)?;
            return self.pointers.at(file, ElfAddr(list).wrapping_add(INLINE_TREE_DATA * words.size));
        }
        Some(self.data?.wrapping_add(words.u32_at(functions, list + INLINE_TREE_DATA * 4)?.into()))
    }

    fn inlined_call(&self, file: &Elf, function: &GoFunction, index: u32) -> Option<InlinedCall> {
        let (size, name_field) = if self.header.version == Version::Go120 { (16, 4) } else { (20, 12) };
        let tree = file.bytes_at(self.inline_tree_address(file, function)?)?;
        let at = u64::from(index) * size + name_field;
        let words = self.header.words;
        let call = InlinedCall { name: words.u32_at(tree, at)?, called_at: words.u32_at(tree, at + 4)?.into() };
        (self.is_name(call.name) && call.called_at < function.size).then_some(call)
    }

    /// Whether the first inlined calls have names, and are made from code that comes before them in their tree.
    fn has_sound_inlined_calls(&self, file: &Elf) -> bool {
        let check_first_call = |function: GoFunction| {
            let index = self.runs(self.inline_index_table(&function)).find_map(|run| u32::try_from(run.value).ok())?;
            let call = self.inlined_call(file, &function, index);
            Some(call.is_some_and(|call| call.name != 0 && self.inline_index(&function, call.called_at) < Some(index)))
        };
        let first_functions = self.functions(file).take(16 * FUNCTIONS_TO_CHECK);
        first_functions.filter_map(check_first_call).take(FUNCTIONS_TO_CHECK).all(|is_sound| is_sound)
    }
}

/// A value that holds up to an offset in a function.
#[derive(Clone, Copy)]
struct Run {
    value: i32,
    end: u64,
}

/// A table by address: pairs of a change of value, zigzag-encoded, and a number of instructions.
struct Runs<'a> {
    rest: EndianSlice<'a, RunTimeEndian>,
    instruction_size: u64,
    last: Run,
}

impl Iterator for Runs<'_> {
    type Item = Run;

    fn next(&mut self) -> Option<Run> {
        let change = self.rest.read_uleb128_u32().ok()?;
        if change == 0 && self.last.end > 0 {
            return None;
        }
        let length = u64::from(self.rest.read_uleb128_u32().ok()?) * self.instruction_size;
        if change == 0 && length == 0 {
            return None;
        }
        let change = (change >> 1).cast_signed() ^ -(change & 1).cast_signed();
        self.last = Run { value: self.last.value.wrapping_add(change), end: self.last.end.checked_add(length)? };
        Some(self.last)
    }
}
