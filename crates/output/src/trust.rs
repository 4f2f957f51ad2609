//! The trust summary as warnings.

use fastreport_profile::Trust;

use crate::text::safe;

/// Objects with a smaller share of unnamed samples are not worth a warning, unless their file was refused.
const NOTABLE_PERCENT: f64 = 1.0;
const MOST_OBJECTS: usize = 5;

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

/// One line for each other thing that is off. There are none for a clean recording.
pub fn warnings(trust: &Trust) -> Vec<String> {
    let share = |count: u64| 100.0 * count as f64 / trust.samples.max(1) as f64;
    let mut lines: Vec<_> = trust.notes.iter().cloned().collect();
    // The recorder counts the same loss both ways.
    let lost = trust.lost_samples.max(trust.lost_records);
    if lost > 0 {
        lines.push(format!("the kernel dropped {lost} records; record with a larger -m, a lower -F or --threads"));
    }
    if trust.throttles > 0 {
        lines.push(format!("the kernel throttled sampling {} times; record with a lower -F", trust.throttles));
    }
    let notable =
        trust.unresolved.iter().filter(|entry| share(entry.samples) >= NOTABLE_PERCENT || entry.reason == "wrong file");
    lines.extend(notable.take(MOST_OBJECTS).map(|entry| {
        let remedy = if entry.remedy.is_empty() { String::new() } else { format!("; {}", entry.remedy) };
        format!("{:.1}% of samples, in {}, have no name: {}{remedy}", share(entry.samples), entry.object, entry.detail)
    }));
    let cut = trust.cut_stacks.iter().filter(|&(_, &count)| share(count) >= NOTABLE_PERCENT);
    lines.extend(cut.map(|(reason, &count)| format!("{:.1}% of stacks end early: {reason}", share(count))));
    lines
        .extend(trust.trace_losses.iter().map(|(cause, count)| format!("{count} gaps in the hardware trace: {cause}")));
    lines.iter().map(|line| safe(line)).collect()
}
