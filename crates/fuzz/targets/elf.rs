//! The symbols of an ELF file, with or without section headers, or of the libraries in a zip archive.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fastreport_fuzz::with_object(bytes, |object| {
    if let Ok(table) = object.symbols() {
        fastreport_fuzz::probe(table);
    }
}));
