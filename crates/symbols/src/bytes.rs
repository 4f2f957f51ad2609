//! Opening files that a recording names, and sharing their bytes.

mod mapped;
mod sigbus;
mod version;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead};
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

pub(crate) use self::mapped::MappedFile;
pub(crate) use self::version::{FileVersion, changed, open, read_through};

/// The contents of a file, mapped or in memory. They are empty once the file has been overwritten.
pub type Bytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// Smaller files are read. `perf inject --jit` writes more of them than a process may map.
const SMALLEST_MAPPED: usize = 16 << 10;
/// Longer lines of a symbol list are skipped.
const LONGEST_LINE: usize = 1 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

enum Buffer {
    Mapped(Arc<MappedFile>),
    Owned(Vec<u8>),
}

/// A part of a shared buffer.
#[derive(Clone)]
pub(crate) struct Slice {
    buffer: Arc<Buffer>,
    start: usize,
    end: usize,
}

impl Slice {
    pub fn of_file(file: &File, path: &Path) -> io::Result<Self> {
        let version = FileVersion::of(file)?;
        let len = usize::try_from(version.size()).map_err(io::Error::other)?;
        let slice = if len < SMALLEST_MAPPED {
            let mut bytes = vec![0; len];
            file.read_exact_at(&mut bytes, 0).map(|()| bytes.into())
        } else {
            let buffer = Buffer::Mapped(Arc::new(MappedFile::new(file, path, version)?));
            Ok(Self { buffer: Arc::new(buffer), start: 0, end: len })
        };
        if FileVersion::of(file)?.overwrites(&version) { Err(changed()) } else { slice }
    }

    pub fn part(&self, offset: u64, len: u64) -> Option<Self> {
        let start = self.start.checked_add(usize::try_from(offset).ok()?)?;
        let end = start.checked_add(usize::try_from(len).ok()?)?;
        (end <= self.end).then(|| Self { buffer: self.buffer.clone(), start, end })
    }

    pub fn mapped_file(&self) -> Option<&Arc<MappedFile>> {
        match &*self.buffer {
            Buffer::Mapped(file) => Some(file),
            Buffer::Owned(_) => None,
        }
    }

    /// Whether all that was read so far was the original file's. Ask after copying anything out.
    pub fn is_intact(&self) -> bool {
        self.mapped_file().is_none_or(|file| file.is_intact())
    }

    /// Gives back the resident pages of a mapped file. They return from the page cache if read.
    pub fn release(&self) {
        if let Some(file) = self.mapped_file() {
            file.release();
        }
    }
}

impl From<Vec<u8>> for Slice {
    fn from(mut bytes: Vec<u8>) -> Self {
        bytes.shrink_to_fit();
        Self { start: 0, end: bytes.len(), buffer: Arc::new(Buffer::Owned(bytes)) }
    }
}

impl Deref for Slice {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &*self.buffer {
            Buffer::Mapped(file) => &file.bytes()[self.start..self.end],
            Buffer::Owned(bytes) => &bytes[self.start..self.end],
        }
    }
}

impl AsRef<[u8]> for Slice {
    fn as_ref(&self) -> &[u8] {
        if self.is_intact() { self } else { &[] }
    }
}

pub(crate) fn map(path: &Path) -> io::Result<Slice> {
    FileVersion::at(path)?;
    map_seen(path)
}

/// [`map`], for a path whose [`FileVersion`] has just been taken.
pub(crate) fn map_seen(path: &Path) -> io::Result<Slice> {
    Slice::of_file(&version::open_seen(path)?, path)
}

pub(crate) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The bytes before the first NUL, or all of them.
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

/// Calls `visit` with each line that is not empty, without its LF or CR. The last line needs no newline.
pub(crate) fn for_each_line(mut text: impl BufRead, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    if text.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
        text.consume(BYTE_ORDER_MARK.len());
    }
    let mut visit = |line: &[u8]| {
        if (1..LONGEST_LINE).contains(&line.len()) {
            visit(line);
        }
    };
    // The start of a line that the last read ended in.
    let mut begun = Vec::new();
    loop {
        let chunk = text.fill_buf()?;
        if chunk.is_empty() {
            visit(&begun);
            return Ok(());
        }
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', chunk) {
            if begun.is_empty() {
                visit(&chunk[start..end]);
            } else {
                begun.extend_from_slice(&chunk[start..end]);
                visit(&begun);
                begun.clear();
            }
            start = end + 1;
        }
        begun.extend_from_slice(&chunk[start..]);
        begun.truncate(LONGEST_LINE);
        let len = chunk.len();
        text.consume(len);
    }
}

/// The value of each hexadecimal digit, and 16 for other bytes.
const DIGITS: [u8; 256] = {
    let mut values = [16; 256];
    let mut byte = 0;
    while byte < values.len() {
        if let Some(value) = (byte as u8 as char).to_digit(16) {
            values[byte] = value as u8;
        }
        byte += 1;
    }
    values
};

/// Reads eight digits in lower case, all at once.
#[inline(always)]
fn eight_digits(text: [u8; 8]) -> Option<u64> {
    const EACH: u64 = u64::from_ne_bytes([1; 8]);
    let text = u64::from_be_bytes(text);
    let digits = ((text & (15 * EACH)) + (text >> 6 & EACH) * 9) & (15 * EACH);
    let letters = (digits + 6 * EACH) >> 4 & EACH;
    let spelled = digits + u64::from(b'0') * EACH + letters * u64::from(b'a' - b'0' - 10);
    let pairs = (digits | digits >> 4) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs | pairs >> 8) & 0x0000_ffff_0000_ffff;
    (spelled == text).then_some((fours | fours >> 16) & 0xffff_ffff)
}

/// Splits off a hexadecimal number, with or without `0x`, and the blanks that must follow it.
pub(crate) fn hex_field(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.strip_prefix(b"0x").or_else(|| text.strip_prefix(b"0X")).unwrap_or(text);
    // The kernel writes sixteen digits.
    if let Some((sixteen, rest @ [b' ' | b'\t', ..])) = text.split_first_chunk::<16>()
        && let &[high, low] = sixteen.as_chunks().0
        && let Some((high, low)) = eight_digits(high).zip(eight_digits(low))
    {
        return Some((high << 32 | low, rest.trim_ascii_start()));
    }
    let mut value = 0u64;
    for (at, &byte) in text.iter().enumerate() {
        let digit = DIGITS[usize::from(byte)];
        if digit == 16 || value >> 60 != 0 {
            return (at > 0 && matches!(byte, b' ' | b'\t')).then(|| (value, text[at..].trim_ascii_start()));
        }
        value = value << 4 | u64::from(digit);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sixteen_digits_are_a_number_unless_one_is_no_digit() {
        for (place, byte) in (0..16).flat_map(|place| (b'!'..=u8::MAX).map(move |byte| (place, byte))) {
            let mut text = *b"fedcba9876543210 rest";
            text[place] = byte;
            let digits = str::from_utf8(&text[..16]).ok().filter(|_| byte.is_ascii_hexdigit());
            let expected = digits.map(|digits| (u64::from_str_radix(digits, 16).unwrap(), &b"rest"[..]));
            assert_eq!(hex_field(&text), expected, "{byte} at {place}");
        }
    }

    #[test]
    fn lines_are_the_same_however_reads_cut_them() {
        let text = format!("one\r\n\n{}\ntwo words\rlast", "x".repeat(LONGEST_LINE + 9));
        for capacity in [3, 4, 7, 4096, 4 * LONGEST_LINE] {
            let mut lines = Vec::new();
            let reader = io::BufReader::with_capacity(capacity, text.as_bytes());
            for_each_line(reader, |line| lines.push(line.to_vec())).unwrap();
            assert_eq!(lines, [&b"one"[..], b"two words", b"last"]);
        }
    }
}
