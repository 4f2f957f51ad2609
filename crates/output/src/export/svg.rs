//! Flame graphs, drawn by inferno.

use std::io::{self, Write};

use fastreport_profile::Profile;
use inferno::flamegraph::{self, Options};

use super::folded::Folded;
use super::{counts_time, visible};

/// Frames narrower than this part of the graph are not drawn, so they need not be spelled out for inferno.
pub(super) const NARROWEST: f64 = 1e-4;
/// inferno multiplies counts by 100, in integers.
const LARGEST_SUM: f64 = (1u64 << 56) as f64;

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
    let mut count_name = if counts_time(event) { "ns" } else { "events" }.to_owned();
    let mut scaled = String::new();
    if largest >= LARGEST_SUM {
        let exponent = (largest / LARGEST_SUM).log10() as i32 + 1;
        scaled.extend(lines.lines().map(|line| divided(line, 10f64.powi(exponent)) + "\n"));
        count_name = format!("x 1e{exponent} {count_name}");
    }
    let lines = if scaled.is_empty() { lines } else { &scaled };
    let mut options = Options::default();
    options.title = visible(event);
    options.subtitle = Some(subtitle);
    options.count_name = count_name;
    options.deterministic = true;
    options.min_width = NARROWEST * 100.0;
    // A flame chart takes its lines as they come, reversed. Sorted as text, `f (int)` would part `f` from `f;g`.
    options.flame_chart = true;
    flamegraph::from_lines(&mut options, lines.lines().rev(), out)
}

/// A folded line with its counts divided. No frame's name ends in a space and a number.
fn divided(line: &str, divisor: f64) -> String {
    match line.rsplit_once(' ') {
        Some((rest, count)) if count.bytes().all(|byte| byte.is_ascii_digit()) => {
            format!("{} {:.0}", divided(rest, divisor), count.parse::<f64>().unwrap_or_default() / divisor)
        }
        _ => line.to_owned(),
    }
}
