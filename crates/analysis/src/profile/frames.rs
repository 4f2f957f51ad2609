//! From locations to a profile's frames.

use std::collections::BTreeMap;

use fastreport_format::CpuMode;
use fastreport_passes::model::{Catalog, FunctionId, InlineFrame, InlineStackId, Location, ModuleId};
use fastreport_passes::resolve::Locator;
use fastreport_profile::{Detail, FrameId};
use fastreport_units::{ObjectAddr, Span};
use foldhash::HashMap;
use prefetch_index::prefetch_index;

use super::frame_table::{Code, FrameKey, FrameTable, Source};
use crate::query::Query;

const NEARBY: usize = 1 << 12;

/// The frames at one address: a function, and the calls inlined into it as a range of `Frames::inlined`.
#[derive(Clone, Copy, Default)]
pub(super) struct Levels {
    host: FrameId,
    inlined: (u32, u32),
}

impl Levels {
    pub fn of(host: FrameId) -> Self {
        Self { host, inlined: (0, 0) }
    }
}

/// A function without a name.
#[derive(Clone, Copy)]
struct Unnamed {
    owner: (ModuleId, CpuMode),
    span: Span<ObjectAddr>,
    frame: FrameId,
}

pub(super) struct Frames<'a> {
    table: &'a FrameTable,
    catalog: &'a Catalog,
    no_inline: bool,
    with_lines: bool,
    known: HashMap<(ModuleId, CpuMode, Option<FunctionId>, Source), FrameId>,
    /// By the catalog's number, the frame that each function had last. It nearly always has just one.
    by_function: Vec<Option<(ModuleId, CpuMode, FrameId)>>,
    /// The functions that have no name: for each object, by their last offsets.
    unnamed: HashMap<(ModuleId, CpuMode), BTreeMap<ObjectAddr, Unnamed>>,
    /// By offset, the one of those that was last found there.
    nearby: Vec<Option<Unnamed>>,
    inline_stacks: HashMap<(FrameId, InlineStackId), Levels>,
    inlined: Vec<FrameId>,
}

impl<'a> Frames<'a> {
    pub fn new(query: &Query, detail: Detail, table: &'a FrameTable, catalog: &'a Catalog) -> Self {
        Self {
            table,
            catalog,
            no_inline: query.no_inline,
            with_lines: detail.lines,
            known: HashMap::default(),
            by_function: Vec::new(),
            unnamed: HashMap::default(),
            nearby: vec![None; NEARBY],
            inline_stacks: HashMap::default(),
            inlined: Vec::new(),
        }
    }

    /// Pushes the frames at one address, outermost first.
    #[inline(always)]
    pub fn expand(&self, Levels { host, inlined: (start, end) }: Levels, stack: &mut Vec<FrameId>) {
        stack.push(host);
        if start < end {
            stack.extend(self.inlined[start as usize..end as usize].iter().rev());
        }
    }

    /// Makes a later [`Self::host`] quicker.
    #[inline(always)]
    pub fn prefetch(&self, at: &Location) {
        prefetch_index(&self.by_function, at.function.map_or(0, |id| id.index() as usize));
    }

    /// The function at a location. Code without symbols is grouped by the functions that its unwind data describes.
    #[inline(always)]
    pub fn host(&mut self, at: &Location, locator: &Locator<'_>) -> FrameId {
        match at.function.and_then(|id| *self.by_function.get(id.index() as usize)?) {
            Some((module, mode, frame)) if (module, mode) == (at.module, at.frame.mode) => frame,
            _ => self.find_host(at, locator),
        }
    }

    #[inline(never)]
    fn find_host(&mut self, at: &Location, locator: &Locator<'_>) -> FrameId {
        let key = |code| FrameKey { module: at.module, mode: at.frame.mode, code, source: None };
        if let Some(function) = at.function {
            let id = function.index();
            // One that is seen in several objects or modes would otherwise take the table's lock again and again.
            let frame = match self.by_function.get(id as usize) {
                Some(Some(_)) => self.named(at, at.function, None),
                _ => self.table.add(key(Code::of(function, self.catalog))),
            };
            self.by_function.resize(self.by_function.len().max(id as usize + 1), None);
            self.by_function[id as usize] = Some((at.module, at.frame.mode, frame));
            return frame;
        }
        if at.module == ModuleId::UNKNOWN {
            return self.named(at, None, None);
        }
        let owner = (at.module, at.frame.mode);
        let offset = at.lookup_offset();
        let slot = ((offset.0 >> 8) as usize ^ (at.module.0 as usize) << 8) % NEARBY;
        let holds = |function: &Unnamed| function.owner == owner && function.span.contains(offset);
        if let Some(function) = self.nearby[slot].filter(holds) {
            return function.frame;
        }
        let next = self.unnamed.get(&owner).and_then(|functions| functions.range(offset..).next());
        self.nearby[slot] = next.map(|(_, &function)| function);
        if let Some(function) = self.nearby[slot].filter(holds) {
            return function.frame;
        }
        let Some(span) = locator.function_range(at) else { return self.named(at, None, None) };
        let frame = self.table.add(key(Code::Unnamed(span.start)));
        self.unnamed.entry(owner).or_default().insert(span.end.saturating_sub(1), Unnamed { owner, span, frame });
        frame
    }

    #[inline(always)]
    pub fn levels(&mut self, at: &Location, locator: &Locator<'_>) -> Levels {
        let host = self.host(at, locator);
        if self.no_inline || !locator.may_have_inline_stack(at) {
            Levels::of(host)
        } else {
            self.inlined_in(host, at, locator)
        }
    }

    #[inline(never)]
    fn inlined_in(&mut self, host: FrameId, at: &Location, locator: &Locator<'_>) -> Levels {
        let find = if self.with_lines { Locator::inline_stack } else { Locator::inlined_calls };
        let stack = at.function.and_then(|_| find(locator, at));
        let Some(stack) = stack else { return Levels::of(host) };
        self.inline_stacks.get(&(host, stack)).copied().unwrap_or_else(|| {
            let mut levels = Levels::of(host);
            let start = self.inlined.len() as u32;
            for &InlineFrame { inlined, file, line } in self.catalog.inline_stack(stack) {
                let source = (self.with_lines && line > 0).then_some((file, line));
                let frame = self.named(at, inlined.or(at.function), source);
                match inlined {
                    Some(_) => self.inlined.push(frame),
                    None => levels.host = frame,
                }
            }
            levels.inlined = (start, self.inlined.len() as u32);
            *self.inline_stacks.entry((host, stack)).or_insert(levels)
        })
    }

    #[inline]
    fn named(&mut self, at: &Location, function: Option<FunctionId>, source: Source) -> FrameId {
        *self.known.entry((at.module, at.frame.mode, function, source)).or_insert_with(|| {
            let code = function.map_or(Code::Unknown, |function| Code::of(function, self.catalog));
            self.table.add(FrameKey { module: at.module, mode: at.frame.mode, code, source })
        })
    }
}
