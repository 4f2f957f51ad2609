//! What a row is made of.
//!
//! A row is a *context* and a [`SymbolKey`]. The context holds the keys that are the same for all frames of a sample
//! (its event, command, CPU, ...) and is interned, as it seldom changes from one sample to the next.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use fastreport_format::CpuMode;
use fastreport_passes::model::{Catalog, EventKey, FunctionId, InlineFrame, Interner, Location, TextId};
use fastreport_passes::resolve::Locator;

use super::cell::Cell;
use super::key::Key;
use super::spec::TableSpec;
use super::symbol_key::{Symbol, SymbolKey};
use crate::labels::{source_file, source_line};
use crate::query::InlineFrames;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ContextId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RowKey {
    pub context: ContextId,
    pub symbol: SymbolKey,
}

const _: () = assert!(size_of::<RowKey>() == 24);

impl RowKey {
    /// `==` without a branch.
    #[inline(always)]
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let differ = self.symbol.to_words().into_iter().zip(other.symbol.to_words()).map(|(a, b)| a ^ b);
        differ.fold(u64::from(self.context.0 ^ other.context.0), |all, bits| all | bits) == 0
    }
}

impl Hash for RowKey {
    /// Two words are hashed in one step.
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let [scope, at] = self.symbol.to_words();
        state.write_u64(scope ^ u64::from(self.context.0).rotate_right(20));
        state.write_u64(at);
    }
}

/// The samples that share a total: those of one event and one value of the key that splits tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TotalKey {
    pub event: EventKey,
    pub split: Cell,
}

/// Each context is a list of cells: one for the event and mode, one for the key that splits tables, and one for each of
/// the layout's context keys.
#[derive(Default)]
pub(crate) struct Contexts(Interner<Arc<[Cell]>>);

impl Contexts {
    pub(super) const FIXED: usize = 2;

    /// The first cell of a context. One that has a `mode` counts only the samples taken in it.
    #[inline(always)]
    pub(super) fn event_cell(event: EventKey, mode: Option<CpuMode>) -> Cell {
        Cell([event.0.into(), mode.map_or(0, |mode| 1 + mode as u64)])
    }

    pub(super) fn intern(&self, cells: &[Cell]) -> ContextId {
        ContextId(self.0.intern_with(cells, || cells.into(), |_| ()))
    }

    pub fn all(&self) -> impl Iterator<Item = ContextId> {
        (0..self.0.count()).map(ContextId)
    }

    pub fn total_key(&self, context: ContextId) -> TotalKey {
        let cells = self.0.get(context.0);
        TotalKey { event: EventKey(cells[0].0[0] as u32), split: cells[1] }
    }

    pub(super) fn mode(&self, context: ContextId) -> Option<CpuMode> {
        self.0.get(context.0)[0].0[1].checked_sub(1).map(|mode| CpuMode::from_misc(mode as u16))
    }

    /// The values of the layout's context keys.
    #[inline]
    pub(super) fn values(&self, context: ContextId) -> &[Cell] {
        &self.0.get(context.0)[Self::FIXED..]
    }
}

/// Which keys make a row.
#[derive(Clone)]
pub(crate) struct Layout {
    pub contexts: Arc<Contexts>,
    pub context_keys: Vec<Key>,
    pub frame_keys: FrameKeys,
    pub children: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct FrameKeys {
    pub dso: bool,
    pub symbol: bool,
    pub offset: bool,
    pub size: bool,
    pub line: bool,
    pub file: bool,
}

impl FrameKeys {
    pub const BY_FUNCTION: Self =
        Self { dso: false, symbol: true, offset: false, size: false, line: false, file: false };

    #[inline(always)]
    pub fn need_lines(self) -> bool {
        self.line || self.file
    }
}

impl Layout {
    /// One layout for each level of a hierarchy, or else just one.
    pub fn levels(spec: &TableSpec) -> Vec<Self> {
        let keys: Vec<_> = spec.keys().cloned().collect();
        let first = if spec.asked.hierarchy { 1 } else { keys.len() };
        let layout = |keys: &[Key]| {
            let has = |key| keys.contains(&key);
            Self {
                contexts: Arc::default(),
                context_keys: keys.iter().filter(|key| !key.is_per_frame()).cloned().collect(),
                frame_keys: FrameKeys {
                    dso: has(Key::Dso),
                    symbol: has(Key::Symbol) || has(Key::SymbolOffset),
                    offset: has(Key::SymbolOffset),
                    size: has(Key::SymbolSize),
                    line: has(Key::SourceLine),
                    file: has(Key::SourceFile),
                },
                children: spec.children,
            }
        };
        (first..=keys.len()).map(|count| layout(&keys[..count])).collect()
    }

    /// A row's value for one of the layout's keys.
    #[inline]
    pub(super) fn cell(&self, key: &Key, row: &RowKey, catalog: &Catalog) -> Cell {
        match key {
            Key::Dso => row.symbol.object_name().into(),
            Key::Symbol | Key::SymbolOffset => row.symbol.into(),
            Key::SymbolSize => match row.symbol.symbol() {
                Symbol::Function { id, .. } => catalog.function(id).size.into(),
                Symbol::Unnamed(size) if !self.frame_keys.symbol => size.into(),
                Symbol::Unnamed(_) => Cell::default(),
            },
            Key::SourceFile if self.frame_keys.line => {
                let line = catalog.text(row.symbol.source).bytes();
                let is_line =
                    |&colon: &usize| colon + 1 < line.len() && line[colon + 1..].iter().all(u8::is_ascii_digit);
                let colon = line.iter().rposition(|&byte| byte == b':').filter(is_line);
                catalog.add_text(&line[..colon.unwrap_or(0)]).into()
            }
            Key::SourceLine | Key::SourceFile => row.symbol.source.into(),
            _ => {
                let index = self.context_keys.iter().position(|own| own == key);
                index.map_or_else(Cell::default, |index| self.contexts.values(row.context)[index])
            }
        }
    }
}

/// Makes [`SymbolKey`]s out of locations.
#[derive(Clone, Copy)]
pub(crate) struct SymbolKeyMaker<'a> {
    pub catalog: &'a Catalog,
    pub spec: &'a TableSpec,
    pub keys: FrameKeys,
}

impl SymbolKeyMaker<'_> {
    /// The key of a sample's own address. Self stays with the symbol, whatever was inlined into it.
    #[inline(always)]
    pub fn own(&self, location: &Location, locator: &Locator<'_>) -> SymbolKey {
        let stack = if self.keys.need_lines() { locator.inline_stack(location) } else { None };
        self.key(location, location.function, stack.and_then(|stack| self.catalog.inline_stack(stack).first()))
    }

    /// Whether it is plain at a glance that nothing is inlined at a location, or that it is not to be shown.
    #[inline(always)]
    pub fn has_one_level(&self, location: &Location, locator: &Locator<'_>) -> bool {
        self.spec.query.no_inline || !locator.may_have_inline_stack(location)
    }

    /// Calls `each` with the function and source position of each level of a stack frame, innermost first.
    #[inline]
    pub fn levels(
        &self,
        location: &Location,
        locator: &Locator<'_>,
        lines: bool,
        mut each: impl FnMut(Option<FunctionId>, Option<&InlineFrame>),
    ) {
        let query = &self.spec.query;
        if query.selection.hide_unresolved && location.function.is_none() {
            return;
        }
        match query.inline_frames(location, locator, lines) {
            InlineFrames::Levels(frames) => {
                frames.iter().for_each(|frame| each(frame.inlined.or(location.function), Some(frame)))
            }
            InlineFrames::Whole(frame) => each(location.function, frame),
        }
    }

    #[inline(always)]
    pub fn key(&self, location: &Location, function: Option<FunctionId>, frame: Option<&InlineFrame>) -> SymbolKey {
        let keys = self.keys;
        // Equal offsets in different objects are different code, whether or not the object is shown.
        let mut key = if keys.dso || keys.symbol {
            SymbolKey::in_object(self.object_name(location))
        } else {
            SymbolKey::default()
        };
        if keys.symbol {
            let offset = if keys.offset { location.symbol_offset } else { 0 };
            key = key.named_or_unnamed(location.frame.mode, function, offset, location.offset.0);
        } else if keys.size {
            // Functions of one size share a row.
            key = key.unnamed(CpuMode::Unknown, function.map_or(0, |id| self.catalog.function(id).size));
        }
        if keys.need_lines() {
            key.source = self.source(location, frame);
        }
        key
    }

    #[inline(always)]
    pub fn object_name(&self, location: &Location) -> TextId {
        if self.spec.asked.full_dso_path { self.catalog.module(location.module).path } else { location.module_name }
    }

    #[inline(never)]
    fn source(&self, location: &Location, frame: Option<&InlineFrame>) -> TextId {
        thread_local!(static TEXT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        let full_path = self.spec.asked.full_source_path;
        if !self.keys.line {
            return frame
                .map_or(TextId::EMPTY, |frame| self.catalog.add_text(source_file(self.catalog, frame, full_path)));
        }
        TEXT.with_borrow_mut(|text| {
            text.clear();
            source_line(text, self.catalog, location, frame, full_path);
            self.catalog.add_text(text)
        })
    }
}
