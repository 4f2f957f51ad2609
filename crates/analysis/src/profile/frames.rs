//! From locations to a profile's frames.

use fastreport_format::CpuMode;
use fastreport_image::ObjectId;
use fastreport_passes::model::{Catalog, FunctionId, InlineFrame, InlineStackId, Location, ModuleId};
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::Locator;
use fastreport_profile::{Address, Detail, FrameId, Site};
use fastreport_units::ObjectAddr;
use foldhash::HashMap;

use super::frame_table::{Code, FrameKey, FrameTable};
use super::met_frames::MetFrames;
use crate::levels::{LevelLists, Levels};
use crate::query::Query;

pub(super) struct Frames<'a> {
    table: &'a FrameTable,
    met: &'a MetFrames,
    catalog: &'a Catalog,
    no_inline: bool,
    /// Whether each address is a frame of its own, with its source line.
    with_sites: bool,
    sites: HashMap<(FrameId, ObjectId, Address, bool), Levels>,
    /// What `met` has no room for: by function, and for those that have no name, by start.
    known: HashMap<(ModuleId, CpuMode, Option<FunctionId>), FrameId>,
    unnamed: HashMap<(ModuleId, CpuMode, ObjectAddr), FrameId>,
    inline_stacks: HashMap<(FrameId, InlineStackId), Levels>,
    /// Of frames, innermost first. The last is the function that the others are inlined into.
    lists: LevelLists,
}

impl<'a> Frames<'a> {
    pub fn new(
        query: &Query,
        detail: Detail,
        table: &'a FrameTable,
        met: &'a MetFrames,
        recording: &'a Recording,
    ) -> Self {
        Self {
            table,
            met,
            catalog: &recording.machine.catalog,
            no_inline: query.no_inline,
            with_sites: detail.lines && recording.capabilities.addresses,
            sites: HashMap::default(),
            known: HashMap::default(),
            unnamed: HashMap::default(),
            inline_stacks: HashMap::default(),
            lists: LevelLists::default(),
        }
    }

    /// Pushes the frames at one address, outermost first.
    #[inline(always)]
    pub fn expand(&self, levels: Levels, stack: &mut Vec<FrameId>) {
        match levels.only() {
            Some(frame) => stack.push(FrameId::new(frame)),
            None => stack.extend(self.lists.get(levels).iter().rev().copied().map(FrameId::new)),
        }
    }

    /// Makes a later [`Self::host`] quicker.
    #[inline(always)]
    pub fn prefetch(&self, at: &Location) {
        self.met.prefetch(at);
    }

    /// The function at a location. Code without symbols is grouped by the functions that its unwind data describes.
    #[inline(always)]
    pub fn host(&mut self, at: &Location, locator: &Locator<'_>) -> FrameId {
        match at.function.and_then(|function| self.met.named(at, function)) {
            Some(frame) => frame,
            None => self.find_host(at, locator),
        }
    }

    #[inline(never)]
    fn find_host(&mut self, at: &Location, locator: &Locator<'_>) -> FrameId {
        if at.function.is_some() || at.module == ModuleId::UNKNOWN {
            return self.named(at, at.function);
        }
        if let Some(frame) = self.met.unnamed(at) {
            return frame;
        }
        let Some(code) = locator.stripped_function(at) else { return self.named(at, None) };
        let add = || self.table.add(FrameKey::of(at, Code::Unnamed(code.start)));
        let shared = if code.contains(at.lookup_offset()) { self.met.add_unnamed(at, code, add) } else { None };
        shared.unwrap_or_else(|| *self.unnamed.entry((at.module, at.frame.mode, code.start)).or_insert_with(add))
    }

    #[inline(always)]
    pub fn levels(&mut self, at: &Location, locator: &Locator<'_>) -> Levels {
        let host = self.host(at, locator);
        if self.with_sites {
            self.at_site(host, at, locator, true)
        } else if self.no_inline || !locator.may_have_inline_stack(at) {
            only(host)
        } else {
            self.inlined_in(host, at, locator)
        }
    }

    /// The function at a location, without the calls inlined there.
    #[inline(always)]
    pub fn alone(&mut self, host: FrameId, at: &Location, locator: &Locator<'_>) -> Levels {
        if self.with_sites { self.at_site(host, at, locator, false) } else { only(host) }
    }

    #[inline(never)]
    fn inlined_in(&mut self, host: FrameId, at: &Location, locator: &Locator<'_>) -> Levels {
        let stack = at.function.and_then(|_| locator.inlined_calls(at));
        let Some(stack) = stack else { return only(host) };
        self.inline_stacks.get(&(host, stack)).copied().unwrap_or_else(|| {
            let functions = self.catalog.inline_stack(stack).iter().filter_map(|frame| frame.inlined);
            let inlined = Vec::from_iter(functions.map(|function| self.named(at, Some(function))));
            let levels = self.list(inlined, host);
            *self.inline_stacks.entry((host, stack)).or_insert(levels)
        })
    }

    /// Frames that say just where a location is. `host` is the one that says only in which function.
    #[inline(never)]
    fn at_site(&mut self, host: FrameId, at: &Location, locator: &Locator<'_>, with_calls: bool) -> Levels {
        if at.module == ModuleId::UNKNOWN {
            return only(host);
        }
        let object = locator.machine.object(at.object);
        let address = match object.file() {
            Some(_) => Address::InFile(at.lookup_offset().0),
            None => Address::AtRunTime(at.frame.lookup_address().0),
        };
        let key = (host, at.object, address, with_calls);
        if let Some(&levels) = self.sites.get(&key) {
            return levels;
        }
        let stack = if self.no_inline || at.function.is_none() { None } else { locator.inline_stack(at) };
        let start_lines = stack.and(object.source()).map(|source| source.start_lines(locator.object_address(at)));
        let mut start_lines = start_lines.into_iter().flatten();
        let frame_key = |code, source, site| FrameKey { source, site, ..FrameKey::of(at, code) };
        let mut own_source = None;
        let mut own_site = Site { address: Some(address), start_line: 0 };
        let mut calls = Vec::new();
        for &InlineFrame { inlined, file, line } in stack.map_or(&[][..], |stack| self.catalog.inline_stack(stack)) {
            let source = (line > 0).then_some((file, line));
            let start_line = start_lines.next().unwrap_or(0);
            match inlined {
                Some(function) if with_calls => {
                    let site = Site { address: None, start_line };
                    calls.push(self.table.add(frame_key(Code::of(function, self.catalog), source, site)));
                }
                Some(_) => {}
                None => {
                    own_source = source;
                    own_site.start_line = start_line;
                }
            }
        }
        let code = match at.function {
            Some(function) => Code::of(function, self.catalog),
            None => locator.stripped_function(at).map_or(Code::Unknown, |code| Code::Unnamed(code.start)),
        };
        let host = self.table.add(frame_key(code, own_source, own_site));
        let levels = self.list(calls, host);
        *self.sites.entry(key).or_insert(levels)
    }

    fn list(&mut self, inlined: Vec<FrameId>, host: FrameId) -> Levels {
        self.lists.add(|frames| frames.extend(inlined.into_iter().chain([host]).map(|frame| frame.index() as u32)))
    }

    #[inline]
    fn named(&mut self, at: &Location, function: Option<FunctionId>) -> FrameId {
        let code = || function.map_or(Code::Unknown, |function| Code::of(function, self.catalog));
        let add = || self.table.add(FrameKey::of(at, code()));
        let shared = |function| self.met.named(at, function).or_else(|| self.met.add_named(at, function, add));
        let own = || *self.known.entry((at.module, at.frame.mode, function)).or_insert_with(add);
        function.and_then(shared).unwrap_or_else(own)
    }
}

#[inline(always)]
fn only(host: FrameId) -> Levels {
    Levels::one(host.index() as u32)
}
