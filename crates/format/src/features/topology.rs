//! The sections that say how a machine's CPUs, caches and memory are laid out.

use super::{Features, feature};
use crate::bytes::{Reader, Words};

/// Each list of siblings has a text such as `0-3,8` for each socket, die or core.
pub struct CpuTopology {
    pub socket_siblings: Vec<String>,
    pub die_siblings: Vec<String>,
    pub thread_siblings: Vec<String>,
    /// By CPU. Old recordings have none.
    pub places: Vec<CpuPlace>,
}

pub struct CpuPlace {
    pub core: i32,
    pub die: Option<i32>,
    pub socket: i32,
}

pub struct NumaNode {
    pub number: u32,
    pub total_kilobytes: u64,
    pub free_kilobytes: u64,
    pub cpus: String,
}

pub struct Cache {
    pub level: u32,
    pub kind: String,
    pub size: String,
    pub cpus: String,
}

pub struct MemoryTopology<'a> {
    pub block_bytes: u64,
    pub nodes: Vec<MemoryNode<'a>>,
}

pub struct MemoryNode<'a> {
    pub number: u64,
    /// A bit for each block of memory.
    blocks: Words<'a>,
}

impl MemoryNode<'_> {
    /// The numbers of its blocks, rising.
    pub fn blocks(&self) -> impl Iterator<Item = u64> {
        let words = (0u64..).step_by(64).zip(self.blocks.iter());
        words.flat_map(|(first, word)| (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| first + bit))
    }
}

impl Features {
    pub fn cpu_topology(&self) -> Option<CpuTopology> {
        let mut from = self.reader(feature::CPU_TOPOLOGY)?;
        let socket_siblings = from.list(Reader::string)?;
        let thread_siblings = from.list(Reader::string)?;
        let id = |from: &mut Reader<'_>| from.u32().map(u32::cast_signed);
        let place = |_| Some(CpuPlace { core: id(&mut from)?, die: None, socket: id(&mut from)? });
        let cpus = self.cpus().map_or(0, |(available, _)| available);
        let mut places = (0..cpus).map(place).collect::<Option<Vec<_>>>().unwrap_or_default();
        let die_siblings = from.list(Reader::string).unwrap_or_default();
        if !die_siblings.is_empty() {
            places.iter_mut().for_each(|place| place.die = id(&mut from));
        }
        Some(CpuTopology { socket_siblings, die_siblings, thread_siblings, places })
    }

    pub fn numa_nodes(&self) -> Option<Vec<NumaNode>> {
        self.reader(feature::NUMA_TOPOLOGY)?.list(|from| {
            let number = from.u32()?;
            Some(NumaNode { number, total_kilobytes: from.u64()?, free_kilobytes: from.u64()?, cpus: from.string()? })
        })
    }

    pub fn caches(&self) -> Option<Vec<Cache>> {
        let mut from = self.reader(feature::CACHE)?;
        from.u32().filter(|&version| version == 1)?;
        from.list(|from| {
            let level = from.u32()?;
            // The size of a line, the sets and the ways.
            from.take(12)?;
            Some(Cache { level, kind: from.string()?, size: from.string()?, cpus: from.string()? })
        })
    }

    pub fn memory_topology(&self) -> Option<MemoryTopology<'_>> {
        let mut from = self.reader(feature::MEM_TOPOLOGY)?;
        from.u64().filter(|&version| version == 1)?;
        let block_bytes = from.u64()?;
        let count = from.u64()?;
        let node = |_| {
            let number = from.u64()?;
            // The number of bits is given twice.
            let bits = from.u64().and(from.u64())?;
            Some(MemoryNode { number, blocks: from.words(bits.div_ceil(64))? })
        };
        Some(MemoryTopology { block_bytes, nodes: (0..count).map(node).collect::<Option<_>>()? })
    }

    /// Each kind of core's PMU, with its CPUs.
    pub fn hybrid_cpus(&self) -> Option<Vec<(String, String)>> {
        self.reader(feature::HYBRID_TOPOLOGY)?.list(|from| Some((from.string()?, from.string()?)))
    }
}
