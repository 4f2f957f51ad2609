//! Listings as JSON. Addresses are hexadecimal strings, as those of the kernel do not fit a double.

use fastreport_analysis::annotation::Listing;
use fastreport_passes::model::{InlineFrame, Text};
use fastreport_profile::Weight;
use serde::Serialize;

use super::instruction;

pub(super) const START: &[u8] = b"{\"version\":1,\"functions\":[\n";
pub(super) const END: &[u8] = b"\n]}\n";

#[derive(Serialize)]
struct Function<'a> {
    name: String,
    object: String,
    build_id: Option<String>,
    address: String,
    size: usize,
    events: Vec<Event<'a>>,
    notes: &'a [String],
    instructions: Vec<Instruction>,
    lines: Vec<Line>,
}

#[derive(Serialize)]
struct Event<'a> {
    name: &'a str,
    #[serde(rename = "self")]
    own: Cost,
    total: Cost,
    all_functions: Cost,
}

#[derive(Serialize)]
struct Cost {
    samples: u64,
    period: u64,
}

#[derive(Serialize)]
struct Instruction {
    address: String,
    bytes: String,
    text: String,
    frames: Vec<Frame>,
    #[serde(rename = "self")]
    own: Vec<Cost>,
    callees: Vec<Cost>,
}

#[derive(Serialize)]
struct Frame {
    file: String,
    line: u32,
    inlined: Option<String>,
}

#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    frame: Frame,
    depth: usize,
    text: Option<String>,
    #[serde(rename = "self")]
    own: Vec<Cost>,
    total: Vec<Cost>,
}

impl From<Weight> for Cost {
    fn from(Weight { samples, period }: Weight) -> Self {
        Self { samples, period }
    }
}

pub(super) fn write(out: &mut Vec<u8>, listing: &Listing) {
    let catalog = &listing.catalog;
    let frame = |frame: &InlineFrame| Frame {
        file: catalog.text(frame.file).safe_string(),
        line: frame.line,
        inlined: frame.inlined.map(|function| catalog.function_name(function)).map(Text::safe_string),
    };
    let events = listing.function.events.iter().map(|event| Event {
        name: &event.name,
        own: event.own.into(),
        total: event.total.into(),
        all_functions: event.everywhere.into(),
    });
    let instructions = listing.instructions.iter().enumerate().map(|(index, instruction)| Instruction {
        address: format!("{:#x}", listing.address(instruction)),
        bytes: instruction::bytes(listing, instruction),
        text: instruction::full(listing, instruction),
        frames: listing.frames(instruction).iter().map(frame).collect(),
        own: listing.costs.iter().map(|costs| costs[index].own.into()).collect(),
        callees: listing.costs.iter().map(|costs| costs[index].below.into()).collect(),
    });
    let lines = listing.source_lines().into_iter().map(|line| Line {
        frame: frame(&line.frame),
        depth: line.depth,
        text: listing.source_text(line.frame.file, line.frame.line),
        own: line.costs.iter().map(|cost| cost.own.into()).collect(),
        total: line.costs.iter().map(|cost| cost.total.into()).collect(),
    });
    let function = Function {
        name: catalog.function_name(listing.function.function).safe_string(),
        object: catalog.text(listing.module.path).safe_string(),
        build_id: listing.module.build_id.map(|id| id.to_string()),
        address: format!("{:#x}", listing.start),
        size: listing.bytes.len(),
        events: events.collect(),
        notes: &listing.notes,
        instructions: instructions.collect(),
        lines: lines.collect(),
    };
    // Writing plain data to a vector cannot fail.
    _ = serde_json::to_writer(out, &function);
}
