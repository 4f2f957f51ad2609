//! From a recording to encoded batches, in order.

use std::io;
use std::panic::resume_unwind;
use std::sync::mpsc::sync_channel;
use std::thread::{self, ScopedJoinHandle};

use fastreport_passes::model::Error;
use fastreport_passes::pass2;
use fastreport_passes::recording::Recording;
use fastreport_profile::Trust;

use super::batch::Batch;
use super::column::{Column, Content};
use super::row::RowWriter;
use crate::query::Query;

/// The most batches that wait for the one that is being written.
const MOST_WAITING: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct SampleQuery<'a> {
    pub query: &'a Query,
    pub columns: &'a [Column],
}

pub struct Streamed {
    pub rows: u64,
    pub trust: Trust,
}

#[derive(Default)]
struct Rows {
    bytes: Vec<u8>,
    count: usize,
}

impl SampleQuery<'_> {
    /// Calls `encode` with each batch, on many threads, and `write` with the results, in order. A batch takes about
    /// `batch_bytes`, with four for each name. Where batches end does not depend on the number of threads.
    pub fn stream<T: Send>(
        &self,
        recording: &Recording,
        batch_bytes: usize,
        encode: impl Fn(Batch<'_>) -> io::Result<T> + Sync,
        mut write: impl FnMut(T) -> io::Result<()> + Send,
    ) -> Result<Streamed, Error> {
        let pass = self.query.pass(self.columns.iter().any(|column| matches!(column.content, Content::Stack)));
        let encode = &|rows: Rows| encode(Batch::of(&rows.bytes, rows.count, self.columns, &recording.machine.catalog));
        // The pool's threads are all taken by the pass, so each batch gets one of its own.
        thread::scope(|scope| {
            let (announce, announced) = sync_channel::<ScopedJoinHandle<'_, io::Result<T>>>(
                (rayon::current_num_threads() / 2).min(MOST_WAITING),
            );
            let write_all = move || announced.into_iter().try_for_each(|encoder| write(joined(encoder)?));
            let writer = thread::Builder::new().spawn_scoped(scope, write_all).map_err(Error::Output)?;
            let hand_on = move |rows: Rows| {
                let encoder = thread::Builder::new().spawn_scoped(scope, move || encode(rows))?;
                // This fails only if the writer has, which then has the cause.
                announce.send(encoder).map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe))
            };

            let mut rows = Rows::default();
            let mut total = 0;
            let add = |_, row: &[u8]| {
                if rows.count > 0 && rows.bytes.len() + row.len() > batch_bytes {
                    hand_on(std::mem::replace(&mut rows, Rows { bytes: Vec::with_capacity(batch_bytes), count: 0 }))?;
                }
                rows.bytes.extend_from_slice(row);
                rows.count += 1;
                total += 1;
                Ok(())
            };
            let mut read =
                pass2::run_ordered(recording, &pass, || RowWriter::new(self.query, self.columns, recording), add);
            if rows.count > 0 {
                read = read.and_then(|trust| hand_on(rows).map(|()| trust).map_err(Error::Output));
            }
            drop(hand_on);
            joined(writer).map_err(Error::Output).and(read).map(|trust| Streamed { rows: total, trust })
        })
    }
}

fn joined<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}
