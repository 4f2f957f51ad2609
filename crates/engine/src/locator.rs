//! One worker's way into the image: lookups of tasks and addresses, behind small exact caches.

use std::cell::{Cell, OnceCell};

use fastreport_format::CpuMode;
use fastreport_image::{Route, SpaceId, Span, TaskId, View};
use fastreport_unwind::Code;

use crate::catalog::{Catalog, ChainId, FunctionId, TextId};
use crate::machine::Machine;
use crate::objects::{Addressing, Object};
use crate::ranges::{Range, Ranges, Target, look_up_range};
use crate::sample::{Bucket, Frame, Place, Rule, Sample, Unknown};
use crate::shortcut::Shortcut;

const TASK_SLOTS: usize = 64;
const CHAIN_SLOTS: usize = 1 << 14;

/// A task, and the address spaces it sees, over a stretch of time.
#[derive(Clone, Copy)]
pub(crate) struct Situation {
    ids: (u32, u32),
    pub valid: Span,
    pub task: Option<TaskId>,
    pub comm: TextId,
    pub user: View,
    pub kernel: View,
}

/// The inlined calls at a position in an object.
#[derive(Clone, Copy, Default)]
struct Calls {
    position: u64,
    object: u32,
    /// One more than the chain's number, or zero if nothing is inlined.
    chain: u32,
}

pub struct Locator<'a> {
    pub machine: &'a Machine,
    tasks: Box<[Situation; TASK_SLOTS]>,
    ranges: Ranges<'a>,
    /// Unlike a sink's frame cache, it serves every process. That spares most visits to the object's shared map.
    calls: OnceCell<Box<[Cell<Calls>]>>,
}

impl<'a> Locator<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        let (view, span) = (View::EMPTY, Span::EMPTY);
        let task = Situation { ids: (0, 0), valid: span, task: None, comm: TextId::EMPTY, user: view, kernel: view };
        Self { machine, tasks: Box::new([task; TASK_SLOTS]), ranges: Ranges::new(machine), calls: OnceCell::new() }
    }

    #[inline]
    pub fn catalog(&self) -> &'a Catalog {
        &self.machine.catalog
    }

    /// The name of a task at a moment.
    pub fn comm(&mut self, pid: u32, tid: u32, moment: u64) -> TextId {
        self.situation(pid, tid, moment).comm
    }

    #[inline(always)]
    pub(crate) fn situation(&mut self, pid: u32, tid: u32, moment: u64) -> &Situation {
        let slot = &mut self.tasks[tid as usize % TASK_SLOTS];
        if slot.ids != (pid, tid) || !slot.valid.contains(moment) {
            *slot = look_up_task(self.machine, pid, tid, moment);
        }
        slot
    }

    /// What lies at a frame of a sample.
    #[inline]
    pub fn place(&mut self, sample: &Sample<'_>, frame: Frame) -> Place {
        if frame == sample.place.frame { sample.place } else { self.place_in(sample.view(frame.mode), frame) }
    }

    /// What lies at an address whose mode is not recorded, such as the end of a branch.
    pub fn place_in_either_mode(&mut self, sample: &Sample<'_>, address: u64) -> Place {
        let user = self.place(sample, Frame::exact(address, CpuMode::User));
        if user.object != Machine::NO_OBJECT {
            return user;
        }
        let kernel = self.place(sample, Frame::exact(address, CpuMode::Kernel));
        if kernel.object != Machine::NO_OBJECT || address >> 63 == 1 { kernel } else { user }
    }

    /// The inlined functions and source lines of a place, if its object has debug information.
    #[inline]
    pub fn chain(&self, place: &Place) -> Option<ChainId> {
        if let Some(saved) = &self.machine.saved {
            return saved.chain(place);
        }
        let object = self.object(place.object);
        object.chain(self.catalog(), position_of(place, object), place.function, true)
    }

    /// [`Self::chain`], for callers that want only the inlined functions. Files and lines may be left out, and so may
    /// the chain of a place where nothing is inlined.
    #[inline]
    pub fn inlined_calls(&self, place: &Place) -> Option<ChainId> {
        if let Some(saved) = &self.machine.saved {
            return saved.chain(place);
        }
        let object = self.object(place.object);
        object.chains()?;
        let position = position_of(place, object);
        let hash = (position ^ u64::from(place.object) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slots = self.calls.get_or_init(|| vec![Cell::default(); CHAIN_SLOTS].into());
        let slot = &slots[(hash >> 48) as usize % CHAIN_SLOTS];
        if (slot.get().position, slot.get().object) != (position, place.object) {
            let chain = object.chain(self.catalog(), position, place.function, false);
            slot.set(Calls { position, object: place.object, chain: chain.map_or(0, |chain| chain.0 + 1) });
        }
        slot.get().chain.checked_sub(1).map(ChainId)
    }

    /// Whether [`Self::chain`] could have anything to say about a place.
    #[inline(always)]
    pub fn may_have_chain(&self, place: &Place) -> bool {
        self.machine.saved.is_some() || self.object(place.object).chains().is_some()
    }

    /// The offsets of the function around a place that has no symbol, as the object's unwind data gives them.
    pub fn function_range(&self, place: &Place) -> Option<std::ops::Range<u64>> {
        if self.machine.saved.is_some() {
            return (place.offset != 0).then_some(place.offset..place.offset.checked_add(1)?);
        }
        self.object(place.object)
            .unwind_table()?
            .function_range(place.offset.wrapping_sub(place.frame.is_return.into()))
    }

    /// What lies at a frame in an address space.
    #[inline(always)]
    pub(crate) fn place_in(&mut self, view: View, frame: Frame) -> Place {
        let catalog = self.catalog();
        match self.shortcut(view, frame) {
            Some(shortcut) => shortcut.place(catalog, frame),
            None => self.place_by_rules(view, frame),
        }
    }

    /// [`Self::place_in`] for many frames. In so short a loop, their cache misses overlap.
    #[inline(always)]
    pub(crate) fn places_in(&mut self, frames: impl ExactSizeIterator<Item = (View, Frame)>, places: &mut Vec<Place>) {
        places.resize(frames.len(), Place::NOWHERE);
        for (place, (view, frame)) in places.iter_mut().zip(frames) {
            *place = self.place_in(view, frame);
        }
    }

    #[inline(always)]
    fn shortcut(&mut self, view: View, frame: Frame) -> Option<&Shortcut<'a>> {
        if !matches!(frame.mode, CpuMode::User | CpuMode::Kernel) {
            return None;
        }
        self.ranges.at(view, frame.lookup_address()).shortcut.as_ref()
    }

    #[inline(never)]
    fn place_by_rules(&mut self, view: View, frame: Frame) -> Place {
        if let Some(place) = self.machine.saved.as_ref().and_then(|saved| saved.place(frame)) {
            return place;
        }
        if !matches!(frame.mode, CpuMode::User | CpuMode::Kernel) {
            let object =
                if frame.mode == CpuMode::GuestKernel { self.machine.guest_kernel } else { Machine::NO_OBJECT };
            return self.describe(Target { object, bias: 0 }, frame, Err(Unknown::Foreign), Bucket::Exact);
        }
        let range = &self.ranges.at(view, frame.lookup_address()).range;
        let (target, moved_from) = (range.target, range.moved_from);
        let bucket = match range.route {
            Route::Exact => Bucket::Exact,
            Route::BeforeExec => Bucket::Recovered(Rule::BeforeExec),
            Route::Late => Bucket::Recovered(Rule::LateMapping),
        };
        let (mut target, mut bucket, mut found) = (target, bucket, self.function(target, frame));
        let unmapped = target.object == Machine::NO_OBJECT;
        // The kernel's recorded range leaves out its init code and its data.
        let kernel = (unmapped && frame.mode == CpuMode::Kernel).then_some(self.machine.kernel);
        if let Some(other) = self.object(target.object).perf_map.or(kernel)
            && let Some((object, named)) = self.function_by_address(view, other, frame)
        {
            (target, found) = (Target { object, bias: 0 }, Ok(named));
        } else if moved_from.object != Machine::NO_OBJECT && found.is_err() {
            (target, found) = (moved_from, self.function(moved_from, frame));
            bucket = Bucket::Recovered(Rule::MovedText);
        } else if unmapped {
            found = Err(Unknown::NoMapping);
        }
        self.describe(target, frame, found, bucket)
    }

    /// The function at a frame in `last`, a perf map or the kernel, and the object that names it. Memory that a fork
    /// handed down is first looked for in the perf map of the process itself, and then in those of its forebears.
    #[inline(never)]
    fn function_by_address(&self, view: View, last: u32, frame: Frame) -> Option<(u32, (FunctionId, u32))> {
        let holders = self.machine.image.spaces.holders(view, frame.lookup_address());
        let maps = holders.filter_map(|pid| self.machine.perf_maps.get(&pid).copied());
        let maps = maps.map(|map| if self.object(map).module == self.object(last).module { last } else { map });
        maps.chain([last]).find_map(|object| Some((object, self.function(Target { object, bias: 0 }, frame).ok()?)))
    }

    fn function(&self, target: Target, frame: Frame) -> Result<(FunctionId, u32), Unknown> {
        let object = self.object(target.object);
        object.function(self.catalog(), target.position(object, frame.lookup_address()))
    }

    fn describe(
        &self,
        target: Target,
        frame: Frame,
        found: Result<(FunctionId, u32), Unknown>,
        bucket: Bucket,
    ) -> Place {
        let object = self.object(target.object);
        Place {
            frame,
            offset: target.offset(object, frame.address),
            module: object.module,
            module_name: object.name,
            function: found.ok().map(|(function, _)| function),
            within: found.map_or(0, |(_, within)| within.wrapping_add(frame.is_return.into())),
            bucket: found.map_or_else(Bucket::Unresolved, |_| bucket),
            object: target.object,
        }
    }

    /// The object mapped at an address, and the position of the address in it.
    pub(crate) fn object_at(&mut self, view: View, address: u64) -> Option<(&'a Object, u64)> {
        let range = &self.ranges.at(view, address).range;
        let target = [range.moved_from, range.target].into_iter().find(|target| target.object != Machine::NO_OBJECT)?;
        let object = self.object(target.object);
        Some((object, target.position(object, address)))
    }

    /// The unwind data for an address.
    #[inline]
    pub(crate) fn code(&mut self, view: View, address: u64) -> Code<'a> {
        let Some((object, offset)) = self.object_at(view, address) else { return Code::Unmapped };
        object.unwind_table().map_or(Code::NoTable, |table| Code::Object { table, offset })
    }

    #[inline(always)]
    fn object(&self, index: u32) -> &'a Object {
        &self.machine.objects[index as usize]
    }
}

/// Where a place's instruction lies in its object.
#[inline(always)]
fn position_of(place: &Place, object: &Object) -> u64 {
    let position = if object.addressing == Addressing::File { place.offset } else { place.frame.address };
    position.wrapping_sub(place.frame.is_return.into())
}

#[inline(never)]
fn look_up_task(machine: &Machine, pid: u32, tid: u32, moment: u64) -> Situation {
    let (image, mut valid) = (&machine.image, Span::ALL);
    let who = image.tasks.at(pid, tid, moment, &mut valid);
    let process = who.task.filter(|_| pid == u32::MAX).map_or(pid, |task| image.tasks.get(task).pid);
    let user = image.spaces.process_at(process, moment, &mut valid);
    let kernel = image.spaces.view(SpaceId::KERNEL, moment, &mut valid);
    let comm = who.name.map_or_else(|| machine.placeholder_name(tid), |name| TextId(name.0));
    Situation { ids: (pid, tid), valid, task: who.task, comm, user, kernel }
}

/// The object that holds the code at some addresses, for some time.
pub(crate) struct Mapped {
    pub object: u32,
    /// Added to an address, it gives the position in the object.
    pub bias: u64,
    pub span: Span,
    pub valid: Span,
}

/// What a task ran at an address of either mode. Nothing is cached.
pub(crate) fn look_up_mapped(machine: &Machine, pid: u32, tid: u32, moment: u64, address: u64) -> Option<Mapped> {
    let Situation { user, kernel, valid, .. } = look_up_task(machine, pid, tid, moment);
    [user.in_user_mode(), kernel].into_iter().find_map(|view| {
        let Range { span, target, moved_from, .. } = look_up_range(machine, view, address);
        let target @ Target { object, .. } =
            [moved_from, target].into_iter().find(|target| target.object != Machine::NO_OBJECT)?;
        let bias = target.position(&machine.objects[object as usize], 0);
        Some(Mapped { object, bias, span, valid })
    })
}
