//! The kernel's changes to its own code, from TEXT_POKE records.
//!
//! A page that is ever changed has a version for each stretch of time between changes, made when it is first read. A
//! record has the old bytes as well as the new, so it does not matter when the kernel's memory was copied.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use fastreport_format::Reader;
use fastreport_units::{Moment, RuntimeAddr, Span, TaskIds};

use crate::code::{Code, Context, Region};

const PAGE: u64 = 4096;
/// Fills what is not known of a page. It is no x86-64 instruction.
const UNKNOWN: u8 = 0x06;

/// The part of a change that lies in one page.
#[derive(Debug)]
struct Poke {
    moment: Moment,
    offset: usize,
    old: Box<[u8]>,
    new: Box<[u8]>,
    /// The page from this change up to the next.
    version: OnceLock<Box<[u8]>>,
}

#[derive(Debug, Default)]
struct Page {
    /// In order of time.
    pokes: Vec<Poke>,
    original: OnceLock<Box<[u8]>>,
}

#[derive(Debug, Default)]
pub struct TextPokes(BTreeMap<RuntimeAddr, Page>);

fn page_of(address: RuntimeAddr) -> RuntimeAddr {
    RuntimeAddr(address.0 & !(PAGE - 1))
}

impl TextPokes {
    pub(crate) fn append(&mut self, later: Self) {
        for (start, mut page) in later.0 {
            self.0.entry(start).or_default().pokes.append(&mut page.pokes);
        }
    }

    /// Called once all records are in.
    pub(crate) fn sort(&mut self) {
        self.0.values_mut().for_each(|page| page.pokes.sort_by_key(|poke| poke.moment));
    }

    pub(crate) fn add(&mut self, moment: Moment, mut body: Reader<'_>) -> Option<()> {
        let mut address = RuntimeAddr(body.u64()?);
        let old_length = body.u16()?;
        let new_length = body.u16()?;
        let mut old = body.take(old_length.into())?;
        let mut new = body.take(new_length.into())?;
        while !old.is_empty() || !new.is_empty() {
            let offset = address.offset_from(page_of(address)) as usize;
            let room = PAGE as usize - offset;
            let [old, new] =
                [&mut old, &mut new].map(|bytes| bytes.split_off(..room.min(bytes.len())).unwrap_or_default().into());
            self.0.entry(page_of(address)).or_default().pokes.push(Poke {
                moment,
                offset,
                old,
                new,
                version: OnceLock::new(),
            });
            address = address.wrapping_add(room as u64);
        }
        Some(())
    }

    /// The code around `address` at `moment`. `saved` gives the code around an address with no regard to changes.
    pub fn apply<'a>(
        &'a self,
        moment: Moment,
        address: RuntimeAddr,
        saved: impl FnOnce(RuntimeAddr) -> Option<Region<'a>>,
    ) -> Option<Region<'a>> {
        let start = page_of(address);
        let Some(page) = self.0.get(&start) else { return Some(self.unchanged_part(saved(address)?, start)) };
        let mut valid = Span::ALL;
        let (done, coming) = page.pokes.split_at(valid.count_until(moment, &page.pokes, |poke| poke.moment));
        let bytes = done.last().map_or(&page.original, |poke| &poke.version).get_or_init(|| {
            let mut bytes: Vec<_> = saved(start)
                .and_then(|region| region.bytes_at(start))
                .unwrap_or_default()
                .iter()
                .copied()
                .take(PAGE as usize)
                .collect();
            // Without a copy, only code that the kernel has made from nothing is known.
            if bytes.is_empty() && page.pokes.iter().all(|poke| !poke.old.is_empty()) {
                return Box::default();
            }
            bytes.resize(PAGE as usize, UNKNOWN);
            let undone = coming.iter().rev().map(|poke| (poke.offset, &poke.old));
            for (offset, part) in undone.chain(done.iter().map(|poke| (poke.offset, &poke.new))) {
                bytes[offset..][..part.len()].copy_from_slice(part);
            }
            bytes.into()
        });
        (!bytes.is_empty()).then_some(Region { start, bytes, valid })
    }

    /// The part of `region` around `page` that is never changed.
    fn unchanged_part<'a>(&self, mut region: Region<'a>, page: RuntimeAddr) -> Region<'a> {
        if let Some((&after, _)) = self.0.range(page..).next() {
            region.bytes = &region.bytes[..region.bytes.len().min(after.offset_from(region.start) as usize)];
        }
        if let Some(start) = self.0.range(..page).next_back().map(|(before, _)| before.wrapping_add(PAGE))
            && let Some(bytes) = region.bytes_at(start)
        {
            region = Region { start, bytes, ..region };
        }
        region
    }
}

/// Code with the kernel's changes to it.
pub struct Patched<'a> {
    pub(crate) pokes: &'a TextPokes,
    pub(crate) code: &'a dyn Code,
}

impl Code for Patched<'_> {
    fn region(&self, task: TaskIds, moment: Moment, address: RuntimeAddr) -> Option<Region<'_>> {
        self.pokes.apply(moment, address, |address| self.code.region(task, moment, address))
    }

    fn context(&self, task: TaskIds, moment: Moment) -> Context {
        self.code.context(task, moment)
    }

    fn switch_address(&self) -> Option<RuntimeAddr> {
        self.code.switch_address()
    }
}
