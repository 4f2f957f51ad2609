//! The text of `fastreport explain`.

use fastreport_analysis::explain::{Explanation, Role, Step};
use fastreport_format::{kind, shown};
use fastreport_passes::model::{Attribution, Catalog, Location, Text};
use fastreport_passes::recording::NameSource;
use fastreport_units::{Moment, ObjectAddr};

use crate::text::{Append, safe};
use crate::trust::why;

/// Of a longer history, the steps this close to the moment or to a mapping that counts are shown.
const NEARBY_STEPS: usize = 20;
const MOST_SIGHTINGS: usize = 20;

pub fn text(explanation: &Explanation, catalog: &Catalog) -> Vec<u8> {
    let location = &explanation.location;
    let moment = explanation.asked.moment;
    let module = catalog.module(location.module);
    let when = match (explanation.is_timed, explanation.is_sampled) {
        (true, true) => format!("{}, when it was sampled", time(moment)),
        (true, false) if moment < Moment::END => format!("{}; no sample has the address then", time(moment)),
        (false, true) => "that of its first sample; the recording has no times".to_owned(),
        (_, false) => "the end of the recording; no sample has the address".to_owned(),
    };
    let role = if location.frame.is_return() { ", a return address, so the byte before it is looked up" } else { "" };
    let mut facts = vec![
        ("Address", format!("{:#x}{role}", location.frame.address)),
        ("Task", format!("{} {}", catalog.text(explanation.comm).safe_string(), explanation.asked.ids)),
        ("Time", when),
        ("Symbol", symbol(location, catalog)),
        (
            "Bucket",
            attribution(location.attribution, explanation.unresolved.as_ref().map(|entry| entry.reason.as_str())),
        ),
    ];
    facts.extend(explanation.unresolved.as_ref().map(|entry| ("Why", why(entry))));
    facts.extend(explanation.mapping.map(|mapping| {
        let since = if explanation.is_timed { format!(", made at {}", time(mapping.made)) } else { String::new() };
        ("Mapping", format!("{:#x}-{:#x}{since}", mapping.span.start, mapping.span.end))
    }));
    let path = catalog.text(module.path).safe_string();
    let is_one_function = explanation.source == NameSource::Mapping;
    let is_in_file = explanation.mapping.is_some()
        && !is_one_function
        && location.offset != ObjectAddr::absolute(location.frame.address);
    facts.push(("Object", if is_in_file { format!("{path}, at offset {:#x}", location.offset) } else { path.clone() }));
    facts.extend(module.build_id.map(|id| ("Build id", id.to_string())));
    let has_record = explanation.steps.iter().any(|step| step.role == Role::Used);
    facts.push(match &explanation.source {
        NameSource::File(path) => ("Names from", shown(path)),
        NameSource::Mapping if has_record => ("Names from", "the KSYMBOL record".to_owned()),
        NameSource::Mapping => ("Names from", format!("a code load in the jitdump file {path}")),
        NameSource::None => ("Names from", "nowhere".to_owned()),
    });

    let mut out = Vec::new();
    for (label, value) in facts {
        out.format(format_args!("{label:12}{}\n", safe(&value)));
    }
    history(explanation, &mut out);
    hits(explanation, catalog, &mut out);
    out
}

fn history(explanation: &Explanation, out: &mut Vec<u8>) {
    let steps = &explanation.steps;
    let now = steps.partition_point(|step| step.moment <= explanation.asked.moment);
    let marked = steps.iter().enumerate().filter(|(_, step)| step.role != Role::Context).map(|(index, _)| index);
    let anchors: Vec<_> = marked.chain([now]).collect();
    let position = |step: &Step| {
        format!(
            "{} at {:#x}{}",
            safe(&step.file),
            step.position.offset(),
            if step.position.is_compressed() { " decompressed" } else { "" }
        )
    };
    let width = steps.iter().map(|step| position(step).chars().count()).max().unwrap_or(0);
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
        if index == now && !steps.is_empty() && (explanation.is_sampled || explanation.asked.moment < Moment::END) {
            let what = if explanation.is_sampled { "the sample" } else { "the time asked about" };
            out.format(format_args!("> {}{what}\n", time(explanation.asked.moment)));
        }
        let Some(step) = step else { break };
        let (mark, role) = match step.role {
            Role::Used => ('*', "  (the mapping used)"),
            Role::Beneath => ('+', "  (the file beneath it)"),
            Role::Context => (' ', ""),
        };
        let kind = kind::name(step.kind).unwrap_or("?");
        let task = step.ids.to_string();
        out.format(format_args!("{mark} {}{:width$}  {kind:7} {task:13} ", time(step.moment), position(step)));
        Text::escape(&step.text, out);
        out.bytes(role).bytes("\n");
    }
}

fn hits(explanation: &Explanation, catalog: &Catalog, out: &mut Vec<u8>) {
    if !explanation.hits.is_empty() {
        out.bytes("\nSamples of the task that have the address\n");
    }
    for seen in explanation.hits.iter().take(MOST_SIGHTINGS) {
        let location = &seen.location;
        let object = catalog.text(seen.location.module_name).safe_string();
        let times = format!("{} to {}  ", time(seen.first.moment), time(seen.last));
        let times = if explanation.is_timed { times.as_str() } else { "" };
        let symbol = symbol(location, catalog);
        let attribution = attribution(location.attribution, None);
        let role = if location.frame.is_return() { ", as a caller" } else { "" };
        out.format(format_args!("  {:>8}  {times}{symbol} in {object}{role}: {attribution}\n", seen.samples));
    }
    if let more @ 1.. = explanation.hits.len().saturating_sub(MOST_SIGHTINGS) {
        out.format(format_args!("  ... {more} more\n"));
    }
}

fn symbol(location: &Location, catalog: &Catalog) -> String {
    let name = |function| format!("{}+{:#x}", catalog.function_name(function).safe_string(), location.symbol_offset);
    location.function.map_or_else(|| "[unknown]".to_owned(), name)
}

fn attribution(attribution: Attribution, reason: Option<&str>) -> String {
    match attribution {
        Attribution::Exact => "exact".to_owned(),
        Attribution::Recovered(rule) => format!("recovered ({})", rule.name()),
        Attribution::Unresolved(_) => {
            reason.map_or_else(|| "unresolved".to_owned(), |reason| format!("unresolved ({reason})"))
        }
    }
}

fn time(moment: Moment) -> String {
    let nanoseconds = moment.time().0;
    format!("{}.{:09}", nanoseconds / 1_000_000_000, nanoseconds % 1_000_000_000)
}
