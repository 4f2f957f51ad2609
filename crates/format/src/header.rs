//! The header of a seekable recording, and the event descriptions and feature sections that it points to.

use std::fs::File;

use crate::attr::{Attr, Event};
use crate::bytes::{Endian, Reader, Words};
use crate::error::Cause;
use crate::features::Features;
use crate::stream::read_fully;

pub(crate) const MAX_EVENTS: u64 = 1 << 16;
const MAX_ATTR_BYTES: u64 = 4096;
const MAX_IDS: u64 = 1 << 23;
pub(crate) const MAX_FEATURE_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct FileHeader {
    attr_size: u64,
    attrs: (u64, u64),
    pub data_offset: u64,
    /// Zero if the recorder never finished.
    pub data_size: u64,
    features: [u64; 4],
}

impl FileHeader {
    pub const SIZE: usize = 104;
    pub const PIPE_SIZE: u64 = 16;

    /// The byte order that the first 16 bytes show, or `None` if they are not perf's.
    pub fn endian(start: &[u8]) -> Option<Endian> {
        match start.first_chunk::<8>()? {
            b"PERFILE2" => Some(Endian::Little),
            b"2ELIFREP" => Some(Endian::Big),
            // The old magic is the same on all machines, but the header's size follows it.
            b"PERFFILE" if start.get(8) == Some(&0) => Some(Endian::Big),
            b"PERFFILE" => Some(Endian::Little),
            _ => None,
        }
    }

    pub(crate) fn parse(bytes: &[u8], endian: Endian) -> Option<Self> {
        let mut from = Reader::new(bytes.get(8..)?, endian);
        let (size, attr_size, attrs) = (from.u64()?, from.u64()?, (from.u64()?, from.u64()?));
        let (data_offset, data_size) = (from.u64()?, from.u64()?);
        from.words(2)?;
        let mut features = [0; 4];
        if size >= Self::SIZE as u64 {
            features = [from.u64()?, from.u64()?, from.u64()?, from.u64()?];
        }
        // The bitmap is an array of `long`, so a 32-bit big-endian machine stores its halves the other way round.
        const HOSTNAME_IN_OTHER_HALF: u64 = 1 << 35;
        if endian == Endian::Big && features[0] & 1 << 3 == 0 && features[0] & HOSTNAME_IN_OTHER_HALF != 0 {
            features = features.map(|word| word.rotate_left(32));
        }
        Some(Self { attr_size, attrs, data_offset, data_size, features })
    }

    pub fn has_feature(&self, bit: u32) -> bool {
        self.features.get(bit as usize / 64).is_some_and(|word| word >> (bit % 64) & 1 == 1)
    }

    pub(crate) fn events(&self, file: &File, length: u64, endian: Endian) -> Result<Vec<Event>, Cause> {
        if !(80..=MAX_ATTR_BYTES).contains(&self.attr_size) {
            return Err(Cause::Header("the size of an event description is impossible"));
        }
        let count = self.attrs.1 / self.attr_size;
        if count > MAX_EVENTS {
            return Err(Cause::Limit { what: "the number of events", limit: MAX_EVENTS });
        }
        let cut = || Cause::Header("the event descriptions are cut off");
        let table = section(file, length, self.attrs)?.ok_or_else(cut)?;
        let mut id_bytes = 0u64;
        let event = |entry: &[u8]| {
            let (attr, ids) = entry.split_at(entry.len() - 16);
            let ids = endian.u64(ids, 0).zip(endian.u64(ids, 8)).ok_or_else(cut)?;
            id_bytes = id_bytes.saturating_add(ids.1);
            if id_bytes / 8 > MAX_IDS {
                return Err(Cause::Limit { what: "the number of event ids", limit: MAX_IDS });
            }
            let ids = section(file, length, ids)?.ok_or_else(cut)?;
            Ok(Event { attr: Attr::parse(attr, endian), name: None, ids: Words::new(&ids, endian).iter().collect() })
        };
        table.chunks_exact(self.attr_size as usize).map(event).collect()
    }

    /// Reads the feature sections that survive, and says whether all did.
    pub(crate) fn features(&self, file: &File, length: u64, endian: Endian) -> Result<(Features, bool), Cause> {
        let mut features = Features::default();
        let bits: Vec<u32> = (0..256).filter(|&bit| self.has_feature(bit)).collect();
        let table = (self.data_offset.saturating_add(self.data_size), 16 * bits.len() as u64);
        let Some(table) = section(file, length, table)? else { return Ok((features, bits.is_empty())) };
        let (mut from, mut whole, mut room) = (Reader::new(&table, endian), true, MAX_FEATURE_BYTES);
        for bit in bits {
            let place = from.u64().zip(from.u64()).filter(|place| place.1 <= room);
            match place.map(|place| section(file, length, place)).transpose()?.flatten() {
                Some(bytes) => {
                    room -= bytes.len() as u64;
                    features.add(bit, bytes, endian);
                }
                None => whole = false,
            }
        }
        Ok((features, whole))
    }
}

/// The bytes at (offset, size), or `None` if the file does not reach that far.
pub(crate) fn section(file: &File, length: u64, (offset, size): (u64, u64)) -> Result<Option<Vec<u8>>, Cause> {
    if size > 0 && offset.checked_add(size).is_none_or(|end| end > length) {
        return Ok(None);
    }
    let mut bytes = vec![0; size as usize];
    Ok((read_fully(file, offset, &mut bytes)? == bytes.len()).then_some(bytes))
}
