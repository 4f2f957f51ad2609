//! Writers of the formats that other programs read. Each keeps names as text, and never adds different events.

pub mod diff;
mod firefox;
mod folded;

mod html;
mod pprof;
#[cfg(feature = "flamegraph")]
mod svg;
mod table;

use fastreport_passes::model::Text;

pub use firefox::{write_firefox, write_firefox_states};
pub use folded::write_folded;
pub use html::{DiffPage, DiffSide, HotCode, ReportPage};
pub use pprof::write_pprof;
#[cfg(feature = "flamegraph")]
pub use svg::write_svg;
pub(crate) use table::{cell as csv_cell, write_lines as write_csv_lines};
pub use table::{write_csv, write_json};

/// Whether an event's periods are nanoseconds. Its name may carry modifiers or terms, as in `cpu-clock:pppH`.
fn counts_time(event: &str) -> bool {
    matches!(
        event.split([':', '/']).next(),
        Some("cpu-clock" | "task-clock" | "off-cpu" | "wall-clock" | "offcpu-time")
    )
}

/// `part` as a percentage of `whole`, to four decimals.
fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole * 1e6).round() / 1e4 } else { 0.0 }
}

/// `name` with escapes for the characters that would act on a terminal, end a line or be illegal in XML.
fn visible(name: &str) -> String {
    let mut text = Vec::with_capacity(name.len());
    Text::escape(name.as_bytes(), &mut text);
    let text = String::from_utf8(text).unwrap_or_default();
    if text.is_ascii() { text } else { text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}") }
}
