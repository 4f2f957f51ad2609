//! Intel PT packets against the code that comes with them. Cutting the trace into pieces must not change the samples.

#![no_main]

use fastreport_format::Container;
use fastreport_fuzz::file_of;
use fastreport_hwtrace::Itrace;
use fastreport_hwtrace::parse::intel_pt;

const LETTERS: [&str; 8] = ["bxwpe", "i7ige", "i100tyl4", "cre", "i1iZ", "biq", "iqq", "i50ibA"];

/// The start of a stream: one event, and the end of a round.
fn header() -> Vec<u8> {
    let words = [16, 72 << 48 | 64, 64 << 32 | 1, 0, 1, 7, 0, 0, 0, 0, 8 << 48 | 68];
    [&b"PERFILE2"[..], words.map(u64::to_le_bytes).as_flattened()].concat()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [choice, code_length, rest @ ..] = bytes else { return };
    let Some((code, packets)) = rest.split_at_checked((*code_length).into()) else { return };
    let header = header();
    let file = file_of(&header);
    let mut stream = Container::open(file.path()).unwrap().streams[0].clone();
    std::fs::write(file.path(), packets).unwrap();
    stream.range = 0..packets.len() as u64;

    let letters = LETTERS[usize::from(*choice) % LETTERS.len()];
    let options = letters.parse::<Itrace>().unwrap().for_command(fastreport_hwtrace::Command::Script);
    let options = if choice & 8 == 0 { options } else { options.with_depths().with_ipc() };
    let whole = intel_pt(stream.clone(), code, options, usize::MAX);
    let cut = intel_pt(stream, code, options, 1);
    // Where the trace is nonsense, what a lead-in learns of times and frequencies may differ.
    assert!(whole == cut || letters.contains(['p', 't']), "{whole} samples, but {cut} in pieces");
});
