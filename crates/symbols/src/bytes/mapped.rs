//! A mapped file that others may overwrite while we read it.
//!
//! A mapping shows the new contents at once. So whoever has copied something out of it asks [`MappedFile::is_intact`]
//! afterwards, and drops the copy if it is not. That takes no system call:
//!
//! - `cp` and its like cut the file first. The kernel then discards even our private copy of its last page, and the
//!   mark that we wrote there.
//! - A writer that does not cut it starts with the headers and the build id, which we compare with a copy.
//!
//! An edit that gets past both moves the file's time, which [`MappedFile::verify`] looks at after a pass.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};

use memmap2::{Mmap, MmapMut, MmapOptions, UncheckedAdvice};

use super::sigbus::Guarded;
use super::version::FileVersion;

const HEAD_BYTES: usize = 1024;
const MARK: [u8; 8] = *b"\xf5intact\xf5";
/// A multiple of every page size.
const LARGEST_PAGE: u64 = 64 << 10;

pub(crate) struct MappedFile {
    whole: Guarded<Mmap>,
    /// Mapped apart, so that reading it does not make its neighbours resident too.
    head: Guarded<Mmap>,
    original_head: Box<[u8]>,
    marked_page: Guarded<MmapMut>,
    path: PathBuf,
    version: FileVersion,
    has_changed: AtomicBool,
}

impl MappedFile {
    /// `file` is longer than [`HEAD_BYTES`].
    pub(super) fn new(file: &File, path: &Path, version: FileVersion) -> io::Result<Self> {
        let length = usize::try_from(version.size()).map_err(io::Error::other)?;
        // SAFETY: `sysconf` has no preconditions.
        let page = u64::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).unwrap_or(LARGEST_PAGE);
        let last_page = (version.size() - 1) / page * page;
        // SAFETY: another process can change these bytes under a borrow, which no mapping can rule out. Every access
        // is bounds-checked, faults are caught, and what was read from a changed file is dropped.
        let (whole, head, marked_page) = unsafe {
            (
                MmapOptions::new().len(length).map(file)?,
                MmapOptions::new().len(HEAD_BYTES).map(file)?,
                MmapOptions::new().offset(last_page).len(MARK.len()).map_copy(file)?,
            )
        };
        let head = Guarded::new(head, libc::PROT_READ);
        let mut marked_page = Guarded::new(marked_page, libc::PROT_READ | libc::PROT_WRITE);
        marked_page.map.copy_from_slice(&MARK);
        Ok(Self {
            whole: Guarded::new(whole, libc::PROT_READ),
            original_head: head.map[..].into(),
            head,
            marked_page,
            path: path.to_owned(),
            version,
            has_changed: AtomicBool::new(false),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.whole.map
    }

    /// Whether all that was read so far was the original file's. Once false, it stays so.
    pub fn is_intact(&self) -> bool {
        // The caller's reads come first.
        fence(SeqCst);
        let is_intact = !self.has_changed.load(SeqCst)
            && self.marked_page.map[..] == MARK
            && self.head.map[..] == self.original_head[..]
            && !self.whole.has_faulted()
            && !self.marked_page.has_faulted();
        if !is_intact {
            self.has_changed.store(true, SeqCst);
        }
        is_intact
    }

    /// [`Self::is_intact`], after asking the file system too. A file that was removed or replaced is intact.
    pub fn verify(&self) -> bool {
        if FileVersion::at(&self.path).is_ok_and(|now| now.overwrites(&self.version)) {
            self.has_changed.store(true, SeqCst);
        }
        self.is_intact()
    }

    /// Gives back the resident pages. They return from the page cache if read.
    pub(super) fn release(&self) {
        // SAFETY: the mapping is shared and read-only, so this does not change what it holds.
        // A failure only leaves the pages resident.
        let _ = unsafe { self.whole.map.unchecked_advise(UncheckedAdvice::DontNeed) };
    }
}
