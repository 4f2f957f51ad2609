//! The names that `perf record --switch-output` gives its files.

use std::ffi::OsStr;
use std::path::Path;

/// `YYYYMMDDhhmmss` and hundredths.
const TIME_DIGITS: usize = 16;

/// A name such as `perf.data.2026010112000000`, perhaps with a compressor's ending.
#[derive(Clone, Copy, Debug)]
pub struct RotatedName<'a> {
    /// `perf.data`
    pub stem: &'a OsStr,
    digits: &'a str,
}

impl<'a> RotatedName<'a> {
    pub fn of(path: &'a Path) -> Option<Self> {
        let is_time = |digits: &&str| digits.len() == TIME_DIGITS && digits.as_bytes().iter().all(u8::is_ascii_digit);
        [path, Path::new(path.file_stem()?)].into_iter().find_map(|name| {
            let digits = name.extension()?.to_str().filter(is_time)?;
            Some(Self { stem: name.file_stem()?, digits })
        })
    }

    /// When the file was closed, in nanoseconds of local time since March of the year 2000.
    pub fn wall_time(self) -> Option<u64> {
        let number = |at: usize, length: usize| self.digits[at..at + length].parse::<u64>().ok();
        // Counting from March puts the leap day last.
        let months = (number(0, 4)?.checked_sub(2000)? * 12 + number(4, 2)?).checked_sub(3)?;
        let years = months / 12;
        let days = years * 365 + years / 4 + (153 * (months % 12) + 2) / 5 + number(6, 2)?;
        let seconds = ((days * 24 + number(8, 2)?) * 60 + number(10, 2)?) * 60 + number(12, 2)?;
        (seconds * 100 + number(14, 2)?).checked_mul(10_000_000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_times_in_names_run_on_across_months_and_years() {
        let time = |name: String| RotatedName::of(Path::new(&name)).unwrap().wall_time().unwrap();
        for (day, next) in [(20261231, 20270101), (20280229, 20280301), (20270228, 20270301), (20260731, 20260801)] {
            let before = time(format!("in/perf.data.{day}23595950"));
            assert_eq!(time(format!("perf.data.{next}00000050.zst")) - before, 1_000_000_000, "{day}");
        }
    }
}
