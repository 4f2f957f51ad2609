//! How far a report can be believed: what was attributed, recovered, left unresolved or lost.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The trust summary of one or more recordings.
///
/// Every sample is counted once: as exact, under a rule in `recovered`, or in an entry of `unresolved`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trust {
    pub samples: u64,
    pub exact: u64,
    /// Samples by the name of the rule that recovered them.
    pub recovered: BTreeMap<String, u64>,
    pub unresolved: Vec<Unresolved>,
    /// Stacks that end before their root, by reason.
    pub cut_stacks: BTreeMap<String, u64>,
    /// Frame-pointer walks through code built without frame pointers, by object.
    pub missing_frame_pointers: BTreeMap<String, u64>,
    pub lost_samples: u64,
    pub lost_records: u64,
    pub throttles: u64,
    /// Gaps in hardware trace, by cause.
    pub trace_losses: BTreeMap<String, u64>,
    pub damage: Vec<Damage>,
    pub notes: BTreeSet<String>,
}

/// Samples in one object that have no name, for one reason.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Unresolved {
    pub object: String,
    pub reason: String,
    pub detail: String,
    /// What the user can do about it.
    pub remedy: String,
    pub samples: u64,
}

/// A stretch of a recording that could not be read.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Damage {
    pub file: String,
    pub offset: u64,
    pub bytes_lost: u64,
    pub cause: String,
}

impl Trust {
    /// Adds `other`. The result is [normalized](Self::normalize), so it does not depend on the order of merging.
    pub fn merge(&mut self, other: &Self) {
        for (sum, more) in [
            (&mut self.samples, other.samples),
            (&mut self.exact, other.exact),
            (&mut self.lost_samples, other.lost_samples),
            (&mut self.lost_records, other.lost_records),
            (&mut self.throttles, other.throttles),
        ] {
            *sum = sum.saturating_add(more);
        }
        for (sums, more) in [
            (&mut self.recovered, &other.recovered),
            (&mut self.cut_stacks, &other.cut_stacks),
            (&mut self.missing_frame_pointers, &other.missing_frame_pointers),
            (&mut self.trace_losses, &other.trace_losses),
        ] {
            for (name, &count) in more {
                let sum = sums.entry(name.clone()).or_default();
                *sum = sum.saturating_add(count);
            }
        }
        self.unresolved.extend_from_slice(&other.unresolved);
        self.damage.extend_from_slice(&other.damage);
        self.notes.extend(other.notes.iter().cloned());
        self.normalize();
    }

    /// Joins equal entries of `unresolved` and puts the largest first; sorts `damage` by place.
    pub fn normalize(&mut self) {
        self.unresolved.sort();
        self.unresolved.dedup_by(|next, kept| {
            let same = (&next.object, &next.reason, &next.detail, &next.remedy)
                == (&kept.object, &kept.reason, &kept.detail, &kept.remedy);
            if same {
                kept.samples = kept.samples.saturating_add(next.samples);
            }
            same
        });
        self.unresolved.sort_by_key(|entry| Reverse(entry.samples));
        self.damage.sort();
    }

    pub fn recovered_samples(&self) -> u64 {
        self.recovered.values().fold(0, |sum, &count| sum.saturating_add(count))
    }

    pub fn unresolved_samples(&self) -> u64 {
        self.unresolved.iter().fold(0, |sum, entry| sum.saturating_add(entry.samples))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unresolved(object: &str, samples: u64) -> Unresolved {
        Unresolved { object: object.into(), reason: "stripped".into(), samples, ..Unresolved::default() }
    }

    #[test]
    fn merging_adds_counts_in_either_order() {
        let first = Trust {
            samples: 9,
            recovered: [("late mapping".into(), 1)].into(),
            unresolved: vec![unresolved("a", 3), unresolved("b", 5)],
            ..Trust::default()
        };
        let second = Trust {
            samples: 6,
            recovered: [("late mapping".into(), 2)].into(),
            unresolved: vec![unresolved("a", 4)],
            ..Trust::default()
        };
        let mut forward = first.clone();
        let mut backward = second.clone();
        forward.merge(&second);
        backward.merge(&first);
        assert_eq!(forward, backward);
        assert_eq!(forward.unresolved, [unresolved("a", 7), unresolved("b", 5)]);
        assert_eq!((forward.samples, forward.recovered_samples(), forward.unresolved_samples()), (15, 3, 12));
    }
}
