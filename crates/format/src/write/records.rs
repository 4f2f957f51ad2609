//! Side-band records and their trailers.

use fastreport_units::{TaskIds, Timestamp};

use super::Writer;
use crate::attr::{Attr, AttrFlag, field};
use crate::decoder::Decoder;
use crate::record::Record;
use crate::sideband::{FileId, Ksymbol, Mmap, TaskChange};
use crate::stamp::Stamp;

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
    pub fn task_ids(&mut self, ids: TaskIds) -> &mut Self {
        self.u32(ids.pid.raw()).u32(ids.tid.raw())
    }

    /// What ends a kernel record of the event that has this `attr` and `id`.
    pub fn trailer(&mut self, attr: &Attr, id: u64, stamp: Stamp) {
        let has = |field| attr.is(AttrFlag::SampleIdAll) && attr.samples(field);
        if has(field::TID) {
            self.task_ids(stamp.ids);
        }
        self.words(has(field::TIME).then_some(stamp.time.0));
        self.words(has(field::ID).then_some(id)).words(has(field::STREAM_ID).then_some(id));
        if has(field::CPU) {
            self.u32(stamp.cpu.raw()).u32(0);
        }
        self.words(has(field::IDENTIFIER).then_some(id));
    }

    /// The body of an MMAP2. A build id needs bit 14 of `misc` as well.
    pub fn mmap(&mut self, mmap: &Mmap<'_>) -> &mut Self {
        self.task_ids(mmap.ids).words([mmap.start.0, mmap.length, mmap.offset.0]);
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
    pub fn task_change(&mut self, task: &TaskChange, time: Timestamp) -> &mut Self {
        self.u32(task.ids.pid.raw()).u32(task.parent.pid.raw());
        self.u32(task.ids.tid.raw()).u32(task.parent.tid.raw()).u64(time.0)
    }

    pub fn ksymbol(&mut self, symbol: &Ksymbol<'_>) -> &mut Self {
        self.u64(symbol.start.0).u32(symbol.length).u16(symbol.kind).u16(symbol.removed.into()).name(symbol.name)
    }
}
