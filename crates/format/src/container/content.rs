//! Telling what a file is by its first bytes.

use super::codec::Codec;
use crate::bytes::Endian;
use crate::error::Cause;
use crate::header::FileHeader;
use crate::plausible::starts_a_record;

/// What can be read once any compression is undone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    Recording,
    Tar,
}

impl Content {
    /// Needs the first 512 bytes. The error says what the file seems to be instead.
    pub fn of(start: &[u8]) -> Result<Self, Cause> {
        let tar = || super::archive::header(start).map(|_| Self::Tar);
        FileHeader::endian(start)
            .map(|_| Self::Recording)
            .or_else(tar)
            .ok_or_else(|| Cause::NotARecording(describe(start)))
    }
}

fn describe(start: &[u8]) -> &'static str {
    let holds = |text: &[u8]| start.windows(text.len()).any(|window| window == text);
    match start {
        [] => "it is empty",
        _ if b"PERFILE2".starts_with(start) => "it is cut off inside its first word",
        [0x7f, b'E', b'L', b'F', ..] => "it is an ELF file",
        [b'D', b'T', b'i', b'J', ..] | [b'J', b'i', b'T', b'D', ..] => {
            "it is a jitdump file; keep it beside the recording"
        }
        [b'P', b'A', b'R', b'1', ..] => "it is a Parquet file, such as a saved profile, which has no records",
        [b'P', b'K', 3, 4, ..] => "it is a zip archive; unpack it first",
        [b'7', b'z', 0xbc, 0xaf, ..] => "it is a 7z archive; unpack it first",
        [0x04, 0x22, 0x4d, 0x18, ..] => "it is compressed with lz4; decompress it first",
        _ if Codec::of(start).is_some() => "it is compressed twice; decompress it first",
        _ if start.iter().all(|&byte| byte == 0) => "it starts with zeros where the header should be",
        _ if holds(b"Performance counter stats") || start.starts_with(b"# started on") => {
            "it is text, the output of `perf stat`, which takes no samples; use `perf record`"
        }
        _ if start.iter().all(|&byte| byte >= b' ' || byte == 0x1b || byte.is_ascii_whitespace()) => {
            "it is text, perhaps the output of `perf script` or `perf report`; give the perf.data that it came from"
        }
        _ if start.len() >= 8 && starts_a_record(start, Endian::Little) => {
            "it holds records but no header, like a data.N of `perf record --threads`; give the whole directory"
        }
        _ => "it does not start with PERFILE2",
    }
}
