//! The index of a recording in a bundle.

#![no_main]

use fastreport_symbols::parse::bundle_index;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    if let Some(written) = bundle_index(text) {
        assert!(bundle_index(written.as_bytes()).is_some_and(|again| again.lines().count() == written.lines().count()));
    }
});
