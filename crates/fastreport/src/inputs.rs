//! Opening any number of inputs, in bounded memory and with a bounded number of descriptors.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fastreport_passes::model::Error;
use fastreport_passes::pass1::Inheritance;
use fastreport_passes::recording::{Footprint, Recording};
use fastreport_passes::session::Session;
use fastreport_profile::Profile;

use crate::failure::Failure;
use crate::input;

/// What the inputs after the first may hold together. Those that do not fit are opened again for each pass.
const BUDGET: Footprint = Footprint { bytes: 6 << 20, descriptors: 256 };

/// Opens inputs that are to be merged. Runs are often all called `perf.data` before they are saved, and would become
/// one, so those of a saved profile that shares a name with another input are named after their file too.
/// Copies of one profile are one run, and stay so.
pub fn open_all(session: &Session, paths: &[PathBuf]) -> Result<Vec<Recording>, Failure> {
    let mut recordings = Vec::new();
    let mut holders = BTreeMap::<_, Vec<_>>::new();
    let mut left = BUDGET;
    for (path, inheritance) in paths.iter().zip(Inheritance::of_each(session, paths)) {
        let mut recording = input::open_after(session, path, &inheritance)?;
        let content = recording.saved().map(Profile::digest);
        for run in runs(&recording) {
            holders.entry(run).or_default().push((path, content));
        }
        let own = recording.footprint();
        if own.bytes <= left.bytes && own.descriptors <= left.descriptors {
            left.bytes -= own.bytes;
            left.descriptors -= own.descriptors;
        } else if !recordings.is_empty() && can_be_read_again(path) {
            close(&mut recording, path, move |session, path| input::open_after(session, path, &inheritance));
        }
        recordings.push(recording);
    }
    let clashing = holders.into_values().filter(|holders| holders.iter().any(|holder| holder.1 != holders[0].1));
    let clashing = BTreeSet::from_iter(clashing.flatten().map(|(path, _)| path));
    for (recording, path) in recordings.iter_mut().zip(paths) {
        if !clashing.contains(path) || !input::is_saved(path) {
            continue;
        }
        if recording.saved().is_some() {
            *recording = input::open_qualified(session, path)?;
        } else {
            close(recording, path, input::open_qualified);
        }
    }
    Ok(recordings)
}

/// The host and the name of each run in an input.
fn runs(recording: &Recording) -> Vec<(String, String)> {
    match recording.saved() {
        Some(saved) => saved.recordings().keys().map(|run| (run.host.clone(), run.name.clone())).collect(),
        None => vec![(recording.host.clone(), recording.name.clone())],
    }
}

fn close(
    recording: &mut Recording,
    path: &Path,
    open: impl Fn(&Session, &Path) -> Result<Recording, Failure> + Send + Sync + 'static,
) {
    let session = recording.session.clone();
    let path = path.to_owned();
    recording.close(move || open(&session, &path).map_err(|failure| Error::Reopening(failure.to_string())));
}

pub fn can_be_read_again(path: &Path) -> bool {
    path.as_os_str() != "-" && (path.is_file() || path.is_dir())
}
