//! `fastreport explain`.

use anyhow::anyhow;
use fastreport_analysis::explain::Explanation;
use fastreport_output::explain;
use fastreport_passes::open;

use super::print_timings;
use crate::args::trust::ExplainArgs;
use crate::failure::Failure;
use crate::terminal::{with_output, with_progress};
use crate::warnings::warn_of;

pub fn run(args: &ExplainArgs) -> Result<(), Failure> {
    let session = args.run.start(args.names.options()?)?;
    let question = args.question();
    let recording = with_progress(&session.progress, false, || open::recording(&session, &args.input.path()))?;
    if question.times.is_some() && !recording.machine.has_times() {
        return Err(anyhow!("{}: the recording has no times; leave out --time", recording.name).into());
    }
    let explanation = with_progress(&session.progress, false, || Explanation::new(&recording, question))?;
    // What was lost may be the very record that the answer lacks.
    warn_of(&recording.trust, false);
    print_timings(&session, &args.run);
    let unknown = || {
        anyhow!(
            "{}: nothing is known of a task {}; `fastreport report -s pid` lists them",
            recording.name,
            question.tid
        )
    };
    let text = explain::text(&explanation.ok_or_else(unknown)?, &session.catalog);
    with_output(!args.run.no_pager, |out| out.write_all(&text).map_err(Failure::output))
}
