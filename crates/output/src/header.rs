//! `--header` and `--stats`: what a recording says about itself.

use std::time::UNIX_EPOCH;

use fastreport_format::{Container, Features, Layout, feature, kind};
use fastreport_passes::model::EventInfo;
use fastreport_passes::pass1::EventCounts;
use fastreport_passes::recording::Recording;
use fastreport_units::Timestamp;

use crate::text::{Append, safe};
use crate::{events, topology};

/// The lines of `--header`, each starting with `#`.
pub fn header(container: &Container, with_topology: bool) -> Vec<u8> {
    let mut out = Vec::new();
    let features = &container.features;
    let header = &container.header;
    let mut line = |label: &str, value: Option<String>| {
        let gap = if label.is_empty() { "" } else { " " };
        value.inspect(|value| _ = out.format(format_args!("# {label}{gap}{}\n", safe(value))));
    };
    let captured = container.modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    line("captured on    :", captured.map(|time| date(time.as_secs())));
    if container.layout != Layout::Pipe {
        line("data offset    :", Some(header.data_offset.to_string()));
        line("data size      :", Some(header.data_size.to_string()));
    }
    line("hostname :", features.text(feature::HOSTNAME));
    line("os release :", features.text(feature::OSRELEASE));
    line("perf version :", features.text(feature::VERSION));
    line("arch :", features.text(feature::ARCH));
    line("nrcpus online :", features.cpus().map(|(_, online)| online.to_string()));
    line("nrcpus avail :", features.cpus().map(|(available, _)| available.to_string()));
    line("cpudesc :", features.text(feature::CPUDESC));
    line("cpuid :", features.text(feature::CPUID));
    line(
        "total memory :",
        features.reader(feature::TOTAL_MEM).and_then(|mut from| from.u64()).map(|kb| format!("{kb} kB")),
    );
    line("cmdline :", features.command_line().map(|words| words.join(" ") + " "));
    for event in EventInfo::recorded(container) {
        let ids = Vec::from_iter(container.events[event.index].ids.iter().map(u64::to_string)).join(", ");
        let attributes = events::describe(container, &event, " = ");
        line("event :", Some(format!("name = {}, , id = {{ {ids} }}, {attributes}", event.name)));
    }
    let topology = |lines: fn(&Features) -> Vec<String>| if with_topology { lines(features) } else { Vec::new() };
    topology(topology::cpus).into_iter().for_each(|text| line("", Some(text)));
    let pmus =
        features.pmus().map(|pmus| pmus.iter().map(|(kind, name)| format!("{name} = {kind}")).collect::<Vec<_>>());
    line("pmu mappings:", pmus.map(|pmus| pmus.join(", ")));
    for group in features.groups().unwrap_or_default() {
        let members = container.events.get(group.members).unwrap_or_default();
        let names: Vec<_> = members.iter().filter_map(|event| event.name.as_deref()).collect();
        let name = if group.name == "{anon_group}" { "" } else { &group.name };
        line("group:", Some(format!("{name}{{{}}}", names.join(","))));
    }
    topology(topology::caches).into_iter().for_each(|text| line("", Some(text)));
    if let Some(times) = features.sample_times() {
        let seconds =
            |time: Timestamp| Some(String::from_utf8_lossy(Vec::new().seconds(time.0, 0, false)).into_owned());
        line("time of first sample :", seconds(times.first));
        line("time of last sample :", seconds(times.last));
        line("sample duration :", Some(format!("{:10.3} ms", times.nanoseconds() as f64 / 1e6)));
    }
    topology(topology::memory).into_iter().for_each(|text| line("", Some(text)));
    line(
        "directory data version :",
        features.reader(feature::DIR_FORMAT).and_then(|mut from| from.u64()).map(|n| n.to_string()),
    );
    let compression =
        features.reader(feature::COMPRESSED).and_then(|mut from| from.take(8).and(from.u32()).zip(from.u32()));
    line("compressed :", compression.map(|(level, ratio)| format!("Zstd, level = {level}, ratio = {ratio}")));
    topology(topology::hybrid).into_iter().for_each(|text| line("", Some(text)));
    let missing: Vec<_> = (1..64).filter(|&bit| !features.has(bit)).filter_map(feature::name).collect();
    line("missing features:", (container.layout != Layout::Pipe).then(|| missing.join(" ") + " "));
    [b"# ========\n", &out[..], b"# ========\n#\n"].concat()
}

/// The counts of `--stats`.
pub fn stats(recording: &Recording) -> Vec<u8> {
    let mut out = Vec::new();
    let counts = &recording.counts;
    let total: u64 = counts.records.values().sum();
    out.format(format_args!("\nAggregated stats:\n{:>20} events: {total:10}\n", "TOTAL"));
    for (&kind, &count) in &counts.records {
        let name = kind::name(kind).map_or_else(|| format!("TYPE_{kind}"), str::to_owned);
        out.format(format_args!("{name:>20} events: {count:10}  ({:4.1}%)\n", 100.0 * count as f64 / total as f64));
    }
    for (&event, &EventCounts { samples, lost_samples: lost }) in
        counts.events.iter().filter(|(_, counts)| counts.samples > 0 || counts.lost_samples > 0)
    {
        let Some(event) = recording.events.get(event) else { continue };
        out.format(format_args!("{} stats:\n", safe(&event.name)));
        for (name, count) in [("SAMPLE", samples), ("LOST_SAMPLES", lost)].into_iter().filter(|&(_, count)| count > 0) {
            out.format(format_args!("{name:>20} events: {count:10}\n"));
        }
    }
    out
}

/// The (year, month, day) of a count of days since 1970.
pub(crate) fn civil(days: u64) -> (u64, usize, u64) {
    // Counted in 400-year eras from 1 March of year 0, so that the leap day ends a year.
    let era = (days + 719_468) / 146_097;
    let day = (days + 719_468) % 146_097;
    let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
    let day = day - (365 * year + year / 4 - year / 100);
    let month = (5 * day + 2) / 153;
    (era * 400 + year + u64::from(month >= 10), (month as usize + 2) % 12 + 1, day - (153 * month + 2) / 5 + 1)
}

fn date(seconds: u64) -> String {
    let days = seconds / 86_400;
    let hour = seconds / 3600 % 24;
    let minute = seconds / 60 % 60;
    let second = seconds % 60;
    let (year, month, day) = civil(days);
    let weekday = &"ThuFriSatSunMonTueWed"[days as usize % 7 * 3..][..3];
    let month = &"JanFebMarAprMayJunJulAugSepOctNovDec"[(month - 1) * 3..][..3];
    format!("{weekday} {month} {day:2} {hour:02}:{minute:02}:{second:02} {year} UTC")
}

#[test]
fn dates_are_right_around_a_leap_day() {
    assert_eq!(date(0), "Thu Jan  1 00:00:00 1970 UTC");
    assert_eq!(date(1_709_251_199), "Thu Feb 29 23:59:59 2024 UTC");
    assert_eq!(date(1_709_251_200), "Fri Mar  1 00:00:00 2024 UTC");
}
