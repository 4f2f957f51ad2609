//! What each task had mapped at its end.

use std::sync::{Mutex, PoisonError};

use fastreport_format::{SideBand, kind};
use fastreport_image::{Lookup, Route};
use fastreport_passes::model::{Error, Module};
use fastreport_passes::recording::Recording;
use fastreport_units::{FileOffset, Moment, RuntimeAddr, Span};
use foldhash::HashMap;

use crate::tasks::TaskRow;

/// The part of a mapping that no later one covers.
pub struct VisibleMapping {
    pub span: Span<RuntimeAddr>,
    pub offset: FileOffset,
    pub module: Module,
    pub inode: Option<u64>,
    pub recorded: Recorded,
}

/// What a record says of a mapping, beyond what the image keeps.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Recorded {
    /// `PROT_*` bits.
    pub protection: u32,
    pub is_shared: bool,
}

pub struct TaskMaps<'a> {
    recording: &'a Recording,
    /// By when and where each was made.
    recorded: HashMap<(Moment, RuntimeAddr, FileOffset), Recorded>,
}

impl<'a> TaskMaps<'a> {
    pub fn of(recording: &'a Recording) -> Result<Self, Error> {
        let Some(index) = recording.records() else { return Ok(Self { recording, recorded: HashMap::default() }) };
        let machine = &recording.machine;
        let found = Mutex::new(HashMap::default());
        index.visit_chunks(
            |chunk| !chunk.side_band_times.is_empty(),
            |chunk, records| {
                for (offset, record) in records.filter(|(_, record)| matches!(record.kind, kind::MMAP | kind::MMAP2)) {
                    let Some(SideBand::Mmap(mmap)) = SideBand::parse(&record) else { continue };
                    let moment = if machine.has_times() {
                        Moment::at(index.container.decoder.trailer(&record).time)
                    } else {
                        index.stream_of(chunk).position(chunk.offset + offset as u64).moment()
                    };
                    let recorded = Recorded { protection: mmap.protection, is_shared: mmap.flags & 1 == 1 };
                    let mut found = found.lock().unwrap_or_else(PoisonError::into_inner);
                    let known = found.entry((moment, mmap.start, mmap.offset)).or_insert(recorded);
                    *known = recorded.max(*known);
                }
            },
        )?;
        Ok(Self { recording, recorded: found.into_inner().unwrap_or_else(PoisonError::into_inner) })
    }

    /// By rising address. Code that only a jitdump file tells of is left out.
    pub fn of_task(&self, task: &TaskRow) -> Vec<VisibleMapping> {
        let machine = &self.recording.machine;
        let spaces = &machine.image.spaces;
        let maps = spaces.process_at(task.ids.pid, task.end, &mut { Span::ALL }).in_user_mode();
        let mut visible = Vec::<VisibleMapping>::new();
        let mut previous = None;
        let mut address = RuntimeAddr(0);
        loop {
            let Lookup { mapping: id, route, range, .. } = spaces.find(maps, address);
            if let Some(mapping) = id.map(|id| spaces.mapping(id))
                && route == Route::Exact
                && let Some(&recorded) = self.recorded.get(&(mapping.made, mapping.span.start, mapping.offset))
            {
                let key = self.recording.records().and_then(|index| index.keys.get(mapping.object));
                match visible.last_mut() {
                    Some(last) if previous == id => last.span.end = range.end,
                    _ => visible.push(VisibleMapping {
                        span: Span { start: address, end: range.end },
                        offset: FileOffset(mapping.offset.0.wrapping_add(address.0 - mapping.span.start.0)),
                        module: *machine.catalog.module(machine.object(mapping.object).module),
                        inode: key.and_then(|key| key.inode).map(|inode| inode.number),
                        recorded,
                    }),
                }
            }
            if range.end <= address {
                return visible;
            }
            previous = id;
            address = range.end;
        }
    }
}
