//! The addresses that any process has had a mapping at. No hint can cover any other address, which rules out most of
//! the garbage in stacks from code without frame pointers.

use fastreport_image::Mapping;
use fastreport_units::{RuntimeAddr, Span};
use rayon::prelude::*;

/// In order, and apart.
pub(crate) struct EverMapped(Vec<Span<RuntimeAddr>>);

impl EverMapped {
    pub fn of<'a>(mappings: impl ParallelIterator<Item = &'a Mapping>) -> Self {
        let mut spans = Vec::from_par_iter(mappings.map(|mapping| mapping.span));
        spans.par_sort_unstable_by_key(|span| span.start);
        spans.dedup_by(|later, kept| {
            let adjoins = later.start <= kept.end;
            if adjoins {
                *kept = kept.hull(*later);
            }
            adjoins
        });
        spans.shrink_to_fit();
        Self(spans)
    }

    #[inline]
    pub fn contains(&self, address: RuntimeAddr) -> bool {
        let is_among =
            self.0.first().zip(self.0.last()).is_some_and(|(first, &last)| first.hull(last).contains(address));
        is_among && self.0[self.0.partition_point(|span| span.start <= address) - 1].contains(address)
    }
}
