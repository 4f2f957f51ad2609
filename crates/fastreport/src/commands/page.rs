//! What the page of a report shows beyond the recorded stacks. Each part takes a further reading.

use fastreport_analysis::Query;
use fastreport_analysis::annotation::{HotFunction, SourceFiles, Syntax};
use fastreport_analysis::profile::Overview;
use fastreport_output::export::{HotCode, ReportPage};
use fastreport_passes::recording::Recording;
use fastreport_passes::schedule::View;
use fastreport_passes::session::Session;

use crate::failure::Failure;

/// Adds the waiting and the wall-clock view, if all recordings have switches. `reopen` opens them again.
pub fn add_waits(
    page: &mut ReportPage,
    recordings: &[Recording],
    query: &Query,
    reopen: impl Fn(&Session) -> Result<Vec<Recording>, Failure>,
) -> Result<(), Failure> {
    if query.selection.event.is_some() || !recordings.iter().all(Recording::has_unused_switches) {
        return Ok(());
    }
    for view in [View::OffCpu, View::Wall] {
        let waits = reopen(&recordings[0].session.with_view(view))?;
        page.overviews.push(Overview::read(&waits, query, Overview::MOST_PLACED)?);
    }
    Ok(())
}

/// Adds the lines and instructions of the hottest functions. Only with `sources` do the lines have their text.
pub fn add_code(
    page: &mut ReportPage,
    recordings: &[Recording],
    query: &Query,
    syntax: Syntax,
    sources: Option<&SourceFiles>,
) -> Result<(), Failure> {
    let [recording] = recordings else { return Ok(()) };
    // A sample that is charged to a caller has no instruction there.
    if recording.capabilities.addresses && query.selection.ignore_callees.is_none() {
        let functions = HotFunction::list(recording, query, &page.overviews[0].profile, syntax, sources)?;
        page.code = HotCode { functions, has_source: sources.is_some() };
    }
    Ok(())
}
