//! Annotated functions as text and as JSON.

mod by_line;
mod figures;
pub mod instruction;
mod json;
mod perf;

use std::io::{self, Write};

use fastreport_analysis::annotation::Listing;
use rayon::prelude::*;

pub use self::by_line::{line_label, line_text};
pub use self::figures::{Figure, PercentType};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    /// perf's `--stdio`: objdump's text, with addresses.
    #[default]
    Stdio,
    /// perf's `--stdio2`: the text of its browser, with labels and arrows.
    Stdio2,
    /// Source lines in their own order.
    ByLine,
    Json,
}

#[derive(Clone, Debug, Default)]
pub struct Style {
    pub layout: Layout,
    pub figure: Figure,
    pub percent_type: PercentType,
    /// Whether source lines come between the instructions.
    pub source: bool,
    pub raw_bytes: bool,
    /// Whether a summary of the hot lines comes first.
    pub hot_lines: bool,
    pub full_paths: bool,
    /// Whether code that is far from any sample is left out.
    pub fold: bool,
    pub colour: bool,
}

/// Writes what `list` makes of each of the `functions`. Only a few for each thread are held at a time.
pub fn write<T: Send>(
    functions: Vec<T>,
    list: impl Fn(T) -> Option<Listing> + Sync,
    style: &Style,
    out: &mut dyn Write,
) -> io::Result<()> {
    let is_json = style.layout == Layout::Json;
    let format = |function| {
        let listing = list(function)?;
        let mut text = Vec::new();
        match style.layout {
            Layout::Stdio => perf::stdio(&mut text, &listing, style),
            Layout::Stdio2 => perf::stdio2(&mut text, &listing, style),
            Layout::ByLine => by_line::write(&mut text, &listing, style),
            Layout::Json => json::write(&mut text, &listing),
        }
        Some(text)
    };
    if is_json {
        out.write_all(json::START)?;
    }
    let mut functions = functions.into_iter().peekable();
    let mut separator = "";
    while functions.peek().is_some() {
        let window: Vec<_> = functions.by_ref().take(64 * rayon::current_num_threads()).collect();
        for text in window.into_par_iter().with_max_len(1).filter_map(format).collect::<Vec<_>>() {
            out.write_all(separator.as_bytes())?;
            out.write_all(&text)?;
            separator = if is_json { ",\n" } else { "\n" };
        }
    }
    if is_json {
        out.write_all(json::END)?;
    }
    Ok(())
}
