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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::Command;

    const JUMP_TO_ITSELF: [u8; 2] = [0xeb, 0xfe];
    /// To the start of the code.
    const FUP: [u8; 5] = [0x5d, 0, 0, 1, 0];

    /// It starts at an address, and then has an outcome that no branch takes up.
    fn period(start: &[u8]) -> Vec<u8> {
        const TSC: [u8; 8] = [0x19, 1, 1, 0, 0, 0, 0, 0];
        const MODE_64: [u8; 2] = [0x99, 0x01];
        const PSB_END: [u8; 2] = [0x02, 0x23];
        const TAKEN: u8 = 0x06;
        [&packet::PSB[..], &TSC, &MODE_64, start, &PSB_END, &[TAKEN]].concat()
    }

    /// The packets must be longer than a header, or the file counts as cut.
    fn branches(packets: &[u8], code: &[u8], piece_size: usize) -> u64 {
        let words = [16, 72 << 48 | 64, 64 << 32 | 1, 0, 1, 7, 0, 0, 0, 0, 8 << 48 | 68];
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, [&b"PERFILE2"[..], words.map(u64::to_le_bytes).as_flattened()].concat()).unwrap();
        let mut stream = fastreport_format::Container::open(file.path()).unwrap().streams[0].clone();
        std::fs::write(&file, packets).unwrap();
        stream.range = 0..packets.len() as u64;
        count_samples(stream, code, "b".parse::<Itrace>().unwrap().for_command(Command::Script), piece_size)
    }

    #[test]
    fn an_endless_loop_is_cut_off_alike_whatever_the_pieces() {
        let nop_then_loop = [0x5d, 2, 0, 1, 0];
        let packets = [period(&nop_then_loop), vec![0x02, 0xf3], FUP.into(), period(&FUP), period(&FUP)].concat();
        let code = [&JUMP_TO_ITSELF[..], &[0x90], &JUMP_TO_ITSELF].concat();
        let whole = branches(&packets, &code, usize::MAX);
        assert!(whole > 3 * 32, "{whole}");
        assert_eq!(branches(&packets, &code, 1), whole);
    }

    #[test]
    fn a_psb_without_a_mode_does_not_inherit_one() {
        const MODE_16: [u8; 2] = [0x99, 0x00];
        let mut without_mode = period(&FUP);
        without_mode.drain(packet::PSB.len() + 8..packet::PSB.len() + 10);
        let in_16_bits = period(&[&MODE_16[..], &FUP].concat());
        let packets = [in_16_bits.repeat(2), without_mode].concat();
        let whole = branches(&packets, &JUMP_TO_ITSELF, usize::MAX);
        assert!(whole >= 32, "{whole}");
        assert_eq!(branches(&packets, &JUMP_TO_ITSELF, 1), whole);
    }

    #[test]
    fn an_endless_chain_of_jumps_is_cut_off() {
        let jump_to_next_mapping = [0xe9, 0xfb, 0xff, 0, 0];
        let count = branches(&period(&FUP).repeat(3), &jump_to_next_mapping, usize::MAX);
        assert_eq!(count, 3 << 16);
    }
}
