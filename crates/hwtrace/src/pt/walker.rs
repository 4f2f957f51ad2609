//! Walking the code, as far as a packet tells the way.

use fastreport_units::RuntimeAddr;

use super::blocks::{BlockId, Blocks, Exit};
use super::packet::{Outcomes, Width};
use super::steps::{Happening, Mark, Run, Steps};
use crate::code::Fetcher;
use crate::loss::Loss;
use crate::sample::Flags;

/// Direct branches are checked for going round in circles once so many have followed each other.
const UNCHECKED_JUMPS: u64 = 32;
/// So many in a row count as a circle, although they may be a chain through any number of mappings of one file.
const MOST_JUMPS: u64 = 1 << 16;

/// Why a walk stopped short of its goal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// The block at [`Walker::ip`] has to be [resolved](Walker::resolve). The walk can then be taken up again.
    Unresolved,
    /// Outcomes are left, but the next branch needs an address.
    NeedsTarget,
    /// A return whose call was not seen.
    UnknownCaller,
    Failed(Loss),
}

/// The return addresses that the processor remembers, so as to report a return there as a mere outcome. It keeps 64.
struct ReturnStack {
    addresses: [RuntimeAddr; 256],
    top: u8,
    depth: u8,
}

impl ReturnStack {
    #[inline(always)]
    fn push(&mut self, address: RuntimeAddr) {
        self.top = self.top.wrapping_add(1);
        self.depth = self.depth.saturating_add(1);
        self.addresses[usize::from(self.top)] = address;
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<RuntimeAddr> {
        self.depth = self.depth.checked_sub(1)?;
        let address = self.addresses[usize::from(self.top)];
        self.top = self.top.wrapping_sub(1);
        Some(address)
    }
}

/// Notices a circle of direct branches, by Brent's method.
#[derive(Default)]
struct CircleCheck {
    /// The instructions that had run at the last direct branch. If others have run since, a packet was used.
    instructions: u64,
    jumps: u64,
    remembered: RuntimeAddr,
}

impl CircleCheck {
    /// A count that no walk reaches.
    const NO_BRANCH: u64 = u64::MAX;

    /// The next direct branch is the first of a row, however the walk came here.
    #[inline(always)]
    fn restart(&mut self) {
        self.instructions = Self::NO_BRANCH;
    }

    /// Takes the instructions before and after a block that ends in a direct branch to `target`.
    #[inline(always)]
    fn is_circling(&mut self, before: u64, after: u64, target: RuntimeAddr) -> bool {
        self.jumps = if std::mem::replace(&mut self.instructions, after) == before { self.jumps + 1 } else { 0 };
        if self.jumps < UNCHECKED_JUMPS {
            return false;
        }
        if self.jumps >= MOST_JUMPS {
            return true;
        }
        if self.jumps.is_power_of_two() {
            self.remembered = target;
            return false;
        }
        target == self.remembered
    }
}

pub(super) struct Walker {
    pub blocks: Blocks,
    pub steps: Steps,
    pub instructions: u64,
    /// The block that runs next. While it is unresolved, `address` says where it starts.
    current: BlockId,
    address: RuntimeAddr,
    /// The block that led straight to `address`, for linking them.
    previous: BlockId,
    returns: ReturnStack,
    circle: CircleCheck,
}

impl Walker {
    pub fn new(mut blocks: Blocks, mut steps: Steps) -> Self {
        blocks.forget_addresses();
        steps.clear();
        Self {
            blocks,
            steps,
            instructions: 0,
            current: BlockId::UNRESOLVED,
            address: RuntimeAddr(0),
            previous: BlockId::UNRESOLVED,
            returns: ReturnStack { addresses: [RuntimeAddr(0); 256], top: 0, depth: 0 },
            circle: CircleCheck::default(),
        }
    }

    /// The address of the instruction that runs next.
    #[inline]
    pub fn ip(&self) -> RuntimeAddr {
        if self.current == BlockId::UNRESOLVED { self.address } else { self.blocks[self.current].start }
    }

    /// Goes to an address that a packet gave.
    #[inline(always)]
    pub fn go_to(&mut self, address: RuntimeAddr) {
        self.current = self.blocks.at(address);
        self.address = address;
        self.previous = BlockId::UNRESOLVED;
        self.circle.restart();
    }

    #[inline]
    pub fn mark(&mut self, what: Happening) {
        self.steps.marks.push(Mark {
            position: self.steps.runs.len(),
            instructions: self.instructions,
            ip: self.ip(),
            what,
        });
    }

    pub fn forget_returns(&mut self) {
        self.returns.depth = 0;
    }

    /// From now on an address may stand for other code.
    pub fn forget_addresses(&mut self) {
        self.blocks.forget_addresses();
        self.go_to(self.ip());
    }

    /// Finds the block that runs next. Unless it `may_be_kept` at hand, every walk that gets there stops again.
    pub fn resolve(&mut self, code: &mut Fetcher<'_>, width: Width, may_be_kept: bool) -> Result<(), Loss> {
        self.current = self.blocks.at(self.address);
        if self.current == BlockId::UNRESOLVED {
            self.current = self.blocks.find(code, self.address, width)?;
        }
        if may_be_kept {
            self.blocks.remember(self.current, self.previous, code.region(self.address));
        }
        Ok(())
    }

    /// The last instruction of the next block, at which the trace and the code disagree.
    pub fn run_to_last_instruction(&mut self) {
        let block = self.blocks[self.current];
        if block.count > 1 {
            self.run_part(block.count - 1);
        }
    }

    fn run_part(&mut self, count: u16) {
        let prefix = self.blocks.prefix(self.current, count);
        self.run(prefix, false);
        self.go_to(self.blocks[prefix].end());
    }

    #[inline(always)]
    fn run(&mut self, block: BlockId, is_taken: bool) {
        self.instructions += u64::from(self.blocks[block].count);
        self.steps.runs.push(Run::new(block, is_taken));
    }

    /// Runs the next block, and goes on after it or at its target.
    #[inline(always)]
    fn run_linked(&mut self, is_taken: bool) {
        let id = self.current;
        self.run(id, is_taken);
        let block = &self.blocks[id];
        self.current = block.links[usize::from(is_taken)];
        if self.current == BlockId::UNRESOLVED {
            self.address = if is_taken { block.target } else { block.end() };
            self.previous = id;
        }
    }

    /// Runs a block whose way on is in the code.
    #[inline(always)]
    fn run_direct(&mut self) -> Result<(), Stop> {
        let block = &self.blocks[self.current];
        let is_taken = block.exit != Exit::Next;
        // A call to the next instruction only reads the program counter.
        if block.exit == Exit::Call && block.target != block.end() {
            self.returns.push(block.end());
        }
        let next = if is_taken { block.target } else { block.end() };
        if self.circle.is_circling(self.instructions, self.instructions + u64::from(block.count), next) {
            return Err(Stop::Failed(Loss::EndlessLoop));
        }
        self.run_linked(is_taken);
        Ok(())
    }

    /// Uses up `outcomes`.
    #[inline]
    pub fn follow_outcomes(&mut self, outcomes: &mut Outcomes) -> Result<(), Stop> {
        let Outcomes { mut bits, mut count } = *outcomes;
        let result = loop {
            if count == 0 {
                break Ok(());
            }
            let is_taken = bits >> 63 != 0;
            let exit = self.blocks[self.current].exit;
            if exit == Exit::Conditional {
                self.run_linked(is_taken);
            } else if exit == Exit::Return && is_taken {
                let Some(address) = self.returns.pop() else { break Err(Stop::UnknownCaller) };
                self.run(self.current, true);
                self.go_to(address);
            } else {
                let stepped = match exit {
                    Exit::Next | Exit::Jump | Exit::Call => self.run_direct(),
                    Exit::Unresolved => Err(Stop::Unresolved),
                    Exit::Indirect | Exit::IndirectCall => Err(Stop::NeedsTarget),
                    Exit::Conditional | Exit::Return => Err(Stop::Failed(Loss::Mismatch)),
                };
                match stepped {
                    Ok(()) => continue,
                    Err(stop) => break Err(stop),
                }
            }
            bits <<= 1;
            count -= 1;
        };
        *outcomes = Outcomes { bits, count };
        result
    }

    /// Walks through the next indirect branch, which leads to `target`.
    #[inline]
    pub fn follow_indirect(&mut self, target: RuntimeAddr) -> Result<(), Stop> {
        loop {
            let block = &self.blocks[self.current];
            match block.exit {
                Exit::Unresolved => return Err(Stop::Unresolved),
                Exit::Conditional => return Err(Stop::Failed(Loss::Mismatch)),
                Exit::Next | Exit::Jump | Exit::Call => {
                    self.run_direct()?;
                    continue;
                }
                Exit::Return => _ = self.returns.pop(),
                Exit::IndirectCall => self.returns.push(block.end()),
                Exit::Indirect => {}
            }
            self.run(self.current, true);
            self.go_to(target);
            return Ok(());
        }
    }

    /// Walks through the branch that ends the trace. With an address filter that can be any branch, to `target`.
    pub fn follow_to_end(&mut self, target: Option<RuntimeAddr>) -> Result<(), Stop> {
        loop {
            let block = self.blocks[self.current];
            let leaves_filter =
                target == Some(block.target) && matches!(block.exit, Exit::Jump | Exit::Call | Exit::Conditional);
            match block.exit {
                Exit::Conditional if leaves_filter => self.run_linked(true),
                Exit::Jump | Exit::Call if leaves_filter => self.run_direct()?,
                Exit::Next | Exit::Jump | Exit::Call => {
                    self.run_direct()?;
                    continue;
                }
                _ => self.follow_indirect(target.unwrap_or_default())?,
            }
            self.steps.runs.last_mut().into_iter().for_each(|run| *run = run.ending_trace());
            return Ok(());
        }
    }

    /// Walks up to the instruction at `goal`, through direct branches only. Returns false if it stopped at a software
    /// interrupt just before that, which some processors report by the address after it.
    pub fn follow_to(&mut self, goal: RuntimeAddr) -> Result<bool, Stop> {
        while self.ip() != goal {
            let block = self.blocks[self.current];
            if block.exit == Exit::Unresolved {
                return Err(Stop::Unresolved);
            }
            if (block.start..block.end()).contains(&goal) {
                let count = self.blocks.offsets(&block).binary_search(&(goal.offset_from(block.start) as u16));
                // A branch may also lead into the middle of an instruction, as one over a lock prefix does.
                if let Ok(count) = count {
                    self.run_part(count as u16);
                    continue;
                }
            }
            if block.end() == goal && block.flags == Flags::BRANCH | Flags::CALL | Flags::INTERRUPT {
                return Ok(false);
            }
            if block.exit.needs_packet() {
                return Err(Stop::Failed(Loss::Mismatch));
            }
            self.run_direct()?;
        }
        Ok(true)
    }
}
