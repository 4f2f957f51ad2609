//! Opening an input, which is a recording or a saved profile.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Context;
use fastreport_format::Cause;
use fastreport_passes::model::Error;
use fastreport_passes::open;
use fastreport_passes::pass1::Inheritance;
use fastreport_passes::recording::Recording;
use fastreport_passes::session::Session;
use fastreport_profile::Profile;

use crate::failure::Failure;

pub fn open(session: &Session, path: &Path) -> Result<Recording, Failure> {
    open_after(session, path, &Inheritance::default())
}

/// Opens an input that may continue earlier files of a `perf record --switch-output` run.
pub fn open_after(session: &Session, path: &Path, inheritance: &Inheritance) -> Result<Recording, Failure> {
    if !is_saved(path) {
        return Ok(open::rotated(session, path, inheritance)?);
    }
    let profile = session.progress.phase_on_pool("load", || load(path))?;
    Ok(open::saved_profile(session, path.display().to_string(), profile))
}

/// Opens a saved profile with its runs named `FILE/NAME`.
pub fn open_qualified(session: &Session, path: &Path) -> Result<Recording, Failure> {
    let name = path.display().to_string();
    let mut profile = session.progress.phase_on_pool("load", || load(path))?;
    profile.qualify_recordings(&name);
    Ok(open::saved_profile(session, name, profile))
}

/// Whether `path` is a Parquet file. A pipe is not looked into, as that would consume its start.
pub fn is_saved(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == *b"PAR1"
}

pub fn load(path: &Path) -> anyhow::Result<Profile> {
    #[cfg(feature = "parquet")]
    let profile = std::fs::read(path).map_err(anyhow::Error::new).and_then(|bytes| Ok(Profile::load(bytes)?));
    #[cfg(not(feature = "parquet"))]
    let profile = Err(anyhow::anyhow!("saved profiles need a build with the cargo feature `parquet`"));
    profile.with_context(|| path.display().to_string())
}

/// Whether a file is a sound archive or Parquet file of other things, rather than a broken input.
pub fn is_something_else(failure: &Failure, path: &Path) -> bool {
    let Failure::Error(error) = failure else { return false };
    #[cfg(feature = "parquet")]
    if let Some(fastreport_profile::LoadError::NotAProfile) = error.downcast_ref() {
        return ends_like_parquet(path).unwrap_or(false);
    }
    let Some(Error::Recording(error)) = error.downcast_ref() else { return false };
    error.path == path && matches!(error.cause, Cause::NotARecording(_))
}

#[cfg(feature = "parquet")]
fn ends_like_parquet(path: &Path) -> std::io::Result<bool> {
    let file = File::open(path)?;
    let mut magic = [0; 4];
    std::os::unix::fs::FileExt::read_exact_at(&file, &mut magic, file.metadata()?.len().saturating_sub(4))?;
    Ok(magic == *b"PAR1")
}
