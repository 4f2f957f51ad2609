//! `fastreport diff`.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use fastreport_engine::internal::{Options, Session};
use fastreport_output::export::{Collection, diff as views};
use fastreport_profile::{Comparison, Detail, DiffOptions, Profile, Trust};

use super::print_timings;
use crate::args::diff::{By, DiffArgs};
use crate::args::output::Format;
use crate::failure::{Failure, outlive_reader};
use crate::terminal::with_progress;
use crate::warnings::{warn, warn_of};
use crate::{destination, input};

/// How many rows within noise the text shows.
const NOISE_ROWS: usize = 10;

pub fn run(args: &DiffArgs) -> Result<(), Failure> {
    let [before, after] = args.sides().map(runs);
    let (before, after) = (before?, after?);
    let targets = args.output.targets(&[&before[..], &after].concat())?;
    let is_graph = |format| matches!(format, Format::Svg | Format::Folded);
    let is_table = |format| matches!(format, Format::Text | Format::Json | Format::Csv);
    if let Some(target) = targets.iter().find(|target| !is_graph(target.format) && !is_table(target.format)) {
        return Err(Failure::Usage(format!(
            "diff writes text, json, csv, folded and svg, not {}",
            target.format.name()
        )));
    }
    let (by_stack, draws) = (args.by == By::Stack, targets.iter().any(|target| is_graph(target.format)));
    let detail = Detail { stacks: by_stack || draws, origins: true, ..Detail::default() };
    let filters = args.select.filters(args.dsos.as_deref())?;
    let collection = Collection { detail, filters, no_inline: true, hide_unresolved: false };

    let session = args.run.start(Options { merge_by_name: true, ..args.names.options()? })?;
    let read = |paths| read(&session, paths, &collection, args);
    let (before, after) =
        with_progress(&session.progress, args.quiet, || Ok::<_, Failure>((read(&before)?, read(&after)?)))?;
    let trust = [&before, &after].map(|side| merged(side.iter().map(Profile::trust)));
    warn_of(&merged(&trust), args.quiet);
    let compare =
        |event, by_stack| Comparison::new(event, &before, &after, DiffOptions { by_stack, assumed_spread: args.noise });
    let events = shared_events(&before, &after)?;
    let tables: Vec<_> = events.iter().filter_map(|event| compare(event, by_stack)).collect();
    let stacks = (draws && !by_stack).then(|| compare(events[0], true)).flatten();
    if draws && events.len() > 1 {
        warn(&format!("a flame graph holds one event, {}; --event chooses another", events[0]));
    }

    let graph = stacks.as_ref().unwrap_or(&tables[0]);
    let print = |format, out: &mut dyn Write| match format {
        Format::Json => views::write_json(&tables, &trust, out),
        Format::Csv => views::write_csv(&tables, out),
        Format::Folded => views::write_folded(graph, out),
        #[cfg(feature = "flamegraph")]
        Format::Svg => views::write_svg(graph, out),
        _ => views::write_text(&tables, if args.all { usize::MAX } else { NOISE_ROWS }, out),
    };
    for target in &targets {
        outlive_reader(destination::write(target.path.as_deref(), !args.run.no_pager, |out| {
            print(target.format, out)
        }))?;
    }
    print_timings(&session, &args.run);
    args.threshold
        .and_then(|threshold| regression(&tables, threshold))
        .map_or(Ok(()), |what| Err(Failure::Regression(what)))
}

/// Replaces each folder that is not itself a recording by what it holds.
fn runs(paths: Vec<PathBuf>) -> Result<Vec<PathBuf>, Failure> {
    let mut runs = Vec::new();
    for path in paths {
        if !path.is_dir() || path.join("data").is_file() {
            runs.push(path);
            continue;
        }
        let entries =
            fs::read_dir(&path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>());
        let mut entries: Vec<PathBuf> = entries.with_context(|| path.display().to_string())?;
        // perf keeps the previous recording as `.old`, which may well be of the other build.
        entries.retain(|entry| {
            let name = entry.file_name().unwrap_or_default().as_encoded_bytes();
            !name.starts_with(b".") && !name.ends_with(b".old")
        });
        if entries.is_empty() {
            return Err(anyhow!("{}: the folder holds no runs", path.display()).into());
        }
        entries.sort();
        runs.extend(entries);
    }
    Ok(runs)
}

/// A profile for each input. Only one recording is open at a time.
fn read(
    session: &Session,
    paths: &[PathBuf],
    collection: &Collection,
    args: &DiffArgs,
) -> Result<Vec<Profile>, Failure> {
    let profile = |path: &PathBuf| {
        let recording = [input::open(session, path)?];
        let profile = collection.read(&recording, &args.select.query(&recording)?)?;
        if profile.trust().samples == 0 {
            return Err(anyhow!("{}: no samples to compare", path.display()).into());
        }
        Ok(profile)
    };
    paths.iter().map(profile).collect()
}

/// The sampled events that both sides recorded, the most sampled first. There is at least one.
fn shared_events<'a>(before: &'a [Profile], after: &'a [Profile]) -> Result<Vec<&'a str>, Failure> {
    let mut sampled: Vec<&str> = Vec::new();
    for (event, _) in before.iter().chain(after).flat_map(Profile::events) {
        sampled.extend((!sampled.contains(&event)).then_some(event));
    }
    let recorded = |side: &[Profile], event: &str| {
        side.iter().flat_map(|profile| profile.recordings().keys()).any(|run| run.events.iter().any(|own| own == event))
    };
    let (shared, others): (Vec<_>, Vec<_>) =
        sampled.iter().partition(|event| recorded(before, event) && recorded(after, event));
    let others = others.join(", ");
    if sampled.is_empty() {
        return Err(anyhow!("the filters leave no samples to compare").into());
    } else if shared.is_empty() {
        return Err(anyhow!("the two sides have no event in common ({others}); record both with the same -e").into());
    } else if !others.is_empty() {
        warn(&format!("not compared, as only one side has them: {others}"));
    }
    Ok(shared)
}

fn merged<'a>(parts: impl IntoIterator<Item = &'a Trust>) -> Trust {
    let mut sum = Trust::default();
    parts.into_iter().for_each(|part| sum.merge(part));
    sum
}

/// Describes the first change that passes the threshold.
fn regression(tables: &[Comparison], threshold: f64) -> Option<String> {
    tables.iter().find_map(|table| {
        let row = table.rows.iter().find(|row| table.exceeds(&row.change, threshold));
        let total = || table.exceeds(&table.total, threshold).then(|| ("the total".to_owned(), table.total));
        let (name, change) = row.map(|row| (views::name(table, row), row.change)).or_else(total)?;
        let (added, threshold) = (100.0 * change.difference() / table.total.before, 100.0 * threshold);
        Some(format!(
            "{}: {name} grew by {added:.1}% of the total before, past the threshold of {threshold:.1}%",
            table.event
        ))
    })
}
