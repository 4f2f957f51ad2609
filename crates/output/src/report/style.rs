//! How a report is laid out.

use crate::text::Append;

#[derive(Clone, Debug, Default)]
pub struct Style {
    pub quiet: bool,
    pub separator: Option<String>,
    /// Widths in the order of the columns; 0 leaves one to fit its cells.
    pub widths: Vec<usize>,
    pub colour: bool,
    /// Whether times have nine decimals rather than six.
    pub nanoseconds: bool,
    /// The text of `--time`, for the title.
    pub time_slices: Option<String>,
    /// The sort keys as they were typed, for the title of a table of memory accesses.
    pub sort_order: String,
    /// The most entries of a call graph that are shown side by side.
    pub graph_limit: Option<usize>,
    pub graph_value: GraphValue,
}

/// The figure that an entry of a call graph shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GraphValue {
    #[default]
    Percent,
    Period,
    Count,
}

/// Writes a percentage with two decimals, right-aligned in `width`, and returns the columns that it took.
pub(super) fn share(out: &mut Vec<u8>, percent: f64, width: usize, colour: bool) -> usize {
    let colour = [(5.0, "\x1b[31m"), (0.5, "\x1b[32m")].into_iter().find(|&(least, _)| colour && percent >= least);
    out.bytes(colour.map_or("", |(_, code)| code));
    let start = out.len();
    let width = width.saturating_sub(1);
    // Nearly all rows of a long report are this small, and exact rounding is slow.
    if percent < 0.004 {
        out.spaces(width.saturating_sub(4)).bytes("0.00%");
    } else {
        out.format(format_args!("{percent:width$.2}%"));
    }
    let used = out.len() - start;
    out.bytes(colour.map_or("", |_| "\x1b[m"));
    used
}
