//! One reading of the inputs, and each format made from it.

use std::io::{self, Write};

use fastreport_engine::internal::{Query, Recording};
use fastreport_output::export::{self, Collection};
use fastreport_output::report::{Report, Request, Style};
use fastreport_profile::{Builder, Detail, Profile, Trust};

use crate::args::output::Format;
use crate::failure::Failure;

/// What a format needs of a profile, or `None` if it is a table by the sort keys.
fn detail(format: Format) -> Option<Detail> {
    let stacks = Detail { stacks: true, ..Detail::default() };
    match format {
        Format::Text | Format::Json | Format::Csv => None,
        Format::Folded | Format::Svg => Some(stacks),
        Format::Html => Some(Detail { activity: true, ..stacks }),
        Format::Parquet => Some(Detail::SAVED),
        Format::Pprof => Some(Detail { lines: true, ..Detail::SAVED }),
        Format::Firefox => Some(Detail { times: true, ..Detail::SAVED }),
    }
}

/// What some formats need: the table, the profile, or both.
pub struct Results {
    report: Option<Report>,
    profile: Option<(Profile, Detail)>,
    pub trust: Trust,
}

impl Results {
    pub fn read(
        recordings: &[Recording],
        request: Request,
        query: &Query,
        formats: &[Format],
    ) -> Result<Self, Failure> {
        let details = || formats.iter().map(|&format| detail(format));
        let Some(detail) = details().flatten().reduce(Detail::union) else {
            let report = Report::new(recordings, spec(request, recordings, formats)?, query)?;
            return Ok(Self { trust: report.trust.clone(), report: Some(report), profile: None });
        };
        let has_table = details().any(|detail| detail.is_none());
        refuse_table_flags(&request, has_table)?;
        let Request { no_inline, hide_unresolved, .. } = request;
        let collection = Collection { detail, filters: request.filters.clone(), no_inline, hide_unresolved };
        let (report, profile) = if has_table {
            let (query, mut builder) = (&Query { stacks: true, ..query.clone() }, Builder::default());
            let report = Report::with_sink(
                recordings,
                spec(request, recordings, formats)?,
                query,
                |recording| collection.sink(recording, query),
                |recording, sinks, trust| collection.add(&mut builder, recording, query, sinks, trust),
            )?;
            (Some(report), recordings[0].session.progress.phase("profile", 0, || builder.finish()))
        } else {
            (None, collection.read(recordings, query)?)
        };
        Ok(Self { report, trust: profile.trust().clone(), profile: Some((profile, detail)) })
    }

    pub fn profile(&self) -> Option<&Profile> {
        self.profile.as_ref().map(|(profile, _)| profile)
    }

    /// This spells out every row of a table. Without filters, `trust.samples` tells the same at no cost.
    pub fn has_no_rows(&self) -> bool {
        match &self.report {
            Some(report) => report.table().sections.iter().all(|section| section.rows.is_empty()),
            None => self.profile().is_none_or(|profile| profile.rows().is_empty()),
        }
    }

    /// What a format leaves out of these results.
    pub fn warning(&self, format: Format) -> Option<String> {
        let (profile, _) = self.profile.as_ref()?;
        let events: Vec<_> = profile.events().into_iter().map(|(event, _)| event).collect();
        if matches!(format, Format::Folded | Format::Svg | Format::Firefox) && events.len() > 1 {
            let (name, others) = (format.name(), events[1..].join(", "));
            return Some(format!("{name} holds one event, {}; --event chooses another of: {others}", events[0]));
        }
        (format == Format::Firefox && profile.rows().iter().any(|row| row.time.is_none()))
            .then(|| "some samples have no times, so the timeline shows them at its start".to_owned())
    }

    /// `format` must be one of those that were given to [`Self::read`].
    pub fn write(&self, format: Format, style: &Style, out: &mut dyn Write) -> io::Result<()> {
        let unread = || io::Error::other(format!("{} output was not prepared", format.name()));
        let Some(wanted) = detail(format) else {
            let report = self.report.as_ref().ok_or_else(unread)?;
            return match format {
                Format::Json => export::write_json(&report.table(), &self.trust, out),
                Format::Csv => export::write_csv(&report.table(), &self.trust, out),
                _ => report.write(style, out),
            };
        };
        let (profile, held) = self.profile.as_ref().ok_or_else(unread)?;
        // These show every row as it is, so the detail that another output asked for must go.
        let shows_rows = matches!(format, Format::Parquet | Format::Pprof);
        let reduced = (shows_rows && *held != wanted).then(|| profile.reduced(wanted));
        let profile = reduced.as_ref().unwrap_or(profile);
        let event = || profile.events().first().map_or("", |&(event, _)| event);
        match format {
            Format::Folded => export::write_folded(profile, event(), out),
            Format::Pprof => export::write_pprof(profile, out),
            Format::Firefox => export::write_firefox(profile, event(), out),
            Format::Html => export::write_html(profile, out),
            #[cfg(feature = "parquet")]
            Format::Parquet => profile.save(out),
            #[cfg(feature = "flamegraph")]
            Format::Svg => export::write_svg(profile, event(), out),
            _ => Err(unread()),
        }
    }
}

fn spec(
    request: Request,
    recordings: &[Recording],
    formats: &[Format],
) -> Result<fastreport_output::report::Spec, Failure> {
    let spec = request.resolve(recordings).map_err(Failure::Usage)?;
    Ok(if formats.contains(&Format::Text) { spec } else { spec.without_graphs() })
}

/// Flags that choose or weigh a table's samples in ways that a profile does not follow.
fn refuse_table_flags(request: &Request, has_table: bool) -> Result<(), Failure> {
    let flags = [
        ("--split-by", request.split_by.is_some() && !has_table),
        ("--mem-mode", request.memory && !has_table),
        ("--branch-stack", request.branches == Some(true) && !has_table),
        ("--symbol-filter", request.symbol_part.is_some()),
        ("--socket-filter", request.socket.is_some()),
        ("--exclude-other", request.exclude_other),
    ];
    let refused = flags.iter().find(|(_, given)| *given);
    refused.map_or(Ok(()), |(flag, _)| Err(Failure::Usage(format!("{flag} applies only to text, json and csv output"))))
}
