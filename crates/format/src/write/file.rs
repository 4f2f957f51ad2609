//! A seekable recording: header, ids, attrs, records and feature sections, in that order.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::Writer;
use crate::attr::{Attr, Event, PRECISE_IP};
use crate::bytes::Endian;
use crate::features::feature;
use crate::header::FileHeader;
use crate::record::kind;

/// perf refuses an attr that is longer than its own, and this is the size in perf 6.1.
const USUAL_ATTR_SIZE: usize = 128;

/// Records are written to it as bytes.
pub struct FileWriter<W> {
    out: W,
    endian: Endian,
    /// The header's fields from the size of an attr entry to the offset of the data.
    places: [u64; 4],
    descriptions: Vec<u8>,
    position: u64,
}

impl<W: Write> FileWriter<W> {
    /// Starts an empty file. Until it has its [header](Self::finish), it is not a recording.
    pub fn new(out: W, events: &[Event], endian: Endian) -> io::Result<Self> {
        let used = |event: &Event| event.attr.bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let size = events.iter().map(used).fold(USUAL_ATTR_SIZE, usize::max).next_multiple_of(8);
        let mut start = vec![0; FileHeader::SIZE];
        let mut table = Vec::new();
        let mut descriptions = Vec::new();
        let mut described = Writer::new(&mut descriptions, endian);
        described.u32(events.len() as u32).u32(size as u32);
        for event in events {
            let attr = encode(&event.attr, size, endian);
            let ids = || event.ids.iter().copied();
            Writer::new(&mut table, endian).bytes(&attr).words([start.len() as u64, 8 * event.ids.len() as u64]);
            Writer::new(&mut start, endian).words(ids());
            let name = event.name.clone().unwrap_or_else(|| event.attr.conventional_name());
            described.bytes(&attr).u32(event.ids.len() as u32).string(&name).words(ids());
        }
        let places = [size + 16, start.len(), table.len(), start.len() + table.len()].map(|number| number as u64);
        let mut writer = Self { out, endian, places, descriptions, position: 0 };
        writer.write_all(&[start, table].concat())?;
        Ok(writer)
    }

    /// The offset of the next record.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Tells readers that no later record is older than those before this point.
    pub fn end_round(&mut self) -> io::Result<()> {
        self.write_all(&Writer::collect(self.endian, |to| _ = to.record(kind::FINISHED_ROUND, 0, |_| {})))
    }

    /// Adds the feature sections, with that of the event descriptions. Returns the header, which is to be written over
    /// the start of the file.
    pub fn finish(mut self, mut sections: BTreeMap<u32, Vec<u8>>) -> io::Result<Vec<u8>> {
        let endian = self.endian;
        let data_offset = self.places[3];
        // A size of zero is the sign of a recorder that was killed.
        if self.position == data_offset {
            self.end_round()?;
        }
        sections.insert(feature::EVENT_DESC, std::mem::take(&mut self.descriptions));
        // Readers tell the word size of a big-endian bitmap by this bit.
        if endian == Endian::Big {
            sections.entry(feature::HOSTNAME).or_insert_with(|| Writer::collect(endian, |to| _ = to.string("")));
        }
        let data_size = self.position - data_offset;
        let mut bitmap = [0u64; 4];
        let mut table = Vec::new();
        let mut offset = self.position + 16 * sections.len() as u64;
        for (bit, bytes) in &sections {
            bitmap[*bit as usize / 64 % 4] |= 1 << (bit % 64);
            Writer::new(&mut table, endian).words([offset, bytes.len() as u64]);
            offset += bytes.len() as u64;
        }
        std::iter::once(&table).chain(sections.values()).try_for_each(|bytes| self.write_all(bytes))?;
        self.flush()?;
        Ok(Writer::collect(endian, |to| {
            to.words([u64::from_le_bytes(*b"PERFILE2"), FileHeader::SIZE as u64]).words(self.places);
            to.words([data_size, 0, 0]).words(bitmap);
        }))
    }
}

impl<W: Write> Write for FileWriter<W> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).inspect(|&count| self.position += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// The structure as recorded, at a new size and with the values that `attr` now has.
fn encode(attr: &Attr, size: usize, endian: Endian) -> Vec<u8> {
    let mut flags = attr.flags;
    if endian == Endian::Big {
        flags = (flags & !(3 << PRECISE_IP)).reverse_bits() | (flags >> PRECISE_IP & 3) << (62 - PRECISE_IP);
    }
    let mut bytes = attr.bytes.clone();
    bytes.resize(size, 0);
    let mut to = Writer::new(&mut bytes, endian);
    let words = [attr.config, attr.sample_period, attr.sample_type, attr.read_format, flags];
    to.overwrite(0, |to| _ = to.u32(attr.kind).u32(size as u32).words(words));
    to.overwrite(72, |to| _ = to.words([attr.branch_sample_type, attr.sample_regs_user]));
    to.overwrite(96, |to| _ = to.u64(attr.sample_regs_intr));
    bytes
}
