//! How much a cost can change between two sets of runs without any change to the program.
//!
//! There are three causes. *Sampling* counts events at random. *Spread* is a function's own variation between runs:
//! measured where there are repeats, and assumed where there are none. *Drift* is the whole machine running faster
//! or slower on one side, which moves every function alike and is estimated from the median function.

use crate::Weight;

/// The chance of blaming any row at all when nothing changed, if the spread is as assumed.
const FALSE_ALARM: f64 = 0.05;
/// The assumed spread weighs as much as this many repeats.
const ASSUMED_REPEATS: f64 = 2.0;
/// Runs in a row meet the same neighbours on the machine. This part of their measured spread is taken to be common to
/// a side, where no number of repeats averages it out.
const LASTING_SPREAD: f64 = 0.2;
/// Samples a side that make a row fit to estimate drift from.
const ANCHOR_SAMPLES: u64 = 50;
/// Samples below which a row cannot stand out, and so does not count as a chance of a false alarm.
pub(super) const TESTED_SAMPLES: u64 = 10;
/// The share of the total below which no change is blamed.
pub(super) const LEAST_SHARE: f64 = 0.005;

/// The weight of a row, or of all rows, in each run before and in each run after.
pub(super) type Runs<'a> = [&'a [Weight]; 2];

pub(super) struct Noise<'a> {
    totals: Runs<'a>,
    assumed_spread: f64,
    tested_rows: usize,
    /// The factor by which the machine was slower after than before.
    pub drift: f64,
}

impl<'a> Noise<'a> {
    pub fn new<'r>(totals: Runs<'a>, rows: impl Iterator<Item = Runs<'r>>, assumed_spread: f64) -> Self {
        let mut noise = Self { totals, assumed_spread, tested_rows: 0, drift: 1.0 };
        let mut ratios = Vec::new();
        for [before, after] in rows {
            noise.tested_rows += usize::from(samples(before).saturating_add(samples(after)) >= TESTED_SAMPLES);
            if samples(before).min(samples(after)) >= ANCHOR_SAMPLES && mean(before).min(mean(after)) > 0.0 {
                ratios.push(mean(after) / mean(before));
            }
        }
        ratios.sort_by(f64::total_cmp);
        if !ratios.is_empty() {
            // Between two middle rows, take the value nearest to no drift. And the machine explains no more than the
            // totals of the runs vary: if every function doubles, that is the program's doing.
            let median = 1f64.clamp(ratios[(ratios.len() - 1) / 2], ratios[ratios.len() / 2]);
            let most = 1.0 + noise.of_total() / mean(totals[0]).max(mean(totals[1]));
            noise.drift = median.clamp(1.0 / most, most);
        }
        noise
    }

    /// The largest change of the total that is noise.
    pub fn of_total(&self) -> f64 {
        self.margin(self.totals, self.totals.map(|runs| squares(periods(runs))), 1)
    }

    /// The largest change of a row, in the direction that it changed, that is noise.
    pub fn of_row(&self, row: Runs) -> f64 {
        let spreads = [0, 1].map(|side| {
            let runs = row[side];
            let totals = self.totals[side];
            // The rest of the program tells how fast the machine was in each run.
            let rest = mean(totals) - mean(runs);
            let steadied = periods(runs).zip(periods(totals)).map(move |(own, total)| own * rest / (total - own));
            squares(periods(runs)).min(squares(steadied))
        });
        let [before, after] = row.map(mean);
        let drift = before * if after > before { self.drift - 1.0 } else { 1.0 - self.drift };
        let least = LEAST_SHARE * mean(self.totals[0]).max(mean(self.totals[1]));
        (self.margin(row, spreads, self.tested_rows) + drift.max(0.0)).max(least)
    }

    /// A confidence bound on the difference of means, given each side's sum of squared relative deviations.
    fn margin(&self, row: Runs, squares: [f64; 2], tests: usize) -> f64 {
        let repeats: usize = row.iter().filter(|runs| mean(runs) > 0.0).map(|runs| runs.len() - 1).sum();
        let repeats = repeats as f64;
        let measured = squares[0] + squares[1];
        let pooled = measured + ASSUMED_REPEATS * self.assumed_spread.powi(2);
        let spread: f64 = row.iter().map(|runs| mean(runs).powi(2) / runs.len() as f64).sum();
        let spread = spread * pooled / (repeats + ASSUMED_REPEATS);
        let sampling: f64 = row.iter().map(|runs| sampling_variance(runs)).sum();
        // Repeats measure sampling too; the part that they do not cover is added.
        let variance = (spread + sampling * ASSUMED_REPEATS / (repeats + ASSUMED_REPEATS)).max(sampling);

        // A normal tail is below exp(-z²/2), and each test gets its part of the false alarms.
        let z_squared = 2.0 * (tests.max(1) as f64 / FALSE_ALARM).ln();
        let measured_share = measured / pooled * spread / variance;
        // Student's t for Satterthwaite's degrees of freedom, by Wallace's approximation.
        let freedom = repeats / measured_share.powi(2);
        let t_squared = if freedom.is_finite() { freedom * (z_squared / freedom).exp_m1() } else { z_squared };
        let beyond_sampling = |runs: &&[Weight]| {
            let spread = mean(runs).powi(2) * measured / (repeats + ASSUMED_REPEATS);
            (spread - sampling_variance(runs) * runs.len() as f64).max(0.0)
        };
        (t_squared * (variance + LASTING_SPREAD * row.iter().map(beyond_sampling).sum::<f64>())).sqrt()
    }
}

pub(super) fn samples(runs: &[Weight]) -> u64 {
    runs.iter().copied().sum::<Weight>().samples
}

pub(super) fn mean(runs: &[Weight]) -> f64 {
    periods(runs).sum::<f64>() / runs.len() as f64
}

fn periods(runs: &[Weight]) -> impl Iterator<Item = f64> + Clone {
    runs.iter().map(|run| run.period as f64)
}

/// The variance of the mean, if each run's number of samples is Poisson.
fn sampling_variance(runs: &[Weight]) -> f64 {
    let sum: f64 = runs.iter().map(|run| (run.period as f64).powi(2) / run.samples.max(1) as f64).sum();
    sum / (runs.len() as f64).powi(2)
}

/// The sum of squared deviations from the mean, relative to the mean. Not a number if a value is not finite.
fn squares(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let mean = values.clone().sum::<f64>() / values.clone().count() as f64;
    if mean == 0.0 { 0.0 } else { values.map(|value| (value / mean - 1.0).powi(2)).sum() }
}
