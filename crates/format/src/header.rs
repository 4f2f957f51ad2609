//! The header of a seekable recording, and the event descriptions and feature sections that it points to.

use crate::attr::{Attr, Event};
use crate::bytes::{Endian, Reader, Words};
use crate::error::Cause;
use crate::features::{Features, feature};
use crate::limits;
use crate::stream::Stream;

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
        let size = from.u64()?;
        let attr_size = from.u64()?;
        let attrs = (from.u64()?, from.u64()?);
        let data_offset = from.u64()?;
        let data_size = from.u64()?;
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

    pub(crate) fn events(&self, file: &Stream, endian: Endian) -> Result<Vec<Event>, Cause> {
        if !(80..=limits::ATTR_BYTES).contains(&self.attr_size) {
            return Err(Cause::Header("the size of an event description is impossible"));
        }
        limits::check("the number of events", self.attrs.1 / self.attr_size, limits::EVENTS)?;
        let cut = || Cause::Header("the event descriptions are cut off");
        let table = file.section(self.attrs)?.ok_or_else(cut)?;
        let mut id_bytes = 0u64;
        let event = |entry: &[u8]| {
            let (attr, ids) = entry.split_at(entry.len() - 16);
            if attr.iter().all(|&byte| byte == 0) {
                return Err(Cause::Header("an event description is zeroed"));
            }
            let ids = endian.u64(ids, 0).zip(endian.u64(ids, 8)).ok_or_else(cut)?;
            id_bytes = id_bytes.saturating_add(ids.1);
            limits::check("the number of event ids", id_bytes / 8, limits::EVENT_IDS)?;
            let ids = file.section(ids)?.ok_or_else(cut)?;
            Ok(Event { attr: Attr::parse(attr, endian), name: None, ids: Words::new(&ids, endian).iter().collect() })
        };
        table.chunks_exact(self.attr_size as usize).map(event).collect()
    }

    /// Reads the feature sections that survive, and says whether all did.
    pub(crate) fn features(&self, file: &Stream, endian: Endian) -> Result<(Features, bool), Cause> {
        let mut features = Features::default();
        let bits: Vec<u32> = (0..256).filter(|&bit| self.has_feature(bit)).collect();
        let table = (self.data_offset.saturating_add(self.data_size), 16 * bits.len() as u64);
        let Some(table) = file.section(table)? else { return Ok((features, false)) };
        let mut from = Reader::new(&table, endian);
        let mut whole = true;
        let mut room = limits::FEATURE_BYTES;
        for bit in bits {
            let is_flag = matches!(bit, feature::BRANCH_STACK | feature::STAT);
            let place = from.u64().zip(from.u64()).filter(|&(offset, size)| (offset > 0 || is_flag) && size <= room);
            match place.map(|place| file.section(place)).transpose()?.flatten() {
                Some(bytes) => {
                    room -= bytes.len() as u64;
                    features.add(bit, bytes, endian);
                }
                None => whole = false,
            }
        }
        let whole = whole && features.are_decodable();
        Ok((features, whole))
    }
}
