//! The events that decoding adds to a recording.

use fastreport_format::{Attr, AttrFlag, Endian, field};
use fastreport_hwtrace::{Itrace, Kind, Plan};

use crate::model::EventInfo;
use crate::recording::Recording;

const HARDWARE_INSTRUCTIONS: u64 = 1;
const HARDWARE_BRANCHES: u64 = 4;
const ATTR_SIZE: usize = 128;

/// The next event of `recording`, described as perf describes it.
pub(super) fn synthesized(recording: &Recording, plan: &Plan, itrace: &Itrace, kind: Kind) -> EventInfo {
    let tracing = recording.events.iter().map(|event| &event.attr).find(|attr| attr.kind == plan.pmu());
    let inherited = tracing.map_or(0, |attr| attr.sample_type & (field::CPU | field::PHYS_ADDR));
    let when = |is_wanted: bool, fields| if is_wanted { fields } else { 0 };
    let fields = inherited
        | field::IP
        | field::TID
        | field::PERIOD
        | when(recording.machine.has_times(), field::TIME)
        | when(kind == Kind::Branches, field::ADDR)
        | when(plan.is_spe(), field::ADDR | field::DATA_SRC | field::WEIGHT)
        | when(itrace.has_callchains() && !plan.is_spe() && kind == Kind::Instructions, field::CALLCHAIN)
        | when(itrace.has_branch_stacks() && kind != Kind::Branches, field::BRANCH_STACK);
    let flags = {
        use AttrFlag::*;
        let kept = [ExcludeUser, ExcludeKernel, ExcludeHypervisor, ExcludeHost, ExcludeGuest, SampleIdAll];
        kept.into_iter().filter(|&flag| tracing.is_some_and(|attr| attr.is(flag))).map(|flag| 1 << flag as u32).sum()
    };
    let config = match kind {
        Kind::Branches => HARDWARE_BRANCHES,
        Kind::Instructions => HARDWARE_INSTRUCTIONS,
        _ => 0,
    };
    let words = [u64::from(Attr::HARDWARE) | (ATTR_SIZE as u64) << 32, config, plan.period(kind), fields, 0, flags];
    let mut bytes = words.map(u64::to_le_bytes).concat();
    bytes.resize(ATTR_SIZE, 0);
    let attr = Attr::parse(&bytes, Endian::Little);
    let name = if plan.is_spe() { kind.name().to_owned() } else { with_modifiers(kind.name(), &attr) };
    let ordinal = recording.events.iter().filter(|event| event.name == name).count();
    let key = recording.session.catalog.add_event(&name, ordinal);
    EventInfo { index: recording.events.len(), key, name, attr, tracepoint: None, synthesized: Some(kind) }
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
