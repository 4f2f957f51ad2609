//! The lines and inlined calls of an ELF file's DWARF.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fastreport_fuzz::with_object(bytes, |object| {
    // The seeds have their code near their start.
    fastreport_fuzz::probe_frames(object, (0..0x600).step_by(13));
}));
