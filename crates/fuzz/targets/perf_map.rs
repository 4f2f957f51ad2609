//! A `perf-PID.map`.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| fastreport_fuzz::probe(&fastreport_symbols::parse::perf_map(text)));
