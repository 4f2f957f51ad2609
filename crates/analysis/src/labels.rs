//! The texts that stand for a source line or a tracepoint's data. Rows are told apart by them, so they are made here.

use std::io::Write;

use fastreport_format::CpuMode;
use fastreport_passes::model::{Catalog, Frame, InlineFrame, Location, ModuleId, Sample};
use fastreport_passes::resolve::Locator;
use fastreport_units::RuntimeAddr;

/// Bytes as text. Those that are not UTF-8 become `\xNN`, which keeps different names different.
pub(crate) fn valid_text(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    text
}

/// A frame's file, by its base name unless `full_path` is set.
pub fn source_file<'a>(catalog: &'a Catalog, frame: &InlineFrame, full_path: bool) -> &'a [u8] {
    let path = catalog.text(frame.file).safe();
    if full_path { path } else { path.rsplit(|&byte| byte == b'/').next().unwrap_or(path) }
}

/// Appends `file.c:12`, or the best stand-in where there is no line data.
pub fn source_line(
    out: &mut Vec<u8>,
    catalog: &Catalog,
    location: &Location,
    frame: Option<&InlineFrame>,
    full_path: bool,
) {
    // Writing to a vector cannot fail.
    _ = match (frame.filter(|frame| frame.line > 0), location.function) {
        (Some(frame), _) => {
            out.extend_from_slice(source_file(catalog, frame, full_path));
            write!(out, ":{}", frame.line)
        }
        (_, Some(function)) => {
            out.extend_from_slice(catalog.function_name(function).safe());
            write!(out, "+{}", location.symbol_offset)
        }
        _ if location.module == ModuleId::UNKNOWN => write!(out, "??:0"),
        _ => {
            out.extend_from_slice(catalog.text(location.module_name).safe());
            write!(out, "[{:x}]", location.offset)
        }
    };
}

/// What to show of a tracepoint.
#[derive(Clone, Copy)]
pub enum Traced<'a> {
    /// The text of its own format.
    Text,
    /// `name=value` pairs.
    Fields,
    Field(&'a str),
}

/// A tracepoint's data as text, unescaped.
pub fn trace(out: &mut Vec<u8>, sample: &Sample<'_>, locator: &mut Locator<'_>, what: Traced<'_>) {
    let Some(format) = &sample.event.tracepoint else { return };
    let mut kernel_symbol = |address, out: &mut Vec<u8>| {
        let location = locator.locate(sample, Frame::exact(RuntimeAddr(address), CpuMode::Kernel));
        out.extend_from_slice(locator.catalog().function_name(location.function?).bytes());
        Some(location.symbol_offset.into())
    };
    let raw = sample.extras.raw;
    match what {
        Traced::Text => format.print(raw, &mut kernel_symbol, out),
        Traced::Fields => format.print_fields_with_symbols(raw, &mut kernel_symbol, out),
        Traced::Field(name) => {
            format.field(name).into_iter().for_each(|field| field.print_with_symbols(raw, &mut kernel_symbol, out))
        }
    }
}
