//! From the engine's places to a profile's frames.

use std::collections::BTreeMap;
use std::fmt::Write;

use fastreport_engine::internal::{Catalog, ChainId, FunctionId, Locator, ModuleId, Place, Spot, TextId};
use fastreport_format::CpuMode;
use fastreport_profile::{self as profile, Builder, FrameId, Mode};
use foldhash::HashMap;
use prefetch_index::prefetch_index;

use super::Collection;

const NEARBY: usize = 1 << 12;

/// Bytes as text. Those that are not UTF-8 become `\xNN`, which keeps different names different.
pub(super) fn text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    }
    text
}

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

/// A file and a line.
type Source = Option<(TextId, u32)>;

/// A function without a name: its object and mode, its first and last offset, and its frame.
type Unnamed = ((ModuleId, CpuMode), u64, u64, FrameId);

pub(super) struct Frames<'a> {
    pub collection: &'a Collection,
    pub builder: Builder,
    /// The stack at hand, from its root.
    pub stack: Vec<FrameId>,
    catalog: &'a Catalog,
    known: HashMap<(ModuleId, CpuMode, Option<FunctionId>, Source), FrameId>,
    /// By the catalog's number, the frame that each function had last. It nearly always has just one.
    by_function: Vec<Option<(ModuleId, CpuMode, FrameId)>>,
    /// The functions that have no name: for each object, by last offset, the first offset and the frame.
    unnamed: HashMap<(ModuleId, CpuMode), BTreeMap<u64, (u64, FrameId)>>,
    /// By offset, the one of those that was last found there.
    nearby: Vec<Option<Unnamed>>,
    chains: HashMap<(FrameId, ChainId), Levels>,
    inlined: Vec<FrameId>,
}

impl<'a> Frames<'a> {
    pub fn new(collection: &'a Collection, catalog: &'a Catalog) -> Self {
        let (builder, stack, known, by_function, unnamed, chains, inlined) = Default::default();
        Self {
            collection,
            builder,
            stack,
            catalog,
            known,
            by_function,
            unnamed,
            nearby: vec![None; NEARBY],
            chains,
            inlined,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, Levels { host, inlined: (start, end) }: Levels) {
        self.stack.push(host);
        if start < end {
            self.stack.extend(self.inlined[start as usize..end as usize].iter().rev());
        }
    }

    /// Makes a later [`Self::host`] quicker.
    #[inline(always)]
    pub fn prefetch(&self, at: &Place) {
        prefetch_index(&self.by_function, at.function.map_or(0, |id| id.0 as usize));
    }

    /// The function at a place. Code without symbols is grouped by the functions that its unwind data describes.
    #[inline(always)]
    pub fn host(&mut self, at: &Place, locator: &Locator<'_>) -> FrameId {
        match at.function.and_then(|id| *self.by_function.get(id.0 as usize)?) {
            Some((module, mode, frame)) if (module, mode) == (at.module, at.frame.mode) => frame,
            _ => self.find_host(at, locator),
        }
    }

    #[inline(never)]
    fn find_host(&mut self, at: &Place, locator: &Locator<'_>) -> FrameId {
        if let Some(FunctionId(id)) = at.function {
            let frame = self.named(at, at.function, None);
            self.by_function.resize(self.by_function.len().max(id as usize + 1), None);
            self.by_function[id as usize] = Some((at.module, at.frame.mode, frame));
            return frame;
        }
        if at.module == ModuleId::UNKNOWN {
            return self.named(at, None, None);
        }
        let (key, offset) = ((at.module, at.frame.mode), at.offset.wrapping_sub(at.frame.is_return.into()));
        let slot = ((offset >> 8) as usize ^ (at.module.0 as usize) << 8) % NEARBY;
        let holds = |(_, start, last, _): &Unnamed| (*start..=*last).contains(&offset);
        if let Some((.., frame)) = self.nearby[slot].filter(|known| known.0 == key && holds(known)) {
            return frame;
        }
        let next = self.unnamed.get(&key).and_then(|functions| functions.range(offset..).next());
        self.nearby[slot] = next.map(|(&last, &(start, frame))| (key, start, last, frame));
        if let Some((.., frame)) = self.nearby[slot].filter(holds) {
            return frame;
        }
        let Some(range) = locator.function_range(at) else { return self.named(at, None, None) };
        let frame = self.intern(at, profile::Place::Offset(range.start), false, None);
        self.unnamed.entry(key).or_default().insert(range.end - 1, (range.start, frame));
        frame
    }

    #[inline(always)]
    pub fn levels(&mut self, at: &Place, locator: &Locator<'_>) -> Levels {
        let host = self.host(at, locator);
        if self.collection.no_inline || !locator.may_have_chain(at) {
            Levels::of(host)
        } else {
            self.inlined_in(host, at, locator)
        }
    }

    #[inline(never)]
    fn inlined_in(&mut self, host: FrameId, at: &Place, locator: &Locator<'_>) -> Levels {
        let find = if self.collection.detail.lines { Locator::chain } else { Locator::inlined_calls };
        let chain = at.function.and_then(|_| find(locator, at));
        let Some(chain) = chain else { return Levels::of(host) };
        self.chains.get(&(host, chain)).copied().unwrap_or_else(|| {
            let (mut levels, start) = (Levels::of(host), self.inlined.len() as u32);
            for &Spot { inlined, file, line } in self.catalog.chain(chain) {
                let source = (self.collection.detail.lines && line > 0).then_some((file, line));
                let frame = self.named(at, inlined.or(at.function), source);
                match inlined {
                    Some(_) => self.inlined.push(frame),
                    None => levels.host = frame,
                }
            }
            levels.inlined = (start, self.inlined.len() as u32);
            *self.chains.entry((host, chain)).or_insert(levels)
        })
    }

    #[inline]
    fn named(&mut self, at: &Place, function: Option<FunctionId>, source: Source) -> FrameId {
        let key = (at.module, at.frame.mode, function, source);
        self.known.get(&key).copied().unwrap_or_else(|| {
            let name = function.map(|id| profile::Place::Function(text(self.catalog.function_name(id).bytes())));
            let inlined = function.is_some_and(|id| self.catalog.function(id).inlined);
            let frame = self.intern(at, name.unwrap_or(profile::Place::Unknown), inlined, source);
            *self.known.entry(key).or_insert(frame)
        })
    }

    fn intern(&mut self, at: &Place, place: profile::Place, inlined: bool, source: Source) -> FrameId {
        let (module, text) = (self.catalog.module(at.module), |id| text(self.catalog.text(id).bytes()));
        let build_id = module.build_id.map(|id| id.to_string());
        let object =
            self.builder.object(profile::Object { name: text(module.name), path: text(module.path), build_id });
        let mode = match at.frame.mode {
            CpuMode::User => Mode::User,
            CpuMode::Kernel => Mode::Kernel,
            CpuMode::GuestUser => Mode::GuestUser,
            CpuMode::GuestKernel => Mode::GuestKernel,
            CpuMode::Hypervisor | CpuMode::Unknown => Mode::Hypervisor,
        };
        let source = source.map(|(file, line)| (text(file), line));
        self.builder.frame(profile::Frame { object, place, mode, inlined, source })
    }
}
