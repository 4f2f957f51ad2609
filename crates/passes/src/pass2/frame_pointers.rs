//! Finding frame-pointer walks that went through code without frame pointers, and so lack callers or have false ones.
//!
//! About a thousand samples of a recording are inspected, whatever its size. Which ones depends only on each sample's
//! own time and address, so the estimate is the same for any number of threads.

use fastreport_format::CpuMode;
use fastreport_image::{MapsSnapshot, ObjectId};
use fastreport_units::{Moment, ObjectAddr, RuntimeAddr};
use fastreport_unwind::UnwindTable;
use foldhash::HashMap;

use crate::model::{Attribution, Frame, Location, Stack, Unknown};
use crate::recording::Recording;
use crate::resolve::Locator;

const INSPECTED: u64 = 1024;
/// The functions that call `main` or a thread's first function. Nothing of interest lies beyond them.
const STARTERS: [&str; 7] =
    ["__libc_start", "libc_start", "_start", "start_thread", "clone", "__clone", "execute_native_thread_routine"];
/// musl's, whose names begin too many others.
const MUSL_STARTERS: [&[u8]; 2] = [b"start", b"start_c11"];
/// Where those are found, without their names if the library is stripped.
const RUNTIMES: [&str; 6] = ["libc.", "libc-", "libpthread", "libstdc++", "ld-", "libgomp"];

pub(super) struct Inspector {
    /// How many samples each inspected one stands for.
    pub stride: u64,
    threshold: u64,
    tables: HashMap<ObjectId, Option<UnwindTable>>,
    /// By object and offset: whether the function there is known to keep no frame pointer.
    omits: HashMap<(ObjectId, ObjectAddr), bool>,
}

impl Inspector {
    pub fn new(recording: &Recording) -> Self {
        let stride = (recording.counts.samples() / INSPECTED).max(1);
        Self { stride, threshold: u64::MAX / stride, tables: HashMap::default(), omits: HashMap::default() }
    }

    #[inline(always)]
    pub fn picks(&self, moment: Moment, ip: RuntimeAddr) -> bool {
        (moment.0 ^ ip.0 << 20).wrapping_mul(0x9e37_79b9_7f4a_7c15) <= self.threshold
    }

    /// The object in which the walk of the user stack first went astray. `is_whole` says that no limit cut it.
    pub fn culprit(
        &mut self,
        stack: &Stack,
        is_whole: bool,
        user: MapsSnapshot,
        locator: &mut Locator<'_>,
    ) -> Option<ObjectId> {
        let frames = stack.frames().filter(|frame: &Frame| frame.mode == CpuMode::User);
        let locations = frames.map(|frame| locator.locate_in(user, frame));
        let locations: Vec<_> = locations.take_while(is_code).collect();
        // Compilers leave the frame pointer alone in leaf functions. That counts only if it led to no caller at all.
        let judged = if locations.len() == 1 && is_whole { &locations[..] } else { locations.get(1..)? };
        // A trampoline, which is the one caller with an exact address, has no frame of its own.
        let is_trampoline = |location: &Location| locations.len() > 1 && !location.frame.is_return();
        let index = judged
            .iter()
            .position(|location| !is_trampoline(location) && self.omits_frame_pointer(location, locator))?;
        let location = &judged[index];
        let catalog = locator.catalog();
        let starts_with = |name: &[u8], starts: &[&str]| starts.iter().any(|start| name.starts_with(start.as_bytes()));

        let is_start = match location.function.map(|function| &*catalog.function(function).symbol) {
            Some(symbol) => starts_with(symbol, &STARTERS) || MUSL_STARTERS.contains(&symbol),
            None => starts_with(catalog.text(location.module_name).bytes(), &RUNTIMES),
        };
        (!(location.frame.is_return() && is_start)).then_some(location.object)
    }

    fn omits_frame_pointer(&mut self, location: &Location, locator: &Locator<'_>) -> bool {
        let offset = location.lookup_offset();
        *self.omits.entry((location.object, offset)).or_insert_with(|| {
            // The object's own table would also look for a debug file, which may have to be fetched.
            let load = || {
                let binary = locator.machine.object(location.object).file()?.binary()?;
                Some(UnwindTable::new(Some(binary), None))
            };
            let table = self.tables.entry(location.object).or_insert_with(load);
            table.as_ref().and_then(|table| table.keeps_frame_pointer(offset.file_offset())) == Some(false)
        })
    }
}

fn is_code(location: &Location) -> bool {
    location.attribution != Attribution::Unresolved(Unknown::NoMapping)
}
