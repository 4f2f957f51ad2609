//! Opening a recording: a file, a pipe-mode stream or a directory, as it is or compressed or archived.

mod archive;
mod branch_counters;
mod codec;
mod content;
mod pipe;
mod rotated;
mod sniff;
mod spool;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use self::archive::Enclosed;
pub use self::codec::Codec;
use self::content::Content;
pub use self::rotated::RotatedName;
pub use self::sniff::{Sniffed, sniff};
use crate::attr::Event;
use crate::bytes::Endian;
use crate::decoder::Decoder;
use crate::error::{Cause, Damage, Defect, Error};
use crate::features::{Features, feature};
use crate::header::FileHeader;
use crate::limits;
use crate::scan::Scanner;
use crate::source::{Source, open_regular};
use crate::stream::Stream;

/// Files beyond this many are opened for each read.
const HELD_FILES: usize = 128;
/// Missing files beyond this many are reported as one.
const NAMED_MISSING_FILES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    File,
    Pipe,
    Directory,
}

/// A recording whose descriptions have been read, and whose records have not.
#[derive(Debug)]
pub struct Container {
    /// The file, the directory or the archive, for messages and for finding what lies beside it.
    pub path: PathBuf,
    pub layout: Layout,
    pub header: FileHeader,
    pub modified: Option<SystemTime>,
    /// When it was opened or, for a pipe, when that ended.
    pub opened: SystemTime,
    /// The inode number of its directory, if it is one.
    pub directory_inode: Option<u64>,
    pub events: Vec<Event>,
    pub features: Features,
    pub decoder: Decoder,
    /// The file with the header, then each `data.N` in order of N.
    pub streams: Vec<Stream>,
    /// The N of each `data.N`.
    buffers: Vec<u32>,
    pub damage: Vec<Damage>,
    /// The archive and the compression that it came in, innermost first.
    pub wrappers: Vec<&'static str>,
    pub enclosed: Vec<Enclosed>,
    /// Its size as it was given.
    pub stored_bytes: u64,
}

impl Container {
    /// Opens `path`; `-` is standard input. What cannot be read twice is first copied to an unlinked temporary file.
    pub fn open(path: &Path) -> Result<Self, Error> {
        if path.as_os_str() == "-" {
            let path = Path::new("standard input");
            if io::stdin().is_terminal() {
                return Err(Error::new(path, Cause::NotARecording("it is a terminal")));
            }
            let input = io::stdin().as_fd().try_clone_to_owned().map_err(|cause| Error::new(path, cause))?;
            return Self::from_file(path, input.into());
        }
        let fail = |cause: io::Error| Error::new(path, cause);
        let kind = fs::metadata(path).map_err(fail)?.file_type();
        if kind.is_dir() {
            let main = path.join("data");
            if let Err(error) = fs::metadata(&main) {
                let absent = Cause::NotARecording("the directory has no file named `data`");
                return Err(Error::new(
                    path,
                    if error.kind() == io::ErrorKind::NotFound { absent } else { error.into() },
                ));
            }
            let file = open_regular(&main).map_err(|cause| Error::new(&main, cause))?;
            return Self::from_file(&main, file)?.with_buffers(path);
        }
        if kind.is_fifo() {
            return Self::from_file(path, File::open(path).map_err(fail)?);
        }
        if !kind.is_file() {
            return Err(Error::new(path, Cause::NotARecording("it is a device or a socket")));
        }
        let container = Self::from_file(path, open_regular(path).map_err(fail)?)?;
        // `DIR/data`, or a link to it, means the directory.
        let real = path.is_symlink().then(|| fs::canonicalize(path).ok()).flatten();
        let is_beside_data_files = path.ends_with("data") && path.with_file_name("data.0").exists();
        let real = if is_beside_data_files { None } else { real.as_deref() };
        let real = real.unwrap_or(path);
        let parent = real.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        if real.ends_with("data") && (container.is_threaded() || parent.join("kcore_dir").is_dir()) {
            return container.with_buffers(parent);
        }
        Ok(container)
    }

    /// The `data.N` files that should exist and do not, given the highest buffer index that the records mention.
    pub fn missing_files(&self, highest: Option<u64>) -> Vec<Damage> {
        // There is always a first one.
        let recorded =
            self.is_threaded().then(|| highest.filter(|&n| n < limits::DATA_FILES.into()).unwrap_or(0) as u32);
        let Some(last) = recorded.max(self.buffers.last().copied()) else { return Vec::new() };
        let missing: Vec<_> = (0..=last).filter(|number| self.buffers.binary_search(number).is_err()).collect();
        let damage = |(index, number)| {
            let more = if index == NAMED_MISSING_FILES { missing.len() - index - 1 } else { 0 };
            let defect = if more > 0 { Defect::MissingFiles(more) } else { Defect::MissingFile };
            Damage { path: self.streams[0].path.with_file_name(format!("data.{number}")), offset: 0, length: 0, defect }
        };
        missing.iter().enumerate().take(NAMED_MISSING_FILES + 1).map(damage).collect()
    }

    fn is_threaded(&self) -> bool {
        self.header.has_feature(feature::DIR_FORMAT)
    }

    fn from_file(path: &Path, mut file: File) -> Result<Self, Error> {
        let fail = |cause: io::Error| Error::new(path, cause);
        let opened = SystemTime::now();
        let metadata = file.metadata().map_err(fail)?;
        let is_seekable = metadata.is_file() && file.stream_position().map_err(fail)? == 0;
        let mut whole = Stream::whole(path, file.try_clone().map_err(fail)?).map_err(fail)?;
        let mut stored = metadata.len();
        let mut codec = None;
        let mut defect = None;
        if !is_seekable || Codec::of(&whole.start().map_err(fail)?).is_some() {
            let copy = spool::spool(file).map_err(|cause| Error::new(path, cause))?;
            // Any read fails if the file has changed since it was opened, and so during the copy.
            whole.start().map_err(fail)?;
            whole = Stream::whole(path, copy.file).map_err(fail)?;
            stored = copy.stored;
            codec = copy.codec;
            defect = copy.defect;
        }
        let mut container = match Content::of(&whole.start().map_err(fail)?) {
            Ok(Content::Tar) => archive::open(&whole)?,
            known => known.and_then(|_| Self::read(&whole)).map_err(|cause| Error::new(path, cause))?,
        };
        let is_news = |defect: &Defect| !defect.is_cut() || !container.damage.iter().any(|known| known.defect.is_cut());
        if let Some(defect) = defect.filter(is_news) {
            let length = if is_seekable { metadata.len().saturating_sub(stored) } else { 0 };
            container.damage.push(Damage { path: path.to_owned(), offset: stored, length, defect });
        }
        let own_time = if is_seekable { metadata.modified().ok() } else { Some(SystemTime::now()) };
        container.modified = container.modified.or(own_time);
        if is_seekable {
            container.opened = opened;
        }
        container.wrappers.extend(codec.map(Codec::name));
        container.stored_bytes = stored;
        Ok(container)
    }

    /// Reads the descriptions in a file that starts with perf's magic.
    fn read(file: &Stream) -> Result<Self, Cause> {
        let start = file.start()?;
        let length = file.range.end;
        let endian = FileHeader::endian(&start).ok_or(Cause::Changed)?;
        let mut stream = Stream { range: FileHeader::PIPE_SIZE..length, ..file.clone() };
        let mut damage = Vec::new();
        let (layout, header, mut events, features) = if endian.u64(&start, 8) == Some(FileHeader::PIPE_SIZE) {
            let (events, features) = pipe::descriptions(&stream, endian)?;
            (Layout::Pipe, FileHeader::default(), events, features)
        } else {
            let header = FileHeader::parse(&start, endian).ok_or(Cause::Header("the file ends inside its header"))?;
            let (events, features) = descriptions(&header, &mut stream, endian, &mut damage)?;
            (Layout::File, header, events, features)
        };
        if features.has(feature::STAT) {
            return Err(Cause::NotARecording(
                "`perf stat record` made it, and it holds counts; use `perf stat report`",
            ));
        }
        if events.is_empty() {
            return Err(Cause::Header("it describes no events"));
        }
        name_events(&mut events, &features);
        branch_counters::spread_to_groups(&mut events, &features, !damage.is_empty());
        Ok(Self {
            path: file.path.clone(),
            layout,
            header,
            modified: None,
            opened: SystemTime::now(),
            directory_inode: None,
            decoder: Decoder::new(&events, endian),
            events,
            features,
            streams: vec![stream],
            buffers: Vec::new(),
            damage,
            wrappers: Vec::new(),
            enclosed: Vec::new(),
            stored_bytes: length,
        })
    }

    fn with_buffers(mut self, folder: &Path) -> Result<Self, Error> {
        // An archive that happens to be called `data` has brought its own.
        if self.layout == Layout::Directory {
            return Ok(self);
        }
        let fail = |cause: io::Error| Error::new(folder, cause);
        self.directory_inode = Some(fs::metadata(folder).map_err(fail)?.ino());
        for entry in fs::read_dir(folder).map_err(fail)? {
            let name = entry.map_err(fail)?.file_name();
            if let Some(number) = buffer_number(&name)
                && folder.join(&name).is_file()
            {
                self.buffers.extend([number]);
            }
        }
        self.buffers.sort_unstable();
        for number in &self.buffers {
            let path = folder.join(format!("data.{number}"));
            let fail = |cause: io::Error| Error::new(&path, cause);
            let mut source = open_regular(&path).and_then(Source::new).map_err(fail)?;
            let length = source.metadata().len();
            self.modified = self.modified.max(source.metadata().modified().ok());
            self.stored_bytes = self.stored_bytes.saturating_add(length);
            if self.streams.len() >= HELD_FILES || length == 0 {
                source.close(&path);
            }
            self.streams.push(Stream::of(&path, source));
        }
        // If another directory has taken this one's place meanwhile, some of those files are its own.
        let main = folder.join("data");
        if self.wrappers.is_empty() && !self.streams[0].source.is_at(&main) {
            return Err(Error::new(&main, Cause::Changed));
        }
        self.path = folder.to_owned();
        self.layout = Layout::Directory;
        Ok(self)
    }
}

/// The N of `data.N`.
fn buffer_number(name: &OsStr) -> Option<u32> {
    let digits = name.to_str()?.strip_prefix("data.")?;
    digits.parse().ok().filter(|&number: &u32| number < limits::DATA_FILES && number.to_string() == digits)
}

/// Reads what survives of a seekable file's descriptions, and narrows `stream` to its records.
fn descriptions(
    header: &FileHeader,
    stream: &mut Stream,
    endian: Endian,
    damage: &mut Vec<Damage>,
) -> Result<(Vec<Event>, Features), Cause> {
    let length = stream.range.end;
    let mut end = header.data_offset.saturating_add(header.data_size);
    let mut report = |offset, length, defect| damage.push(Damage { path: stream.path.clone(), offset, length, defect });
    let mut features = Features::default();
    if header.data_size == 0 {
        // A finished recording without records has its sections there.
        match header.features(stream, endian)? {
            (found, true) if !found.sections.is_empty() => features = found,
            _ => {
                report(length, 0, Defect::Unfinished);
                end = length;
            }
        }
    } else if end > length {
        report(length, end - length, Defect::Cut);
        end = length;
    } else {
        let whole;
        (features, whole) = header.features(stream, endian)?;
        if !whole {
            report(end, 0, Defect::FeaturesLost);
            // It may be the size of the data that is wrong, and then records go on where the sections should start.
            if features.sections.values().all(Vec::is_empty) && are_records(stream, end, header, endian)? {
                end = length;
            }
        }
    }
    let events = header.events(stream, endian).or_else(|cause| {
        let copy = features.described_events().filter(|events| !events.is_empty() && !matches!(cause, Cause::Io(_)));
        copy.inspect(|_| report(0, 0, Defect::EventsLost)).ok_or(cause)
    })?;
    stream.range = header.data_offset.min(end)..end;
    Ok((events, features))
}

/// Whether a run of records starts soon after `offset`.
fn are_records(stream: &Stream, offset: u64, header: &FileHeader, endian: Endian) -> Result<bool, Cause> {
    let decoder = Decoder::new(&header.events(stream, endian)?, endian);
    let found = Scanner::new(stream, &decoder, &mut Vec::new(), true).find_start(offset, offset + (1 << 16))?;
    Ok(found.is_some())
}

/// Takes names from the event descriptions: by id where there are ids, else by position.
fn name_events(events: &mut [Event], features: &Features) {
    let described = features.described_events().unwrap_or_default();
    let by_id: foldhash::HashMap<_, _> =
        described.iter().filter_map(|event| Some((*event.ids.first()?, event))).collect();
    for (index, event) in events.iter_mut().enumerate().filter(|(_, event)| event.name.is_none()) {
        let twin = event.ids.first().and_then(|id| by_id.get(id).copied()).or(described.get(index));
        event.name = twin.and_then(|twin| twin.name.clone()).filter(|name| !name.is_empty());
    }
}
