//! `fastreport script`.

use anyhow::anyhow;
use fastreport_engine::internal::{ItraceDefaults, Options};
use fastreport_output::header::header;
use fastreport_output::script::Script;

use super::conclude;
use super::report::print_headers;
use crate::args::script::ScriptArgs;
use crate::failure::Failure;
use crate::terminal::{is_interactive, with_output, with_progress};

pub fn run(args: &ScriptArgs) -> Result<(), Failure> {
    let (input, settings, pager) = (args.input(), args.settings()?, !args.run.no_pager);
    args.checks.refuse_unread(args.header_only, false)?;
    if args.header_only {
        return print_headers(&[input], pager);
    }
    let session = args.run.start(Options { itrace_defaults: ItraceDefaults::Script, ..args.names.options()? })?;
    let recording = with_progress(&session.progress, args.quiet, || session.open(&input))?;
    let query = args.checks.widen(args.select.query(std::slice::from_ref(&recording))?);
    let script = Script::new(&recording, &settings).map_err(|cause| anyhow!("{}: {cause}", recording.name))?;
    let trust = with_output(pager, |out| {
        if let Some(container) = recording.container().filter(|_| args.header) {
            out.write_all(&header(container)).map_err(Failure::output)?;
        }
        // On a terminal the text itself shows the progress.
        Ok(with_progress(&session.progress, args.quiet || is_interactive(), || script.write(&query, out))?)
    });
    let trust = match args.checks.outlive_reader(trust)? {
        Some(trust) => trust,
        None => recording.run(&query, || ())?.1,
    };
    conclude(&session, &args.run, &trust, args.quiet);
    // The process is about to end, and freeing every symbol first would only delay that.
    std::mem::forget((recording, session));
    args.checks.judge(&trust, trust.samples)
}
