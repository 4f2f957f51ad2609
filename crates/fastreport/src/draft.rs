//! An output that is not yet whole. However the run ends, it does not stay.
//!
//! A file is written without a name (`O_TMPFILE`), so even `kill -9` leaves nothing. A directory, or a file on a file
//! system such as NFS, needs a [`Staging`] folder.

use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, OFlags, linkat};

use crate::staging::{self, Staging};

/// Only through its entry here can an ordinary user give a name to a file that has none.
const DESCRIPTORS: &str = "/proc/self/fd";

pub struct FileDraft {
    file: File,
    /// `None` if the file has no name.
    staging: Option<Staging>,
    destination: PathBuf,
}

impl FileDraft {
    pub fn new(destination: &Path, permissions: Permissions) -> io::Result<Self> {
        let folder = folder_of(destination);
        staging::remove_abandoned(folder);
        let mut options = File::options();
        options.read(true).write(true).mode(permissions.mode());
        let destination = destination.to_owned();
        if Path::new(DESCRIPTORS).is_dir()
            && let Ok(file) = options.clone().custom_flags(OFlags::TMPFILE.bits().cast_signed()).open(folder)
        {
            return Ok(Self { file, staging: None, destination });
        }
        let staging = Staging::new(folder)?;
        let file = options.create_new(true).open(staging.output())?;
        Ok(Self { file, staging: Some(staging), destination })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Gives it its name. What it holds must be on disk by now.
    pub fn publish(self) -> io::Result<()> {
        if let Some(staging) = self.staging {
            return staging.publish(&self.destination);
        }
        let descriptor = format!("{DESCRIPTORS}/{}", self.file.as_raw_fd());
        let link = |name: &Path| linkat(CWD, &descriptor, CWD, name, AtFlags::SYMLINK_FOLLOW).map_err(io::Error::from);
        match link(&self.destination) {
            // Only renaming replaces a file in one step.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let staging = Staging::new(folder_of(&self.destination))?;
                link(&staging.output())?;
                staging.publish(&self.destination)
            }
            linked => linked,
        }
    }
}

pub struct DirectoryDraft {
    staging: Staging,
    destination: PathBuf,
}

impl DirectoryDraft {
    pub fn new(destination: &Path, permissions: Permissions) -> io::Result<Self> {
        let folder = folder_of(destination);
        staging::remove_abandoned(folder);
        let staging = Staging::new(folder)?;
        DirBuilder::new().mode(permissions.mode()).create(staging.output())?;
        Ok(Self { staging, destination: destination.to_owned() })
    }

    pub fn path(&self) -> PathBuf {
        self.staging.output()
    }

    /// Gives it its name. What it holds must be on disk by now.
    pub fn publish(self) -> io::Result<()> {
        self.staging.publish(&self.destination)
    }
}

fn folder_of(destination: &Path) -> &Path {
    destination.parent().unwrap_or(destination)
}
