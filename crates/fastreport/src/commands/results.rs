//! One reading of the inputs, and each format made from it.

use std::io::{self, Write};

use fastreport_analysis::profile::{FileMapping, Overview, ProfileQuery, file_mappings};
use fastreport_analysis::table::{Mode, TableQuery};
use fastreport_analysis::{Query, Report};
use fastreport_output::export::{self, ReportPage};
use fastreport_output::report::{self, Style, plain_table};
use fastreport_passes::recording::Recording;
use fastreport_passes::schedule::ThreadState;
use fastreport_passes::session::ReadAhead;
use fastreport_profile::{Detail, Profile, Trust};

use crate::args::output::Format;
use crate::failure::Failure;

/// What a format needs of a profile, or `None` if it is a table by the sort keys or the page.
fn detail(format: Format) -> Option<Detail> {
    let stacks = Detail { stacks: true, ..Detail::default() };
    match format {
        Format::Text | Format::Json | Format::Csv | Format::Html => None,
        Format::Folded | Format::Svg => Some(stacks),
        Format::Parquet => Some(Detail::SAVED),
        Format::Pprof => Some(Detail { lines: true, ..Detail::SAVED }),
        Format::Firefox => Some(Detail { times: true, ..Detail::SAVED }),
    }
}

/// What some formats need: the table, the profile, or both.
#[derive(Default)]
pub struct Results {
    report: Option<Report>,
    profile: Option<(Profile, Detail)>,
    /// For a timeline of waits.
    by_state: Vec<(ThreadState, Profile)>,
    /// Empty unless a format has addresses.
    mappings: Vec<FileMapping>,
    pub page: Option<ReportPage>,
    pub trust: Trust,
}

impl Results {
    /// What [`Self::read`] is going to need of the most sampled files.
    pub fn read_ahead(table: &TableQuery, query: &Query, formats: &[Format]) -> ReadAhead {
        let has_stacks = |&format: &Format| format == Format::Html || detail(format).is_some();
        let shows_frames = table.children != Some(false) || formats.iter().any(has_stacks);
        if shows_frames && !query.no_inline { ReadAhead::Inlines } else { ReadAhead::Symbols }
    }

    pub fn read(
        recordings: &[Recording],
        table: &TableQuery,
        query: &Query,
        formats: &[Format],
    ) -> Result<Self, Failure> {
        let others = Vec::from_iter(formats.iter().copied().filter(|&format| format != Format::Html));
        if others.len() == formats.len() {
            return Self::read_without_page(recordings, table, query, formats);
        }
        let mut results = if others.is_empty() {
            refuse_table_flags(table)?;
            Self::default()
        } else {
            Self::read_without_page(recordings, table, query, &others)?
        };
        let overview = Overview::read_with_addresses(recordings, query, Overview::MOST_PLACED)?;
        results.trust = overview.profile.trust().clone();
        Ok(Self { page: Some(ReportPage::new(overview, query)), ..results })
    }

    fn read_without_page(
        recordings: &[Recording],
        table: &TableQuery,
        query: &Query,
        formats: &[Format],
    ) -> Result<Self, Failure> {
        let spec = || {
            let spec = table.clone().resolve(recordings, query)?;
            Ok::<_, Failure>(if formats.contains(&Format::Text) { spec } else { spec.without_graphs() })
        };
        let details = || formats.iter().map(|&format| detail(format));
        let Some(detail) = details().flatten().reduce(Detail::union) else {
            let report = Report::new(recordings, spec()?)?;
            return Ok(Self { trust: report.trust.clone(), report: Some(report), ..Self::default() });
        };
        let wanted = ProfileQuery { query, detail };
        let (report, profile) = if details().any(|detail| detail.is_none()) {
            let (report, profile) = Report::with_profile(recordings, spec()?, &wanted)?;
            (Some(report), profile)
        } else {
            refuse_table_flags(table)?;
            (None, wanted.read(recordings)?)
        };
        let by_state = if formats.contains(&Format::Firefox) { wanted.read_by_state(recordings)? } else { Vec::new() };
        let mappings = if detail.lines { file_mappings(recordings)? } else { Vec::new() };
        Ok(Self {
            report,
            trust: profile.trust().clone(),
            profile: Some((profile, detail)),
            by_state,
            mappings,
            page: None,
        })
    }

    pub fn profile(&self) -> Option<&Profile> {
        self.profile.as_ref().map(|(profile, _)| profile)
    }

    pub fn has_no_rows(&self) -> bool {
        match &self.report {
            Some(report) => report
                .table
                .sections
                .iter()
                .flat_map(|section| section.levels.last())
                .all(|level| level.rows.is_empty()),
            None => {
                let of_page = self.page.as_ref().map(|page| &page.overviews[0].profile);
                self.profile().or(of_page).is_none_or(|profile| profile.rows().is_empty())
            }
        }
    }

    /// What a format leaves out of these results.
    pub fn warning(&self, format: Format) -> Option<String> {
        let holds_one_event = matches!(format, Format::Folded | Format::Svg | Format::Firefox);
        let (profile, _) = self.profile.as_ref().filter(|_| holds_one_event)?;
        let events: Vec<_> = profile.events().into_iter().map(|(event, _)| event).collect();
        if events.len() > 1 {
            let name = format.name();
            let others = events[1..].join(", ");
            return Some(format!("{name} holds one event, {}; --event chooses another of: {others}", events[0]));
        }
        (format == Format::Firefox && profile.rows().iter().any(|row| row.time.is_none()))
            .then(|| "some samples have no times, so the timeline shows them at its start".to_owned())
    }

    /// `format` must be one of those that were given to [`Self::read`].
    pub fn write(&self, format: Format, style: &Style, out: &mut dyn Write) -> io::Result<()> {
        let unread = || io::Error::other(format!("{} output was not prepared", format.name()));
        if format == Format::Html {
            return self.page.as_ref().ok_or_else(unread)?.write(out);
        }
        let Some(wanted) = detail(format) else {
            let report = self.report.as_ref().ok_or_else(unread)?;
            return match format {
                Format::Json => export::write_json(&plain_table(&report.table, style), &self.trust, out),
                Format::Csv => export::write_csv(&plain_table(&report.table, style), &self.trust, out),
                _ => report::write(report, style, out),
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
            Format::Pprof => export::write_pprof(profile, &self.mappings, out),
            Format::Firefox if !self.by_state.is_empty() => export::write_firefox_states(&self.by_state, event(), out),
            Format::Firefox => export::write_firefox(profile, event(), out),
            #[cfg(feature = "parquet")]
            Format::Parquet => profile.save(out),
            #[cfg(feature = "flamegraph")]
            Format::Svg => export::write_svg(profile, event(), out),
            _ => Err(unread()),
        }
    }
}

/// Flags that shape a table, and that would change nothing where there is none.
fn refuse_table_flags(table: &TableQuery) -> Result<(), Failure> {
    let flags = [
        ("--split-by", table.split_by.is_some()),
        ("--mem-mode", table.mode == Some(Mode::Memory)),
        ("--branch-stack", table.mode == Some(Mode::Branch)),
    ];
    let refused = flags.iter().find(|(_, given)| *given);
    refused.map_or(Ok(()), |(flag, _)| Err(Failure::Usage(format!("{flag} applies only to text, json and csv output"))))
}
