//! Reading a saved profile.

use std::num::NonZeroU64;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use parquet::column::reader::{ColumnReaderImpl, get_typed_column_reader};
use parquet::data_type::{ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::FileMetaData;
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};
use parquet::schema::parser::parse_message_type;
use rayon::prelude::*;
use serde::de::DeserializeOwned;

use super::{
    FRAMES_KEY, GROUP_ROWS, LoadError, OBJECTS_KEY, RECORDINGS_KEY, SCHEMA, SavedRecording, TRUST_KEY, VERSION,
    checksum, find_seal,
};
use crate::{Builder, Context, ContextId, Counted, Frame, FrameId, Interner, Object, Profile, StackCounts, Weight};

const BATCH_ROWS: usize = 256;

type Result<T> = std::result::Result<T, LoadError>;

impl From<ParquetError> for LoadError {
    fn from(error: ParquetError) -> Self {
        damaged(error)
    }
}

fn damaged(cause: impl ToString) -> LoadError {
    LoadError::Damaged(cause.to_string())
}

impl Profile {
    /// Reads the bytes that [`save`](Self::save) wrote.
    pub fn load(file: Vec<u8>) -> Result<Self> {
        let (version, digits) = find_seal(&file).ok_or(LoadError::NotAProfile)?;
        if version != VERSION {
            return Err(LoadError::Version(version));
        }
        if file[digits..digits + 8] != *checksum(&file, digits).as_bytes() {
            return Err(damaged("its checksum is wrong"));
        }
        // The Parquet decoder asserts on some malformed pages, which a file with a right checksum can still hold.
        catch_unwind(AssertUnwindSafe(|| decode(file.into()))).unwrap_or_else(|_| Err(damaged("a page is malformed")))
    }
}

fn decode(file: Bytes) -> Result<Profile> {
    let file = SerializedFileReader::new(file)?;
    let footer = file.metadata().file_metadata();
    if *footer.schema() != parse_message_type(SCHEMA)? {
        return Err(damaged("its columns are not those of a profile"));
    }
    let contexts = Mutex::new(Interner::default());
    let number = |context| ContextId(contexts.lock().unwrap_or_else(PoisonError::into_inner).intern(context));
    let decode_group = |group| decode_group(&*file.get_row_group(group)?, &number);
    let groups = (0..file.num_row_groups()).into_par_iter().with_max_len(1);
    let (described, counted) =
        rayon::join(|| decode_footer(footer), || groups.map(decode_group).collect::<Result<Vec<_>>>());
    let (mut builder, frames) = described?;
    let counted = counted?;
    if counted.par_iter().any(|part| part.stacks[1..].iter().any(|node| node.item as usize >= frames.len())) {
        return Err(damaged("a frame is missing"));
    }
    builder.add_counted(counted, &frames, contexts.into_inner().unwrap_or_else(PoisonError::into_inner).into_items());
    Ok(builder.finish())
}

/// All but the rows, and the builder's id for each of the file's frames.
fn decode_footer(footer: &FileMetaData) -> Result<(Builder, Vec<FrameId>)> {
    let mut builder = Builder::default();
    builder.add_trust(&json(footer, TRUST_KEY)?);
    for saved in json::<Vec<SavedRecording>>(footer, RECORDINGS_KEY)? {
        saved.restore(builder.recording(saved.recording.clone()));
    }
    let objects: Vec<Object> = json(footer, OBJECTS_KEY)?;
    let objects: Vec<_> = objects.into_iter().map(|object| builder.object(object)).collect();
    let mut frames = Vec::new();
    for frame in json::<Vec<Frame>>(footer, FRAMES_KEY)? {
        let object = *objects.get(frame.object.index()).ok_or_else(|| damaged("a frame has no object"))?;
        frames.push(builder.frame(Frame { object, ..frame }));
    }
    Ok((builder, frames))
}

fn json<T: DeserializeOwned>(footer: &FileMetaData, key: &str) -> Result<T> {
    let entry = footer.key_value_metadata().into_iter().flatten().find(|entry| entry.key == key);
    let text = entry.and_then(|entry| entry.value.as_deref()).ok_or_else(|| damaged(format!("{key} is missing")))?;
    serde_json::from_str(text).map_err(|error| damaged(format!("{key}: {error}")))
}

/// The rows of a group. They are sorted by context, so `number_of` is called about once for each.
fn decode_group(group: &dyn RowGroupReader, number_of: &dyn Fn(Context) -> ContextId) -> Result<Counted> {
    if group.metadata().num_rows() > GROUP_ROWS as i64 {
        return Err(damaged("a group has too many rows"));
    }
    let mut counts = StackCounts::of_distinct_rows();
    let mut texts =
        Column::<ByteArrayType>::open(group, ["event", "host", "recording", "comm", "process_name", "thread_name"])?;
    let mut ids = Column::<Int32Type>::open(group, ["pid", "tid", "cpu"])?;
    let mut numbers = Column::<Int64Type>::open(group, ["time", "samples", "period"])?;
    let mut stacks = Column::<Int32Type>::open(group, ["frames"])?;
    let mut context = Context::default();
    let mut context_id = None::<ContextId>;
    let mut stack = Vec::new();
    for _ in 0..group.metadata().num_rows() {
        let Context { event, host, recording, comm, process_name, thread_name, .. } = &mut context;
        for (column, known) in texts.iter_mut().zip([event, host, recording, comm, process_name, thread_name]) {
            let text = column.next()?.first().map_or(&[][..], |text| text.data());
            if text != known.as_bytes() {
                *known = String::from_utf8_lossy(text).into();
                context_id = None;
            }
        }
        let task = (ids[0].scalar()?, ids[1].scalar()?, ids[2].scalar()?.map(i32::cast_unsigned));
        if task != (context.pid, context.tid, context.cpu) {
            (context.pid, context.tid, context.cpu) = task;
            context_id = None;
        }
        let context_id = *context_id.get_or_insert_with(|| number_of(context.clone()));

        stack.clear();
        stack.extend(stacks[0].next()?.iter().map(|frame| FrameId(frame.cast_unsigned())));
        let mut number = |index: usize| numbers[index].scalar().map(|value| value.unwrap_or(0).cast_unsigned());
        let time = NonZeroU64::new(number(0)?);
        let weight = Weight { samples: number(1)?, period: number(2)? };
        counts.add(context_id, &stack, time, weight);
    }
    Ok(counts.finish())
}

/// A cursor over the rows of one column.
struct Column<T: DataType> {
    reader: ColumnReaderImpl<T>,
    values: Vec<T::T>,
    /// The values of each row of the batch that is yet to be returned, last first.
    rows: Vec<Range<usize>>,
    /// Scratch space for the levels. The reader leaves these empty for columns that have no such levels.
    defined: Vec<i16>,
    repeated: Vec<i16>,
}

impl<T: DataType> Column<T> {
    fn open<const N: usize>(group: &dyn RowGroupReader, names: [&str; N]) -> Result<Vec<Self>> {
        let open = |name| {
            let index = group.metadata().columns().iter().position(|column| column.column_path().parts()[0] == name);
            let reader = group.get_column_reader(index.ok_or_else(|| damaged("a column is missing"))?)?;
            Ok(Self {
                reader: get_typed_column_reader(reader),
                values: Vec::new(),
                rows: Vec::new(),
                defined: Vec::new(),
                repeated: Vec::new(),
            })
        };
        names.into_iter().map(open).collect()
    }

    /// The next row's values: none for a null.
    fn next(&mut self) -> Result<&[T::T]> {
        if self.rows.is_empty() {
            self.refill()?;
        }
        self.rows.pop().and_then(|row| self.values.get(row)).ok_or_else(|| damaged("a column ends early"))
    }

    fn scalar(&mut self) -> Result<Option<T::T>> {
        Ok(self.next()?.first().cloned())
    }

    fn refill(&mut self) -> Result<()> {
        let Self { reader, values, rows, defined, repeated } = self;
        values.clear();
        defined.clear();
        repeated.clear();
        let (_, _, levels) = reader.read_records(BATCH_ROWS, Some(defined), Some(repeated), values)?;
        let mut level = 0;
        let mut start = 0;
        while level < levels {
            let length = 1 + leading_ones(repeated.get(level + 1..).unwrap_or_default());
            let end = start + if defined.get(level) == Some(&0) { 0 } else { length };
            rows.push(start..end);
            start = end;
            level += length;
        }
        rows.reverse();
        Ok(())
    }
}

fn leading_ones(levels: &[i16]) -> usize {
    let count = 8 * levels.as_chunks().0.iter().take_while(|&&eight| eight == [1; 8]).count();
    count + levels[count..].iter().take_while(|&&level| level == 1).count()
}
