//! Finding the samples that have an address.

use fastreport_passes::model::{Attribution, Error, FunctionId, Location, ModuleId, Sample};
use fastreport_passes::pass2::{self, Pass, Sink};
use fastreport_passes::recording::Recording;
use fastreport_passes::resolve::Locator;
use fastreport_units::{AddressKind, Moment, RuntimeAddr, TaskIds, Tid, TimeRange};
use foldhash::HashMap;

#[derive(Clone, Copy, Debug)]
pub struct Question {
    /// A thread. A process's first thread stands for all of them.
    pub tid: Tid,
    pub address: RuntimeAddr,
    /// Without them it is the address's first sample that is meant.
    pub times: Option<TimeRange>,
}

/// A task at a moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Occurrence {
    pub moment: Moment,
    pub ids: TaskIds,
}

/// Samples that have the address, as their own or in their stack, and agree on what it is.
#[derive(Clone, Copy, Debug)]
pub struct Hit {
    pub location: Location,
    pub samples: u64,
    pub first: Occurrence,
    pub last: Moment,
}

impl Hit {
    fn order(&self) -> (Occurrence, AddressKind) {
        (self.first, self.location.frame.kind)
    }

    fn add(&mut self, other: Self) {
        let earlier = if other.order() < self.order() { other } else { *self };
        *self = Self { samples: self.samples + other.samples, last: self.last.max(other.last), ..earlier };
    }
}

/// The first hit within the question's times, and all hits in order of time.
pub(super) fn find(recording: &Recording, question: Question) -> Result<(Option<Hit>, Vec<Hit>), Error> {
    let new = || HitFinder { question, hits: HashMap::default(), asked: None };
    let (finders, _) = pass2::run(recording, &Pass { stacks: true, max_stack: usize::MAX, ..Pass::default() }, new)?;
    let asked = finders.iter().filter_map(|finder| finder.asked).min_by_key(Hit::order);
    let mut all = new();
    finders.into_iter().flat_map(|finder| finder.hits.into_values()).for_each(|hit| all.add(hit));
    let mut hits: Vec<_> = all.hits.into_values().collect();
    hits.sort_by_key(Hit::order);
    Ok((asked, hits))
}

struct HitFinder {
    question: Question,
    hits: HashMap<(ModuleId, Option<FunctionId>, Attribution, AddressKind), Hit>,
    /// The first sample within the question's times.
    asked: Option<Hit>,
}

impl HitFinder {
    fn add(&mut self, new: Hit) {
        let Location { module, function, attribution, frame, .. } = new.location;
        self.hits.entry((module, function, attribution, frame.kind)).and_modify(|known| known.add(new)).or_insert(new);
    }
}

impl Sink for HitFinder {
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        let Question { tid, address, times } = self.question;
        if sample.ids.pid.leader() != tid && sample.ids.tid != tid {
            return;
        }
        let mut frames = [sample.location.frame].into_iter().chain(sample.stack.frames());
        let Some(frame) = frames.find(|frame| frame.address == address) else { return };
        let first = Occurrence { moment: sample.moment, ids: sample.ids };
        let new = Hit { location: locator.locate(sample, frame), samples: 1, first, last: sample.moment };
        self.add(new);
        if times.is_none_or(|times| times.contains(sample.moment.time())) {
            self.asked.get_or_insert(new).add(new);
        }
    }
}
