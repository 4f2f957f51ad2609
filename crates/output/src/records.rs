//! `-D`: a line for each record, in the order of the files. Nothing is looked up.

use std::io::Write;

use fastreport_format::{Decoder, Record, SideBand, Stamp, field, kind};
use fastreport_passes::model::{Error, EventInfo, Text};
use fastreport_passes::recording::Recording;

use crate::script::side_band;
use crate::text::{Append, safe};

pub fn dump(recording: &Recording, out: &mut dyn Write) -> Result<(), Error> {
    let Some(index) = recording.records() else { return Ok(()) };
    let container = &index.container;
    let mut text = Vec::new();
    index.visit_chunks_in_order(|chunk, records| {
        let stream = index.stream_of(chunk);
        let file = container.streams[stream.file].path.file_name().unwrap_or_default().to_string_lossy();
        let place = format!("{}{}:", safe(&file), if stream.compressed.is_some() { "(decompressed)" } else { "" });
        text.clear();
        for (offset, record) in records {
            text.bytes(&place).bytes("0x").hex(chunk.offset + offset as u64, 0, b' ');
            text.bytes(" [0x").hex(record.size() as u64, 0, b' ').bytes("] ");
            line(&mut text, &record, &container.decoder, &recording.events);
            text.push(b'\n');
        }
        out.write_all(&text).map_err(Error::Output)
    })
}

fn line(out: &mut Vec<u8>, record: &Record<'_>, decoder: &Decoder, events: &[EventInfo]) {
    if record.kind == kind::SAMPLE && sample(out, record, decoder, events).is_some() {
        return;
    }
    start(out, record, decoder.trailer(record));
    match SideBand::parse(record) {
        Some(SideBand::Ksymbol(symbol)) => {
            out.bytes(if symbol.removed { " removed " } else { " " }).address(symbol.start.0);
            Text::escape(symbol.name, out.bytes("(").address(symbol.length.into()).bytes(") "));
        }
        Some(SideBand::LostSamples(count)) => _ = out.bytes(" lost ").decimal(count),
        Some(SideBand::DeferredCallchain { cookie, callchain }) => {
            words(out.bytes(" cookie=").address(cookie), "callchain", callchain.iter());
        }
        Some(SideBand::Namespaces { links, .. }) => words(out, "links", links.iter()),
        Some(known) => side_band::details(out, &known),
        None => {
            let mut from = record.reader();
            words(out, "words", std::iter::from_fn(|| from.u64()).take(8));
        }
    }
}

/// The time, CPU and task, each `-` if it is absent, and the type.
fn start(out: &mut Vec<u8>, record: &Record<'_>, stamp: Stamp) {
    if stamp.time.is_known() {
        out.seconds(stamp.time.0, 0, true)
    } else {
        out.bytes("-")
    };
    match stamp.cpu.known() {
        Some(cpu) => out.bytes(" [").digits(cpu.into(), 3, b'0').bytes("] "),
        None => out.bytes(" - "),
    };
    if stamp.ids == Stamp::NONE.ids {
        out.bytes("-")
    } else {
        out.format(format_args!("{}", stamp.ids))
    };
    match kind::name(record.kind) {
        Some(name) => out.bytes(" PERF_RECORD_").bytes(name),
        None => out.bytes(" PERF_RECORD_TYPE_").decimal(record.kind.into()),
    };
}

fn sample(out: &mut Vec<u8>, record: &Record<'_>, decoder: &Decoder, events: &[EventInfo]) -> Option<()> {
    let (event, attr, sample) = decoder.sample(record)?;
    let name = &events.get(event)?.name;
    start(out, record, Stamp { event, ids: sample.ids, time: sample.time, cpu: sample.cpu });
    Text::escape(name.as_bytes(), out.bytes(" "));
    out.bytes(" misc=").address(record.misc.into()).bytes(" ip=").address(sample.ip.0);
    out.bytes(" period=").decimal(sample.period);
    if attr.samples(field::ADDR) {
        out.bytes(" addr=").address(sample.addr.0);
    }
    words(out, "counters", sample.counters(attr).map(|counter| counter.value));
    words(out, "callchain", sample.callchain.iter());
    let extras = sample.extras(attr, record.endian).unwrap_or_default();
    words(out, "branches", extras.branches.iter().flat_map(|branch| [branch.from.0, branch.to.0]));
    for (name, bytes) in [("raw", extras.raw), ("stack", extras.stack), ("aux", extras.aux)] {
        if !bytes.is_empty() {
            out.bytes(" ").bytes(name).bytes("_bytes=").decimal(bytes.len() as u64);
        }
    }
    Some(())
}

/// ` name=0x1,0x2`, or nothing if there are no words.
fn words(out: &mut Vec<u8>, name: &str, words: impl Iterator<Item = u64>) {
    for (index, word) in words.enumerate() {
        if index == 0 { out.bytes(" ").bytes(name).bytes("=") } else { out.bytes(",") }.address(word);
    }
}
