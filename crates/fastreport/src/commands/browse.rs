//! The browser, as `report` and `annotate` open it.

use std::sync::Arc;

use anyhow::anyhow;
use fastreport_analysis::Query;
use fastreport_analysis::annotation::SourceFiles;
use fastreport_analysis::table::TableQuery;
use fastreport_browser::{CodeSettings, Settings, Switches};
use fastreport_output::annotate::Style;
use fastreport_passes::recording::Recording;
use fastreport_profile::Trust;

use crate::args::annotate::CodeArgs;
use crate::args::keys;
use crate::failure::Failure;
use crate::perf_config::{self, Defaults};
use crate::terminal;
use crate::warnings::warn_of;

/// What the first screen shows.
pub struct Start {
    pub query: Query,
    pub table: TableQuery,
    pub function: Option<String>,
    pub style: Style,
}

/// Returns the trust summary, unless the user left before there was one.
pub fn run(recordings: Vec<Recording>, start: Start, code: &CodeArgs) -> Result<Option<Trust>, Failure> {
    let Start { query, table, function, style } = start;
    table.clone().resolve(&recordings, &query)?;
    let sources = Arc::new(SourceFiles::new(&recordings[0].session.options.symbols, code.prefix()));
    let code = CodeSettings { style, switches: configured_switches(), syntax: code.syntax(), sources };
    let settings =
        Settings { query, table, function, code, colour: terminal::wants_colour(), parse_keys: keys::columns };
    let recordings = Arc::<[Recording]>::from(recordings);
    let trust = fastreport_browser::browse(recordings.clone(), settings)
        .map_err(|error| anyhow!("{}: {error}", recordings[0].name))?;
    // The other warnings were a key away, but damage must not go unseen.
    trust.iter().for_each(|trust| warn_of(trust, true));
    // The process is about to end, and freeing every symbol first would only delay that.
    std::mem::forget(recordings);
    Ok(trust)
}

fn configured_switches() -> Switches {
    let mut defaults = Defaults::new(true);
    let mut is_on = |key, usual| defaults.get(key, perf_config::boolean).unwrap_or(usual);
    Switches {
        is_raw: !is_on("annotate.use_offset", true),
        arrows: is_on("annotate.jump_arrows", true),
        jump_counts: is_on("annotate.show_nr_jumps", false),
        line_numbers: is_on("annotate.show_linenr", true),
        files: false,
    }
}
