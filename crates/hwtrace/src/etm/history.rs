//! What the branches so far add up to: the last of them, and the calls that have not returned.

use std::collections::BTreeMap;

use fastreport_format::CpuMode;

use crate::sample::{Branch, Flags, mode_of};

const CONTEXT_KERNEL: u64 = -128i64 as u64;
const CONTEXT_USER: u64 = -512i64 as u64;
/// Calls that never return, as with `longjmp`, must not pile up for ever.
const DEEPEST: usize = 4096;

/// The last branches, newest first.
pub(super) struct BranchStack {
    /// Twice the depth. Entries are added downwards, and moved back up when the bottom is reached.
    entries: Vec<Branch>,
    newest: usize,
    count: usize,
}

impl BranchStack {
    pub fn new(depth: usize) -> Self {
        Self { entries: vec![Branch::default(); 2 * depth], newest: 2 * depth, count: 0 }
    }

    #[inline]
    pub fn push(&mut self, from: u64, to: u64) {
        let depth = self.entries.len() / 2;
        if depth == 0 {
            return;
        }
        if self.newest == 0 {
            self.entries.copy_within(..depth, depth);
            self.newest = depth;
        }
        (self.newest, self.count) = (self.newest - 1, depth.min(self.count + 1));
        self.entries[self.newest] = Branch { from, to, flags: 0 };
    }

    pub fn clear(&mut self) {
        self.count = 0;
    }

    pub fn entries(&self) -> &[Branch] {
        &self.entries[self.newest..self.newest + self.count]
    }
}

/// The return addresses of each thread.
#[derive(Default)]
pub(super) struct CallStacks {
    current: Vec<u64>,
    others: BTreeMap<u32, Vec<u64>>,
    chain: Vec<u64>,
}

impl CallStacks {
    /// Follows a branch. `after` is the address after its source.
    pub fn follow(&mut self, flags: Flags, after: u64, target: u64) {
        // A call to the next instruction only reads the program counter.
        if flags.has(Flags::CALL) && target != after {
            if self.current.len() == DEEPEST {
                self.current.drain(..DEEPEST / 2);
            }
            self.current.push(after);
        } else if flags.has(Flags::RETURN)
            && let Some(depth) = self.current.iter().rposition(|&address| address == target)
        {
            self.current.truncate(depth);
        } else if flags.has(Flags::RETURN) && mode_of(target) == CpuMode::User && mode_of(after) == CpuMode::Kernel {
            // The kernel may resume a program elsewhere, as for a signal. Its own frames are gone all the same.
            let entered = self.current.iter().rposition(|&address| mode_of(address) == CpuMode::User);
            self.current.truncate(entered.unwrap_or(0));
        }
    }

    pub fn switch(&mut self, from: u32, to: u32) {
        if from != to {
            let left = std::mem::replace(&mut self.current, self.others.remove(&to).unwrap_or_default());
            if !left.is_empty() {
                self.others.insert(from, left);
            }
        }
    }

    pub fn clear(&mut self) {
        self.current.clear();
        self.others.clear();
    }

    /// At most `depth` addresses, from `ip` outwards, with context markers.
    pub fn chain(&mut self, ip: u64, depth: usize) -> &[u64] {
        self.chain.clear();
        let mut mode = CpuMode::Unknown;
        for address in std::iter::once(ip).chain(self.current.iter().rev().copied()).take(depth) {
            if std::mem::replace(&mut mode, mode_of(address)) != mode {
                self.chain.push(if mode == CpuMode::Kernel { CONTEXT_KERNEL } else { CONTEXT_USER });
            }
            self.chain.push(address);
        }
        &self.chain
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_branch_stack_keeps_the_newest() {
        let mut stack = BranchStack::new(3);
        for from in 0..20 {
            stack.push(from, 0);
            let kept: Vec<_> = stack.entries().iter().map(|branch| branch.from).collect();
            assert_eq!(kept, (0..=from).rev().take(3).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_return_unwinds_to_its_call_and_threads_keep_their_own() {
        const KERNEL: u64 = 1 << 63;
        let mut stacks = CallStacks::default();
        for after in [10, 20, 30] {
            stacks.follow(Flags::CALL, after, 99);
        }
        stacks.follow(Flags::RETURN, 5, 20);
        stacks.follow(Flags::CALL | Flags::SYSCALL, 40, KERNEL);
        stacks.follow(Flags::CALL, KERNEL + 4, KERNEL + 99);
        stacks.switch(1, 2);
        assert_eq!(stacks.chain(KERNEL, 16), [CONTEXT_KERNEL, KERNEL]);
        stacks.switch(2, 1);
        assert_eq!(stacks.chain(KERNEL, 16), [CONTEXT_KERNEL, KERNEL, KERNEL + 4, CONTEXT_USER, 40, 10]);
        stacks.follow(Flags::RETURN | Flags::INTERRUPT, KERNEL + 8, 77);
        assert_eq!(stacks.chain(77, 16), [CONTEXT_USER, 77, 10]);
    }
}
