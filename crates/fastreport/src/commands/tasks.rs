//! `fastreport report --tasks`.

use std::path::PathBuf;

use anyhow::anyhow;
use fastreport_analysis::tasks::TaskTree;
use fastreport_output::report::task_tree;
use fastreport_passes::schedule::View;
use fastreport_passes::session::Options;
use fastreport_profile::Trust;

use super::print_timings;
use crate::args::output::{Format, Target};
use crate::args::report::ReportArgs;
use crate::failure::{Failure, outlive_reader};
use crate::input;
use crate::terminal::{with_output, with_progress};
use crate::warnings::warn_of;

pub fn run(args: &ReportArgs, inputs: &[PathBuf], with_times: bool) -> Result<(), Failure> {
    if !matches!(args.output.targets(inputs)?[..], [Target { path: None, format: Format::Text }]) {
        return Err(Failure::Usage("--tasks prints text to standard output".into()));
    }
    let options = args.names.options()?;
    if options.view != View::Samples || !args.query()?.selection.is_everything() || args.select.time_text().is_some() {
        let message =
            "--tasks shows every task's whole life, and takes no filter or view; --tasks=times adds its times";
        return Err(Failure::Usage(message.into()));
    }
    let view = if with_times { View::Lives } else { View::Samples };
    let session = args.run.start(Options { view, itrace: None, ..options })?;
    let mut text = Vec::new();
    let mut trust = Trust::default();
    let mut samples = 0;
    for path in inputs {
        let recording = with_progress(&session.progress, args.quiet, || input::open(&session, path))?;
        if recording.saved().is_some() {
            return Err(
                anyhow!("{}: --tasks needs the recording; a saved profile keeps no forks", recording.name).into()
            );
        }
        text.extend(task_tree(&TaskTree::of(&recording)?, &session.catalog, with_times));
        trust.merge(&recording.trust);
        samples += recording.counts.samples();
    }
    warn_of(&trust, args.quiet);
    outlive_reader(with_output(!args.run.no_pager, |out| out.write_all(&text).map_err(Failure::output)))?;
    print_timings(&session, &args.run);
    args.checks.judge(&trust, samples)
}
