//! A function in the order of its source, with the cost of each line itself and with its calls.

use fastreport_analysis::annotation::{Listing, SourceLine, Stretch, fold};
use fastreport_analysis::labels;
use fastreport_passes::model::InlineFrame;

use super::Style;
use crate::text::{Append, safe};
use crate::trust::percent;

/// Folding leaves out the inlined lines under this percentage of the function. Their calling lines still count them.
const LEAST_INLINED_PERCENT: f64 = 0.5;
/// Deeper inlining is indented no further.
const DEEPEST_INDENT: usize = 12;

/// `file.c:12`
pub fn line_label(listing: &Listing, frame: &InlineFrame, full_path: bool) -> String {
    format!("{}:{}", String::from_utf8_lossy(labels::source_file(&listing.catalog, frame, full_path)), frame.line)
}

/// What follows a line's number. An inlined line is indented, and says where it is from.
pub fn line_text(listing: &Listing, line: &SourceLine, full_path: bool) -> String {
    let frame = &line.frame;
    let text = listing.source_text(frame.file, frame.line);
    let label = if frame.line == 0 { "(no line)".to_owned() } else { line_label(listing, frame, full_path) };
    if line.depth > 0 {
        let indent = 2 * line.depth.min(DEEPEST_INDENT);
        let name = || frame.inlined.map(|function| listing.catalog.function_name(function).safe_string());
        return format!("{:indent$}↳ {label}  {}", "", text.or_else(name).unwrap_or_default().trim_start());
    }
    match text {
        Some(text) if Some(frame.file) == listing.own_file() || line.hottest.is_none() => text,
        Some(text) => format!("{text}  // {label}"),
        None => label,
    }
}

pub(super) fn events_title(listing: &Listing) -> String {
    let function = &listing.function;
    let names = function.events.iter().map(|event| safe(&event.name)).collect::<Vec<_>>().join(", ");
    match &function.group {
        Some(group) if function.events.len() > 1 => format!("{} {{ {names} }}", safe(group)),
        _ => names,
    }
}

pub(super) fn write(out: &mut Vec<u8>, listing: &Listing, style: &Style) {
    let catalog = &listing.catalog;
    let events = &listing.function.events;
    let has_calls = events.iter().any(|event| event.total != event.own);
    out.bytes(catalog.function_name(listing.function.function).safe()).bytes("  in ");
    out.bytes(catalog.text(if style.full_paths { listing.module.path } else { listing.module.name }).safe());
    if let Some(file) = listing.own_file() {
        out.bytes(", ").bytes(catalog.text(file).safe());
    }
    out.bytes("\n");
    for event in events {
        let share = |period| percent(period, event.everywhere.period);
        out.format(format_args!(
            "{}: {} samples ({:.2}%)",
            safe(&event.name),
            event.own.samples,
            share(event.own.period)
        ));
        if has_calls {
            out.format(format_args!(", {} ({:.2}%) with its calls", event.total.samples, share(event.total.period)));
        }
        out.format(format_args!(" [percent: {}]\n", style.percent_type.name()));
    }
    listing.notes.iter().for_each(|note| _ = out.bytes("// ").bytes(safe(note)).bytes("\n"));

    let width = style.figure.width();
    let headings = if has_calls { &["Total", "Self"][..] } else { &["Self"] };
    for heading in headings.repeat(events.len()) {
        out.format(format_args!(" {heading:>width$}"));
    }
    out.bytes("   Line\n");
    let mut lines = listing.source_lines();
    if style.fold {
        let is_notable = |line: &SourceLine| {
            let mut costs = line.costs.iter().zip(events);
            costs.any(|(cost, event)| percent(cost.total.period, event.total.period) >= LEAST_INLINED_PERCENT)
        };
        lines.retain(|line| line.depth == 0 || is_notable(line));
    }
    for stretch in fold(lines.len(), |index| !style.fold || lines[index].has_cost()) {
        let line = match stretch {
            Stretch::Shown(index) => &lines[index],
            Stretch::Folded(cold) => {
                out.spaces((width + 1) * headings.len() * events.len());
                out.format(format_args!("    ...  {} lines without samples\n", cold.len()));
                continue;
            }
        };
        for (cost, event) in line.costs.iter().zip(events) {
            for &cost in &[cost.total, cost.own][2 - headings.len()..] {
                if cost.samples == 0 {
                    out.spaces(width + 1);
                } else {
                    let share = style.percent_type.share(cost, event.total, event.everywhere);
                    style.figure.write(out.spaces(1), cost, share, style.colour);
                }
            }
        }
        if line.depth == 0 && line.frame.line > 0 {
            out.digits(line.frame.line.into(), 7, b' ');
        } else {
            out.spaces(7);
        }
        out.bytes(format!("  {}", line_text(listing, line, style.full_paths)).trim_end()).bytes("\n");
    }
}
