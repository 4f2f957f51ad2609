//! The kernel's numbers for processes, threads and CPUs.

use std::fmt;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        ///
        /// It may be [`Self::NONE`], which records spell and perf prints as -1.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(u32);

        impl $name {
            pub const NONE: Self = Self(u32::MAX);

            /// From the number in a record.
            #[inline(always)]
            pub const fn new(raw: u32) -> Self {
                Self(raw)
            }

            /// The number for a record.
            #[inline(always)]
            pub const fn raw(self) -> u32 {
                self.0
            }

            /// The number as perf prints it.
            #[inline(always)]
            pub const fn signed(self) -> i32 {
                self.0.cast_signed()
            }

            #[inline(always)]
            pub const fn is_none(self) -> bool {
                self.0 == Self::NONE.0
            }

            #[inline(always)]
            pub const fn known(self) -> Option<u32> {
                if self.is_none() { None } else { Some(self.0) }
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::NONE
            }
        }

        impl From<i32> for $name {
            fn from(signed: i32) -> Self {
                Self(signed.cast_unsigned())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.signed(), f)
            }
        }
    )*};
}

ids!(
    /// A process id, which is the id of its first thread.
    Pid,
    /// A thread id.
    Tid,
    /// A CPU's number.
    Cpu
);

impl Pid {
    /// The process's first thread.
    #[inline(always)]
    pub const fn leader(self) -> Tid {
        Tid(self.0)
    }
}

impl Tid {
    pub const IDLE: Self = Self(0);
}

/// A thread and its process. The kernel reuses both numbers, so they name a task only together with a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskIds {
    pub pid: Pid,
    pub tid: Tid,
}

impl TaskIds {
    pub const NONE: Self = Self { pid: Pid::NONE, tid: Tid::NONE };
    pub const IDLE: Self = Self { pid: Pid(0), tid: Tid::IDLE };

    #[inline(always)]
    pub const fn leader_of(pid: Pid) -> Self {
        Self { pid, tid: pid.leader() }
    }

    #[inline(always)]
    pub fn is_leader(self) -> bool {
        self.tid == self.pid.leader()
    }

    /// Whether both numbers are known.
    pub const fn is_known(self) -> bool {
        !self.pid.is_none() && !self.tid.is_none()
    }
}

impl fmt::Display for TaskIds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.pid, self.tid)
    }
}
