//! One module for each command, and what they all do at the end.

pub mod batch;
pub mod diff;
pub mod explain;
pub mod generate;
pub mod info;
pub mod report;
mod results;
pub mod rewrite;
pub mod script;

use fastreport_engine::internal::Session;
use fastreport_output::trust;
use fastreport_profile::Trust;

use crate::args::common::RunArgs;
use crate::failure::say;

/// Says on standard error what was off, and what the phases took if that was asked for.
fn conclude(session: &Session, run: &RunArgs, trust: &Trust, quiet: bool) {
    let others = if quiet { Vec::new() } else { trust::warnings(trust) };
    for line in trust::damage(trust).into_iter().chain(others) {
        say(&format!("warning: {line}"));
    }
    print_timings(session, run);
}

fn print_timings(session: &Session, run: &RunArgs) {
    for phase in session.progress.finished().iter().filter(|_| run.timings) {
        say(&format!(
            "{:10} {:8.3} s wall {:8.3} s CPU",
            phase.name,
            phase.wall.as_secs_f64(),
            phase.cpu.as_secs_f64()
        ));
    }
}
