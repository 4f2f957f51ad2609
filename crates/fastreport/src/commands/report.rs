//! `fastreport report`.

use std::path::{Path, PathBuf};

use fastreport_analysis::annotation::SourceFiles;
use fastreport_format::{Container, shown};
use fastreport_output::header;
use fastreport_passes::model::Error;
use fastreport_passes::recording::Recording;
use fastreport_passes::schedule::View;
use fastreport_passes::session::{Options, ReadAhead, Session};
use fastreport_profile::{Damage, Trust};

use super::empty::Asked;
use super::results::Results;
use super::{browse, page, print_timings};
use crate::args::output::{Format, Target};
use crate::args::report::ReportArgs;
use crate::failure::{Failure, outlive_reader, say};
use crate::perf_config::Defaults;
use crate::terminal::{with_output, with_progress};
use crate::warnings::{warn, warn_of};
use crate::{destination, inputs};

pub fn run(mut args: ReportArgs) -> Result<(), Failure> {
    let inputs = args.take_inputs();
    let targets = args.output.targets(&inputs)?;
    let prints_text = matches!(targets[..], [Target { path: None, format: Format::Text }]);
    if !args.header_only && !args.stats {
        let mut defaults = Defaults::new(prints_text);
        args.take_defaults(&mut defaults);
        if !args.quiet {
            defaults.note_what_was_left_aside();
        }
    }
    let table = args.table()?;
    let query = args.query()?;
    let pager = !args.run.no_pager;
    args.style(true)?;
    if (args.header_only || args.stats) && !prints_text {
        return Err(Failure::Usage("--header-only and --stats print text to standard output".into()));
    }
    if args.threads && targets.iter().all(|target| target.format != Format::Text) {
        return Err(Failure::Usage("--threads applies only to text output".into()));
    }
    if args.html_source && targets.iter().all(|target| target.format != Format::Html) {
        return Err(Failure::Usage("--html-source applies only to html output; add -o report.html".into()));
    }
    args.checks.refuse_unread(args.header_only, args.stats)?;
    if args.header_only {
        return print_headers(&inputs, args.show_info, pager);
    }
    if args.mmaps {
        return super::lists::task_maps(&inputs, &args.run, &args.checks);
    }
    if args.dump_raw_trace {
        return super::lists::dump(&inputs, &args.run, &args.checks);
    }
    if let Some(detail) = &args.tasks {
        return super::tasks::run(&args, &inputs, detail == "times");
    }
    let is_browsing = args.wants_browser()?;
    let mut options = Options { prefers_parallelism: table.names_parallelism(), ..args.names.options()? };
    options.symbols.group_stripped |= is_browsing;
    // The counts of records are those of the recorded events.
    let view = if args.stats { View::Samples } else { options.view };
    let formats: Vec<_> = targets.iter().map(|target| target.format).collect();
    let read_ahead = if args.stats { ReadAhead::Nothing } else { Results::read_ahead(&table, &query, &formats) };
    let session = args.run.start(Options { merge_by_name: inputs.len() > 1, view, read_ahead, ..options })?;
    let open = || inputs::open_all(&session, &inputs);
    if args.stats {
        return print_stats(&session, &args, &with_progress(&session.progress, args.quiet, open)?);
    }
    if is_browsing {
        args.code.take_defaults(&mut Defaults::new(true));
        let recordings = with_progress(&session.progress, args.quiet, open)?;
        let query = args.select.fit(&query, &recordings)?;
        let start = browse::Start { query, table, function: None, style: args.code.style(true) };
        let trust = browse::run(recordings, start, &args.code)?;
        print_timings(&session, &args.run);
        return trust.map_or(Ok(()), |trust| args.checks.judge(&trust, trust.samples));
    }

    let (recordings, query, report) = with_progress(&session.progress, args.quiet, || {
        let recordings = open()?;
        let query = args.select.fit(&query, &recordings)?;
        let mut report = Results::read(&recordings, &table, &query, &formats)?;
        if let Some(page) = &mut report.page {
            let sources = args.html_source.then(|| SourceFiles::new(&session.options.symbols, args.code.prefix()));
            page::add_code(page, &recordings, args.code.syntax(), sources.as_ref());
            if inputs.iter().all(|input| inputs::can_be_read_again(input)) {
                page::add_waits(page, &recordings, &query, |session| inputs::open_all(session, &inputs))?;
            }
        }
        Ok::<_, Failure>((recordings, query, report))
    })?;
    warn_of(&report.trust, args.quiet);
    formats.iter().filter_map(|&format| report.warning(format)).for_each(|warning| warn(&warning));
    if !args.quiet && recordings.iter().any(Recording::has_unused_switches) {
        say("note: this recording has context switches, so --off-cpu, --wall and --latency can show where it waited");
    }
    let asked = Asked::new(&table, &query);
    if !args.quiet && asked.left_nothing(&report) {
        let warning = with_progress(&session.progress, false, || asked.warning(&recordings))?;
        let names = Vec::from_iter(recordings.iter().map(|recording| recording.name.as_str()));
        warn(&format!("{}: {warning}", names.join(", ")));
    }
    let thread_counts = if args.threads { super::lists::thread_counts(&recordings)? } else { Vec::new() };
    let headers = if args.header { headers_of(&recordings, args.show_info)? } else { Vec::new() };
    for Target { path, format } in targets {
        let style = args.style(path.is_none())?;
        let is_text = format == Format::Text;
        let written = destination::write(path.as_deref(), pager, |out| {
            if is_text {
                out.write_all(&headers)?;
            }
            session.progress.phase("output", 0, || report.write(format, &style, out))?;
            if is_text { out.write_all(&thread_counts) } else { Ok(()) }
        });
        outlive_reader(written)?;
    }
    print_timings(&session, &args.run);
    let verdict = args.checks.judge(&report.trust, report.trust.samples);
    // The process is about to end, and freeing every row and symbol first would only delay that.
    std::mem::forget((report, recordings, session));
    verdict
}

fn headers_of(recordings: &[Recording], with_topology: bool) -> Result<Vec<u8>, Error> {
    let mut text = Vec::new();
    for recording in recordings {
        text.extend(recording.while_open(|open| {
            Ok::<_, Error>(
                open.container().map(|container| header::header(container, with_topology)).unwrap_or_default(),
            )
        })?);
    }
    Ok(text)
}

/// Opens a recording as far as its header, and warns of any damage there.
pub fn open_container(path: &Path) -> Result<Container, Failure> {
    let container = Container::open(path).map_err(Error::from)?;
    let damage = container.damage.iter().map(|damage| Damage {
        file: shown(&damage.path),
        offset: damage.offset,
        bytes_lost: damage.length,
        cause: damage.defect.to_string(),
    });
    warn_of(&Trust { damage: damage.collect(), ..Trust::default() }, true);
    Ok(container)
}

pub fn print_headers(inputs: &[PathBuf], with_topology: bool, pager: bool) -> Result<(), Failure> {
    let mut text = Vec::new();
    for path in inputs {
        text.extend(header::header(&open_container(path)?, with_topology));
    }
    with_output(pager, |out| out.write_all(&text).map_err(Failure::output))
}

fn print_stats(session: &Session, args: &ReportArgs, recordings: &[Recording]) -> Result<(), Failure> {
    let mut text = Vec::new();
    let mut trust = Trust::default();
    for recording in recordings {
        text.extend(header::stats(recording));
        trust.merge(&recording.trust);
    }
    warn_of(&trust, args.quiet);
    outlive_reader(with_output(!args.run.no_pager, |out| out.write_all(&text).map_err(Failure::output)))?;
    print_timings(session, &args.run);
    let samples = recordings.iter().map(|recording| recording.counts.samples()).sum();
    args.checks.judge(&trust, samples)
}
