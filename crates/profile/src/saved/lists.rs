//! Encoding the two list columns of a saved profile, which hold nearly all of its values.
//!
//! The library's column writer takes a value and two levels for each frame, and hashes each name. Here the levels of a
//! stack are two runs, and its values are copied from the stack before as far as the two agree.

use std::io;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use zstd::bulk::Compressor;

use crate::intern::Interner;
use crate::{FrameId, Profile, Row};

/// A page of this size stays in the cache of the core that decompresses it.
const PAGE_BYTES: usize = 256 << 10;

/// The column of frame numbers.
pub(super) fn frames(profile: &Profile, rows: &[Row], column: ColumnDescPtr) -> Result<(Bytes, ColumnCloseResult)> {
    let mut chunk = Chunk::new()?;
    chunk.add_stacks(profile, rows, Encoding::PLAIN, |frame| frame.0.to_le_bytes())?;
    chunk.close(column, rows)
}

/// The column of names. `labels` are all names, and `label_of` has an index into them for each frame.
pub(super) fn names(
    profile: &Profile,
    rows: &[Row],
    column: ColumnDescPtr,
    labels: &[String],
    label_of: &[u32],
) -> Result<(Bytes, ColumnCloseResult)> {
    let mut used = Interner::default();
    let mut codes = vec![None; label_of.len()];
    let mut cursor = profile.cursor();
    for row in rows {
        for frame in cursor.move_to(row.stack).1 {
            codes[frame.index()].get_or_insert_with(|| used.intern(label_of[frame.index()]));
        }
    }
    let mut chunk = Chunk::new()?;
    chunk.add_dictionary(used.items().iter().map(|&label| labels[label as usize].as_str()))?;
    // Codes take whole bytes, or the compressor would not find the prefixes that stacks share.
    let code = |frame: FrameId| codes[frame.index()].unwrap_or(0);
    if u16::try_from(used.items().len()).is_ok() {
        chunk.add_stacks(profile, rows, Encoding::RLE_DICTIONARY, |frame| (code(frame) as u16).to_le_bytes())?;
    } else {
        chunk.add_stacks(profile, rows, Encoding::RLE_DICTIONARY, |frame| code(frame).to_le_bytes())?;
    }
    chunk.close(column, rows)
}

/// Levels in Parquet's run-length encoding.
#[derive(Default)]
struct Levels {
    bytes: Vec<u8>,
    level: bool,
    count: usize,
}

impl Levels {
    fn add(&mut self, level: bool, count: usize) {
        if count > 0 && level != self.level {
            self.end_run();
            self.level = level;
        }
        self.count += count;
    }

    fn end_run(&mut self) {
        if self.count > 0 {
            push_varint(&mut self.bytes, std::mem::take(&mut self.count) << 1);
            self.bytes.push(self.level.into());
        }
    }

    fn move_to(&mut self, page: &mut Vec<u8>) {
        self.end_run();
        page.extend((self.bytes.len() as u32).to_le_bytes());
        page.append(&mut self.bytes);
    }
}

fn push_varint(bytes: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// The pages of one column in one row group.
struct Chunk {
    bytes: TrackedWrite<Vec<u8>>,
    compressor: Compressor<'static>,
    dictionary_bytes: Option<usize>,
    uncompressed_bytes: usize,
    values: usize,
}

impl Chunk {
    fn new() -> io::Result<Self> {
        let compressor = Compressor::new(ZstdLevel::default().compression_level())?;
        Ok(Self {
            bytes: TrackedWrite::new(Vec::new()),
            compressor,
            dictionary_bytes: None,
            uncompressed_bytes: 0,
            values: 0,
        })
    }

    fn add_dictionary<'a>(&mut self, texts: impl ExactSizeIterator<Item = &'a str>) -> Result<()> {
        let num_values = texts.len().try_into()?;
        let mut page = Vec::new();
        for text in texts {
            page.extend(u32::try_from(text.len())?.to_le_bytes());
            page.extend(text.as_bytes());
        }
        self.add_page(&page, |buf| Page::DictionaryPage {
            buf,
            num_values,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        })?;
        self.dictionary_bytes = Some(self.bytes.bytes_written());
        Ok(())
    }

    fn add_stacks<const N: usize>(
        &mut self,
        profile: &Profile,
        mut rows: &[Row],
        encoding: Encoding,
        value: impl Fn(FrameId) -> [u8; N],
    ) -> Result<()> {
        let mut cursor = profile.cursor();
        let mut stack = Vec::new();
        let mut values = Vec::new();
        let mut page = Vec::new();
        while !rows.is_empty() {
            let mut repeated = Levels::default();
            let mut defined = Levels::default();
            let mut levels = 0;
            while levels * N < PAGE_BYTES
                && let Some(row) = rows.split_off_first()
            {
                let (kept, new) = cursor.move_to(row.stack);
                stack.truncate(kept);
                stack.extend(new.iter().copied().map(&value));
                values.extend_from_slice(&stack);
                // An empty list takes one place, without a value.
                let places = stack.len().max(1);
                repeated.add(false, 1);
                repeated.add(true, places - 1);
                defined.add(!stack.is_empty(), places);
                levels += places;
            }
            page.clear();
            repeated.move_to(&mut page);
            defined.move_to(&mut page);
            if encoding == Encoding::RLE_DICTIONARY {
                // The width in bits, and one bit-packed run of whole groups of eight.
                values.resize(values.len().next_multiple_of(8), [0; N]);
                page.push(8 * N as u8);
                push_varint(&mut page, (values.len() / 8) << 1 | 1);
            }
            page.extend_from_slice(values.as_flattened());
            values.clear();
            let num_values = levels.try_into()?;
            self.add_page(&page, |buf| Page::DataPage {
                buf,
                num_values,
                encoding,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            })?;
            self.values += levels;
        }
        Ok(())
    }

    fn add_page(&mut self, bytes: &[u8], page: impl FnOnce(Bytes) -> Page) -> Result<()> {
        let page = CompressedPage::new(page(self.compressor.compress(bytes)?.into()), bytes.len());
        self.uncompressed_bytes += SerializedPageWriter::new(&mut self.bytes).write_page(page)?.uncompressed_size;
        Ok(())
    }

    fn close(self, column: ColumnDescPtr, rows: &[Row]) -> Result<(Bytes, ColumnCloseResult)> {
        let bytes = self.bytes.into_inner()?;
        let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
        encodings.extend(self.dictionary_bytes.map(|_| Encoding::RLE_DICTIONARY));
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_encodings(encodings)
            .set_num_values(self.values.try_into()?)
            .set_total_compressed_size(bytes.len().try_into()?)
            .set_total_uncompressed_size(self.uncompressed_bytes.try_into()?)
            .set_dictionary_page_offset(self.dictionary_bytes.map(|_| 0))
            .set_data_page_offset(self.dictionary_bytes.unwrap_or(0).try_into()?)
            .build()?;
        let summary = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows.len() as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok((bytes.into(), summary))
    }
}
