//! An output under a temporary name beside its own. An error or a signal that ends the run removes it.

use std::fs::{self, File, Permissions};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

const PREFIX: &str = ".fastreport-";

/// `None` until signals are being watched.
static DRAFTS: Mutex<Option<Vec<PathBuf>>> = Mutex::new(None);

pub struct Draft {
    path: PathBuf,
    destination: PathBuf,
}

impl Draft {
    pub fn file(destination: &Path, permissions: Permissions) -> io::Result<(Self, File)> {
        Self::new(destination, |parent| {
            let made = tempfile::Builder::new().prefix(PREFIX).permissions(permissions).tempfile_in(parent)?;
            made.keep().map_err(|failed| failed.error)
        })
    }

    pub fn directory(destination: &Path, permissions: Permissions) -> io::Result<Self> {
        let make = |parent: &Path| tempfile::Builder::new().prefix(PREFIX).permissions(permissions).tempdir_in(parent);
        Ok(Self::new(destination, |parent| Ok(((), make(parent)?.keep())))?.0)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives it its own name. What it holds must be on disk by now.
    pub fn publish(self) -> io::Result<()> {
        let _no_signal_meanwhile = drafts();
        fs::rename(&self.path, &self.destination)
    }

    fn new<T>(destination: &Path, make: impl FnOnce(&Path) -> io::Result<(T, PathBuf)>) -> io::Result<(Self, T)> {
        let mut drafts = drafts();
        if drafts.is_none() {
            watch_signals()?;
        }
        let drafts = drafts.get_or_insert_default();
        let (made, path) = make(destination.parent().unwrap_or(destination))?;
        drafts.push(path.clone());
        Ok((Self { path, destination: destination.to_owned() }, made))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let mut drafts = drafts();
        remove(&self.path);
        drafts.iter_mut().for_each(|drafts| drafts.retain(|path| *path != self.path));
    }
}

fn drafts() -> MutexGuard<'static, Option<Vec<PathBuf>>> {
    DRAFTS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn remove(path: &Path) {
    // Another thread may still be adding files to a directory.
    while fs::remove_file(path)
        .or_else(|_| fs::remove_dir_all(path))
        .is_err_and(|error| error.kind() == io::ErrorKind::DirectoryNotEmpty)
    {}
}

fn watch_signals() -> io::Result<()> {
    // Those that the caller has us ignore, as `nohup` does, stay ignored.
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let heeded =
        [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().filter(|signal| mask.unwrap_or(0) >> (signal - 1) & 1 == 0);
    let mut signals = Signals::new(heeded)?;
    let watch = move || {
        for signal in signals.forever() {
            let drafts = drafts();
            drafts.iter().flatten().for_each(|path| remove(path));
            _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    };
    std::thread::Builder::new().spawn(watch).map(drop)
}
