//! Choosing samples by their event and by what is on their stacks.

use regex::bytes::Regex;

use crate::frame_cache::FrameCache;
use crate::locator::Locator;
use crate::sample::{Place, Sample};

/// The patterns are searched for in the names of functions, inlined ones included, and of objects.
#[derive(Clone, Debug, Default)]
pub struct Focus {
    /// Only samples of the event with this name are kept.
    pub event: Option<String>,
    /// Only samples with a frame that matches are kept.
    pub keep: Option<Regex>,
    /// Samples with a frame that matches are dropped.
    pub drop: Option<Regex>,
}

impl Focus {
    pub fn is_empty(&self) -> bool {
        self.event.is_none() && !self.needs_stacks()
    }

    pub fn needs_stacks(&self) -> bool {
        self.keep.is_some() || self.drop.is_some()
    }
}

const KEEP: u8 = 1;
const DROP: u8 = 2;

/// One worker's focus, with the verdicts that it has reached.
pub(super) struct Chooser {
    events: Vec<bool>,
    frames: Option<FrameCache<u8>>,
    names: Names,
}

struct Names {
    focus: Focus,
    /// By the catalog's numbers. A pattern is tried once on each name.
    functions: Vec<Option<u8>>,
    objects: Vec<Option<u8>>,
}

impl Chooser {
    pub fn new(focus: &Focus, events: &[crate::events::EventInfo]) -> Self {
        let wanted = |name: &String| focus.event.as_ref().is_none_or(|wanted| wanted == name);
        Self {
            events: crate::events::EventInfo::distinct_names(events).iter().map(wanted).collect(),
            frames: focus.needs_stacks().then(|| FrameCache::new(15)),
            names: Names { focus: focus.clone(), functions: Vec::new(), objects: Vec::new() },
        }
    }

    #[inline(never)]
    pub fn keeps(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) -> bool {
        let (true, Some(frames)) = (self.events[sample.event.index], &mut self.frames) else {
            return self.events[sample.event.index];
        };
        let mut found = self.names.matches(&sample.place, locator, false);
        let resolve = |_: &mut u8, frame| self.names.matches(&locator.place(sample, frame), locator, true);
        frames.walk(sample, 0, &mut found, resolve, |found, matches| *found |= matches);
        found & DROP == 0 && (found & KEEP != 0 || self.names.focus.keep.is_none())
    }
}

impl Names {
    fn matches(&mut self, place: &Place, locator: &Locator<'_>, inlined: bool) -> u8 {
        let (catalog, focus) = (locator.catalog(), &self.focus);
        let verdict = |known: &mut Vec<Option<u8>>, id: u32, name: &[u8]| {
            known.resize(known.len().max(id as usize + 1), None);
            let found =
                |pattern: &Option<Regex>| u8::from(pattern.as_ref().is_some_and(|pattern| pattern.is_match(name)));
            *known[id as usize].get_or_insert_with(|| (found(&focus.keep) * KEEP) | (found(&focus.drop) * DROP))
        };
        let chain = place.function.filter(|_| inlined).and_then(|_| locator.inlined_calls(place));
        let inlined = chain.into_iter().flat_map(|chain| catalog.chain(chain)).filter_map(|spot| spot.inlined);
        let object = verdict(&mut self.objects, place.module_name.0, catalog.text(place.module_name).bytes());
        let functions = inlined.chain(place.function);
        functions
            .fold(object, |found, id| found | verdict(&mut self.functions, id.0, catalog.function_name(id).bytes()))
    }
}
