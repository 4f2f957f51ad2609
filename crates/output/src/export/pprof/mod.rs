//! pprof's gzipped `profile.proto`.
//!
//! Each event has two sample types of its own, so that no reader adds events. Protocol buffers may be concatenated,
//! which lets samples be written in batches ahead of the tables that they refer to.

mod address_space;
mod proto;

use std::io::{self, Write};

use fastreport_analysis::profile::FileMapping;
use fastreport_profile::{Context, FrameId, Interner, Profile, StackId};
use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use prost::Message;

use self::address_space::{AddressSpace, Position};
use super::{counts_time, visible};

const BATCH_ROWS: usize = 1024;

pub fn write_pprof(profile: &Profile, mappings: &[FileMapping], out: &mut dyn Write) -> io::Result<()> {
    let mut out = GzEncoder::new(out, Compression::new(2));
    let mut strings = Strings::default();
    strings.id("");
    let events: Vec<&str> = profile.events().into_iter().map(|(event, _)| event).collect();
    let repeated = types_for_go(&events);
    let mut locations = Locations::default();
    let mut batch = proto::Profile::default();
    for (context, rows) in profile.by_context() {
        let column = 2 * events.iter().position(|&event| event == &*context.event).unwrap_or(0);
        let label = labels(context, &mut strings);
        for row in rows {
            let mut value = vec![0; 2 * events.len()];
            value[column] = signed(row.weight.samples);
            value[column + 1] = signed(row.weight.period);
            repeated.iter().for_each(|repeated| value.push(value[repeated.column]));
            let location_id = locations.of_stack(profile, row.stack);
            batch.sample.push(proto::Sample { location_id, value, label: label.clone() });
            if batch.sample.len() == BATCH_ROWS {
                out.write_all(&std::mem::take(&mut batch).encode_to_vec())?;
            }
        }
    }

    for event in &events {
        let unit = if counts_time(event) { "nanoseconds" } else { "count" };
        for (name, unit) in [(format!("{event}_samples"), "count"), ((*event).to_owned(), unit)] {
            batch.sample_type.push(proto::ValueType { r#type: strings.id(&name), unit: strings.id(unit) });
        }
    }
    for Repeated { name, unit, .. } in repeated {
        batch.sample_type.push(proto::ValueType { r#type: strings.id(name), unit: strings.id(unit) });
    }
    match events.first() {
        Some(event) => batch.default_sample_type = strings.id(event),
        None => batch.sample_type.push(proto::ValueType { r#type: strings.id("samples"), unit: strings.id("count") }),
    }
    add_code(profile, &AddressSpace::new(profile, mappings), &locations, &mut strings, &mut batch);
    batch.string_table = strings.0.into_items();
    out.write_all(&batch.encode_to_vec())?;
    out.finish().map(drop)
}

/// The sample types that `go build -pgo` looks for. They repeat the values of the event that best stands for CPU time.
fn types_for_go(events: &[&str]) -> Vec<Repeated> {
    let is_cycles = |event: &&str| event.contains("cycles");
    let clock = events.iter().position(|event| event.starts_with("cpu-clock") || event.starts_with("task-clock"));
    let Some(event) = clock.or(events.iter().position(is_cycles)).or((!events.is_empty()).then_some(0)) else {
        return Vec::new();
    };
    let samples = Repeated { name: "samples", unit: "count", column: 2 * event };
    let time = clock.map(|event| Repeated { name: "cpu", unit: "nanoseconds", column: 2 * event + 1 });
    [samples].into_iter().chain(time).collect()
}

/// A sample type with the values of an earlier one.
struct Repeated {
    name: &'static str,
    unit: &'static str,
    column: usize,
}

/// A location is a function's frame with the calls inlined into it, innermost first. Ids are indexes plus one.
#[derive(Default)]
struct Locations {
    frames: Vec<Vec<FrameId>>,
    /// By frame, the id of the location that has just that one; zero until it is met.
    plain: Vec<u64>,
    with_calls: HashMap<Vec<FrameId>, u64>,
    levels: Vec<FrameId>,
}

impl Locations {
    fn of_stack(&mut self, profile: &Profile, stack: StackId) -> Vec<u64> {
        self.plain.resize(profile.frames().len(), 0);
        self.levels.clear();
        let mut ids = Vec::new();
        for frame in profile.stack(stack) {
            self.levels.push(frame);
            if profile.frame(frame).inlined {
                continue;
            }
            let id = match self.with_calls.get_mut(&self.levels) {
                _ if self.levels.len() == 1 => &mut self.plain[frame.index()],
                Some(id) => id,
                None => self.with_calls.entry(self.levels.clone()).or_default(),
            };
            if *id == 0 {
                self.frames.push(self.levels.clone());
                *id = self.frames.len() as u64;
            }
            ids.push(*id);
            self.levels.clear();
        }
        ids
    }
}

/// Adds the mappings, the locations and their functions.
fn add_code(
    profile: &Profile,
    space: &AddressSpace,
    locations: &Locations,
    strings: &mut Strings,
    message: &mut proto::Profile,
) {
    for (id, mapping) in (1..).zip(&space.mappings) {
        let object = profile.object(mapping.object);
        message.mapping.push(proto::Mapping {
            id,
            memory_start: mapping.start,
            memory_limit: mapping.limit,
            file_offset: mapping.file_offset,
            filename: strings.id(if object.path.is_empty() { &object.name } else { &object.path }),
            build_id: strings.id(object.build_id.as_deref().unwrap_or("")),
            // Without this, pprof would look for the binary and name the frames again.
            has_functions: true,
        });
    }
    let mut functions = Interner::default();
    for (id, frames) in (1..).zip(&locations.frames) {
        let line = |&frame: &FrameId| {
            let frame = profile.frame(frame);
            let (file, line) = frame.source.as_ref().map_or(("", 0), |(file, line)| (file, *line));
            let function = (strings.id(&profile.label(frame)), strings.id(file), frame.site.start_line);
            proto::Line { function_id: u64::from(functions.intern(function)) + 1, line: line.into() }
        };
        let Position { mapping, address } = frames.last().map(|host| space.positions[host.index()]).unwrap_or_default();
        let line = frames.iter().map(line).collect();
        message.location.push(proto::Location { id, mapping_id: mapping as u64 + 1, address, line });
    }
    for (id, (name, filename, start_line)) in (1..).zip(functions.into_items()) {
        message.function.push(proto::Function { id, name, filename, start_line: start_line.into() });
    }
}

fn labels(context: &Context, strings: &mut Strings) -> Vec<proto::Label> {
    let number = |number: Option<i64>| number.map(|number| number.to_string()).unwrap_or_default();
    let texts = [
        ("host", context.host.to_string()),
        ("recording", context.recording.to_string()),
        ("comm", context.comm.to_string()),
        // As text, because pprof drops a numeric label of zero.
        ("pid", number(context.pid.map(i64::from))),
        ("tid", number(context.tid.map(i64::from))),
        ("cpu", number(context.cpu.map(i64::from))),
    ];
    let known = texts.iter().filter(|(_, text)| !text.is_empty());
    known.map(|(key, text)| proto::Label { key: strings.id(key), str: strings.id(text) }).collect()
}

fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

#[derive(Default)]
struct Strings(Interner<String>);

impl Strings {
    /// pprof prints names as they are, so they are escaped here.
    fn id(&mut self, text: &str) -> i64 {
        self.0.intern(visible(text)).into()
    }
}
