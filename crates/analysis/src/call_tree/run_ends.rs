//! Which nodes of a trie are the last of a run, and so which run each node is in.

/// Of 64 nodes.
#[derive(Clone, Copy, Default)]
struct Block {
    lasts: u64,
    /// How many runs end before them all.
    before: u32,
}

#[derive(Default)]
pub(super) struct RunEnds(Vec<Block>);

impl RunEnds {
    /// For so many `nodes`. The `lasts` come in any order, and may repeat.
    #[inline(always)]
    pub fn of(nodes: usize, lasts: impl Iterator<Item = u32>) -> Self {
        let mut blocks = vec![Block::default(); nodes.div_ceil(64)];
        lasts.for_each(|last| blocks[last as usize / 64].lasts |= 1 << (last % 64));
        let mut count = 0;
        for block in &mut blocks {
            block.before = count;
            count += block.lasts.count_ones();
        }
        Self(blocks)
    }

    pub fn count(&self) -> usize {
        self.0.last().map_or(0, |block| block.before + block.lasts.count_ones()) as usize
    }

    #[inline(always)]
    pub fn run_of(&self, node: u32) -> u32 {
        let Block { lasts, before } = self.0[node as usize / 64];
        before + (lasts & ((1 << (node % 64)) - 1)).count_ones()
    }

    /// In order.
    #[inline(always)]
    pub fn lasts(&self) -> impl Iterator<Item = u32> {
        let lasts_of = |(first, block): (u32, &Block)| {
            let left = std::iter::successors(Some(block.lasts), |left| Some(left & left.wrapping_sub(1)));
            left.take_while(|&left| left != 0).map(move |left| first + left.trailing_zeros())
        };
        (0..).step_by(64).zip(&self.0).flat_map(lasts_of)
    }
}

#[test]
fn a_node_is_in_the_first_run_that_does_not_end_before_it() {
    let ends = RunEnds::of(260, [259, 63, 0, 64, 63, 200].into_iter());
    assert_eq!(Vec::from_iter(ends.lasts()), [0, 63, 64, 200, 259]);
    assert_eq!(ends.count(), 5);
    assert_eq!([0, 1, 63, 64, 65, 130, 200, 201, 259].map(|node| ends.run_of(node)), [0, 1, 1, 2, 3, 3, 3, 4, 4]);
}
