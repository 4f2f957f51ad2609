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

    pub fn cut_stack(&mut self, end: End) {
        match self.cut_stacks.iter_mut().find(|(known, _)| *known == end) {
            Some((_, count)) => *count += 1,
            None => self.cut_stacks.push((end, 1)),
        }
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
                Bucket::Recovered(rule) => *part.recovered.entry(rule.name().to_owned()).or_default() += samples,
                Bucket::Unresolved(why) => {
                    part.unresolved.push(Unresolved { samples, ..explain(recording, object, why) })
                }
            }
        }
        part.cut_stacks.extend(tally.cut_stacks.into_iter().map(|(end, count)| (describe(end).to_owned(), count)));
        trust.merge(&part);
        trust.merge(&tally.losses);
    }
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

/// Why an object's samples have no name, and what would give them one.
pub(crate) fn explain(recording: &Recording, object: u32, why: Unknown) -> Unresolved {
    let object = &recording.machine.objects[object as usize];
    let (reason, detail, remedy) = match (why, object.missing()) {
        (Unknown::NoMapping, _) => ("no mapping", "nothing is known to be mapped at the address", ""),
        (Unknown::Foreign, _) => ("guest or hypervisor", "the address lies outside the recorded system", ""),
        (Unknown::NoSymbolHere, _) => (
            "no symbol",
            "no symbol covers the address",
            "if the file is stripped, install its debug symbols, or pass --group-stripped",
        ),
        (Unknown::NoSymbols, None) => ("not code", "the memory is not executable", ""),
        (Unknown::NoSymbols, Some(missing)) => {
            let reason = match missing.reason {
                Reason::NoFile => "file not found",
                Reason::Mismatch => "wrong file",
                Reason::Stripped => "stripped",
                Reason::Unreadable => "unreadable file",
            };
            (reason, missing.detail.as_str(), missing.remedy.as_str())
        }
    };
    let object = recording.machine.catalog.text(object.name).safe_string();
    Unresolved { object, reason: reason.into(), detail: detail.into(), remedy: remedy.into(), samples: 0 }
}
