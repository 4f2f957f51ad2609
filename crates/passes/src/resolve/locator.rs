//! One worker's way into the image: lookups of tasks and addresses, behind small exact caches.

use std::cell::{Cell, OnceCell};

use fastreport_format::CpuMode;
use fastreport_image::{MapsSnapshot, ObjectId, Route, SpaceId, TaskId};
use fastreport_units::{Bias, FileOffset, Moment, ObjectAddr, RuntimeAddr, Span, TaskIds};
use fastreport_unwind::{Arch, Code, UnwindTable};

use super::cached_mapping::{CachedMapping, Naming};
use super::machine::{Machine, Resolution};
use super::objects::{Addressing, InSymbol, Object};
use super::ranges::{Range, Ranges, look_up_range};
use super::target::Target;
use crate::model::{
    AddressSpaces, Attribution, Catalog, Frame, InlineStackId, Location, Rule, Sample, TextId, Unknown,
};

const TASK_SLOTS: usize = 512;
/// So many frames are named together. What more would fetch ahead would not stay in the nearest cache.
const NAMED_AT_ONCE: usize = 64;
const FUNCTION_SLOTS: usize = 1 << 13;

/// A task and the address spaces that it sees, for as long as neither changes.
#[derive(Clone, Copy)]
pub struct TaskContext {
    ids: TaskIds,
    pub valid: Span<Moment>,
    pub task: Option<TaskId>,
    /// The first thread of its process. A thread can outlast the use of that one's id.
    pub leader: Option<TaskId>,
    pub comm: TextId,
    pub spaces: AddressSpaces,
}

/// The kernel's address space, for as long as it does not change.
#[derive(Clone, Copy)]
struct KernelMaps {
    maps: MapsSnapshot,
    valid: Span<Moment>,
}

impl KernelMaps {
    const NONE: Self = Self { maps: MapsSnapshot::EMPTY, valid: Span::EMPTY };
}

/// A function that has no symbol. It is empty by default.
#[derive(Clone, Copy, Default)]
struct StrippedFunction {
    start: ObjectAddr,
    length: u32,
    object: ObjectId,
}

/// The addresses that one unwind table serves.
#[derive(Clone, Copy)]
struct UnwindRange<'a> {
    maps: MapsSnapshot,
    span: Span<RuntimeAddr>,
    bias: Bias,
    table: &'a UnwindTable,
}

pub struct Locator<'a> {
    pub machine: &'a Machine,
    tasks: Box<[TaskContext; TASK_SLOTS]>,
    /// The latest, which all tasks share.
    kernel: KernelMaps,
    ranges: Ranges<'a>,
    namings: Vec<Naming<'a>>,
    /// That of the latest frame to be unwound, which its caller mostly shares.
    unwind_range: Option<UnwindRange<'a>>,
    /// By offset, the one that was last found near there.
    stripped: OnceCell<Box<[Cell<StrippedFunction>]>>,
}

impl<'a> Locator<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        let none = TaskContext {
            ids: TaskIds::NONE,
            valid: Span::EMPTY,
            task: None,
            leader: None,
            comm: TextId::EMPTY,
            spaces: AddressSpaces::EMPTY,
        };
        Self {
            machine,
            tasks: Box::new([none; TASK_SLOTS]),
            kernel: KernelMaps::NONE,
            ranges: Ranges::new(machine),
            namings: Vec::new(),
            unwind_range: None,
            stripped: OnceCell::new(),
        }
    }

    #[inline]
    pub fn catalog(&self) -> &'a Catalog {
        &self.machine.catalog
    }

    #[inline(always)]
    pub fn task_context(&mut self, ids: TaskIds, moment: Moment) -> &TaskContext {
        let slot = &mut self.tasks[ids.tid.raw() as usize % TASK_SLOTS];
        if slot.ids != ids || !slot.valid.contains(moment) {
            *slot = look_up_task(self.machine, ids, moment, &mut self.kernel);
        }
        slot
    }

    /// What lies at a frame of a sample.
    #[inline]
    pub fn locate(&mut self, sample: &Sample<'_>, frame: Frame) -> Location {
        if frame == sample.location.frame {
            sample.location
        } else {
            self.locate_in(sample.spaces.of(frame.mode), frame)
        }
    }

    /// What lies at an address whose mode is not recorded, such as the end of a branch.
    pub fn locate_in_either_mode(&mut self, sample: &Sample<'_>, address: RuntimeAddr) -> Location {
        let user = self.locate(sample, Frame::exact(address, CpuMode::User));
        if user.object != ObjectId::UNMAPPED {
            return user;
        }
        let kernel = self.locate(sample, Frame::exact(address, CpuMode::Kernel));
        if kernel.object != ObjectId::UNMAPPED || address.is_in_upper_half() { kernel } else { user }
    }

    /// What lies at a frame in an address space.
    #[inline(always)]
    pub fn locate_in(&mut self, maps: MapsSnapshot, frame: Frame) -> Location {
        let catalog = self.catalog();
        match self.cached_mapping(maps, frame).and_then(|mapping| mapping.locate(catalog, frame)) {
            Some(location) => location,
            None => self.locate_by_rules(maps, frame),
        }
    }

    /// [`Self::locate_in`] for many items, of which `frame_of` gives the frames. Their cache misses overlap.
    #[inline(always)]
    pub(crate) fn locate_all<T>(
        &mut self,
        items: &[T],
        frame_of: impl Fn(&T) -> (MapsSnapshot, Frame),
        locations: &mut Vec<Location>,
    ) {
        locations.resize(items.len(), Location::NOWHERE);
        let mut namings = std::mem::take(&mut self.namings);
        for (items, locations) in items.chunks(NAMED_AT_ONCE).zip(locations.chunks_mut(NAMED_AT_ONCE)) {
            namings.clear();
            for (index, (item, location)) in items.iter().zip(&mut *locations).enumerate() {
                let (maps, frame) = frame_of(item);
                match self.cached_mapping(maps, frame) {
                    Some(mapping) => {
                        namings.push(mapping.start_naming(frame, index));
                        *location = mapping.unnamed(frame);
                    }
                    None => self.locate_alone(maps, frame, location),
                }
            }
            namings.iter().for_each(|naming| naming.search.advance());
            namings.iter_mut().for_each(Naming::find_symbol);
            for naming in &namings {
                let location = &mut locations[naming.index];
                if !naming.finish(location) {
                    let (maps, frame) = frame_of(&items[naming.index]);
                    self.locate_alone(maps, frame, location);
                }
            }
        }
        self.namings = namings;
    }

    /// It fills in `location` rather than return one, which would make the usual way copy its own.
    #[inline(never)]
    fn locate_alone(&mut self, maps: MapsSnapshot, frame: Frame, location: &mut Location) {
        *location = self.locate_in(maps, frame);
    }

    /// The inlined functions and source lines of a location, if its object has debug information.
    #[inline]
    pub fn inline_stack(&self, location: &Location) -> Option<InlineStackId> {
        if !self.machine.is_live() {
            return location.presolved_inlines;
        }
        let object = self.machine.object(location.object);
        object.inline_stack(self.catalog(), self.object_address(location), location.function, true)
    }

    /// [`Self::inline_stack`], for callers that want only the inlined functions. Files and lines may be left out, and so
    /// may the stack of a location where nothing is inlined.
    #[inline]
    pub fn inlined_calls(&self, location: &Location) -> Option<InlineStackId> {
        if !self.machine.is_live() {
            return location.presolved_inlines;
        }
        let object = self.machine.object(location.object);
        object.inline_stacks()?;
        object.inline_stack(self.catalog(), self.object_address(location), location.function, false)
    }

    /// Whether [`Self::inline_stack`] could have anything to say about a location.
    #[inline(always)]
    pub fn may_have_inline_stack(&self, location: &Location) -> bool {
        !self.machine.is_live() || self.machine.object(location.object).inline_stacks().is_some()
    }

    /// The number by which a location's object knows a byte of its instruction.
    #[inline(always)]
    pub fn object_address(&self, location: &Location) -> ObjectAddr {
        match self.machine.object(location.object).addressing {
            Addressing::File => location.lookup_offset(),
            Addressing::Absolute | Addressing::Module => ObjectAddr::absolute(location.frame.lookup_address()),
        }
    }

    /// The function around a location that has no symbol, as the object's unwind data gives it.
    #[inline]
    pub fn stripped_function(&self, location: &Location) -> Option<Span<ObjectAddr>> {
        if !self.machine.is_live() {
            // A profile keeps only where it starts.
            return (location.offset != ObjectAddr::default()).then_some(Span::with_length(location.offset, 0));
        }
        let address = location.lookup_offset();
        let slots = self.stripped.get_or_init(|| vec![Cell::default(); FUNCTION_SLOTS].into());
        let slot = &slots[((address.0 >> 8) as usize ^ location.object.index() << 8) % FUNCTION_SLOTS];
        let StrippedFunction { start, length, object } = slot.get();
        let known = Span::with_length(start, length.into());
        if object == location.object && known.contains(address) {
            return Some(known);
        }
        let (table, file_start) = self.machine.object(location.object).unwind_table(address)?;
        let range = table.function_range(FileOffset(address.offset_from(file_start)))?;
        let start = file_start.wrapping_add(range.start.0);
        let length = u32::try_from(range.end.0.wrapping_sub(range.start.0)).unwrap_or(0);
        slot.set(StrippedFunction { start, length, object: location.object });
        Some(Span::with_length(start, length.into()))
    }

    /// The unwind data for an address.
    #[inline(always)]
    pub(crate) fn code(&mut self, arch: Arch, maps: MapsSnapshot, address: RuntimeAddr) -> Code<'a> {
        match &self.unwind_range {
            Some(range) if range.maps == maps && range.span.contains(address) => {
                Code::Object { table: range.table, offset: FileOffset(range.bias.apply(address).0) }
            }
            _ => self.find_code(arch, maps, address),
        }
    }

    #[inline(never)]
    fn find_code(&mut self, arch: Arch, maps: MapsSnapshot, address: RuntimeAddr) -> Code<'a> {
        let range = &self.ranges.at(maps, address).range;
        let Some(target) = range.code() else { return Code::Unmapped };
        if !range.is_executable {
            return Code::Data;
        }
        let object = self.machine.object(target.object);
        let bias = target.lookup_bias(object);
        let table = object.only_unwind_table(bias.apply(address));
        self.unwind_range = table.map(|table| UnwindRange { maps, span: range.span, bias, table });
        object.unwind_data(arch, bias.apply(address))
    }

    #[inline(always)]
    fn cached_mapping(&mut self, maps: MapsSnapshot, frame: Frame) -> Option<&CachedMapping<'a>> {
        if !matches!(frame.mode, CpuMode::User | CpuMode::Kernel) {
            return None;
        }
        self.ranges.at(maps, frame.lookup_address()).mapping.as_ref()
    }

    #[inline(never)]
    fn locate_by_rules(&mut self, maps: MapsSnapshot, frame: Frame) -> Location {
        if let Resolution::Presolved(locations) = &self.machine.resolution {
            return locations.at(frame.address);
        }
        if !matches!(frame.mode, CpuMode::User | CpuMode::Kernel) {
            let object = if frame.mode == CpuMode::GuestKernel { Machine::GUEST_KERNEL } else { ObjectId::UNMAPPED };
            return self.describe(Target::absolute(object), frame, Err(Unknown::Foreign), Attribution::Exact);
        }
        let Range { target, moved_from, route, .. } = self.ranges.at(maps, frame.lookup_address()).range;
        let object = self.machine.object(target.object);
        if frame.is_return() && object.starts_trampoline(target.lookup_bias(object).apply(frame.address)) {
            return self.locate_by_rules(maps, Frame::exact(frame.address, frame.mode));
        }
        let attribution = match route {
            Route::Exact => Attribution::Exact,
            Route::BeforeExec => Attribution::Recovered(Rule::BeforeExec),
            Route::Late => Attribution::Recovered(Rule::LateMapping),
        };
        let found = if target.is_mapped() { self.function(target, frame) } else { Err(Unknown::NoMapping) };
        // The kernel's recorded range leaves out its init code and its data.
        let kernel = (!target.is_mapped() && frame.mode == CpuMode::Kernel).then_some(Machine::KERNEL);
        if let Some(other) = object.perf_map.or(kernel)
            && let Some((object, named)) = self.function_by_address(maps, other, frame)
        {
            self.describe(Target::absolute(object), frame, Ok(named), attribution)
        } else if moved_from.is_mapped() && found.is_err() {
            self.describe(moved_from, frame, self.function(moved_from, frame), Attribution::Recovered(Rule::MovedText))
        } else {
            self.describe(target, frame, found, attribution)
        }
    }

    /// The function at a frame in `last`, a perf map or the kernel, and the object that names it. Memory that a fork
    /// handed down is first looked for in the perf map of the process itself, and then in those of its forebears.
    #[inline(never)]
    fn function_by_address(&self, maps: MapsSnapshot, last: ObjectId, frame: Frame) -> Option<(ObjectId, InSymbol)> {
        let machine = self.machine;
        let holders = machine.image.spaces.holders(maps, frame.lookup_address());
        let perf_maps = holders.filter_map(|pid| machine.perf_maps.get(&pid).copied());
        let perf_maps =
            perf_maps.map(|map| if machine.object(map).module == machine.object(last).module { last } else { map });
        perf_maps.chain([last]).find_map(|object| Some((object, self.function(Target::absolute(object), frame).ok()?)))
    }

    fn function(&self, target: Target, frame: Frame) -> Result<InSymbol, Unknown> {
        let object = self.machine.object(target.object);
        object.function(self.catalog(), target.lookup_bias(object).apply(frame.lookup_address()))
    }

    fn describe(
        &self,
        target: Target,
        frame: Frame,
        found: Result<InSymbol, Unknown>,
        attribution: Attribution,
    ) -> Location {
        let object: &Object = self.machine.object(target.object);
        Location {
            frame,
            offset: target.shown_bias(object).apply(frame.address),
            module: object.module,
            module_name: object.name,
            function: found.ok().map(|found| found.function),
            symbol_offset: found.map_or(0, |found| found.offset_of(frame)),
            attribution: found.map_or_else(Attribution::Unresolved, |_| attribution),
            object: target.object,
            presolved_inlines: None,
        }
    }
}

#[inline(never)]
fn look_up_task(machine: &Machine, ids: TaskIds, moment: Moment, kernel: &mut KernelMaps) -> TaskContext {
    let image = &machine.image;
    if !kernel.valid.contains(moment) {
        kernel.valid = Span::ALL;
        kernel.maps = image.spaces.snapshot(SpaceId::KERNEL, moment, &mut kernel.valid);
    }
    let mut valid = kernel.valid;
    let named = image.tasks.at(ids, moment, &mut valid);
    let process = match named.task {
        Some(task) if ids.pid.is_none() => image.tasks.get(task).ids.pid,
        _ => ids.pid,
    };
    let user = image.spaces.process_at(process, moment, &mut valid);
    let comm = named.name.map_or_else(|| machine.placeholder_name(ids.tid), |name| TextId(name.0));
    let leader =
        if ids.is_leader() { named.task } else { image.tasks.at(TaskIds::leader_of(ids.pid), moment, &mut valid).task };
    TaskContext { ids, valid, task: named.task, leader, comm, spaces: AddressSpaces { user, kernel: kernel.maps } }
}

/// The object that holds the code at some addresses, for some time.
pub struct MappedCode {
    pub object: ObjectId,
    pub bias: Bias,
    pub span: Span<RuntimeAddr>,
    pub valid: Span<Moment>,
}

/// What a task ran at an address of either mode. Nothing is cached.
pub fn look_up_code(machine: &Machine, ids: TaskIds, moment: Moment, address: RuntimeAddr) -> Option<MappedCode> {
    let TaskContext { spaces, valid, .. } = look_up_task(machine, ids, moment, &mut { KernelMaps::NONE });
    [spaces.user.in_user_mode(), spaces.kernel].into_iter().find_map(|maps| {
        let range = look_up_range(machine, maps, address);
        let target = range.code()?;
        let bias = target.lookup_bias(machine.object(target.object));
        Some(MappedCode { object: target.object, bias, span: range.span, valid })
    })
}
