//! Stacks of a few frames, which are kept whole.
//!
//! Code without frame pointers has little else. Its stacks share nothing with those before them, and no processor can
//! predict their lengths, so each takes the same steps whatever its length.

use std::hint::select_unpredictable;

use fastreport_units::RuntimeAddr;

use super::batch::MAX_SAMPLES;
use crate::model::stack::FIRST_MARKER;

/// The most that a short stack has.
pub const SHORT_CALLERS: usize = 3;

/// A stack that starts at its sample's own location.
#[derive(Clone, Copy)]
pub struct ShortStack<'a, T> {
    /// An index into the batch.
    pub sample: usize,
    /// Its callers, and then anything.
    room: &'a [T; SHORT_CALLERS],
    length: usize,
}

impl<'a, T: Copy> ShortStack<'a, T> {
    /// Their values, innermost first.
    #[inline(always)]
    pub fn callers(self) -> &'a [T] {
        &self.room[..self.length]
    }

    /// What `part` takes from each of those, and then the `filler`. It does not branch.
    #[inline(always)]
    pub fn padded<U: Copy>(self, part: impl Fn(T) -> U, filler: U) -> [U; SHORT_CALLERS] {
        std::array::from_fn(|at| select_unpredictable(at < self.length, part(self.room[at]), filler))
    }
}

#[derive(Clone, Copy)]
struct Bounds {
    sample: u8,
    start: u8,
    length: u8,
}

const _: () = assert!(MAX_SAMPLES * SHORT_CALLERS <= u8::MAX as usize);

/// Those of one batch.
pub(super) struct ShortStacks {
    stacks: Vec<Bounds>,
    /// The first `count` are in use.
    callers: [RuntimeAddr; MAX_SAMPLES * SHORT_CALLERS],
    count: usize,
}

impl Default for ShortStacks {
    fn default() -> Self {
        Self { stacks: Vec::new(), callers: [RuntimeAddr(0); _], count: 0 }
    }
}

impl ShortStacks {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.stacks.clear();
        self.count = 0;
    }

    /// Adds a sample's `chain` if that is short, starts at `own` and has no marker. Returns its callers then, with the
    /// outermost frame again for those that it lacks.
    #[inline(always)]
    pub fn add(&mut self, sample: usize, own: RuntimeAddr, chain: &[[u8; 8]]) -> Option<[RuntimeAddr; SHORT_CALLERS]> {
        let length = chain.len().checked_sub(1).filter(|&length| length <= SHORT_CALLERS)?;
        let address = |at: usize| RuntimeAddr(u64::from_le_bytes(chain[at.min(length)]));
        let callers: [_; SHORT_CALLERS] = std::array::from_fn(|at| address(at + 1));
        if address(0) != own || callers.into_iter().fold(own, Ord::max).0 >= FIRST_MARKER {
            return None;
        }
        self.callers[self.count..][..SHORT_CALLERS].copy_from_slice(&callers);
        self.stacks.push(Bounds { sample: sample as u8, start: self.count as u8, length: length as u8 });
        self.count += length;
        Some(callers)
    }

    /// Those of one stack after the other.
    #[inline(always)]
    pub fn callers(&self) -> &[RuntimeAddr] {
        &self.callers[..self.count]
    }

    /// There are `values` for the [callers](Self::callers), and [`SHORT_CALLERS`] to spare.
    #[inline(always)]
    pub fn with_values<'a, T>(&'a self, values: &'a [T]) -> impl Iterator<Item = ShortStack<'a, T>> {
        self.stacks.iter().map_while(|&Bounds { sample, start, length }| {
            Some(ShortStack {
                sample: sample.into(),
                room: values[start.into()..].first_chunk()?,
                length: length.into(),
            })
        })
    }
}
