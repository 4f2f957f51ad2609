//! Prints the ten functions with the most samples: `cargo run -p fastreport-engine --example hottest -- PATH`.

use std::collections::HashMap;
use std::io::{Write, stdout};

use fastreport_engine::Recording;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let recording = Recording::open(std::env::args_os().nth(1).unwrap_or_else(|| "perf.data".into()))?;
    let counts = recording.fold(
        HashMap::<String, u64>::new,
        |counts, sample| {
            let name = sample.location().function().unwrap_or("[unknown]");
            match counts.get_mut(name) {
                Some(count) => *count += 1,
                None => _ = counts.insert(name.to_owned(), 1),
            }
        },
        |mut all, more| {
            more.into_iter().for_each(|(name, count)| *all.entry(name).or_default() += count);
            all
        },
    )?;
    let mut rows: Vec<_> = counts.into_iter().map(|(name, count)| (count, name)).collect();
    rows.sort_by(|a, b| b.cmp(a));
    for (count, name) in rows.iter().take(10) {
        writeln!(stdout(), "{count:10} {name}")?;
    }
    Ok(())
}
