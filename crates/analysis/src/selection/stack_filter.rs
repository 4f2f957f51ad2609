//! Holds stacks to the patterns of a [`Selection`].

use fastreport_passes::model::{Location, Sample};
use fastreport_passes::resolve::{FrameCache, Locator};
use regex::bytes::Regex;

use super::criteria::Selection;

/// Bits for the patterns that a name matches.
type Matches = u8;
const FOCUS: Matches = 1;
const IGNORE: Matches = 2;
const PARENT: Matches = 4;

pub(super) struct StackVerdict {
    pub is_in_focus: bool,
    /// True as well if no parent is asked for.
    pub has_parent: bool,
}

pub(super) struct StackFilter<'a> {
    frames: FrameCache<Matches>,
    names: NameMatcher<'a>,
}

impl<'a> StackFilter<'a> {
    pub fn new(selection: &'a Selection) -> Self {
        Self {
            frames: FrameCache::new(15),
            names: NameMatcher { selection, functions: Vec::new(), objects: Vec::new() },
        }
    }

    pub fn judge(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) -> StackVerdict {
        let mut found = self.names.of_location(&sample.location, locator) & !PARENT;
        let resolve = |_: &mut Matches, frame| self.names.of_frame(&locator.locate(sample, frame), locator);
        self.frames.for_each_frame(sample, 0, &mut found, resolve, |found, matches| *found |= matches);
        let Selection { focus, parent, .. } = self.names.selection;
        StackVerdict {
            is_in_focus: found & IGNORE == 0 && (found & FOCUS != 0 || focus.is_none()),
            has_parent: found & PARENT != 0 || parent.is_none(),
        }
    }
}

/// Tries the patterns once on each name.
struct NameMatcher<'a> {
    selection: &'a Selection,
    /// By the catalog's numbers.
    functions: Vec<Option<Matches>>,
    objects: Vec<Option<Matches>>,
}

impl NameMatcher<'_> {
    /// What the object and the function match. Only a function can be a parent.
    fn of_location(&mut self, location: &Location, locator: &Locator<'_>) -> Matches {
        let catalog = locator.catalog();
        let name = location.module_name;
        let object = matches(&mut self.objects, self.selection, name.0, catalog.text(name).bytes()) & !PARENT;
        let function = location
            .function
            .map(|id| matches(&mut self.functions, self.selection, id.index(), catalog.function_name(id).bytes()));
        object | function.unwrap_or(0)
    }

    /// The same, with the functions that are inlined there. Those cannot be parents either.
    fn of_frame(&mut self, location: &Location, locator: &Locator<'_>) -> Matches {
        let catalog = locator.catalog();
        let mut found = self.of_location(location, locator);
        if location.function.is_some()
            && let Some(stack) = locator.inlined_calls(location)
        {
            for id in catalog.inline_stack(stack).iter().filter_map(|frame| frame.inlined) {
                found |= matches(&mut self.functions, self.selection, id.index(), catalog.function_name(id).bytes())
                    & !PARENT;
            }
        }
        found
    }
}

fn matches(known: &mut Vec<Option<Matches>>, selection: &Selection, number: u32, name: &[u8]) -> Matches {
    known.resize(known.len().max(number as usize + 1), None);
    *known[number as usize].get_or_insert_with(|| {
        let patterns = [(&selection.focus, FOCUS), (&selection.ignore, IGNORE), (&selection.parent, PARENT)];
        let fits = |pattern: &Option<Regex>| pattern.as_ref().is_some_and(|pattern| pattern.is_match(name));
        patterns.into_iter().filter(|(pattern, _)| fits(pattern)).map(|(_, bit)| bit).sum()
    })
}
