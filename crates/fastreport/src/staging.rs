//! A hidden folder that holds an output until it is whole.
//!
//! An error or a signal that ends the run removes it. After `kill -9` its lock is free, which tells the next run that
//! writes beside it to remove it.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

const PREFIX: &str = ".fastreport-draft-";
const LOCK: &str = "lock";
const OUTPUT: &str = "output";

/// The folders of this run. `None` until signals are being watched.
static FOLDERS: Mutex<Option<Vec<PathBuf>>> = Mutex::new(None);

pub struct Staging {
    path: PathBuf,
    lock: Option<File>,
}

impl Staging {
    pub fn new(parent: &Path) -> io::Result<Self> {
        let mut folders = folders();
        if folders.is_none() {
            watch_signals()?;
        }
        let folders = folders.get_or_insert_default();
        let mut builder = tempfile::Builder::new();
        builder.prefix(PREFIX).permissions(Permissions::from_mode(0o700));
        // Until it is locked, another run may take the folder for an abandoned one.
        loop {
            let folder = builder.tempdir_in(parent)?;
            if let Some(lock) = claim(folder.path())? {
                let path = folder.keep();
                folders.push(path.clone());
                return Ok(Self { path, lock: Some(lock) });
            }
        }
    }

    /// Where the output is to be made.
    pub fn output(&self) -> PathBuf {
        self.path.join(OUTPUT)
    }

    pub fn publish(self, destination: &Path) -> io::Result<()> {
        let _no_signal_meanwhile = folders();
        fs::rename(self.output(), destination)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let mut folders = folders();
        // NFS cannot remove a folder while a file in it is open.
        drop(self.lock.take());
        remove(&self.path);
        folders.iter_mut().for_each(|folders| folders.retain(|path| *path != self.path));
    }
}

/// Locks a new folder. `None` means that another run is removing it.
fn claim(folder: &Path) -> io::Result<Option<File>> {
    let path = folder.join(LOCK);
    let lock = match File::create_new(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        created => created?,
    };
    // On a file system without locks, no other run gets this one either.
    let is_taken = matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
    Ok((!is_taken && path.exists()).then_some(lock))
}

/// Removes what killed runs have left in `parent`, as far as it may.
pub fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_staging = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes());
        if !is_staging || !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            continue;
        }
        let path = entry.path();
        if let Ok(lock) = File::options().read(true).write(true).open(path.join(LOCK))
            && lock.try_lock().is_ok()
        {
            remove(&path);
        }
        // An empty one has no lock, or had it open on NFS.
        _ = fs::remove_dir(&path);
    }
}

fn folders() -> MutexGuard<'static, Option<Vec<PathBuf>>> {
    FOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The lock goes last, so that a removal that is cut short is taken up again.
fn remove(folder: &Path) {
    let output = folder.join(OUTPUT);
    // Another thread may still be adding files to a directory.
    while fs::remove_file(&output)
        .or_else(|_| fs::remove_dir_all(&output))
        .is_err_and(|error| error.kind() == io::ErrorKind::DirectoryNotEmpty)
    {}
    _ = fs::remove_dir_all(folder);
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
            let folders = folders();
            folders.iter().flatten().for_each(|path| remove(path));
            _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    };
    std::thread::Builder::new().spawn(watch).map(drop)
}
