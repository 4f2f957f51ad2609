//! Flame graphs, drawn by inferno.

use std::io::{self, Write};

use fastreport_profile::Profile;
use inferno::flamegraph::{self, Options};

use super::folded::Folded;
use super::{counts_time, visible};

/// Frames narrower than this part of the graph are not drawn, so they need not be spelled out for inferno.
pub(super) const NARROWEST: f64 = 1e-4;

pub fn write_svg(profile: &Profile, event: &str, out: &mut dyn Write) -> io::Result<()> {
    let mut folded = Folded::new(profile, event);
    let total = folded.tree.total();
    folded.tree = folded.tree.pruned((total.period as f64 * NARROWEST) as u64);
    let mut lines = Vec::new();
    folded.write(&mut lines)?;
    let subtitle = format!("{} samples", total.samples);
    draw(&String::from_utf8_lossy(&lines), event, total.period as f64, subtitle, out)
}

/// Draws folded lines that are in depth-first order. `largest` bounds the sum of any column of counts.
pub(super) fn draw(lines: &str, event: &str, largest: f64, subtitle: String, out: &mut dyn Write) -> io::Result<()> {
    if largest < 1.0 {
        return Err(io::Error::other("there are no samples to draw"));
    }
    if largest >= 2f64.powi(56) {
        return Err(io::Error::other("the periods are too large to draw"));
    }
    let mut options = Options::default();
    options.title = visible(event);
    options.subtitle = Some(subtitle);
    options.count_name = if counts_time(event) { "ns" } else { "events" }.to_owned();
    options.deterministic = true;
    options.min_width = NARROWEST * 100.0;
    // A flame chart takes its lines as they come, reversed. Sorted as text, `f (int)` would part `f` from `f;g`.
    options.flame_chart = true;
    flamegraph::from_lines(&mut options, lines.lines().rev(), out)
}
