//! The `--itrace` option.

use std::str::FromStr;

/// What a time or tick period means for CoreSight when none is given: 100 us, taken as so many instructions.
const DEFAULT_PERIOD: u64 = 100_000;
const MAX_DEPTH: u64 = 1024;

/// The command decides what is synthesized when `--itrace` names no event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Command {
    #[default]
    Report,
    Script,
}

/// The default is what an absent or empty `--itrace` means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Itrace {
    names_events: bool,
    pub(crate) instructions: bool,
    pub(crate) branches: bool,
    pub(crate) calls: bool,
    pub(crate) returns: bool,
    pub(crate) first_level: bool,
    pub(crate) last_level: bool,
    pub(crate) tlb: bool,
    pub(crate) remote: bool,
    pub(crate) memory: bool,
    pub(crate) period: Option<u64>,
    pub(crate) period_is_time: bool,
    /// The greatest depths; 0 for none.
    pub(crate) callchain: usize,
    pub(crate) branch_stack: usize,
    pub(crate) timeless: bool,
    pub(crate) trust_timestamps: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OptionError {
    #[error("'{0}' is not an --itrace letter; choose from i b c r g l e Z T, and f m t a M for Arm SPE")]
    Unknown(char),
    #[error("the --itrace letter '{0}' is not supported; leave it out")]
    Unsupported(char),
    #[error("the period after 'i' must fit 64 bits and end in i, t, ms, us or ns, as in --itrace=i1000i")]
    Period,
    #[error("the depth after '{0}' must be from 1 to {MAX_DEPTH}")]
    Depth(char),
}

impl Itrace {
    /// The same with `Z`: the trace's own timestamps go unused.
    pub fn timeless(self) -> Self {
        Self { timeless: true, ..self }
    }

    /// Whether instruction samples carry a call chain.
    pub fn has_callchains(&self) -> bool {
        self.callchain != 0
    }

    /// Whether samples carry a branch stack.
    pub fn has_branch_stacks(&self) -> bool {
        self.branch_stack != 0
    }

    pub(crate) fn for_coresight(mut self, command: Command) -> Self {
        if !self.names_events {
            (self.instructions, self.calls) = (command == Command::Report, command == Command::Script);
            self.branches = true;
        }
        self.period = self.period.or(Some(DEFAULT_PERIOD));
        self
    }

    pub(crate) fn for_spe(self) -> Self {
        if self.names_events {
            return self;
        }
        let (instructions, branches, memory) = (true, true, true);
        Self { instructions, branches, memory, first_level: true, last_level: true, tlb: true, remote: true, ..self }
    }

    pub(crate) fn period(&self) -> u64 {
        self.period.unwrap_or(1)
    }

    fn read_period(&mut self, rest: &mut &str) -> Result<(), OptionError> {
        *rest = rest.trim_start_matches([' ', ',']);
        let Some(count) = number(rest) else { return Ok(()) };
        let units = [("i", 1), ("t", 1), ("ms", 1_000_000), ("us", 1000), ("ns", 1)];
        *rest = rest.trim_start_matches([' ', ',']);
        let (unit, scale) = match units.into_iter().find(|(unit, _)| rest.starts_with(unit)) {
            Some(found) => found,
            None if rest.is_empty() => ("", 1),
            None => return Err(OptionError::Period),
        };
        *rest = &rest[unit.len()..];
        let period = count.and_then(|count| count.checked_mul(scale)).ok_or(OptionError::Period)?;
        // As in perf, zero asks for the shortest period that there is.
        (self.period, self.period_is_time) = (Some(period.max(1)), period != 0 && !matches!(unit, "i" | ""));
        Ok(())
    }
}

impl FromStr for Itrace {
    type Err = OptionError;

    fn from_str(mut rest: &str) -> Result<Self, OptionError> {
        let mut options = Self::default();
        while let Some(letter) = rest.chars().next() {
            rest = &rest[letter.len_utf8()..];
            options.names_events |= "ibcrfmtaMeyxwpoI".contains(letter);
            match letter {
                'i' => {
                    options.instructions = true;
                    options.read_period(&mut rest)?;
                }
                'b' => options.branches = true,
                'c' => (options.branches, options.calls) = (true, true),
                'r' => (options.branches, options.returns) = (true, true),
                'f' => options.first_level = true,
                'm' => options.last_level = true,
                't' => options.tlb = true,
                'a' => options.remote = true,
                'M' => options.memory = true,
                'g' => options.callchain = depth(&mut rest, letter, 16)?,
                'l' => options.branch_stack = depth(&mut rest, letter, 64)?,
                'Z' => options.timeless = true,
                'T' => options.trust_timestamps = true,
                // Errors are always counted and there is no log, so their flags (`e-o`, `d+a`) select nothing.
                'e' | 'd' => {
                    while let Some(flag) = rest.strip_prefix(['+', '-']) {
                        rest = flag.trim_start_matches(|letter: char| letter.is_ascii_lowercase());
                    }
                }
                // Arm traces hold no such events, and are decoded in one way only.
                'y' => Self::default().read_period(&mut rest)?,
                'x' | 'w' | 'p' | 'o' | 'I' | 'q' | 'A' | ' ' | ',' => {}
                'G' | 'L' | 's' => return Err(OptionError::Unsupported(letter)),
                _ => return Err(OptionError::Unknown(letter)),
            }
        }
        Ok(options)
    }
}

/// Takes the digits that `rest` starts with, if any. The inner value is `None` if they overflow.
fn number(rest: &mut &str) -> Option<Option<u64>> {
    let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    *rest = after;
    (!digits.is_empty()).then(|| digits.parse().ok())
}

fn depth(rest: &mut &str, letter: char, default: usize) -> Result<usize, OptionError> {
    *rest = rest.trim_start_matches([' ', ',']);
    match number(rest) {
        None => Ok(default),
        Some(Some(depth @ 1..=MAX_DEPTH)) => Ok(depth as usize),
        Some(_) => Err(OptionError::Depth(letter)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn coresight(text: &str, command: Command) -> Itrace {
        text.parse::<Itrace>().unwrap().for_coresight(command)
    }

    #[test]
    fn periods_are_counts_whatever_their_unit() {
        let cases = [("i", 100_000), ("i1i", 1), ("i10us", 10_000), ("i2ms", 2_000_000), ("i7t", 7), ("i0", 1)];
        for (text, period) in cases {
            assert_eq!(coresight(text, Command::Report).period(), period, "{text}");
        }
    }

    #[test]
    fn a_unit_is_not_taken_for_a_letter() {
        let options = coresight("i100tbg8l", Command::Report);
        assert!(options.branches && !options.tlb);
        assert_eq!((options.callchain, options.branch_stack), (8, 64));
    }

    #[test]
    fn the_command_chooses_the_events_unless_a_letter_does() {
        let chosen = |text, command| {
            let options = coresight(text, command);
            (options.instructions, options.branches, options.calls)
        };
        assert_eq!(chosen("", Command::Report), (true, true, false));
        assert_eq!(chosen("T", Command::Script), (false, true, true));
        assert_eq!(chosen("i", Command::Script), (true, false, false));
        assert_eq!(chosen("e-o", Command::Report), (false, false, false));
    }

    #[test]
    fn mistakes_are_named() {
        let error = |text: &str| text.parse::<Itrace>().unwrap_err();
        assert_eq!(error("bé"), OptionError::Unknown('é'));
        assert_eq!(error("i1iL"), OptionError::Unsupported('L'));
        assert_eq!(error("i5s"), OptionError::Period);
        assert_eq!(error("i99999999999999999ms"), OptionError::Period);
        assert_eq!(error("ig1025"), OptionError::Depth('g'));
    }
}
