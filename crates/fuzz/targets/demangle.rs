//! A link name. Its readable form has a bounded length.

#![no_main]

libfuzzer_sys::fuzz_target!(|name: &[u8]| {
    if let Some(text) = fastreport_demangle::demangle(name) {
        assert!(text.len() <= (1 << 16) + name.len());
    }
});
