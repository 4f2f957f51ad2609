//! `fastreport info`: what a recording holds, and how far a report on it can be trusted.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use fastreport_analysis::census::{Census, ModuleCount};
use fastreport_format::{Container, Layout, feature, field, kind, shown};
use fastreport_passes::model::ModuleId;
use fastreport_passes::recording::{NameSource, Recording};
use fastreport_profile::Trust;

use serde::Serialize;

use crate::text::safe;
use crate::trust::{self, percent};

/// The text lists this many objects, and the JSON all.
const MOST_OBJECTS: usize = 20;

#[derive(Serialize)]
pub struct Info {
    schema: &'static str,
    schema_version: u32,
    path: String,
    layout: &'static str,
    wrappers: Vec<&'static str>,
    files: Vec<File>,
    header: Header,
    /// Nanoseconds.
    first_sample_time: Option<u64>,
    last_sample_time: Option<u64>,
    events: Vec<Event>,
    records: BTreeMap<String, u64>,
    objects: Vec<Object>,
    /// The files of perf's configuration that were read.
    configuration: Vec<String>,
    pub trust: Trust,
}

#[derive(Serialize)]
struct File {
    path: String,
    record_bytes: u64,
}

#[derive(Default, Serialize)]
struct Header {
    hostname: Option<String>,
    os_release: Option<String>,
    perf_version: Option<String>,
    arch: Option<String>,
    cpu_description: Option<String>,
    cpus_online: Option<u32>,
    cpus_available: Option<u32>,
    command_line: Option<Vec<String>>,
    compressed: bool,
}

#[derive(Serialize)]
struct Event {
    name: String,
    samples: u64,
    lost_samples: u64,
    fields: Vec<&'static str>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Object {
    name: String,
    path: String,
    build_id: Option<String>,
    symbol_source: Option<String>,
    samples: u64,
}

impl Header {
    fn of(container: &Container) -> Self {
        let features = &container.features;
        Self {
            hostname: features.text(feature::HOSTNAME),
            os_release: features.text(feature::OSRELEASE),
            perf_version: features.text(feature::VERSION),
            arch: features.text(feature::ARCH),
            cpu_description: features.text(feature::CPUDESC),
            cpus_online: features.cpus().map(|(_, online)| online),
            cpus_available: features.cpus().map(|(available, _)| available),
            command_line: features.command_line(),
            compressed: features.has(feature::COMPRESSED) || container.header.has_feature(feature::COMPRESSED),
        }
    }
}

impl Info {
    pub fn new(recording: &Recording, census: Census) -> Self {
        let catalog = &recording.machine.catalog;
        let container = recording.container();
        let object = |(&module, &ModuleCount { samples, object, .. }): (&ModuleId, &ModuleCount)| {
            let module = catalog.module(module);
            let [name, path] = [module.name, module.path].map(|text| catalog.text(text).safe_string());
            let symbol_source = match recording.name_source(object) {
                NameSource::File(path) => Some(shown(&path)),
                NameSource::Mapping => Some(path.clone()),
                NameSource::None => None,
            };
            Object { name, path, build_id: module.build_id.map(|id| id.to_string()), symbol_source, samples }
        };
        let mut objects: Vec<_> = census.modules.iter().map(object).collect();
        objects.sort();
        objects.sort_by_key(|object| Reverse(object.samples));
        let events = recording.events.iter().map(|event| {
            let fields = field::NAMES.split_whitespace().enumerate().filter(|(bit, _)| event.attr.samples(1 << bit));
            Event {
                name: event.name.clone(),
                samples: census.events.get(&event.index).copied().unwrap_or(0),
                lost_samples: recording.counts.events.get(&event.index).map_or(0, |counts| counts.lost_samples),
                fields: fields.map(|(_, name)| name).collect(),
            }
        });
        let kind_name = |kind: u32| kind::name(kind).map_or_else(|| format!("TYPE_{kind}"), str::to_owned);
        let streams = container.iter().flat_map(|container| &container.streams);
        let times = recording.sample_times().filter(|times| !times.is_empty() && times.last.0 > 0);
        Self {
            schema: "fastreport.info",
            schema_version: 1,
            path: recording.name.clone(),
            layout: container.map_or("profile", |container| match container.layout {
                Layout::File => "file",
                Layout::Pipe => "pipe",
                Layout::Directory => "directory",
            }),
            wrappers: container.map(|container| container.wrappers.clone()).unwrap_or_default(),
            files: streams
                .map(|file| File { path: shown(&file.path), record_bytes: file.range.end - file.range.start })
                .collect(),
            header: container.map(Header::of).unwrap_or_default(),
            first_sample_time: times.map(|times| times.first.0),
            last_sample_time: times.map(|times| times.last.0),
            events: events.collect(),
            records: recording.counts.records.iter().map(|(&kind, &count)| (kind_name(kind), count)).collect(),
            objects,
            configuration: Vec::new(),
            trust: census.trust,
        }
    }

    pub fn with_configuration(self, files: &[PathBuf]) -> Self {
        Self { configuration: files.iter().map(|file| shown(file)).collect(), ..self }
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut *out, self)?;
        out.write_all(b"\n")
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        for (label, value) in self.facts() {
            value.map(|value| writeln!(out, "{label:14}{}", safe(&value))).transpose()?;
        }
        for (title, lines) in self.sections().into_iter().filter(|(_, lines)| !lines.is_empty()) {
            writeln!(out, "\n{title}")?;
            lines.iter().try_for_each(|line| writeln!(out, "  {}", safe(line)))?;
        }
        Ok(())
    }

    fn facts(&self) -> [(&'static str, Option<String>); 11] {
        let header = &self.header;
        let files = self.files.len();
        let bytes = self.files.iter().map(|file| file.record_bytes).sum::<u64>();
        let mut layout = vec![self.layout.to_owned()];
        layout.extend((files > 1).then(|| format!("{files} files")));
        layout.extend((files > 0).then(|| format!("{bytes} bytes of records")));
        layout.extend(header.compressed.then(|| "compressed by perf".to_owned()));
        layout.extend(self.wrappers.iter().map(|wrapper| format!("in {wrapper}")));
        let seconds = |time: u64| format!("{}.{:06}", time / 1_000_000_000, time % 1_000_000_000 / 1000);
        let times = self.first_sample_time.zip(self.last_sample_time);
        let cpus = header.cpus_online.zip(header.cpus_available);
        [
            ("Recording", Some(self.path.clone())),
            ("Layout", Some(layout.join(", "))),
            ("Host", header.hostname.clone()),
            ("Kernel", header.os_release.clone()),
            ("Architecture", header.arch.clone()),
            ("Processor", header.cpu_description.clone()),
            ("CPUs", cpus.map(|(online, available)| format!("{online} online of {available}"))),
            ("perf", header.perf_version.clone().filter(|version| !version.is_empty())),
            ("Command", header.command_line.as_ref().map(|words| words.join(" "))),
            ("Time", times.map(|(a, b)| format!("{} to {} ({} s)", seconds(a), seconds(b), seconds(b - a)))),
            ("Configuration", (!self.configuration.is_empty()).then(|| self.configuration.join(", "))),
        ]
    }

    fn sections(&self) -> [(&'static str, Vec<String>); 7] {
        let trust = &self.trust;
        let row = |count: u64, text: &str| format!("{count:>10} {:6.2}%  {text}", percent(count, trust.samples));
        let events =
            self.events.iter().map(|event| row(event.samples, &format!("{} ({})", event.name, event.fields.join(" "))));

        let mut buckets = vec![row(trust.samples, "in all"), row(trust.exact, "exact")];
        buckets.push(row(trust.recovered_samples(), "recovered"));
        buckets.extend(trust.recovered.iter().map(|(rule, &count)| row(count, &format!("  {rule}"))));
        buckets.push(row(trust.unresolved_samples(), "unresolved"));
        let unresolved = trust.unresolved.iter();
        buckets
            .extend(unresolved.map(|entry| row(entry.samples, &format!("  {}: {}", entry.object, trust::why(entry)))));

        let cut = trust
            .cut_stacks
            .iter()
            .map(|(reason, &count)| row(count, &format!("end early: {}", trust::why_cut(reason))));
        let astray = trust.missing_frame_pointers.iter();
        let astray = astray.map(|(name, &count)| row(count, &format!("(estimated) no frame pointers in {name}")));
        let remedy =
            (!trust.missing_frame_pointers.is_empty()).then(|| format!("{:20}{}", "", trust::FRAME_POINTER_REMEDY));

        let objects = self.objects.iter().take(MOST_OBJECTS).map(|object| {
            let source = object.symbol_source.as_ref().map(|source| format!(", names from {source}"));
            row(object.samples, &format!("{}{}", object.name, source.unwrap_or_default()))
        });
        let rest = self.objects.get(MOST_OBJECTS..).filter(|rest| !rest.is_empty()).map(|rest| {
            let samples = rest.iter().fold(0, |sum, object| object.samples.saturating_add(sum));
            row(samples, &format!("{} more objects", rest.len()))
        });
        let or_none = |lines: Vec<String>| if lines.is_empty() { vec!["none".to_owned()] } else { lines };
        [
            ("Events", events.collect()),
            ("Samples", buckets),
            ("Stacks", cut.chain(astray).chain(remedy).collect()),
            ("Objects", objects.chain(rest).collect()),
            ("Records", self.records.iter().map(|(name, count)| format!("{count:>10}  {name}")).collect()),
            ("Losses and notes", or_none(trust::losses(trust))),
            ("Damage", or_none(trust::damage(trust))),
        ]
    }
}
