//! Finding the event that a record belongs to, and with it the record's layout.

use fastreport_units::{Cpu, Timestamp};

use crate::attr::{Attr, AttrFlag, Event, field};
use crate::bytes::{Endian, Reader};
use crate::event_ids::EventIds;
use crate::record::{Record, kind};
use crate::sample::Sample;
use crate::shape::{Shape, Window};
use crate::stamp::{CommonFields, Stamp};

/// The bytes that those of some fixed `fields` take which an event has.
fn size_of_fields(attr: &Attr, fields: u64) -> usize {
    8 * (attr.sample_type & fields).count_ones() as usize
}

/// Where the fields of an event's trailer lie, in bytes from its start.
#[derive(Clone, Copy, Debug)]
struct TrailerPlaces {
    size: usize,
    ids: Option<usize>,
    time: Option<usize>,
    cpu: Option<usize>,
}

impl TrailerPlaces {
    fn of(attr: &Attr) -> Self {
        let size = |fields| size_of_fields(attr, fields);
        let place = |own: u64, earlier: u64| attr.samples(own).then(|| size(earlier));
        Self {
            size: size(field::TRAILER),
            ids: place(field::TID, 0),
            time: place(field::TIME, field::TID),
            cpu: place(field::CPU, field::TID | field::TIME | field::ID | field::STREAM_ID),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Decoder {
    pub endian: Endian,
    attrs: Vec<Attr>,
    shapes: Vec<Option<Shape>>,
    trailers: Vec<TrailerPlaces>,
    events: EventIds,
    has_trailers: bool,
    /// Where the id lies in a sample, and how far from the end in other records. `None` if no id is needed.
    id_places: Option<(usize, usize)>,
    /// Whether samples may be longer than their fields, because not all of those are known.
    pub(crate) open_ended: bool,
}

impl Decoder {
    pub fn new(events: &[Event], endian: Endian) -> Self {
        let attrs: Vec<_> = events.iter().map(|event| event.attr.clone()).collect();
        let id_places = attrs.first().filter(|_| attrs.len() > 1).and_then(|first| {
            let size = |fields| size_of_fields(first, fields);
            if first.samples(field::IDENTIFIER) {
                Some((0, 8))
            } else {
                let before = size(field::IP | field::TID | field::TIME | field::ADDR);
                first.samples(field::ID).then(|| (before, size(field::ID | field::STREAM_ID | field::CPU)))
            }
        });
        let has_trailers = attrs.first().is_some_and(|attr| attr.is(AttrFlag::SampleIdAll));
        let open_ended = attrs.iter().any(|attr| attr.sample_type == 0 || attr.samples(!field::KNOWN));
        let shapes = attrs.iter().map(|attr| Shape::of(attr, endian, id_places.map(|(at, _)| at))).collect();
        let trailers = attrs.iter().map(TrailerPlaces::of).collect();
        Self { endian, attrs, shapes, trailers, events: EventIds::of(events), has_trailers, id_places, open_ended }
    }

    /// The quick way to read rows of an event's samples, if they have one.
    #[inline]
    pub fn shape(&self, event: usize) -> Option<Shape> {
        self.shapes[event].filter(|shape| !shape.has_raw)
    }

    /// The event with this id. Synthesized records have id 0, which stands for the first event.
    #[inline(always)]
    pub fn event_of(&self, id: u64) -> Option<usize> {
        self.events.get(id)
    }

    /// The fields of a sample or any other record. `bytes` start with the record, and may go on past it.
    #[inline(always)]
    pub fn common_fields<'a>(&self, record: &Record<'a>, bytes: &'a [u8]) -> Option<CommonFields<'a>> {
        self.usual_fields(record, bytes).or_else(|| self.any_fields(*record))
    }

    /// [`Self::common_fields`], if they lie at fixed places and just fill the record.
    #[inline(always)]
    pub(crate) fn usual_fields<'a>(&self, record: &Record<'a>, bytes: &'a [u8]) -> Option<CommonFields<'a>> {
        let size = record.size();
        let window = Window::at_start_of(bytes).filter(|_| size.is_multiple_of(8))?;
        if record.kind == kind::SAMPLE {
            let event = self.id_places.map_or(Some(0), |(at, _)| self.event_of(window.word_at(Record::HEADER + at)))?;
            return self.shapes.get(event)?.as_ref()?.common_fields(event, window, bytes.get(..size)?);
        }
        if !record.is_switch() || !self.has_trailers || record.endian != Endian::Little || size > Window::BYTES {
            return None;
        }
        let event = match self.id_places {
            None => 0,
            Some((_, back)) => self.event_of(window.word_at(Record::HEADER + record.body.len().checked_sub(back)?))?,
        };
        let places = self.trailers.get(event)?;
        let least_start = if record.kind == kind::SWITCH { Record::HEADER } else { Record::HEADER + 8 };
        let start = size.checked_sub(places.size).filter(|&start| start >= least_start)?;
        let stamp = Stamp {
            event,
            ids: window.task_ids_at(start + places.ids?),
            time: Timestamp(window.word_at(start + places.time?)),
            cpu: places.cpu.map_or(Cpu::NONE, |place| Cpu::new(window.word_at(start + place) as u32)),
        };
        Some(CommonFields { stamp, period: 0, raw: &[] })
    }

    #[inline(never)]
    fn any_fields<'a>(&self, record: Record<'a>) -> Option<CommonFields<'a>> {
        if record.kind != kind::SAMPLE {
            return Some(CommonFields { stamp: self.trailer(&record), period: 0, raw: &[] });
        }
        let (event, attr, sample) = self.sample(&record)?;
        let raw = if attr.samples(field::RAW) { sample.extras(attr, self.endian)?.raw } else { &[] };
        let stamp = Stamp { event, ids: sample.ids, time: sample.time, cpu: sample.cpu };
        Some(CommonFields { stamp, period: sample.period, raw })
    }

    /// A SAMPLE record's event and fields.
    #[inline(always)]
    pub fn sample<'a>(&self, record: &Record<'a>) -> Option<(usize, &Attr, Sample<'a>)> {
        let event = match self.id_places {
            None => 0,
            Some((at, _)) => self.event_of(record.endian.u64(record.body, at)?)?,
        };
        let attr = self.attrs.get(event)?;
        Some((event, attr, Sample::parse(record, attr)?))
    }

    /// The trailer of a record that is not a sample.
    #[inline(always)]
    pub fn trailer(&self, record: &Record<'_>) -> Stamp {
        self.read_trailer(record).unwrap_or(Stamp::NONE)
    }

    #[inline]
    pub(crate) fn has_trailer(&self, record: &Record<'_>) -> bool {
        record.kind < kind::FIRST_USER && self.has_trailers
    }

    #[inline(always)]
    pub(crate) fn read_trailer(&self, record: &Record<'_>) -> Option<Stamp> {
        if !self.has_trailer(record) {
            return None;
        }
        let event = match self.id_places {
            None => 0,
            Some((_, back)) => self.event_of(self.endian.u64(record.body, record.body.len().checked_sub(back)?)?)?,
        };
        let places = self.trailers.get(event)?;
        let start = record.body.len().checked_sub(places.size).filter(|&start| start >= least_body(record.kind))?;
        let field_at = |place: usize| Some(Reader::new(record.body.get(start + place..)?, self.endian));
        let mut stamp = Stamp { event, ..Stamp::NONE };
        if let Some(place) = places.ids {
            stamp.ids = field_at(place)?.task_ids()?;
        }
        if let Some(place) = places.time {
            stamp.time = Timestamp(field_at(place)?.u64()?);
        }
        if let Some(place) = places.cpu {
            stamp.cpu = field_at(place)?.cpu()?;
        }
        Some(stamp)
    }
}

/// The least that follows the header in a record of this type, trailer apart.
#[inline]
pub(crate) fn least_body(kind: u32) -> usize {
    match kind {
        kind::MMAP2 => 72,
        kind::MMAP | kind::AUXTRACE => 40,
        kind::FORK | kind::EXIT | kind::THROTTLE | kind::UNTHROTTLE | kind::AUX | kind::KSYMBOL => 24,
        kind::COMM | kind::LOST | kind::NAMESPACES | kind::CGROUP | kind::CALLCHAIN_DEFERRED | kind::READ => 16,
        kind::LOST_SAMPLES | kind::ITRACE_START | kind::SWITCH_CPU_WIDE | kind::AUX_OUTPUT_HW_ID => 8,
        kind::COMPRESSED2 => 8,
        _ => 0,
    }
}
