//! Writing recordings: records, the file around them, and compressed runs of them.

mod compress;
mod file;
mod records;
mod sample;

pub use self::compress::Compressor;
pub use self::file::FileWriter;
pub use self::records::{HINT, is_hint, without_trailer};
pub use self::sample::{NewSample, Tail, has_same_tail};
use crate::bytes::Endian;
use crate::record::Record;

/// Appends integers, strings and records to a buffer, in a recording's byte order.
pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    endian: Endian,
}

macro_rules! integers {
    ($($name:ident),*) => {$(
        #[inline]
        pub fn $name(&mut self, value: $name) -> &mut Self {
            self.bytes(&if self.endian == Endian::Big { value.to_be_bytes() } else { value.to_le_bytes() })
        }
    )*};
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, endian: Endian) -> Self {
        Self { out, endian }
    }

    /// The bytes that `fill` writes.
    pub fn collect(endian: Endian, fill: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
        let mut bytes = Vec::new();
        fill(&mut Writer::new(&mut bytes, endian));
        bytes
    }

    integers!(u16, u32, u64);

    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.out.extend_from_slice(bytes);
        self
    }

    #[inline]
    pub fn words(&mut self, words: impl IntoIterator<Item = u64>) -> &mut Self {
        words.into_iter().for_each(|word| _ = self.u64(word));
        self
    }

    /// `bytes`, then zeros up to a multiple of eight.
    pub fn padded(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes(bytes).zeros(bytes.len().next_multiple_of(8) - bytes.len())
    }

    /// A name in a record: NUL-terminated, and padded to a multiple of eight.
    pub fn name(&mut self, name: &[u8]) -> &mut Self {
        self.bytes(name).zeros(8 - name.len() % 8)
    }

    /// A string of a feature section.
    pub fn string(&mut self, text: &str) -> &mut Self {
        self.u32((text.len() + 1).next_multiple_of(8) as u32).name(text.as_bytes())
    }

    /// A record whose body `fill` writes. One that turns out too long for its header is taken back, and gives `None`.
    #[inline]
    pub fn record(&mut self, kind: u32, misc: u16, fill: impl FnOnce(&mut Self)) -> Option<()> {
        let start = self.out.len();
        fill(self.u32(kind).u16(misc).u16(0));
        let Ok(size) = u16::try_from(self.out.len() - start) else {
            self.out.truncate(start);
            return None;
        };
        let size = if self.endian == Endian::Big { size.to_be_bytes() } else { size.to_le_bytes() };
        self.out[start + Record::HEADER - 2..][..2].copy_from_slice(&size);
        Some(())
    }

    /// A record as it is.
    #[inline]
    pub fn copy(&mut self, record: &Record<'_>) -> &mut Self {
        self.u32(record.kind).u16(record.misc).u16(record.size() as u16).bytes(record.body)
    }

    /// Replaces the bytes from `at` on with those that `fill` writes.
    #[inline]
    pub fn overwrite(&mut self, at: usize, fill: impl FnOnce(&mut Self)) {
        let end = self.out.len();
        fill(self);
        self.out.copy_within(end.., at);
        self.out.truncate(end);
    }

    fn zeros(&mut self, count: usize) -> &mut Self {
        self.out.resize(self.out.len() + count, 0);
        self
    }
}
