//! Writes a recording again, so that a reader with none of our rules gets our rows.
//!
//! Such a *simple reader* goes through the records in time order, keeps one name for each tid and one set of mappings
//! for each process, and lets the newest mapping win. The workers of an ordered pass note what each sample needs it to
//! know ([`entry`]). The one writer follows what it knows so far, and adds hint records where that falls short
//! ([`narrator`]). fastreport skips hints, so its image of the copy is its image of the original.

mod companions;
mod entry;
mod features;
mod narrator;
mod needs;
mod output;
mod plan;
mod shards;
mod simple_reader;

use std::fs::File;
use std::io;
use std::path::Path;

use fastreport_profile::Trust;

use self::entry::{Encoder, Entry};
use self::narrator::Narrator;
use self::output::Output;
use self::plan::Plan;
use self::shards::Shards;
use crate::error::Error;
use crate::pass2::Query;
use crate::recording::Recording;

/// Frames beyond this many get no hints.
const HINTED_FRAMES: usize = 1024;

/// Where a copy goes. Making it appear whole or not at all is up to the caller.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// An empty file, and the path that it is going to have.
    File(&'a File, &'a Path),
    /// An empty directory, and the zstd level of the samples in it.
    Split(&'a Path, Option<u8>),
}

pub struct Rewritten {
    pub samples: u64,
    /// Whether the copy holds hardware trace that was not decoded.
    pub keeps_trace: bool,
    /// That of the original, with notes on what the copy has lost or made up.
    pub trust: Trust,
}

impl Recording {
    /// Writes all that can be read of the recording. Trace that was decoded is replaced by its samples.
    ///
    /// Files are on disk when this returns. They have the original's modification time, which is what tells a program
    /// that was rebuilt since it was recorded.
    pub fn rewrite(&self, target: Target<'_>) -> Result<Rewritten, Error> {
        let refuse = |why: &str| Error::Output(io::Error::other(format!("{} {why}", self.name)));
        let plan = Plan::new(self, self.records.as_ref().ok_or_else(|| refuse("holds no records"))?);
        let main;
        let (file, shards) = match target {
            Target::File(file, _) => (file, None),
            Target::Split(..) if !plan.has_times() => {
                return Err(refuse("cannot be split, as only the order of its file places its side-band records"));
            }
            Target::Split(directory, level) => {
                main = output::create(&directory.join("data")).map_err(Error::Output)?;
                (&main, Some(Shards::new(&plan, directory, level).map_err(Error::Output)?))
            }
        };
        let mut narrator = Narrator::new(&plan, Output::new(&plan, file, shards).map_err(Error::Output)?);
        let query = Query { stacks: true, max_stack: HINTED_FRAMES, notes: true, ..Query::default() };
        let write = |time, bytes: &[u8]| narrator.tell(time, Entry::decode(bytes, &plan)?);
        let mut trust = self.run_ordered(&query, || Encoder::new(&plan), write)?;
        let samples = narrator.finish().map_err(Error::Output)?;
        trust.notes.extend(plan.notes(matches!(target, Target::Split(..))));
        trust.notes.extend(companions::carry(&plan, target).map_err(Error::Output)?);
        Ok(Rewritten { samples, keeps_trace: plan.keeps_trace, trust })
    }
}
