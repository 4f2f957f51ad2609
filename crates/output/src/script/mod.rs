//! `perf script`'s text: one entry for each sample, in order of time.

mod details;
mod fields;
mod line;
mod settings;
pub(crate) mod side_band;

use std::io::Write;

use fastreport_analysis::Query;
use fastreport_analysis::annotation::SourceFiles;
use fastreport_format::{Attr, field};
use fastreport_passes::model::Error;
use fastreport_passes::pass2::{self, Pass};
use fastreport_passes::recording::Recording;
use fastreport_profile::Trust;
use fastreport_units::Timestamp;

use self::fields::{Field, Kind, fields_of};
use self::line::Printer;
use self::settings::{Layout, TIME_MARK};
pub use self::settings::{Settings, Shown, Times};
use crate::text::{Append, safe};

pub use self::fields::FieldChoice;
pub struct Script<'a> {
    recording: &'a Recording,
    settings: &'a Settings,
    layouts: Vec<Layout>,
    /// Added to a time, it gives the time of day.
    wall_clock: u64,
    sources: SourceFiles,
}

impl<'a> Script<'a> {
    /// The error says which field the recording cannot supply.
    pub fn new(recording: &'a Recording, settings: &'a Settings) -> Result<Self, String> {
        let features = recording.container().map(|container| &container.features);
        let pmus = features.and_then(|features| features.pmus()).unwrap_or_default();
        let width = recording.events.iter().map(|event| event.name.len()).max().unwrap_or(0);
        let has_trace = recording.events.iter().any(|event| event.synthesized.is_some());
        if let Some(name) = fields::unavailable(&recording.events, &settings.fields) {
            if let ("addr", Some(event)) = (name, recording.events.first()) {
                return Err(fields::no_addresses(event));
            }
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
        Ok(Self {
            recording,
            settings,
            layouts,
            sources: SourceFiles::new(&recording.session.options.symbols, None),
            wall_clock: wall_clock.unwrap_or(0),
        })
    }

    pub fn write(&self, query: &Query, out: &mut (dyn Write + Send)) -> Result<Trust, Error> {
        let stacks = self.layouts.iter().any(|layout| layout.has_stack);
        let pass = Pass { side_band: self.settings.show != Shown::default(), ..query.pass(stacks) };
        if self.settings.times == Times::Absolute {
            return pass2::write_ordered(self.recording, &pass, || Printer::new(self, query, &pass), out);
        }
        let mut origin = None;
        let mut text = Vec::new();
        let write = |time: Timestamp, entry: &[u8]| {
            let Some(mark) = entry.iter().position(|&byte| byte == TIME_MARK) else {
                return out.write_all(entry);
            };
            let since = origin.unwrap_or(time);
            origin = Some(if self.settings.times == Times::SinceFirst { since } else { time })
                .filter(|&time| time != Timestamp::NONE);
            text.clear();
            out.write_all(
                text.bytes(&entry[..mark])
                    .seconds(time.since(since), 5, self.settings.nanoseconds)
                    .bytes(&entry[mark + 1..]),
            )
        };
        pass2::run_ordered(self.recording, &pass, || Printer::new(self, query, &pass), write)
    }
}
