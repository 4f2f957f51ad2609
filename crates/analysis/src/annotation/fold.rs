//! Leaving out the code that is far from any cost.

use std::ops::Range;

/// This many lines stay on either side of a hot one.
const CONTEXT: usize = 3;
/// A shorter stretch takes hardly more room than the mark that would stand for it.
const SHORTEST_FOLD: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stretch {
    Shown(usize),
    Folded(Range<usize>),
}

/// All of `count` lines, in order.
pub fn fold(count: usize, is_hot: impl Fn(usize) -> bool) -> Vec<Stretch> {
    let mut stretches = Vec::new();
    let mut next = 0;
    for hot in (0..count).filter(|&index| is_hot(index)).map(Some).chain([None]) {
        let cold = next..hot.map_or(count, |hot| hot.saturating_sub(CONTEXT));
        if cold.len() >= SHORTEST_FOLD {
            next = cold.end;
            stretches.push(Stretch::Folded(cold));
        }
        let end = hot.map_or(count, |hot| count.min(hot + CONTEXT + 1));
        stretches.extend((next..end).map(Stretch::Shown));
        next = end;
    }
    stretches
}

#[test]
fn every_line_appears_once_and_none_near_a_hot_one_is_folded() {
    const COUNT: usize = 14;
    for hot in 0..1u32 << COUNT {
        let is_near = |line: usize| (0..COUNT).any(|other| hot >> other & 1 == 1 && line.abs_diff(other) <= CONTEXT);
        let mut lines = Vec::new();
        for stretch in fold(COUNT, |line| hot >> line & 1 == 1) {
            match stretch {
                Stretch::Shown(line) => lines.push(line),
                Stretch::Folded(cold) => lines.extend(cold.filter(|&line| !is_near(line))),
            }
        }
        assert!(lines.into_iter().eq(0..COUNT), "{hot:b}");
    }
    assert_eq!(fold(9, |line| line == 0)[4..], [Stretch::Folded(4..9)]);
}
