//! A `jit-PID.dump`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for load in fastreport_symbols::parse::jitdump(bytes).unwrap_or_default().loads {
        assert!(load.name.len() <= bytes.len());
        std::hint::black_box([0, load.size / 2, load.size, u64::MAX].map(|offset| load.line_at(offset)));
    }
});
