//! A copy of `/proc/kallsyms`.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    for module in [None, Some(&b"[ext4]"[..])] {
        fastreport_symbols::parse::kallsyms(text, module).inspect(fastreport_fuzz::probe);
    }
});
