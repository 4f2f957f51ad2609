//! A saved profile, whose checksum is first made right. What loads must be saved and loaded again without a change.

#![no_main]

use std::panic;

use fastreport_profile::Profile;

const BEFORE_CHECKSUM: &[u8] = b" crc32=";

fn sealed(bytes: &[u8]) -> Option<Vec<u8>> {
    let start = bytes.windows(BEFORE_CHECKSUM.len()).rposition(|text| text == BEFORE_CHECKSUM)? + BEFORE_CHECKSUM.len();
    let before = &bytes[..start];
    let after = bytes.get(start + 8..)?;
    let checksum = format!("{:08x}", crc32fast::hash(&[before, after].concat()));
    Some([before, checksum.as_bytes(), after].concat())
}

/// Loading turns the Parquet decoder's assertions into errors, but libFuzzer's hook would abort first.
fn let_parquet_panic() {
    let abort = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if !std::backtrace::Backtrace::force_capture().to_string().contains("parquet::") {
            abort(info);
        }
    }));
}

libfuzzer_sys::fuzz_target!(init: { let_parquet_panic(); }, |bytes: &[u8]| {
    let Some(Ok(profile)) = sealed(bytes).map(Profile::load) else { return };
    let mut saved = Vec::new();
    profile.save(&mut saved).unwrap();
    assert!(Profile::load(saved).unwrap() == profile);
});
