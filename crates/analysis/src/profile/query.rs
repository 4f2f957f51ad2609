//! From recordings to one [`Profile`].

use fastreport_passes::model::{Error, EventInfo};
use fastreport_passes::pass2::{Pass, Sink};
use fastreport_passes::recording::Recording;
use fastreport_profile::{self as profile, Activity, Builder, Detail, Profile, Trust};

use super::collect::{Collected, Collector};
use super::placing::Placing;
use crate::query::Query;
use crate::shards::lock;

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
        Ok(recordings[0].session.progress.phase_on_pool("profile", || builder.finish()))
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
            return self.query.run(recording, pass, make);
        }
        let shared = Collected::default();
        let collector = || Collector::new(self.query, self.detail, &shared, recording, placing);
        let trust = self.query.run(recording, pass, || (make(), collector()))?;
        recording.session.progress.phase_on_pool("profile", || {
            let Collected { frames, contexts, stacks, activity, .. } = shared;
            let (frames, parts) = rayon::join(|| frames.add_to(to, &recording.machine.catalog), || stacks.into_parts());
            to.add_counted(parts, &frames, contexts.into_keys());
            self.add_activity(to, recording, &lock(&activity));
        });
        to.add_trust(&trust);
        Ok(trust)
    }

    fn add_activity(&self, to: &mut Builder, recording: &Recording, collected: &Activity) {
        let mut add = |recording, activity: &Activity| {
            let merged = to.recording(recording);
            if self.detail.activity {
                merged.merge(activity);
            }
        };
        match recording.saved() {
            Some(saved) => saved.recordings().iter().for_each(|(recording, own)| add(recording.clone(), own)),
            None => add(describe(recording), collected),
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
