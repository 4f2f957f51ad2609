//! `fastreport batch`.

mod cluster;
mod job;
mod rotated;
mod settings;

use anyhow::anyhow;
use fastreport_batch::{Index, IndexedInput, Input, Out, Outcome, Slot, Status, find};
use fastreport_format::shown;
use fastreport_passes::session::Options;

use self::job::Job;
use self::settings::Settings;
use super::print_timings;
use crate::args::batch::BatchArgs;
use crate::failure::{Failure, say};
use crate::terminal::with_progress;

pub fn run(args: &BatchArgs) -> Result<(), Failure> {
    let settings = Settings::new(args)?;
    let session =
        args.run.start(Options { prefers_parallelism: settings.table.names_parallelism(), ..args.names.options()? })?;
    if let Some((work, part)) = args.step.step_work.as_deref().zip(args.step.step_part) {
        return cluster::step(&Job { args, settings, session, out: Out::join(&args.output, work) }, part);
    }

    let search = || session.progress.phase("find", 0, || inputs(args));
    let mut inputs = search()?;
    let mut waited = false;
    settings.check(args, &session, &inputs)?;
    let (out, _lock) = Out::lock(&args.output, || {
        waited = true;
        say(&format!("{}: waiting for another batch that writes there", shown(&args.output)));
    })?;
    if waited {
        inputs = search()?;
    }
    let job = Job { args, settings, session, out };
    let index = with_progress(&job.session.progress, args.quiet, || update(&job, &inputs))?;
    print_timings(&job.session, &args.run);
    conclude(args, &index)
}

/// Finding none is an error before anything is dropped: the folder may be mistyped, or not mounted.
fn inputs(args: &BatchArgs) -> Result<Vec<Input>, Failure> {
    let inputs = find(&args.folder, &args.output)?;
    if inputs.is_empty() { Err(no_recordings(args)) } else { Ok(inputs) }
}

fn no_recordings(args: &BatchArgs) -> Failure {
    anyhow!("{}: the folder holds no recordings", shown(&args.folder)).into()
}

/// Brings the output folder up to date.
fn update(job: &Job, inputs: &[Input]) -> Result<Index, Failure> {
    let Job { args, out, .. } = job;
    let slots: Vec<_> = inputs.iter().map(|input| job.slot(input)).collect();
    if args.redo {
        out.keep_only(&[])?;
    }
    let reused = out.keep_only(&slots)?;
    let survey = |complete| {
        let entry = |((input, slot), &reused)| {
            let lost = || Outcome::without_report(Status::Failed, "its report was removed during the run; run again");
            IndexedInput::of(
                input,
                slot,
                out.outcome(slot).or_else(|| bool::then(complete, lost)).unwrap_or_default(),
                reused,
            )
        };
        let inputs = inputs.iter().zip(&slots).zip(&reused).map(entry).collect();
        Index { folder: shown(&args.folder), complete, merged: None, inputs }
    };
    let merged_slot = |index: &Index| {
        let parts = slots.iter().zip(&index.inputs).filter(|(_, entry)| entry.outcome.status.has_report());
        Slot::merged(parts.map(|(slot, _)| slot), job.settings.merged_stamp())
    };
    let is_current = |index: &Index| {
        let is_new = |entry: &IndexedInput| entry.outcome.status.has_report() && !entry.reused;
        !index.inputs.iter().any(is_new) && out.outcome(&merged_slot(index)).is_some()
    };

    let before = survey(false);
    let is_pending = reused.contains(&false);
    let mut profile = None;
    if is_pending || !is_current(&before) {
        out.write_index(&before)?;
    }
    if args.redo {
        out.clear(&merged_slot(&before))?;
    }
    match &args.scheduler {
        Some(address) if is_pending || !is_current(&before) => {
            profile = Some(cluster::run(job, address, inputs, &reused)?);
        }
        _ => job.read(inputs)?,
    }

    let mut index = survey(true);
    let is_reused = is_current(&index);
    if !is_reused {
        out.clear(&merged_slot(&index))?;
        let profile = profile.map_or_else(|| job.merge(inputs, &[]), Ok)?;
        // A saved profile may have proved unreadable.
        index = survey(true);
        if !profile.recordings().is_empty() {
            job.write_merged(&merged_slot(&index), profile)?;
        }
    }
    let slot = merged_slot(&index);
    let parts = inputs.iter().zip(&index.inputs).filter(|(_, entry)| entry.outcome.status.has_report());
    let bytes = parts.fold(0, |sum, (input, _)| input.bytes.saturating_add(sum));
    index.merged =
        out.outcome(&slot).map(|outcome| IndexedInput::new("merged".into(), bytes, &slot, outcome, is_reused));
    out.write_index(&index)?;
    Ok(index)
}

/// Says what needs attention. The other warnings of each input are in the index.
fn conclude(args: &BatchArgs, index: &Index) -> Result<(), Failure> {
    for IndexedInput { path, outcome, reused, .. } in &index.inputs {
        let line = format!("{}: {path}: {}", outcome.status.name(), outcome.reason.as_deref().unwrap_or_default());
        match outcome.status {
            Status::Failed | Status::Rejected | Status::Damaged => say(&line),
            Status::Skipped if !args.quiet && !reused => say(&line),
            _ => {}
        }
    }
    let warnings = index.merged.iter().flat_map(|merged| &merged.outcome.warnings).filter(|_| !args.quiet);
    warnings.for_each(|warning| say(&format!("warning: merged report: {warning}")));

    let reused = index.inputs.iter().filter(|entry| entry.reused && entry.outcome.status.has_report()).count();
    let earlier = if reused > 0 { format!(" ({reused} from an earlier run)") } else { String::new() };
    let summary = format!("{}{earlier}; see {}", index.summary(), shown(&args.output.join("index.html")));
    if index.inputs.iter().any(|entry| matches!(entry.outcome.status, Status::Failed | Status::Rejected)) {
        return Err(anyhow!(summary).into());
    } else if index.merged.is_none() {
        return Err(no_recordings(args));
    } else if !args.quiet {
        say(&summary);
    }
    Ok(())
}
