//! From recordings to one [`Profile`].

use fastreport_passes::model::{Error, EventInfo};
use fastreport_passes::pass2::{self, Pass};
use fastreport_passes::recording::Recording;
use fastreport_profile::{self as profile, Activity, Builder, Detail, Profile, Trust};
use rayon::prelude::*;

use super::collect::Collector;
use crate::query::Query;

/// What a profile is to hold.
#[derive(Clone, Copy, Debug)]
pub struct ProfileQuery<'a> {
    pub query: &'a Query,
    pub detail: Detail,
}

impl<'a> ProfileQuery<'a> {
    /// `recordings` must not be empty. [`Report::with_profile`](crate::Report::with_profile) shares the pass with a table.
    pub fn read(&self, recordings: &'a [Recording]) -> Result<Profile, Error> {
        let pass = self.query.pass(self.detail.stacks);
        let mut builder = Builder::default();
        for recording in recordings {
            let (sinks, trust) = match self.whole(recording) {
                Some(_) => Default::default(),
                None => pass2::run(recording, &pass, || self.sink(recording))?,
            };
            self.add(&mut builder, recording, sinks, &trust);
        }
        Ok(recordings[0].session.progress.phase("profile", 0, || builder.finish()))
    }

    pub(crate) fn sink(&self, recording: &'a Recording) -> Option<Collector<'a>> {
        self.whole(recording).is_none().then(|| Collector::new(self.query, self.detail, recording))
    }

    /// Adds what the sinks of one recording have collected.
    pub(crate) fn add(
        &self,
        to: &mut Builder,
        recording: &Recording,
        sinks: Vec<Option<Collector<'_>>>,
        trust: &Trust,
    ) {
        if let Some(saved) = self.whole(recording) {
            return to.merge_reduced(saved, self.detail);
        }
        let (builders, activities): (Vec<_>, Vec<_>) = sinks.into_iter().flatten().map(Collector::into_parts).unzip();
        let mut add_activity = |recording, activity: &Activity| {
            let merged = to.recording(recording);
            if self.detail.activity {
                merged.merge(activity);
            }
        };
        match recording.saved() {
            Some(saved) => saved.recordings().iter().for_each(|(recording, own)| add_activity(recording.clone(), own)),
            None => {
                let mut own = Activity::default();
                activities.iter().for_each(|part| own.merge(part));
                add_activity(describe(recording), &own);
            }
        }
        let join = |mut sum: Builder, part| {
            sum.absorb(part);
            sum
        };
        recording
            .session
            .progress
            .phase("profile", 0, || to.absorb(builders.into_par_iter().reduce(Builder::default, join)));
        to.add_trust(trust);
    }

    /// A saved profile from which nothing is left out, and which therefore needs no replay.
    fn whole<'r>(&self, recording: &'r Recording) -> Option<&'r Profile> {
        let all_frames = !self.query.no_inline && self.query.max_stack == Pass::DEFAULT_MAX_STACK;
        if all_frames && self.query.selection.is_everything() { recording.saved() } else { None }
    }
}

fn describe(recording: &Recording) -> profile::Recording {
    let command = recording.container().and_then(|container| container.features.command_line()).unwrap_or_default();
    profile::Recording {
        host: recording.host.clone(),
        name: recording.name.clone(),
        command: command.join(" "),
        events: EventInfo::distinct_names(&recording.events),
    }
}
