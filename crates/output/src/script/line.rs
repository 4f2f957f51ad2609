//! The text of one sample and its stack.

use fastreport_engine::internal::{
    BranchFlags, Catalog, Formatter, Frame, FrameCache, FunctionId, Locator, ModuleId, Note, Place, Query, Sample,
    Spot, Text,
};
use fastreport_format::{CpuMode, Stamp};

use super::fields::{Field, Fields};
use super::{Layout, Script, TIME_MARK, Times, details, notes};
use crate::filter::Sieve;
use crate::text::{Append, Traced, source_line, trace};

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
    pub query: &'a Query,
    pub catalog: &'a Catalog,
    sieve: Sieve<'a>,
    frames: FrameCache<Kept>,
    frame_text: Vec<u8>,
    scratch: Vec<u8>,
}

impl<'a> Printer<'a> {
    pub fn new(script: &'a Script<'a>, query: &'a Query) -> Self {
        let catalog = &*script.recording.machine.catalog;
        let sieve = Sieve::new(&script.settings.filters, catalog);
        Self { script, query, catalog, sieve, frames: FrameCache::new(13), frame_text: Vec::new(), scratch: Vec::new() }
    }

    /// What samples and other records both start with. `misc` is the text of the field of that name.
    #[inline(always)]
    pub fn start(
        &self,
        out: &mut Vec<u8>,
        layout: &Layout,
        comm: &[u8],
        stamp: Stamp,
        misc: impl FnOnce(&mut Vec<u8>),
    ) {
        let (fields, settings) = (layout.fields, self.script.settings);
        if fields.has(Field::Comm) {
            out.spaces(if layout.has_stack { 0 } else { 16usize.saturating_sub(comm.len()) }).bytes(comm).bytes(" ");
        }
        match (fields.has(Field::Pid), fields.has(Field::Tid)) {
            (true, true) => _ = out.id(stamp.pid, 7).format(format_args!("/{:<7} ", stamp.tid as i32)),
            (true, false) => _ = out.id(stamp.pid, 7).bytes(" "),
            (false, true) => _ = out.id(stamp.tid, 7).bytes(" "),
            (false, false) => {}
        }
        if fields.has(Field::Cpu) {
            if stamp.cpu == u32::MAX { out.bytes("[-01") } else { out.bytes("[").digits(stamp.cpu.into(), 3, b'0') }
                .bytes("] ");
        }
        if fields.has(Field::Misc) {
            let start = out.len();
            misc(out);
            out.resize(start + 6, b' ');
        }
        if fields.has(Field::TimeOfDay) {
            details::time_of_day(out, stamp.time.wrapping_add(self.script.wall_clock), settings.nanoseconds);
        }
        if fields.has(Field::Time) {
            if settings.times == Times::Absolute {
                out.seconds(stamp.time, 5, settings.nanoseconds)
            } else {
                out.bytes([TIME_MARK])
            }
            .bytes(": ");
        }
    }

    fn stack(&mut self, out: &mut Vec<u8>, layout: &Layout, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        if self.frame_text.len() > FRAME_TEXT_BYTES {
            self.frame_text.clear();
            self.frames.clear();
        }
        let (script, unwound) = (self.script, sample.stack.unwound_from.is_some());
        let keep = |text: &mut Vec<u8>, frame: Frame| {
            // perf shows the callers that it has unwound itself at the call, and others at the address after it.
            let frame = if unwound && frame.mode == CpuMode::User {
                Frame::exact(frame.lookup_address(), frame.mode)
            } else {
                frame
            };
            let start = text.len();
            let ends = frame_lines(text, script, layout.fields, &locator.place(sample, frame), locator);
            Kept { start: start as u32, length: 2 * (text.len() - start) as u32 + u32::from(ends) }
        };
        let mut ended = false;
        out.push(b'\n');
        self.frames.walk(
            sample,
            2 * layout.frame_style + u32::from(unwound),
            &mut self.frame_text,
            keep,
            |text, kept| {
                if !ended {
                    out.extend_from_slice(&text[kept.start as usize..][..kept.length as usize / 2]);
                    ended = kept.length % 2 == 1;
                }
            },
        );
    }

    /// The sample's own address, or its stack.
    #[inline(always)]
    fn ip(&mut self, out: &mut Vec<u8>, layout: &Layout, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        if layout.has_stack {
            return self.stack(out, layout, sample, locator);
        }
        out.bytes(" ").hex(sample.place.frame.address, 16, b' ');
        names(out, self.catalog, layout.fields, &sample.place);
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
        if fields.has(Field::Ip) && fields.has(Field::SourceLine) && !layout.has_stack {
            let spot = locator.chain(&sample.place).and_then(|chain| self.catalog.chain(chain).first());
            position(out, self.script, &sample.place, spot);
        }
        details::registers_and_branches(out, fields, sample, locator);
    }
}

impl Formatter for Printer<'_> {
    #[inline]
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>, out: &mut Vec<u8>) {
        let layout = &self.script.layouts[sample.event.index];
        if layout.fields.is_empty() || !self.sieve.keeps(sample) {
            return;
        }
        let &Sample { pid, tid, time, cpu, .. } = sample;
        let misc = |out: &mut Vec<u8>| details::mode_letter(out, sample.place.frame.mode);
        self.start(out, layout, self.catalog.text(sample.comm).safe(), Stamp { event: 0, pid, tid, time, cpu }, misc);
        if layout.fields.has(Field::Period) {
            out.digits(sample.period, 10, b' ').bytes(" ");
        }
        if layout.fields.has(Field::Event) {
            out.bytes(&layout.label);
        }
        if layout.fields.has_rare() || layout.is_branch {
            self.rest_in_full(out, layout, sample, locator);
        } else if layout.fields.has(Field::Ip) {
            self.ip(out, layout, sample, locator);
        }
        out.push(b'\n');
    }

    fn note(&mut self, note: &Note<'_>, locator: &mut Locator<'_>, out: &mut Vec<u8>) {
        notes::write(self, note, locator, out);
    }
}

/// The lines of one frame, one for each inlined level. Returns whether the stack is to end there.
#[inline(never)]
fn frame_lines(out: &mut Vec<u8>, script: &Script<'_>, fields: Fields, place: &Place, locator: &Locator<'_>) -> bool {
    let (catalog, settings, lines) = (locator.catalog(), script.settings, fields.has(Field::SourceLine));
    let inline = !settings.no_inline && place.function.is_some();
    let chain = if lines { locator.chain(place) } else { inline.then(|| locator.inlined_calls(place)).flatten() };
    let spots = chain.map_or(&[][..], |chain| catalog.chain(chain));
    let mut level = |inlined: Option<FunctionId>, spot| {
        out.bytes("\t").hex(place.frame.address, 16, b' ');
        let function = inlined.or(place.function);
        if fields.has(Field::Symbol) {
            symbol(out.bytes(" "), catalog, fields, &place.with_function(function));
        }
        if inlined.is_none() {
            object(out, catalog, fields, place);
        }
        if lines {
            position(out, script, place, spot);
        }
        out.bytes(if inlined.is_some() { " (inlined)\n" } else { "\n" });
        let is_named =
            |name: &String| function.is_some_and(|function| catalog.function_name(function).bytes() == name.as_bytes());
        settings.stop_at.iter().any(is_named)
    };
    if inline && !spots.is_empty() {
        spots.iter().any(|spot| level(spot.inlined, Some(spot)))
    } else {
        level(None, spots.first())
    }
}

fn addr(out: &mut Vec<u8>, layout: &Layout, sample: &Sample<'_>, locator: &mut Locator<'_>) {
    out.hex(sample.addr, 16, b' ');
    if layout.addr_is_mapped {
        let place = locator.place_in_either_mode(sample, sample.addr);
        names(out, locator.catalog(), layout.fields, &place);
    }
}

#[inline(always)]
fn names(out: &mut Vec<u8>, catalog: &Catalog, fields: Fields, place: &Place) {
    if fields.has(Field::Symbol) {
        symbol(out.bytes(" "), catalog, fields, place);
    }
    object(out, catalog, fields, place);
}

#[inline(always)]
pub(super) fn symbol(out: &mut Vec<u8>, catalog: &Catalog, fields: Fields, place: &Place) {
    let Some(function) = place.function else { return out.extend_from_slice(b"[unknown]") };
    out.bytes(catalog.function_name(function).safe());
    if fields.has(Field::SymbolOffset) {
        out.bytes("+0x").hex(place.within.into(), 0, b' ');
    }
}

#[inline(always)]
pub(super) fn object(out: &mut Vec<u8>, catalog: &Catalog, fields: Fields, place: &Place) {
    if fields.has(Field::Dso) || fields.has(Field::DsoOffset) {
        out.bytes(" (").bytes(catalog.text(catalog.module(place.module).path).safe());
        if fields.has(Field::DsoOffset) && place.frame.mode == CpuMode::User && place.module != ModuleId::UNKNOWN {
            out.bytes("+0x").hex(place.offset, 0, b' ');
        }
        out.bytes(")");
    }
}

/// The source position, on a line of its own.
fn position(out: &mut Vec<u8>, script: &Script<'_>, place: &Place, spot: Option<&Spot>) {
    if place.module != ModuleId::UNKNOWN {
        let catalog = &script.recording.machine.catalog;
        source_line(out.bytes("\n  "), catalog, &place.with_function(None), spot, script.settings.full_source_path);
    }
}
