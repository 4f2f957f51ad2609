//! Writing a saved profile.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::writer::{ColumnCloseResult, get_column_writer, get_typed_column_writer};
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;
use rayon::prelude::*;

use super::{
    CHECKSUM, FRAMES_KEY, GROUP_ROWS, OBJECTS_KEY, RECORDINGS_KEY, SCHEMA, SEAL, SEAL_KEY, SavedRecording, TRUST_KEY,
    VERSION, checksum, find_seal, lists,
};
use crate::{Context, FrameId, Profile, Row, UNKNOWN, ranked};

const BATCH_ROWS: usize = 1024;

impl Profile {
    /// Writes the profile as Parquet. Equal profiles give equal bytes.
    pub fn save(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut file = encode(self, self.footer()?)?;
        let (_, digits) = find_seal(&file).ok_or_else(|| io::Error::other("the Parquet footer lacks its seal"))?;
        let checksum = checksum(&file, digits);
        file[digits..digits + 8].copy_from_slice(checksum.as_bytes());
        out.write_all(&file)
    }

    fn footer(&self) -> serde_json::Result<Vec<KeyValue>> {
        let recordings: Vec<_> =
            self.recordings.iter().map(|(recording, activity)| SavedRecording::new(recording, activity)).collect();
        let values = [
            (TRUST_KEY, serde_json::to_string(&self.trust)?),
            (RECORDINGS_KEY, serde_json::to_string(&recordings)?),
            (OBJECTS_KEY, serde_json::to_string(&self.objects)?),
            (FRAMES_KEY, serde_json::to_string(&self.frames)?),
            (SEAL_KEY, format!("{SEAL}{VERSION}{CHECKSUM}00000000")),
        ];
        Ok(values.into_iter().map(|(key, value)| KeyValue::new(key.to_owned(), value)).collect())
    }
}

fn encode(profile: &Profile, footer: Vec<KeyValue>) -> Result<Vec<u8>> {
    let properties = WriterProperties::builder()
        .set_created_by("fastreport".into())
        .set_key_value_metadata(Some(footer))
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_dictionary_page_size_limit(1 << 30)
        .build();
    let properties = Arc::new(properties);
    let schema = Arc::new(parse_message_type(SCHEMA)?);
    let columns = SchemaDescriptor::new(schema.clone());
    let labels = Vec::from_par_iter(profile.frames.par_iter().map(|frame| Some(profile.label(frame).into_owned())));
    let labels = &ranked(labels);
    let groups: Vec<_> = (profile.rows.par_chunks(GROUP_ROWS))
        .map(|rows| {
            Group { profile, rows, labels, columns: &columns, properties: &properties, chunks: Vec::new() }.encode()
        })
        .collect::<Result<_>>()?;

    let mut file = SerializedFileWriter::new(Vec::new(), schema, properties)?;
    for chunks in groups {
        let mut group = file.next_row_group()?;
        for (bytes, summary) in chunks {
            group.append_column(&bytes, summary)?;
        }
        group.close()?;
    }
    file.into_inner()
}

/// A row group, whose columns are encoded in the order of [`SCHEMA`].
struct Group<'a> {
    profile: &'a Profile,
    rows: &'a [Row],
    /// All names, and the index of each frame's.
    labels: &'a (Vec<String>, Vec<u32>),
    columns: &'a SchemaDescriptor,
    properties: &'a Arc<WriterProperties>,
    chunks: Vec<(Bytes, ColumnCloseResult)>,
}

impl Group<'_> {
    fn encode(mut self) -> Result<Vec<(Bytes, ColumnCloseResult)>> {
        let profile = self.profile;
        let context = |row: &Row| profile.context(row.context);
        let texts: [fn(&Context) -> &str; 6] =
            [|c| &c.event, |c| &c.host, |c| &c.recording, |c| &c.comm, |c| &c.process_name, |c| &c.thread_name];
        for text in texts {
            let mut latest = ByteArray::from("");
            self.column::<ByteArrayType>(|row, values| {
                if latest.data() != text(context(row)).as_bytes() {
                    latest = text(context(row)).into();
                }
                values.push(latest.clone());
            })?;
        }
        self.column::<Int32Type>(|row, values| values.extend(context(row).pid))?;
        self.column::<Int32Type>(|row, values| values.extend(context(row).tid))?;
        self.column::<Int32Type>(|row, values| values.extend(context(row).cpu.map(u32::cast_signed)))?;
        self.column::<Int64Type>(|row, values| values.extend(row.time.map(|time| time.get().cast_signed())))?;
        self.column::<Int64Type>(|row, values| values.push(row.weight.samples.cast_signed()))?;
        self.column::<Int64Type>(|row, values| values.push(row.weight.period.cast_signed()))?;
        self.column::<ByteArrayType>(|row, values| {
            let object = profile.leaf(row.stack).map(|leaf| profile.object(profile.frame(leaf).object));
            values.push(object.map_or(UNKNOWN, |object| &object.name).into());
        })?;

        let (labels, label_of) = self.labels;
        let mut symbols: Vec<Option<ByteArray>> = vec![None; labels.len()];
        self.column::<ByteArrayType>(|row, values| {
            let symbol = |leaf: FrameId| {
                let label = label_of[leaf.index()] as usize;
                symbols[label].get_or_insert_with(|| labels[label].as_str().into()).clone()
            };
            values.push(profile.leaf(row.stack).map_or_else(|| UNKNOWN.into(), symbol));
        })?;
        let next = self.chunks.len();
        let (names, frames) = rayon::join(
            || lists::names(profile, self.rows, self.columns.column(next), labels, label_of),
            || lists::frames(profile, self.rows, self.columns.column(next + 1)),
        );
        self.chunks.extend([names?, frames?]);
        Ok(self.chunks)
    }

    /// Encodes the next column. `fill` appends a row's value, or none for a null.
    fn column<T: DataType>(&mut self, mut fill: impl FnMut(&Row, &mut Vec<T::T>)) -> Result<()> {
        let column = self.columns.column(self.chunks.len());
        let mut bytes = TrackedWrite::new(Vec::new());
        let pages = Box::new(SerializedPageWriter::new(&mut bytes));
        let mut writer =
            get_typed_column_writer::<T>(get_column_writer(column.clone(), self.properties.clone(), pages));
        let mut values = Vec::new();
        let mut defined = Vec::new();
        for batch in self.rows.chunks(BATCH_ROWS) {
            for row in batch {
                let start = values.len();
                fill(row, &mut values);
                defined.push(i16::from(values.len() > start));
            }
            writer.write_batch(&values, (column.max_def_level() > 0).then_some(&defined[..]), None)?;
            values.clear();
            defined.clear();
        }
        let summary = writer.close()?;
        self.chunks.push((bytes.into_inner()?.into(), summary));
        Ok(())
    }
}
