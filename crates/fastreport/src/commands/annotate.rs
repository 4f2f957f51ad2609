//! `fastreport annotate`.

use std::collections::BTreeMap;
use std::slice;

use anyhow::anyhow;
use fastreport_analysis::Query;
use fastreport_analysis::annotation::{AnnotatedFunction, Annotation, EventCosts, Listing, NearNames, SourceFiles};
use fastreport_analysis::histogram::{Functions, HistogramQuery};
use fastreport_analysis::table::{Column, Columns, Key, Mode, TableQuery};
use fastreport_output::annotate::{self, Layout};
use fastreport_output::trust::percent;
use fastreport_passes::recording::Recording;

use super::{browse, print_timings};
use crate::args::annotate::{AnnotateArgs, Subject};
use crate::failure::{Failure, outlive_reader};
use crate::terminal::with_progress;
use crate::warnings::{warn, warn_of};
use crate::{destination, input};

pub fn run(mut args: AnnotateArgs) -> Result<(), Failure> {
    args.take_defaults();
    let args = &args;
    let Subject { input, symbol } = args.subject()?;
    let style = args.style();
    let query = args.select.query(args.dsos.as_deref(), &args.names)?;
    destination::check(args.layout.output().into_iter(), slice::from_ref(&input))?;
    let is_browsing = args.wants_browser()?;
    let mut options = args.names.options()?;
    options.symbols.group_stripped |= is_browsing;
    let session = args.run.start(options)?;
    let recording = with_progress(&session.progress, args.quiet, || input::open(&session, &input))?;
    if !recording.capabilities.addresses {
        return Err(anyhow!("{}: a saved profile keeps no addresses; annotate the recording", recording.name).into());
    }
    let query = args.select.fit(&query, slice::from_ref(&recording))?;
    if is_browsing && symbol.is_none() {
        return browse(recording, query, None, args);
    }
    let has_calls = is_browsing || matches!(style.layout, Layout::ByLine | Layout::Json);
    let functions = symbol.clone().map_or(Functions::All, Functions::Named);
    let wanted = HistogramQuery { functions, callers: has_calls, lines: has_calls };
    let annotate = || Annotation::new(&recording, &query, &wanted, args.group());
    let Annotation { mut functions, trust } = with_progress(&session.progress, args.quiet, annotate)?;
    warn_of(&trust, args.quiet || (is_browsing && !functions.is_empty()));
    if functions.is_empty() {
        let cause = with_progress(&session.progress, args.quiet, || why_none(&recording, &query, symbol.as_deref()))?;
        return Err(anyhow!("{}: {cause}", recording.name).into());
    }
    let is_large = |event: &EventCosts| {
        event.total.samples > 0 && percent(event.total.period, event.everywhere.period) >= args.percent_limit
    };
    functions.retain(|function| function.events.iter().any(is_large));
    if functions.is_empty() && !args.quiet {
        warn(&format!("{}: no function reaches --percent-limit", recording.name));
    }
    keep_those_with_code(&mut functions, &recording, args)?;
    if is_browsing {
        return browse(recording, query, symbol, args);
    }

    let sources = SourceFiles::new(&session.options.symbols, args.code.prefix());
    let sources = (style.source || has_calls).then_some(&sources);
    let list = |function| Listing::new(&recording, function, args.code.syntax(), sources).ok();
    outlive_reader(destination::write(args.layout.output(), !args.run.no_pager, |out| {
        session.progress.phase("output", 0, || annotate::write(functions, list, &style, out))
    }))?;
    print_timings(&session, &args.run);
    // The process is about to end, and freeing every symbol first would only delay that.
    std::mem::forget((recording, session));
    Ok(())
}

/// Without a function, it opens on a table of them.
fn browse(recording: Recording, query: Query, function: Option<String>, args: &AnnotateArgs) -> Result<(), Failure> {
    let table = TableQuery {
        sort: Columns::Only(vec![Column::Key(Key::Dso), Column::Key(Key::Symbol)]),
        mode: Some(Mode::Normal),
        children: Some(false),
        group: args.group(),
        percent_limit: Some(args.percent_limit),
        ..TableQuery::default()
    };
    browse::run(vec![recording], browse::Start { query, table, function, style: args.style() }, &args.code).map(drop)
}

fn why_none(recording: &Recording, query: &Query, symbol: Option<&str>) -> Result<String, Failure> {
    let chosen = if query.selection.is_everything() { "samples" } else { "chosen samples" };
    let Some(name) = symbol else {
        return Ok(format!("no {chosen} are in a function that has a name; --group-stripped names stripped code"));
    };
    let near = NearNames::new(recording, query, name)?;
    Ok(if near.is_caller {
        format!("`{name}` has no samples of its own; --by-line shows the cost of its calls")
    } else if !near.hosts.is_empty() {
        format!("`{name}` is inlined; annotate a function that holds it: {}", near.hosts.join(", "))
    } else if !near.similar.is_empty() {
        format!("no {chosen} are in a function named `{name}`; the nearest names are: {}", near.similar.join(", "))
    } else {
        format!("no {chosen} are in a function named `{name}`; `fastreport report -s sym` lists those that have some")
    })
}

/// Warns of the others, once for each object. It fails if no function is left.
fn keep_those_with_code(
    functions: &mut Vec<AnnotatedFunction>,
    recording: &Recording,
    args: &AnnotateArgs,
) -> Result<(), Failure> {
    let catalog = &recording.machine.catalog;
    let mut obstacles = BTreeMap::<_, Vec<_>>::new();
    functions.retain(|function| {
        let Some(obstacle) = function.obstacle(recording) else { return true };
        let object = catalog.text(recording.machine.object(function.object).name).safe_string();
        obstacles.entry((object, obstacle)).or_default().push(function.function);
        false
    });
    let mut messages = obstacles.into_iter().map(|((object, obstacle), skipped)| match skipped[..] {
        [only] => format!("cannot annotate {} in {object}: {obstacle}", catalog.function_name(only).safe_string()),
        _ => format!("cannot annotate {} functions in {object}: {obstacle}", skipped.len()),
    });
    if args.skip_missing {
        return Ok(());
    }
    let fatal = if functions.is_empty() { messages.next_back() } else { None };
    if !args.quiet {
        messages.for_each(|message| warn(&message));
    }
    fatal.map_or(Ok(()), |message| Err(anyhow!(message).into()))
}
