//! Opening an input, which is a recording or a saved profile.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Context;
use fastreport_engine::internal::{Recording, Session};
use fastreport_profile::Profile;

use crate::failure::Failure;

pub fn open(session: &Session, path: &Path) -> Result<Recording, Failure> {
    if !is_saved(path) {
        return Ok(session.open(path)?);
    }
    let profile = session.progress.phase("load", 0, || load(path))?;
    Ok(Recording::replay(session, path.display().to_string(), profile))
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
