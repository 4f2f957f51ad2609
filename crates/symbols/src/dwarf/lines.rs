//! A unit's line table.

use std::ops::Range;

use gimli::{LineProgramHeader, UnitRef};

use super::{Code, RangeMap, Reader};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FileLine {
    /// An index into the unit's files.
    pub file: u32,
    pub line: u32,
}

struct Row {
    /// From the start of its sequence.
    offset: u32,
    location: FileLine,
}

struct Sequence {
    addresses: Range<u64>,
    rows: Range<usize>,
}

#[derive(Default)]
pub(super) struct Lines<'a> {
    rows: Vec<Row>,
    sequences: Vec<Sequence>,
    by_address: RangeMap,
    /// The unit's header with the files that its program went on to define, if it defined any.
    grown_header: Option<Box<LineProgramHeader<Reader<'a>>>>,
}

impl<'a> Lines<'a> {
    pub fn read(unit: UnitRef<Reader<'a>>, code: &Code) -> Self {
        let Some(mut program) = unit.line_program.clone().map(|program| program.rows()) else { return Self::default() };
        let mut rows = Vec::<Row>::new();
        let mut sequences = Vec::new();
        let mut ranges = Vec::new();
        let declared_files = program.header().file_names().len();
        let mut open: Option<(u64, usize)> = None;
        while let Ok(Some((_, row))) = program.next_row() {
            let (start, first) = *open.get_or_insert((row.address(), rows.len()));
            if row.end_sequence() {
                open = None;
                match code.range(start, row.address()) {
                    Some(range) => {
                        ranges.push((range.clone(), sequences.len()));
                        sequences.push(Sequence { addresses: range, rows: first..rows.len() });
                    }
                    None => rows.truncate(first),
                }
                continue;
            }
            let Ok(offset) = u32::try_from(row.address().wrapping_sub(start)) else { continue };
            let location =
                FileLine { file: row.file_index() as u32, line: row.line().map_or(0, |line| line.get() as u32) };
            // Of the rows of one address, the last one counts.
            if rows[first..].last().is_some_and(|last| last.offset == offset) {
                rows.pop();
            }
            if rows[first..].last().is_none_or(|last| last.location != location) {
                rows.push(Row { offset, location });
            }
        }
        rows.shrink_to_fit();
        ranges.reverse();
        let grown_header =
            (program.header().file_names().len() > declared_files).then(|| Box::new(program.header().clone()));
        Self { rows, sequences, by_address: RangeMap::new(&ranges), grown_header }
    }

    pub fn into_ranges(self) -> impl Iterator<Item = Range<u64>> {
        self.sequences.into_iter().map(|sequence| sequence.addresses)
    }

    pub fn find(&self, address: u64) -> Option<FileLine> {
        let sequence = &self.sequences[self.by_address.find(address)?];
        let rows = &self.rows[sequence.rows.clone()];
        let begun = rows.partition_point(|row| u64::from(row.offset) <= address - sequence.addresses.start);
        Some(rows[begun.checked_sub(1)?].location)
    }

    /// The full path of one of a unit's files.
    pub fn path(&self, unit: UnitRef<Reader<'a>>, file: u32) -> Option<Vec<u8>> {
        let header = self.grown_header.as_deref().unwrap_or(unit.line_program.as_ref()?.header());
        if file == 0 && header.version() < 5 {
            return None;
        }
        let entry = header.file(file.into())?;
        // Folder 0 is the one that the compiler ran in.
        let is_in_build_folder = entry.directory_index() == 0 && unit.comp_dir.is_some();
        let folder = if is_in_build_folder { None } else { entry.directory(header) };
        let name = unit.attr_string(entry.path_name()).ok()?;
        let mut path = Vec::new();
        for part in
            [unit.comp_dir, folder.and_then(|folder| unit.attr_string(folder).ok()), Some(name)].into_iter().flatten()
        {
            if part.starts_with(b"/") {
                path.clear();
            } else if path.last().is_some_and(|&last| last != b'/') {
                path.push(b'/');
            }
            path.extend_from_slice(&part);
        }
        Some(path)
    }
}
