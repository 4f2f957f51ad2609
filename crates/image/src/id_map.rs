//! Hashing process and thread ids so that neighbours stay together.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::{FixedState, FoldHasher, RandomState};

/// So many low bits of an id are not mixed.
const NEAR_BITS: u32 = 5;

/// A table by pid or tid. The kernel hands those out in rising order, so the ones that are in use at a time are kept in
/// a few cache lines.
pub type IdMap<K, V> = std::collections::HashMap<K, V, NearState<RandomState>>;

#[derive(Clone, Debug, Default)]
pub struct NearState<State>(State);

pub struct NearHasher {
    high: FoldHasher<'static>,
    low: u64,
}

impl<State: BuildHasher<Hasher = FoldHasher<'static>>> BuildHasher for NearState<State> {
    type Hasher = NearHasher;

    #[inline]
    fn build_hasher(&self) -> NearHasher {
        NearHasher { high: self.0.build_hasher(), low: 0 }
    }
}

impl Hasher for NearHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.high.write(bytes);
    }

    #[inline]
    fn write_u32(&mut self, id: u32) {
        self.high.write_u32(id >> NEAR_BITS);
        self.low = (id % (1 << NEAR_BITS)).into();
    }

    /// A table takes an entry's place from the low bits, and its tag from the top ones.
    #[inline]
    fn finish(&self) -> u64 {
        self.high.finish() ^ self.low ^ self.low << (64 - NEAR_BITS)
    }
}

/// A hash that is the same for neighbouring ids, and in every run.
#[inline]
pub(crate) fn neighbourhood_of(key: &impl Hash) -> usize {
    NearState(FixedState::default()).hash_one(key) as usize >> NEAR_BITS
}
