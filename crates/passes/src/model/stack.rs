//! A sample's call stack, from whichever of its fields hold one.

use fastreport_format::{Branches, CpuMode, Words};
use fastreport_units::{AddressKind, RuntimeAddr};

use super::exact_frames::InterruptEntries;
use super::location::Frame;

/// Words of a call chain from here up are not addresses, but say what mode the next ones have.
pub const FIRST_MARKER: u64 = -4095i64 as u64;
pub const USER_MARKER: i64 = -512;
/// Ends a chain whose user part comes later. The word after it is the cookie to find that part by.
const DEFERRED: u64 = -640i64 as u64;

/// Addresses from the leaf outwards, in runs of one mode.
#[derive(Clone, Debug, Default)]
pub struct Stack {
    addresses: Vec<RuntimeAddr>,
    /// Where each run starts.
    starts: Vec<(usize, CpuMode)>,
    /// Where the user part starts, if it was unwound from a stack copy.
    pub unwound_from: Option<usize>,
}

/// An exact address, then the return addresses of its callers.
#[derive(Clone, Copy, Debug)]
pub struct Run<'a> {
    pub mode: CpuMode,
    pub addresses: &'a [RuntimeAddr],
}

impl Stack {
    #[inline]
    pub fn len(&self) -> usize {
        self.addresses.len()
    }

    pub fn is_empty(&self) -> bool {
        self.addresses.is_empty()
    }

    #[inline]
    pub fn runs(&self) -> impl DoubleEndedIterator<Item = Run<'_>> + ExactSizeIterator {
        self.starts.iter().enumerate().map(|(index, &(start, mode))| {
            let end = self.starts.get(index + 1).map_or(self.addresses.len(), |next| next.0);
            Run { mode, addresses: &self.addresses[start..end] }
        })
    }

    /// The innermost.
    #[inline]
    pub fn first_frame(&self) -> Option<Frame> {
        self.starts.first().map(|&(start, mode)| Frame::exact(self.addresses[start], mode))
    }

    pub fn frames(&self) -> impl Iterator<Item = Frame> {
        self.runs().flat_map(|Run { mode, addresses }| {
            addresses.iter().enumerate().map(move |(index, &address)| Frame {
                address,
                mode,
                kind: AddressKind::return_if(index > 0),
            })
        })
    }

    #[inline]
    pub fn clear(&mut self) {
        self.addresses.clear();
        self.starts.clear();
        self.unwound_from = None;
    }

    /// Adds the next frame outwards. The first of a mode is never taken for a return address.
    pub fn push(&mut self, frame: Frame) {
        if !frame.is_return() || self.starts.last().is_none_or(|&(_, mode)| mode != frame.mode) {
            self.starts.push((self.addresses.len(), frame.mode));
        }
        self.addresses.push(frame.address);
    }

    /// Adds a chain as the kernel writes it, up to `limit` frames in all. `entries` is called only if some are
    /// the kernel's.
    #[inline]
    pub(crate) fn push_chain<'a>(
        &mut self,
        chain: Words<'_>,
        limit: usize,
        entries: impl Fn() -> &'a InterruptEntries,
    ) {
        let mut mode = CpuMode::User;
        let mut rest = chain;
        loop {
            let length = rest.count_below(FIRST_MARKER);
            let taken = length.min(limit.saturating_sub(self.len()));
            if taken > 0 {
                let start = self.addresses.len();
                self.starts.push((start, mode));
                rest.append_to(&mut self.addresses, taken, RuntimeAddr);
                if mode == CpuMode::Kernel {
                    self.split_at_interrupts(start, entries());
                }
            }
            mode = match rest.get(length).map(|marker| marker as i64) {
                Some(-32) => CpuMode::Hypervisor,
                Some(-128) => CpuMode::Kernel,
                Some(USER_MARKER) => CpuMode::User,
                Some(-2048 | -2176) => CpuMode::GuestKernel,
                Some(-2560) => CpuMode::GuestUser,
                // The end, a deferred part, or garbage that a frame-pointer walk picked up.
                _ => return,
            };
            rest = rest.skip(length + 1);
        }
    }

    /// Starts a new run at each frame after `start` that an interrupt or an exception stopped.
    fn split_at_interrupts(&mut self, start: usize, entries: &InterruptEntries) {
        for (&callee, next) in self.addresses[start..].iter().zip(start + 1..self.addresses.len()) {
            if entries.contains(callee) {
                self.starts.push((next, CpuMode::Kernel));
            }
        }
    }

    /// Replaces the user part by the calls that the CPU recorded. They are call sites, not return addresses.
    pub(crate) fn replace_user_part(&mut self, calls: Branches<'_>, ip: Frame, limit: usize) {
        let Some(newest) = calls.iter().next() else { return };
        let user = self.user_part().map(|(_, start)| self.addresses[start]);
        let leaf = user.or((ip.mode == CpuMode::User).then_some(ip.address)).unwrap_or(newest.to);
        self.drop_user_part();
        let room = limit.saturating_sub(self.len());
        for address in std::iter::once(leaf).chain(calls.iter().map(|call| call.from)).take(room) {
            self.push(Frame::exact(address, CpuMode::User));
        }
    }

    pub(crate) fn drop_user_part(&mut self) {
        if let Some((run, start)) = self.user_part() {
            self.starts.truncate(run);
            self.addresses.truncate(start);
        }
    }

    /// The innermost user address, and its caller if the stack has one.
    pub(crate) fn user_leaf(&self) -> Option<(RuntimeAddr, Option<RuntimeAddr>)> {
        self.user_part().map(|(_, start)| (self.addresses[start], self.addresses.get(start + 1).copied()))
    }

    /// Puts a return address directly after the innermost user address.
    pub(crate) fn insert_user_caller(&mut self, address: RuntimeAddr) {
        if let Some((run, start)) = self.user_part() {
            self.addresses.insert(start + 1, address);
            self.starts[run + 1..].iter_mut().for_each(|(start, _)| *start += 1);
        }
    }

    /// The first user run, and its first address.
    fn user_part(&self) -> Option<(usize, usize)> {
        let run = self.starts.iter().position(|&(_, mode)| mode == CpuMode::User)?;
        Some((run, self.starts[run].0))
    }
}

/// The cookie of a chain whose user part was deferred.
#[inline]
pub fn deferred_cookie(chain: Words<'_>) -> Option<u64> {
    let marker = chain.len().checked_sub(2)?;
    if chain.get(marker) == Some(DEFERRED) { chain.get(marker + 1) } else { None }
}
