//! Source lines and inlined calls, from DWARF.
//!
//! Only `.debug_aranges` is read at first. A unit's lines and functions are read when an address
//! first falls in it, and a function's inlined calls when one first falls in that. Each step is
//! kept in a `OnceLock`, so threads share the work and wait only for the part that they need.
//! (addr2line's context cannot be shared between threads, and reads every unit's header up front.)
//!
//! Within this module, as in gimli, an address is a bare number, and always an ELF address.

mod checksum;
mod functions;
mod lines;
mod split;
mod units;

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;

use fastreport_units::ElfAddr;
use gimli::{Dwarf, DwarfPackage, EndianSlice, RunTimeEndian, SectionId};

use self::functions::{Functions, Home};
use self::lines::{FileLine, Lines};
use self::split::SplitName;
use self::units::{Unit, Units};
use crate::bytes::Slice;
use crate::elf::Elf;
use crate::spans::Spans;

type Reader<'a> = EndianSlice<'a, RunTimeEndian>;

/// Resident pages are given back after this many bytes of units have been read.
const RELEASE_EVERY: usize = 2 << 20;

/// A function that was running at an address, and the line that it had reached.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceFrame {
    /// The linkage name if there is one, else the plain name. Not demangled.
    pub function: Option<Vec<u8>>,
    pub file: Option<Vec<u8>>,
    /// 0 if unknown.
    pub line: u32,
}

/// Finds the files of split DWARF. Their ids are checked here.
pub(crate) trait SplitFiles {
    fn packages(&self) -> Vec<Arc<Elf>>;
    fn objects(&self, build_folder: &Path, name: &Path) -> Vec<Arc<Elf>>;
}

self_cell::self_cell!(
    struct Cell {
        owner: Sections,
        #[not_covariant]
        dependent: Index,
    }
);

/// The DWARF of one binary.
pub(crate) struct DebugInfo(Cell);

impl DebugInfo {
    pub fn new(file: Arc<Elf>, supplement: Option<Arc<Elf>>) -> Option<Self> {
        let cell = Cell::try_new(Sections::default(), |sections| Index::new(sections, &file, supplement.as_deref()));
        file.bytes.release();
        cell.ok().map(Self)
    }

    /// Where the compiler put the other half of each split unit.
    pub fn split_names(&self) -> Vec<SplitName> {
        self.0.with_dependent(|_, index| index.main.read_each().filter_map(|unit| index.split_name(&unit)).collect())
    }

    /// For each of [`Self::frames`], the line that its function is declared on, or zero.
    pub fn start_lines(&self, address: ElfAddr, split: &dyn SplitFiles) -> Vec<u32> {
        self.0.with_dependent(|_, index| index.start_lines(address.0, split).unwrap_or_default())
    }

    /// The frames at a link-time address, innermost first. Unless `with_lines`, no line table is read.
    pub fn frames(&self, address: ElfAddr, with_lines: bool, split: &dyn SplitFiles) -> Vec<SourceFrame> {
        self.0.with_dependent(|_, index| index.frames(address.0, with_lines, split).unwrap_or_default())
    }
}

/// Keeps alive the sections that readers borrow from.
#[derive(Default)]
struct Sections(boxcar::Vec<Slice>);

impl Sections {
    /// Workers wait for this, so the largest section is expanded beside the others.
    fn read_all(&self, file: &Elf) -> gimli::Result<Dwarf<Reader<'_>>> {
        let read_units = || self.read(file, SectionId::DebugInfo, false);
        thread::scope(|scope| {
            let spawn = || thread::Builder::new().spawn_scoped(scope, read_units).ok();
            let units = if file.is_compressed(".debug_info") { spawn() } else { None };
            let mut dwarf = Dwarf::load(|id| match id {
                SectionId::DebugInfo => Ok(Reader::new(&[], file.dwarf_endian())),
                _ => self.read(file, id, false),
            })?;
            dwarf.debug_info = units.and_then(|thread| thread.join().ok()).unwrap_or_else(read_units)?.into();
            Ok(dwarf)
        })
    }

    /// Empty for the sections that lines and names do not need, so that those are never expanded.
    fn read(&self, file: &Elf, id: SectionId, is_split: bool) -> gimli::Result<Reader<'_>> {
        use SectionId::*;
        let is_needed = matches!(
            id,
            DebugAbbrev
                | DebugAddr
                | DebugAranges
                | DebugCuIndex
                | DebugInfo
                | DebugLine
                | DebugLineStr
                | DebugRanges
                | DebugRngLists
                | DebugStr
                | DebugStrOffsets
        );
        // A package's index must find all that it points to.
        let name = if is_split { id.dwo_name() } else { is_needed.then(|| id.name()) };
        let bytes = name.and_then(|name| file.debug_section(name));
        Ok(Reader::new(bytes.map_or(&[], |bytes| &self.0[self.0.push(bytes)]), file.dwarf_endian()))
    }
}

/// Where a file has code. Linkers leave the DWARF of discarded functions in place, with an address
/// such as 0, where it would hide real code.
struct Code(Spans);

impl Code {
    fn range(&self, start: u64, end: u64) -> Option<Range<u64>> {
        (start < end && self.0.find(start).is_some()).then_some(start..end)
    }
}

/// Numbers by address. Where ranges overlap, the later one wins.
#[derive(Default)]
struct RangeMap {
    spans: Spans,
    values: Vec<u32>,
}

impl RangeMap {
    fn new(ranges: &[(Range<u64>, usize)]) -> Self {
        Self {
            spans: Spans::new(ranges, |(range, _)| range.clone()),
            values: ranges.iter().map(|&(_, value)| value as u32).collect(),
        }
    }

    fn find(&self, address: u64) -> Option<usize> {
        Some(self.values[self.spans.find(address)? as usize] as usize)
    }
}

struct Index<'a> {
    sections: &'a Sections,
    file: Slice,
    supplement_file: Option<Slice>,
    code: Code,
    main: Units<'a>,
    supplement: Option<Units<'a>>,
    /// The units that `.debug_aranges` lists, and the rest, which must be read to be placed.
    listed: RangeMap,
    unlisted: OnceLock<RangeMap>,
    packages: OnceLock<Vec<(DwarfPackage<Reader<'a>>, Slice)>>,
    read_since_release: AtomicUsize,
}

impl<'a> Index<'a> {
    fn new(sections: &'a Sections, file: &Elf, supplement: Option<&Elf>) -> gimli::Result<Self> {
        let mut dwarf = sections.read_all(file)?;
        if let Some(supplement) = supplement {
            dwarf.load_sup(|id| sections.read(supplement, id, false))?;
        }
        let code: Vec<_> = file.sections.iter().filter(|section| section.is_code()).collect();
        let code = Code(Spans::new(&code, |section| section.address.0..section.address.saturating_add(section.size).0));
        let supplement_file = supplement.map(|file| file.bytes.clone());
        let supplement = dwarf.sup.clone().map(|dwarf| Units::new(dwarf, || ()));
        let main = Units::new(Arc::new(dwarf), || file.bytes.release());
        Ok(Self {
            sections,
            file: file.bytes.clone(),
            supplement_file,
            listed: main.listed(&code),
            code,
            main,
            supplement,
            unlisted: OnceLock::new(),
            packages: OnceLock::new(),
            read_since_release: AtomicUsize::new(0),
        })
    }

    fn unit_at(&self, address: u64) -> Option<&Unit<'a>> {
        let unlisted = || self.unlisted.get_or_init(|| self.main.unlisted(&self.code, |size| self.count_read(size)));
        self.main.get(self.listed.find(address).or_else(|| unlisted().find(address))?)
    }

    fn functions_of<'u>(&self, unit: &'u Unit<'a>, home: Home<'_, 'a>) -> &'u Functions<'a> {
        unit.functions.get_or_init(|| {
            let functions = Functions::read(home.unit, &self.code);
            self.count_read(home.unit.header.length_including_self());
            functions
        })
    }

    fn start_lines(&self, address: u64, split: &dyn SplitFiles) -> Option<Vec<u32>> {
        let unit = self.unit_at(address)?;
        let home = self.home_of(unit, split);
        let scopes = self.functions_of(unit, home).scopes_at(address, home.unit, &self.code);
        Some(scopes.map(|scope| scope.start_line(home, self).unwrap_or(0)).collect())
    }

    fn frames(&self, address: u64, with_lines: bool, split: &dyn SplitFiles) -> Option<Vec<SourceFrame>> {
        let unit = self.unit_at(address)?;
        let plain = unit.plain.unit_ref(&self.main.dwarf);
        let lines = with_lines.then(|| unit.lines.get_or_init(|| Lines::read(plain, &self.code)));
        let location = lines.and_then(|lines| lines.find(address));

        let home = self.home_of(unit, split);
        let functions = self.functions_of(unit, home);
        let frame = |function: Option<&[u8]>, location: Option<FileLine>| SourceFrame {
            function: function.map(<[u8]>::to_vec),
            file: location.and_then(|location| lines?.path(plain, location.file)),
            line: location.map_or(0, |location| location.line),
        };
        let mut frames = Vec::new();
        let mut next_location = location;
        for scope in functions.scopes_at(address, home.unit, &self.code) {
            frames.push(frame(scope.name(home, self), next_location));
            next_location = if with_lines { scope.called_at } else { None };
        }
        if frames.is_empty() {
            frames.push(frame(None, Some(location?)));
        }
        let split_file = unit.split.get().and_then(|half| Some(&half.as_ref()?.file));
        let mut files = [&self.file].into_iter().chain(&self.supplement_file).chain(split_file);
        files.all(Slice::is_intact).then_some(frames)
    }

    /// Where a unit's functions are described: in its split half, if it has one that can be found.
    fn home_of<'u>(&'u self, unit: &'u Unit<'a>, split: &dyn SplitFiles) -> Home<'u, 'a> {
        match unit.split.get_or_init(|| self.split_half(&unit.plain, split).map(Box::new)) {
            Some(half) => Home { unit: half.unit.unit_ref(&half.dwarf), file: None },
            None => Home { unit: unit.plain.unit_ref(&self.main.dwarf), file: Some(&self.main) },
        }
    }

    fn count_read(&self, bytes: usize) {
        if self.read_since_release.fetch_add(bytes, Ordering::Relaxed) + bytes > RELEASE_EVERY {
            self.read_since_release.store(0, Ordering::Relaxed);
            self.file.release();
        }
    }
}
