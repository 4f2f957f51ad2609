//! Opening a recording: a file, a pipe-mode stream or a directory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use crate::attr::Event;
use crate::decoder::Decoder;
use crate::error::{Cause, Damage, Defect, Error};
use crate::features::{Features, feature};
use crate::header::FileHeader;
use crate::stream::{Stream, read_fully};

mod pipe;

/// Files beyond this many are opened for each read.
const HELD_FILES: usize = 128;
/// Far more than any machine has CPUs; a higher number in a name is not a ring buffer's.
const MAX_BUFFERS: u32 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    File,
    Pipe,
    Directory,
}

/// A recording whose descriptions have been read, and whose records have not.
#[derive(Debug)]
pub struct Container {
    /// The file or the directory, for messages and for finding what lies beside it.
    pub path: PathBuf,
    pub layout: Layout,
    pub header: FileHeader,
    pub modified: Option<SystemTime>,
    pub events: Vec<Event>,
    pub features: Features,
    pub decoder: Decoder,
    /// The file with the header, then each `data.N` in order of N.
    pub streams: Vec<Stream>,
    /// The N of each `data.N`.
    buffers: Vec<u32>,
    pub damage: Vec<Damage>,
}

impl Container {
    /// Opens `path`; `-` is standard input. What cannot be read twice is first copied to an unlinked temporary file.
    pub fn open(path: &Path) -> Result<Self, Error> {
        if path.as_os_str() == "-" {
            let path = Path::new("standard input");
            return Self::from_file(path, spool(io::stdin().lock()).map_err(|cause| Error::new(path, cause))?);
        }
        let fail = |cause: io::Error| Error::new(path, cause);
        let kind = fs::metadata(path).map_err(fail)?.file_type();
        if kind.is_dir() {
            if !path.join("data").is_file() {
                return Err(Error::new(path, Cause::NotARecording("the directory has no file named `data`")));
            }
            return Self::open_main(&path.join("data"))?.with_buffers(path);
        }
        if kind.is_fifo() {
            let copy = spool(File::open(path).map_err(fail)?).map_err(|cause| Error::new(path, cause))?;
            return Self::from_file(path, copy);
        }
        if !kind.is_file() {
            return Err(Error::new(path, Cause::NotARecording("it is a device or a socket")));
        }
        let container = Self::open_main(path)?;
        // `DIR/data`, or a link to it, means the directory.
        let real = if path.is_symlink() { fs::canonicalize(path).map_err(fail)? } else { path.to_owned() };
        let parent = real.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        let threaded = container.header.has_feature(feature::DIR_FORMAT);
        if real.ends_with("data") && (threaded || parent.join("kcore_dir").is_dir()) {
            return container.with_buffers(parent);
        }
        Ok(container)
    }

    /// The `data.N` files that should exist and do not, given the highest buffer index that the records mention.
    pub fn missing_files(&self, highest: Option<u64>) -> Vec<Damage> {
        let threaded = self.header.has_feature(feature::DIR_FORMAT);
        let recorded = highest.filter(|&index| threaded && index < MAX_BUFFERS.into()).map(|index| index as u32);
        let Some(last) = recorded.max(self.buffers.last().copied()) else { return Vec::new() };
        let folder =
            if self.layout == Layout::Directory { &self.path } else { self.path.parent().unwrap_or(&self.path) };
        let missing = (0..=last).filter(|number| self.buffers.binary_search(number).is_err());
        let paths = missing.map(|number| folder.join(format!("data.{number}")));
        paths.map(|path| Damage { path, offset: 0, length: 0, defect: Defect::MissingFile }).collect()
    }

    fn open_main(path: &Path) -> Result<Self, Error> {
        Self::from_file(path, File::open(path).map_err(|cause| Error::new(path, cause))?)
    }

    fn from_file(path: &Path, file: File) -> Result<Self, Error> {
        Self::read(path, Arc::new(file)).map_err(|cause| Error::new(path, cause))
    }

    fn read(path: &Path, file: Arc<File>) -> Result<Self, Cause> {
        let metadata = file.metadata()?;
        let (length, mut start) = (metadata.len(), [0; 512]);
        let count = read_fully(&file, 0, &mut start)?;
        let start = &start[..count];
        let endian = FileHeader::endian(start).ok_or_else(|| Cause::NotARecording(describe(start)))?;
        let mut stream =
            Stream { path: path.to_owned(), range: FileHeader::PIPE_SIZE..length, file: Some(file.clone()) };
        let mut damage = Vec::new();
        let (layout, header, mut events, features) = if endian.u64(start, 8) == Some(FileHeader::PIPE_SIZE) {
            let (events, features) = pipe::descriptions(&stream, endian)?;
            (Layout::Pipe, FileHeader::default(), events, features)
        } else {
            let header = FileHeader::parse(start, endian).ok_or(Cause::Header("the file ends inside its header"))?;
            let events = header.events(&file, length, endian)?;
            let end = header.data_offset.saturating_add(header.data_size);
            stream.range = header.data_offset.min(length)..if header.data_size == 0 { length } else { end.min(length) };
            let mut report = |offset, length, defect| damage.push(Damage { path: path.into(), offset, length, defect });
            let mut features = Features::default();
            if header.data_size == 0 {
                report(length, 0, Defect::Unfinished);
            } else if end > length {
                report(length, end - length, Defect::Cut);
            } else {
                let whole;
                (features, whole) = header.features(&file, length, endian)?;
                if !whole {
                    report(end, 0, Defect::FeaturesLost);
                }
            }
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
        let (decoder, modified) = (Decoder::new(&events, endian), metadata.modified().ok());
        let (path, streams) = (path.to_owned(), vec![stream]);
        Ok(Self { path, layout, header, modified, events, features, decoder, streams, buffers: Vec::new(), damage })
    }

    fn with_buffers(mut self, folder: &Path) -> Result<Self, Error> {
        let fail = |cause: io::Error| Error::new(folder, cause);
        for entry in fs::read_dir(folder).map_err(fail)? {
            let name = entry.map_err(fail)?.file_name();
            let digits = name.to_str().and_then(|name| name.strip_prefix("data.")).unwrap_or_default();
            let number = digits.parse::<u32>().ok().filter(|&n| n < MAX_BUFFERS && n.to_string() == digits);
            self.buffers.extend(number.filter(|_| folder.join(&name).is_file()));
        }
        self.buffers.sort_unstable();
        for number in &self.buffers {
            let path = folder.join(format!("data.{number}"));
            let fail = |cause: io::Error| Error::new(&path, cause);
            let file = File::open(&path).map_err(fail)?;
            let metadata = file.metadata().map_err(fail)?;
            self.modified = self.modified.max(metadata.modified().ok());
            let file = (self.streams.len() < HELD_FILES && metadata.len() > 0).then(|| Arc::new(file));
            self.streams.push(Stream { path, range: 0..metadata.len(), file });
        }
        (self.path, self.layout) = (folder.to_owned(), Layout::Directory);
        Ok(self)
    }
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

/// Copies a stream to an unlinked file, refusing at once one that is no recording.
fn spool(mut input: impl Read) -> Result<File, Cause> {
    let mut start = Vec::new();
    input.by_ref().take(16).read_to_end(&mut start)?;
    FileHeader::endian(&start).ok_or_else(|| Cause::NotARecording(describe(&start)))?;
    let mut file = tempfile::tempfile()?;
    io::copy(&mut start.as_slice().chain(input), &mut file)?;
    Ok(file)
}

/// What a file that is no recording seems to be.
fn describe(start: &[u8]) -> &'static str {
    match start {
        [] => "it is empty",
        [0x7f, b'E', b'L', b'F', ..] => "it is an ELF file",
        _ if start.iter().all(|&byte| byte >= b' ' || byte.is_ascii_whitespace()) => {
            "it is text, perhaps the output of `perf script` or `perf report`; give the perf.data that it came from"
        }
        _ => "it does not start with PERFILE2",
    }
}
