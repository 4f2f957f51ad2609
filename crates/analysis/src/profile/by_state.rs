//! A profile has no place for a thread's state, so a timeline of waits is made of one profile for each.

use fastreport_passes::model::Error;
use fastreport_passes::recording::Recording;
use fastreport_passes::schedule::ThreadState;
use fastreport_profile::Profile;

use super::query::ProfileQuery;

impl ProfileQuery<'_> {
    /// The profile of each state that has samples. There are none unless the samples are waiting or wall-clock time.
    pub fn read_by_state(&self, recordings: &[Recording]) -> Result<Vec<(ThreadState, Profile)>, Error> {
        let has_states = |recording: &Recording| recording.schedule().and_then(|it| it.view.event_name()).is_some();
        let mut profiles = Vec::new();
        if !recordings.iter().all(has_states) {
            return Ok(profiles);
        }
        let chosen = &self.query.selection.states;
        for state in ThreadState::ALL.into_iter().filter(|state| chosen.is_empty() || chosen.contains(state)) {
            let mut query = self.query.clone();
            query.selection.states = vec![state];
            let profile = ProfileQuery { query: &query, detail: self.detail }.read(recordings)?;
            if !profile.rows().is_empty() {
                profiles.push((state, profile));
            }
        }
        Ok(profiles)
    }
}
