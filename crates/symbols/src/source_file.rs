//! Finding a source file, and checking that it is the one that was compiled.

use std::io::{self, Read};
use std::iter;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use fastreport_units::ObjectAddr;

use crate::bytes::{self, as_path};
use crate::missing::{Missing, Reason};
use crate::object::Object;

const LARGEST_FILE: u64 = 256 << 20;
const SUPPLY_SOURCE: &str = "supply the source that was compiled with --prefix, --symfs or --debuginfod";

/// Where source files are now, in objdump's terms.
#[derive(Clone, Debug)]
pub struct SourcePrefix {
    pub folder: PathBuf,
    /// How many leading folders of a compiled path it replaces.
    pub strip: usize,
}

#[derive(Clone, Debug, Default)]
pub struct SourceSearch {
    pub prefix: Option<SourcePrefix>,
    pub symfs: Option<PathBuf>,
}

pub struct SourceText {
    pub text: Vec<u8>,
    /// Why it may not be what was compiled, if no checksum can tell.
    pub doubt: Option<Missing>,
}

impl SourceSearch {
    /// Reads the file at `path`, which the code at `address` of `object` was compiled from.
    pub fn read(&self, path: &[u8], object: Option<&Object>, address: ObjectAddr) -> Result<SourceText, Missing> {
        let checksum = object.and_then(|object| object.source_checksum(address, path));
        let compiled = as_path(path);
        let moved = self.prefix.iter().map(|prefix| under(&prefix.folder, compiled, prefix.strip));
        let rooted = self.symfs.iter().map(|root| under(root, compiled, 0));
        let mut failure: Option<Missing> = None;
        let local = moved.chain(rooted).chain([compiled.to_owned()]).map(|place| (place, false));
        let fetched = iter::once_with(|| Some((download(object?, path)?, true))).flatten();
        for (place, is_fetched) in local.chain(fetched) {
            let missing = match read(&place) {
                Err(error) => Missing::from_io(&place, &error, SUPPLY_SOURCE),
                Ok(text) if checksum.is_some_and(|checksum| md5::compute(&text).0 != checksum) => {
                    let cause = "does not match the checksum in the debug information";
                    Missing::new(Reason::Mismatch, &place, cause, SUPPLY_SOURCE)
                }
                Ok(text) => {
                    let is_unproven = checksum.is_none() && !is_fetched;
                    let doubt = if is_unproven { object.and_then(|object| edited_since(object, &place)) } else { None };
                    return Ok(SourceText { text, doubt });
                }
            };
            failure = Some(match failure {
                Some(earlier) => earlier.or(missing),
                None => missing,
            });
        }
        Err(failure.unwrap_or_else(|| Missing::new(Reason::NoFile, compiled, "no such file", SUPPLY_SOURCE)))
    }
}

/// `path` without its first `strip` folders, below `folder`.
fn under(folder: &Path, path: &Path, strip: usize) -> PathBuf {
    let parts: Vec<_> =
        path.components().filter(|part| !matches!(part, Component::RootDir | Component::CurDir)).collect();
    let mut place = folder.to_owned();
    place.extend(&parts[strip.min(parts.len().saturating_sub(1))..]);
    place
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let file = bytes::open(path)?;
    let size = file.metadata()?.len();
    if size > LARGEST_FILE {
        return Err(io::Error::other("is too large to be source"));
    }
    let mut text = Vec::new();
    file.take(size).read_to_end(&mut text)?;
    Ok(text)
}

#[cfg(feature = "debuginfod")]
fn download(object: &Object, path: &[u8]) -> Option<PathBuf> {
    object.context().download_source(object.build_id()?, path)
}

#[cfg(not(feature = "debuginfod"))]
fn download(_: &Object, _: &[u8]) -> Option<PathBuf> {
    None
}

fn edited_since(object: &Object, source: &Path) -> Option<Missing> {
    let modified = |path: &Path| -> Option<SystemTime> { path.metadata().ok()?.modified().ok() };
    let built = modified(&object.files().ok()?.binary.as_ref()?.path)?;
    let cause = "is newer than the binary, so its lines may have moved";
    (modified(source)? > built).then(|| Missing::new(Reason::Mismatch, source, cause, SUPPLY_SOURCE))
}
