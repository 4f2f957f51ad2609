//! The descriptions of a pipe-mode stream, which come as records anywhere among the data.

use fastreport_units::Timestamp;

use crate::attr::{Attr, Event};
use crate::bytes::{Endian, Words, until_nul};
use crate::decoder::Decoder;
use crate::error::{Cause, Defect};
use crate::features::{Features, feature};
use crate::limits;
use crate::record::{Record, kind};
use crate::scan::{Scanner, Visitor};
use crate::stamp::Stamp;
use crate::stream::Stream;

pub(super) fn descriptions(stream: &Stream, endian: Endian) -> Result<(Vec<Event>, Features), Cause> {
    // The layout of samples is not known yet, and any sample fits an event that has no fields.
    let decoder = Decoder::new(&[Event::default()], endian);
    let mut found = Descriptions::default();
    Scanner::new(stream, &decoder, &mut Vec::new(), true).scan(stream.range.start, u64::MAX, &mut found)?;
    found.check_limits()?;
    if let Some(place) = found.tracing_data.filter(|&(_, size)| size <= limits::FEATURE_BYTES)
        && let Some(bytes) = stream.section(place)?
    {
        found.features.add(feature::TRACING_DATA, bytes, endian);
    }
    for event in &mut found.events {
        event.name = event.ids.iter().find_map(|id| found.names.get(id)).cloned();
    }
    Ok((found.events, found.features))
}

#[derive(Default)]
struct Descriptions {
    events: Vec<Event>,
    features: Features,
    names: foldhash::HashMap<u64, String>,
    tracing_data: Option<(u64, u64)>,
    ids: u64,
    name_bytes: u64,
}

impl Descriptions {
    fn check_limits(&self) -> Result<(), Cause> {
        limits::check("the number of events", self.events.len() as u64, limits::EVENTS)?;
        limits::check("the number of event ids", self.ids, limits::EVENT_IDS)?;
        limits::check("the size in bytes of the events' names", self.name_bytes, limits::FEATURE_BYTES)
    }

    fn note(&mut self, offset: u64, record: &Record<'_>) -> Option<()> {
        const UPDATE_NAME: u64 = 2;
        let mut from = record.reader();
        let endian = record.endian;
        match record.kind {
            kind::ATTR => {
                let (attr, ids) = record.body.split_at_checked(Attr::claimed_size(record.body, endian)?)?;
                let attr = attr.get(..limits::ATTR_BYTES as usize).unwrap_or(attr);
                let ids: Vec<_> = Words::new(ids, endian).iter().collect();
                self.ids += ids.len() as u64;
                self.events.push(Event { attr: Attr::parse(attr, endian), name: None, ids });
            }
            kind::FEATURE => {
                let bit = u8::try_from(from.u64()?).ok()?.into();
                // An empty section that is not a flag only marks the end of the features.
                if !from.rest().is_empty() || matches!(bit, feature::BRANCH_STACK | feature::STAT) {
                    self.features.add(bit, from.rest().to_vec(), endian);
                }
            }
            kind::EVENT_UPDATE if from.u64()? == UPDATE_NAME => {
                self.name_bytes += record.size() as u64;
                self.names.insert(from.u64()?, String::from_utf8_lossy(until_nul(from.rest())).into_owned());
            }
            kind::TRACING_DATA => self.tracing_data = Some((offset + record.size() as u64, record.payload())),
            _ => {}
        }
        Some(())
    }
}

impl Visitor for Descriptions {
    fn sample(&mut self, _: u64, _: &Record<'_>, _: usize, _: Timestamp) {}

    fn record(&mut self, offset: u64, record: &Record<'_>, _: Stamp) {
        self.note(offset, record);
    }

    fn damage(&mut self, _: u64, _: u64, _: Defect) {}

    fn has_had_enough(&mut self) -> bool {
        self.check_limits().is_err()
    }
}
