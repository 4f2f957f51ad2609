//! The commands and flags that list what a recording holds: `evlist`, `buildid-list`, `-T`, `-D` and `--mmaps`.

use std::io::Write;
use std::path::PathBuf;

use fastreport_analysis::task_maps::TaskMaps;
use fastreport_analysis::tasks::TaskTree;
use fastreport_analysis::{build_ids, thread_counts};
use fastreport_output::report::write_task_maps;
use fastreport_output::{events, records};
use fastreport_passes::model::Error;
use fastreport_passes::open;
use fastreport_passes::recording::Recording;
use fastreport_passes::session::Options;
use fastreport_profile::Trust;

use super::print_timings;
use crate::args::common::RunArgs;
use crate::args::lists::{BuildIdListArgs, EvlistArgs};
use crate::args::trust::CheckArgs;
use crate::failure::{Failure, outlive_reader};
use crate::terminal::{with_output, with_progress};
use crate::warnings::warn_of;

fn print(text: &[u8]) -> Result<(), Failure> {
    with_output(false, |out| out.write_all(text).map_err(Failure::output))
}

pub fn version() -> Result<(), Failure> {
    print(crate::args::definition().render_version().as_bytes())
}

pub fn evlist(args: &EvlistArgs) -> Result<(), Failure> {
    let container = super::report::open_container(&args.input.path())?;
    print(&events::list(&container, args.style()))
}

pub fn buildid_list(args: &BuildIdListArgs) -> Result<(), Failure> {
    let path = args.input.path();
    let session = args.run.start(Options { itrace: None, ..args.names.options()? })?;
    let objects = with_progress(&session.progress, false, || {
        let recording = open::recording(&session, &path)?;
        let objects = if args.with_hits { build_ids::with_hits(&recording)? } else { build_ids::listed(&recording)? };
        Ok::<_, Error>((objects, recording.trust))
    });
    let (objects, trust) = objects?;
    warn_of(&trust, true);
    print_timings(&session, &args.run);
    print(&events::build_ids(&objects))
}

/// The text of `report --threads`.
pub fn thread_counts(recordings: &[Recording]) -> Result<Vec<u8>, Failure> {
    let table = |recording: &Recording| {
        recording.while_open(|open| Ok(events::thread_counts(&thread_counts::of(open)?, &open.events)))
    };
    Ok(recordings.iter().map(table).collect::<Result<Vec<_>, Error>>()?.concat())
}

/// `-D`.
pub fn dump(inputs: &[PathBuf], run: &RunArgs, checks: &CheckArgs) -> Result<(), Failure> {
    print_each(inputs, run, checks, records::dump)
}

/// `report --mmaps`.
pub fn task_maps(inputs: &[PathBuf], run: &RunArgs, checks: &CheckArgs) -> Result<(), Failure> {
    print_each(inputs, run, checks, |recording, out| {
        let tree = TaskTree::of(recording)?;
        write_task_maps(&tree, &TaskMaps::of(recording)?, &recording.machine.catalog, out).map_err(Error::Output)
    })
}

/// For a list that needs pass one, and no sample resolved.
fn print_each(
    inputs: &[PathBuf],
    run: &RunArgs,
    checks: &CheckArgs,
    print: impl Fn(&Recording, &mut dyn Write) -> Result<(), Error>,
) -> Result<(), Failure> {
    let session = run.start(Options { itrace: None, ..Options::default() })?;
    let open = || inputs.iter().map(|path| open::recording(&session, path)).collect::<Result<Vec<_>, _>>();
    let recordings = with_progress(&session.progress, false, open)?;
    let mut trust = Trust::default();
    recordings.iter().for_each(|recording| trust.merge(&recording.trust));
    warn_of(&trust, true);
    outlive_reader(with_output(!run.no_pager, |out| {
        Ok(recordings.iter().try_for_each(|recording| print(recording, out))?)
    }))?;
    print_timings(&session, run);
    checks.judge(&trust, recordings.iter().map(|recording| recording.counts.samples()).sum())
}
