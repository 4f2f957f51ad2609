//! What a sink makes of one frame, in one word. Most frames are one level; one with inlined calls has a list.

/// The number of a frame's only level, or else, with the top bit set, where its [`LevelLists`] has them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Levels(u32);

impl Levels {
    const LISTED: u32 = 1 << 31;

    #[inline(always)]
    pub fn one(level: u32) -> Self {
        debug_assert!(level < Self::LISTED);
        Self(level)
    }

    #[inline(always)]
    pub fn only(self) -> Option<u32> {
        (self.0 < Self::LISTED).then_some(self.0)
    }

    /// The only level, or else a number past the end of any table of levels.
    #[inline(always)]
    pub fn only_or_beyond(self) -> usize {
        self.0 as usize
    }

    /// Either of the two numbers, without the mark.
    #[inline(always)]
    pub fn unmarked(self) -> usize {
        (self.0 & !Self::LISTED) as usize
    }
}

/// For each frame with several levels or none: a count, then that many levels.
#[derive(Default)]
pub(crate) struct LevelLists(Vec<u32>);

impl LevelLists {
    /// The levels that `fill` pushes.
    #[inline(always)]
    pub fn add(&mut self, fill: impl FnOnce(&mut Vec<u32>)) -> Levels {
        let start = self.0.len();
        self.0.push(0);
        fill(&mut self.0);
        if let [_, only] = self.0[start..] {
            self.0.truncate(start);
            return Levels::one(only);
        }
        self.0[start] = (self.0.len() - start - 1) as u32;
        Levels(Levels::LISTED | start as u32)
    }

    /// For a frame that has no [only](Levels::only) level.
    #[inline(always)]
    pub fn get(&self, levels: Levels) -> &[u32] {
        let start = levels.unmarked();
        &self.0[start + 1..][..self.0[start] as usize]
    }

    /// For any frame.
    #[inline(always)]
    pub fn all<'a>(&'a self, levels: &'a Levels) -> &'a [u32] {
        if levels.only().is_some() { std::slice::from_ref(&levels.0) } else { self.get(*levels) }
    }

    pub fn words(&self) -> usize {
        self.0.len()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
