//! The runs of one side of a diff: finding them, and reading each into a profile.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use fastreport_analysis::profile::ProfileQuery;
use fastreport_batch::{Kind, Status, find_all, is_one_recording, read_index};
use fastreport_format::shown;
use fastreport_passes::session::Session;
use fastreport_profile::Profile;

use crate::args::diff::DiffArgs;
use crate::args::output::Format;
use crate::commands::empty::Asked;
use crate::failure::Failure;
use crate::input;
use crate::warnings::warn;

pub struct Input {
    pub path: PathBuf,
    /// An archive or a Parquet file in a folder of runs may be of other things, as a `perf archive` bundle is.
    may_be_other: bool,
}

/// The lists are in step.
#[derive(Default)]
pub struct Side {
    pub names: Vec<String>,
    pub profiles: Vec<Profile>,
    /// Which filters left a profile empty.
    pub why_empty: Vec<Option<String>>,
}

/// Replaces each folder that is not itself a recording by the runs that it holds.
pub fn find(paths: &[PathBuf], quiet: bool) -> Result<Vec<Input>, Failure> {
    let mut inputs = Vec::new();
    for path in paths {
        if !path.is_dir() || path.join("data").is_file() || is_one_recording(path) {
            inputs.push(Input { path: path.clone(), may_be_other: false });
        } else {
            inputs.extend(in_folder(path, quiet)?);
        }
    }
    Ok(inputs)
}

fn in_folder(folder: &Path, quiet: bool) -> Result<Vec<Input>, Failure> {
    let found = find_all(folder)?;
    // A batch may have been told to write among its own inputs, which are then the more recent.
    if found.iter().all(|input| input.kind != Kind::Recording)
        && let Some(reports) = of_batch(folder)?
    {
        return Ok(reports);
    }
    let mut inputs = Vec::new();
    for input in found {
        let path = folder.join(&input.path);
        match input.kind {
            Kind::Recording | Kind::Unsure => inputs.push(Input { path, may_be_other: input.kind == Kind::Unsure }),
            Kind::Unreadable(cause) => return Err(anyhow!("{}: {cause}", shown(&path)).into()),
            Kind::Skipped(_) if quiet => {}
            Kind::Skipped(reason) => warn(&format!("{}: not counted as a run: {reason}", shown(&path))),
        }
    }
    if inputs.is_empty() { Err(no_runs(folder)) } else { Ok(inputs) }
}

/// The saved profile of each input of a batch, if `folder` is the output of one.
fn of_batch(folder: &Path) -> Result<Option<Vec<Input>>, Failure> {
    let Some(index) = read_index(folder)? else { return Ok(None) };
    if !index.complete {
        return Err(anyhow!("{}: the batch is still running or was interrupted; let it finish", shown(folder)).into());
    }
    if let Some(failed) = index.inputs.iter().find(|entry| entry.outcome.status == Status::Failed) {
        let cause = failed.outcome.reason.as_deref().unwrap_or_default();
        let remedy = "mend or remove it, and run the batch again";
        return Err(anyhow!("{}: the run {} has no report ({cause}); {remedy}", shown(folder), failed.path).into());
    }
    let reports = index.inputs.iter().filter_map(|entry| entry.report.as_ref());
    let profile = |report| folder.join(report).join(Format::Parquet.report_name());
    let inputs = Vec::from_iter(reports.map(|report| Input { path: profile(report), may_be_other: false }));
    if inputs.is_empty() { Err(no_runs(folder)) } else { Ok(Some(inputs)) }
}

fn no_runs(folder: &Path) -> Failure {
    anyhow!("{}: the folder holds no runs", shown(folder)).into()
}

/// Only one recording is open at a time.
pub fn read(session: &Session, inputs: &[Input], wanted: ProfileQuery<'_>, args: &DiffArgs) -> Result<Side, Failure> {
    let mut side = Side::default();
    for Input { path, may_be_other } in inputs {
        let recording = match input::open(session, path) {
            Err(failure) if *may_be_other && input::is_something_else(&failure, path) => continue,
            opened => [opened?],
        };
        if recording[0].saved().is_some_and(|saved| !saved.tells_runs_apart()) {
            let cause = "a batch's merged profile has only the sum of its runs, not the cost of each";
            let remedy = "give the batch's output folder, or run it with --keep recording";
            return Err(anyhow!("{}: {cause}; {remedy}", shown(path)).into());
        }
        let query = args.select.fit(wanted.query, &recording)?;
        let profile = ProfileQuery { query: &query, ..wanted }.read(&recording)?;
        side.why_empty.push(if profile.rows().is_empty() {
            Asked::of_samples(&query).why_empty(&recording)?
        } else {
            None
        });
        side.names.push(shown(path));
        side.profiles.push(profile);
    }
    match inputs.first().and_then(|input| input.path.parent()) {
        Some(folder) if side.profiles.is_empty() => Err(no_runs(folder)),
        _ => Ok(side),
    }
}
