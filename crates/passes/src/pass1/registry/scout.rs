//! Guessing from the first spans which files are sampled most, so that they can be read while pass one goes on.
//!
//! Otherwise all workers of pass two would wait for the program's symbols, then for a library's, and so on. The guess
//! ignores times, forks and execs. It only fills caches, so a wrong one costs time and changes no result.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_channel::{Receiver, Sender, unbounded};
use fastreport_image::{MappingClass, ObjectId};
use fastreport_units::{Pid, RuntimeAddr, Span};
use foldhash::HashMap;

use crate::pass1::changes::{Change, ChangeKind, NewMapping};

const SPANS: usize = 64;
const MOST_MAPPINGS: usize = 1 << 14;
const MOST_FILES: usize = 6;
/// A file is read once so many of the sightings lie in it.
const LEAST_SIGHTINGS: u32 = 3;
/// How many sightings a span may bring.
pub(crate) const SPAN_SIGHTINGS: usize = 64;

/// Where the first sample of a chunk was taken.
pub(crate) struct Sighting {
    pub pid: Pid,
    pub ip: RuntimeAddr,
}

/// What one span held.
struct News {
    code: Vec<NewMapping>,
    sightings: Vec<Sighting>,
}

pub(super) struct Scout {
    spans: AtomicUsize,
    mappings: AtomicUsize,
    /// A worker that finds `seen` in use leaves its news here, for the next.
    tell: Sender<News>,
    unread: Receiver<News>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// The code of files that each process has mapped, in the order that it was heard of.
    code: HashMap<Pid, Vec<(Span<RuntimeAddr>, ObjectId)>>,
    sightings: HashMap<ObjectId, u32>,
    files: usize,
}

impl Scout {
    pub fn new() -> Self {
        let (tell, unread) = unbounded();
        Self { spans: AtomicUsize::new(0), mappings: AtomicUsize::new(0), tell, unread, seen: Mutex::default() }
    }

    /// Takes what a span held, and returns the objects that have now proved worth reading. None is returned twice.
    pub fn add<'a>(&self, changes: impl Iterator<Item = &'a Change>, sightings: Vec<Sighting>) -> Vec<ObjectId> {
        if self.spans.fetch_add(1, Relaxed) >= SPANS {
            return Vec::new();
        }
        let code = changes.filter_map(|change| match change.kind {
            ChangeKind::Map(new @ NewMapping { class: MappingClass::File, is_executable: true, .. }) => Some(new),
            _ => None,
        });
        let mut code = Vec::from_iter(code.take(MOST_MAPPINGS.saturating_sub(self.mappings.load(Relaxed))));
        // Workers finish their first spans together, and have all seen the same room.
        code.truncate(MOST_MAPPINGS.saturating_sub(self.mappings.fetch_add(code.len(), Relaxed)));
        _ = self.tell.send(News { code, sightings });
        let Ok(mut seen) = self.seen.try_lock() else { return Vec::new() };
        self.unread.try_iter().flat_map(|news| seen.add(news)).collect()
    }
}

impl Seen {
    fn add(&mut self, News { code, sightings }: News) -> Vec<ObjectId> {
        for NewMapping { pid, span, object, .. } in code {
            self.code.entry(pid).or_default().push((span, object));
        }
        let object_of = |Sighting { pid, ip }| {
            self.code.get(&pid)?.iter().rfind(|(span, _)| span.contains(ip)).map(|&(_, object)| object)
        };
        let proves_it = |&object: &ObjectId| {
            let count = self.sightings.entry(object).or_default();
            *count += 1;
            *count == LEAST_SIGHTINGS
        };
        let found = sightings.into_iter().filter_map(object_of).filter(proves_it);
        let found = Vec::from_iter(found.take(MOST_FILES - self.files));
        self.files += found.len();
        found
    }
}

#[test]
fn a_file_is_named_once_when_it_has_been_sighted_often_and_only_a_few_are() {
    use fastreport_units::{FileOffset, Moment};

    let address = |object: u32| RuntimeAddr(u64::from(object) << 12);
    let map = |pid, object| {
        let mapping = NewMapping {
            pid: Pid::new(pid),
            span: Span::with_length(address(object), 1 << 12),
            offset: FileOffset(0),
            object: ObjectId(object),
            class: MappingClass::File,
            is_executable: true,
            is_inferred: false,
        };
        Change { moment: Moment::START, kind: ChangeKind::Map(mapping) }
    };
    let scout = Scout::new();
    let add = |changes: &[Change], objects: &[u32]| {
        let sightings =
            Vec::from_iter(objects.iter().map(|&object| Sighting { pid: Pid::new(1), ip: address(object) }));
        Vec::from_iter(scout.add(changes.iter(), sightings).into_iter().map(|object| object.0))
    };
    assert_eq!(add(&[map(1, 3), map(1, 4), map(2, 5)], &[3, 4, 3, 5, 5, 5]), [0; 0]);
    assert_eq!(add(&[], &[4, 3, 3, 3, 3]), [3]);
    let many = Vec::from_iter(10..20);
    assert_eq!(add(&Vec::from_iter(many.iter().map(|&object| map(1, object))), &many.repeat(3)), [10, 11, 12, 13, 14]);
    assert_eq!(add(&[], &[4]), [0; 0]);
}
