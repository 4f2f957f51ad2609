//! `jit-PID.dump`: a JIT's log of the code that it loaded, with times.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use fastreport_units::{Pid, RuntimeAddr, Timestamp};
use foldhash::HashMap;

use crate::jit_code::JitCode;

const MAGIC: u32 = 0x4A69_5444;
pub(crate) const HEADER_SIZE: u64 = 40;
const RECORD_HEADER_SIZE: u64 = 16;
/// The fields of a load, before its name.
const LOAD_SIZE: u64 = 40;
const LONGEST_NAME: u64 = 1 << 16;

/// V8 puts this in the header's padding.
const V8_MARK: u32 = 0xDEAD_BEEF;
/// V8 adds this to the address of each line: the size of the header that `perf inject` once wrote.
const V8_LINE_SHIFT: u32 = 0x40;

/// The format's mark for "the same file as before".
const SAME_FILE: &[u8] = &[0xff];

const LOAD: u32 = 0;
const MOVE: u32 = 1;
const LINES: u32 = 2;
const UNWINDING: u32 = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JitDump {
    /// In the order of the file. Code that moved appears again, at its new address.
    pub loads: Vec<JitLoad>,
    /// The file ends, or stops making sense, inside a record. What came before is kept.
    pub is_cut: bool,
}

/// The clock that a dump chose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JitTime {
    /// `CLOCK_MONOTONIC`.
    Monotonic(Timestamp),
    /// The CPU's cycle counter.
    Ticks(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JitLoad {
    pub time: JitTime,
    /// As the process knew it, which in a container is not what the recording says.
    pub pid: Pid,
    pub address: RuntimeAddr,
    pub size: u64,
    /// The JIT's serial number for this code. A move keeps it.
    pub index: u64,
    pub name: Vec<u8>,
    /// By rising offset.
    pub lines: Arc<[JitLine]>,
    pub code: JitCode,
    /// Its call frame information, laid out as if it followed the code at the next multiple of eight.
    pub eh_frame: Option<Arc<[u8]>>,
}

/// The source of the code from `offset` up to the next line's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JitLine {
    /// From the start of the load.
    pub offset: u32,
    pub line: u32,
    pub file: Arc<[u8]>,
}

impl JitLoad {
    /// The source line of the code at `offset` from the start of the load.
    pub fn line_at(&self, offset: u64) -> Option<&JitLine> {
        JitLine::at(&self.lines, offset)
    }
}

impl JitLine {
    /// Of the `lines` of a load, that of the code at `offset` from its start.
    pub fn at(lines: &[Self], offset: u64) -> Option<&Self> {
        lines.get(lines.partition_point(|line| u64::from(line.offset) <= offset).checked_sub(1)?)
    }
}

struct Fields<R> {
    input: R,
    big_endian: bool,
}

impl<R: BufRead> Fields<R> {
    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes)?;
        if self.big_endian {
            bytes.reverse();
        }
        Ok(bytes)
    }

    fn u32(&mut self) -> io::Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> io::Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn address(&mut self) -> io::Result<RuntimeAddr> {
        self.u64().map(RuntimeAddr)
    }

    fn text(&mut self) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        self.input.by_ref().take(LONGEST_NAME).read_until(0, &mut text)?;
        match text.pop() {
            Some(0) => Ok(text),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    fn skip(&mut self, count: u64) -> io::Result<()> {
        if io::copy(&mut self.input.by_ref().take(count), &mut io::sink())? < count {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }
}

/// The entries of a record of lines, unread.
struct LineRecord {
    count: u64,
    bytes: Vec<u8>,
}

#[derive(Default)]
struct Log {
    is_from_v8: bool,
    times_are_ticks: bool,
    /// Where in the file the record at hand starts.
    offset: u64,
    loads: Vec<JitLoad>,
    /// The latest load of each serial number.
    by_index: HashMap<u64, usize>,
    /// Lines come before the load that they describe, and name it by address.
    pending_lines: HashMap<RuntimeAddr, LineRecord>,
    /// Unwind data comes directly before its load.
    pending_eh_frame: Option<Arc<[u8]>>,
    files: foldhash::HashSet<Arc<[u8]>>,
}

impl Log {
    fn read_record(&mut self, file: &mut Fields<impl BufRead>) -> io::Result<()> {
        let kind = file.u32()?;
        let size = file.u32()?;
        let time = file.u64()?;
        let time = if self.times_are_ticks { JitTime::Ticks(time) } else { JitTime::Monotonic(Timestamp(time)) };
        let size = u64::from(size).checked_sub(RECORD_HEADER_SIZE).ok_or(io::ErrorKind::InvalidData)?;
        let mut body = Fields { input: file.input.by_ref().take(size), big_endian: file.big_endian };
        // A record that is too short for its fields is passed over: its size still leads to the next.
        let _ = match kind {
            LOAD => self.read_load(&mut body, size, time),
            MOVE => self.read_move(&mut body, time),
            LINES => self.read_lines(&mut body),
            UNWINDING => self.read_unwinding(&mut body),
            _ => Ok(()),
        };
        self.offset += RECORD_HEADER_SIZE + size;
        body.skip(body.input.limit())
    }

    fn read_load(&mut self, body: &mut Fields<impl BufRead>, body_size: u64, time: JitTime) -> io::Result<()> {
        let eh_frame = self.pending_eh_frame.take();
        let pid = Pid::new(body.u32()?);
        let _tid = body.u32()?;
        let _vma = body.address()?;
        let address = body.address()?;
        let size = body.u64()?;
        let index = body.u64()?;
        let name = body.text()?;
        let entries = self.pending_lines.remove(&address);
        let lines = entries.and_then(|entries| self.lines(&entries, address, &name, body.big_endian).ok());
        let lines = lines.map(Arc::from).unwrap_or_default();
        self.by_index.insert(index, self.loads.len());
        let before_code = LOAD_SIZE + name.len() as u64 + 1;
        let code = JitCode::at(self.offset + RECORD_HEADER_SIZE + before_code, size.min(body_size - before_code));
        self.loads.push(JitLoad { time, pid, address, size, index, name, lines, code, eh_frame });
        Ok(())
    }

    fn read_move(&mut self, body: &mut Fields<impl BufRead>, time: JitTime) -> io::Result<()> {
        let pid = Pid::new(body.u32()?);
        let _tid = body.u32()?;
        let _vma = body.address()?;
        let _from = body.address()?;
        let address = body.address()?;
        let size = body.u64()?;
        let index = body.u64()?;
        if let Some(&earlier) = self.by_index.get(&index) {
            let mut load = JitLoad { time, pid, address, size, ..self.loads[earlier].clone() };
            // A move is 64 bytes of input, so it must not copy a name of any length.
            load.name.truncate(4096);
            load.name.shrink_to_fit();
            self.loads.push(load);
        }
        Ok(())
    }

    fn read_unwinding(&mut self, body: &mut Fields<impl BufRead>) -> io::Result<()> {
        let size = body.u64()?;
        let header_size = body.u64()?;
        let _mapped_size = body.u64()?;
        // The `.eh_frame_hdr` comes last, and one function needs no index.
        let mut eh_frame = Vec::new();
        body.input.by_ref().take(size.saturating_sub(header_size)).read_to_end(&mut eh_frame)?;
        self.pending_eh_frame = (!eh_frame.is_empty()).then(|| eh_frame.into());
        Ok(())
    }

    fn read_lines(&mut self, body: &mut Fields<impl BufRead>) -> io::Result<()> {
        let code = body.address()?;
        let count = body.u64()?;
        let mut bytes = Vec::new();
        body.input.read_to_end(&mut bytes)?;
        self.pending_lines.insert(code, LineRecord { count, bytes });
        Ok(())
    }

    /// The lines of the `function` that was loaded at `code`.
    fn lines(
        &mut self,
        entries: &LineRecord,
        code: RuntimeAddr,
        function: &[u8],
        big_endian: bool,
    ) -> io::Result<Vec<JitLine>> {
        let read = |script: Option<&[u8]>| -> io::Result<Vec<_>> {
            let mut body = Fields { input: &entries.bytes[..], big_endian };
            let entry = |_| {
                let address = body.address()?;
                let line = body.u32()?;
                let _column = body.u32()?;
                let name = match script {
                    Some(script) => body.skip(script.len() as u64 + 1).map(|()| script.to_vec()),
                    None => body.text(),
                };
                Ok((address, line, name?))
            };
            (0..entries.count).map(entry).collect()
        };
        let mut found = read(None);
        // Some versions of V8 write the names of files from memory that they have freed. Only the length is right.
        let is_text =
            |name: &[u8]| name == SAME_FILE || str::from_utf8(name).is_ok_and(|name| !name.contains(char::is_control));
        if self.is_from_v8 && !found.as_ref().is_ok_and(|all| all.iter().all(|(.., name)| is_text(name))) {
            found = read(Some(v8_script(function, entries).ok_or(io::ErrorKind::InvalidData)?));
        }
        let mut lines: Vec<JitLine> = Vec::new();
        for (address, line, name) in found? {
            let file = match (lines.last(), self.files.get(&name[..])) {
                (Some(last), _) if name == SAME_FILE => last.file.clone(),
                (_, Some(known)) => known.clone(),
                (_, None) => {
                    let file = Arc::<[u8]>::from(name);
                    self.files.insert(file.clone());
                    file
                }
            };
            if let Ok(offset) = u32::try_from(address.offset_from(code)) {
                lines.push(JitLine { offset, line, file });
            }
        }
        lines.sort_by_key(|line| line.offset);
        if self.is_from_v8 && lines.first().is_some_and(|first| first.offset >= V8_LINE_SHIFT) {
            lines.iter_mut().for_each(|line| line.offset -= V8_LINE_SHIFT);
        }
        Ok(lines)
    }
}

/// The script in a name such as `JS:*f /src/main.js:1:15`, if `entries` have the size that they would have with it.
fn v8_script<'a>(function: &'a [u8], entries: &LineRecord) -> Option<&'a [u8]> {
    const FIXED: u64 = 17;
    let text = function.rsplitn(3, |&byte| byte == b':').nth(2)?;
    memchr::memchr_iter(b' ', text).map(|space| &text[space + 1..]).find(|script| {
        let size = entries.count.saturating_mul(FIXED + script.len() as u64);
        (entries.bytes.len() as u64).checked_sub(size).is_some_and(|padding| padding < 8)
    })
}

pub(crate) fn parse(input: impl BufRead) -> io::Result<JitDump> {
    let mut file = Fields { input, big_endian: false };
    match file.u32()? {
        MAGIC => {}
        other if other == MAGIC.swap_bytes() => file.big_endian = true,
        _ => return Err(io::Error::other("not a jitdump file")),
    }
    let _version = file.u32()?;
    let header_size = file.u32()?;
    let _machine = file.u32()?;
    let padding = file.u32()?;
    let _pid = file.u32()?;
    let _time = file.u64()?;
    let times_are_ticks = file.u64()? & 1 != 0;
    file.skip(u64::from(header_size).saturating_sub(HEADER_SIZE))?;

    let offset = HEADER_SIZE.max(header_size.into());
    let mut log = Log { is_from_v8: padding == V8_MARK, times_are_ticks, offset, ..Log::default() };
    let mut is_cut = false;
    while !is_cut && !file.input.fill_buf()?.is_empty() {
        is_cut = log.read_record(&mut file).is_err();
    }
    Ok(JitDump { loads: log.loads, is_cut })
}
