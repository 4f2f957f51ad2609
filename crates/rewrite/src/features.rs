//! Which of the original's feature sections go into the copy.

use std::collections::BTreeMap;

use fastreport_format::write::Writer;
use fastreport_format::{BuildIdEntry, Defect, Records, feature, kind};

use crate::plan::{Plan, Times};

/// Leaves out those that describe the original's own layout, and those that would stop perf because they are garbled.
pub(crate) fn sections(plan: &Plan<'_>) -> BTreeMap<u32, Vec<u8>> {
    let features = &plan.container.features;
    let is_suspect = plan.container.damage.iter().any(|damage| damage.defect == Defect::FeaturesLost);
    let is_kept = |bit: u32| match bit {
        feature::BUILD_ID | feature::EVENT_DESC | feature::AUXTRACE | feature::SAMPLE_TIME => false,
        feature::DIR_FORMAT | feature::COMPRESSED => false,
        feature::TRACING_DATA => plan.recording.events.iter().any(|event| event.tracepoint.is_some()),
        feature::HOSTNAME..=feature::ARCH | feature::CPUDESC | feature::CPUID => features.text(bit).is_some(),
        feature::NRCPUS => features.cpus().is_some(),
        feature::CMDLINE => features.command_line().is_some(),
        feature::CPU_TOPOLOGY => !is_suspect || features.sockets().is_some(),
        feature::BRANCH_STACK => true,
        feature::PMU_MAPPINGS => features.pmus().is_some(),
        feature::GROUP_DESC => features.groups().is_some(),
        feature::CLOCK_DATA => plan.times != Times::MadeUp && features.clock_reference().is_some(),
        _ => bit > 0 && !is_suspect,
    };
    let mut sections = features.sections.clone();
    sections.retain(|&bit, _| is_kept(bit));

    // Only a pipe has its build ids as records, and readers of a file look for them in the section.
    let listed = features.sections.get(&feature::BUILD_ID).map_or(&[][..], Vec::as_slice);
    let injected = plan.records.kept.iter().filter(|kept| kept.kind == kind::BUILD_ID);
    let entries =
        Records::new(listed, plan.endian).map(|(_, entry)| entry).chain(injected.map(|kept| kept.record(plan.endian)));
    let build_ids = Writer::collect(plan.endian, |to| {
        entries.filter(|entry| BuildIdEntry::parse(entry).is_some()).for_each(|entry| _ = to.copy(&entry));
    });
    sections.extend((!build_ids.is_empty()).then_some((feature::BUILD_ID, build_ids)));
    sections
}
