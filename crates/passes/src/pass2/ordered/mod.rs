//! Output in time order, formatted and merged in parallel and streamed in bounded memory.
//!
//! Units are started in order of their earliest item, and a worker formats a whole unit into a text. Once the units up
//! to some point are in, all that precedes the next one's earliest item is final, and goes to a worker to be merged.
//! One worker at a time hands out both kinds of job, and writes the merged texts in turn.
//!
//! ```text
//! data.0  [--A--][---C---][--E--]      Once A, B and C are in, all before
//! data.1    [----B----][--D--]         the start of D is merged, and A is freed.
//! ```
//!
//! So memory follows the number of units that overlap in time, which is about the number of CPUs recorded.

mod bell;
mod chores;
mod schedule;
mod shared_writer;
mod text;
mod turns;
mod worker;
mod writer;

use std::io::{self, Write};

use crossbeam_channel::bounded;
use fastreport_parallel::{map_all, map_packed};
use fastreport_profile::Trust;
use fastreport_units::Timestamp;

pub use self::chores::{Backlog, Chores};
use self::schedule::{schedule, windows};
use self::shared_writer::SharedWriter;
use self::text::Rank;
pub use self::text::Text;
pub use self::worker::Formatter;
use self::worker::Window;
use self::writer::Writer;
use super::pass::Pass;
use super::tally::{Tally, summarize};
use super::units::Queue;
use crate::model::Error;
use crate::recording::Recording;

/// Giving back so much memory is worth a job.
const FREED_BYTES: usize = 16 << 20;

/// Formats the samples of `pass`, and calls `write` with the time and bytes of each, in order of time. It is called
/// on the pool, and must not start jobs there.
pub fn run_ordered<F: Formatter>(
    recording: &Recording,
    pass: &Pass,
    make: impl Fn() -> F + Sync,
    mut write: impl FnMut(Timestamp, &[u8]) -> io::Result<()> + Send,
) -> Result<Trust, Error> {
    run(recording, pass, true, &Chores::default(), make, |text| {
        text.iter().try_for_each(|(time, bytes)| write(time, bytes))
    })
}

/// The same for many items at once. `write` may exchange their text for a used one, and the workers do any `chores`
/// that it starts.
pub fn run_ordered_texts<F: Formatter>(
    recording: &Recording,
    pass: &Pass,
    chores: &Chores,
    make: impl Fn() -> F + Sync,
    write: impl FnMut(&mut Text) -> io::Result<()> + Send,
) -> Result<Trust, Error> {
    run(recording, pass, true, chores, make, write)
}

/// The same for bytes that only need to follow each other, which spares the writer a step for each sample.
pub fn write_ordered<F: Formatter>(
    recording: &Recording,
    pass: &Pass,
    make: impl Fn() -> F + Sync,
    out: &mut (dyn Write + Send),
) -> Result<Trust, Error> {
    run(recording, pass, false, &Chores::default(), make, |text| out.write_all(&text.bytes))
}

fn run<F: Formatter>(
    recording: &Recording,
    pass: &Pass,
    with_items: bool,
    chores: &Chores,
    make: impl Fn() -> F + Sync,
    mut write: impl FnMut(&mut Text) -> io::Result<()> + Send,
) -> Result<Trust, Error> {
    recording.check_open()?;
    let mut tallies = Vec::new();
    for times in windows(recording, pass) {
        let window = Window { recording, pass, queue: Queue::new(recording, pass), times, with_items, chores };
        let schedule = schedule(recording, &window.queue);
        // Every window sees every sample, so the counts of any one are whole.
        tallies = recording
            .session
            .progress
            .phase("samples", schedule.len() as u64, || run_window(&window, &schedule, &make, &mut write))?;
    }
    Ok(summarize(recording, tallies))
}

fn run_window<F: Formatter>(
    window: &Window<'_>,
    schedule: &[Rank],
    make: &(impl Fn() -> F + Sync),
    write: &mut (impl FnMut(&mut Text) -> io::Result<()> + Send),
) -> Result<Vec<Tally>, Error> {
    let workers = rayon::current_num_threads().min(schedule.len());
    let (give_format, formats) = bounded(Writer::format_lead(workers).most);
    let (give_merge, merges) = bounded(Writer::merge_lead(workers).most);
    let writer = Writer::new(&window.queue.units, schedule, workers, give_format, give_merge, &window.chores.bell);
    let writer = SharedWriter::start(writer, write);
    let work = |_| window.work(make, &formats, &merges, &|done| writer.deliver(done));
    let tallies = map_all(0..workers, work).into_iter().flatten().collect();
    // With many workers they have hundreds of megabytes.
    map_packed(writer.into_outcome()?, |text| text.bytes.capacity(), FREED_BYTES, drop);
    Ok(tallies)
}
