//! Workers take turns at being the writer. A thread of its own would have to wait for a core while they ran out of jobs.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::text::Text;
use super::worker::Done;
use super::writer::{Progress, Writer};
use crate::model::Error;

pub(super) struct SharedWriter<'a, Write>(Mutex<State<'a, Write>>);

struct State<'a, Write> {
    /// The worker whose turn it is takes it away. It is dropped at the end, which closes the queues of jobs.
    idle: Option<(Writer<'a>, Write)>,
    done: Vec<Done>,
    /// With the texts that are left to free.
    outcome: Result<Vec<Text>, Error>,
}

impl<'a, Write: FnMut(&mut Text) -> io::Result<()>> SharedWriter<'a, Write> {
    /// Starts the first jobs. `write` must not use the pool, where it might be given a worker's loop to run.
    pub fn start(writer: Writer<'a>, write: Write) -> Self {
        let shared = Self(Mutex::new(State { idle: Some((writer, write)), done: Vec::new(), outcome: Ok(Vec::new()) }));
        shared.take_turn(shared.lock());
        shared
    }

    /// Unless another worker is the writer, this one is until there is nothing to write.
    pub fn deliver(&self, done: Done) {
        let mut state = self.lock();
        state.done.push(done);
        self.take_turn(state);
    }

    pub fn into_outcome(self) -> Result<Vec<Text>, Error> {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner).outcome
    }

    fn take_turn<'s>(&'s self, mut state: MutexGuard<'s, State<'a, Write>>) {
        let Some((mut writer, mut write)) = state.idle.take() else { return };
        loop {
            let done = std::mem::take(&mut state.done);
            drop(state);
            let progress = writer.step(done, &mut write);
            state = self.lock();
            match progress {
                Ok(Progress::Waits) if state.done.is_empty() => return state.idle = Some((writer, write)),
                Ok(Progress::Waits | Progress::Wrote) => {}
                Ok(Progress::Finished) => return state.outcome = Ok(writer.into_spare_texts()),
                Err(error) => return state.outcome = Err(error),
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, State<'a, Write>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
