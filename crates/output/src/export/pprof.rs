//! pprof's gzipped `profile.proto`.
//!
//! Each event has two sample types of its own, so that no reader adds events. Protocol buffers may be concatenated,
//! which lets samples be written in batches ahead of the tables that they refer to.

use std::io::{self, Write};

use fastreport_profile::{Context, Interner, Profile};
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::{counts_time, visible};

const BATCH_ROWS: usize = 1024;

pub fn write_pprof(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut out = GzEncoder::new(out, Compression::new(2));
    let mut strings = Strings::default();
    strings.id("");
    let events: Vec<&str> = profile.events().into_iter().map(|(event, _)| event).collect();
    let mut batch = proto::Profile::default();
    for (context, rows) in profile.by_context() {
        let column = 2 * events.iter().position(|&event| event == &*context.event).unwrap_or(0);
        let label = labels(context, &mut strings);
        for row in rows {
            let mut value = vec![0; 2 * events.len()];
            value[column] = signed(row.weight.samples);
            value[column + 1] = signed(row.weight.period);
            let location_id = profile.stack(row.stack).map(|frame| frame.index() as u64 + 1).collect();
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
    match events.first() {
        Some(event) => batch.default_sample_type = strings.id(event),
        None => batch.sample_type.push(proto::ValueType { r#type: strings.id("samples"), unit: strings.id("count") }),
    }
    add_code(profile, &mut strings, &mut batch);
    batch.string_table = strings.0.into_items();
    out.write_all(&batch.encode_to_vec())?;
    out.finish().map(drop)
}

/// Adds a mapping for each object, and a location for each frame. Ids are indexes plus one.
fn add_code(profile: &Profile, strings: &mut Strings, message: &mut proto::Profile) {
    for (id, object) in (1..).zip(profile.objects()) {
        let filename = strings.id(if object.path.is_empty() { &object.name } else { &object.path });
        let build_id = strings.id(object.build_id.as_deref().unwrap_or(""));
        // Without `has_functions`, pprof would look for the binary and name the frames again.
        message.mapping.push(proto::Mapping { id, filename, build_id, has_functions: true });
    }
    let mut functions = Interner::default();
    for (id, frame) in (1..).zip(profile.frames()) {
        let (file, line) = frame.source.as_ref().map_or(("", 0), |(file, line)| (file, *line));
        let function_id = u64::from(functions.intern((strings.id(&profile.label(frame)), strings.id(file)))) + 1;
        let line = vec![proto::Line { function_id, line: line.into() }];
        message.location.push(proto::Location { id, mapping_id: frame.object.index() as u64 + 1, line });
    }
    let functions = (1..).zip(functions.into_items());
    message.function = functions.map(|(id, (name, filename))| proto::Function { id, name, filename }).collect();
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

/// The fields of `profile.proto` that are written.
mod proto {
    use prost::Message;

    #[derive(Message)]
    pub struct Profile {
        #[prost(message, repeated, tag = "1")]
        pub sample_type: Vec<ValueType>,
        #[prost(message, repeated, tag = "2")]
        pub sample: Vec<Sample>,
        #[prost(message, repeated, tag = "3")]
        pub mapping: Vec<Mapping>,
        #[prost(message, repeated, tag = "4")]
        pub location: Vec<Location>,
        #[prost(message, repeated, tag = "5")]
        pub function: Vec<Function>,
        #[prost(string, repeated, tag = "6")]
        pub string_table: Vec<String>,
        #[prost(int64, tag = "14")]
        pub default_sample_type: i64,
    }

    #[derive(Message)]
    pub struct ValueType {
        #[prost(int64, tag = "1")]
        pub r#type: i64,
        #[prost(int64, tag = "2")]
        pub unit: i64,
    }

    #[derive(Message)]
    pub struct Sample {
        #[prost(uint64, repeated, tag = "1")]
        pub location_id: Vec<u64>,
        #[prost(int64, repeated, tag = "2")]
        pub value: Vec<i64>,
        #[prost(message, repeated, tag = "3")]
        pub label: Vec<Label>,
    }

    #[derive(Clone, Message)]
    pub struct Label {
        #[prost(int64, tag = "1")]
        pub key: i64,
        #[prost(int64, tag = "2")]
        pub str: i64,
    }

    #[derive(Message)]
    pub struct Mapping {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(int64, tag = "5")]
        pub filename: i64,
        #[prost(int64, tag = "6")]
        pub build_id: i64,
        #[prost(bool, tag = "7")]
        pub has_functions: bool,
    }

    #[derive(Message)]
    pub struct Location {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "2")]
        pub mapping_id: u64,
        #[prost(message, repeated, tag = "4")]
        pub line: Vec<Line>,
    }

    #[derive(Message)]
    pub struct Line {
        #[prost(uint64, tag = "1")]
        pub function_id: u64,
        #[prost(int64, tag = "2")]
        pub line: i64,
    }

    #[derive(Message)]
    pub struct Function {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(int64, tag = "2")]
        pub name: i64,
        #[prost(int64, tag = "4")]
        pub filename: i64,
    }
}
