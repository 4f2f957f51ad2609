//! Go's table of functions. The input is the one segment of a program that has no section headers.

#![no_main]

use fastreport_fuzz::{probe, probe_frames, with_object};

const HEADERS_SIZE: u64 = 128;
/// The address of the input's first byte.
const START: u64 = 0x1000;

fn program(segment: &[u8]) -> Vec<u8> {
    let size = segment.len() as u64;
    let file_header = [0x0001_0102_464c_457f, 0, 2 | 62 << 16 | 1 << 32, START, 64, 0, 64 << 32 | 56 << 48, 1];
    let program_header = [1 | 5 << 32, HEADERS_SIZE, START, START, size, size, 1, 0];
    file_header.into_iter().chain(program_header).flat_map(u64::to_le_bytes).chain(segment.iter().copied()).collect()
}

libfuzzer_sys::fuzz_target!(|segment: &[u8]| with_object(&program(segment), |object| {
    if let Ok(table) = object.symbols() {
        probe(table);
        probe_frames(object, (HEADERS_SIZE..HEADERS_SIZE + 64).step_by(3));
    }
}));
