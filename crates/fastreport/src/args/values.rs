//! The small languages of flag values: lists, CPU ranges and times.

use std::fs;

use fastreport_passes::pass2::CpuRange;
use fastreport_units::{Cpu, TimeRange, Timestamp};

/// A list of names with commas between them. `file://PATH` stands for the lines of a file. Commas inside brackets
/// belong to the name, as those of C++ and Rust functions do.
pub fn names(text: Option<&str>) -> Result<Vec<String>, String> {
    let mut names = Vec::new();
    let mut pieces = Vec::new();
    let mut text = text.unwrap_or_default();
    // A name ends at the first comma before which its brackets balance, or else at the first comma of all.
    let is_whole = |name: &str| {
        let operators = ["operator<=>", "operator<<", "operator>>", "operator->", "operator<", "operator>"];
        let name = operators.iter().fold(name.to_owned(), |name, operator| name.replace(operator, ""));
        name.matches(['(', '<']).count() <= name.matches([')', '>']).count()
    };
    while !text.is_empty() {
        let mut ends = text.match_indices(',').map(|(at, _)| at).chain([text.len()]);
        let end = ends.find(|&end| is_whole(&text[..end])).or(text.find(',')).unwrap_or(text.len());
        pieces.push(&text[..end]);
        text = text.get(end + 1..).unwrap_or_default();
    }
    for name in pieces.into_iter().filter(|name| !name.is_empty()) {
        match name.strip_prefix("file://") {
            Some(path) => names.extend(
                fs::read_to_string(path).map_err(|error| format!("{path}: {error}"))?.lines().map(str::to_owned),
            ),
            None => names.push(name.to_owned()),
        }
    }
    Ok(names)
}

/// `3` or `0-7`.
pub fn cpu_range(text: &str) -> Result<CpuRange, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.parse().ok().zip(last.parse().ok());
    range
        .filter(|(first, last)| first <= last)
        .map(|(first, last)| CpuRange { first: Cpu::new(first), last: Cpu::new(last) })
        .ok_or_else(|| "expected a CPU such as 3, or a range such as 0-7".into())
}

/// A number and a unit, in nanoseconds.
pub fn duration(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
    let scale = [("", 1), ("ns", 1), ("us", 1_000), ("ms", 1_000_000), ("s", 1_000_000_000)]
        .into_iter()
        .find(|scale| scale.0 == unit.trim());
    let nanoseconds = number.parse::<u64>().ok().zip(scale).and_then(|(number, (_, scale))| number.checked_mul(scale));
    nanoseconds
        .filter(|&time| time > 0)
        .ok_or_else(|| "expected a time such as 100ms; the units are s, ms, us and ns".into())
}

/// The value of `--time`.
#[derive(Clone, Debug, PartialEq)]
pub enum Times {
    Nanoseconds(Vec<TimeRange>),
    /// Parts of the time from the first sample to the last.
    Fractions(Vec<(f64, f64)>),
}

impl Times {
    pub fn parse(text: &str) -> Result<Self, String> {
        let times = if text.contains('%') {
            text.split(',').map(fractions).collect::<Option<_>>().map(Self::Fractions)
        } else {
            text.split_whitespace().map(range).collect::<Option<_>>().map(Self::Nanoseconds)
        };
        times.ok_or_else(|| {
            "expected START,STOP in seconds (either may be empty), or shares such as 10%/2 or 0%-10%".into()
        })
    }

    /// The ranges, given the times of the first and the last sample.
    pub fn ranges(&self, whole: TimeRange) -> Vec<TimeRange> {
        let at = |fraction: f64| whole.first.saturating_add((fraction * whole.nanoseconds() as f64).round() as u64);
        // A slice stops short of where the next one starts.
        let slice = |&(from, to): &(f64, f64)| TimeRange {
            first: at(from),
            last: at(to).saturating_sub(u64::from(at(to) > at(from) && at(to) != whole.last)),
        };
        match self {
            Self::Nanoseconds(ranges) => ranges.clone(),
            Self::Fractions(fractions) => fractions.iter().map(slice).collect(),
        }
    }
}

/// Seconds with up to nine decimals, in nanoseconds.
pub fn seconds(text: &str) -> Option<u64> {
    let (whole, part) = text.split_once('.').unwrap_or((text, ""));
    if part.len() > 9 {
        return None;
    }
    let part = format!("{part:0<9}").parse::<u64>().ok()?;
    if whole.is_empty() { Some(0) } else { whole.parse::<u64>().ok() }?.checked_mul(1_000_000_000)?.checked_add(part)
}

fn range(text: &str) -> Option<TimeRange> {
    let (start, stop) = text.split_once(',').unwrap_or((text, ""));
    let last = match seconds(stop)? {
        0 => Timestamp::MAX,
        stop => Timestamp(stop),
    };
    Some(TimeRange { first: Timestamp(seconds(start)?), last }).filter(|range| !range.is_empty())
}

fn fractions(text: &str) -> Option<(f64, f64)> {
    let percent = |text: &str| Some(text.trim().strip_suffix('%')?.parse::<f64>().ok()? / 100.0);
    let (from, to) = if let Some((from, to)) = text.split_once('-') {
        (percent(from)?, percent(to)?)
    } else {
        let (size, number) = text.split_once('/').unwrap_or((text, "1"));
        let size = percent(size)?;
        let number = f64::from(number.parse::<u32>().ok()?);
        (size * (number - 1.0), size * number)
    };
    (0.0 <= from && from <= to && to <= 1.000_000_1).then_some((from, to.min(1.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_in_seconds_and_in_percent() {
        let whole = TimeRange { first: Timestamp(1000), last: Timestamp(2000) };
        let ranges = |text| {
            Some(Vec::from_iter(Times::parse(text).ok()?.ranges(whole).iter().map(|it| (it.first.0, it.last.0))))
        };
        assert_eq!(ranges("1.5,2 3,"), Some(vec![(1_500_000_000, 2_000_000_000), (3_000_000_000, u64::MAX)]));
        assert_eq!(ranges(",0.000000007"), Some(vec![(0, 7)]));
        assert_eq!(ranges("10%/2,90%-100%"), Some(vec![(1100, 1199), (1900, 2000)]));
        for wrong in ["2,1", "x", "1.0123456789,", "10%/11", "10%/0", "50%-10%"] {
            assert_eq!(ranges(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn commas_in_brackets_are_part_of_a_name() {
        assert_eq!(names(Some("main,f(int, char),g<A, B>")).unwrap(), ["main", "f(int, char)", "g<A, B>"]);
        assert_eq!(names(Some("A::operator<(A, A),b,(odd,c")).unwrap(), ["A::operator<(A, A)", "b", "(odd", "c"]);
    }
}
