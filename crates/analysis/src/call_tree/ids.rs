//! The numbers that pieces of stack are written in.

use std::num::NonZeroU32;

use fastreport_profile::FrameId;

/// What a frame of a call tree shows. [`CallTrees::frame`](super::CallTrees::frame) says what that is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(super) u32);

impl NodeId {
    /// Stands before a stack that belongs whole to a tree.
    pub(super) const ROOT: Self = Self(u32::MAX);
    /// Follows the last frame of a stack. It sorts after every frame.
    pub(super) const END: Self = Self(u32::MAX - 1);
    /// Stands for frames that are too rare to be shown. No tree goes on through it.
    pub(super) const RARE: Self = Self(u32::MAX - 2);
}

/// A row that has a tree. They count from one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct TreeId(NonZeroU32);

impl TreeId {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..).map(|index| Self(NonZeroU32::MIN.saturating_add(index)))
    }

    /// For tables that have a slot for each tree, and an unused one at 0.
    #[inline(always)]
    pub fn slot(tree: Option<Self>) -> usize {
        tree.map_or(0, |tree| tree.0.get() as usize)
    }
}

/// A frame, and the tree of the row that it counts for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Token {
    pub node: NodeId,
    pub tree: Option<TreeId>,
}

impl Token {
    /// Its frame, and the tree that starts where it stands as this `word`.
    #[inline(always)]
    pub fn as_word(self, word: Word) -> (NodeId, Option<TreeId>) {
        (self.node, self.tree.filter(|_| word.starts_tree()))
    }
}

/// A token's number, and whether its tree starts here. A piece of stack is a list of these.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub(super) struct Word(NonZeroU32);

impl Word {
    #[inline(always)]
    pub fn of_token(number: u32) -> Self {
        Self(NonZeroU32::MIN.saturating_add(2 * number + 1))
    }

    #[inline(always)]
    pub fn starting_tree_if(self, starts: bool) -> Self {
        Self(self.0 | u32::from(starts))
    }

    /// The same without the start of a tree.
    #[inline(always)]
    pub fn plain(self) -> Self {
        Self::of_token(self.token())
    }

    /// Up to four words as one number, for hashing.
    #[inline(always)]
    pub fn packed(words: &[Self]) -> u128 {
        words.iter().rev().fold(0, |packed, word| packed << 32 | u128::from(word.0.get()))
    }

    /// How many words two pieces start with alike. That is often many, so they are compared four at a time.
    #[inline(always)]
    pub fn shared(a: &[Self], b: &[Self]) -> usize {
        let fours = a.as_chunks::<4>().0.iter().zip(b.as_chunks::<4>().0);
        let count = 4 * fours.take_while(|(a, b)| Self::packed(*a) == Self::packed(*b)).count();
        count + a[count..].iter().zip(&b[count..]).take_while(|(a, b)| a == b).count()
    }

    #[inline(always)]
    pub fn get(self) -> u32 {
        self.0.get()
    }

    pub fn token(self) -> u32 {
        self.0.get() / 2 - 1
    }

    fn starts_tree(self) -> bool {
        self.0.get() % 2 == 1
    }
}

impl From<Word> for FrameId {
    #[inline(always)]
    fn from(word: Word) -> Self {
        Self::new(word.0.get())
    }
}

impl From<FrameId> for Word {
    /// For one that was a word.
    #[inline(always)]
    fn from(frame: FrameId) -> Self {
        Self(NonZeroU32::new(frame.index() as u32).unwrap_or(NonZeroU32::MAX))
    }
}
