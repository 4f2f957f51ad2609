//! The lines of an annotated function, as instructions or in the order of the source.

use fastreport_analysis::annotation::{Listing, SourceLine, Stretch, fold};
use fastreport_output::annotate::{Layout, Style, instruction, line_label, line_text};
use fastreport_profile::Weight;
use ratatui::text::{Line, Span};

use crate::look::{BOLD, FAINT, Look};
use crate::settings::Switches;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CodeRow {
    Instruction(usize),
    /// The source line above this instruction.
    SourceOf(usize),
    /// An index into the source lines.
    Line(usize),
    Folded(usize),
}

/// What hot lines are ordered by: one period, and then another.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Heat {
    first: u64,
    second: u64,
}

/// A listing, with what is worked out once for all its lines.
pub struct Code {
    pub listing: Listing,
    lines: Vec<SourceLine>,
    mnemonic_width: usize,
    has_calls: bool,
}

impl Code {
    pub fn new(listing: Listing) -> Self {
        let has_calls = listing.function.events.iter().any(|event| event.total != event.own);
        Self {
            lines: listing.source_lines(),
            mnemonic_width: instruction::mnemonic_width(&listing),
            has_calls,
            listing,
        }
    }

    pub fn entries(&self, style: &Style) -> Vec<CodeRow> {
        let listing = &self.listing;
        if style.layout == Layout::ByLine {
            let stretches = fold(self.lines.len(), |index| !style.fold || self.lines[index].has_cost());
            let entry = |stretch| match stretch {
                Stretch::Shown(index) => CodeRow::Line(index),
                Stretch::Folded(cold) => CodeRow::Folded(cold.len()),
            };
            return stretches.into_iter().map(entry).collect();
        }
        let mut entries = Vec::new();
        let mut last_line = None;
        for stretch in fold(listing.instructions.len(), |index| !style.fold || listing.has_cost(index)) {
            match stretch {
                Stretch::Shown(index) => {
                    let frame = listing.frames(&listing.instructions[index]).first().filter(|frame| frame.line > 0);
                    if style.source && frame.is_some() && std::mem::replace(&mut last_line, frame) != frame {
                        entries.push(CodeRow::SourceOf(index));
                    }
                    entries.push(CodeRow::Instruction(index));
                }
                Stretch::Folded(cold) => {
                    entries.push(CodeRow::Folded(cold.len()));
                    last_line = None;
                }
            }
        }
        entries
    }

    /// The instruction that an entry stands for.
    pub fn instruction(&self, entry: CodeRow) -> Option<usize> {
        match entry {
            CodeRow::Instruction(index) | CodeRow::SourceOf(index) => Some(index),
            CodeRow::Line(index) => self.lines[index].hottest,
            CodeRow::Folded(_) => None,
        }
    }

    /// Whether an entry is the instruction, or one of the lines that it is part of.
    pub fn holds(&self, entry: CodeRow, instruction: usize) -> bool {
        match entry {
            CodeRow::Instruction(index) => index == instruction,
            CodeRow::Line(index) => {
                let line = &self.lines[index];
                let frames = self.listing.frames(&self.listing.instructions[instruction]);
                line.depth == 0 && frames.last() == Some(&line.frame)
            }
            CodeRow::SourceOf(_) | CodeRow::Folded(_) => false,
        }
    }

    /// An instruction goes by its own cost, as in perf, and a source line by its total.
    pub fn heat(&self, entry: CodeRow) -> Heat {
        match entry {
            CodeRow::Instruction(index) => {
                let cost = self.listing.costs[0][index];
                Heat { first: cost.own.period, second: cost.below.period }
            }
            CodeRow::Line(index) => {
                let cost = self.lines[index].costs[0];
                Heat { first: cost.total.period, second: cost.own.period }
            }
            CodeRow::SourceOf(_) | CodeRow::Folded(_) => Heat::default(),
        }
    }

    pub fn headings(&self, style: &Style) -> String {
        let names: &[_] = match (style.layout == Layout::ByLine, self.has_calls) {
            (true, true) => &["Total", "Self"],
            (false, true) => &["Self", "Calls"],
            (_, false) => &["Self"],
        };
        let width = style.figure.width();
        let figures: String =
            names.repeat(self.listing.costs.len()).iter().map(|name| format!("{name:>width$} ")).collect();
        let file = self.listing.own_file().map(|file| self.listing.catalog.text(file).safe_string());
        format!("{figures}  {}", file.unwrap_or_default())
    }

    fn figures(&self, entry: CodeRow, style: &Style, look: Look) -> Line<'static> {
        let mut line = Line::default();
        for (index, event) in self.listing.function.events.iter().enumerate() {
            let none = (Weight::default(), event.total);
            let pairs = match entry {
                CodeRow::Instruction(instruction) => {
                    let cost = self.listing.costs[index][instruction];
                    [(cost.own, event.own), (cost.below, event.total)]
                }
                CodeRow::Line(line) => {
                    let cost = self.lines[line].costs[index];
                    [(cost.total, event.total), (cost.own, event.total)]
                }
                CodeRow::SourceOf(_) | CodeRow::Folded(_) => [none; 2],
            };
            for &(cost, whole) in &pairs[..1 + usize::from(self.has_calls)] {
                let share = style.percent_type.share(cost, whole, event.everywhere);
                let mut text = Vec::new();
                if cost.samples > 0 {
                    style.figure.write(&mut text, cost, share, false);
                }
                let text = format!("{:1$} ", String::from_utf8_lossy(&text), style.figure.width());
                line.push_span(Span::styled(text, look.heat(share)));
            }
        }
        line
    }

    /// What follows the figures and the jump's arrow.
    pub fn text(&self, entry: CodeRow, style: &Style, switches: Switches) -> String {
        let listing = &self.listing;
        match entry {
            CodeRow::Instruction(index) => {
                let own = &listing.instructions[index];
                let label_width = format!("{:x}:", listing.bytes.len()).len();
                let label = if own.jumps_here > 0 { format!("{:x}:", own.bytes.start) } else { String::new() };
                let count = if own.jumps_here > 0 { own.jumps_here.to_string() } else { String::new() };
                let count = if switches.jump_counts { format!("{count:>3} ") } else { String::new() };
                let bytes =
                    if style.raw_bytes { format!("{:24}", instruction::bytes(listing, own)) } else { String::new() };
                let arrow = instruction::arrow(listing, index);
                if switches.is_raw {
                    format!("{count}{:x}: {arrow} {bytes}{}", listing.address(own), instruction::full(listing, own))
                } else {
                    let text = instruction::short(listing, own, self.mnemonic_width.min(7));
                    format!("{count}{label:>label_width$} {arrow} {bytes}{text}")
                }
            }
            CodeRow::SourceOf(index) => {
                let frame = &listing.frames(&listing.instructions[index])[0];
                let label = line_label(listing, frame, style.full_paths);
                match listing.source_text(frame.file, frame.line) {
                    None => label,
                    Some(text) if switches.files || Some(frame.file) != listing.own_file() => {
                        format!("{label}  {}", text.trim_start())
                    }
                    Some(text) if switches.line_numbers => format!("{}  {}", frame.line, text.trim_start()),
                    Some(text) => text.trim_start().to_owned(),
                }
            }
            CodeRow::Line(index) => {
                let line = &self.lines[index];
                let is_numbered = line.depth == 0 && line.frame.line > 0;
                let number = if is_numbered { line.frame.line.to_string() } else { String::new() };
                format!("{number:>5}  {}", line_text(listing, line, style.full_paths))
            }
            CodeRow::Folded(count) => format!("  ...  {count} without samples (z unfolds)"),
        }
    }

    /// `gutter` is the part of a jump's arrow that passes the line.
    pub fn line(&self, entry: CodeRow, gutter: char, style: &Style, switches: Switches, look: Look) -> Line<'static> {
        let mut line = self.figures(entry, style, look);
        line.push_span(format!("{gutter} "));
        let text = self.text(entry, style, switches);
        line.push_span(match entry {
            CodeRow::SourceOf(_) => Span::styled(text, BOLD),
            CodeRow::Folded(_) => Span::styled(text, FAINT),
            _ => Span::raw(text),
        });
        line
    }
}
