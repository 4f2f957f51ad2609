//! Where the packets of an ETMv4 or ETE stream start and end.
//!
//! OpenCSD says what they mean, but only in order and at the cost of walking the code. This quick pass finds the
//! places to cut, the timestamps and the threads. It also screens what OpenCSD is given, which trusts its input: an
//! exception without an address makes it read past a list, and a speculation depth sizes an allocation.

use crate::info::Unit;

pub(super) const SYNC: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80];
/// More than any processor speculates.
pub(super) const MAX_SPECULATION: u32 = 1024;

const CONFIG_CONTEXT_ID: u32 = 1 << 6;
const CONFIG_VMID: u32 = 1 << 7 | 1 << 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packet {
    /// Decoding can start here.
    Sync,
    /// What only OpenCSD needs.
    Flow,
    /// The trace resumes after a stretch that was filtered out.
    TraceOn,
    Overflow,
    /// The address that completes an exception.
    ExceptionAddress,
    /// The new value is in [`State::ticks`].
    Timestamp,
    /// Of no use to anyone.
    Idle,
    /// No packet can be here. It has no length: what follows is [`Packet::Skipped`].
    Corrupt,
    /// Bytes before the next synchronization.
    Skipped,
}

/// What packets have said that outlasts a synchronization.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct State {
    pub ticks: u64,
    pub tid: Option<u32>,
    /// Whether a virtual machine is running, whose code is not the host's.
    pub in_guest: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Scanner {
    pub state: State,
    config: u32,
    /// The architecture's version: 0x42 for ETMv4.2, 0x50 for ETE 1.0.
    version: u32,
    vmid_bytes: usize,
    context_bytes: usize,
    counts_commit: bool,
    speculation: u32,
    is_synchronized: bool,
    /// What has been seen since synchronization was gained.
    has_address: bool,
    has_context: bool,
    /// Whether the next timestamp is whole, and not a change of the low bits.
    restarts_clock: bool,
    in_exception: bool,
}

/// Why a packet cannot be measured.
enum Stop {
    Short,
    Corrupt,
}

struct Bytes<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Bytes<'_> {
    fn byte(&mut self) -> Result<u8, Stop> {
        Ok(self.integer(1)? as u8)
    }

    fn integer(&mut self, size: usize) -> Result<u64, Stop> {
        let bytes = self.bytes.get(self.at..self.at + size).ok_or(Stop::Short)?;
        self.at += size;
        Ok(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// A number in groups of seven bits, of at most `limit` bytes.
    fn varying(&mut self, limit: u32) -> Result<u64, Stop> {
        let mut value = 0;
        for group in 0..limit {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << (7 * group);
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Stop::Corrupt)
    }
}

impl Scanner {
    pub fn new(unit: &Unit, state: State) -> Self {
        let version = match unit.architecture {
            Some(architecture) => (architecture >> 8 & 0xf0) | (architecture >> 16 & 0xf),
            None => unit.idr1 >> 4 & 0xff,
        };
        Self {
            state,
            config: unit.config,
            version,
            vmid_bytes: match unit.idr2 >> 10 & 0x1f {
                1 => 1,
                size @ (2 | 4) if version > 0x40 => size as usize,
                _ => 0,
            },
            context_bytes: if unit.idr2 >> 5 & 0x1f == 4 { 4 } else { 0 },
            counts_commit: unit.idr0 & 0x2000_0080 != 0x2000_0080,
            speculation: unit.idr8.min(MAX_SPECULATION),
            is_synchronized: false,
            has_address: false,
            has_context: false,
            restarts_clock: true,
            in_exception: false,
        }
    }

    /// The packet that `bytes` starts with and its length, or `None` if more bytes are needed to tell.
    #[inline]
    pub fn next(&mut self, bytes: &[u8]) -> Option<(Packet, usize)> {
        if !self.is_synchronized {
            return self.synchronize(bytes);
        }
        if *bytes.first()? >= 0xc0 && !self.in_exception {
            return Some((Packet::Flow, bytes.iter().take_while(|&&atom| atom >= 0xc0).count()));
        }
        let mut from = Bytes { bytes, at: 0 };
        match self.packet(&mut from) {
            Ok(packet) => Some((packet, from.at)),
            Err(Stop::Short) => None,
            Err(Stop::Corrupt) => {
                self.is_synchronized = false;
                self.in_exception = false;
                Some((Packet::Corrupt, 0))
            }
        }
    }

    fn synchronize(&mut self, bytes: &[u8]) -> Option<(Packet, usize)> {
        match memchr::memmem::find(bytes, &SYNC) {
            Some(0) => {
                self.is_synchronized = true;
                self.restarts_clock = true;
                self.has_address = false;
                self.has_context = false;
                Some((Packet::Sync, SYNC.len()))
            }
            Some(at) => Some((Packet::Skipped, at)),
            None => (bytes.len() >= SYNC.len()).then(|| (Packet::Skipped, bytes.len() + 1 - SYNC.len())),
        }
    }

    /// Changes no state unless the whole packet is there.
    fn packet(&mut self, from: &mut Bytes<'_>) -> Result<Packet, Stop> {
        let header = from.byte()?;
        let is_ete = self.version >= 0x50;
        match header {
            0x02 | 0x03 => return self.timestamp(from, header),
            0x70..=0x7f => return Ok(Packet::Idle),
            0x88 if self.version >= 0x46 => return Ok(Packet::Idle),
            0x80 => return Ok(Packet::Idle),
            0x81 if !self.in_exception => return self.context(from).map(|()| Packet::Flow),
            0x82 | 0x83 | 0x85 | 0x86 => {
                from.integer(if header < 0x85 { 4 } else { 8 })?;
                self.context(from)?;
                return Ok(self.address());
            }
            0x90..=0x92 | 0x95 | 0x96 | 0x9a | 0x9b | 0x9d | 0x9e => {
                skip_address(from, [0, 0, 0, 0, 0, 2, 2, 0, 0, 0, 4, 4, 0, 8, 8][usize::from(header & 0xf)])?;
                return Ok(self.address());
            }
            _ if self.in_exception => return Err(Stop::Corrupt),
            _ => {}
        }
        let is_located = self.has_address && self.has_context;
        let wanted = match header {
            0x00 => return extension(from),
            0x01 => return self.trace_info(from),
            0x04 => return Ok(Packet::TraceOn),
            0x06 => {
                let info = from.byte()?;
                let is_bare = is_ete && matches!(info >> 1 & 0x1f, 0 | 0x18);
                let more = if info >= 0x80 || is_bare { from.byte()? } else { 0 };
                // OpenCSD would take these bits for part of the number, and then wait for an address.
                if is_bare && info >= 0x80 && more & 0x1f != 0 {
                    return Ok(Packet::Idle);
                }
                self.in_exception = is_located && !is_bare;
                is_located
            }
            0x07 => !is_ete,
            0x09 if self.version >= 0x53 => from.integer(1).and(from.integer(8)).map(|_| false)?,
            0x0a | 0x0b if is_ete => true,
            0x0c | 0x0d => from.byte().map(|_| self.counts_commit)?,
            0x0e | 0x0f => {
                if self.counts_commit {
                    from.varying(2)?;
                }
                if header == 0x0e {
                    from.varying(3)?;
                }
                self.counts_commit
            }
            0x10..=0x1f => self.counts_commit,
            0x2d..=0x2f => from.varying(2).map(|_| true)?,
            0x30..=0x3f => true,
            0xb0..=0xb2 | 0xb4..=0xb9 if is_ete => {
                skip_address(from, [0, 0, 0, 0, 2, 2, 4, 4, 8, 8][usize::from(header & 0xf)])?;
                is_located
            }
            // Data trace, conditional trace and Q elements, none of which Linux enables.
            _ => return Err(Stop::Corrupt),
        };
        Ok(if wanted { Packet::Flow } else { Packet::Idle })
    }

    fn address(&mut self) -> Packet {
        self.has_address = true;
        if std::mem::take(&mut self.in_exception) { Packet::ExceptionAddress } else { Packet::Flow }
    }

    fn context(&mut self, from: &mut Bytes<'_>) -> Result<(), Stop> {
        let info = from.byte()?;
        let mut field = |is_there: bool, size| match size {
            _ if !is_there => Ok(None),
            0 => Err(Stop::Corrupt),
            size => from.integer(size).map(|value| Some(value as u32)),
        };
        let vmid = field(info & 0x40 != 0, self.vmid_bytes)?;
        let context = field(info & 0x80 != 0, self.context_bytes)?;
        // A kernel at EL2 keeps the tid in the VMID field. EL1 is then a guest's kernel, and EL0 after it its programs.
        let at_el2 = self.config & CONFIG_VMID != 0;
        let context = if self.config & CONFIG_CONTEXT_ID != 0 { context } else { None };
        let tid = if at_el2 { vmid } else { context };
        let is_same_thread = tid.is_none() || tid == self.state.tid;
        let in_guest = at_el2 && (info & 3 == 1 || (info & 3 == 0 && self.state.in_guest && is_same_thread));
        self.state = State { tid: tid.or(self.state.tid), in_guest, ..self.state };
        self.has_context = true;
        Ok(())
    }

    fn timestamp(&mut self, from: &mut Bytes<'_>, header: u8) -> Result<Packet, Stop> {
        let mut value = 0;
        let mut bits = 0;
        loop {
            let byte = from.byte()?;
            let width = if bits == 56 { 8 } else { 7 };
            value |= (u64::from(byte) & ((1 << width) - 1)) << bits;
            bits += width;
            if byte < 0x80 || bits == 64 {
                break;
            }
        }
        if header & 1 != 0 {
            from.varying(3)?;
        }
        let kept = if std::mem::take(&mut self.restarts_clock) { 0 } else { u64::MAX.checked_shl(bits).unwrap_or(0) };
        self.state.ticks = self.state.ticks & kept | value;
        Ok(Packet::Timestamp)
    }

    fn trace_info(&mut self, from: &mut Bytes<'_>) -> Result<Packet, Stop> {
        let sections = from.varying(1)?;
        for section in (0..5).filter(|section| sections >> section & 1 != 0) {
            if from.varying(5)? > u64::from(self.speculation) && section == 2 {
                return Err(Stop::Corrupt);
            }
        }
        self.restarts_clock = true;
        Ok(Packet::Flow)
    }
}

/// A size of 2 stands for the short form, whose second byte is optional.
fn skip_address(from: &mut Bytes<'_>, size: usize) -> Result<(), Stop> {
    match size {
        2 if from.byte()? < 0x80 => Ok(()),
        2 => from.byte().map(drop),
        size => from.integer(size).map(drop),
    }
}

fn extension(from: &mut Bytes<'_>) -> Result<Packet, Stop> {
    match from.byte()? {
        0x03 => return Ok(Packet::Flow),
        0x05 => return Ok(Packet::Overflow),
        0x00 => {}
        _ => return Err(Stop::Corrupt),
    }
    let zeros = from.bytes.iter().take(SYNC.len()).take_while(|&&byte| byte == 0).count();
    if zeros == SYNC.len() {
        // Padding, which may run on into a synchronization.
        from.at = 1;
        return Ok(Packet::Idle);
    }
    from.at = zeros;
    if from.byte()? == 0x80 && from.at == SYNC.len() { Ok(Packet::Sync) } else { Err(Stop::Corrupt) }
}
