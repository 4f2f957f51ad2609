//! The work of a batch, on this machine or as a step on a worker: reporting on inputs, and merging their profiles.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use fastreport_batch::{Input, Kind, Out, Outcome, Slot, Staged, Status, Total, fold_tree, for_each_input};

use fastreport_analysis::annotation::Syntax;
use fastreport_analysis::table::{GraphOptions, TableQuery};
use fastreport_format::shown;
use fastreport_output::trust;
use fastreport_passes::open;
use fastreport_passes::pass1::Inheritance;
use fastreport_passes::session::Session;
use fastreport_profile::{Builder, Profile};

use super::settings::Settings;
use crate::args::batch::BatchArgs;
use crate::args::output::Format;
use crate::commands::empty::Asked;
use crate::commands::page;
use crate::commands::results::Results;
use crate::failure::Failure;
use crate::input;

/// Each lane holds a sum that may be as large as the merged profile.
const MERGING_LANES: usize = 8;

pub struct Job<'a> {
    pub args: &'a BatchArgs,
    pub settings: Settings,
    pub session: Session,
    pub out: Out,
}

impl Job<'_> {
    pub fn slot(&self, input: &Input) -> Slot {
        Slot::of(input, self.settings.stamp)
    }

    /// Gives each input an outcome, if it has none. Only a failure to write ends this early.
    pub fn read(&self, inputs: &[Input]) -> Result<(), Failure> {
        let pending: Vec<_> = inputs.iter().filter(|input| self.out.outcome(&self.slot(input)).is_none()).collect();
        let inheritances = super::rotated::inheritances(&self.session, &self.args.folder, &pending);
        let progress = &self.session.progress;
        progress.phase("recordings", pending.len() as u64, || {
            for_each_input(&pending, |input| {
                let report = catch_unwind(AssertUnwindSafe(|| self.report(input, &inheritances)));
                let bug = "an internal error, which is a bug in fastreport";
                report.unwrap_or_else(|_| self.pass_over(input, Status::Failed, bug))?;
                progress.advance(1);
                Ok(())
            })
        })
    }

    fn report(&self, input: &Input, inheritances: &BTreeMap<PathBuf, Inheritance>) -> Result<(), Failure> {
        let path = self.args.folder.join(&input.path);
        let read = match &input.kind {
            Kind::Skipped(reason) => return self.pass_over(input, Status::Skipped, reason),
            Kind::Unreadable(reason) => return self.pass_over(input, Status::Failed, reason),
            Kind::Recording | Kind::Unsure => {
                self.results(input, &path, &inheritances.get(&path).cloned().unwrap_or_default())
            }
        };
        let (results, why_empty) = match read {
            Ok(read) => read,
            Err(failure) => {
                let is_other = input.kind == Kind::Unsure && input::is_something_else(&failure, &path);
                let status = if is_other { Status::Skipped } else { Status::Failed };
                return self.pass_over(input, status, without_path(&failure.to_string(), &path));
            }
        };
        let (staged, mut outcome) = self.write(&results, &self.settings.formats)?;
        outcome.warnings.extend(why_empty);
        let damage = trust::damage(&results.trust);
        if let Err(failure) = self.args.checks.judge(&results.trust, results.trust.samples) {
            outcome.status = Status::Rejected;
            outcome.reason = Some(failure.to_string());
        } else if let Some(first) = damage.first() {
            outcome.status = Status::Damaged;
            outcome.reason = Some(without_path(first, &path).to_owned());
        }
        outcome.warnings.splice(0..0, damage);
        Ok(self.out.publish(&self.slot(input), staged, outcome)?)
    }

    /// With a warning if they are empty.
    fn results(
        &self,
        input: &Input,
        path: &Path,
        inheritance: &Inheritance,
    ) -> Result<(Results, Option<String>), Failure> {
        let open = |session: &Session| {
            let mut recording = input::open_after(session, path, inheritance)?;
            recording.name = input.name();
            Ok(vec![recording])
        };
        let recordings = open(&self.session.with_new_catalog())?;
        let query = self.args.select.fit(&self.settings.query, &recordings)?;
        let mut results = Results::read(&recordings, &self.settings.table, &query, &self.settings.formats)?;
        if let Some(page) = &mut results.page {
            page::add_code(page, &recordings, Syntax::Att, None);
            page::add_waits(page, &recordings, &query, open)?;
        }
        if results.profile().is_some_and(|profile| profile.rows().is_empty()) {
            let warning = Asked::new(&self.settings.table, &query).warning(&recordings)?;
            return Ok((results, Some(warning)));
        }
        Ok((results, None))
    }

    fn pass_over(&self, input: &Input, status: Status, reason: &str) -> Result<(), Failure> {
        Ok(self.out.publish(&self.slot(input), self.out.stage()?, Outcome::without_report(status, reason))?)
    }

    fn write(&self, results: &Results, formats: &[Format]) -> Result<(Staged, Outcome), Failure> {
        let mut staged = self.out.stage()?;
        let trust = &results.trust;
        let mut warnings = trust::warnings(trust);
        for &format in formats {
            // What one format cannot show, such as a flame graph of nothing, costs only that file.
            let written =
                staged.try_write(&format.report_name(), |out| results.write(format, &self.settings.style, out))?;
            warnings.extend(written.err().map(|cause| format!("{} was not made: {cause}", format.report_name())));
            warnings.extend(results.warning(format));
        }
        let recordings = results.profile().into_iter().flat_map(|profile| profile.recordings().keys());
        let hosts: BTreeSet<_> = recordings.map(|recording| recording.host.clone()).collect();
        let events = results.profile().into_iter().flat_map(Profile::events);
        let events = events.map(|(name, sum)| (name.to_owned(), Total { samples: sum.samples, period: sum.period }));
        let outcome = Outcome {
            status: Status::Ok,
            hosts: hosts.into_iter().filter(|host| !host.is_empty()).collect(),
            events: events.collect(),
            samples: trust.samples,
            unresolved_samples: trust.unresolved_samples(),
            lost_samples: trust::dropped(trust),
            warnings,
            ..Outcome::default()
        };
        Ok((staged, outcome))
    }

    /// The sum of the saved profiles of those inputs that have a report, and of some partial sums.
    pub fn merge(&self, inputs: &[Input], parts: &[PathBuf]) -> Result<Profile, Failure> {
        let progress = &self.session.progress;
        let detail = self.settings.merged_detail;
        let add_input = |sum: &mut Builder, input: &Input| {
            let slot = self.slot(input);
            progress.advance(1);
            if !self.out.outcome(&slot).is_some_and(|outcome| outcome.status.has_report()) {
                return Ok(());
            }
            input::load(&self.out.path(&slot).join(Format::Parquet.report_name()))
                .map(|mut profile| {
                    // An input that is a saved profile brings names of its own, which other inputs may have too.
                    if detail.origins && profile.recordings().keys().any(|run| run.name != input.name()) {
                        profile.qualify_recordings(&input.name());
                    }
                    sum.merge_reduced(&profile, detail);
                })
                .or_else(|error| {
                    self.out.clear(&slot)?;
                    self.pass_over(input, Status::Failed, &format!("{error:#}; the next run makes it again"))
                })
        };
        let add_part = |sum: &mut Builder, path: &PathBuf| input::load(path).map(|profile| sum.merge(&profile));
        progress.phase("merge", inputs.len() as u64, || {
            let mut sum = fold_tree(inputs, MERGING_LANES, add_input, Builder::absorb)?;
            sum.absorb(fold_tree(parts, MERGING_LANES, add_part, Builder::absorb)?);
            Ok(sum.finish())
        })
    }

    pub fn write_merged(&self, slot: &Slot, profile: Profile) -> Result<(), Failure> {
        let recordings = [open::saved_profile(&self.session, "merged".into(), profile)];
        let query = Settings::merged_query(self.args);
        let formats = self.settings.merged_formats();
        let read = |table: &TableQuery| Results::read(&recordings, table, &query, &formats);
        let (mut results, note) = match read(&self.settings.table) {
            Err(Failure::Usage(_)) => {
                let note = "it has the default rows, as saved profiles do not keep what the chosen ones need";
                (
                    read(&TableQuery { call_graphs: Some(GraphOptions::default()), ..TableQuery::default() })?,
                    Some(note.to_owned()),
                )
            }
            results => (results?, None),
        };
        if let Some(page) = &mut results.page {
            page.name_filters_of(&self.settings.query);
            page.filters.extend(self.args.select.time_text().map(|times| format!("--time {times}")));
        }
        let (staged, mut outcome) = self.session.progress.phase("output", 0, || self.write(&results, &formats))?;
        outcome.warnings.extend(note);
        if outcome.events.is_empty() {
            outcome.warnings.push("no samples to report; the index says why for each input".to_owned());
        }
        Ok(self.out.publish(slot, staged, outcome)?)
    }
}

/// The index names the input already.
fn without_path<'a>(message: &'a str, path: &Path) -> &'a str {
    message.strip_prefix(&format!("{}: ", shown(path))).unwrap_or(message)
}
