//! Samples as Parquet: a row group for each batch.
//!
//! A batch has its texts in dictionaries already. The library's column writer would hash every frame of every stack to
//! make those again, which takes longer than all the rest, so the pages of such columns are made here.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use fastreport_analysis::samples::{Batch, Column, ColumnValues, ItemType, Items, SampleQuery, Shape, Streamed};
use fastreport_passes::model::Error;
use fastreport_passes::recording::Recording;
use parquet::basic::{Compression, Encoding, LogicalType, Repetition, Type as PhysicalType, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::{ColumnCloseResult, ColumnWriter, get_column_writer};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr};

const BATCH_BYTES: usize = 8 << 20;
const ZSTD_LEVEL: i32 = 1;

type Chunk = (Bytes, ColumnCloseResult);

pub fn write_parquet(
    samples: SampleQuery<'_>,
    recording: &Recording,
    out: &mut (dyn Write + Send),
) -> Result<Streamed, Error> {
    let failed = |error| Error::Output(io_error(error));
    let schema = schema(samples.columns).map_err(failed)?;
    let leaves = SchemaDescriptor::new(schema.clone());
    let properties = WriterProperties::builder()
        .set_created_by("fastreport".into())
        .set_key_value_metadata(Some(super::metadata().map(|(key, value)| KeyValue::new(key, value)).into()))
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_dictionary_enabled(false)
        .set_encoding(Encoding::DELTA_BINARY_PACKED)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_data_page_row_count_limit(usize::MAX)
        .set_offset_index_disabled(true)
        .build();
    let properties = Arc::new(properties);
    let mut file = SerializedFileWriter::new(out, schema, properties.clone()).map_err(failed)?;

    let encode = |batch: Batch<'_>| {
        let chunk = |(values, leaf): (&ColumnValues<'_>, &ColumnDescPtr)| match &values.items {
            Items::Numbers(numbers) => number_chunk(leaf.clone(), values, numbers, &properties),
            Items::Texts { distinct, codes } => text_chunk(leaf.clone(), values, distinct, codes, batch.rows),
        };
        batch.columns.iter().zip(leaves.columns()).map(chunk).collect::<ParquetResult<Vec<_>>>().map_err(io_error)
    };
    let mut append = |chunks: Vec<Chunk>| {
        let mut group = file.next_row_group()?;
        chunks.into_iter().try_for_each(|(bytes, summary)| group.append_column(&bytes, summary))?;
        group.close().map(drop)
    };
    let streamed = samples.stream(recording, BATCH_BYTES, encode, |chunks| append(chunks).map_err(io_error))?;
    let summary = serde_json::to_string(&streamed.trust).map_err(|error| Error::Output(error.into()))?;
    file.append_key_value_metadata(KeyValue::new("fastreport.trust".into(), summary));
    file.close().map_err(failed)?;
    Ok(streamed)
}

/// Keeps the kind of an I/O error, and with it a closed pipe.
fn io_error(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |error| *error),
        other => io::Error::other(other),
    }
}

fn schema(columns: &[Column]) -> ParquetResult<TypePtr> {
    let field = |column: &Column| {
        let (physical, logical) = match column.item_type {
            ItemType::Int32 => (PhysicalType::INT32, None),
            ItemType::UInt32 => (PhysicalType::INT32, Some(LogicalType::integer(32, false))),
            ItemType::Int64 => (PhysicalType::INT64, None),
            ItemType::UInt64 => (PhysicalType::INT64, Some(LogicalType::integer(64, false))),
            ItemType::Name | ItemType::Text => (PhysicalType::BYTE_ARRAY, Some(LogicalType::String)),
        };
        let leaf = |name, repetition| {
            Type::primitive_type_builder(name, physical).with_logical_type(logical).with_repetition(repetition).build()
        };
        let group = |name, repetition, field: Type| {
            Type::group_type_builder(name).with_repetition(repetition).with_fields(vec![field.into()])
        };
        match column.shape {
            Shape::One => leaf(&column.name, Repetition::REQUIRED),
            Shape::Optional => leaf(&column.name, Repetition::OPTIONAL),
            Shape::List => {
                let list = group("list", Repetition::REPEATED, leaf("element", Repetition::REQUIRED)?).build()?;
                group(&column.name, Repetition::REQUIRED, list).with_logical_type(Some(LogicalType::List)).build()
            }
        }
        .map(Arc::new)
    };
    let fields = columns.iter().map(field).collect::<ParquetResult<_>>()?;
    Type::group_type_builder("samples").with_fields(fields).build().map(Arc::new)
}

fn number_chunk(
    leaf: ColumnDescPtr,
    values: &ColumnValues<'_>,
    numbers: &[u64],
    properties: &Arc<WriterProperties>,
) -> ParquetResult<Chunk> {
    let mut defined = Vec::new();
    let mut repeated = Vec::new();
    if values.column.shape == Shape::List {
        for &length in &values.lengths {
            defined.resize(defined.len() + length.max(1) as usize, i16::from(length > 0));
            repeated.push(0);
            repeated.resize(defined.len(), 1);
        }
    } else {
        defined.extend(values.lengths.iter().map(|&length| length as i16));
    }
    let defined = (leaf.max_def_level() > 0).then_some(&defined[..]);
    let repeated = (leaf.max_rep_level() > 0).then_some(&repeated[..]);
    let mut bytes = TrackedWrite::new(Vec::new());
    let mut writer = get_column_writer(leaf, properties.clone(), Box::new(SerializedPageWriter::new(&mut bytes)));
    match &mut writer {
        ColumnWriter::Int32ColumnWriter(writer) => {
            writer.write_batch(&Vec::from_iter(numbers.iter().map(|&number| number as i32)), defined, repeated)
        }
        ColumnWriter::Int64ColumnWriter(writer) => {
            writer.write_batch(&Vec::from_iter(numbers.iter().map(|number| number.cast_signed())), defined, repeated)
        }
        _ => Err(ParquetError::General("a column of numbers has another type".into())),
    }?;
    let summary = writer.close()?;
    Ok((bytes.into_inner()?.into(), summary))
}

/// A dictionary page and one data page.
fn text_chunk(
    leaf: ColumnDescPtr,
    values: &ColumnValues<'_>,
    distinct: &[&str],
    codes: &[u32],
    rows: usize,
) -> ParquetResult<Chunk> {
    let mut dictionary = Vec::new();
    for text in distinct {
        dictionary.extend((text.len() as u32).to_le_bytes());
        dictionary.extend_from_slice(text.as_bytes());
    }
    let mut data = Vec::new();
    let lengths = &values.lengths;
    if values.column.shape == Shape::List {
        levels(&mut data, lengths.iter().flat_map(|&length| [(false, 1), (true, length.saturating_sub(1))]));
    }
    if values.column.shape != Shape::One {
        levels(&mut data, lengths.iter().map(|&length| (length > 0, length.max(1))));
    }
    pack(&mut data, codes, distinct.len());
    let count = (codes.len() + lengths.iter().filter(|&&length| length == 0).count()) as u32;

    let compressed = |page: &[u8]| zstd::bulk::compress(page, ZSTD_LEVEL).map(Bytes::from);
    let dictionary_page = Page::DictionaryPage {
        buf: compressed(&dictionary)?,
        num_values: distinct.len() as u32,
        encoding: Encoding::PLAIN,
        is_sorted: false,
    };
    let data_page = Page::DataPage {
        buf: compressed(&data)?,
        num_values: count,
        encoding: Encoding::RLE_DICTIONARY,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    };
    let mut bytes = TrackedWrite::new(Vec::new());
    let mut pages = SerializedPageWriter::new(&mut bytes);
    let first = pages.write_page(CompressedPage::new(dictionary_page, dictionary.len()))?;
    let second = pages.write_page(CompressedPage::new(data_page, data.len()))?;
    let metadata = ColumnChunkMetaData::builder(leaf)
        .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_num_values(count.into())
        .set_total_compressed_size((first.compressed_size + second.compressed_size) as i64)
        .set_total_uncompressed_size((first.uncompressed_size + second.uncompressed_size) as i64)
        .set_dictionary_page_offset(Some(first.offset.cast_signed()))
        .set_data_page_offset(second.offset.cast_signed())
        .build()?;
    let summary = ColumnCloseResult {
        bytes_written: first.bytes_written + second.bytes_written,
        rows_written: rows as u64,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    Ok((bytes.into_inner()?.into(), summary))
}

/// Appends the length of some levels, and then those, as runs. `runs` has each level and how often it repeats.
fn levels(out: &mut Vec<u8>, runs: impl Iterator<Item = (bool, u32)>) {
    let start = out.len();
    out.extend([0; 4]);
    let mut runs = runs.filter(|&(_, count)| count > 0).peekable();
    while let Some((level, mut count)) = runs.next() {
        while let Some((_, more)) = runs.next_if(|&(next, _)| next == level) {
            count += more;
        }
        varint(out, (count as usize) << 1);
        out.push(level.into());
    }
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// Appends the width of the codes, and then those. They take whole bytes, as the compressor finds the frames that
/// neighbouring stacks share only if they stay aligned.
fn pack(out: &mut Vec<u8>, codes: &[u32], distinct: usize) {
    let width = match distinct {
        ..=0x100 => 1,
        0x101..=0x1_0000 => 2,
        _ => 3,
    };
    out.push(8 * width as u8);
    if distinct <= 1 {
        varint(out, codes.len() << 1);
        return out.push(0);
    }
    let groups = codes.len().div_ceil(8);
    varint(out, groups << 1 | 1);
    let end = out.len() + 8 * groups * width;
    match width {
        1 => out.extend(codes.iter().map(|&code| code as u8)),
        2 => out.extend(codes.iter().flat_map(|&code| (code as u16).to_le_bytes())),
        _ => codes.iter().for_each(|code| out.extend_from_slice(&code.to_le_bytes()[..3])),
    }
    out.resize(end, 0);
}

// A text takes at least four bytes of a batch, so three bytes hold any code.
const _: () = assert!(BATCH_BYTES / 4 < 1 << 24);

fn varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
