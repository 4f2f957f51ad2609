//! The trust summary as warnings.

use std::cmp::Reverse;

use fastreport_profile::{CutReason, Trust, Unresolved};

use crate::text::safe;

/// Objects with a smaller share of unnamed samples are not worth a warning, unless their file was refused.
const NOTABLE_PERCENT: f64 = 1.0;
const MOST_OBJECTS: usize = 5;
pub(crate) const FRAME_POINTER_REMEDY: &str =
    "build with -fno-omit-frame-pointer (Rust: -C force-frame-pointers=yes), or record with --call-graph dwarf";

/// One line for each stretch of a recording that could not be read.
pub fn damage(trust: &Trust) -> Vec<String> {
    let line = |damage: &fastreport_profile::Damage| {
        let place = match (damage.bytes_lost, damage.offset) {
            (0, 0) => String::new(),
            (0, offset) => format!(" (at offset {offset:#x})"),
            (bytes, offset) => format!(" ({bytes} bytes lost at offset {offset:#x})"),
        };
        safe(&format!("{}: {}{place}", damage.file, damage.cause))
    };
    trust.damage.iter().map(line).collect()
}

/// The samples and other records that the kernel dropped. The recorder counts the same loss both ways.
pub fn dropped(trust: &Trust) -> u64 {
    trust.lost_samples.max(trust.lost_records)
}

/// The samples whose stack ends early, or was walked through code without frame pointers.
pub fn bad_stacks(trust: &Trust) -> u64 {
    let counts = trust.cut_stacks.values().chain(trust.missing_frame_pointers.values());
    counts.fold(0, |sum, &count| count.saturating_add(sum)).min(trust.samples)
}

pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}

/// One line for each other thing that is notably off. There are none for a clean recording.
pub fn warnings(trust: &Trust) -> Vec<String> {
    let share = |count: u64| percent(count, trust.samples);
    let mut lines = losses(trust);
    let notable =
        trust.unresolved.iter().filter(|entry| share(entry.samples) >= NOTABLE_PERCENT || entry.reason == "wrong file");
    let mut others = trust.unresolved_samples();
    for entry in notable.take(MOST_OBJECTS) {
        others = others.saturating_sub(entry.samples);
        lines.push(format!(
            "{:.1}% of samples, in {}, have no name: {}",
            share(entry.samples),
            entry.object,
            why(entry)
        ));
    }
    if share(others) >= NOTABLE_PERCENT {
        lines.push(format!("{:.1}% of samples, in other objects, have no name; see `fastreport info`", share(others)));
    }
    let cut = trust.cut_stacks.iter().filter(|&(_, &count)| share(count) >= NOTABLE_PERCENT);
    lines.extend(cut.map(|(reason, &count)| format!("{:.1}% of stacks end early: {}", share(count), why_cut(reason))));
    let mut astray: Vec<_> = trust.missing_frame_pointers.iter().collect();
    astray.sort_by_key(|&(_, &count)| Reverse(count));
    let total = astray.iter().fold(0, |sum, &(_, &count)| count.saturating_add(sum)).min(trust.samples);
    if share(total) >= NOTABLE_PERCENT {
        let names: Vec<_> = astray.iter().take(MOST_OBJECTS).map(|(name, _)| name.as_str()).collect();
        let names = names.join(", ");
        let more = if astray.len() > MOST_OBJECTS { ", ..." } else { "" };
        lines.push(format!(
            "about {:.0}% of stacks lack callers, as they pass through code without frame pointers ({names}{more}); \
             {FRAME_POINTER_REMEDY}",
            share(total)
        ));
    }
    lines.iter().map(|line| safe(line)).collect()
}

/// The notes, and what the kernel or the trace hardware lost. The lines are not escaped.
pub(crate) fn losses(trust: &Trust) -> Vec<String> {
    let mut lines: Vec<_> = trust.notes.iter().cloned().collect();
    if let lost @ 1.. = dropped(trust) {
        lines.push(format!("the kernel lost {lost} samples; record with larger buffers (-m), with fewer samples (a lower -F or a higher -c), or with --threads"));
    }
    if trust.throttles > 0 {
        lines.push(format!(
            "the kernel throttled sampling {} times; record with a lower -F or a higher -c",
            trust.throttles
        ));
    }
    let gaps = trust.trace_losses.iter();
    lines.extend(gaps.map(|(cause, count)| {
        format!("{count} {} in the hardware trace: {cause}", if *count == 1 { "gap" } else { "gaps" })
    }));
    lines
}

/// The reason why stacks end early, and the remedy if it has one.
pub(crate) fn why_cut(reason: &str) -> String {
    match CutReason::from_name(reason).and_then(CutReason::remedy) {
        Some(remedy) => format!("{reason}; {remedy}"),
        None => reason.to_owned(),
    }
}

/// The cause, and the remedy if there is one.
pub(crate) fn why(entry: &Unresolved) -> String {
    if entry.remedy.is_empty() { entry.detail.clone() } else { format!("{}; {}", entry.detail, entry.remedy) }
}
