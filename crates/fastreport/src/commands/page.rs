//! What the page of a report shows beyond the recorded stacks.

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
pub fn add_code(page: &mut ReportPage, recordings: &[Recording], syntax: Syntax, sources: Option<&SourceFiles>) {
    let recorded = &mut page.overviews[0];
    if let ([recording], Some(addresses)) = (recordings, recorded.addresses.take()) {
        let functions = HotFunction::list(recording, &recorded.profile, addresses, syntax, sources);
        page.code = HotCode { functions, has_source: sources.is_some() };
    }
}
