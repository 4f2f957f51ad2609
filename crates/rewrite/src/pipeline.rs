//! Sends the merged messages to the workers to be prepared, and then on to the writer, in order.

use std::io;

use fastreport_passes::pass2::{Backlog, Chores, Text};

use crate::batch::Batch;
use crate::hint_writer::HintWriter;
use crate::plan::Plan;

pub(crate) struct Pipeline<'a> {
    plan: &'a Plan<'a>,
    writer: HintWriter<'a>,
    chores: &'a Chores,
    preparing: Backlog<Batch>,
    spare: Vec<Batch>,
}

impl<'a> Pipeline<'a> {
    pub fn new(plan: &'a Plan<'a>, writer: HintWriter<'a>, chores: &'a Chores) -> Self {
        Self { plan, writer, chores, preparing: Backlog::new(chores), spare: Vec::new() }
    }

    /// Takes the next messages, and leaves a used text.
    pub fn add(&mut self, messages: &mut Text) -> io::Result<()> {
        let mut batch = self.spare.pop().unwrap_or_default();
        std::mem::swap(&mut batch.messages, messages);
        let endian = self.plan.endian;
        let all_are_due = self.plan.follows_each_sample();
        self.preparing.start(move || batch.prepare(endian, all_are_due).map(|()| batch));
        self.write_prepared(rayon::current_num_threads())
    }

    /// Returns the number of samples written.
    pub fn finish(mut self) -> io::Result<u64> {
        self.chores.do_on_pool();
        self.write_prepared(0)?;
        self.writer.finish()
    }

    /// Waits until no more than `most` are being prepared.
    fn write_prepared(&mut self, most: usize) -> io::Result<()> {
        while let Some(mut batch) = self.preparing.take(most)? {
            self.writer.write(&mut batch)?;
            self.spare.push(batch);
        }
        Ok(())
    }
}
