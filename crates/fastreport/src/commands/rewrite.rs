//! `fastreport rewrite`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use fastreport_passes::model::{Error, ItraceDefaults};
use fastreport_passes::open;
use fastreport_passes::recording::Recording;
use fastreport_passes::session::Options;
use fastreport_profile::Trust;
use fastreport_rewrite::{Rewritten, Target, rewrite};

use super::print_timings;
use crate::args::rewrite::RewriteArgs;
use crate::draft::{DirectoryDraft, FileDraft};
use crate::failure::{Failure, say};
use crate::terminal::with_progress;
use crate::warnings::warn_of;
use crate::{destination, input};

pub fn run(args: &RewriteArgs) -> Result<(), Failure> {
    let input = args.input();
    let shown = args.output.display();
    let output = check(args, &input)?;
    if input::is_saved(&input) {
        return Err(anyhow!("{}: a saved profile has no records to rewrite", input.display()).into());
    }
    let options = Options { itrace_defaults: ItraceDefaults::Rewrite, ..args.options()? };
    if options.itrace.is_some_and(|itrace| itrace.adds_to_samples()) {
        return Err(Failure::Usage("recorded samples are copied as they are; leave G and L out of --itrace".into()));
    }
    let session = args.run.start(options)?;
    let Rewritten { samples, keeps_trace, trust } = with_progress(&session.progress, args.quiet, || {
        let recording = open::recording(&session, &input)?;
        write(&recording, args, &output).map_err(|error| match error {
            Error::Output(cause) => Failure::from(anyhow::Error::new(cause).context(shown.to_string())),
            error => error.into(),
        })
    })?;
    // Samples without names are no fault of the copy, which may well be read where the binaries are.
    let Trust { damage, notes, trace_losses, .. } = trust;
    warn_of(&Trust { damage, notes, trace_losses, ..Trust::default() }, args.quiet);
    print_timings(&session, &args.run);
    if !args.quiet {
        let trace = if keeps_trace { ", and the hardware trace as it was (--itrace decodes it)" } else { "" };
        say(&format!("wrote {samples} samples to {shown}{trace}"));
    }
    Ok(())
}

/// Refuses an output that cannot be made, or that would change the input. Returns its path with all links followed.
fn check(args: &RewriteArgs, input: &Path) -> Result<PathBuf, Failure> {
    let shown = args.output.display();
    if args.output.as_os_str() == "-" || destination::is_stream(&args.output) {
        return Err(Failure::Usage(format!(
            "{shown}: a recording cannot be written to a pipe or a device; name a file"
        )));
    }
    let output = destination::resolve(&args.output).with_context(|| shown.to_string())?;
    // `DIR/data` means the directory too.
    let real = fs::canonicalize(input).ok();
    let is_main = |path: &&PathBuf| path.ends_with("data") && path.with_file_name("data.0").exists();
    let directory = real.iter().find(is_main).and_then(|main| main.parent()).or(real.as_deref());
    let inputs: Vec<_> = [input].into_iter().chain(directory).map(Path::to_owned).collect();
    if args.split && output.exists() && !fs::read_dir(&output).is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(anyhow!("{shown}: already exists; --split makes a new directory").into());
    }
    if !(args.split && output.exists()) {
        // Only a directory may be named with a slash at its end.
        let name = if args.split { args.output.components().as_path() } else { &args.output };
        destination::check([name].into_iter(), &inputs)?;
    }
    Ok(output)
}

/// Recordings can hold stacks and kernel addresses, so only their owner may read them, as with perf.
fn write(recording: &Recording, args: &RewriteArgs, output: &Path) -> Result<Rewritten, Error> {
    if args.split {
        let draft = DirectoryDraft::new(output, Permissions::from_mode(0o700)).map_err(Error::Output)?;
        let rewritten = rewrite(recording, Target::Split(&draft.path(), args.compress))?;
        draft.publish().map(|()| rewritten).map_err(Error::Output)
    } else {
        let draft = FileDraft::new(output, Permissions::from_mode(0o600)).map_err(Error::Output)?;
        let rewritten = rewrite(recording, Target::File(draft.file(), output))?;
        draft.publish().map(|()| rewritten).map_err(Error::Output)
    }
}
