//! Queries in the background. They run one after another, as each uses every core.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;

use fastreport_passes::recording::Recording;
use fastreport_passes::session::CancelToken;

/// The error is a message for the user.
pub type Answer<T> = Result<T, String>;
type Job = Box<dyn FnOnce(&[Recording]) + Send>;

pub struct Jobs(Sender<Job>);

/// A query that was started. Dropping it cancels the query.
pub struct Task<T> {
    answer: Receiver<Answer<T>>,
    cancel: CancelToken,
}

impl Jobs {
    /// `finished` is called after each job.
    pub fn start(recordings: Arc<[Recording]>, finished: impl Fn() + Send + 'static) -> Self {
        let (sender, queue) = mpsc::channel::<Job>();
        thread::spawn(move || {
            for job in queue {
                job(&recordings);
                finished();
            }
        });
        Self(sender)
    }

    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&[Recording], &CancelToken) -> Answer<T> + Send + 'static,
    ) -> Task<T> {
        let (sender, answer) = mpsc::channel();
        let cancel = CancelToken::default();
        let token = cancel.clone();
        // If the thread is gone, so is `sender`, and polling says so.
        _ = self.0.send(Box::new(move |recordings| {
            if !token.is_cancelled() {
                _ = sender.send(work(recordings, &token));
            }
        }));
        Task { answer, cancel }
    }
}

/// Takes the task out of `slot` once it has an answer.
pub fn poll<T>(slot: &mut Option<Task<T>>) -> Answer<Option<T>> {
    let answer = match slot.as_ref().map(|task| task.answer.try_recv()) {
        None | Some(Err(TryRecvError::Empty)) => return Ok(None),
        Some(Err(TryRecvError::Disconnected)) => Err("the query ended without an answer".to_owned()),
        Some(Ok(answer)) => answer,
    };
    *slot = None;
    answer.map(Some)
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}
