//! Work that the writer of an ordered pass hands back to the workers, such as compressing what it has put in order.

use std::collections::VecDeque;
use std::io;

use crossbeam_channel::{Receiver, Sender, bounded, select_biased, unbounded};
use fastreport_parallel::map_all;

use super::bell::Bell;

type Chore = Box<dyn FnOnce() + Send>;

/// The chores that no worker has begun. Clones share them.
#[derive(Clone)]
pub struct Chores {
    give: Sender<Chore>,
    pub(super) waiting: Receiver<Chore>,
    /// It rings for the other jobs of the pass too.
    pub(super) bell: Bell,
}

impl Default for Chores {
    fn default() -> Self {
        let (give, waiting) = unbounded();
        Self { give, waiting, bell: Bell::default() }
    }
}

impl Chores {
    /// For those that are left once the pass is over.
    pub fn do_on_pool(&self) {
        let workers = rayon::current_num_threads().min(self.waiting.len());
        map_all(0..workers, |_| self.waiting.try_iter().for_each(|chore| chore()));
    }
}

/// Chores of one kind, whose results are taken in the order that they were started.
pub struct Backlog<T> {
    chores: Chores,
    results: VecDeque<Receiver<io::Result<T>>>,
}

impl<T: Send + 'static> Backlog<T> {
    pub fn new(chores: &Chores) -> Self {
        Self { chores: chores.clone(), results: VecDeque::new() }
    }

    /// `work` must not wait for other chores.
    pub fn start(&mut self, work: impl FnOnce() -> io::Result<T> + Send + 'static) {
        let (send, result) = bounded(1);
        _ = self.chores.give.send(Box::new(move || _ = send.send(work())));
        self.chores.bell.ring();
        self.results.push_back(result);
    }

    /// The oldest result, if it is ready. If more than `most` are left to take, it does chores itself until that one
    /// is.
    pub fn take(&mut self, most: usize) -> io::Result<Option<T>> {
        let must_wait = self.results.len() > most;
        let Some(oldest) = self.results.pop_front_if(|oldest| must_wait || !oldest.is_empty()) else { return Ok(None) };
        loop {
            select_biased! {
                recv(oldest) -> result => return result.map_err(io::Error::other)?.map(Some),
                recv(self.chores.waiting) -> chore => chore.into_iter().for_each(|chore| chore()),
            }
        }
    }
}

#[test]
fn results_come_in_order_whoever_does_the_chores() {
    let chores = Chores::default();
    let mut backlog = Backlog::new(&chores);
    (0..5)
        .for_each(|number| backlog.start(move || if number == 3 { Err(io::Error::other("full")) } else { Ok(number) }));
    assert_eq!(backlog.take(5).unwrap(), None);
    assert_eq!(backlog.take(4).unwrap(), Some(0));
    assert_eq!(backlog.take(4).unwrap(), None);
    chores.do_on_pool();
    let rest = Vec::from_iter((0..5).map(|_| backlog.take(9).map_err(|error| error.to_string())));
    assert_eq!(rest, [Ok(Some(1)), Ok(Some(2)), Err("full".into()), Ok(Some(4)), Ok(None)]);
}
