//! The output folder, which is also the state of the batch.
//!
//! Invariant: a report's folder is made in a work folder and renamed into place with its receipt, so it is whole or
//! absent whenever a process dies. Only the holder of the [`Lock`] makes a work folder, and first takes away those of
//! earlier runs, so that a worker that outlived its run can no longer publish anything.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::receipt::Receipt;
use crate::{Error, Index, Input, Outcome, Stamp, Status, at};

/// Raised when the layout or the meaning of a receipt changes.
const VERSION: u32 = 1;

pub(crate) const STATE: &str = ".fastreport-batch";
const REPORTS: &str = "reports";
const MERGED: &str = "merged";
pub(crate) const FOLDERS: [&str; 3] = [STATE, REPORTS, MERGED];
const INDEXES: [&str; 2] = ["index.html", crate::index::JSON];
const WORK: &str = "work-";
const LONGEST_NAME: usize = 120;

/// The place of one report, and what it must have been made from to be current.
#[derive(Clone, Debug)]
pub struct Slot {
    /// Relative to the output folder. It needs no escaping in a URL.
    pub(crate) folder: String,
    made_from: Stamp,
}

impl Slot {
    pub fn of(input: &Input, settings: Stamp) -> Self {
        let path = input.path.as_bytes();
        let plain = |&byte: &u8| if byte.is_ascii_alphanumeric() || b"-.".contains(&byte) { byte.into() } else { '_' };
        let mut name: String = path[path.len().saturating_sub(LONGEST_NAME)..].iter().map(plain).collect();
        if name.as_bytes() != path {
            name = format!("{}~{}", name.trim_start_matches('.'), Stamp::of(path));
        }
        Self { folder: format!("{REPORTS}/{name}"), made_from: settings.and(input.stamp) }
    }

    pub fn merged<'a>(parts: impl IntoIterator<Item = &'a Self>, settings: Stamp) -> Self {
        Self { folder: MERGED.into(), made_from: parts.into_iter().fold(settings, |sum, part| sum.and(part.made_from)) }
    }
}

/// The right to change an output folder. Its work folder goes with it.
pub struct Lock {
    _work: TempDir,
    _file: File,
}

pub struct Out {
    root: PathBuf,
    work: PathBuf,
}

impl Out {
    /// Makes the folder if need be. If another run has it, calls `waiting` and waits.
    pub fn lock(root: &Path, waiting: impl FnOnce()) -> Result<(Self, Lock), Error> {
        let state = root.join(STATE);
        let mut taken = [REPORTS, MERGED].into_iter().chain(INDEXES).map(|name| root.join(name));
        if !state.is_dir()
            && let Some(taken) = taken.find(|path| path.symlink_metadata().is_ok())
        {
            return Err(Error::refusal(&taken, "would be replaced, but no batch made it; choose another -o"));
        }
        fs::create_dir_all(&state).map_err(at(root))?;
        let path = state.join("lock");
        let file = File::options().append(true).create(true).open(&path).map_err(at(&path))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                waiting();
                file.lock().map_err(at(&path))?;
            }
            locked => locked.map_err(|error| at(&path)(error.into()))?,
        }
        check_version(root, &state.join("version"))?;

        let abandoned = names_in(&state)?.into_iter().filter(|name| name.as_bytes().starts_with(WORK.as_bytes()));
        let work = temporary_folder(&state, WORK)?;
        let out = Self { root: root.to_owned(), work: state.join(work.path().file_name().unwrap_or_default()) };
        abandoned.into_iter().try_for_each(|name| out.remove(&state.join(name)))?;
        fs::create_dir_all(root.join(REPORTS)).map_err(at(root))?;
        Ok((out, Lock { _work: work, _file: file }))
    }

    /// For a process that works for the holder of the lock, which has this [`work`](Self::work) folder.
    pub fn join(root: &Path, work: &Path) -> Self {
        Self { root: root.to_owned(), work: work.to_owned() }
    }

    pub fn work(&self) -> &Path {
        &self.work
    }

    /// Opening a folder makes a network file system look again at what other machines have put there.
    pub fn refresh(&self) {
        _ = (fs::read_dir(self.root.join(REPORTS)), fs::read_dir(&self.work));
    }

    pub fn path(&self, slot: &Slot) -> PathBuf {
        self.root.join(&slot.folder)
    }

    /// What the slot holds, if that is current and whole.
    pub fn outcome(&self, slot: &Slot) -> Option<Outcome> {
        let receipt = Receipt::read(&self.path(slot))?;
        (receipt.made_from == slot.made_from.to_string()).then_some(receipt.outcome)
    }

    /// Removes all reports but the current ones of `slots`, and says for each slot whether it was kept. A failure is
    /// not kept, as its cause may have gone.
    pub fn keep_only(&self, slots: &[Slot]) -> Result<Vec<bool>, Error> {
        let is_done = |slot| self.outcome(slot).is_some_and(|outcome| outcome.status != Status::Failed);
        let kept: Vec<_> = slots.iter().map(is_done).collect();
        let paths: HashSet<_> = slots.iter().zip(&kept).filter(|pair| *pair.1).map(|pair| self.path(pair.0)).collect();
        let reports = self.root.join(REPORTS);
        let present = names_in(&reports)?.into_iter().map(|name| reports.join(name));
        present.filter(|path| !paths.contains(path)).try_for_each(|path| self.remove(&path))?;
        Ok(kept)
    }

    pub fn clear(&self, slot: &Slot) -> Result<(), Error> {
        self.remove(&self.path(slot))
    }

    pub fn stage(&self) -> Result<Staged, Error> {
        Ok(Staged { folder: temporary_folder(&self.work, "")?, files: Vec::new() })
    }

    /// Puts a report in its slot. If a twin of this process got there first, its report stands.
    pub fn publish(&self, slot: &Slot, staged: Staged, outcome: Outcome) -> Result<(), Error> {
        let Staged { mut folder, files } = staged;
        let path = self.path(slot);
        let outcome = Outcome { files: files.into_iter().collect(), ..outcome };
        Receipt { made_from: slot.made_from.to_string(), outcome }.write(folder.path()).map_err(at(&path))?;
        if fs::rename(&folder, &path).is_err() {
            if self.outcome(slot).is_some() {
                return Ok(());
            }
            self.remove(&path)?;
            fs::rename(&folder, &path).map_err(at(&path))?;
        }
        folder.disable_cleanup(true);
        Ok(())
    }

    pub fn write_index(&self, index: &Index) -> Result<(), Error> {
        let [html, json] = INDEXES;
        self.write_whole(&self.root.join(html), |out| index.write_html(out))?;
        self.write_whole(&self.root.join(json), |out| index.write_json(out))
    }

    /// Makes or replaces a file under the output folder in one step.
    pub fn write_whole(&self, path: &Path, print: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Error> {
        let mut staged = self.stage()?;
        staged.write("file", print).map_err(|error| at(path)(error.cause))?;
        fs::rename(staged.folder.path().join("file"), path).map_err(at(path))
    }

    /// The path is gone at once, even if deleting what it held is cut short.
    fn remove(&self, path: &Path) -> Result<(), Error> {
        let bin = temporary_folder(&self.work, "")?;
        match fs::rename(path, bin.path().join("removed")) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(at(path)(error)),
            _ => Ok(()),
        }
    }
}

/// The files of a report that is not yet published. Dropping it removes them.
pub struct Staged {
    folder: TempDir,
    files: Vec<(String, u64)>,
}

impl Staged {
    pub fn write(&mut self, name: &str, print: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Error> {
        self.try_write(name, print)?.map_err(at(&self.folder.path().join(name)))
    }

    /// The outer error is the file system's. The inner one is that of `print` itself, and the file is then left out.
    pub fn try_write(
        &mut self,
        name: &str,
        print: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<io::Result<()>, Error> {
        let path = self.folder.path().join(name);
        let file = Watched { file: File::create(&path).map_err(at(&path))?, size: 0, has_failed: false };
        let mut out = BufWriter::with_capacity(64 << 10, file);
        let printed = print(&mut out).and_then(|()| out.flush());
        let (Watched { size, has_failed, .. }, _) = out.into_parts();
        match printed {
            Ok(()) => self.files.push((name.to_owned(), size)),
            Err(error) if has_failed => return Err(at(&path)(error)),
            Err(_) => fs::remove_file(&path).map_err(at(&path))?,
        }
        Ok(printed)
    }
}

/// A file that remembers a failure to write, which the libraries above it may pass on in any form.
struct Watched {
    file: File,
    size: u64,
    has_failed: bool,
}

impl Write for Watched {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes).inspect_err(|_| self.has_failed = true)?;
        self.size += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Unlike the default, it may be read and written by whoever the umask allows: workers may be other users.
fn temporary_folder(parent: &Path, prefix: &str) -> Result<TempDir, Error> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(prefix).rand_bytes(12).permissions(Permissions::from_mode(0o777));
    builder.tempdir_in(parent).map_err(at(parent))
}

fn names_in(folder: &Path) -> Result<Vec<OsString>, Error> {
    fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect()).map_err(at(folder))
}

fn check_version(root: &Path, file: &Path) -> Result<(), Error> {
    match fs::read_to_string(file).ok().and_then(|text| text.trim().parse::<u32>().ok()) {
        Some(VERSION) => Ok(()),
        Some(other) => Err(Error::refusal(
            root,
            format!("its state has version {other}, but this fastreport reads version {VERSION}; choose another -o"),
        )),
        None => fs::write(file, format!("{VERSION}\n")).map_err(at(file)),
    }
}
