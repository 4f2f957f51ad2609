//! `fastreport report`.

use std::path::PathBuf;

use fastreport_engine::internal::{Error, Options, Recording, Session};
use fastreport_format::Container;
use fastreport_output::header;
use fastreport_profile::Trust;

use super::conclude;
use super::results::Results;
use crate::args::output::{Format, Target};
use crate::args::report::ReportArgs;
use crate::failure::{Failure, say};
use crate::terminal::{with_output, with_progress};
use crate::{destination, input};

pub fn run(mut args: ReportArgs) -> Result<(), Failure> {
    let inputs = args.take_inputs();
    let (request, targets, pager) = (args.request()?, args.output.targets(&inputs)?, !args.run.no_pager);
    args.style(true)?;
    if (args.header_only || args.stats) && !matches!(targets[..], [Target { path: None, format: Format::Text }]) {
        return Err(Failure::Usage("--header-only and --stats print text to standard output".into()));
    }
    args.checks.refuse_unread(args.header_only, args.stats)?;
    if args.header_only {
        return print_headers(&inputs, pager);
    }
    let session = args.run.start(Options { merge_by_name: inputs.len() > 1, ..args.names.options()? })?;
    let open = || inputs.iter().map(|path| input::open(&session, path)).collect::<Result<Vec<_>, _>>();
    if args.stats {
        return print_stats(&session, &args, &with_progress(&session.progress, args.quiet, open)?);
    }

    let formats: Vec<_> = targets.iter().map(|target| target.format).collect();
    let (recordings, report) = with_progress(&session.progress, args.quiet, || {
        let recordings = open()?;
        let report =
            Results::read(&recordings, request, &args.checks.widen(args.select.query(&recordings)?), &formats)?;
        Ok::<_, Failure>((recordings, report))
    })?;
    for Target { path, format } in targets {
        let (style, is_text) = (args.style(path.is_none())?, format == Format::Text);
        let written = destination::write(path.as_deref(), pager, |out| {
            let containers = recordings.iter().filter_map(Recording::container).filter(|_| args.header && is_text);
            containers.map(header::header).try_for_each(|header| out.write_all(&header))?;
            session.progress.phase("output", 0, || report.write(format, &style, out))
        });
        args.checks.outlive_reader(written)?;
        report.warning(format).inspect(|warning| say(&format!("warning: {warning}")));
    }
    if report.trust.samples == 0 && !args.quiet {
        recordings.iter().for_each(|recording| say(&format!("warning: {}: no samples to report", recording.name)));
    }
    conclude(&session, &args.run, &report.trust, args.quiet);
    let verdict = args.checks.judge(&report.trust, report.trust.samples);
    // The process is about to end, and freeing every row and symbol first would only delay that.
    std::mem::forget((report, recordings, session));
    verdict
}

pub fn print_headers(inputs: &[PathBuf], pager: bool) -> Result<(), Failure> {
    let headers = inputs.iter().map(|path| Ok(header::header(&Container::open(path)?)));
    let headers = headers.collect::<Result<Vec<_>, Error>>()?;
    with_output(pager, |out| out.write_all(&headers.concat()).map_err(Failure::output))
}

fn print_stats(session: &Session, args: &ReportArgs, recordings: &[Recording]) -> Result<(), Failure> {
    let (mut text, mut trust) = (Vec::new(), Trust::default());
    for recording in recordings {
        text.extend(header::stats(recording));
        trust.merge(&recording.trust);
    }
    with_output(!args.run.no_pager, |out| out.write_all(&text).map_err(Failure::output))?;
    conclude(session, &args.run, &trust, args.quiet);
    let samples = recordings.iter().flat_map(|recording| recording.counts.events.values()).map(|counts| counts.0).sum();
    args.checks.judge(&trust, samples)
}
