//! Finding frame-pointer walks that went through code without frame pointers, and so lack callers or have false ones.
//!
//! About a thousand samples of a recording are inspected, whatever its size. Which ones depends only on each sample's
//! own time and address, so the estimate is the same for any number of threads.

use fastreport_format::CpuMode;
use fastreport_image::View;
use fastreport_unwind::UnwindTable;
use foldhash::HashMap;

use crate::locator::Locator;
use crate::objects::Addressing;
use crate::recording::Recording;
use crate::sample::{Bucket, Frame, Place, Unknown};
use crate::stack::Stack;

const INSPECTED: u64 = 1024;
/// The functions that call `main` or a thread's first function. Nothing of interest lies beyond them.
const STARTERS: [&str; 7] =
    ["__libc_start", "libc_start", "_start", "start_thread", "clone", "__clone", "execute_native_thread_routine"];
/// Where those are found, without their names if the library is stripped.
const RUNTIMES: [&str; 6] = ["libc.", "libc-", "libpthread", "libstdc++", "ld-", "libgomp"];

pub(super) struct Inspector {
    /// How many samples each inspected one stands for.
    pub stride: u64,
    threshold: u64,
    tables: HashMap<u32, Option<UnwindTable>>,
    /// By object and offset: whether the function there is known to keep no frame pointer.
    omits: HashMap<(u32, u64), bool>,
}

impl Inspector {
    pub fn new(recording: &Recording) -> Self {
        let samples: u64 = recording.counts.events.values().map(|counts| counts.0).sum();
        let stride = (samples / INSPECTED).max(1);
        Self { stride, threshold: u64::MAX / stride, tables: HashMap::default(), omits: HashMap::default() }
    }

    #[inline(always)]
    pub fn picks(&self, moment: u64, ip: u64) -> bool {
        (moment ^ ip << 20).wrapping_mul(0x9e37_79b9_7f4a_7c15) <= self.threshold
    }

    /// The object in which the walk of the user stack first went astray. `is_whole` says that no limit cut it.
    pub fn culprit(&mut self, stack: &Stack, is_whole: bool, user: View, locator: &mut Locator<'_>) -> Option<u32> {
        let frames = stack.frames().filter(|frame: &Frame| frame.mode == CpuMode::User);
        let places = frames.map(|frame| locator.place_in(user, frame));
        let places: Vec<_> = places.take_while(is_code).collect();
        // Compilers leave the frame pointer alone in leaf functions. That counts only if it led to no caller at all.
        let judged = if places.len() == 1 && is_whole { &places[..] } else { places.get(1..)? };
        let index = judged.iter().position(|place| self.omits_frame_pointer(place, locator))?;
        let (place, catalog) = (&judged[index], locator.catalog());
        let starts_with = |name: &[u8], starts: &[&str]| starts.iter().any(|start| name.starts_with(start.as_bytes()));
        let is_named = |place: &Place, names: &[&str]| {
            place.function.is_some_and(|function| starts_with(&catalog.function(function).symbol, names))
        };
        let in_runtime = starts_with(catalog.text(place.module_name).bytes(), &RUNTIMES);
        let is_start = is_named(place, &STARTERS) || (in_runtime && place.function.is_none());
        (!(place.frame.is_return && is_start)).then_some(place.object)
    }

    fn omits_frame_pointer(&mut self, place: &Place, locator: &Locator<'_>) -> bool {
        let offset = place.offset.wrapping_sub(place.frame.is_return.into());
        *self.omits.entry((place.object, offset)).or_insert_with(|| {
            // The object's own table would also look for a debug file, which may have to be fetched.
            let load = || {
                let object = &locator.machine.objects[place.object as usize];
                let binary = object.source().filter(|_| object.addressing == Addressing::File)?.binary()?;
                Some(UnwindTable::new(Some(binary), None))
            };
            let table = self.tables.entry(place.object).or_insert_with(load);
            table.as_ref().and_then(|table| table.keeps_frame_pointer(offset)) == Some(false)
        })
    }
}

fn is_code(place: &Place) -> bool {
    place.bucket != Bucket::Unresolved(Unknown::NoMapping)
}
