//! A unit's functions, and the calls that were inlined into each.

use std::iter;
use std::ops::Range;
use std::sync::OnceLock;

use gimli::{Abbreviation, AttributeValue, EntriesRaw, UnitOffset, UnitRef};

use super::lines::FileLine;
use super::units::Units;
use super::{Code, Index, RangeMap, Reader};

/// How many references are followed in search of a name. Damaged ones can form a loop.
const LONGEST_CHAIN: usize = 16;
/// How many ranges of one entry are read. Damaged entries could all share one endless list.
const MOST_RANGES: usize = 1 << 14;

/// A unit, and the file that its references to other units lead into.
#[derive(Clone, Copy)]
pub(super) struct Home<'u, 'a> {
    pub unit: UnitRef<'u, Reader<'a>>,
    pub file: Option<&'u Units<'a>>,
}

/// A function, or one inlined call.
pub(super) struct Scope<'a> {
    entry: UnitOffset,
    /// The scope that it was inlined into, which comes earlier in the list.
    caller: Option<u32>,
    pub called_at: Option<FileLine>,
    name: OnceLock<Option<&'a [u8]>>,
}

/// The scopes of one function. The first is the function itself.
struct Body<'a> {
    scopes: Vec<Scope<'a>>,
    innermost: RangeMap,
}

pub(super) struct Functions<'a> {
    functions: Vec<(UnitOffset, OnceLock<Box<Body<'a>>>)>,
    by_address: RangeMap,
}

impl<'a> Functions<'a> {
    /// Keeps what comes before any damage.
    pub fn read(unit: UnitRef<Reader<'a>>, code: &Code) -> Self {
        let mut functions = Vec::new();
        let mut ranges = Vec::new();
        let mut walk = || -> gimli::Result<()> {
            let mut entries = unit.entries_raw(None)?;
            while !entries.is_empty() {
                let offset = entries.next_offset();
                let Some(kind) = entries.read_abbreviation()? else { continue };
                if kind.tag() == gimli::DW_TAG_subprogram && has_addresses(kind) {
                    read_scope(unit, &mut entries, kind, code, |range| ranges.push((range, functions.len())))?;
                    functions.push((offset, OnceLock::new()));
                } else {
                    entries.skip_attributes(kind.attributes())?;
                }
            }
            Ok(())
        };
        let _ = walk();
        Self { functions, by_address: RangeMap::new(&ranges) }
    }

    /// The scopes that hold `address`, from the innermost to the function.
    pub fn scopes_at(&self, address: u64, unit: UnitRef<Reader<'a>>, code: &Code) -> impl Iterator<Item = &Scope<'a>> {
        let function = self.by_address.find(address).and_then(|index| self.functions.get(index));
        let body = function.map(|(entry, body)| body.get_or_init(|| Box::new(Body::read(unit, *entry, code))));
        body.into_iter().flat_map(move |body| {
            let innermost = body.scopes.get(body.innermost.find(address).unwrap_or(0));
            iter::successors(innermost, |scope| body.scopes.get(scope.caller? as usize))
        })
    }
}

impl<'a> Body<'a> {
    fn read(unit: UnitRef<Reader<'a>>, function: UnitOffset, code: &Code) -> Self {
        let mut scopes = vec![Scope { entry: function, caller: None, called_at: None, name: OnceLock::new() }];
        let mut ranges = Vec::new();
        let mut walk = || -> gimli::Result<()> {
            let mut entries = unit.entries_raw(Some(function))?;
            if let Some(kind) = entries.read_abbreviation()? {
                entries.skip_attributes(kind.attributes())?;
            }
            // The open scopes with their depths. `None` is a nested function, which has a body of its own.
            let mut open = vec![(0, Some(0))];
            while entries.next_depth() > 0 {
                let entry = entries.next_offset();
                let depth = entries.next_depth();
                let Some(kind) = entries.read_abbreviation()? else { continue };
                while open.pop_if(|(opened, _)| *opened >= depth).is_some() {}
                let caller = open.last().and_then(|&(_, scope)| scope);
                if kind.tag() == gimli::DW_TAG_inlined_subroutine && caller.is_some() {
                    let called_at =
                        read_scope(unit, &mut entries, kind, code, |range| ranges.push((range, scopes.len())))?;
                    open.push((depth, Some(scopes.len() as u32)));
                    scopes.push(Scope { entry, caller, called_at, name: OnceLock::new() });
                } else {
                    if kind.tag() == gimli::DW_TAG_subprogram {
                        open.push((depth, None));
                    }
                    entries.skip_attributes(kind.attributes())?;
                }
            }
            Ok(())
        };
        let _ = walk();
        scopes.shrink_to_fit();
        Self { scopes, innermost: RangeMap::new(&ranges) }
    }
}

fn has_addresses(kind: &Abbreviation) -> bool {
    kind.attributes().iter().any(|attribute| matches!(attribute.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
}

/// Reads an entry's attributes, reports its ranges and returns the place of its call.
fn read_scope<'a>(
    unit: UnitRef<Reader<'a>>,
    entries: &mut EntriesRaw<Reader<'a>>,
    kind: &Abbreviation,
    code: &Code,
    mut add: impl FnMut(Range<u64>),
) -> gimli::Result<Option<FileLine>> {
    let mut low = None;
    let mut high = None;
    let mut size = None;
    let mut list = None;
    let mut file = None;
    let mut line = None;
    for &specification in kind.attributes() {
        let attribute = entries.read_attribute(specification)?;
        match attribute.name() {
            gimli::DW_AT_low_pc => low = unit.attr_address(attribute.value()).ok().flatten(),
            gimli::DW_AT_high_pc => {
                high = unit.attr_address(attribute.value()).ok().flatten();
                size = attribute.udata_value();
            }
            gimli::DW_AT_ranges => list = unit.attr_ranges(attribute.value()).ok().flatten(),
            gimli::DW_AT_call_file => file = attribute.udata_value(),
            gimli::DW_AT_call_line => line = attribute.udata_value(),
            _ => {}
        }
    }
    if let Some(mut list) = list {
        let ranges = iter::from_fn(|| list.next().ok().flatten()).take(MOST_RANGES);
        ranges.filter_map(|range| code.range(range.begin, range.end)).for_each(add);
    } else if let Some(range) = low.and_then(|low| code.range(low, high.or(low.checked_add(size.unwrap_or(0)))?)) {
        add(range);
    }
    Ok(file.map(|file| FileLine { file: file as u32, line: line.unwrap_or(0) as u32 }))
}

impl<'a> Scope<'a> {
    /// The line that the function is declared on, wherever the entry's references lead.
    pub fn start_line<'u>(&self, mut home: Home<'u, 'a>, index: &'u Index<'a>) -> Option<u32> {
        let mut offset = self.entry;
        for _ in 0..LONGEST_CHAIN {
            let entry = home.unit.entry(offset).ok()?;
            if let Some(line) = entry.attr_value(gimli::DW_AT_decl_line) {
                return line.udata_value()?.try_into().ok();
            }
            let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
            (home, offset) = home.follow(origin.or(entry.attr_value(gimli::DW_AT_specification))?, index)?;
        }
        None
    }

    /// The linkage name, or else the plain one, wherever the entry's references lead.
    pub fn name<'u>(&self, home: Home<'u, 'a>, index: &'u Index<'a>) -> Option<&'a [u8]> {
        *self.name.get_or_init(|| {
            let mut plain = None;
            let mut next = Some((home, self.entry));
            for _ in 0..LONGEST_CHAIN {
                let Some((home, offset)) = next.take() else { break };
                let Ok(entry) = home.unit.entry(offset) else { break };
                for attribute in entry.attrs() {
                    let text = || home.unit.attr_string(attribute.value()).ok().map(|text| text.slice());
                    match attribute.name() {
                        gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name if text().is_some() => {
                            return text();
                        }
                        gimli::DW_AT_name => plain = plain.or_else(text),
                        gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                            next = home.follow(attribute.value(), index);
                        }
                        _ => {}
                    }
                }
            }
            plain
        })
    }
}

impl<'u, 'a> Home<'u, 'a> {
    fn follow(self, reference: AttributeValue<Reader<'a>>, index: &'u Index<'a>) -> Option<(Self, UnitOffset)> {
        let (file, entry) = match reference {
            AttributeValue::UnitRef(offset) => return Some((self, offset)),
            AttributeValue::DebugInfoRef(entry) => match entry.to_unit_offset(&self.unit.header) {
                Some(offset) => return Some((self, offset)),
                None => (self.file?, entry),
            },
            AttributeValue::DebugInfoRefSup(entry) => (index.supplement.as_ref()?, entry),
            _ => return None,
        };
        let (unit, offset) = file.holding(entry)?;
        Some((Self { unit: unit.unit_ref(&file.dwarf), file: Some(file) }, offset))
    }
}
