//! The events that decoding adds to a recording.

use fastreport_format::{Attr, AttrFlag, Endian, field};
use fastreport_hwtrace::{Event, Trace};

use crate::model::EventInfo;
use crate::recording::Recording;

const ATTR_SIZE: usize = 128;

/// The next event of `recording`, described as perf describes it.
pub(super) fn synthesized(recording: &Recording, pmu: u32, event: Event) -> EventInfo {
    let kind = event.kind;
    let tracing = recording.events.iter().map(|event| &event.attr).find(|attr| attr.kind == pmu);
    let inherited = tracing.map_or(0, |attr| attr.sample_type & (field::CPU | field::PHYS_ADDR));
    let own = if recording.machine.has_times() { event.fields } else { event.fields & !field::TIME };
    let fields = inherited | field::IP | field::TID | field::PERIOD | own;
    let flags = {
        use AttrFlag::*;
        let kept = [ExcludeUser, ExcludeKernel, ExcludeHypervisor, ExcludeHost, ExcludeGuest, SampleIdAll];
        kept.into_iter().filter(|&flag| tracing.is_some_and(|attr| attr.is(flag))).map(|flag| 1 << flag as u32).sum()
    };
    let words =
        [u64::from(kind.attr_type()) | (ATTR_SIZE as u64) << 32, kind.attr_config(), event.period, fields, 0, flags];
    let mut bytes = words.map(u64::to_le_bytes).concat();
    bytes.resize(ATTR_SIZE, 0);
    let attr = Attr::parse(&bytes, Endian::Little);
    let name = if event.shows_modifiers { with_modifiers(kind.name(), &attr) } else { kind.name().to_owned() };
    let ordinal = recording.events.iter().filter(|event| event.name == name).count();
    let key = recording.session.catalog.add_event(&name, ordinal);
    EventInfo { index: recording.events.len(), key, name, attr, tracepoint: None, synthesized: Some(kind) }
}

/// Declares the stacks that the trace adds to the samples of the recorded events.
pub(super) fn add_stack_fields(recording: &mut Recording, trace: &Trace) {
    for (index, event) in recording.events.iter_mut().enumerate() {
        if recording.counts.events.get(&index).is_none_or(|counts| counts.samples == 0) {
            continue;
        }
        if trace.options().adds_callchains() && !event.attr.copies_stacks() {
            event.attr.sample_type |= field::CALLCHAIN;
        }
        if trace.options().adds_branch_stacks() {
            event.attr.sample_type |= field::BRANCH_STACK;
        }
    }
}

/// Adds the letters of what is included, for each group of which something is excluded.
fn with_modifiers(name: &str, attr: &Attr) -> String {
    use AttrFlag::*;
    let groups: [&[_]; 2] = [
        &[(ExcludeKernel, 'k'), (ExcludeUser, 'u'), (ExcludeHypervisor, 'h')],
        &[(ExcludeHost, 'H'), (ExcludeGuest, 'G')],
    ];
    let partial = groups.into_iter().filter(|group| group.iter().any(|&(flag, _)| attr.is(flag)));
    let letters: String = partial.flatten().filter(|&&(flag, _)| !attr.is(flag)).map(|(_, letter)| letter).collect();
    if letters.is_empty() { name.to_owned() } else { format!("{name}:{letters}") }
}
