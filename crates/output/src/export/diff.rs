//! The views of a comparison.

use std::io::{self, Write};

use fastreport_profile::{Change, Comparison, DiffRow, Trust, Verdict};
use serde::Serialize;

use super::folded::frame_text;
use super::table::{SCHEMA_VERSION, cell, write_lines};
use super::{counts_time, percent, visible};

/// Writes every change beyond noise, and the `noise_rows` largest of the others.
pub fn write_text(comparisons: &[Comparison], noise_rows: usize, out: &mut dyn Write) -> io::Result<()> {
    for comparison in comparisons {
        let Comparison { event, runs, total, drift, rows, .. } = comparison;
        let unit = Unit::new(event, total.before.max(total.after));
        writeln!(out, "# Event '{}': mean cost of a run", visible(event))?;
        for (side, index) in [("Before:", 0), ("After:", 1)] {
            let plural = if runs[index] == 1 { "" } else { "s" };
            writeln!(out, "# {side:7} {} run{plural}, {} samples", runs[index], total.samples[index])?;
        }
        if (drift - 1.0).abs() >= 0.02 {
            writeln!(
                out,
                "# The typical function changed by {:+.0}%, which is counted as noise.",
                (drift - 1.0) * 100.0
            )?;
        }
        writeln!(
            out,
            "#\n# Verdict       Before        After       Change    Ratio        Noise  Before   After  Symbol"
        )?;
        let mut line = |change: &Change, name: &str| {
            let [before, after, noise] = [change.before, change.after, change.noise].map(|cost| unit.text(cost));
            let sign = if change.difference() < 0.0 { '-' } else { '+' };
            let difference = format!("{sign}{}", unit.text(change.difference().abs()));
            let ratio =
                if change.before > 0.0 { format!("{:.2}x", change.after / change.before) } else { "new".into() };
            let [share_before, share_after] = shares(comparison, change);
            let verdict = verdict(change);
            write!(out, "  {verdict:7} {before:>12} {after:>12} {difference:>12} {ratio:>8} {noise:>12}")?;
            writeln!(out, " {share_before:6.2}% {share_after:6.2}%  {name}")
        };
        line(total, "[total]")?;
        let blamed = rows.iter().take_while(|row| row.change.verdict() != Verdict::Noise).count();
        let shown = blamed.saturating_add(noise_rows).min(rows.len());
        for row in &rows[..shown] {
            line(&row.change, &format!("{}  ({})", name(comparison, row), visible(comparison.objects(row))))?;
        }
        if shown < rows.len() {
            writeln!(out, "# {} more rows are within noise; --all shows them.", rows.len() - shown)?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// A row's function, or its stack from the root, as text for a terminal.
pub fn name(comparison: &Comparison, row: &DiffRow) -> String {
    match comparison.stack(row)[..] {
        [function] => visible(function),
        ref stack => fold(stack),
    }
}

fn fold(stack: &[&str]) -> String {
    stack.iter().map(|name| frame_text(name)).collect::<Vec<_>>().join(";")
}

pub(super) fn verdict(change: &Change) -> &'static str {
    match change.verdict() {
        Verdict::More => "more",
        Verdict::Less => "less",
        Verdict::Noise => "noise",
    }
}

fn shares(comparison: &Comparison, change: &Change) -> [f64; 2] {
    [percent(change.before, comparison.total.before), percent(change.after, comparison.total.after)]
}

/// One scale for all costs of a table, so that they line up.
struct Unit(f64, &'static str);

impl Unit {
    fn new(event: &str, largest: f64) -> Self {
        let names = if counts_time(event) { [" ns", " us", " ms", " s"] } else { ["", "K", "M", "G"] };
        let step = (1..4).take_while(|&step| largest >= 100.0 * 1000f64.powi(step)).count();
        Self(1000f64.powi(step as i32), names[step])
    }

    fn text(&self, cost: f64) -> String {
        format!("{:.1}{}", cost / self.0, self.1)
    }
}

#[derive(Serialize)]
struct Numbers {
    verdict: &'static str,
    before: f64,
    after: f64,
    change: f64,
    noise: f64,
    before_percent: f64,
    after_percent: f64,
    before_samples: u64,
    after_samples: u64,
}

impl Numbers {
    fn new(comparison: &Comparison, change: &Change) -> Self {
        let Change { before, after, noise, samples: [before_samples, after_samples] } = *change;
        let [before_percent, after_percent] = shares(comparison, change);
        let verdict = verdict(change);
        let change = change.difference();
        Self { verdict, before, after, change, noise, before_percent, after_percent, before_samples, after_samples }
    }
}

/// `trust` is that of the runs before, and of those after.
pub fn write_json(comparisons: &[Comparison], trust: &[Trust; 2], out: &mut dyn Write) -> io::Result<()> {
    #[derive(Serialize)]
    struct Document<'a> {
        schema: &'static str,
        schema_version: u32,
        before_trust: &'a Trust,
        after_trust: &'a Trust,
        events: Vec<Event<'a>>,
    }
    #[derive(Serialize)]
    struct Event<'a> {
        event: &'a str,
        before_runs: usize,
        after_runs: usize,
        drift: f64,
        total: Numbers,
        rows: Vec<Row<'a>>,
    }
    #[derive(Serialize)]
    struct Row<'a> {
        symbol: &'a str,
        dso: &'a str,
        stack: Vec<&'a str>,
        #[serde(flatten)]
        numbers: Numbers,
    }

    let events = comparisons.iter().map(|comparison| {
        let rows = comparison.rows.iter().map(|row| {
            let stack = comparison.stack(row);
            let numbers = Numbers::new(comparison, &row.change);
            Row { symbol: stack.last().copied().unwrap_or_default(), dso: comparison.objects(row), stack, numbers }
        });
        let Comparison { ref event, runs: [before_runs, after_runs], drift, ref total, .. } = *comparison;
        Event { event, before_runs, after_runs, drift, total: Numbers::new(comparison, total), rows: rows.collect() }
    });
    let [before_trust, after_trust] = trust;
    let events = events.collect();
    let document =
        Document { schema: "fastreport.diff", schema_version: SCHEMA_VERSION, before_trust, after_trust, events };
    serde_json::to_writer(&mut *out, &document)?;
    writeln!(out)
}

pub fn write_csv(comparisons: &[Comparison], out: &mut dyn Write) -> io::Result<()> {
    let header = "event,symbol,dso,verdict,before,after,change,noise,before_percent,after_percent,schema_version";
    let lines = comparisons.iter().flat_map(|comparison| {
        comparison.rows.iter().map(move |row| {
            let Numbers { verdict, before, after, change, noise, before_percent, after_percent, .. } =
                Numbers::new(comparison, &row.change);
            let texts = [&comparison.event, &name(comparison, row), comparison.objects(row), verdict].map(cell);
            let numbers = [before, after, change, noise.round(), before_percent, after_percent, SCHEMA_VERSION.into()];
            texts.into_iter().chain(numbers.map(|number| number.to_string())).collect()
        })
    });
    write_lines(std::iter::once(header.split(',').map(str::to_owned).collect()).chain(lines), out)
}

/// Lines of `STACK BEFORE AFTER`, as differential flame graph tools read them.
pub fn write_folded(comparison: &Comparison, out: &mut dyn Write) -> io::Result<()> {
    write_stacks(comparison, 0.0, out)
}

fn write_stacks(comparison: &Comparison, narrowest: f64, out: &mut dyn Write) -> io::Result<()> {
    let stacks = comparison.pruned_stacks(narrowest);
    stacks.iter().try_for_each(|(stack, [before, after])| writeln!(out, "{} {before:.0} {after:.0}", fold(stack)))
}

#[cfg(feature = "flamegraph")]
pub fn write_svg(comparison: &Comparison, out: &mut dyn Write) -> io::Result<()> {
    let mut lines = Vec::new();
    write_stacks(comparison, super::svg::NARROWEST, &mut lines)?;
    let subtitle = "Widths are the cost after. Red frames cost more than before, and blue ones less.".to_owned();
    let largest = comparison.total.before.max(comparison.total.after);
    super::svg::draw(&String::from_utf8_lossy(&lines), &comparison.event, largest, subtitle, out)
}
