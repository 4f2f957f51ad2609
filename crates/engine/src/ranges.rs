//! One worker's exact cache of what stretches of addresses map to.

use fastreport_image::{Found, Mapping, Route, Span, View};

use crate::machine::Machine;
use crate::moved_text::is_moved_text;
use crate::objects::{Addressing, Object};
use crate::shortcut::Shortcut;

const RANGE_SLOTS: usize = 1024;
const HINT_SLOTS: usize = 4096;

/// What a stretch of addresses maps to.
#[derive(Clone, Copy)]
pub(crate) struct Range {
    pub span: Span,
    pub target: Target,
    /// The file whose text the anonymous memory here is a copy of.
    pub moved_from: Target,
    pub route: Route,
}

/// A range as it is cached.
#[derive(Clone, Copy)]
pub(crate) struct Known<'a> {
    view: View,
    pub range: Range,
    pub shortcut: Option<Shortcut<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub object: u32,
    /// Added to an address, it gives the position in the object.
    pub bias: u64,
}

impl Target {
    pub const NONE: Self = Self { object: Machine::NO_OBJECT, bias: 0 };

    fn of(mapping: &Mapping) -> Self {
        Self { object: mapping.object, bias: mapping.offset.wrapping_sub(mapping.span.start) }
    }

    /// The number that the symbol at an address is found by.
    #[inline(always)]
    pub fn position(self, object: &Object, address: u64) -> u64 {
        address.wrapping_add(if object.addressing == Addressing::File { self.bias } else { 0 })
    }

    /// The number that is shown for an address.
    #[inline(always)]
    pub fn offset(self, object: &Object, address: u64) -> u64 {
        address.wrapping_add(if object.addressing == Addressing::Absolute { 0 } else { self.bias })
    }
}

pub(crate) struct Ranges<'a> {
    machine: &'a Machine,
    slots: Box<[Known<'a>; RANGE_SLOTS]>,
    /// By view and region, the slot to try. A large mapping has many regions, but one slot.
    hints: Box<[u16; HINT_SLOTS]>,
}

impl<'a> Ranges<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        let range = Range { span: Span::EMPTY, target: Target::NONE, moved_from: Target::NONE, route: Route::Exact };
        let none = Known { view: View::EMPTY, range, shortcut: None };
        Self { machine, slots: Box::new([none; RANGE_SLOTS]), hints: Box::new([0; HINT_SLOTS]) }
    }

    #[inline(always)]
    pub fn at(&mut self, view: View, address: u64) -> &Known<'a> {
        // Most of what a stray frame-pointer walk picks up lies far from any mapping, all in one gap.
        let region = if matches!(address >> 48, 1..0xffff) { 1 << 31 } else { address >> 16 };
        let hint = &mut self.hints[spread(view, region) % HINT_SLOTS];
        let known = &self.slots[usize::from(*hint) % RANGE_SLOTS];
        if known.view != view || !known.range.span.contains(address) {
            *hint = learn(&mut self.slots, self.machine, view, address);
        }
        &self.slots[usize::from(*hint) % RANGE_SLOTS]
    }
}

#[inline(always)]
fn spread(view: View, number: u64) -> usize {
    ((number ^ view.hint() << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize
}

#[inline(never)]
pub(crate) fn look_up_range(machine: &Machine, view: View, address: u64) -> Range {
    let spaces = &machine.image.spaces;
    let Found { mapping, beneath, route, range } = spaces.find(view, address);
    let (mapping, beneath) = (mapping.map(|id| spaces.mapping(id)), beneath.map(|id| spaces.mapping(id)));
    let code = mapping.filter(|mapping| machine.objects[mapping.object as usize].source().is_some());
    let moved_from = beneath.filter(|file| code.is_some_and(|copy| is_moved_text(machine, copy, file)));
    let target = |mapping: Option<&Mapping>| mapping.map_or(Target::NONE, Target::of);
    Range { span: range, target: target(mapping), moved_from: target(moved_from), route }
}

/// Looks up the range around an address, and returns its slot.
#[inline(never)]
fn learn<'a>(slots: &mut [Known<'a>; RANGE_SLOTS], machine: &'a Machine, view: View, address: u64) -> u16 {
    let mut range = look_up_range(machine, view, address);
    let Range { span, target, moved_from, route } = &mut range;
    // An unmapped address of the kernel's may yet have a symbol.
    let is_usual = *route == Route::Exact
        && moved_from.object == Machine::NO_OBJECT
        && (target.object != Machine::NO_OBJECT || !view.is_kernel())
        && machine.saved.is_none();
    let shortcut = is_usual.then(|| Shortcut::new(machine, *target, address, span)).flatten();
    let slot = spread(view, range.span.start.rotate_right(12)) % RANGE_SLOTS;
    slots[slot] = Known { view, range, shortcut };
    slot as u16
}
