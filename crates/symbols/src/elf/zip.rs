//! The libraries in a zip archive. Android's loader, among others, maps them from there without unpacking them,
//! so a recording has the archive's path, and offsets in the archive.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastreport_units::{FileOffset, Span};
use rawzip::{CompressionMethod, ZipArchive};

use super::Elf;
use crate::bytes::{Slice, as_path};

/// Only what starts on a page can be mapped.
const SMALLEST_PAGE: u64 = 4096;
/// Between an archive's path and a library's, as Android writes them.
const SEPARATOR: &[u8] = b"!/";

pub(crate) struct ZippedLibrary {
    name: Vec<u8>,
    /// Its bytes in the archive.
    pub span: Span<FileOffset>,
    pub elf: Arc<Elf>,
}

impl ZippedLibrary {
    /// `app.apk!/lib/libname.so`
    pub fn path_in(&self, archive: &Path) -> PathBuf {
        OsStr::from_bytes(&[archive.as_os_str().as_bytes(), SEPARATOR, &self.name].concat()).into()
    }
}

/// The archive in a path such as [`ZippedLibrary::path_in`] gives.
pub(crate) fn archive_of(path: &Path) -> Option<&Path> {
    let bytes = path.as_os_str().as_bytes();
    Some(as_path(&bytes[..memchr::memmem::find(bytes, SEPARATOR)?]))
}

impl Elf {
    /// An archive is found and checked as any mapped file is. It has no sections or segments of its own.
    pub(super) fn parse_zip(bytes: &Slice) -> io::Result<Self> {
        let zipped = libraries(bytes)?;
        let none = || io::Error::other("a zip archive with no uncompressed library that starts on a page");
        let first = &zipped.first().ok_or_else(none)?.elf;
        let empty = Self::without_contents(bytes, first.is_64, first.endian, first.machine);
        Ok(Self { zipped, ..empty })
    }
}

/// The ELF files that can be mapped from an archive, in its order. None overlaps another.
fn libraries(bytes: &Slice) -> io::Result<Vec<ZippedLibrary>> {
    let archive = ZipArchive::from_slice(&bytes[..]).map_err(|_| io::Error::other("not an ELF file"))?;
    let mut stored = Vec::new();
    let mut entries = archive.entries();
    while let Some(entry) =
        entries.next_entry().map_err(|error| io::Error::other(format!("damaged zip archive ({error})")))?
    {
        if entry.compression_method() == CompressionMethod::STORE
            && let Ok(contents) = archive.get_entry(entry.wayfinder())
            && let (start, end) = contents.compressed_data_range()
            && start % SMALLEST_PAGE == 0
            && matches!(contents.data(), [0x7f, b'E', b'L', b'F', 1 | 2, ..])
        {
            stored
                .push((Span { start: FileOffset(start), end: FileOffset(end) }, entry.file_path().as_bytes().to_vec()));
        }
    }
    stored.sort_by_key(|(span, _)| span.start);
    stored.dedup_by(|(later, _), (kept, _)| later.start < kept.end);
    let parse = |(span, name): (Span<FileOffset>, Vec<u8>)| {
        let elf = Elf::parse(bytes.part(span.start.0, span.length())?).ok()?;
        Some(ZippedLibrary { name, span, elf: Arc::new(elf) })
    };
    Ok(stored.into_iter().filter_map(parse).collect())
}
