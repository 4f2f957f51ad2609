//! Reading xz up to where it is cut. The library's own reader gives nothing of a chunk that is not whole, and a chunk can
//! hold 2 MB.

use std::io::{self, BufRead, Read};

use lzma_rust2::{Action, Status, XzStream};

use crate::limits;

pub(super) struct Decoder<R> {
    input: R,
    stream: XzStream,
}

impl<R> Decoder<R> {
    pub fn new(input: R) -> Self {
        Self { input, stream: XzStream::new_mem_limit(true, 1 << (limits::WINDOW_LOG - 10)) }
    }
}

impl<R: BufRead> Read for Decoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !buffer.is_empty() {
            let input = self.input.fill_buf()?;
            let mut step = self.stream.process(input, buffer, Action::Run)?;
            let is_at_end = input.is_empty();
            // Finishing a stream that is cut is an error, so it waits until all else has been taken.
            if is_at_end && step.bytes_produced == 0 {
                step = self.stream.process(&[], buffer, Action::Finish)?;
            }
            self.input.consume(step.bytes_consumed);
            if step.bytes_produced > 0 || step.status == Status::StreamEnd {
                return Ok(step.bytes_produced);
            }
            if step.bytes_consumed == 0 {
                return Err(if is_at_end { io::ErrorKind::UnexpectedEof } else { io::ErrorKind::InvalidData }.into());
            }
        }
        Ok(0)
    }
}
