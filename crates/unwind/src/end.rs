//! The ways in which a walk can end.

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum End {
    /// The stack is complete.
    Root,
    /// The next frame lies outside the copy of the stack.
    CopyRanOut,
    /// It lies further up than the largest copy would reach.
    BeyondAnyCopy,
    /// It lies on another stack than the one that was copied: a signal handler or Go's runtime has changed stacks.
    OtherStack,
    /// The last frame's code has no unwind data, and no frame pointer that looks sound.
    NoUnwindData,
    /// Nothing is mapped at the next return address, or at the last frame's if that is exact.
    Unmapped,
    /// The next return address lies in memory that is not executable.
    NotCode,
    /// There are more frames than were asked for.
    TooDeep,
    /// The unwind data is damaged, or leads down the stack.
    BadRule,
    /// A register that is needed was not sampled, or could not be recovered.
    MissingRegister,
}
