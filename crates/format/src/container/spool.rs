//! Copies of what cannot be read at any offset: pipes and compressed files.
//!
//! A copy is a temporary file without a name, which only this process can reach and which the kernel removes however
//! the process ends.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;

use super::codec::Codec;
use super::content::Content;
use crate::error::{Cause, Defect};
use crate::limits;

const BUFFER: usize = 256 << 10;
/// A decoder that meets damage drops what it has produced in that call.
const DECODED_AT_ONCE: usize = 16 << 10;

pub(super) struct Scratch {
    file: File,
    length: u64,
    /// The zeros that it ends in. They take no room.
    zeros: u64,
}

impl Scratch {
    pub fn new() -> Result<Self, Cause> {
        Ok(Self { file: tempfile::tempfile().map_err(no_room)?, length: 0, zeros: 0 })
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        if bytes.chunks(256).all(|part| part == &[0; 256][..part.len()]) {
            self.zeros += bytes.len() as u64;
        } else {
            self.file.write_all_at(bytes, self.length).map_err(no_room)?;
            self.zeros = 0;
        }
        self.length += bytes.len() as u64;
        Ok(())
    }

    pub fn finish(self) -> Result<File, Cause> {
        self.file.set_len(self.length).map_err(no_room)?;
        Ok(self.file)
    }
}

fn no_room(error: io::Error) -> Cause {
    Cause::Scratch { folder: std::env::temp_dir(), error }
}

pub(super) struct Spooled {
    pub file: File,
    pub codec: Option<Codec>,
    /// The bytes of input that were read.
    pub stored: u64,
    /// Why decoding stopped there, if the input did not end as it should.
    pub defect: Option<Defect>,
}

/// Copies `input`, decompressing it if need be. What is neither a recording nor an archive is refused at once.
pub(super) fn spool(mut input: impl Read) -> Result<Spooled, Cause> {
    let mut magic = Vec::new();
    input.by_ref().take(8).read_to_end(&mut magic)?;
    let codec = Codec::of(&magic);
    let stored = Cell::new(0);
    let input = BufReader::with_capacity(BUFFER, magic.as_slice().chain(input));
    let mut input = decoder(codec, Counted { input, count: &stored })?;

    let mut buffer = vec![0; BUFFER];
    let (mut filled, mut outcome) = fill(&mut input, &mut buffer[..512]);
    if let (Some(codec), Err(error), 0..512) = (codec, &outcome, filled) {
        return Err(Cause::Archive(format!("it is compressed with {}, but cannot be decoded: {error}", codec.name())));
    }
    Content::of(&buffer[..filled])?;
    let mut copy = Scratch::new()?;
    let defect = loop {
        copy.append(&buffer[..filled])?;
        if codec.is_some() {
            limits::check_expansion(copy.length, stored.get())?;
            limits::check("a run of zeros in the decompressed data", copy.zeros, limits::ZERO_RUN)?;
        }
        match outcome {
            Ok(()) if filled == 0 => break None,
            Ok(()) => (filled, outcome) = fill(&mut input, &mut buffer),
            Err(error) if error.raw_os_error().is_some() => return Err(error.into()),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break Some(Defect::CutByUnknownAmount),
            Err(_) => break Some(Defect::BadCompression),
        }
    };
    Ok(Spooled { file: copy.finish()?, codec, stored: stored.get(), defect })
}

pub(super) fn decoder<'a>(codec: Option<Codec>, input: impl io::BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    match codec {
        Some(codec) => codec.decoder(input),
        None => Ok(Box::new(input)),
    }
}

/// Reads until the buffer is full, the input ends or an error comes. The bytes before an error count.
pub(super) fn fill(input: &mut dyn Read, buffer: &mut [u8]) -> (usize, io::Result<()>) {
    let mut filled = 0;
    while filled < buffer.len() {
        let end = buffer.len().min(filled + DECODED_AT_ONCE);
        match input.read(&mut buffer[filled..end]) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return (filled, Err(error)),
        }
    }
    (filled, Ok(()))
}

struct Counted<'a, R> {
    input: R,
    count: &'a Cell<u64>,
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|&count| self.count.set(self.count.get() + count as u64))
    }
}

impl<R: io::BufRead> io::BufRead for Counted<'_, R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.input.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        self.count.set(self.count.get() + count as u64);
        self.input.consume(count);
    }
}
