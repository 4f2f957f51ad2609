//! Samples as Arrow IPC.
//!
//! In a stream, each batch has its own dictionary for each column of text. The file format allows only one for all
//! batches, so there text is spelled out.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_array::types::{ArrowPrimitiveType, Int32Type, Int64Type, UInt32Type, UInt64Type};
use arrow_array::{ArrayRef, DictionaryArray, LargeStringArray, ListArray, PrimitiveArray, RecordBatch, StringArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use fastreport_analysis::samples::{Batch, Column, ColumnValues, ItemType, Items, SampleQuery, Shape, Streamed};
use fastreport_passes::model::Error;
use fastreport_passes::recording::Recording;

const STREAM_BATCH_BYTES: usize = 8 << 20;
const FILE_BATCH_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Texts {
    InDictionaries,
    SpelledOut,
}

pub fn write_arrow_stream(
    samples: SampleQuery<'_>,
    recording: &Recording,
    out: &mut (dyn Write + Send),
) -> Result<Streamed, Error> {
    let schema = schema(samples.columns, Texts::InDictionaries);
    let mut writer = StreamWriter::try_new(out, &schema).map_err(output_error)?;
    // A reader may be waiting for just the schema.
    writer.flush().map_err(output_error)?;
    let encode = |batch: Batch<'_>| record_batch(&schema, &batch, Texts::InDictionaries);
    let streamed =
        samples.stream(recording, STREAM_BATCH_BYTES, encode, |batch| writer.write(&batch).map_err(io_error))?;
    writer.finish().map_err(output_error)?;
    Ok(streamed)
}

pub fn write_arrow_file(
    samples: SampleQuery<'_>,
    recording: &Recording,
    out: &mut (dyn Write + Send),
) -> Result<Streamed, Error> {
    let schema = schema(samples.columns, Texts::SpelledOut);
    let mut writer = FileWriter::try_new(out, &schema).map_err(output_error)?;
    let encode = |batch: Batch<'_>| record_batch(&schema, &batch, Texts::SpelledOut);
    let streamed =
        samples.stream(recording, FILE_BATCH_BYTES, encode, |batch| writer.write(&batch).map_err(io_error))?;
    writer.finish().map_err(output_error)?;
    Ok(streamed)
}

/// Keeps the kind of an I/O error, and with it a closed pipe.
fn io_error(error: ArrowError) -> io::Error {
    match error {
        ArrowError::IoError(_, error) => error,
        other => io::Error::other(other),
    }
}

fn output_error(error: ArrowError) -> Error {
    Error::Output(io_error(error))
}

fn schema(columns: &[Column], texts: Texts) -> SchemaRef {
    let field = |column: &Column| {
        let item = item_type(column.item_type, texts);
        let data_type = if column.shape == Shape::List { DataType::new_list(item, false) } else { item };
        Field::new(&column.name, data_type, column.shape == Shape::Optional)
    };
    Arc::new(Schema::new_with_metadata(
        Vec::from_iter(columns.iter().map(field)),
        std::collections::HashMap::from(super::metadata()),
    ))
}

fn item_type(item_type: ItemType, texts: Texts) -> DataType {
    match item_type {
        ItemType::Int32 => DataType::Int32,
        ItemType::UInt32 => DataType::UInt32,
        ItemType::Int64 => DataType::Int64,
        ItemType::UInt64 => DataType::UInt64,
        ItemType::Name if texts == Texts::InDictionaries => {
            DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())
        }
        ItemType::Name | ItemType::Text => DataType::LargeUtf8,
    }
}

fn record_batch(schema: &SchemaRef, batch: &Batch<'_>, texts: Texts) -> io::Result<RecordBatch> {
    let arrays = batch.columns.iter().map(|values| array(values, texts)).collect::<Result<_, _>>();
    arrays.and_then(|arrays| RecordBatch::try_new(schema.clone(), arrays)).map_err(io_error)
}

fn array(values: &ColumnValues<'_>, texts: Texts) -> Result<ArrayRef, ArrowError> {
    let column = values.column;
    let has_nulls = column.shape == Shape::Optional && values.lengths.contains(&0);
    let nulls: Option<NullBuffer> = has_nulls.then(|| values.lengths.iter().map(|&length| length > 0).collect());
    let items: ArrayRef = match (&values.items, column.item_type) {
        (Items::Numbers(all), ItemType::Int32) => Arc::new(numbers::<Int32Type>(all.iter().map(|&n| n as i32), nulls)),
        (Items::Numbers(all), ItemType::UInt32) => {
            Arc::new(numbers::<UInt32Type>(all.iter().map(|&n| n as u32), nulls))
        }
        (Items::Numbers(all), ItemType::Int64) => Arc::new(numbers::<Int64Type>(all.iter().map(|&n| n as i64), nulls)),
        (Items::Numbers(all), _) => Arc::new(numbers::<UInt64Type>(all.iter().copied(), nulls)),
        (Items::Texts { distinct, codes }, kind) => {
            let codes = numbers::<Int32Type>(codes.iter().map(|code| code.cast_signed()), nulls);
            if kind == ItemType::Name && texts == Texts::InDictionaries {
                Arc::new(DictionaryArray::try_new(codes, Arc::new(StringArray::from_iter_values(distinct)))?)
            } else {
                Arc::new(LargeStringArray::from_iter(codes.iter().map(|code| Some(distinct[code? as usize]))))
            }
        }
    };
    if column.shape != Shape::List {
        return Ok(items);
    }
    let offsets = OffsetBuffer::from_lengths(values.lengths.iter().map(|&length| length as usize));
    let field = Field::new_list_field(items.data_type().clone(), false);
    Ok(Arc::new(ListArray::try_new(field.into(), offsets, items, None)?))
}

/// `items` has nothing for the nulls.
fn numbers<T: ArrowPrimitiveType>(
    mut items: impl Iterator<Item = T::Native>,
    nulls: Option<NullBuffer>,
) -> PrimitiveArray<T> {
    let slots: Vec<_> = match &nulls {
        Some(nulls) => {
            nulls.iter().map(|is_valid| if is_valid { items.next() } else { None }.unwrap_or_default()).collect()
        }
        None => items.collect(),
    };
    PrimitiveArray::new(slots.into(), nulls)
}
