//! `fastreport script` with an output that is data.

use std::io::Write;
use std::path::Path;

use anyhow::anyhow;
use fastreport_analysis::samples::{ColumnError, SampleQuery, Streamed};
use fastreport_output::samples;
use fastreport_passes::model::{Error, ItraceDefaults};
use fastreport_passes::open;
use fastreport_passes::recording::Recording;
use fastreport_passes::session::Options;

use super::empty::Asked;
use super::print_timings;
use crate::args::samples::SampleFormat;
use crate::args::script::ScriptArgs;
use crate::destination;
use crate::failure::Failure;
use crate::terminal::{is_interactive, with_progress};
use crate::warnings::{warn, warn_of};

pub fn run(args: &ScriptArgs, input: &Path, format: SampleFormat) -> Result<(), Failure> {
    args.refuse_text_flags()?;
    let mut choice = args.output.columns(&args.fields)?;
    choice.removed.extend(args.hide_call_graph.then(|| "stack".to_owned()));
    let query = args.query()?;
    let session = args.run.start(Options { itrace_defaults: ItraceDefaults::Script, ..args.names.options()? })?;
    let recording = with_progress(&session.progress, args.quiet, || open::recording(&session, input))?;
    let query = args.select.fit(&query, std::slice::from_ref(&recording))?;
    let columns = choice.resolve(&recording.events).map_err(|error| match error {
        ColumnError::NotRecorded(_) => anyhow!("{}: {error}", recording.name).into(),
        _ => Failure::Usage(error.to_string()),
    })?;
    warn_of(&recording.trust, args.quiet);

    let is_on_terminal = args.output.path().is_none() && is_interactive();
    let written = destination::stream(args.output.path(), !args.run.no_pager, |out| {
        let wanted = SampleQuery { query: &query, columns: &columns };
        with_progress(&session.progress, args.quiet || is_on_terminal, || write(format, wanted, &recording, out))
    });
    let (trust, is_empty) = match written {
        Err(Failure::ClosedPipe) if args.checks.are_given() => (query.trust(&recording)?, false),
        written => written.map(|streamed| (streamed.trust, streamed.rows == 0))?,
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

fn write(
    format: SampleFormat,
    wanted: SampleQuery<'_>,
    recording: &Recording,
    out: &mut (dyn Write + Send),
) -> Result<Streamed, Error> {
    match format {
        SampleFormat::Jsonl => samples::write_json_lines(wanted, recording, out),
        SampleFormat::Csv => samples::write_csv(wanted, recording, out),
        #[cfg(feature = "parquet")]
        SampleFormat::Parquet => samples::write_parquet(wanted, recording, out),
        #[cfg(feature = "arrow")]
        SampleFormat::Arrow => samples::write_arrow_file(wanted, recording, out),
        #[cfg(feature = "arrow")]
        SampleFormat::Arrows => samples::write_arrow_stream(wanted, recording, out),
        _ => Err(Error::Output(std::io::ErrorKind::Unsupported.into())),
    }
}
