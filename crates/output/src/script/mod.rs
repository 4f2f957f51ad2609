//! `perf script`'s text: one entry for each sample, in order of time.

mod details;
mod fields;
mod line;
mod notes;

use std::io::Write;

use fastreport_engine::internal::{Error, Query, Recording};
use fastreport_format::{Attr, field};
use fastreport_profile::Trust;

pub use self::fields::FieldChoice;
use self::fields::{Field, Fields, Kind, fields_of};
use self::line::Printer;
use crate::Filters;
use crate::text::{Append, safe};

/// Stands for a time that depends on the entries before, until the writer knows them. Names never hold it unescaped.
const TIME_MARK: u8 = 1;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub fields: Vec<FieldChoice>,
    pub filters: Filters,
    pub nanoseconds: bool,
    pub times: Times,
    pub hide_stacks: bool,
    pub no_inline: bool,
    pub full_source_path: bool,
    /// Stacks end at any of these functions.
    pub stop_at: Vec<String>,
    pub show: Shown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Times {
    #[default]
    Absolute,
    SinceFirst,
    SincePrevious,
}

/// The records that are shown beside samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shown {
    pub tasks: bool,
    pub mappings: bool,
    pub switches: bool,
    pub losses: bool,
    pub cgroups: bool,
}

/// How the samples of one event are printed.
struct Layout {
    fields: Fields,
    /// The padded name, with its colon.
    label: Vec<u8>,
    has_stack: bool,
    /// Whether a sample is a branch from `ip` to `addr`, and whether that target is shown.
    is_branch: bool,
    shows_target: bool,
    /// Whether `addr` is worth looking up.
    addr_is_mapped: bool,
    /// Events whose frames are printed alike have the same number.
    frame_style: u32,
}

pub struct Script<'a> {
    recording: &'a Recording,
    settings: &'a Settings,
    layouts: Vec<Layout>,
    /// Added to a time, it gives the time of day.
    wall_clock: u64,
}

impl<'a> Script<'a> {
    /// The error says which field the recording cannot supply.
    pub fn new(recording: &'a Recording, settings: &'a Settings) -> Result<Self, String> {
        let features = recording.container().map(|container| &container.features);
        let pmus = features.and_then(|features| features.pmus()).unwrap_or_default();
        let width = recording.events.iter().map(|event| event.name.len()).max().unwrap_or(0);
        let has_trace = recording.events.iter().any(|event| event.synthesized.is_some());
        if let Some(name) = fields::unavailable(&recording.events, &settings.fields) {
            return Err(format!("no event's samples have `{name}`; leave it out of --fields, or record it"));
        }
        let mut layouts = Vec::<Layout>::new();
        for event in &recording.events {
            let attr = &event.attr;
            let has_stack = !settings.hide_stacks && (attr.samples(field::CALLCHAIN) || attr.copies_stacks());
            let kind = Kind::of(attr, pmus.iter().find(|pmu| pmu.0 == attr.kind).map(|pmu| pmu.1.as_str()));
            let (fields, changed) = fields_of(event, kind, &settings.fields, has_stack, has_trace)?;
            let is_branch = attr.is_each_branch();
            let is_fault = attr.kind == Attr::SOFTWARE && matches!(attr.config, 2 | 5 | 6);
            layouts.push(Layout {
                fields,
                label: format!("{:>width$}: ", safe(&event.name)).into_bytes(),
                has_stack: has_stack && fields.has(Field::Ip),
                is_branch,
                shows_target: is_branch && (fields.has(Field::Addr) || (attr.samples(field::ADDR) && !changed)),
                addr_is_mapped: is_branch || is_fault,
                frame_style: layouts.iter().position(|other| other.fields == fields).unwrap_or(layouts.len()) as u32,
            });
        }
        let wall_clock =
            features.and_then(|features| features.clock_reference()).map(|(wall, own)| wall.wrapping_sub(own));
        if wall_clock.is_none() && layouts.iter().any(|layout| layout.fields.has(Field::TimeOfDay)) {
            return Err("the field `tod` needs a reference clock; record with `-k mono`".into());
        }
        Ok(Self { recording, settings, layouts, wall_clock: wall_clock.unwrap_or(0) })
    }

    /// `query` selects samples; what else is read is decided here.
    pub fn write(&self, query: &Query, out: &mut (dyn Write + Send)) -> Result<Trust, Error> {
        let stacks = query.stacks || self.layouts.iter().any(|layout| layout.has_stack);
        let query = Query { stacks, notes: self.settings.show != Shown::default(), ..query.clone() };
        let (mut origin, mut text) = (None, Vec::new());
        let write = |time: u64, entry: &[u8]| {
            let relative = self.settings.times != Times::Absolute;
            let Some(mark) = relative.then(|| entry.iter().position(|&byte| byte == TIME_MARK)).flatten() else {
                return out.write_all(entry);
            };
            let since = origin.unwrap_or(time);
            origin = Some(if self.settings.times == Times::SinceFirst { since } else { time }).filter(|&time| time > 0);
            text.clear();
            out.write_all(
                text.bytes(&entry[..mark])
                    .seconds(time.saturating_sub(since), 5, self.settings.nanoseconds)
                    .bytes(&entry[mark + 1..]),
            )
        };
        self.recording.run_ordered(&query, || Printer::new(self, &query), write)
    }
}
