//! `fastreport archive`.

mod all;
mod compress;

use std::fs::Permissions;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use fastreport_analysis::archive::find_all_files;
use fastreport_format::shown;
use fastreport_passes::open;
use fastreport_passes::pass1::Inheritance;
use fastreport_passes::recording::Recording;
use fastreport_passes::session::Session;
use fastreport_profile::Trust;
use fastreport_symbols::Archive;

use super::print_timings;
use crate::args::archive::{ArchiveArgs, Target};
use crate::draft::FileDraft;
use crate::failure::{Failure, say};
use crate::terminal::with_progress;
use crate::warnings::warn_of;
use crate::{destination, input};

pub fn run(args: &ArchiveArgs) -> Result<(), Failure> {
    let inputs = args.inputs();
    let target = args.target(&inputs)?;
    if let Some(saved) = inputs.iter().find(|path| input::is_saved(path)) {
        return Err(anyhow!("{}: a saved profile has its names already, and needs no bundle", shown(saved)).into());
    }
    if let Target::Bundle { path, .. } = &target {
        destination::check([path.as_path()].into_iter(), &inputs)?;
    }
    let session = args.run.start(args.names.options()?)?;
    let gathered = with_progress(&session.progress, args.quiet, || gather(&session, &inputs))?;
    // What has no name now will have none from the bundle. How stacks were recorded is not its concern.
    let trust = Trust { cut_stacks: [].into(), missing_frame_pointers: [].into(), ..gathered.trust };
    warn_of(&trust, args.quiet);

    let symbols = &gathered.symbols;
    let container = if args.all { gathered.last.as_ref().and_then(Recording::container) } else { None };
    let write = || match &target {
        Target::Store(folder) => symbols.write_store(folder),
        Target::Bundle { path, codec } => write_file(path, |out| match container {
            Some(container) => all::write(container, symbols, *codec, out),
            None => compress::through(*codec, out, |out| symbols.write_tar(out)),
        }),
    };
    let (Target::Store(output) | Target::Bundle { path: output, .. }) = &target;
    with_progress(&session.progress, args.quiet, || session.progress.phase("output", 0, write))
        .with_context(|| shown(output))?;
    print_timings(&session, &args.run);
    if !args.quiet {
        let count = symbols.file_count();
        let files = if count == 1 { "file" } else { "files" };
        let recording = if args.all { "the recording and " } else { "" };
        say(&format!("put {recording}{count} {files} with names into {}", shown(output)));
    }
    Ok(())
}

#[derive(Default)]
struct Gathered {
    symbols: Archive,
    trust: Trust,
    /// Only one recording is open at a time.
    last: Option<Recording>,
}

fn gather(session: &Session, inputs: &[PathBuf]) -> Result<Gathered, Failure> {
    let mut gathered = Gathered::default();
    for (path, inheritance) in inputs.iter().zip(Inheritance::of_each(session, inputs)) {
        gathered.last = None;
        let mut own = session.with_new_catalog();
        own.progress = session.progress.clone();
        let recording = open::rotated(&own, path, &inheritance)?;
        gathered.trust.merge(&find_all_files(&recording)?);
        gathered.symbols.add(own.store()).map_err(anyhow::Error::new)?;
        gathered.last = Some(recording);
    }
    Ok(gathered)
}

/// A bundle can hold stacks and kernel addresses, so only its owner may read it, as with a recording.
fn write_file(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let draft = FileDraft::new(&destination::resolve(path)?, Permissions::from_mode(0o600))?;
    let mut out = BufWriter::with_capacity(256 << 10, draft.file());
    fill(&mut out)?;
    out.flush()?;
    drop(out);
    draft.file().sync_data()?;
    draft.publish()
}
