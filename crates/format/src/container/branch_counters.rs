//! Which events' samples have the array of branch counters.
//!
//! The kernel puts it after the branch stack of every member of a group, once any member has asked for it.

use std::ops::Range;

use crate::attr::{Event, field};
use crate::features::Features;
use crate::sample::BRANCH_COUNTERS;

/// Marks those events as if each had asked. `has_lost_features` says that the list of groups may be missing.
pub(super) fn spread_to_groups(events: &mut [Event], features: &Features, has_lost_features: bool) {
    let has_asked = |event: &Event| event.attr.branch_sample_type & BRANCH_COUNTERS != 0;
    if !events.iter().any(has_asked) {
        return;
    }
    let groups = match features.groups() {
        Some(groups) => groups.into_iter().map(|group| group.members).collect(),
        None if has_lost_features => groups_by_flags(events),
        None => Vec::new(),
    };
    // Real groups are in order and apart. Skipping others bounds the work.
    let mut next = 0;
    for group in groups {
        let Some(members) = events.get_mut(group.start.max(next)..group.end) else { continue };
        next = group.end;
        if members.iter().any(has_asked) {
            for event in members.iter_mut().filter(|event| event.attr.samples(field::BRANCH_STACK)) {
                event.attr.branch_sample_type |= BRANCH_COUNTERS;
            }
        }
    }
}

/// perf opens a leader disabled, and then its members enabled.
fn groups_by_flags(events: &[Event]) -> Vec<Range<usize>> {
    const DISABLED: u64 = 1;
    let mut groups: Vec<Range<usize>> = Vec::new();
    for (index, event) in events.iter().enumerate() {
        if event.attr.flags & DISABLED != 0 {
            groups.push(index..index + 1);
        } else if let Some(group) = groups.last_mut() {
            group.end = index + 1;
        }
    }
    groups
}
