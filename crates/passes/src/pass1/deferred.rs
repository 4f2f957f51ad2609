//! Deferred call chains: a sample taken in the kernel ends in a cookie, and its user frames follow in a record of their
//! own when the task returns to user mode.
//!
//! Nearly all pairs lie in one chunk, and are joined there. Pass one notes the cookies that do not, and their chains
//! are fetched before pass two.

use fastreport_format::{Attr, AttrFlag, Sample};
use fastreport_units::Tid;
use foldhash::HashSet;

use crate::model::stack::deferred_cookie;

/// What joins a sample to its deferred call chain.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CookieKey {
    pub tid: Tid,
    pub cookie: u64,
}

#[derive(Default)]
pub(crate) struct DeferredLog {
    wanted: HashSet<CookieKey>,
    supplied: HashSet<CookieKey>,
    /// Wanted in a chunk that does not supply them.
    pub(super) strays: HashSet<CookieKey>,
}

impl DeferredLog {
    pub fn applies(attr: &Attr) -> bool {
        attr.is(AttrFlag::DeferCallchain)
    }

    pub fn note(&mut self, attr: &Attr, sample: &Sample<'_>) {
        self.wanted.extend(cookie_key(attr, sample));
    }

    pub fn supply(&mut self, tid: Tid, cookie: u64) {
        self.supplied.insert(CookieKey { tid, cookie });
    }

    pub fn end_chunk(&mut self) {
        self.strays.extend(self.wanted.drain().filter(|key| !self.supplied.contains(key)));
        self.supplied.clear();
    }

    pub fn append(&mut self, next: Self) {
        self.strays.extend(next.strays);
    }
}

#[inline(always)]
pub(crate) fn cookie_key(attr: &Attr, sample: &Sample<'_>) -> Option<CookieKey> {
    if !DeferredLog::applies(attr) {
        return None;
    }
    Some(CookieKey { tid: sample.ids.tid, cookie: deferred_cookie(sample.callchain)? })
}
