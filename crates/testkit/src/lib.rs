//! Builders of recordings, and a naive resolver to check the engine against. It is for fastreport's tests and
//! benchmarks only, and panics on any error.

pub mod elf;
pub mod machine;
pub mod naive;
pub mod recording;
pub mod records;
pub mod stack_dump;
pub mod stress;
pub mod trace;

use std::env;
use std::path::PathBuf;

/// Says that a test is skipped, and why. Under CI nothing may be skipped, so there it fails the test.
#[expect(clippy::explicit_write, reason = "the test harness hides what `eprintln!` prints")]
pub fn skip(reason: &str) {
    use std::io::Write;
    assert!(env::var_os("CI").is_none(), "{reason}");
    writeln!(std::io::stderr(), "skipped {}: {reason}", std::thread::current().name().unwrap_or("a test")).unwrap();
}

/// A program on the `PATH`. If there is none, the test is [skipped](skip).
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|directory| directory.join(name)).find(|file| file.is_file());
    if found.is_none() {
        skip(&format!("{name} is not installed"));
    }
    found
}

/// Seeded pseudo-random numbers (SplitMix64).
#[derive(Clone, Debug)]
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % limit
    }
}
