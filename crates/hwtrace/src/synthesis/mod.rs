//! What the decoders of instruction traces share: which branches become samples, and the stacks that samples carry.

mod history;

use fastreport_units::RuntimeAddr;

pub(crate) use self::history::{BranchStack, CallStack, mode_chain};
use crate::event::Kind;
use crate::loss::{Loss, Losses};
use crate::options::Itrace;
use crate::sample::{Flags, Receiver, Sample};

pub(crate) struct Sampler {
    /// A piece starts to decode some way before the samples are its own, to learn the state there.
    pub is_own: bool,
    /// A branch is sampled if it has any of these.
    pub wanted: Flags,
    pub branches: BranchStack,
    pub calls: CallStack,
    pub losses: Losses,
    pub follows_calls: bool,
    chain_depth: usize,
    branch_depth: usize,
    chain: Vec<u64>,
}

impl Sampler {
    /// `with_calls` and `with_returns` are the edges of the trace that the letters `c` and `r` select too.
    pub fn new(options: &Itrace, with_calls: Flags, with_returns: Flags) -> Self {
        let wanted = match (options.calls, options.returns) {
            _ if !options.branches => Flags::NONE,
            (false, false) => Flags::BRANCH,
            (true, false) => Flags::CALL | with_calls,
            (false, true) => Flags::RETURN | with_returns,
            (true, true) => Flags::CALL | with_calls | Flags::RETURN | with_returns,
        };
        Self {
            is_own: false,
            wanted,
            branches: BranchStack::new(options.branch_stack),
            calls: CallStack::default(),
            losses: Losses::default(),
            follows_calls: options.follows_calls(),
            chain_depth: options.callchain,
            branch_depth: options.branch_stack,
            chain: Vec::new(),
        }
    }

    pub fn lose(&mut self, loss: Loss) {
        if self.is_own {
            self.losses.add(loss);
        }
    }

    /// Adds a taken branch to the stacks. `after` is the address after its source. Returns its depth for indenting.
    #[inline]
    pub fn follow(&mut self, flags: Flags, from: RuntimeAddr, after: RuntimeAddr, to: RuntimeAddr) -> u32 {
        self.branches.push(from, to, flags);
        if !self.follows_calls {
            return 0;
        }
        let before = self.calls.addresses().len();
        self.calls.follow(flags, after, to);
        if flags.has(Flags::TRACE_END) {
            return before as u32;
        }
        // A return is shown as deep as its call.
        self.calls.addresses().len() as u32 + u32::from(flags.has(Flags::RETURN))
    }

    #[inline]
    pub fn wants(&self, flags: Flags) -> bool {
        self.is_own && flags.has(self.wanted)
    }

    /// Hands over a sample of any event but branches, with the stacks that were asked for.
    #[inline]
    pub fn emit(&mut self, sample: Sample<'_>, out: &mut impl Receiver) {
        debug_assert!(sample.kind != Kind::Branches);
        if self.chain_depth != 0 {
            mode_chain(sample.ip, self.calls.addresses(), self.chain_depth, &mut self.chain);
        }
        let branches = self.branches.entries();
        out.sample(&Sample {
            callchain: &self.chain,
            branches: &branches[..branches.len().min(self.branch_depth)],
            ..sample
        });
    }

    /// What comes next does not follow from what came before.
    pub fn forget(&mut self) {
        self.branches.clear();
        self.calls.clear();
    }
}
