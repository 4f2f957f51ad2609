//! The text of `fastreport explain`.

use fastreport_engine::internal::{Bucket, Catalog, Explanation, Place, Role, Source, Step, Text};
use fastreport_format::{kind, shown};

use crate::text::{Append, safe};
use crate::trust::why;

/// Of a longer history, the steps this close to the moment or to a mapping that counts are shown.
const NEARBY_STEPS: usize = 20;
const MOST_SIGHTINGS: usize = 20;

pub fn text(explanation: &Explanation, catalog: &Catalog) -> Vec<u8> {
    let Explanation { place, pid, tid, moment, .. } = explanation;
    let module = catalog.module(place.module);
    let when = match (explanation.is_timed, explanation.is_sampled) {
        (true, true) => format!("{}, when it was sampled", time(*moment)),
        (true, false) if *moment < u64::MAX - 1 => format!("{}; no sample has the address then", time(*moment)),
        (false, true) => "that of its first sample; the recording has no times".to_owned(),
        (_, false) => "the end of the recording; no sample has the address".to_owned(),
    };
    let role = if place.frame.is_return { ", a return address, so the byte before it is looked up" } else { "" };
    let mut facts = vec![
        ("Address", format!("{:#x}{role}", place.frame.address)),
        ("Task", format!("{} {}/{}", catalog.text(explanation.comm).safe_string(), *pid as i32, *tid as i32)),
        ("Time", when),
        ("Symbol", symbol(place, catalog)),
        ("Bucket", bucket(place.bucket, explanation.unresolved.as_ref().map(|entry| entry.reason.as_str()))),
    ];
    // The summary's advice for an address without a mapping is to come here.
    let why = |entry: &fastreport_profile::Unresolved| {
        if entry.remedy.contains("fastreport explain") { entry.detail.clone() } else { why(entry) }
    };
    facts.extend(explanation.unresolved.as_ref().map(|entry| ("Why", why(entry))));
    facts.extend(explanation.mapping.map(|mapping| {
        let since = if explanation.is_timed { format!(", made at {}", time(mapping.time)) } else { String::new() };
        ("Mapping", format!("{:#x}-{:#x}{since}", mapping.span.start, mapping.span.end))
    }));
    let path = catalog.text(module.path).safe_string();
    let is_one_function = explanation.source == Source::Mapping;
    facts.push(match explanation.mapping.filter(|_| !is_one_function && place.offset != place.frame.address) {
        Some(_) => ("Object", format!("{path}, at offset {:#x}", place.offset)),
        None => ("Object", path.clone()),
    });
    facts.extend(module.build_id.map(|id| ("Build id", id.to_string())));
    let has_record = explanation.steps.iter().any(|step| step.role == Role::Used);
    facts.push(match &explanation.source {
        Source::File(path) => ("Names from", shown(path)),
        Source::Mapping if has_record => ("Names from", "the KSYMBOL record".to_owned()),
        Source::Mapping => ("Names from", format!("a code load in the jitdump file {path}")),
        Source::None => ("Names from", "nowhere".to_owned()),
    });

    let mut out = Vec::new();
    for (label, value) in facts {
        out.format(format_args!("{label:12}{}\n", safe(&value)));
    }
    history(explanation, &mut out);
    sightings(explanation, catalog, &mut out);
    out
}

fn history(explanation: &Explanation, out: &mut Vec<u8>) {
    let steps = &explanation.steps;
    let now = steps.partition_point(|step| step.moment <= explanation.moment);
    let marked = steps.iter().enumerate().filter(|(_, step)| step.role != Role::Context).map(|(index, _)| index);
    let anchors: Vec<_> = marked.chain([now]).collect();
    let place = |step: &Step| {
        format!("{} at {:#x}{}", safe(&step.file), step.offset, if step.is_compressed { " decompressed" } else { "" })
    };
    let width = steps.iter().map(|step| place(step).chars().count()).max().unwrap_or(0);
    let time = |moment| if explanation.is_timed { format!("{:>16}  ", time(moment)) } else { String::new() };

    out.bytes(if steps.is_empty() { "\nNo record bears on it.\n" } else { "\nRecords\n" });
    let mut skipped = 0;
    for index in 0..=steps.len() {
        let step = steps.get(index);
        if step.is_some() && anchors.iter().all(|anchor| anchor.abs_diff(index) > NEARBY_STEPS) {
            skipped += 1;
            continue;
        }
        if let count @ 1.. = std::mem::take(&mut skipped) {
            out.format(format_args!("  ... {count} more\n"));
        }
        if index == now && !steps.is_empty() && (explanation.is_sampled || explanation.moment < u64::MAX - 1) {
            let what = if explanation.is_sampled { "the sample" } else { "the time asked about" };
            out.format(format_args!("> {}{what}\n", time(explanation.moment)));
        }
        let Some(step) = step else { break };
        let (mark, role) = match step.role {
            Role::Used => ('*', "  (the mapping used)"),
            Role::Beneath => ('+', "  (the file beneath it)"),
            Role::Context => (' ', ""),
        };
        let (kind, task) = (kind::name(step.kind).unwrap_or("?"), format!("{}/{}", step.pid as i32, step.tid as i32));
        out.format(format_args!("{mark} {}{:width$}  {kind:7} {task:13} ", time(step.moment), place(step)));
        Text::escape(&step.text, out);
        out.bytes(role).bytes("\n");
    }
}

fn sightings(explanation: &Explanation, catalog: &Catalog, out: &mut Vec<u8>) {
    if !explanation.sightings.is_empty() {
        out.bytes("\nSamples of the task that have the address\n");
    }
    for seen in explanation.sightings.iter().take(MOST_SIGHTINGS) {
        let (place, object) = (&seen.place, catalog.text(seen.place.module_name).safe_string());
        let times = format!("{} to {}  ", time(seen.first.0), time(seen.last));
        let times = if explanation.is_timed { times.as_str() } else { "" };
        let (symbol, bucket) = (symbol(place, catalog), bucket(place.bucket, None));
        let role = if place.frame.is_return { ", as a caller" } else { "" };
        out.format(format_args!("  {:>8}  {times}{symbol} in {object}{role}: {bucket}\n", seen.samples));
    }
    if let more @ 1.. = explanation.sightings.len().saturating_sub(MOST_SIGHTINGS) {
        out.format(format_args!("  ... {more} more\n"));
    }
}

fn symbol(place: &Place, catalog: &Catalog) -> String {
    let name = |function| format!("{}+{:#x}", catalog.function_name(function).safe_string(), place.within);
    place.function.map_or_else(|| "[unknown]".to_owned(), name)
}

fn bucket(bucket: Bucket, reason: Option<&str>) -> String {
    match bucket {
        Bucket::Exact => "exact".to_owned(),
        Bucket::Recovered(rule) => format!("recovered ({})", rule.name()),
        Bucket::Unresolved(_) => {
            reason.map_or_else(|| "unresolved".to_owned(), |reason| format!("unresolved ({reason})"))
        }
    }
}

fn time(nanoseconds: u64) -> String {
    format!("{}.{:09}", nanoseconds / 1_000_000_000, nanoseconds % 1_000_000_000)
}
