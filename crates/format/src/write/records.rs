//! Side-band records and their trailers.

use super::Writer;
use crate::attr::{Attr, AttrFlag, field};
use crate::decoder::{Decoder, Stamp};
use crate::record::Record;
use crate::sideband::{FileId, Ksymbol, Mmap, TaskChange};

/// In `misc`, marks a record that `rewrite` added to tell other readers what fastreport works out by itself. These
/// bits are unused, and a pattern in eight of them is not what a later kernel's new flag would look like.
pub const HINT: u16 = 0x0a50;

#[inline]
pub fn is_hint(record: &Record<'_>) -> bool {
    record.misc & 0x0ff0 == HINT
}

/// The body of a record up to its trailer, or `None` if it has none.
pub fn without_trailer<'a>(decoder: &Decoder, record: &Record<'a>, attr: &Attr) -> Option<&'a [u8]> {
    decoder.read_trailer(record)?;
    let size = 8 * (attr.sample_type & field::TRAILER).count_ones() as usize;
    record.body.get(..record.body.len().checked_sub(size)?)
}

/// Each method writes part of a body.
impl Writer<'_> {
    /// What ends a kernel record of the event that has this `attr` and `id`.
    pub fn trailer(&mut self, attr: &Attr, id: u64, stamp: Stamp) {
        let has = |field| attr.is(AttrFlag::SampleIdAll) && attr.samples(field);
        if has(field::TID) {
            self.u32(stamp.pid).u32(stamp.tid);
        }
        self.words(has(field::TIME).then_some(stamp.time));
        self.words(has(field::ID).then_some(id)).words(has(field::STREAM_ID).then_some(id));
        if has(field::CPU) {
            self.u32(stamp.cpu).u32(0);
        }
        self.words(has(field::IDENTIFIER).then_some(id));
    }

    /// The body of an MMAP2. A build id needs bit 14 of `misc` as well.
    pub fn mmap(&mut self, mmap: &Mmap<'_>) -> &mut Self {
        self.u32(mmap.pid).u32(mmap.tid).words([mmap.start, mmap.length, mmap.offset]);
        match mmap.file {
            FileId::None => self.zeros(24),
            FileId::Inode { major, minor, number, generation } => {
                self.u32(major).u32(minor).words([number, generation])
            }
            FileId::BuildId(id) => {
                let id = &id[..id.len().min(20)];
                self.bytes(&[id.len() as u8, 0, 0, 0]).bytes(id).zeros(20 - id.len())
            }
        };
        self.u32(mmap.protection).u32(mmap.flags).name(mmap.path)
    }

    /// The body of a FORK or an EXIT.
    pub fn task_change(&mut self, task: &TaskChange, time: u64) -> &mut Self {
        self.u32(task.pid).u32(task.parent_pid).u32(task.tid).u32(task.parent_tid).u64(time)
    }

    pub fn ksymbol(&mut self, symbol: &Ksymbol<'_>) -> &mut Self {
        self.u64(symbol.start).u32(symbol.length).u16(symbol.kind).u16(symbol.removed.into()).name(symbol.name)
    }
}
