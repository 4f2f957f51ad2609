//! The layouts of `perf annotate --stdio` and `--stdio2`.

use std::collections::BTreeMap;

use fastreport_analysis::annotation::{Instruction, Listing, Stretch, fold};
use fastreport_passes::model::InlineFrame;
use fastreport_profile::Weight;

use super::by_line::{events_title, line_label};
use super::{Style, instruction};
use crate::text::{Append, safe};

/// `--print-line` names the lines above this percentage.
const HOT_PERCENT: f64 = 0.5;
const BYTES_WIDTH: usize = 23;

struct Printer<'a> {
    listing: &'a Listing,
    style: &'a Style,
    /// Of all figures of a line.
    width: usize,
}

pub(super) fn stdio(out: &mut Vec<u8>, listing: &Listing, style: &Style) {
    let printer = Printer::new(listing, style);
    let width = printer.width;
    printer.hot_lines(out);
    let object = listing.catalog.text(if style.full_paths { listing.module.path } else { listing.module.name });
    let title = format!(
        "{:width$} |\tSource code & Disassembly of {} for {} ({} samples, percent: {})",
        format!(" {}", style.figure.heading()),
        object.safe_string(),
        events_title(listing),
        listing.function.events[0].own.samples,
        style.percent_type.name(),
    );
    out.bytes(&title).bytes("\n").bytes("-".repeat(title.len() + 5)).bytes("\n");
    let remark = |out: &mut Vec<u8>, text: &str| _ = out.spaces(width).bytes(" : ").bytes(text).bytes("\n");
    listing.notes.iter().for_each(|note| remark(out, &format!("// {}", safe(note))));
    let name = listing.catalog.function_name(listing.function.function).safe_string();
    remark(out, &format!("     {:016x} <{name}>:", listing.start));
    let address_width = format!("{:x}", listing.start.saturating_add(listing.bytes.len() as u64)).len();
    printer.body(out, remark, |out, index| {
        let instruction = &listing.instructions[index];
        printer.figures(out, index, false);
        out.bytes(" :   ").hex(listing.address(instruction).0, address_width, b' ').bytes(":   ");
        printer.raw_bytes(out, instruction);
        out.bytes(instruction::full(listing, instruction));
        if style.hot_lines && printer.share(0, listing.costs[0][index].own) > HOT_PERCENT {
            out.bytes(" // ").bytes(printer.place(instruction));
        }
    });
}

pub(super) fn stdio2(out: &mut Vec<u8>, listing: &Listing, style: &Style) {
    let printer = Printer::new(listing, style);
    printer.hot_lines(out);
    let events = &listing.function.events;
    let Weight { mut samples, period } = events.iter().map(|event| event.own).sum();
    let mut unit = ' ';
    for next in ['K', 'M', 'G'] {
        if samples > 1000 {
            samples /= 1000;
            unit = next;
        }
    }
    out.format(format_args!(
        "Samples: {samples}{unit} of event{} '{}',{} Event count (approx.): {period}, [percent: {}]\n{}() {}\n",
        if events.len() > 1 { "s" } else { "" },
        events_title(listing),
        events[0].frequency.map_or_else(String::new, |frequency| format!(" {frequency} Hz,")),
        style.percent_type.name(),
        listing.catalog.function_name(listing.function.function).safe_string(),
        listing.catalog.text(listing.module.path).safe_string(),
    ));
    let label_width = format!("{:x}", listing.bytes.len()).len();
    let mnemonic_width = instruction::mnemonic_width(listing);
    let first = out.len();
    let remark =
        |out: &mut Vec<u8>, text: &str| _ = out.spaces(printer.width + label_width + 3).bytes(text).bytes("\n");
    listing.notes.iter().for_each(|note| remark(out, &format!("// {}", safe(note))));
    printer.body(out, remark, |out, index| {
        let instruction = &listing.instructions[index];
        printer.figures(out, index, true);
        if instruction.jumps_here > 0 {
            out.spaces(1).hex(instruction.bytes.start as u64, label_width, b' ').bytes(":");
        } else {
            out.spaces(label_width + 2);
        }
        out.format(format_args!(" {} ", instruction::arrow(listing, index)));
        printer.raw_bytes(out, instruction);
        out.bytes(instruction::short(listing, instruction, mnemonic_width));
    });
    // The heading takes the place of the first line's figures, unless there are any.
    let heading = style.figure.heading().as_bytes();
    match out.get_mut(first..first + printer.width) {
        Some(figures) if figures.trim_ascii().is_empty() => figures[..heading.len()].copy_from_slice(heading),
        _ => drop(out.splice(first..first, heading.iter().chain(b"\n").copied())),
    }
}

impl<'a> Printer<'a> {
    fn new(listing: &'a Listing, style: &'a Style) -> Self {
        Self { listing, style, width: (style.figure.width() + 1) * listing.costs.len() }
    }

    /// The instructions, and between them source lines and the marks of folds.
    fn body(&self, out: &mut Vec<u8>, remark: impl Fn(&mut Vec<u8>, &str), write: impl Fn(&mut Vec<u8>, usize)) {
        let listing = self.listing;
        let own_file = listing.own_file();
        let mut last_line = None;
        for stretch in fold(listing.instructions.len(), |index| !self.style.fold || listing.has_cost(index)) {
            let index = match stretch {
                Stretch::Shown(index) => index,
                Stretch::Folded(cold) => {
                    remark(out, &format!("     ... {} instructions without samples", cold.len()));
                    last_line = None;
                    continue;
                }
            };
            if self.style.source
                && let Some(frame) = self.line_of(&listing.instructions[index])
                && last_line.replace((frame.file, frame.line)) != Some((frame.file, frame.line))
            {
                let label = || line_label(listing, frame, self.style.full_paths);
                let text = match listing.source_text(frame.file, frame.line) {
                    Some(text) if Some(frame.file) == own_file => text,
                    Some(text) => format!("{text}  // {}", label()),
                    None => format!("// {}", label()),
                };
                remark(out, &format!("{:<4} {}", frame.line, text.trim_start()));
            }
            write(out, index);
            out.bytes("\n");
        }
    }

    fn line_of(&self, instruction: &Instruction) -> Option<&'a InlineFrame> {
        self.listing.frames(instruction).first().filter(|frame| frame.line > 0)
    }

    fn share(&self, event: usize, cost: Weight) -> f64 {
        let event = &self.listing.function.events[event];
        self.style.percent_type.share(cost, event.own, event.everywhere)
    }

    fn figures(&self, out: &mut Vec<u8>, index: usize, is_terse: bool) {
        if is_terse && self.listing.costs.iter().all(|costs| costs[index].own.samples == 0) {
            out.spaces(self.width);
            return;
        }
        for (event, costs) in self.listing.costs.iter().enumerate() {
            let cost = costs[index].own;
            out.spaces(usize::from(!is_terse));
            self.style.figure.write(out, cost, self.share(event, cost), self.style.colour);
            out.spaces(usize::from(is_terse));
        }
    }

    fn raw_bytes(&self, out: &mut Vec<u8>, instruction: &Instruction) {
        if self.style.raw_bytes {
            out.format(format_args!("{:BYTES_WIDTH$} ", instruction::bytes(self.listing, instruction)));
        }
    }

    /// `file.c:12`, or else the object and the address.
    fn place(&self, instruction: &Instruction) -> String {
        let listing = self.listing;
        match self.line_of(instruction) {
            Some(frame) => line_label(listing, frame, self.style.full_paths),
            None => format!(
                "{}[{:x}]",
                listing.catalog.text(listing.module.name).safe_string(),
                listing.address(instruction)
            ),
        }
    }

    fn hot_lines(&self, out: &mut Vec<u8>) {
        if !self.style.hot_lines {
            return;
        }
        let listing = self.listing;
        let mut places = BTreeMap::new();
        for (index, instruction) in
            listing.instructions.iter().enumerate().filter(|&(index, _)| listing.has_cost(index))
        {
            let sums =
                places.entry(self.place(instruction)).or_insert_with(|| vec![Weight::default(); listing.costs.len()]);
            sums.iter_mut().zip(&listing.costs).for_each(|(sum, costs)| *sum += costs[index].own);
        }
        let shares =
            |sums: Vec<Weight>| Vec::from_iter(sums.into_iter().enumerate().map(|(event, sum)| self.share(event, sum)));
        let mut places: Vec<_> = places.into_iter().map(|(place, sums)| (place, shares(sums))).collect();
        places.retain(|(_, shares)| shares.iter().any(|&share| share > HOT_PERCENT));
        places.sort_by(|a, b| b.1[0].total_cmp(&a.1[0]));
        out.bytes("\nSorted summary for file ").bytes(listing.catalog.text(listing.module.path).safe());
        out.bytes("\n----------------------------------------------\n\n");
        for (place, shares) in places {
            shares.iter().for_each(|share| _ = out.format(format_args!(" {share:7.2}")));
            out.bytes(" ").bytes(place).bytes("\n");
        }
    }
}
