//! Writing an [`Archive`] as a tar file, or into a folder that many recordings share.

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tar::{EntryType, Header};

use super::{Archive, Build, SYMBOL_LIST};
use crate::bytes::Slice;
use crate::find::build_id_link;
use crate::index;

/// Resident pages are given back after each part of this size.
const RELEASE_EVERY: usize = 8 << 20;

impl Archive {
    pub fn write_tar(&self, out: impl Write) -> io::Result<()> {
        let mut tar = tar::Builder::new(out);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let header = |kind, size: usize, path: &Path| {
            let mut header = Header::new_gnu();
            header.set_entry_type(kind);
            header.set_size(size as u64);
            header.set_mode(mode_of(path));
            header.set_mtime(now);
            header.set_uid(0);
            header.set_gid(0);
            header
        };
        let in_builds = self.builds.iter().flat_map(|(id, build)| {
            build.files.iter().map(move |(name, bytes)| (build.path_of(id, name), bytes.clone()))
        });
        for (path, bytes) in self.index_files().chain(self.member_files()).chain(in_builds) {
            tar.append_data(&mut header(EntryType::Regular, bytes.len(), &path), &path, Contents::new(&bytes))?;
        }
        for (id, build) in &self.builds {
            let link = PathBuf::from(build_id_link(id));
            tar.append_link(&mut header(EntryType::Symlink, 0, &link), &link, build.link_target())?;
        }
        tar.finish()
    }

    /// Files appear whole or not at all, and an index after all that it lists, so several may write at once.
    pub fn write_store(&self, store: &Path) -> io::Result<()> {
        for (id, build) in &self.builds {
            let link = store.join(build_id_link(id));
            if !link.exists() {
                fs::create_dir_all(store.join(&build.folder))?;
                fs::create_dir_all(link.parent().unwrap_or(store))?;
                // Its folder may have been pruned.
                _ = fs::remove_file(&link);
                symlink(build.link_target(), &link).or_else(|error| if link.exists() { Ok(()) } else { Err(error) })?;
            }
            // Old versions of perf link to the binary itself.
            if link.is_dir() {
                for (name, bytes) in &build.files {
                    let path = if *name == "symbols" { store.join(build.path_of(id, name)) } else { link.join(name) };
                    put_unless_there(&path, bytes)?;
                }
            }
        }
        self.member_files().try_for_each(|(path, bytes)| put_unless_there(&store.join(path), &bytes))?;
        self.index_files().try_for_each(|(path, bytes)| put(&store.join(path), &bytes))
    }

    fn index_files(&self) -> impl Iterator<Item = (PathBuf, Slice)> {
        self.indexes
            .iter()
            .map(|(&recording, index)| (index::index_name(recording).into(), index.to_text().into_bytes().into()))
    }

    fn member_files(&self) -> impl Iterator<Item = (PathBuf, Slice)> {
        self.members.iter().map(|(name, bytes)| (name.into(), bytes.clone()))
    }
}

impl Build {
    fn link_target(&self) -> PathBuf {
        Path::new("../..").join(&self.folder)
    }

    /// perf's folder has room for one debug file. A second goes where a `.build-id` tree would have it.
    fn path_of(&self, id: &str, name: &str) -> PathBuf {
        if name == "symbols" { format!("{}.debug", build_id_link(id)).into() } else { self.folder.join(name) }
    }
}

/// The kernel's addresses are for privileged eyes.
fn mode_of(path: &Path) -> u32 {
    if path.ends_with(SYMBOL_LIST) { 0o600 } else { 0o644 }
}

/// Of two files of one build, the larger has had less stripped from it.
fn put_unless_there(path: &Path, bytes: &Slice) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|there| there.len() >= bytes.len() as u64) { Ok(()) } else { put(path, bytes) }
}

/// Never writes into a file that is there: perf's cache holds hard links to installed programs.
fn put(path: &Path, bytes: &Slice) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::Builder::new().permissions(Permissions::from_mode(mode_of(path))).tempfile_in(folder)?;
    io::copy(&mut Contents::new(bytes), &mut draft)?;
    draft.as_file().sync_data()?;
    draft.persist(path).map(drop).map_err(|failed| failed.error)
}

/// Reads a file's bytes, and fails at their end if it was overwritten meanwhile.
struct Contents<'a> {
    bytes: &'a Slice,
    position: usize,
}

impl<'a> Contents<'a> {
    fn new(bytes: &'a Slice) -> Self {
        Self { bytes, position: 0 }
    }
}

impl Read for Contents<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&self.bytes[self.position..]).read(buffer)?;
        if count == 0 || self.position / RELEASE_EVERY != (self.position + count) / RELEASE_EVERY {
            self.bytes.release();
        }
        self.position += count;
        match self.bytes.mapped_file() {
            Some(file) if count == 0 && !file.verify() => {
                Err(io::Error::other(format!("{} changed while it was being copied", file.path().display())))
            }
            _ => Ok(count),
        }
    }
}
