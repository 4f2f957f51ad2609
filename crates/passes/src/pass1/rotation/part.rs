//! Telling which files are parts of one run, and which follows which.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use fastreport_format::{Codec, Container, RotatedName, feature};
use fastreport_image::Clock;
use fastreport_units::{Moment, TimeRange};

use crate::pass1::changes::Change;
use crate::pass1::chunk::clock_of;
use crate::pass1::object_key::ObjectKeys;
use crate::pass1::registry::Registry;
use crate::pass1::survey::survey;
use crate::session::Session;

const SECOND: u64 = 1_000_000_000;

/// What all files of a run have in common. A kernel gives out each event id once in a boot.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Run {
    hostname: Option<String>,
    command_line: Vec<String>,
    event_ids: Vec<Vec<u64>>,
}

impl Run {
    pub fn of(path: &Path) -> Option<Self> {
        // A pipe can be read only once, and a compressed file is worth expanding twice only if its name is promising.
        if !path.is_file() || path.as_os_str() == "-" {
            return None;
        }
        let mut start = [0; 8];
        File::open(path).ok()?.read_exact(&mut start).ok()?;
        if Codec::of(&start).is_some() && RotatedName::of(path).is_none() {
            return None;
        }
        let container = Container::open(path).ok()?;
        let command_line = container.features.command_line()?;
        let event_ids: Vec<_> = container.events.iter().map(|event| event.ids.clone()).collect();
        // A perf that is started through a wrapper may not record its flags.
        let is_rotated =
            RotatedName::of(path).is_some() || command_line.iter().any(|word| word.starts_with("--switch-o"));
        let can_be_joined = event_ids.iter().any(|ids| !ids.is_empty()) && clock_of(&container) == Clock::Nanoseconds;
        let hostname = container.features.text(feature::HOSTNAME);
        (is_rotated && can_be_joined).then_some(Self { hostname, command_line, event_ids })
    }
}

/// One file's side-band. Durations are in nanoseconds.
pub(super) struct Part {
    pub changes: Vec<Change>,
    pub keys: ObjectKeys,
    /// The last moment of its own records, or of those that it inherits.
    pub end: Moment,
    /// Empty if nothing happened.
    times: TimeRange,
    /// When it was closed, by the wall-clock time in its name.
    closed: Option<u64>,
    /// The time between switches, if they went by time.
    interval: Option<u64>,
}

impl Part {
    pub fn read(session: &Session, path: &Path) -> Option<Self> {
        let container = Container::open(path).ok()?;
        let registry = Registry::new(session, &container, false);
        let found = survey(session, &container, &registry, container.streams.len()).ok()?.found;
        let samples = found.chunks.iter().map(|chunk| chunk.sample_times);
        let changes = found.changes.iter().map(|change| TimeRange::at(change.moment.time()));
        let times =
            samples.chain(changes).filter(|times| times.first.is_known()).fold(TimeRange::EMPTY, TimeRange::hull);
        Some(Self {
            changes: found.changes.into_vec(),
            keys: registry.into_keys(),
            end: Moment::at(times.last),
            times,
            closed: RotatedName::of(path).and_then(RotatedName::wall_time),
            interval: container.features.command_line()?.iter().find_map(|word| interval(word)),
        })
    }

    /// Puts them in order. A file in which nothing happened has only its name to be placed by.
    pub fn sort(parts: &mut Vec<(usize, Self)>) {
        if parts.iter().all(|(_, part)| part.closed.is_some()) {
            parts.sort_by_key(|(_, part)| part.closed);
        } else {
            parts.retain(|(_, part)| !part.times.is_empty());
            parts.sort_by_key(|(_, part)| part.times.first);
        }
    }

    /// Whether `later` comes after it, in the same boot. A service that starts at boot gets the same ids each time.
    pub fn precedes(&self, later: &Self) -> bool {
        if later.times.is_empty() {
            return self.closed < later.closed;
        }
        // Times count from the boot, so after a new one they are less than the time that has passed.
        let is_same_boot = self.wall_time_until(later).is_none_or(|passed| passed < later.times.last.0);
        let is_earlier = self.times.is_empty()
            || self.times.first < later.times.first && self.times.last.since(later.times.first) <= self.slack(later);
        is_same_boot && is_earlier
    }

    /// Whether no file is missing between it and `later`. In one, a process could have started another program.
    pub fn adjoins(&self, later: &Self) -> bool {
        let by_names = self.wall_time_until(later).zip(self.interval);
        let by_names = by_names.map(|(passed, interval)| passed < interval.saturating_add(interval / 2));
        if self.times.is_empty() || later.times.is_empty() {
            return by_names != Some(false);
        }
        by_names == Some(true) || later.times.first.since(self.times.last) <= self.slack(later)
    }

    fn wall_time_until(&self, later: &Self) -> Option<u64> {
        later.closed?.checked_sub(self.closed?)
    }

    /// Less than a whole file would last.
    fn slack(&self, later: &Self) -> u64 {
        self.times.nanoseconds().max(later.times.nanoseconds()) / 2
    }
}

/// That of a word such as `--switch-output=30s`.
fn interval(word: &str) -> Option<u64> {
    let (_, value) = word.strip_prefix("--switch-o")?.split_once('=')?;
    let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)];
    units
        .into_iter()
        .find_map(|(unit, seconds)| value.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(seconds * SECOND))
}
