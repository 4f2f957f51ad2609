//! `fastreport script`.

use std::io::{self, Write};

use anyhow::anyhow;
use fastreport_analysis::Query;
use fastreport_output::header::header;
use fastreport_output::script::Script;
use fastreport_passes::model::Error;
use fastreport_passes::open;

use super::empty::Asked;
use super::print_timings;
use super::report::print_headers;
use crate::args::samples::SampleFormat;
use crate::args::script::ScriptArgs;
use crate::destination;
use crate::failure::Failure;
use crate::terminal::{is_interactive, with_progress};
use crate::warnings::{warn, warn_of};

pub fn run(args: &ScriptArgs) -> Result<(), Failure> {
    let input = args.input();
    let format = args.output.format(&input)?;
    if format != SampleFormat::Text {
        return super::samples::run(args, &input, format);
    }
    let settings = args.settings()?;
    let pager = !args.run.no_pager;
    let is_on_terminal = args.output.path().is_none() && is_interactive();
    let query = args.query()?;
    args.checks.refuse_unread(args.header_only, false)?;
    if args.header_only {
        return print_headers(&[input], args.show_info, pager);
    }
    if args.dump_raw_trace {
        return super::lists::dump(&[input], &args.run, &args.checks);
    }
    let session = args.run.start(args.options()?)?;
    let recording = with_progress(&session.progress, args.quiet, || open::recording(&session, &input))?;
    let query = args.select.fit(&query, std::slice::from_ref(&recording))?;
    let script = Script::new(&recording, &settings).map_err(|cause| anyhow!("{}: {cause}", recording.name))?;
    warn_of(&recording.trust, args.quiet);

    // What is off with names and stacks is known only once every sample has been resolved.
    let survey = || {
        let query = Query { judge_stacks: query.judge_stacks || !settings.hide_stacks, ..query.clone() };
        with_progress(&session.progress, args.quiet, || query.trust(&recording))
    };
    // Decoding all of a hardware trace can take minutes, which a look at its start should not.
    let is_survey_quick = recording.events.iter().all(|event| event.synthesized.is_none());
    let mut surveyed = None;
    if is_on_terminal && is_survey_quick {
        warn_of(surveyed.insert(survey()?), args.quiet);
    }

    let mut has_entries = false;
    let written = destination::stream(args.output.path(), pager, |out| {
        if args.header
            && let Some(container) = recording.container()
        {
            out.write_all(&header(container, args.show_info)).map_err(Error::Output)?;
        }
        let mut out = Noting { out, is_used: &mut has_entries };
        // On a terminal the text itself shows the progress.
        with_progress(&session.progress, args.quiet || is_on_terminal, || script.write(&query, &mut out))
    });
    let is_empty = written.is_ok() && !has_entries;
    let trust = match (written, surveyed) {
        (Err(Failure::ClosedPipe), Some(trust)) => trust,
        (Err(Failure::ClosedPipe), None) if is_survey_quick || args.checks.are_given() => survey()?,
        (written, _) => written?,
    };
    warn_of(&trust, args.quiet);
    if is_empty && !args.quiet {
        warn(&format!("{}: {}", recording.name, Asked::of_samples(&query).warning(std::slice::from_ref(&recording))?));
    }
    print_timings(&session, &args.run);
    // The process is about to end, and freeing every symbol first would only delay that.
    std::mem::forget((recording, session));
    args.checks.judge(&trust, trust.samples)
}

/// Notes whether anything was written.
struct Noting<'a> {
    out: &'a mut (dyn Write + Send),
    is_used: &'a mut bool,
}

impl Write for Noting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        *self.is_used |= !bytes.is_empty();
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
