//! ETE packets, through the scanner that screens them and then through OpenCSD. The input starts with the trace
//! unit's configuration and its depth of speculation.

#![no_main]

/// AArch64: `nop`, `b.eq +8`, `bl +4`, `blr x0`, `isb`, `ret`.
const CODE: [u32; 6] = [0xd503_201f, 0x5400_0040, 0x9400_0001, 0xd63f_0000, 0xd503_3fdf, 0xd65f_03c0];

static PAGE: std::sync::LazyLock<Vec<u8>> =
    std::sync::LazyLock::new(|| CODE.iter().cycle().take(1024).flat_map(|word| word.to_le_bytes()).collect());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((config, [speculation, packets @ ..])) = bytes.split_first_chunk() else { return };
    std::hint::black_box(fastreport_hwtrace::parse::ete(packets, &PAGE, u32::from_le_bytes(*config), *speculation));
});
