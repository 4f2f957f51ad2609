//! What a query leaves out, in the words of the command line.

use std::fmt::Display;

use fastreport_analysis::Query;
use fastreport_analysis::selection::Selection;
use fastreport_units::Timestamp;

use crate::export::visible;

const SECOND: u64 = 1_000_000_000;

/// The flags that leave samples or frames out, each with its value.
pub(super) fn filter_flags(query: &Query) -> Vec<String> {
    let Selection {
        ignore_callees,
        times,
        cpus,
        event,
        focus,
        ignore,
        hide_unresolved,
        comms,
        pids,
        tids,
        dsos,
        symbols,
        symbol_part,
        socket,
        parallelism,
        states,
        parent,
    } = &query.selection;
    let times = times.iter().map(|range| format!("{},{}", seconds(range.first), seconds(range.last)));
    let cpus = cpus.iter().map(|range| match (range.first.raw(), range.last.raw()) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    });
    let flags = [
        flag("--event", event),
        flag("--time", [Vec::from_iter(times).join(" ")].iter().filter(|text| !text.is_empty())),
        flag("--cpu", cpus),
        flag("--comms", comms),
        flag("--pid", pids.iter().map(|pid| pid.signed())),
        flag("--tid", tids.iter().map(|tid| tid.signed())),
        flag("--dsos", dsos),
        flag("--symbols", symbols),
        flag("--symbol-filter", symbol_part),
        flag("--socket-filter", socket),
        flag("--parallelism", parallelism.iter().map(|counts| format!("{}-{}", counts.start(), counts.end()))),
        flag("--state", states.iter().map(|state| state.name())),
        query.by_latency.then(|| "--latency".to_owned()),
        flag("--focus", focus),
        flag("--ignore", ignore),
        flag("--ignore-callees", ignore_callees),
        flag("--exclude-other --parent", parent),
        hide_unresolved.then(|| "--hide-unresolved".to_owned()),
        flag("--max-stack", (query.max_stack < Query::default().max_stack).then_some(query.max_stack)),
    ];
    flags.into_iter().flatten().collect()
}

/// `None` if there are no values.
fn flag(name: &str, values: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let values = Vec::from_iter(values.into_iter().map(|value| value.to_string()));
    let text = visible(&values.join(","));
    let is_plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.,/:+-".contains(letter));
    let word = if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) };
    (!values.is_empty()).then(|| format!("{name} {word}"))
}

/// Nothing for an open end.
fn seconds(time: Timestamp) -> String {
    if time == Timestamp::NONE || time == Timestamp::MAX {
        return String::new();
    }
    format!("{}.{:09}", time.0 / SECOND, time.0 % SECOND)
}
