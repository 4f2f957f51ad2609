//! The ways to say where a byte of code is.
//!
//! ```text
//! RuntimeAddr --(a mapping's Bias)--> ObjectAddr, which for a file is its FileOffset --(program headers)--> ElfAddr
//! ```

use std::fmt;

use crate::span::{Point, Span};

/// What the kinds of address have in common.
pub trait Address: Point {
    fn new(raw: u64) -> Self;
    fn raw(self) -> u64;
}

macro_rules! addresses {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(pub u64);

        impl $name {
            #[inline(always)]
            pub const fn wrapping_add(self, bytes: u64) -> Self {
                Self(self.0.wrapping_add(bytes))
            }

            #[inline(always)]
            pub const fn saturating_add(self, bytes: u64) -> Self {
                Self(self.0.saturating_add(bytes))
            }

            #[inline(always)]
            pub const fn saturating_sub(self, bytes: u64) -> Self {
                Self(self.0.saturating_sub(bytes))
            }

            /// How many bytes it lies after `start`. It wraps if it lies before.
            #[inline(always)]
            pub const fn offset_from(self, start: Self) -> u64 {
                self.0.wrapping_sub(start.0)
            }
        }

        impl Point for $name {
            const LEAST: Self = Self(0);
            const GREATEST: Self = Self(u64::MAX);
        }

        impl Address for $name {
            #[inline(always)]
            fn new(raw: u64) -> Self {
                Self(raw)
            }

            #[inline(always)]
            fn raw(self) -> u64 {
                self.0
            }
        }

        impl fmt::LowerHex for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::LowerHex::fmt(&self.0, f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({:#x})", stringify!($name), self.0)
            }
        }
    )*};
}

addresses!(
    /// An address in the profiled process or kernel. Only a mapping can translate it.
    RuntimeAddr,
    /// A byte's distance from the start of a mapped file.
    FileOffset,
    /// An address as an ELF file's symbols, unwind data and debug information state it.
    ElfAddr,
    /// The number by which an object knows one of its bytes: the [`FileOffset`] for a program or library, and the
    /// [`RuntimeAddr`] for the kernel and for code that a perf map names.
    ObjectAddr
);

impl RuntimeAddr {
    /// Whether it lies in the upper half, which 64-bit kernels keep for themselves.
    pub const fn is_in_upper_half(self) -> bool {
        self.0 >> 63 == 1
    }
}

impl ObjectAddr {
    #[inline(always)]
    pub const fn in_file(offset: FileOffset) -> Self {
        Self(offset.0)
    }

    #[inline(always)]
    pub const fn absolute(address: RuntimeAddr) -> Self {
        Self(address.0)
    }

    /// For an object that is a file.
    #[inline(always)]
    pub const fn file_offset(self) -> FileOffset {
        FileOffset(self.0)
    }
}

impl<A: Address> Span<A> {
    /// It stops at the end of the address space.
    pub fn with_length(start: A, length: u64) -> Self {
        Self { start, end: A::new(start.raw().saturating_add(length)) }
    }

    pub fn length(self) -> u64 {
        self.end.raw().saturating_sub(self.start.raw())
    }
}

/// What a mapping adds to a run-time address to get the address in its object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Bias(pub u64);

impl Bias {
    /// For objects that go by run-time addresses.
    pub const ZERO: Self = Self(0);

    /// That of a mapping which shows `offset` at `start`.
    #[inline(always)]
    pub const fn of_mapping(start: RuntimeAddr, offset: FileOffset) -> Self {
        Self(offset.0.wrapping_sub(start.0))
    }

    #[inline(always)]
    pub const fn apply(self, address: RuntimeAddr) -> ObjectAddr {
        ObjectAddr(address.0.wrapping_add(self.0))
    }

    #[inline(always)]
    pub const fn revert(self, address: ObjectAddr) -> RuntimeAddr {
        RuntimeAddr(address.0.wrapping_sub(self.0))
    }
}

/// How the address of a stack frame relates to the instruction that the frame is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AddressKind {
    /// It is the instruction's own: a sampled address, or one at which a signal or an interrupt stopped the code.
    Exact = 0,
    /// It follows a call, and so may lie in the next line or past the end of the calling function.
    Return = 1,
}

impl AddressKind {
    #[inline(always)]
    pub const fn return_if(is_return: bool) -> Self {
        if is_return { Self::Return } else { Self::Exact }
    }

    /// How many bytes before the address the byte to look up lies.
    #[inline(always)]
    pub const fn lookback(self) -> u32 {
        self as u32
    }

    /// An address within the frame's instruction, by which to find its function, line and unwind rule. Every "minus
    /// one" in fastreport is this one.
    #[inline(always)]
    pub fn lookup<A: Address>(self, address: A) -> A {
        A::new(address.raw().wrapping_sub(self.lookback().into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bias_translates_both_ways_wherever_the_mapping_lies() {
        for (start, offset) in [(0x5555_0000, 0x2000), (0x1000, 0x8000), (u64::MAX - 0xfff, 0)] {
            let bias = Bias::of_mapping(RuntimeAddr(start), FileOffset(offset));
            assert_eq!(bias.apply(RuntimeAddr(start + 5)), ObjectAddr(offset + 5));
            assert_eq!(bias.revert(ObjectAddr(offset + 5)), RuntimeAddr(start + 5));
        }
    }

    #[test]
    fn only_a_return_address_is_looked_up_one_byte_back() {
        assert_eq!(AddressKind::Exact.lookup(RuntimeAddr(16)), RuntimeAddr(16));
        assert_eq!(AddressKind::Return.lookup(FileOffset(16)), FileOffset(15));
    }
}
