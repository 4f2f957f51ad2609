//! Made-up AArch64 programs, and made-up runs of them.

use crate::Dice;
use crate::elf::{AARCH64, shared_object};

const NOP: u32 = 0xd503_201f;
const LOAD: u32 = 0xf940_0020;
const ADD: u32 = 0x9100_0400;

/// How a block ends. The numbers are those of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Taken with the given chance in 100.
    Conditional(usize, u64),
    Jump(usize),
    Call(usize),
    /// To any function but the first.
    IndirectCall,
    Return,
    Syscall,
}

#[derive(Clone, Copy)]
struct Block {
    offset: u64,
    length: u64,
    function: usize,
    exit: Exit,
}

/// Functions `NAME_0`, `NAME_1`, ..., with loops, calls and system calls. The first calls the others for ever.
pub struct Program {
    pub name: String,
    blocks: Vec<Block>,
    /// The first block of each function.
    entries: Vec<usize>,
}

impl Program {
    /// `functions` must be at least 2.
    pub fn new(name: &str, functions: usize, seed: u64) -> Self {
        const BLOCKS: usize = 8;
        let mut dice = Dice(seed);
        let entries: Vec<usize> =
            (0..functions).map(|function| (function * BLOCKS).saturating_sub(BLOCKS - 2)).collect();
        let mut exits = vec![(0, Exit::IndirectCall), (0, Exit::Jump(0))];
        for (function, &entry) in entries.iter().enumerate().skip(1) {
            for at in entry..entry + BLOCKS - 1 {
                let later = (functions - function - 1) as u64;
                let exit = match dice.below(64) {
                    0 => Exit::Syscall,
                    1..=5 if later > 0 => Exit::Call(entries[function + 1 + dice.below(later) as usize]),
                    6..=13 => Exit::Conditional(at, 80),
                    14..=19 => Exit::Jump(at + 1),
                    _ => Exit::Conditional((at + 2).min(entry + BLOCKS - 1), 10 + dice.below(80)),
                };
                exits.push((function, exit));
            }
            exits.push((function, Exit::Return));
        }
        let mut end = 0;
        let block = |(function, exit)| {
            let offset = end;
            let length = 2 + dice.below(9);
            end += 4 * length;
            Block { offset, length, function, exit }
        };
        Self { name: name.to_owned(), blocks: exits.into_iter().map(block).collect(), entries }
    }

    pub fn size(&self) -> u64 {
        self.blocks.last().map_or(0, |block| block.offset + 4 * block.length)
    }

    pub fn code(&self) -> Vec<u8> {
        let mut words = Vec::new();
        for block in &self.blocks {
            words.extend([LOAD, ADD, NOP].into_iter().cycle().take(block.length as usize - 1));
            let distance = |to: usize| ((self.blocks[to].offset / 4) as u32).wrapping_sub(words.len() as u32);
            words.push(match block.exit {
                Exit::Conditional(to, _) => 0x5400_0001 | (distance(to) & 0x7ffff) << 5,
                Exit::Jump(to) => 0x1400_0000 | distance(to) & 0x3ff_ffff,
                Exit::Call(to) => 0x9400_0000 | distance(to) & 0x3ff_ffff,
                Exit::IndirectCall => 0xd63f_0020,
                Exit::Return => 0xd65f_03c0,
                Exit::Syscall => 0xd400_0001,
            });
        }
        words.into_iter().flat_map(u32::to_le_bytes).collect()
    }

    /// The program as a shared object with a symbol table.
    pub fn elf(&self) -> Vec<u8> {
        let starts: Vec<_> = self.entries.iter().map(|&entry| self.blocks[entry].offset).chain([self.size()]).collect();
        let function =
            |(number, &[start, end]): (usize, &[u64; 2])| (format!("{}_{number}", self.name), start, end - start);
        shared_object(AARCH64, &self.code(), &starts.array_windows().enumerate().map(function).collect::<Vec<_>>())
    }
}

/// One block that ran.
#[derive(Clone, Copy, Debug)]
pub struct Stride {
    pub start: u64,
    pub length: u64,
    pub function: usize,
    pub exit: Exit,
    pub is_taken: bool,
    /// Where the next block starts.
    pub next: u64,
}

impl Stride {
    pub fn last(&self) -> u64 {
        self.start + 4 * (self.length - 1)
    }
}

/// A thread's endless way through a program whose code is mapped at `base`.
pub struct Walk<'a> {
    pub program: &'a Program,
    pub base: u64,
    at: usize,
    calls: Vec<usize>,
    dice: Dice,
}

impl<'a> Walk<'a> {
    pub fn new(program: &'a Program, base: u64, seed: u64) -> Self {
        Self { program, base, at: 0, calls: Vec::new(), dice: Dice(seed) }
    }

    pub fn stride(&mut self) -> Stride {
        let Program { blocks, entries, .. } = self.program;
        let Block { offset, length, function, exit } = blocks[self.at];
        if matches!(exit, Exit::Call(_) | Exit::IndirectCall) {
            self.calls.push(self.at + 1);
        }
        let target = match exit {
            Exit::Conditional(to, chance) => (self.dice.below(100) < chance).then_some(to),
            Exit::Jump(to) | Exit::Call(to) => Some(to),
            Exit::IndirectCall => Some(entries[1 + self.dice.below(entries.len() as u64 - 1) as usize]),
            Exit::Return => self.calls.pop(),
            Exit::Syscall => None,
        };
        self.at = target.unwrap_or(self.at + 1);
        let start = self.base + offset;
        let next = self.base + blocks[self.at].offset;
        Stride { start, length, function, exit, is_taken: target.is_some(), next }
    }
}
