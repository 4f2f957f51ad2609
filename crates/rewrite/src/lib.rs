//! Writes a recording again, so that a reader with none of our rules gets our rows.
//!
//! Such a *simple reader* goes through the records in time order, keeps one name for each tid and one set of mappings
//! for each process, and lets the newest mapping win. The workers of an ordered pass note what each sample needs it to
//! know (`message`), and pick out the samples for which that may be news (`batch`). The one writer follows what it
//! knows so far, and adds hint records where that falls short (`hint_writer`). It hands full blocks back to the
//! workers, to compress and write. fastreport skips hints, so its image of the copy is its image of the original.
//!
//! This crate is internal to fastreport and has no stable API.

mod batch;
mod blocks;
mod companions;
mod ever_mapped;
mod features;
mod files;
mod hint_writer;
mod message;
mod output;
mod pipeline;
mod plan;
mod required;
mod shards;
mod simple_reader;
mod write_behind;

use std::io;

use fastreport_passes::model::Error;
use fastreport_passes::pass2::{self, Chores, Pass};
use fastreport_passes::recording::Recording;
use fastreport_profile::Trust;

pub use self::files::Target;
use self::hint_writer::HintWriter;
use self::message::Encoder;
use self::output::Output;
use self::pipeline::Pipeline;
use self::plan::Plan;
use self::shards::Shards;

/// Frames beyond this many get no hints.
const HINTED_FRAMES: usize = 1024;

pub struct Rewritten {
    pub samples: u64,
    /// Whether the copy holds hardware trace that was not decoded.
    pub keeps_trace: bool,
    /// That of the original, with notes on what the copy has lost or made up.
    pub trust: Trust,
}

/// Writes all that can be read of the recording. Trace that was decoded is replaced by its samples.
///
/// Files are on disk when this returns. They have the original's modification time, which is what tells a program
/// that was rebuilt since it was recorded.
pub fn rewrite(recording: &Recording, target: Target<'_>) -> Result<Rewritten, Error> {
    let refuse = |why: &str| Error::Output(io::Error::other(format!("{} {why}", recording.name)));
    let plan = Plan::new(recording, recording.records().ok_or_else(|| refuse("holds no records"))?);
    let chores = Chores::default();
    let main;
    let mut numbers = Vec::new();
    let (file, shards) = match target {
        Target::File(file, _) => (file, None),
        Target::Split(..) if !plan.has_times() => {
            return Err(refuse("cannot be split, as only the order of its file places its side-band records"));
        }
        Target::Split(directory, level) => {
            main = files::create(&directory.join("data")).map_err(Error::Output)?;
            numbers = Shards::numbers(&plan);
            (&main, Some(Shards::new(&plan, &numbers, directory, level, &chores).map_err(Error::Output)?))
        }
    };
    let hint_writer = HintWriter::new(&plan, Output::new(&plan, file, shards, &chores).map_err(Error::Output)?);
    let pass = Pass { stacks: true, max_stack: HINTED_FRAMES, side_band: true, ..Pass::default() };
    let mut pipeline = Pipeline::new(&plan, hint_writer, &chores);
    let encoder = || Encoder::new(&plan, &numbers);
    let mut trust = pass2::run_ordered_texts(recording, &pass, &chores, encoder, |messages| pipeline.add(messages))?;
    let samples = pipeline.finish().map_err(Error::Output)?;
    trust.notes.extend(plan.notes(matches!(target, Target::Split(..))));
    trust.notes.extend(companions::carry(&plan, target).map_err(Error::Output)?);
    Ok(Rewritten { samples, keeps_trace: plan.keeps_trace, trust })
}
