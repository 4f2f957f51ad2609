//! Intel Processor Trace.
//!
//! ```text
//! buffers -> tracks -> pieces -> packets --(flow, walking the blocks)--> steps -> samples
//! ```
//!
//! The trace says only what the code cannot: which way conditional branches went, and where indirect ones led.

mod blocks;
mod calls;
mod decoder;
mod flow;
mod lookback;
mod packet;
mod period;
mod steps;
mod surroundings;
mod survey;
mod synthesis;
mod timer;
mod track;
mod walker;

use fastreport_format::Stream;
use fastreport_units::{Cpu, Moment, Tid};

pub(crate) use self::decoder::PtTrace;
pub use self::lookback::{Lookback, Stacks};
use crate::clock::Clock;
use crate::code::Everywhere;
use crate::info::PtSetup;
use crate::input::Input;
use crate::loss::Losses;
use crate::options::Itrace;
use crate::records::{Buffer, Queue};
use crate::sample::Sample;

/// Decodes the packets in a file, in pieces, and counts the samples. `code` is mapped at every multiple of 64 KB.
pub fn count_samples(file: Stream, code: &[u8], options: Itrace, piece_size: usize) -> u64 {
    let clock = Some(Clock::IDENTITY);
    let rates = PtSetup { mtc_shift: 3, tsc_ticks: 200, crystal_ticks: 2, nominal_ratio: 24, ..PtSetup::default() };
    let setup = PtSetup { clock, has_mtc: true, has_power_events: true, ..rates };
    let queue = Queue::Cpu(Cpu::new(0));
    let buffer = Buffer {
        queue,
        range: file.range.clone(),
        tid: Tid::new(1),
        stream: 0,
        position: file.range.start,
        reference: 0,
        moment: Moment(1),
    };
    let input = Input {
        options: options.for_intel_pt(),
        clock: if options.timeless { None } else { clock },
        streams: vec![file],
        switches: Vec::new(),
    };
    let code = Everywhere(code);
    let losses = &mut Losses::default();
    let tracks = PtTrace::tracks(&input, &setup, vec![buffer], &[], losses);
    let trace = PtTrace::open(&input, setup, tracks, piece_size, &code, &(), losses);
    let mut count = 0;
    for piece in 0..trace.pieces.len() {
        trace.read(&input, piece, &code, &mut |_: &Sample<'_>| count += 1);
    }
    count
}
