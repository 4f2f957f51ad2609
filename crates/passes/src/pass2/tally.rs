//! Counting how each sample was attributed.

use fastreport_image::ObjectId;
use fastreport_profile::{Trust, Unresolved};
use fastreport_symbols::Reason;
use fastreport_unwind::End;
use foldhash::HashMap;

use crate::model::{Attribution, Location, Unknown};
use crate::recording::Recording;

/// One worker's counts.
#[derive(Default)]
pub(super) struct Tally {
    exact: u64,
    /// By object and attribution. The latest pair is counted apart, as samples come in runs.
    others: HashMap<(ObjectId, Attribution), u64>,
    latest: Option<((ObjectId, Attribution), u64)>,
    cut_stacks: Vec<(End, u64)>,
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
        let latest = self.latest.map(|(key, _)| key);
        let mut exact = 0;
        let mut again = 0;
        // Which samples have names cannot be predicted, so the usual two cases take no branch.
        for location in locations {
            exact += u64::from(location.attribution == Attribution::Exact);
            again += u64::from(latest == Some((location.object, location.attribution)));
        }
        self.exact = self.exact.saturating_add(exact);
        self.latest.iter_mut().for_each(|(_, sum)| *sum = sum.saturating_add(again));
        if exact + again < locations.len() as u64 {
            let is_left = |location: &&Location| {
                location.attribution != Attribution::Exact && latest != Some((location.object, location.attribution))
            };
            locations.iter().filter(is_left).for_each(|location| self.count(location, 1));
        }
    }

    pub fn cut_stack(&mut self, end: End) {
        match self.cut_stacks.iter_mut().find(|(known, _)| *known == end) {
            Some((_, count)) => *count += 1,
            None => self.cut_stacks.push((end, 1)),
        }
    }

    pub fn walk_astray(&mut self, object: ObjectId, samples: u64) {
        *self.astray.entry(object).or_default() += samples;
    }

    fn replace_latest(&mut self, next: Option<((ObjectId, Attribution), u64)>) {
        if let Some((key, count)) = std::mem::replace(&mut self.latest, next) {
            let sum = self.others.entry(key).or_default();
            *sum = sum.saturating_add(count);
        }
    }
}

/// The recording's trust summary, with the counts of a pass.
pub(super) fn summarize(recording: &Recording, tallies: Vec<Tally>) -> Trust {
    let mut trust = recording.trust.clone();
    let mut uncovered = HashMap::default();
    for mut tally in if recording.capabilities.attribution { tallies } else { Vec::new() } {
        tally.replace_latest(None);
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
        part.cut_stacks.extend(tally.cut_stacks.into_iter().map(|(end, count)| (describe(end).to_owned(), count)));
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

fn describe(end: End) -> &'static str {
    match end {
        End::Root => "complete",
        End::CopyRanOut => "the stack copy ran out (record with a larger --call-graph dwarf,SIZE)",
        End::NoUnwindData => "no unwind data",
        End::Unmapped => "a return address is not mapped",
        End::TooDeep => "deeper than --max-stack",
        End::BadRule => "unusable unwind data",
        End::MissingRegister => "a register was not sampled",
    }
}

fn name_of(recording: &Recording, object: ObjectId) -> String {
    recording.machine.catalog.text(recording.machine.object(object).name).safe_string()
}

/// Why an object's samples have no name, and what would give them one.
pub fn why_unresolved(recording: &Recording, index: ObjectId, why: Unknown) -> Unresolved {
    let object = recording.machine.object(index);
    let known = &recording.trust;
    let has_lost_records = known.lost_records > 0 || !known.damage.is_empty();
    let missing = match why {
        Unknown::NoSymbols => object.missing(),
        Unknown::NoSymbolHere => object.source().and_then(|source| source.incomplete()),
        Unknown::NoMapping | Unknown::Foreign => None,
    };
    let (reason, detail, remedy) = match (why, missing) {
        (_, Some(missing)) => {
            let reason = match missing.reason {
                Reason::NoFile => "file not found",
                Reason::Mismatch => "wrong file",
                Reason::Stripped => "stripped",
                Reason::Unreadable => "unreadable file",
            };
            (reason, missing.detail.as_str(), missing.remedy.as_str())
        }
        (Unknown::NoMapping, _) => (
            "no mapping",
            "nothing is known to be mapped at the address",
            match has_lost_records {
                true => "its record may be among those lost, so record again",
                false => "`fastreport explain` shows what was mapped there at other times",
            },
        ),
        (Unknown::Foreign, _) => ("guest or hypervisor", "the address lies outside the recorded system", ""),
        (Unknown::NoSymbolHere, _) => (
            "no symbol",
            "no symbol covers the address",
            "if the file is stripped, install its debug symbols, or pass --group-stripped",
        ),
        (Unknown::NoSymbols, _) => ("not code", "the memory is not executable", ""),
    };
    let object = name_of(recording, index);
    Unresolved { object, reason: reason.into(), detail: detail.into(), remedy: remedy.into(), samples: 0 }
}
