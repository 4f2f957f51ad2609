//! `fastreport diff`.

mod runs;

use std::io::Write;

use anyhow::anyhow;
use fastreport_analysis::Query;
use fastreport_analysis::profile::ProfileQuery;
use fastreport_output::export::{DiffPage, DiffSide, diff as views};
use fastreport_passes::session::Options;
use fastreport_profile::{Comparison, Detail, DiffOptions, OneSidedNames, Profile, Trust};

use self::runs::Side;
use super::print_timings;
use crate::args::diff::{By, DiffArgs};
use crate::args::output::Format;
use crate::args::trust::CheckArgs;
use crate::destination;
use crate::failure::{Failure, outlive_reader};
use crate::terminal::with_progress;
use crate::warnings::{warn, warn_of};

/// How many rows within noise the text shows.
const NOISE_ROWS: usize = 10;

pub fn run(args: &DiffArgs) -> Result<(), Failure> {
    let [before, after] = args.sides().map(|paths| runs::find(&paths, args.quiet));
    let inputs = [before?, after?];
    let targets = args.output.targets(&Vec::from_iter(inputs.iter().flatten().map(|input| input.path.clone())))?;
    let is_graph = |format| matches!(format, Format::Svg | Format::Folded | Format::Html);
    let is_table = |format| matches!(format, Format::Text | Format::Json | Format::Csv);
    if let Some(target) = targets.iter().find(|target| !is_graph(target.format) && !is_table(target.format)) {
        return Err(Failure::Usage(format!(
            "diff writes text, json, csv, folded, svg and html, not {}",
            target.format.name()
        )));
    }
    let by_stack = args.by == By::Stack;
    let draws = targets.iter().any(|target| is_graph(target.format));
    let detail = Detail { stacks: by_stack || draws || args.checks.need_stacks(), origins: true, ..Detail::default() };
    let query = Query { no_inline: true, ..args.select.query(args.dsos.as_deref(), &args.names)? };

    let session = args.run.start(Options { merge_by_name: true, ..args.names.options()? })?;
    let read = |inputs| runs::read(&session, inputs, ProfileQuery { query: &query, detail }, args);
    let sides =
        with_progress(&session.progress, args.quiet, || Ok::<_, Failure>([read(&inputs[0])?, read(&inputs[1])?]))?;
    let trust = sides.each_ref().map(|side| merged(side.profiles.iter().map(Profile::trust)));
    warn_of(&merged(&trust), args.quiet);
    refuse_empty(&sides)?;
    if let Some(cause) = one_sided_names(&sides, by_stack) {
        return Err(anyhow!("cannot compare: {cause}").into());
    } else if draws && let Some(cause) = one_sided_names(&sides, true) {
        warn(&format!("the flame graph is misleading: {cause}"));
    }

    let [before, after] = sides.each_ref().map(|side| &side.profiles[..]);
    let compare =
        |event, by_stack| Comparison::new(event, before, after, DiffOptions { by_stack, assumed_spread: args.noise });
    let events = shared_events(before, after)?;
    let tables: Vec<_> = events.iter().filter_map(|event| compare(event, by_stack)).collect();
    let has = |format| targets.iter().any(|target| target.format == format);
    let drawn = if has(Format::Html) { events.len() } else { usize::from(draws) };
    let stacks =
        Vec::from_iter(events.iter().take(if by_stack { 0 } else { drawn }).filter_map(|event| compare(event, true)));
    if (has(Format::Svg) || has(Format::Folded)) && events.len() > 1 {
        warn(&format!("a flame graph holds one event, {}; --event chooses another", events[0]));
    }

    let graphs = if stacks.is_empty() { &tables } else { &stacks };
    let graph = &graphs[0];
    let print = |format, out: &mut dyn Write| match format {
        Format::Json => views::write_json(&tables, &trust, out),
        Format::Html => {
            let sides = [0, 1].map(|side| DiffSide { inputs: &sides[side].names, trust: &trust[side] });
            DiffPage { tables: &tables, graphs, sides, query: &query }.write(out)
        }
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
    judge(&sides, &args.checks)?;
    args.threshold
        .and_then(|threshold| regression(&tables, threshold))
        .map_or(Ok(()), |what| Err(Failure::Regression(what)))
}

/// A run that the filters leave empty still counts, as the code that they choose may really not have run.
fn refuse_empty(sides: &[Side; 2]) -> Result<(), Failure> {
    let is_all_empty = sides.iter().flat_map(|side| &side.profiles).all(|profile| profile.rows().is_empty());
    for side in sides {
        for ((name, profile), why_empty) in side.names.iter().zip(&side.profiles).zip(&side.why_empty) {
            match why_empty {
                Some(cause) if is_all_empty || profile.trust().samples == 0 => {
                    return Err(anyhow!("{name}: the filters leave no samples to compare: {cause}").into());
                }
                Some(cause) => warn(&format!("{name}: counts as a run that costs nothing: {cause}")),
                None if profile.rows().is_empty() => return Err(anyhow!("{name}: no samples to compare").into()),
                None => {}
            }
        }
    }
    Ok(())
}

/// Each input's name and profile: those before, and then those after.
fn each_input(sides: &[Side; 2]) -> impl Iterator<Item = (&String, &Profile)> {
    sides.iter().flat_map(|side| side.names.iter().zip(&side.profiles))
}

/// Describes code that has its names on one side only.
fn one_sided_names(sides: &[Side; 2], by_stack: bool) -> Option<String> {
    let OneSidedNames { profile, object, share } =
        OneSidedNames::find(&sides[0].profiles, &sides[1].profiles, by_stack)?;
    let (name, profile) = each_input(sides).nth(profile)?;
    let why = match profile.trust().unresolved.iter().find(|entry| entry.object == object) {
        Some(entry) if !entry.remedy.is_empty() => format!("{}; {}", entry.detail, entry.remedy),
        _ => "supply its symbols with --symfs, --buildid-dir or --debuginfod".to_owned(),
    };
    let place = if by_stack { "pass through" } else { "are in" };
    Some(format!(
        "{:.1}% of the samples of {name} {place} {object}, which has names only on the other side: {why}",
        100.0 * share
    ))
}

/// Makes the checks on each input by itself, so that good runs cannot hide a bad one.
fn judge(sides: &[Side; 2], checks: &CheckArgs) -> Result<(), Failure> {
    let failures = each_input(sides).filter_map(|(name, profile)| {
        let samples = if profile.rows().is_empty() && checks.is_strict() { 0 } else { profile.trust().samples };
        checks.judge(profile.trust(), samples).err().map(|failure| format!("{name}: {failure}"))
    });
    let failures = Vec::from_iter(failures).join("; ");
    if failures.is_empty() { Ok(()) } else { Err(anyhow!(failures).into()) }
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
    if shared.is_empty() {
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
        let added = 100.0 * change.difference() / table.total.before;
        let threshold = 100.0 * threshold;
        Some(format!(
            "{}: {name} grew by {added:.1}% of the total before, past the threshold of {threshold:.1}%",
            table.event
        ))
    })
}
