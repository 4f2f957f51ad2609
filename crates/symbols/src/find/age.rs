//! What a file's times tell, for files that have nothing better to be known by.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::Context;
use crate::host::{self, HOST};
use crate::missing::Missing;

/// How long after its last sample a recording may have been finished, and still count as never moved.
const LONGEST_FINISH: Duration = Duration::from_secs(60);
/// How long after that perf may link a file into its cache, and how far its clock may run ahead of the uptime.
const SLACK: Duration = Duration::from_secs(2);

fn change_time(status: &Metadata) -> Option<SystemTime> {
    let since_epoch = Duration::new(status.ctime().try_into().ok()?, status.ctime_nsec().try_into().ok()?);
    SystemTime::UNIX_EPOCH.checked_add(since_epoch)
}

impl Context {
    /// Whether this machine's file at `path` is known to have been there while the recording was made. A process that
    /// mapped another inode under that path then saw other files than we do.
    pub(super) fn was_there_during_recording(&self, path: &Path) -> bool {
        let judge = || {
            let origin = &self.origin;
            let finished = origin.recorded_until?.checked_add(SLACK)?;
            // Samples count time from the boot. If that agrees with the file's time, the boot is this one.
            let last_sample = host::boot_time()?.checked_add(Duration::from_nanos(origin.last_sample?.0))?;
            let is_of_this_boot = finished.duration_since(last_sample).ok()? < LONGEST_FINISH;
            let status = fs::metadata(path).ok()?;
            let made = status.created().or_else(|_| status.modified()).ok()?;
            Some(is_of_this_boot && made <= last_sample && change_time(&status)? <= finished)
        };
        self.origin.hostname.is_some() && HOST.made(&self.origin) && judge() == Some(true)
    }

    /// Fails if `path` has changed since the recording was opened. Call it after reading the file. Files are opened
    /// when a sample first needs them, and one that was put in place meanwhile is not the one that the user gave us.
    pub(super) fn check_age(&self, path: &Path) -> Result<(), Missing> {
        if self.is_new(path) || self.is_in_new_directory(path) { Err(Missing::changed(path)) } else { Ok(()) }
    }

    fn is_new(&self, path: &Path) -> bool {
        let Some(opened) = self.origin.opened else { return false };
        // These are our own copies.
        if self.origin.enclosed.iter().any(|(_, copy)| copy == path) {
            return false;
        }
        let Ok(status) = fs::metadata(path) else { return false };
        // The change time sees through `cp -p` and `mv`, but the build-id cache's links move it too.
        let changed = if status.nlink() == 1 { change_time(&status) } else { status.modified().ok() };
        // The files of /proc have no size, and are as old as the first look at them.
        status.len() > 0 && changed.is_some_and(|time| opened < time && time <= SystemTime::now())
    }

    fn is_in_new_directory(&self, path: &Path) -> bool {
        let Some((directory, inode)) = self.origin.recording.as_ref().zip(self.origin.directory_inode) else {
            return false;
        };
        path.starts_with(directory) && fs::metadata(directory).is_ok_and(|status| status.ino() != inode)
    }
}
