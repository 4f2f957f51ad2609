//! The text of one sample and its stack.

mod hardware_trace;
mod instruction;
mod repeated;
mod source_code;
mod start;

use fastreport_analysis::labels::{Traced, source_line, trace};
use fastreport_analysis::selection::SampleFilter;
use fastreport_analysis::{InlineFrames, Query};
use fastreport_format::CpuMode;
use fastreport_passes::model::{
    BranchFlags, Catalog, Frame, FunctionId, InlineFrame, Location, ModuleId, Sample, SideBandEvent, Text, TraceEvent,
};
use fastreport_passes::pass2::{Formatter, Pass};
use fastreport_passes::resolve::{FrameCache, Locator};
use prefetch_index::prefetch_index;

use self::instruction::InstructionPrinter;
use self::repeated::{BranchTexts, Latest, StartKey, TaskKey};
use self::source_code::SourcePrinter;
use super::fields::{Field, Fields};
use super::settings::Layout;
use super::{Script, details, side_band};
use crate::text::Append;

/// The text of frames is kept until there is this much.
const FRAME_TEXT_BYTES: usize = 384 << 10;

/// Where the lines of a frame lie in the kept text.
#[derive(Clone, Copy, Default)]
struct Kept {
    start: u32,
    /// Doubled, plus one if the stack ends here.
    length: u32,
}

pub(super) struct Printer<'a> {
    pub script: &'a Script<'a>,
    query: &'a Query,
    pub pass: &'a Pass,
    pub catalog: &'a Catalog,
    filter: SampleFilter<'a>,
    shows_names: bool,
    frames: FrameCache<Kept>,
    frame_text: Vec<u8>,
    task: Latest<TaskKey>,
    line_start: Latest<StartKey>,
    branches: BranchTexts,
    scratch: Vec<u8>,
    instructions: InstructionPrinter<'a>,
    source: SourcePrinter<'a>,
}

impl<'a> Printer<'a> {
    pub fn new(script: &'a Script<'a>, query: &'a Query, pass: &'a Pass) -> Self {
        let catalog = &*script.recording.machine.catalog;
        let filter = SampleFilter::new(&query.selection, script.recording);
        Self {
            script,
            query,
            pass,
            catalog,
            filter,
            shows_names: script.layouts.iter().any(|layout| layout.fields.has(Field::Symbol)),
            frames: FrameCache::new(13),
            frame_text: Vec::new(),
            task: Latest::new(),
            line_start: Latest::new(),
            branches: BranchTexts::default(),
            scratch: Vec::new(),
            instructions: InstructionPrinter::new(script.recording),
            source: SourcePrinter::new(&script.sources),
        }
    }

    fn stack(&mut self, out: &mut Vec<u8>, layout: &Layout, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        if self.frame_text.len() > FRAME_TEXT_BYTES {
            self.frame_text.clear();
            self.frames.clear();
        }
        let script = self.script;
        let unwound = sample.stack.unwound_from.is_some();
        let context = 2 * layout.frame_style + u32::from(unwound);
        self.frames.prefetch_callers(sample, context);
        out.push(b'\n');
        let own = &sample.location;
        let leaf = sample.stack.runs().next().map(|run| Frame::exact(run.addresses[0], run.mode));
        // A leaf's lines are cheap to write, unless they take debug information.
        let has_one_level = || self.query.no_inline || own.function.is_none() || !locator.may_have_inline_stack(own);
        let has_own_leaf = leaf == Some(own.frame) && !layout.fields.has(Field::SourceLine) && has_one_level();
        let mut ended = has_own_leaf && frame_lines(out, script, self.query, layout.fields, own, locator);
        let keep = |text: &mut Vec<u8>, frame: Frame| {
            // perf shows the callers that it has unwound itself at the call, and others at the address after it.
            let frame = if unwound && frame.mode == CpuMode::User {
                Frame::exact(frame.lookup_address(), frame.mode)
            } else {
                frame
            };
            let start = text.len();
            let ends = frame_lines(text, script, self.query, layout.fields, &locator.locate(sample, frame), locator);
            Kept { start: start as u32, length: 2 * (text.len() - start) as u32 + u32::from(ends) }
        };
        self.frames.for_frames(sample, has_own_leaf, context, &mut self.frame_text, keep, |text, kept| {
            if !ended {
                out.extend_from_slice(&text[kept.start as usize..][..kept.length as usize / 2]);
                ended = kept.length % 2 == 1;
            }
        });
    }

    /// The sample's own address, or its stack.
    #[inline(always)]
    fn ip(&mut self, out: &mut Vec<u8>, layout: &Layout, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        if layout.has_stack {
            return self.stack(out, layout, sample, locator);
        }
        own_address(out, self.catalog, layout, sample);
    }

    /// A line that has more than the usual fields.
    #[inline(never)]
    fn rest_in_full(&mut self, out: &mut Vec<u8>, layout: &Layout, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        let fields = layout.fields;
        if fields.has(Field::Flags) {
            out.format(format_args!("  {:21} ", BranchFlags(sample.flags)));
        }
        if fields.has(Field::Trace) {
            self.scratch.clear();
            trace(&mut self.scratch, sample, locator, Traced::Text);
            Text::escape(self.scratch.strip_suffix(b"\n").unwrap_or(&self.scratch), out);
        }
        if fields.has(Field::Payload)
            && let Some(kind) = TraceEvent::with_payload(&sample.event.attr)
        {
            hardware_trace::payload(out, kind, sample.extras.raw);
        }
        if fields.has(Field::CallIndent) && layout.is_branch {
            hardware_trace::call_indent(out, fields, sample, locator);
        }
        if fields.has(Field::Addr) && !layout.is_branch {
            addr(out, layout, sample, locator);
        }
        details::memory(out, fields, sample, locator);
        if fields.has(Field::Ip) {
            self.ip(out, layout, sample, locator);
        }
        if layout.shows_target {
            addr(out.bytes(" => "), layout, sample, locator);
        }
        if fields.has(Field::Ipc) && layout.is_branch {
            hardware_trace::ipc(out, sample);
        }
        if fields.has(Field::Ip) && fields.has(Field::SourceLine) && !layout.has_stack {
            let inline_frame =
                locator.inline_stack(&sample.location).and_then(|stack| self.catalog.inline_stack(stack).first());
            position(out, self.script, &sample.location, inline_frame);
        }
        details::registers_and_branches(out, fields, sample, locator);
        if InstructionPrinter::is_needed(fields) {
            self.instructions.write(out, fields, sample, locator);
        }
        if fields.has(Field::Ipc) && !layout.is_branch {
            hardware_trace::ipc(out, sample);
        }
    }
}

impl Formatter for Printer<'_> {
    #[inline]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>, out: &mut Vec<u8>) {
        let layout = &self.script.layouts[sample.event.index];
        if sample.event.synthesized == Some(TraceEvent::Error) {
            return hardware_trace::error(out, sample);
        }
        if layout.fields.is_empty() || !self.filter.shows(sample, locator) {
            return;
        }
        if sample.event.synthesized.is_some() {
            let start = |text: &mut Vec<u8>| self.script.start_sample(text, layout, sample, &mut self.task);
            self.line_start.write(out, StartKey::of(sample), start);
        } else {
            self.script.start_sample(out, layout, sample, &mut self.task);
        }
        if layout.is_plain_branch() {
            self.branches.write(out, sample, |text| {
                own_address(text, self.catalog, layout, sample);
                addr(text.bytes(" => "), layout, sample, locator);
            });
        } else if layout.fields.has_rare() || layout.is_branch {
            self.rest_in_full(out, layout, sample, locator);
        } else if layout.fields.has(Field::Ip) {
            self.ip(out, layout, sample, locator);
        }
        out.push(b'\n');
        if layout.fields.has(Field::SourceCode) {
            self.source.write(out, sample, locator);
        }
    }

    fn look_ahead(&mut self, locations: &[Location]) {
        if self.shows_names {
            for function in locations.iter().filter_map(|location| location.function) {
                prefetch_index(self.catalog.function_name(function).safe(), 0);
            }
        }
    }

    fn side_band(&mut self, event: &SideBandEvent<'_>, locator: &mut Locator<'_>, out: &mut Vec<u8>) {
        side_band::write(self, event, locator, out);
    }
}

/// The lines of one frame, one for each inlined level. Returns whether the stack is to end there.
#[inline(never)]
fn frame_lines(
    out: &mut Vec<u8>,
    script: &Script<'_>,
    query: &Query,
    fields: Fields,
    location: &Location,
    locator: &Locator<'_>,
) -> bool {
    let catalog = locator.catalog();
    let settings = script.settings;
    let lines = fields.has(Field::SourceLine);

    let mut level = |inlined: Option<FunctionId>, inline_frame| {
        out.bytes("\t").hex(location.frame.address.0, 16, b' ');
        let function = inlined.or(location.function);
        if fields.has(Field::Symbol) {
            symbol(out.bytes(" "), catalog, fields, &location.with_function(function));
        }
        if inlined.is_none() {
            object(out, catalog, fields, location);
        }
        if lines {
            position(out, script, location, inline_frame);
        }
        out.bytes(if inlined.is_some() { " (inlined)\n" } else { "\n" });
        let is_named =
            |name: &String| function.is_some_and(|function| catalog.function_name(function).bytes() == name.as_bytes());
        settings.stop_at.iter().any(is_named)
    };
    match query.inline_frames(location, locator, lines) {
        InlineFrames::Levels(frames) => frames.iter().any(|frame| level(frame.inlined, Some(frame))),
        InlineFrames::Whole(frame) => level(None, frame),
    }
}

#[inline(always)]
fn own_address(out: &mut Vec<u8>, catalog: &Catalog, layout: &Layout, sample: &Sample<'_>) {
    out.bytes(" ").hex(sample.location.frame.address.0, 16, b' ');
    names(out, catalog, layout.fields, &sample.location);
}

fn addr(out: &mut Vec<u8>, layout: &Layout, sample: &Sample<'_>, locator: &mut Locator<'_>) {
    out.hex(sample.addr.0, 16, b' ');
    if layout.addr_is_mapped {
        let location = locator.locate_in_either_mode(sample, sample.addr);
        names(out, locator.catalog(), layout.fields, &location);
    }
}

#[inline(always)]
fn names(out: &mut Vec<u8>, catalog: &Catalog, fields: Fields, location: &Location) {
    if fields.has(Field::Symbol) {
        symbol(out.bytes(" "), catalog, fields, location);
    }
    object(out, catalog, fields, location);
}

#[inline(always)]
pub(super) fn symbol(out: &mut Vec<u8>, catalog: &Catalog, fields: Fields, location: &Location) {
    let Some(function) = location.function else { return out.extend_from_slice(b"[unknown]") };
    out.bytes(catalog.function_name(function).safe());
    if fields.has(Field::SymbolOffset) {
        out.bytes("+0x").hex(location.symbol_offset.into(), 0, b' ');
    }
}

#[inline(always)]
pub(super) fn object(out: &mut Vec<u8>, catalog: &Catalog, fields: Fields, location: &Location) {
    if fields.has(Field::Dso) || fields.has(Field::DsoOffset) {
        out.bytes(" (").bytes(catalog.text(catalog.module(location.module).path).safe());
        if fields.has(Field::DsoOffset) && location.frame.mode == CpuMode::User && location.module != ModuleId::UNKNOWN
        {
            out.bytes("+0x").hex(location.offset.0, 0, b' ');
        }
        out.bytes(")");
    }
}

/// The source position, on a line of its own.
fn position(out: &mut Vec<u8>, script: &Script<'_>, location: &Location, inline_frame: Option<&InlineFrame>) {
    if location.module != ModuleId::UNKNOWN {
        let catalog = &script.recording.machine.catalog;
        source_line(
            out.bytes("\n  "),
            catalog,
            &location.with_function(None),
            inline_frame,
            script.settings.full_source_path,
        );
    }
}
