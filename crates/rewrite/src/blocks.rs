//! The full blocks of a split recording. The workers compress them, and then write each where the one before ends.

use std::io;
use std::path::{Path, PathBuf};

use fastreport_format::write::Compressor;
use fastreport_passes::pass1::split::{Block, ChunkEntry};
use fastreport_passes::pass2::{Backlog, Chores};

use crate::files::{create, reopen, write_at};

/// What the blocks at each of the two stages may take together.
const STAGE_BYTES: usize = 32 << 20;

/// Samples of one file.
#[derive(Clone, Default)]
pub(crate) struct OpenBlock {
    pub bytes: Vec<u8>,
    pub chunks: Vec<ChunkEntry>,
}

/// A `data.N`.
pub(crate) struct ShardFile {
    pub path: PathBuf,
    pub blocks: Vec<Block>,
    length: u64,
}

/// A block as it is to be stored in file number `number`.
struct Packed {
    number: usize,
    block: Block,
    bytes: Vec<u8>,
}

pub(crate) struct BlockWriter {
    files: Vec<ShardFile>,
    pub compressor: Option<Compressor>,
    chores: Chores,
    packing: Backlog<Packed>,
    writing: Backlog<Vec<u8>>,
    /// At each stage.
    most_blocks: usize,
    spare: Vec<Vec<u8>>,
}

impl BlockWriter {
    /// Makes `count` empty files, for blocks of about `block_bytes`.
    pub fn new(
        directory: &Path,
        count: usize,
        block_bytes: usize,
        compressor: Option<Compressor>,
        chores: &Chores,
    ) -> io::Result<Self> {
        let file = |number| {
            let path = directory.join(format!("data.{number}"));
            create(&path).map(|_| ShardFile { path, blocks: Vec::new(), length: 0 })
        };
        Ok(Self {
            files: (0..count).map(file).collect::<io::Result<_>>()?,
            compressor,
            chores: chores.clone(),
            packing: Backlog::new(chores),
            writing: Backlog::new(chores),
            most_blocks: (STAGE_BYTES / block_bytes).min(rayon::current_num_threads()),
            spare: Vec::new(),
        })
    }

    /// Takes the next block of a file, and leaves an empty one.
    pub fn write(&mut self, number: usize, open: &mut OpenBlock) -> io::Result<()> {
        let room = open.bytes.capacity();
        self.pack(number, std::mem::take(open));
        self.write_packed(self.most_blocks)?;
        self.take_back(self.most_blocks)?;
        open.bytes = self.spare.pop().unwrap_or_else(|| Vec::with_capacity(room));
        Ok(())
    }

    /// Writes the `last` block of each file, and all others that are still on their way.
    pub fn finish(mut self, last: Vec<OpenBlock>) -> io::Result<Vec<ShardFile>> {
        for (number, open) in last.into_iter().enumerate().filter(|(_, open)| !open.bytes.is_empty()) {
            self.pack(number, open);
        }
        self.chores.do_on_pool();
        self.write_packed(0)?;
        self.chores.do_on_pool();
        self.take_back(0)?;
        Ok(self.files)
    }

    fn pack(&mut self, number: usize, OpenBlock { mut bytes, chunks }: OpenBlock) {
        let compressor = self.compressor;
        self.packing.start(move || {
            let pieces = compressor.map(|compressor| compressor.compress(&mut bytes)).transpose()?.unwrap_or_default();
            Ok(Packed { number, block: Block { checksum: crc32fast::hash(&bytes), pieces, chunks }, bytes })
        });
    }

    /// Waits until no more than `most` are being packed.
    fn write_packed(&mut self, most: usize) -> io::Result<()> {
        while let Some(Packed { number, block, bytes }) = self.packing.take(most)? {
            let ShardFile { path, blocks, length } = &mut self.files[number];
            let path = path.clone();
            let offset = *length;
            *length += bytes.len() as u64;
            blocks.push(block);
            self.writing.start(move || write_at(&reopen(&path)?, offset, bytes));
        }
        Ok(())
    }

    /// Waits until no more than `most` are being written.
    fn take_back(&mut self, most: usize) -> io::Result<()> {
        while let Some(bytes) = self.writing.take(most)? {
            self.spare.push(bytes);
        }
        Ok(())
    }
}
