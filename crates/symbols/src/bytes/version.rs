//! Opening files, and telling whether they have changed.

use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use flate2::CrcReader;

/// One version of one file, by whatever path it is reached.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FileVersion {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
    /// `cp -p` can leave all else as it was. A new link or name moves it too.
    changed: (i64, i64),
}

impl FileVersion {
    /// Fails for anything but a regular file.
    pub fn at(path: &Path) -> io::Result<Self> {
        Self::from_metadata(&fs::metadata(path)?)
    }

    pub fn of(file: &File) -> io::Result<Self> {
        Self::from_metadata(&file.metadata()?)
    }

    fn from_metadata(status: &Metadata) -> io::Result<Self> {
        if !status.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        Ok(Self {
            device: status.dev(),
            inode: status.ino(),
            size: status.len(),
            modified: (status.mtime(), status.mtime_nsec()),
            changed: (status.ctime(), status.ctime_nsec()),
        })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        self.device == other.device && self.inode == other.inode
    }

    /// Whether this is the same file as `earlier`, written to since.
    pub fn overwrites(&self, earlier: &Self) -> bool {
        self.is_same_file(earlier) && (self.size != earlier.size || self.modified != earlier.modified)
    }
}

/// Opens a regular file. Opening a FIFO can block, and opening a device can act on it.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    FileVersion::at(path)?;
    let file = open_seen(path)?;
    FileVersion::of(&file)?;
    Ok(file)
}

/// Opens what has just been seen to be a regular file. Something else may have taken its place since.
pub(super) fn open_seen(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

pub(crate) fn changed() -> io::Error {
    io::Error::other("changed while it was being read")
}

/// Reads a file from its start with `parse`. The file may grow meanwhile, as a JIT's log does. Any other change is an
/// error, as `parse` may have seen parts of two files.
pub(crate) fn read_through<T>(
    path: &Path,
    parse: impl FnOnce(&mut BufReader<CrcReader<&File>>) -> io::Result<T>,
) -> io::Result<T> {
    let mut file = &open(path)?;
    let before = FileVersion::of(file)?;
    let mut input = BufReader::with_capacity(1 << 16, CrcReader::new(file));
    let parsed = parse(&mut input);
    if FileVersion::of(file)? != before {
        let length = file.stream_position()?;
        file.rewind()?;
        let mut again = CrcReader::new(file.take(length));
        let length_now = io::copy(&mut again, &mut io::sink())?;
        if length < before.size || length_now != length || again.crc().sum() != input.get_ref().crc().sum() {
            return Err(changed());
        }
    }
    parsed
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_may_grow_while_it_is_read_but_not_be_rewritten() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("list");
        let read_during = |change: &dyn Fn()| {
            fs::write(&path, vec![b'a'; 1 << 18]).unwrap();
            read_through(&path, |input| {
                input.read_exact(&mut [0])?;
                change();
                io::copy(input, &mut io::sink())
            })
        };
        let append = || File::options().append(true).open(&path).unwrap().write_all(b"b").unwrap();
        assert_eq!(read_during(&append).unwrap(), 1 << 18);
        for size in [0, 1 << 17, 1 << 19] {
            let error = read_during(&|| fs::write(&path, vec![b'b'; size]).unwrap()).unwrap_err();
            assert_eq!(error.to_string(), "changed while it was being read");
        }
    }
}
