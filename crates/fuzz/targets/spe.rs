//! Arm SPE packets.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| assert!(fastreport_hwtrace::parse::spe(bytes) <= bytes.len() as u64));
