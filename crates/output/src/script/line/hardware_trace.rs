//! What only a hardware trace gives: the fields `synth`, `callindent` and `ipc`, and the lines of errors.

use fastreport_format::{Endian, Reader, field};
use fastreport_passes::instructions::{FlowDetails, TraceLoss};
use fastreport_passes::model::{BranchFlags, Sample, TraceEvent};
use fastreport_passes::resolve::Locator;

use crate::script::fields::{Field, Fields};
use crate::text::Append;

const PAYLOAD_WIDTH: usize = 34;
const INDENT: usize = 4;
/// The names of a call trace are padded to a multiple of this.
const NAME_WIDTH: usize = 32;

fn details(sample: &Sample<'_>) -> FlowDetails {
    let is_flow =
        matches!(sample.event.synthesized, Some(TraceEvent::Branches | TraceEvent::Instructions | TraceEvent::Cycles));
    if is_flow { FlowDetails::parse(sample.extras.raw).unwrap_or_default() } else { FlowDetails::default() }
}

/// The field `synth`.
pub(super) fn payload(out: &mut Vec<u8>, kind: TraceEvent, raw: &[u8]) {
    let mut from = Reader::new(raw, Endian::Little);
    let head = u64::from(from.u32().unwrap_or(0));
    let value = from.u64().unwrap_or(0);
    let bits = |shift: u32, count: u32| value >> shift & ((1 << count) - 1);
    let start = out.len();
    match kind {
        TraceEvent::Ptwrite => {
            let bytes = value.to_le_bytes();
            let text = &bytes[..bytes.len() - value.leading_zeros() as usize / 8];
            let is_text = text.iter().all(|byte| (b' '..=b'~').contains(byte));
            out.bytes(" IP: ").decimal(head & 1).bytes(" payload: ").address(value).bytes(" ");
            out.bytes(if is_text { text } else { b"" }).bytes(" ");
        }
        TraceEvent::Mwait => {
            _ = out.bytes(" hints: ").address(bits(0, 8)).bytes(" extensions: ").address(bits(32, 2)).bytes(" ")
        }
        TraceEvent::PowerEntry => {
            _ = out.format(format_args!(" hw: {} cstate: {} sub-cstate: {} ", bits(7, 1), bits(12, 4), bits(8, 4)))
        }
        TraceEvent::ExecutionStop => _ = out.bytes(" IP: ").decimal(head & 1).bytes(" "),
        TraceEvent::PowerExit => {
            out.format(format_args!(" deepest cstate: {} last cstate: {} wake reason: ", bits(0, 4), bits(4, 4)));
            out.address(bits(8, 4)).bytes(" ");
        }
        TraceEvent::Frequency => {
            let ratio = head & 0xff;
            out.format(format_args!(" cbr: {ratio:2} freq: {:4} MHz ", (bits(0, 32) + 500) / 1000));
            if let Some(permille) = (1000 * ratio).checked_div(head >> 16 & 0xff) {
                out.format(format_args!("({:3}%) ", (permille + 5) / 10));
            }
        }
        _ => _ = out.bytes(" psb offs: ").address(value),
    }
    out.spaces(PAYLOAD_WIDTH.saturating_sub(out.len() - start));
}

/// The field `callindent`: the function that a branch enters or leaves, as deep as its call.
pub(super) fn call_indent(out: &mut Vec<u8>, fields: Fields, sample: &Sample<'_>, locator: &mut Locator<'_>) {
    let catalog = locator.catalog();
    if fields.has(Field::Dso) && !fields.has(Field::Ip) && !fields.has(Field::Addr) {
        out.bytes("(").bytes(catalog.text(catalog.module(sample.location.module).path).safe()).bytes(")\t");
    }
    let flags = BranchFlags(sample.flags);
    let location = if flags.has(BranchFlags::CALL | BranchFlags::TRACE_BEGIN) {
        Some(locator.locate_in_either_mode(sample, sample.addr))
    } else {
        flags.has(BranchFlags::RETURN | BranchFlags::TRACE_END).then_some(sample.location)
    };
    let start = out.len();
    if let Some(location) = location.filter(|location| location.frame.address.0 != 0) {
        out.spaces(INDENT * details(sample).depth as usize);
        match location.function {
            Some(function) => out.bytes(catalog.function_name(function).safe()),
            None => out.hex(location.frame.address.0, 16, b' '),
        };
    }
    let length = out.len() - start;
    let width = if length <= NAME_WIDTH { NAME_WIDTH } else { (length + INDENT).next_multiple_of(NAME_WIDTH) };
    out.spaces(width - length);
}

/// The field `ipc`, which is left out where no cycles are known to have passed.
pub(super) fn ipc(out: &mut Vec<u8>, sample: &Sample<'_>) {
    let ipc = details(sample).ipc;
    if ipc.cycles != 0 && ipc.instructions != 0 {
        let hundredths = ipc.instructions.saturating_mul(100) / ipc.cycles;
        out.format(format_args!(
            " \t IPC: {}.{:02} ({}/{}) ",
            hundredths / 100,
            hundredths % 100,
            ipc.instructions,
            ipc.cycles
        ));
    }
}

/// The line for a sample of [`TraceEvent::Error`], which is the same whatever the fields.
pub(super) fn error(out: &mut Vec<u8>, sample: &Sample<'_>) {
    out.bytes(" instruction trace error type 1 time ");
    if sample.event.attr.samples(field::TIME) {
        out.seconds(sample.time.0, 0, true)
    } else {
        out.bytes("0")
    };
    out.format(format_args!(" cpu {} pid {} tid {} ip ", sample.cpu, sample.ids.pid, sample.ids.tid));
    let (code, message) = TraceLoss::of_error(sample.extras.raw).unwrap_or(TraceLoss::Corrupt).code_and_message();
    out.address(sample.location.frame.address.0).format(format_args!(" code {code}: {message}\n"));
}
