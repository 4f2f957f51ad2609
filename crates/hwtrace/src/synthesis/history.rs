//! What the branches so far add up to: the last of them, and the calls that have not returned.

use fastreport_format::CpuMode;
use fastreport_units::RuntimeAddr;

use crate::sample::{Branch, Flags, mode_of};

const CONTEXT_KERNEL: u64 = -128i64 as u64;
const CONTEXT_USER: u64 = -512i64 as u64;
/// Calls that never return, as with `longjmp`, must not pile up for ever.
const DEEPEST: usize = 4096;

/// The last branches, newest first.
pub(crate) struct BranchStack {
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
    pub fn push(&mut self, from: RuntimeAddr, to: RuntimeAddr, flags: Flags) {
        let depth = self.entries.len() / 2;
        if depth == 0 {
            return;
        }
        if self.newest == 0 {
            self.entries.copy_within(..depth, depth);
            self.newest = depth;
        }
        self.newest -= 1;
        self.count = depth.min(self.count + 1);
        let flags = u64::from(flags.has(Flags::IN_TRANSACTION)) << 2 | u64::from(flags.has(Flags::ABORT)) << 3;
        self.entries[self.newest] = Branch { from, to, flags };
    }

    pub fn is_kept(&self) -> bool {
        !self.entries.is_empty()
    }

    pub fn clear(&mut self) {
        self.count = 0;
    }

    pub fn entries(&self) -> &[Branch] {
        &self.entries[self.newest..self.newest + self.count]
    }
}

/// One thread's return addresses, outermost first.
#[derive(Clone, Debug, Default)]
pub(crate) struct CallStack(Vec<RuntimeAddr>);

impl CallStack {
    pub fn addresses(&self) -> &[RuntimeAddr] {
        &self.0
    }

    /// Whether a branch adds a frame. A call to the next instruction only reads the program counter, and the return
    /// from one that ends the trace will not be seen. An interrupt that ends the trace does add one: otherwise its
    /// resumption at a return address would pass for the return from an outer call of a recursion.
    #[inline]
    pub fn is_entered_by(flags: Flags, after: RuntimeAddr, target: RuntimeAddr) -> bool {
        if flags.has(Flags::TRACE_END) {
            flags.has(Flags::ASYNCHRONOUS)
        } else {
            flags.has(Flags::CALL) && target != after
        }
    }

    /// Follows a branch. `after` is the address after its source.
    #[inline]
    pub fn follow(&mut self, flags: Flags, after: RuntimeAddr, target: RuntimeAddr) {
        if Self::is_entered_by(flags, after, target) {
            self.call(after);
        } else if flags.has(Flags::RETURN | Flags::TRACE_BEGIN) {
            // Code that was not traced may have returned, too.
            self.come_back(after, target);
        }
    }

    #[inline]
    pub fn call(&mut self, after: RuntimeAddr) {
        if self.0.len() == DEEPEST {
            self.0.drain(..DEEPEST / 2);
        }
        self.0.push(after);
    }

    #[inline]
    pub fn come_back(&mut self, from: RuntimeAddr, target: RuntimeAddr) {
        if let Some(depth) = self.0.iter().rposition(|&address| address == target) {
            self.0.truncate(depth);
        } else if mode_of(target) == CpuMode::User && mode_of(from) == CpuMode::Kernel {
            // The kernel may resume a program elsewhere, as for a signal. Its own frames are gone all the same.
            let entered = self.0.iter().rposition(|&address| mode_of(address) == CpuMode::User);
            self.0.truncate(entered.unwrap_or(0));
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

/// Makes `chain` a call chain as the kernel writes it: at most `depth` addresses from `ip` outwards, with a marker
/// before each change of mode.
pub(crate) fn mode_chain(ip: RuntimeAddr, callers: &[RuntimeAddr], depth: usize, chain: &mut Vec<u64>) {
    chain.clear();
    let mut mode = CpuMode::Unknown;
    for address in std::iter::once(ip).chain(callers.iter().rev().copied()).take(depth) {
        if std::mem::replace(&mut mode, mode_of(address)) != mode {
            chain.push(if mode == CpuMode::Kernel { CONTEXT_KERNEL } else { CONTEXT_USER });
        }
        chain.push(address.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_branch_stack_keeps_the_newest() {
        let mut stack = BranchStack::new(3);
        for from in 0..20 {
            stack.push(RuntimeAddr(from), RuntimeAddr(0), Flags::BRANCH);
            let kept: Vec<_> = stack.entries().iter().map(|branch| branch.from.0).collect();
            assert_eq!(kept, (0..=from).rev().take(3).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_return_unwinds_to_its_call_and_leaving_the_kernel_drops_its_frames() {
        const KERNEL: u64 = 1 << 63;
        let mut stack = CallStack::default();
        let mut follow = |flags, after, target| {
            let mut chain = Vec::new();
            stack.follow(flags, RuntimeAddr(after), RuntimeAddr(target));
            mode_chain(RuntimeAddr(target), stack.addresses(), 16, &mut chain);
            chain
        };
        for after in [10, 20, 30] {
            follow(Flags::CALL, after, 99);
        }
        follow(Flags::RETURN, 5, 20);
        follow(Flags::CALL | Flags::SYSCALL, 40, KERNEL);
        assert_eq!(follow(Flags::CALL, KERNEL + 4, KERNEL), [CONTEXT_KERNEL, KERNEL, KERNEL + 4, CONTEXT_USER, 40, 10]);
        assert_eq!(follow(Flags::RETURN | Flags::INTERRUPT, KERNEL + 8, 77), [CONTEXT_USER, 77, 10]);
    }
}
