//! One module for each command, and what they all do at the end.

pub mod annotate;
pub mod archive;
pub mod batch;
mod browse;
pub mod diff;
mod empty;
pub mod explain;
pub mod generate;
pub mod info;
pub mod lists;
mod page;
pub mod report;
mod results;
pub mod rewrite;
mod samples;
pub mod script;
mod tasks;

use fastreport_passes::session::Session;

use crate::args::common::RunArgs;
use crate::failure::say;

fn print_timings(session: &Session, run: &RunArgs) {
    if !run.timings {
        return;
    }
    for phase in session.progress.finished() {
        let runs = if phase.runs > 1 { format!(" in {} runs", phase.runs) } else { String::new() };
        say(&format!(
            "{:10} {:8.3} s wall {:8.3} s CPU{runs}",
            phase.name,
            phase.wall.as_secs_f64(),
            phase.cpu.as_secs_f64()
        ));
    }
}
