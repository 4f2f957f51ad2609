//! The basic blocks of the traced code, each decoded once and linked to its successors.
//!
//! A block is known by the bytes of the object that it came from and the address that they were mapped at, so it serves
//! every task and time that has those bytes there. Links stay within one region of code, and so hold whenever the block
//! itself does. Any other way to a block goes through a table of addresses, which is emptied when the mappings change.

use fastreport_disassemble::{Arch, Flow, Instruction, decode};
use fastreport_units::RuntimeAddr;
use foldhash::HashMap;

use super::packet::Width;
use crate::code::{Fetcher, Region};
use crate::loss::Loss;
use crate::sample::Flags;

const LONGEST_INSTRUCTION: usize = 15;
/// A longer run of instructions is several blocks.
const MOST_INSTRUCTIONS: u16 = 1024;
/// The cache is emptied between pieces once it has more.
const MOST_BLOCKS: usize = 1 << 18;
const TABLE_SLOTS: usize = 1 << 13;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct BlockId(pub u32);

impl BlockId {
    /// Stands for a block that has yet to be looked up.
    pub const UNRESOLVED: Self = Self(0);
}

/// How a block ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Unresolved,
    /// In no branch.
    Next,
    Jump,
    Call,
    Conditional,
    Return,
    IndirectCall,
    /// Any other branch whose target only the trace knows.
    Indirect,
}

impl Exit {
    /// Whether the way on is told by a packet.
    #[inline]
    pub fn needs_packet(self) -> bool {
        matches!(self, Self::Conditional | Self::Return | Self::IndirectCall | Self::Indirect)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub start: RuntimeAddr,
    /// Of a direct branch.
    pub target: RuntimeAddr,
    /// The block after it, and the one at its target.
    pub links: [BlockId; 2],
    /// Where the offsets of its instructions start among those of all blocks.
    first_offset: u32,
    /// Those of its last instruction.
    pub flags: Flags,
    pub count: u16,
    size: u16,
    last_offset: u16,
    pub exit: Exit,
    /// Whether it was put together from two regions, and so holds only for the present mappings.
    is_stitched: bool,
}

const _: () = assert!(size_of::<Block>() == 40);

impl Block {
    #[inline]
    pub fn end(&self) -> RuntimeAddr {
        self.start.wrapping_add(self.size.into())
    }

    #[inline]
    pub fn last(&self) -> RuntimeAddr {
        self.start.wrapping_add(self.last_offset.into())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct BlockKey {
    /// Where the region's bytes are in our own memory, and how many.
    memory: usize,
    length: usize,
    region_start: RuntimeAddr,
    address: RuntimeAddr,
    width: Width,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    address: RuntimeAddr,
    block: BlockId,
    generation: u32,
}

pub(super) struct Blocks {
    all: Vec<Block>,
    offsets: Vec<u16>,
    known: HashMap<BlockKey, BlockId>,
    /// The first so many instructions of a block, as a block.
    prefixes: HashMap<(BlockId, u16), BlockId>,
    table: Box<[Slot; TABLE_SLOTS]>,
    /// Only slots of this generation count.
    generation: u32,
}

impl std::ops::Index<BlockId> for Blocks {
    type Output = Block;

    #[inline(always)]
    fn index(&self, id: BlockId) -> &Block {
        &self.all[id.0 as usize]
    }
}

impl Default for Blocks {
    fn default() -> Self {
        let table = vec![Slot::default(); TABLE_SLOTS].try_into().unwrap_or_else(|_| unreachable!());
        let unresolved = Block { exit: Exit::Unresolved, ..empty_block(RuntimeAddr(0), 0) };
        Self {
            all: vec![unresolved],
            offsets: Vec::new(),
            known: HashMap::default(),
            prefixes: HashMap::default(),
            table,
            generation: 1,
        }
    }
}

fn empty_block(start: RuntimeAddr, first_offset: usize) -> Block {
    Block {
        start,
        target: RuntimeAddr(0),
        links: [BlockId::UNRESOLVED; 2],
        first_offset: first_offset as u32,
        flags: Flags::NONE,
        count: 0,
        size: 0,
        last_offset: 0,
        exit: Exit::Next,
        is_stitched: false,
    }
}

#[inline(always)]
fn slot_of(address: RuntimeAddr) -> usize {
    (address.0 ^ address.0 >> 13) as usize % TABLE_SLOTS
}

impl Blocks {
    pub fn is_overgrown(&self) -> bool {
        self.all.len() > MOST_BLOCKS || self.generation > u32::MAX / 2
    }

    /// The distance of each instruction from the start of its block.
    #[inline]
    pub fn offsets(&self, block: &Block) -> &[u16] {
        &self.offsets[block.first_offset as usize..][..block.count.into()]
    }

    /// The block at `address` if it is at hand, or else [`BlockId::UNRESOLVED`].
    #[inline(always)]
    pub fn at(&self, address: RuntimeAddr) -> BlockId {
        let slot = &self.table[slot_of(address)];
        if slot.address == address && slot.generation == self.generation { slot.block } else { BlockId::UNRESOLVED }
    }

    /// From now on an address may stand for other code.
    pub fn forget_addresses(&mut self) {
        self.generation += 1;
    }

    /// Puts a block at hand, and links it to `previous` if that leads straight to it within `region`.
    pub fn remember(&mut self, id: BlockId, previous: BlockId, region: Option<Region<'_>>) {
        let Block { start, is_stitched, .. } = self[id];
        self.table[slot_of(start)] = Slot { address: start, block: id, generation: self.generation };
        let previous = &mut self.all[previous.0 as usize];
        let is_near = region.is_some_and(|region| region.bytes_at(previous.start).is_some());
        if is_near && !is_stitched && !previous.is_stitched && previous.exit != Exit::Unresolved {
            if previous.end() == start {
                previous.links[0] = id;
            }
            if previous.target == start {
                previous.links[1] = id;
            }
        }
    }

    /// Finds or decodes the block at `address`.
    pub fn find(&mut self, code: &mut Fetcher<'_>, address: RuntimeAddr, width: Width) -> Result<BlockId, Loss> {
        let arch = match width {
            Width::Bits64 => Arch::X86_64,
            Width::Bits32 => Arch::I386,
            Width::Bits16 => return Err(Loss::UnknownInstruction),
        };
        let region = code.region(address).ok_or(Loss::MissingCode)?;
        let key = BlockKey {
            memory: region.bytes.as_ptr().addr(),
            length: region.bytes.len(),
            region_start: region.start,
            address,
            width,
        };
        if let Some(&id) = self.known.get(&key) {
            return Ok(id);
        }
        let bytes = region.bytes_at(address).unwrap_or_default();
        if let Some(block) = self.decode(arch, bytes, address, MOST_INSTRUCTIONS) {
            let id = self.add(block);
            self.known.insert(key, id);
            return Ok(id);
        }
        if bytes.len() >= LONGEST_INSTRUCTION {
            return Err(Loss::UnknownInstruction);
        }
        // The instruction may go on in the next region.
        let rest = address.wrapping_add(bytes.len() as u64);
        let rest = code.region(rest).and_then(|region| region.bytes_at(rest)).ok_or(Loss::MissingCode)?;
        let bytes = [bytes, &rest[..rest.len().min(LONGEST_INSTRUCTION)]].concat();
        let block = self.decode(arch, &bytes, address, 1).ok_or(Loss::UnknownInstruction)?;
        Ok(self.add(Block { is_stitched: true, ..block }))
    }

    /// The block of the first `count` instructions of another, which has more.
    pub fn prefix(&mut self, id: BlockId, count: u16) -> BlockId {
        if let Some(&prefix) = self.prefixes.get(&(id, count)) {
            return prefix;
        }
        let whole = self[id];
        let offsets = self.offsets(&whole);
        let start = empty_block(whole.start, whole.first_offset as usize);
        let prefix = self.add(Block {
            count,
            size: offsets[usize::from(count)],
            last_offset: offsets[usize::from(count) - 1],
            ..start
        });
        self.prefixes.insert((id, count), prefix);
        prefix
    }

    fn add(&mut self, block: Block) -> BlockId {
        self.all.push(block);
        BlockId(self.all.len() as u32 - 1)
    }

    /// `None` if not even the first instruction is known.
    fn decode(&mut self, arch: Arch, bytes: &[u8], start: RuntimeAddr, most: u16) -> Option<Block> {
        let mut block = empty_block(start, self.offsets.len());
        while block.exit == Exit::Next && block.count < most {
            let instruction = decode(arch, &bytes[block.size.into()..], block.end().0);
            // Of an unknown vector instruction the length is known, and it is no branch.
            let Some(instruction) = instruction.filter(|found| found.flow != Flow::Unknown || found.length > 1) else {
                break;
            };
            self.offsets.push(block.size);
            block.last_offset = block.size;
            block.size += u16::from(instruction.length);
            block.count += 1;
            block.target = RuntimeAddr(instruction.target.unwrap_or(0));
            (block.exit, block.flags) = classify(&instruction);
        }
        (block.count != 0).then_some(block)
    }
}

fn classify(instruction: &Instruction) -> (Exit, Flags) {
    let is_direct = instruction.target.is_some();
    let (exit, flags) = match instruction.flow {
        Flow::Next | Flow::Unknown => return (Exit::Next, Flags::NONE),
        Flow::Jump => (if is_direct { Exit::Jump } else { Exit::Indirect }, Flags::NONE),
        Flow::ConditionalJump => (Exit::Conditional, Flags::CONDITIONAL),
        Flow::Call => (if is_direct { Exit::Call } else { Exit::IndirectCall }, Flags::CALL),
        Flow::Return => (Exit::Return, Flags::RETURN),
        Flow::SystemCall => (Exit::Indirect, Flags::CALL | Flags::SYSCALL),
        Flow::SystemReturn => (Exit::Indirect, Flags::RETURN | Flags::SYSCALL),
        Flow::Interrupt => (Exit::Indirect, Flags::CALL | Flags::INTERRUPT),
        Flow::InterruptReturn => (Exit::Indirect, Flags::RETURN | Flags::INTERRUPT),
        Flow::VmEntry => (Exit::Indirect, Flags::CALL | Flags::VM_ENTRY),
    };
    (exit, flags | Flags::BRANCH)
}
