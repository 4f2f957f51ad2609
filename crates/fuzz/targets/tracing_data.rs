//! The tracing data of a recording, and printing samples by the formats in it.

#![no_main]

use fastreport_tracepoint::TracingData;

const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// Tracing data with one format. Mutations of a bare format are not spent on keeping its length field right.
fn wrapped(format: &[u8]) -> Vec<u8> {
    let preamble = b"0.6\0\0\x08\0\x10\0\0header_page\0\0\0\0\0\0\0\0\0header_event\0\0\0\0\0\0\0\0\0";
    [MAGIC, preamble, &1u32.to_le_bytes(), &(format.len() as u64).to_le_bytes(), format, &[0; 4]].concat()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let parsed = match bytes.split_first() {
        // The container as it is, with whatever the fuzzer made of its lengths.
        Some((b'!', rest)) => TracingData::parse(&[MAGIC, rest].concat()),
        _ => Ok(TracingData::parse(&wrapped(bytes)).unwrap()),
    };
    let Ok(data) = parsed else { return };
    let mut symbol = |address: u64, out: &mut Vec<u8>| {
        out.extend_from_slice(b"symbol");
        address.checked_sub(1 << 16)
    };
    for format in (0..10).filter_map(|id| data.format(id)) {
        for raw in [&bytes[bytes.len().saturating_sub(96)..], &[0xff; 64], &[0; 64], &[]] {
            let mut out = Vec::new();
            format.print(raw, &mut symbol, &mut out);
            format.print_fields_with_symbols(raw, &mut symbol, &mut out);
            for field in format.fields() {
                field.print(raw, &mut out);
                std::hint::black_box(field.integer(raw));
            }
        }
    }
});
