//! Opening a recording or an archive of one, decoding its header, and walking its records.

#![no_main]

use fastreport_format::{Container, Defect, Record, Scanner, SideBand, Stamp, Visitor};
use fastreport_units::Timestamp;

/// Checks that records and damage come in order, and never overlap.
struct Order(u64);

impl Order {
    fn advance(&mut self, offset: u64, length: u64) {
        assert!(offset >= self.0);
        self.0 = offset + length;
    }
}

impl Visitor for Order {
    fn sample(&mut self, offset: u64, record: &Record<'_>, _: usize, _: Timestamp) {
        self.advance(offset, record.size() as u64);
    }

    fn record(&mut self, offset: u64, record: &Record<'_>, _: Stamp) {
        std::hint::black_box(SideBand::parse(record));
        self.advance(offset, record.size() as u64);
    }

    fn damage(&mut self, offset: u64, length: u64, _: Defect) {
        self.advance(offset, length);
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = fastreport_fuzz::file_of(bytes);
    let Ok(container) = Container::open(file.path()) else { return };
    std::hint::black_box(fastreport_output::header::header(&container, true));
    std::hint::black_box((container.features.build_ids().count(), container.features.sockets()));
    let mut buffer = Vec::new();
    for stream in &container.streams {
        let mut scanner = Scanner::new(stream, &container.decoder, &mut buffer, true);
        scanner.scan(stream.range.start, u64::MAX, &mut Order(0)).unwrap();
    }
});
