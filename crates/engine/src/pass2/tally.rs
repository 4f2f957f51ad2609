//! Counting how each sample was attributed.

use fastreport_profile::{Trust, Unresolved};
use fastreport_symbols::Reason;
use fastreport_unwind::End;
use foldhash::HashMap;

use crate::recording::Recording;
use crate::sample::{Bucket, Place, Unknown};

/// One worker's counts.
#[derive(Default)]
pub(super) struct Tally {
    exact: u64,
    /// By object and bucket. The latest pair is counted apart, as samples come in runs.
    others: HashMap<(u32, Bucket), u64>,
    latest: Option<((u32, Bucket), u64)>,
    cut_stacks: Vec<(End, u64)>,
    /// Samples by the object in which their frame-pointer walk went astray.
    astray: HashMap<u32, u64>,
    pub losses: Trust,
}

impl Tally {
    #[inline(always)]
    pub fn count(&mut self, place: &Place, count: u64) {
        match &mut self.latest {
            _ if place.bucket == Bucket::Exact => self.exact = self.exact.saturating_add(count),
            Some((key, sum)) if *key == (place.object, place.bucket) => *sum = sum.saturating_add(count),
            _ => self.replace_latest(Some(((place.object, place.bucket), count))),
        }
    }

    /// Counts one sample at each place.
    #[inline(always)]
    pub fn count_each(&mut self, places: &[Place]) {
        let latest = self.latest.map(|(key, _)| key);
        let (mut exact, mut again) = (0, 0);
        // Which samples have names cannot be predicted, so the usual two cases take no branch.
        for place in places {
            exact += u64::from(place.bucket == Bucket::Exact);
            again += u64::from(latest == Some((place.object, place.bucket)));
        }
        self.exact = self.exact.saturating_add(exact);
        self.latest.iter_mut().for_each(|(_, sum)| *sum = sum.saturating_add(again));
        if exact + again < places.len() as u64 {
            let is_left =
                |place: &&Place| place.bucket != Bucket::Exact && latest != Some((place.object, place.bucket));
            places.iter().filter(is_left).for_each(|place| self.count(place, 1));
        }
    }

    pub fn cut_stack(&mut self, end: End) {
        match self.cut_stacks.iter_mut().find(|(known, _)| *known == end) {
            Some((_, count)) => *count += 1,
            None => self.cut_stacks.push((end, 1)),
        }
    }

    pub fn walk_astray(&mut self, object: u32, samples: u64) {
        *self.astray.entry(object).or_default() += samples;
    }

    fn replace_latest(&mut self, next: Option<((u32, Bucket), u64)>) {
        if let Some((key, count)) = std::mem::replace(&mut self.latest, next) {
            let sum = self.others.entry(key).or_default();
            *sum = sum.saturating_add(count);
        }
    }
}

/// The recording's trust summary, with the counts of a pass.
pub(super) fn summarize(recording: &Recording, tallies: Vec<Tally>) -> Trust {
    let mut trust = recording.trust.clone();
    // A saved profile brings the counts that were made when it was first read.
    for mut tally in tallies.into_iter().filter(|_| recording.saved().is_none()) {
        tally.replace_latest(None);
        let mut part = Trust { samples: tally.exact, exact: tally.exact, ..Trust::default() };
        for ((object, bucket), samples) in tally.others {
            part.samples = part.samples.saturating_add(samples);
            match bucket {
                Bucket::Exact => {}
                Bucket::Recovered(rule) => {
                    let sum = part.recovered.entry(rule.name().to_owned()).or_default();
                    *sum = sum.saturating_add(samples);
                }
                Bucket::Unresolved(why) => {
                    part.unresolved.push(Unresolved { samples, ..explain(recording, object, why) })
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

fn name_of(recording: &Recording, object: u32) -> String {
    recording.machine.catalog.text(recording.machine.objects[object as usize].name).safe_string()
}

/// Why an object's samples have no name, and what would give them one.
pub(crate) fn explain(recording: &Recording, index: u32, why: Unknown) -> Unresolved {
    let (object, known) = (&recording.machine.objects[index as usize], &recording.trust);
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
