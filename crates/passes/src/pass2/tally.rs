//! Counting how each sample was attributed.

use fastreport_image::ObjectId;
use fastreport_profile::{CutReason, Trust, Unresolved};
use foldhash::HashMap;

use super::unresolved::why_unresolved;
use crate::model::{Attribution, Location, Unknown};
use crate::recording::Recording;

/// One worker's counts.
#[derive(Default)]
pub(super) struct Tally {
    exact: u64,
    /// By object and attribution. The latest pair is counted apart, as samples come in runs.
    others: HashMap<(ObjectId, Attribution), u64>,
    latest: Option<((ObjectId, Attribution), u64)>,
    cut_stacks: Vec<(CutReason, u64)>,
    /// Samples by the object in which their frame-pointer walk went astray.
    astray: HashMap<ObjectId, u64>,
    pub losses: Trust,
}

impl Tally {
    #[inline(always)]
    pub fn count(&mut self, location: &Location, count: u64) {
        match &mut self.latest {
            _ if location.attribution == Attribution::Exact => self.exact = self.exact.saturating_add(count),
            Some((key, sum)) if *key == (location.object, location.attribution) => *sum = sum.saturating_add(count),
            _ => self.replace_latest(Some(((location.object, location.attribution), count))),
        }
    }

    /// Counts one sample at each location.
    #[inline(always)]
    pub fn count_each(&mut self, locations: &[Location]) {
        let latest = match self.latest {
            Some(((object, Attribution::Unresolved(why)), _)) => Some((object, why)),
            _ => None,
        };
        let is_latest = |location: &Location| {
            latest.is_some_and(|(object, why)| {
                (location.object == object) & (location.attribution == Attribution::Unresolved(why))
            })
        };
        let mut exact = 0;
        let mut again = 0;
        // Which samples have names cannot be predicted, so the usual two cases take no branch.
        for location in locations {
            exact += u64::from(location.attribution == Attribution::Exact);
            again += u64::from(is_latest(location));
        }
        self.exact = self.exact.saturating_add(exact);
        self.latest.iter_mut().for_each(|(_, sum)| *sum = sum.saturating_add(again));
        if exact + again < locations.len() as u64 {
            let is_left = |location: &&Location| location.attribution != Attribution::Exact && !is_latest(location);
            locations.iter().filter(is_left).for_each(|location| self.count(location, 1));
        }
    }

    pub fn cut_stack(&mut self, reason: CutReason) {
        self.add_cut_stacks(reason, 1);
    }

    fn add_cut_stacks(&mut self, reason: CutReason, count: u64) {
        match self.cut_stacks.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, sum)) => *sum += count,
            None => self.cut_stacks.push((reason, count)),
        }
    }

    pub fn walk_astray(&mut self, object: ObjectId, samples: u64) {
        *self.astray.entry(object).or_default() += samples;
    }

    fn add(mut self, mut other: Self) -> Self {
        other.replace_latest(None);
        self.exact = self.exact.saturating_add(other.exact);
        other.others.into_iter().for_each(|counted| self.add_other(counted));
        other.astray.into_iter().for_each(|(object, samples)| self.walk_astray(object, samples));
        other.cut_stacks.into_iter().for_each(|(reason, count)| self.add_cut_stacks(reason, count));
        self.losses.merge(&other.losses);
        self
    }

    fn add_other(&mut self, (key, count): ((ObjectId, Attribution), u64)) {
        let sum = self.others.entry(key).or_default();
        *sum = sum.saturating_add(count);
    }

    fn replace_latest(&mut self, next: Option<((ObjectId, Attribution), u64)>) {
        if let Some(counted) = std::mem::replace(&mut self.latest, next) {
            self.add_other(counted);
        }
    }
}

/// The recording's trust summary, with the counts of a pass.
pub(super) fn summarize(recording: &Recording, tallies: Vec<Tally>) -> Trust {
    let mut trust = recording.trust.clone();
    let mut uncovered = HashMap::default();
    if recording.capabilities.attribution {
        let tally = tallies.into_iter().fold(Tally::default(), Tally::add);
        let mut part = Trust { samples: tally.exact, exact: tally.exact, ..Trust::default() };
        for ((object, attribution), samples) in tally.others {
            part.samples = part.samples.saturating_add(samples);
            match attribution {
                Attribution::Exact => {}
                Attribution::Recovered(rule) => {
                    let sum = part.recovered.entry(rule.name().to_owned()).or_default();
                    *sum = sum.saturating_add(samples);
                }
                Attribution::Unresolved(why) => {
                    if why == Unknown::NoSymbolHere {
                        *uncovered.entry(object).or_default() += samples;
                    }
                    part.unresolved.push(Unresolved { samples, ..why_unresolved(recording, object, why) })
                }
            }
        }
        part.cut_stacks.extend(tally.cut_stacks.into_iter().map(|(reason, count)| (reason.name().to_owned(), count)));
        for (object, samples) in tally.astray {
            *part.missing_frame_pointers.entry(name_of(recording, object)).or_default() += samples;
        }
        trust.merge(&part);
        trust.merge(&tally.losses);
    }
    // These are estimates, which chance can push past the whole.
    trust.missing_frame_pointers.values_mut().for_each(|count| *count = trust.samples.min(*count));
    trust.notes.extend(recording.session.store.warnings().iter().map(ToString::to_string));
    super::doubts::add(recording, &uncovered, &mut trust);
    trust.normalize();
    trust
}

fn name_of(recording: &Recording, object: ObjectId) -> String {
    recording.machine.catalog.text(recording.machine.object(object).name).safe_string()
}
