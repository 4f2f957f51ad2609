//! From the id in a record to the index of its event.

use foldhash::HashMap;

use crate::attr::Event;

/// The kernel numbers events as they are opened, so the ids of a recording mostly lie within so many.
const MOST_NEARBY: u64 = 1 << 14;

#[derive(Clone, Debug)]
pub(crate) struct EventIds {
    all: HashMap<u64, usize>,
    /// The same for the ids from `lowest` on, which spares hashing.
    nearby: Vec<Option<u16>>,
    lowest: u64,
    has_one_event: bool,
}

impl EventIds {
    pub fn of(events: &[Event]) -> Self {
        let ids = events.iter().enumerate().flat_map(|(index, event)| event.ids.iter().map(move |&id| (id, index)));
        let all: HashMap<_, _> = ids.collect();
        let lowest = all.keys().copied().min().unwrap_or(0);
        let highest = all.keys().copied().max().unwrap_or(0).min(lowest.saturating_add(MOST_NEARBY));
        let nearby = (lowest..=highest).map(|id| u16::try_from(*all.get(&id)?).ok()).collect();
        Self { all, nearby, lowest, has_one_event: events.len() == 1 }
    }

    #[inline(always)]
    pub fn get(&self, id: u64) -> Option<usize> {
        match usize::try_from(id.wrapping_sub(self.lowest)).ok().and_then(|index| self.nearby.get(index)) {
            Some(&Some(event)) => Some(event.into()),
            _ => self.search(id),
        }
    }

    /// Synthesized records have id 0, which stands for the first event.
    #[inline(never)]
    fn search(&self, id: u64) -> Option<usize> {
        self.all.get(&id).copied().or((id == 0 || self.has_one_event).then_some(0))
    }
}
