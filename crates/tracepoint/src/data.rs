//! The container that perf stores as the `TRACING_DATA` feature or record.

use std::collections::HashMap;
use std::sync::Arc;

use crate::EventFormat;
use crate::lexer::unescape;
use crate::slot::read_unsigned;

const MAGIC: &[u8] = b"\x17\x08\x44tracing";

/// Why tracing data could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the tracing data does not start with its signature")]
    NotTracingData,
    #[error("the tracing data is cut short in its {0}")]
    Truncated(&'static str),
}

/// What formats need to know about the kernel that was recorded.
#[derive(Debug)]
pub(crate) struct Kernel {
    pub big_endian: bool,
    pub long_size: u8,
    /// Constant strings, which events record by address.
    pub strings: HashMap<u64, Vec<u8>>,
}

/// The formats of a recording's tracepoints.
#[derive(Debug, Default)]
pub struct TracingData {
    formats: HashMap<u64, Arc<EventFormat>>,
}

impl TracingData {
    /// Reads the container and compiles its formats. One without a name or an id is left out.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let mut input = Input { rest: bytes.strip_prefix(MAGIC).ok_or(Error::NotTracingData)?, big_endian: false };
        let long_size = input.preamble().ok_or(Error::Truncated("header"))?;
        let texts = input.formats().ok_or(Error::Truncated("event formats"))?;
        // Without the constant strings their addresses are printed, which beats having no formats.
        let strings = input.sized(4).and_then(|_kallsyms| input.sized(4)).map(constant_strings).unwrap_or_default();
        let kernel = Arc::new(Kernel { big_endian: input.big_endian, long_size, strings });
        let formats = texts.into_iter().filter_map(|(system, text)| {
            let (id, format) = EventFormat::parse(system, &String::from_utf8_lossy(text), &kernel)?;
            Some((id, Arc::new(format)))
        });
        Ok(Self { formats: formats.collect() })
    }

    /// The format of the tracepoint whose attr has this `config`.
    pub fn format(&self, id: u64) -> Option<&Arc<EventFormat>> {
        self.formats.get(&id)
    }
}

struct Input<'a> {
    rest: &'a [u8],
    big_endian: bool,
}

impl<'a> Input<'a> {
    /// Reads up to the formats and returns the size of the kernel's `long`.
    fn preamble(&mut self) -> Option<u8> {
        let _version = self.string()?;
        self.big_endian = self.number(1)? != 0;
        let recorder_long = self.number(1)?;
        let _page_size = self.number(4)?;
        self.string()?;
        let page_header = String::from_utf8_lossy(self.sized(8)?);
        self.string()?;
        self.sized(8)?;
        // A 32-bit perf can record a 64-bit kernel. The page header's `commit` is a kernel `long`.
        let commit = page_header.lines().find(|line| line.contains(" commit;"));
        let kernel_long = commit.and_then(|line| line.split_once("size:")?.1.split(';').next()?.parse().ok());
        Some(if kernel_long.unwrap_or(recorder_long) == 4 { 4 } else { 8 })
    }

    fn formats(&mut self) -> Option<Vec<(Arc<str>, &'a [u8])>> {
        let mut texts = Vec::new();
        self.system("ftrace".into(), &mut texts)?;
        for _ in 0..self.number(4)? {
            let name = String::from_utf8_lossy(self.string()?);
            self.system(name.into(), &mut texts)?;
        }
        Some(texts)
    }

    fn system(&mut self, name: Arc<str>, texts: &mut Vec<(Arc<str>, &'a [u8])>) -> Option<()> {
        for _ in 0..self.number(4)? {
            texts.push((name.clone(), self.sized(8)?));
        }
        Some(())
    }

    fn number(&mut self, size: usize) -> Option<u64> {
        Some(read_unsigned(self.rest.split_off(..size)?, self.big_endian))
    }

    fn sized(&mut self, size_of_size: usize) -> Option<&'a [u8]> {
        let size = usize::try_from(self.number(size_of_size)?).ok()?;
        self.rest.split_off(..size)
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let end = self.rest.iter().position(|&byte| byte == 0)?;
        self.rest.split_off(..=end).map(|string| &string[..end])
    }
}

/// Parses lines such as `0xffffffff827b605d : "Start scheduler-tick"`.
fn constant_strings(text: &[u8]) -> HashMap<u64, Vec<u8>> {
    let entry = |line: &str| {
        let (address, string) = line.split_once(" : ")?;
        let address = u64::from_str_radix(address.trim_start_matches("0x"), 16).ok()?;
        let string = string.strip_prefix('"')?.strip_suffix('"')?;
        Some((address, unescape(string.strip_suffix("\\n").unwrap_or(string).as_bytes())))
    };
    String::from_utf8_lossy(text).lines().filter_map(entry).collect()
}
