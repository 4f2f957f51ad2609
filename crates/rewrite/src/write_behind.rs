//! A file whose blocks the workers write, while the next ones are being filled.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use fastreport_passes::pass2::{Backlog, Chores};

use crate::files::write_at;

const BLOCK_BYTES: usize = 1 << 20;
/// File systems take one writer of a file at a time, so more would only wait.
const MOST_WRITES: usize = 4;

pub(crate) struct WriteBehind {
    file: Arc<File>,
    /// Where `block` goes.
    offset: u64,
    block: Vec<u8>,
    /// Each gives its block back, empty.
    writes: Backlog<Vec<u8>>,
}

impl WriteBehind {
    pub fn new(file: &File, chores: &Chores) -> io::Result<Self> {
        Ok(Self { file: file.try_clone()?.into(), offset: 0, block: Vec::new(), writes: Backlog::new(chores) })
    }

    #[cold]
    fn hand_over(&mut self) -> io::Result<()> {
        let block = std::mem::take(&mut self.block);
        let file = self.file.clone();
        let offset = self.offset;
        self.offset += block.len() as u64;
        self.writes.start(move || write_at(&file, offset, block));
        self.block = self.writes.take(MOST_WRITES)?.unwrap_or_else(|| Vec::with_capacity(BLOCK_BYTES));
        Ok(())
    }
}

impl Write for WriteBehind {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.block.len() == BLOCK_BYTES {
            self.hand_over()?;
        }
        let count = bytes.len().min(BLOCK_BYTES - self.block.len());
        self.block.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.hand_over()?;
        while self.writes.take(0)?.is_some() {}
        Ok(())
    }
}
