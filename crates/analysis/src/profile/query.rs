//! From recordings to one [`Profile`].

use fastreport_passes::model::{Error, EventInfo};
use fastreport_passes::pass2::{Pass, Sink};
use fastreport_passes::recording::Recording;
use fastreport_profile::{self as profile, Activity, Builder, Detail, Profile, Trust};
use rayon::prelude::*;

use super::collect::Collector;
use super::frame_table::FrameTable;
use super::placing::Placing;
use crate::query::Query;

/// What a profile is to hold.
#[derive(Clone, Copy, Debug)]
pub struct ProfileQuery<'a> {
    pub query: &'a Query,
    pub detail: Detail,
}

impl ProfileQuery<'_> {
    /// `recordings` must not be empty. [`Report::with_profile`](crate::Report::with_profile) shares the pass with a table.
    pub fn read(&self, recordings: &[Recording]) -> Result<Profile, Error> {
        let mut builder = Builder::default();
        for recording in recordings {
            recording.while_open(|recording| self.read_into(&mut builder, recording))?;
        }
        Ok(recordings[0].session.progress.phase("profile", 0, || builder.finish()))
    }

    /// Adds the samples of an open recording `to` a profile.
    pub(super) fn read_into(&self, to: &mut Builder, recording: &Recording) -> Result<(), Error> {
        if let Some(saved) = self.whole(recording) {
            to.merge_reduced(saved, self.detail);
            return Ok(());
        }
        let Detail { stacks, times, activity, .. } = self.detail;
        let pass = Pass { sums_repeats: !times && !activity, ..self.query.pass(stacks) };
        self.read_beside(to, recording, &pass, None, || ()).map(drop)
    }

    /// Makes a pass over an open recording, adds its samples `to` a profile, and gives them to the sinks of `make` too.
    pub(crate) fn read_beside<S: Sink>(
        &self,
        to: &mut Builder,
        recording: &Recording,
        pass: &Pass,
        placing: Option<&Placing>,
        make: impl Fn() -> S + Sync,
    ) -> Result<Trust, Error> {
        if let Some(saved) = self.whole(recording) {
            to.merge_reduced(saved, self.detail);
            return Ok(self.query.run(recording, pass, make)?.1);
        }
        let frames = FrameTable::default();
        let (sinks, trust) = self
            .query
            .run(recording, pass, || (make(), Collector::new(self.query, self.detail, &frames, recording, placing)))?;
        recording.session.progress.phase("profile", 0, || {
            let parts = sinks.into_par_iter().with_max_len(1).map(|(_, collector)| collector.into_parts());
            let (counted, activities) = parts.unzip();
            let frames = frames.add_to(to, &recording.machine.catalog);
            to.add_counted(counted, &frames);
            self.add_activity(to, recording, activities);
        });
        to.add_trust(&trust);
        Ok(trust)
    }

    fn add_activity(&self, to: &mut Builder, recording: &Recording, parts: Vec<Activity>) {
        let mut add = |recording, activity: &Activity| {
            let merged = to.recording(recording);
            if self.detail.activity {
                merged.merge(activity);
            }
        };
        match recording.saved() {
            Some(saved) => saved.recordings().iter().for_each(|(recording, own)| add(recording.clone(), own)),
            None => {
                let mut own = Activity::default();
                parts.iter().for_each(|part| own.merge(part));
                add(describe(recording), &own);
            }
        }
    }

    /// A saved profile from which nothing is left out, and which therefore needs no replay.
    fn whole<'r>(&self, recording: &'r Recording) -> Option<&'r Profile> {
        let all_frames = !self.query.no_inline && self.query.max_stack == Pass::DEFAULT_MAX_STACK;
        if all_frames && self.query.selection.is_everything() { recording.saved() } else { None }
    }
}

pub(super) fn describe(recording: &Recording) -> profile::Recording {
    let command = recording.container().and_then(|container| container.features.command_line()).unwrap_or_default();
    profile::Recording {
        host: recording.host.clone(),
        name: recording.name.clone(),
        command: command.join(" "),
        events: EventInfo::distinct_names(&recording.events),
    }
}
