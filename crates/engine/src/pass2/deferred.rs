//! Deferred call chains: a sample taken in the kernel ends in a cookie, and its user frames follow in a record of their
//! own when the task returns to user mode.
//!
//! Nearly all pairs lie in one chunk, and are joined there. Pass one notes the cookies that do not, and their chains
//! are fetched before pass two.

use fastreport_format::{Attr, AttrFlag, Sample};
use foldhash::HashSet;

use crate::stack::deferred_cookie;

/// A tid and a cookie.
pub(super) type Ticket = (u32, u64);

#[derive(Default)]
pub(crate) struct DeferredLog {
    wanted: HashSet<Ticket>,
    supplied: HashSet<Ticket>,
    /// Wanted in a chunk that does not supply them.
    pub(super) strays: HashSet<Ticket>,
}

impl DeferredLog {
    pub fn applies(attr: &Attr) -> bool {
        attr.is(AttrFlag::DeferCallchain)
    }

    pub fn note(&mut self, attr: &Attr, sample: &Sample<'_>) {
        self.wanted.extend(ticket(attr, sample));
    }

    pub fn supply(&mut self, tid: u32, cookie: u64) {
        self.supplied.insert((tid, cookie));
    }

    pub fn end_chunk(&mut self) {
        self.strays.extend(self.wanted.drain().filter(|ticket| !self.supplied.contains(ticket)));
        self.supplied.clear();
    }

    pub fn append(&mut self, next: Self) {
        self.strays.extend(next.strays);
    }
}

#[inline(always)]
pub(super) fn ticket(attr: &Attr, sample: &Sample<'_>) -> Option<Ticket> {
    DeferredLog::applies(attr).then(|| Some((sample.tid, deferred_cookie(sample.callchain)?))).flatten()
}
