//! The `--itrace` option.

use std::str::FromStr;

const DEFAULT_PERIOD: Period = Period::Nanoseconds(100_000);
const CALLCHAIN_DEPTH: usize = 16;
const BRANCH_STACK_DEPTH: usize = 64;
const MAX_DEPTH: u64 = 1024;

/// The command decides what is synthesized when `--itrace` names no event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Command {
    #[default]
    Report,
    Script,
    Rewrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Period {
    Instructions(u64),
    Ticks(u64),
    Nanoseconds(u64),
}

/// The default is what an absent or empty `--itrace` means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Itrace {
    pub(crate) command: Command,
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
    pub(crate) cycles: bool,
    pub(crate) transactions: bool,
    pub(crate) ptwrites: bool,
    pub(crate) power: bool,
    pub(crate) errors: bool,
    pub(crate) hides_overflows: bool,
    pub(crate) hides_lost_data: bool,
    pub(crate) period: Option<Period>,
    /// That after `y`, which only Intel PT knows.
    cycle_period: Option<Period>,
    /// The greatest depths of the stacks of synthesized samples; 0 for none.
    pub(crate) callchain: usize,
    pub(crate) branch_stack: usize,
    /// Likewise for those that are added to ordinary samples.
    pub(crate) added_callchain: usize,
    pub(crate) added_branch_stack: usize,
    /// How many of the first samples are left out.
    pub(crate) skip: u64,
    /// How many times `q` was given.
    pub(crate) quickness: u8,
    pub(crate) approximates_ipc: bool,
    pub(crate) timeless: bool,
    pub(crate) trust_timestamps: bool,
    /// What the command prints, and so has the decoder work out.
    depths: bool,
    pub(crate) ipc: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OptionError {
    #[error(
        "'{0}' is not an --itrace letter; choose from i y b c r x w p e g l G L s q A Z T, and f m t a M for Arm SPE"
    )]
    Unknown(char),
    #[error("the --itrace letter 's' needs the number of samples to skip, as in --itrace=bs1000")]
    Skip,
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

    /// The same with the defaults of `command`.
    pub fn for_command(self, command: Command) -> Self {
        Self { command, ..self }
    }

    /// The same, with the depth of calls on each branch.
    pub fn with_depths(self) -> Self {
        Self { depths: true, ..self }
    }

    /// The same, with the instructions and cycles between samples.
    pub fn with_ipc(self) -> Self {
        Self { ipc: true, ..self }
    }

    /// Whether ordinary samples get a call chain from the trace.
    pub fn adds_callchains(&self) -> bool {
        self.added_callchain != 0
    }

    /// Whether ordinary samples get a branch stack from the trace.
    pub fn adds_branch_stacks(&self) -> bool {
        self.added_branch_stack != 0
    }

    pub fn adds_to_samples(&self) -> bool {
        self.adds_callchains() || self.adds_branch_stacks()
    }

    pub(crate) fn has_callchains(&self) -> bool {
        self.callchain != 0
    }

    pub(crate) fn has_branch_stacks(&self) -> bool {
        self.branch_stack != 0
    }

    pub(crate) fn follows_calls(&self) -> bool {
        self.has_callchains() || self.adds_callchains() || self.depths
    }

    pub(crate) fn for_intel_pt(mut self) -> Self {
        if !self.names_events {
            self = Self { transactions: true, ptwrites: true, power: true, errors: true, ..self };
            self.instructions = self.command != Command::Script;
            self.cycles = self.instructions;
            self.branches = self.command != Command::Report;
            self.calls = self.command == Command::Script;
            if self.command == Command::Report && !self.has_callchains() {
                self.callchain = CALLCHAIN_DEPTH;
                self.added_callchain = CALLCHAIN_DEPTH;
            }
        }
        self.errors &= self.command == Command::Script;
        self.period = self.period.or(self.cycle_period).or(Some(DEFAULT_PERIOD));
        self
    }

    pub(crate) fn for_coresight(mut self) -> Self {
        if !self.names_events {
            self.instructions = self.command != Command::Script;
            self.calls = self.command == Command::Script;
            self.branches = true;
        }
        self.period = self.period.or(Some(DEFAULT_PERIOD));
        self
    }

    pub(crate) fn for_spe(self) -> Self {
        if self.names_events {
            return self;
        }
        let caches = Self { first_level: true, last_level: true, tlb: true, remote: true, ..self };
        Self { instructions: true, branches: true, memory: true, ..caches }
    }

    /// The period's number, whatever its unit.
    pub(crate) fn period(&self) -> u64 {
        self.period.map_or(1, |(Period::Instructions(count) | Period::Ticks(count) | Period::Nanoseconds(count))| count)
    }

    pub(crate) fn period_is_time(&self) -> bool {
        matches!(self.period, Some(Period::Ticks(_) | Period::Nanoseconds(_)))
    }
}

/// Takes the period that `rest` starts with, if any.
fn period(rest: &mut &str) -> Result<Option<Period>, OptionError> {
    *rest = rest.trim_start_matches([' ', ',']);
    let Some(count) = number(rest) else { return Ok(None) };
    let units = [("i", 1), ("t", 1), ("ms", 1_000_000), ("us", 1000), ("ns", 1)];
    *rest = rest.trim_start_matches([' ', ',']);
    let (unit, scale) = match units.into_iter().find(|(unit, _)| rest.starts_with(unit)) {
        Some(found) => found,
        None if rest.is_empty() => ("", 1),
        None => return Err(OptionError::Period),
    };
    *rest = &rest[unit.len()..];
    let count = count.and_then(|count| count.checked_mul(scale)).ok_or(OptionError::Period)?;
    Ok(Some(match unit {
        // As in perf, zero asks for the shortest period that there is.
        _ if count == 0 => Period::Instructions(1),
        "i" | "" => Period::Instructions(count),
        "t" => Period::Ticks(count),
        _ => Period::Nanoseconds(count),
    }))
}

impl FromStr for Itrace {
    type Err = OptionError;

    fn from_str(mut rest: &str) -> Result<Self, OptionError> {
        let mut options = Self::default();
        while let Some(letter) = rest.chars().next() {
            rest = &rest[letter.len_utf8()..];
            options.names_events |= "ibcrfmtaMeyxwpoIGL".contains(letter);
            match letter {
                'i' => {
                    options.instructions = true;
                    options.period = period(&mut rest)?.or(options.period);
                }
                'b' => options.branches = true,
                'c' => options = Self { branches: true, calls: true, ..options },
                'r' => options = Self { branches: true, returns: true, ..options },
                'f' => options.first_level = true,
                'm' => options.last_level = true,
                't' => options.tlb = true,
                'a' => options.remote = true,
                'M' => options.memory = true,
                'g' => options.callchain = depth(&mut rest, letter, CALLCHAIN_DEPTH)?,
                'l' => options.branch_stack = depth(&mut rest, letter, BRANCH_STACK_DEPTH)?,
                'Z' => options.timeless = true,
                'T' => options.trust_timestamps = true,
                'y' => {
                    options.cycles = true;
                    options.cycle_period = period(&mut rest)?.or(options.cycle_period);
                }
                'x' => options.transactions = true,
                'w' => options.ptwrites = true,
                'p' => options.power = true,
                'G' => options.added_callchain = depth(&mut rest, letter, CALLCHAIN_DEPTH)?,
                'L' => options.added_branch_stack = depth(&mut rest, letter, BRANCH_STACK_DEPTH)?,
                's' => options.skip = number(&mut rest).flatten().ok_or(OptionError::Skip)?,
                'q' => options.quickness = options.quickness.saturating_add(1),
                'A' => options.approximates_ipc = true,
                'e' => {
                    let hidden = minus_flags(&mut rest);
                    options.errors = true;
                    options.hides_overflows |= hidden.contains('o');
                    options.hides_lost_data |= hidden.contains('l');
                }
                // There is no log.
                'd' => _ = minus_flags(&mut rest),
                'o' | 'I' | ' ' | ',' => {}
                _ => return Err(OptionError::Unknown(letter)),
            }
        }
        Ok(options)
    }
}

/// Takes flags such as `+a-o`, and returns the letters after a minus.
fn minus_flags(rest: &mut &str) -> String {
    let mut letters = String::new();
    while let Some(flags) = rest.strip_prefix(['+', '-']) {
        let (own, after) = flags.split_at(flags.bytes().take_while(u8::is_ascii_lowercase).count());
        if rest.starts_with('-') {
            letters.push_str(own);
        }
        *rest = after;
    }
    letters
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
        text.parse::<Itrace>().unwrap().for_command(command).for_coresight()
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
        assert_eq!(error("bs"), OptionError::Skip);
        assert_eq!(error("i5s"), OptionError::Period);
        assert_eq!(error("i99999999999999999ms"), OptionError::Period);
        assert_eq!(error("ig1025"), OptionError::Depth('g'));
    }
}
