//! One worker's exact cache of what ranges of addresses map to.

use fastreport_image::{Mapping, MapsSnapshot, Route};
use fastreport_units::{RuntimeAddr, Span};

use super::cached_mapping::CachedMapping;
use super::machine::Machine;
use super::moved_text::is_moved_text;
use super::target::Target;

const RANGE_SLOTS: usize = 1024;
const HINT_SLOTS: usize = 4096;
const RECENT_SLOTS: usize = 8;

/// What a range of addresses maps to.
#[derive(Clone, Copy)]
pub(super) struct Range {
    pub span: Span<RuntimeAddr>,
    pub target: Target,
    /// The file whose text the anonymous memory here is a copy of.
    pub moved_from: Target,
    pub route: Route,
    pub is_executable: bool,
}

impl Range {
    /// The object that has the code which ran here.
    pub fn code(&self) -> Option<Target> {
        [self.moved_from, self.target].into_iter().find(|target| target.is_mapped())
    }
}

#[derive(Clone, Copy)]
pub(super) struct CachedRange<'a> {
    maps: MapsSnapshot,
    pub range: Range,
    /// Set if no recovery rule and no second source of names applies.
    pub mapping: Option<CachedMapping<'a>>,
}

impl CachedRange<'_> {
    #[inline(always)]
    fn holds(&self, maps: MapsSnapshot, address: RuntimeAddr) -> bool {
        self.maps == maps && self.range.span.contains(address)
    }
}

pub(super) struct Ranges<'a> {
    /// By address space and region, the slot to try. A large mapping has many regions, but one slot.
    hints: Box<[u16; HINT_SLOTS]>,
    slots: Slots<'a>,
}

struct Slots<'a> {
    machine: &'a Machine,
    /// The first holds no address. The others are added as they are needed.
    ranges: Vec<CachedRange<'a>>,
    /// By a range's start, the slot that it goes into, or else zero.
    homes: Box<[u16; RANGE_SLOTS]>,
    /// The slots that served when a hint last failed, the latest first. Most such regions lie in a range that is known.
    recent: [u16; RECENT_SLOTS],
}

impl<'a> Ranges<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        let range = Range {
            span: Span::EMPTY,
            target: Target::UNMAPPED,
            moved_from: Target::UNMAPPED,
            route: Route::Exact,
            is_executable: false,
        };
        let mut ranges = Vec::with_capacity(1 + RANGE_SLOTS);
        ranges.push(CachedRange { maps: MapsSnapshot::EMPTY, range, mapping: None });
        let slots = Slots { machine, ranges, homes: Box::new([0; _]), recent: [0; _] };
        Self { hints: Box::new([0; _]), slots }
    }

    #[inline(always)]
    pub fn at(&mut self, maps: MapsSnapshot, address: RuntimeAddr) -> &CachedRange<'a> {
        // Most of what a stray frame-pointer walk picks up lies far from any mapping, all in one gap.
        let region = if matches!(address.0 >> 48, 1..0xffff) { 1 << 31 } else { address.0 >> 16 };
        let hint = &mut self.hints[spread(maps, region) % HINT_SLOTS];
        if !self.slots.ranges[usize::from(*hint)].holds(maps, address) {
            *hint = self.slots.find(maps, address);
        }
        &self.slots.ranges[usize::from(*hint)]
    }
}

#[inline(always)]
fn spread(maps: MapsSnapshot, number: u64) -> usize {
    ((number ^ maps.hint() << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize
}

#[inline(never)]
pub(super) fn look_up_range(machine: &Machine, maps: MapsSnapshot, address: RuntimeAddr) -> Range {
    let spaces = &machine.image.spaces;
    let found = spaces.find(maps, address);
    let mapping = found.mapping.map(|id| spaces.mapping(id));
    let beneath = found.beneath.map(|id| spaces.mapping(id));
    let code = mapping.filter(|mapping| machine.object(mapping.object).source().is_some());
    let moved_from = beneath.filter(|file| code.is_some_and(|copy| is_moved_text(machine, copy, file)));
    let target = |mapping: Option<&Mapping>| mapping.map_or(Target::UNMAPPED, Target::of);
    Range {
        span: found.range,
        target: target(mapping),
        moved_from: target(moved_from),
        route: found.route,
        is_executable: mapping.is_some_and(|mapping| mapping.is_executable),
    }
}

impl Slots<'_> {
    /// The slot of the range around an address, which is looked up unless it is among the recent.
    #[inline(never)]
    fn find(&mut self, maps: MapsSnapshot, address: RuntimeAddr) -> u16 {
        let known = self.recent.iter().position(|&slot| self.ranges[usize::from(slot)].holds(maps, address));
        let slot = match known {
            Some(at) => self.recent[at],
            None => self.fill(maps, address),
        };
        self.recent.copy_within(..known.unwrap_or(RECENT_SLOTS - 1), 1);
        self.recent[0] = slot;
        slot
    }

    /// Looks up the range around an address, and returns its slot.
    fn fill(&mut self, maps: MapsSnapshot, address: RuntimeAddr) -> u16 {
        let machine = self.machine;
        let mut range = look_up_range(machine, maps, address);
        // An unmapped address of the kernel's may yet have a symbol.
        let is_usual = range.route == Route::Exact
            && !range.moved_from.is_mapped()
            && (range.target.is_mapped() || !maps.is_kernel())
            && machine.is_live();
        let mapping = if is_usual { CachedMapping::new(machine, range.target, address, &mut range.span) } else { None };
        let home = &mut self.homes[spread(maps, range.span.start.0.rotate_right(12)) % RANGE_SLOTS];
        let cached = CachedRange { maps, range, mapping };
        if *home == 0 {
            *home = self.ranges.len() as u16;
            self.ranges.push(cached);
        } else {
            self.ranges[usize::from(*home)] = cached;
        }
        *home
    }
}
