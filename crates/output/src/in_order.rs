//! Text that is made in parallel and written in order, in memory that does not depend on how long it is.

use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, Scope};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use fastreport_parallel::{own_workers, worker_share};

/// What the blocks that are being made may hold together, and the least and the most for each. Each block wakes the
/// writer, which takes a core from a maker where there are few.
const ALL_BLOCK_BYTES: usize = 4 << 20;
const BLOCK_BYTES: RangeInclusive<usize> = 256 << 10..=768 << 10;
/// What all parts together may hold, beyond a block each.
const WAITING_BYTES: usize = 16 << 20;
/// So many outrun any pipe or disk. More would only wait for the writer, each with all that its part needs.
const MOST_THREADS: usize = 16;

pub(crate) fn block_bytes() -> usize {
    worker_share(ALL_BLOCK_BYTES, BLOCK_BYTES)
}

/// The text of one part, which is handed on a block at a time.
pub(crate) struct Blocks<'a> {
    pub text: Vec<u8>,
    block_bytes: usize,
    handed_on: u64,
    /// Blocks that have been written. Fresh memory takes longer to touch than to fill.
    spare: &'a Receiver<Vec<u8>>,
    to: &'a mut dyn FnMut(Vec<u8>) -> io::Result<()>,
}

impl Blocks<'_> {
    /// Hands the text on if there is enough of it. Positions in `text` then lose their meaning.
    #[inline]
    pub fn spill(&mut self) -> io::Result<()> {
        if self.text.len() >= self.block_bytes {
            self.handed_on += self.text.len() as u64;
            (self.to)(std::mem::take(&mut self.text))?;
            self.text = self.spare.try_recv().unwrap_or_default();
            self.text.reserve(self.block_bytes + 1024);
        }
        Ok(())
    }

    /// How many bytes the part has so far.
    pub fn position(&self) -> u64 {
        self.handed_on + self.text.len() as u64
    }
}

/// Writes the text that `make` gives for each of the `parts`.
pub(crate) fn write<T: Sync>(
    parts: &[T],
    out: &mut dyn Write,
    make: impl Fn(&T, &mut Blocks<'_>) -> io::Result<()> + Sync,
) -> io::Result<()> {
    write_on(own_workers(), parts, out, make)
}

fn write_on<T: Sync>(
    threads: usize,
    parts: &[T],
    out: &mut dyn Write,
    make: impl Fn(&T, &mut Blocks<'_>) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let block_bytes = block_bytes();
    let (give_back, spare) = unbounded();
    let make = |part: &T, to: &mut dyn FnMut(Vec<u8>) -> io::Result<()>| {
        let text = spare.try_recv().unwrap_or_default();
        let mut blocks = Blocks { text, block_bytes, handed_on: 0, spare: &spare, to };
        make(part, &mut blocks)?;
        (blocks.to)(blocks.text)
    };
    let mut write = |mut block: Vec<u8>| {
        out.write_all(&block)?;
        block.clear();
        _ = give_back.send(block);
        Ok(())
    };
    let threads = threads.min(parts.len()).min(MOST_THREADS);
    if threads <= 1 {
        return parts.iter().try_for_each(|part| make(part, &mut write));
    }
    let (announce, announced) = bounded::<Receiver<Vec<u8>>>(2 * threads);
    let blocks_each = (WAITING_BYTES / block_bytes / (2 * threads)).max(1);
    let stopped = AtomicBool::new(false);
    let unclaimed = Mutex::new(Some((parts.iter(), announce)));
    // Parts are announced as they are claimed, so the one that the writer waits for is always being made.
    let claim = || -> Option<(&T, Sender<Vec<u8>>)> {
        let mut unclaimed = unclaimed.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut parts, announce) = unclaimed.take()?;
        if stopped.load(Relaxed) {
            return None;
        }
        let part = parts.next()?;
        let (send, receive) = bounded(blocks_each);
        announce.send(receive).ok()?;
        *unclaimed = Some((parts, announce));
        Some((part, send))
    };
    let work = |(part, send): (&T, Sender<Vec<u8>>)| {
        // It fails only if the writer has, which then has the cause.
        _ = make(part, &mut |text| send.send(text).map_err(|_| io::ErrorKind::BrokenPipe.into()));
    };
    thread::scope(|scope| {
        start(scope, threads, &claim, &work)?;
        let written = announced.iter().flatten().try_for_each(write);
        // A part that is left in the channel would keep its maker waiting.
        stopped.store(true, Relaxed);
        announced.iter().for_each(drop);
        written
    })
}

/// Starts up to so many `threads`, which may wait for the writer, as those of the pool must not. Each starts two more
/// once it has a part, so a short text is done before most are. One is enough, if no more can be started.
fn start<'scope, Part>(
    scope: &'scope Scope<'scope, '_>,
    threads: usize,
    claim: &'scope (impl Fn() -> Option<Part> + Sync),
    work: &'scope (impl Fn(Part) + Sync),
) -> io::Result<()> {
    let run = move || {
        let Some(first) = claim() else { return };
        for share in [threads / 2, (threads - 1) / 2].into_iter().filter(|&share| share > 0) {
            _ = start(scope, share, claim, work);
        }
        work(first);
        std::iter::from_fn(claim).for_each(work);
    };
    thread::Builder::new().spawn_scoped(scope, run).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Part `n` is `n` squared thousand bytes of `n`.
    fn make(&part: &u8, blocks: &mut Blocks<'_>) -> io::Result<()> {
        (0..usize::from(part).pow(2)).try_for_each(|_| {
            blocks.text.extend([part; 1000]);
            blocks.spill()
        })
    }

    #[test]
    fn parts_keep_their_order_and_a_full_output_ends_the_work() {
        let parts = [90, 0, 3, 100, 1, 40, 2, 2, 95, 7, 99, 98, 97];
        let expected = Vec::from_iter(parts.iter().flat_map(|&part| vec![part; 1000 * usize::from(part).pow(2)]));
        for threads in [1, 2, 5] {
            let mut out = Vec::new();
            write_on(threads, &parts, &mut out, make).unwrap();
            assert!(out == expected);
            let error = write_on(threads, &parts, &mut &mut [0; 100_000][..], make).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::WriteZero);
        }
    }
}
