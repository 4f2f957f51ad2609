//! Reading a saved profile.

use std::num::NonZeroU64;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{ByteArrayType, DataType, Int32Type, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::FileMetaData;
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};
use parquet::file::statistics::Statistics;
use parquet::schema::parser::parse_message_type;
use rayon::prelude::*;
use serde::de::DeserializeOwned;

use super::pages::ScreenedPages;
use super::{
    FRAMES_KEY, GROUP_ROWS, LoadError, OBJECTS_KEY, RECORDINGS_KEY, SCHEMA, SavedRecording, TRUST_KEY, VERSION,
    checksum, find_seal,
};
use crate::{Builder, Context, ContextId, Counted, Frame, FrameId, Interner, Object, Profile, StackCounts, Weight};

const BATCH_ROWS: usize = 512;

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
    let file_bytes = file.len();
    let file = SerializedFileReader::new(file)?;
    let footer = file.metadata().file_metadata();
    if *footer.schema() != parse_message_type(SCHEMA)? {
        return Err(damaged("its columns are not those of a profile"));
    }
    let contexts = Mutex::new(Interner::default());
    let number = |context| ContextId(contexts.lock().unwrap_or_else(PoisonError::into_inner).intern(context));
    let decode_group = |group| decode_group(Group { reader: &*file.get_row_group(group)?, file_bytes }, &number);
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

#[derive(Clone, Copy)]
struct Group<'a> {
    reader: &'a dyn RowGroupReader,
    file_bytes: usize,
}

/// The rows of a group. They are sorted by context, so `number_of` is called once for each context in a batch.
fn decode_group(group: Group<'_>, number_of: &dyn Fn(Context) -> ContextId) -> Result<Counted> {
    let rows = group.reader.metadata().num_rows().max(0) as usize;
    if rows > GROUP_ROWS {
        return Err(damaged("a group has too many rows"));
    }
    let mut counts = StackCounts::of_distinct_rows();
    let mut texts =
        Column::<ByteArrayType>::open(group, ["event", "host", "recording", "comm", "process_name", "thread_name"])?;
    let mut ids = Column::<Int32Type>::open(group, ["pid", "tid", "cpu"])?;
    let mut numbers = Column::<Int64Type>::open(group, ["time", "samples", "period"])?;
    let [mut stacks] = Column::<Int32Type>::open(group, ["frames"])?;
    let mut context = ContextId::default();
    let mut stack = Vec::new();
    for first in (0..rows).step_by(BATCH_ROWS) {
        let count = BATCH_ROWS.min(rows - first);
        let mut starts_context = [false; BATCH_ROWS];
        starts_context[0] = true;
        for column in &mut texts {
            column.read(count)?;
            // Equal texts from a dictionary lie in one place.
            column.mark_changes(&mut starts_context, |a, b| std::ptr::eq(a.data(), b.data()) || a == b);
        }
        for column in &mut ids {
            column.read(count)?;
            column.mark_changes(&mut starts_context, i32::eq);
        }
        numbers.iter_mut().try_for_each(|column| column.read(count))?;
        stacks.read(count)?;
        for (row, &is_new) in starts_context[..count].iter().enumerate() {
            if is_new {
                context = number_of(context_at(row, &texts, &ids));
            }
            stack.clear();
            stack.extend(stacks.list(row).iter().map(|frame| FrameId(frame.cast_unsigned())));
            let [time, samples, period] =
                numbers.each_ref().map(|column| column.scalar(row).map_or(0, |number| number.cast_unsigned()));
            counts.add(context, &stack, NonZeroU64::new(time), Weight { samples, period });
        }
    }
    Ok(counts.finish())
}

fn context_at(row: usize, texts: &[Column<ByteArrayType>; 6], ids: &[Column<Int32Type>; 3]) -> Context {
    let text = |column: &Column<ByteArrayType>| {
        String::from_utf8_lossy(column.scalar(row).map_or(&[], |text| text.data())).into()
    };
    let [event, host, recording, comm, process_name, thread_name] = texts.each_ref().map(text);
    let [pid, tid, cpu] = ids.each_ref().map(|column| column.scalar(row).copied());
    Context { event, host, recording, comm, process_name, thread_name, pid, tid, cpu: cpu.map(i32::cast_unsigned) }
}

/// One column, read a batch of rows at a time.
struct Column<T: DataType> {
    reader: ColumnReaderImpl<T>,
    /// Whether its statistics say that all rows have one value. Only the first is read then.
    is_constant: bool,
    values: Vec<T::T>,
    /// Where the values of each row start, and then where the last ones end.
    starts: Vec<usize>,
    /// Scratch space for the levels. The reader leaves these empty for columns that have no such levels.
    defined: Vec<i16>,
    repeated: Vec<i16>,
}

impl<T: DataType> Column<T> {
    fn open<const N: usize>(Group { reader: group, file_bytes }: Group<'_>, names: [&str; N]) -> Result<[Self; N]> {
        let open = |name| {
            let index = group.metadata().columns().iter().position(|column| column.column_path().parts()[0] == name);
            let index = index.ok_or_else(|| damaged("a column is missing"))?;
            let pages = ScreenedPages::new(group.get_column_page_reader(index)?, file_bytes);
            let column = group.metadata().column(index);
            Ok(Self {
                reader: ColumnReaderImpl::new(column.column_descr_ptr(), Box::new(pages)),
                is_constant: column.column_descr().max_rep_level() == 0
                    && column.statistics().is_some_and(has_one_value),
                values: Vec::new(),
                starts: Vec::new(),
                defined: Vec::new(),
                repeated: Vec::new(),
            })
        };
        let columns: Vec<_> = names.into_iter().map(open).collect::<Result<_>>()?;
        Ok(columns.try_into().unwrap_or_else(|_| unreachable!("there is one for each name")))
    }

    #[inline]
    fn list(&self, row: usize) -> &[T::T] {
        let row = if self.is_constant { 0 } else { row };
        &self.values[self.starts[row]..self.starts[row + 1]]
    }

    #[inline]
    fn scalar(&self, row: usize) -> Option<&T::T> {
        self.list(row).first()
    }

    /// Marks each row whose value is not that of the row before.
    fn mark_changes(&self, marks: &mut [bool], are_equal: impl Fn(&T::T, &T::T) -> bool) {
        if self.values.len() + 1 == self.starts.len() {
            let pairs = self.values.iter().zip(&self.values[1..]);
            return pairs.zip(&mut marks[1..]).for_each(|((a, b), mark)| *mark |= !are_equal(a, b));
        }
        for (row, mark) in marks[..self.starts.len() - 1].iter_mut().enumerate().skip(1) {
            *mark |= self.scalar(row - 1) != self.scalar(row);
        }
    }

    /// Reads the next `count` rows.
    fn read(&mut self, count: usize) -> Result<()> {
        let Self { reader, is_constant, values, starts, defined, repeated } = self;
        if *is_constant && !starts.is_empty() {
            return Ok(());
        }
        let count = if *is_constant { 1 } else { count };
        values.clear();
        starts.clear();
        defined.clear();
        repeated.clear();
        let (_, _, levels) = reader.read_records(count, Some(defined), Some(repeated), values)?;
        if repeated.is_empty() && values.len() == levels {
            starts.extend(0..=levels);
        } else {
            let mut level = 0;
            let mut end = *starts.push_mut(0);
            while level < levels {
                let length = 1 + leading_ones(repeated.get(level + 1..).unwrap_or_default());
                end += if defined.get(level) == Some(&0) { 0 } else { length };
                starts.push(end);
                level += length;
            }
        }
        if starts.get(count..) == Some(&[values.len()]) {
            Ok(())
        } else {
            Err(damaged("a column has too few or too many values"))
        }
    }
}

fn has_one_value(statistics: &Statistics) -> bool {
    let is_exact = statistics.min_is_exact() && statistics.max_is_exact();
    is_exact && statistics.null_count_opt() == Some(0) && statistics.min_bytes_opt() == statistics.max_bytes_opt()
}

fn leading_ones(levels: &[i16]) -> usize {
    let count = 8 * levels.as_chunks().0.iter().take_while(|&&eight| eight == [1; 8]).count();
    count + levels[count..].iter().take_while(|&&level| level == 1).count()
}
