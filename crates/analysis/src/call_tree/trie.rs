//! Tries of pieces of stack, from which each row's tree is read a level at a time.

use fastreport_passes::model::Interner;
use fastreport_profile::Weight;
use prefetch_index::prefetch_index;

use super::ids::{NodeId, Token, TreeId, Word};
use super::run_ends::RunEnds;

/// Its frame, and its entry among the starts.
const NODE_BYTES: usize = size_of::<NodeId>() + size_of::<u32>();

/// Nodes that follow one another without a branch or the end of a stack between them.
#[derive(Clone, Copy, Default)]
pub(super) struct Run {
    pub last: u32,
    /// The first node that is not below them.
    pub end: u32,
    pub weight: Weight,
}

/// A piece of stack, and how many words it shares with the piece that sorts before it.
#[derive(Clone, Copy)]
pub(super) struct SortedPiece<'a> {
    pub words: &'a [Word],
    pub shared: u32,
    pub weight: Weight,
}

impl SortedPiece<'_> {
    /// The words that it does not share.
    pub fn rest(&self) -> &[Word] {
        &self.words[self.shared as usize..]
    }

    /// At most how many bytes it adds to a trie.
    pub fn trie_bytes(&self) -> usize {
        self.rest().len() * NODE_BYTES + 2 * size_of::<Run>()
    }
}

/// Nodes are in depth-first order, so those below one follow it. Most lie in long runs, and take only their frame.
pub(super) struct Trie {
    frames: Vec<NodeId>,
    runs: Vec<Run>,
    run_ends: RunEnds,
    /// The node that was closed last, as a run of its own.
    closed: Run,
    /// By the slot of each tree, the nodes at which it starts.
    starts: Vec<Vec<u32>>,
    /// By the slot of each tree, the most frames that follow a start.
    pub depths: Vec<usize>,
}

/// Tries that are read as one, as they were filled side by side.
pub(super) struct Forest(pub Vec<Trie>);

/// Adds sorted pieces to an empty trie.
pub(super) struct Filler<'a> {
    trie: &'a mut Trie,
    tokens: &'a Interner<Token>,
    /// From the root to the end of the latest piece.
    path: Vec<OpenNode>,
}

struct OpenNode {
    node: u32,
    starts: Option<TreeId>,
    /// The length of the longest piece through it.
    longest: usize,
    weight: Weight,
}

impl Filler<'_> {
    /// A piece that has `shared` words of the one before, and then the `rest`.
    pub fn add(&mut self, shared: usize, rest: impl IntoIterator<Item = Word>, weight: Weight) {
        self.close_down_to(shared);
        for word in rest {
            let (frame, starts) = self.tokens.get(word.token()).as_word(word);
            let node = self.trie.open(frame, starts);
            self.path.push(OpenNode { node, starts, longest: 0, weight: Weight::default() });
        }
        let length = self.path.len();
        if let Some(last) = self.path.last_mut() {
            last.weight += weight;
            last.longest = last.longest.max(length);
        }
    }

    pub fn finish(mut self) {
        self.close_down_to(0);
        self.trie.finish();
    }

    fn close_down_to(&mut self, length: usize) {
        while self.path.len() > length
            && let Some(OpenNode { node, starts, longest, weight }) = self.path.pop()
        {
            self.trie.close(node, weight);
            self.trie.deepen(starts, longest - self.path.len());
            if let Some(parent) = self.path.last_mut() {
                parent.weight += weight;
                parent.longest = longest.max(parent.longest);
            }
        }
    }
}

impl Trie {
    /// An empty one with room for about so many `bytes`.
    pub fn with_room(slots: usize, bytes: usize) -> Self {
        Self {
            frames: Vec::with_capacity(bytes / NODE_BYTES),
            runs: Vec::with_capacity(bytes / size_of::<Run>()),
            run_ends: RunEnds::default(),
            closed: Run::default(),
            starts: vec![Vec::new(); slots],
            depths: vec![0; slots],
        }
    }

    /// One whose `nodes` and `runs` are to be set, in any order.
    pub fn blank(slots: usize, nodes: usize, runs: usize) -> Self {
        Self { frames: vec![NodeId::RARE; nodes], runs: vec![Run::default(); runs], ..Self::with_room(slots, 0) }
    }

    #[inline(always)]
    pub fn set_node(&mut self, node: u32, frame: NodeId, starts: Option<TreeId>) {
        self.frames[node as usize] = frame;
        self.add_start(node, starts);
    }

    #[inline(always)]
    fn add_start(&mut self, node: u32, tree: Option<TreeId>) {
        if tree.is_some() {
            self.starts[TreeId::slot(tree)].push(node);
        }
    }

    #[inline(always)]
    pub fn set_run(&mut self, number: u32, last: u32, end: u32) {
        self.runs[number as usize] = Run { last, end, weight: Weight::default() };
    }

    /// Adds stacks that end with a run.
    #[inline(always)]
    pub fn add_to_run(&mut self, number: u32, weight: Weight) {
        self.runs[number as usize].weight += weight;
    }

    /// Once all stacks are [added](Self::add_to_run), adds each run's to the runs above it.
    pub fn add_up(&mut self) {
        // Those that have yet to meet their parent, the first last.
        let mut orphans = Vec::<Run>::new();
        for run in self.runs.iter_mut().rev() {
            while let Some(child) = orphans.pop_if(|orphan| orphan.last < run.end) {
                run.weight += child.weight;
            }
            orphans.push(*run);
        }
    }

    /// Notes that so many `frames` follow a start of a `tree`.
    #[inline(always)]
    pub fn deepen(&mut self, tree: Option<TreeId>, frames: usize) {
        let depth = &mut self.depths[TreeId::slot(tree)];
        *depth = frames.max(*depth);
    }

    /// Empties it, to be filled again.
    pub fn filler<'a>(&'a mut self, tokens: &'a Interner<Token>) -> Filler<'a> {
        self.frames.clear();
        self.runs.clear();
        self.closed = Run::default();
        self.starts.iter_mut().for_each(Vec::clear);
        self.depths.fill(0);
        Filler { trie: self, tokens, path: Vec::new() }
    }

    /// Replaces all that it holds.
    pub fn fill(&mut self, pieces: &[SortedPiece<'_>], tokens: &Interner<Token>) {
        let mut filler = self.filler(tokens);
        let first = pieces.first().map(|&piece| SortedPiece { shared: 0, ..piece });
        for piece in first.iter().chain(pieces.iter().skip(1)) {
            filler.add(piece.shared as usize, piece.rest().iter().copied(), piece.weight);
        }
        filler.finish();
    }

    /// Adds a node, at which a tree may start. Those that are added until it is closed lie below it.
    #[inline]
    pub fn open(&mut self, frame: NodeId, starts: Option<TreeId>) -> u32 {
        let node = self.frames.len() as u32;
        self.frames.push(frame);
        self.add_start(node, starts);
        node
    }

    #[inline]
    pub fn close(&mut self, node: u32, weight: Weight) {
        let own = Run { last: node, end: self.frames.len() as u32, weight };
        let child = std::mem::replace(&mut self.closed, own);
        if child.last != node + 1 || child.weight != weight {
            self.runs.push(own);
        }
    }

    /// Once all runs are set.
    pub fn index_runs(&mut self) {
        self.run_ends = RunEnds::of(self.frames.len(), self.runs.iter().map(|run| run.last));
    }

    /// Once all nodes are closed.
    pub fn finish(&mut self) {
        self.index_runs();
        // They were closed from the leaves up, so few are far from their places.
        for at in 0..self.runs.len() {
            while let place = self.run_of(self.runs[at].last) as usize
                && place != at
            {
                self.runs.swap(at, place);
            }
        }
    }

    #[inline(always)]
    pub fn run_of(&self, node: u32) -> u32 {
        self.run_ends.run_of(node)
    }

    #[inline(always)]
    pub fn run(&self, number: u32) -> &Run {
        &self.runs[number as usize]
    }

    #[inline(always)]
    pub fn prefetch_run(&self, number: u32) {
        prefetch_index(&self.runs, number as usize);
    }

    #[inline(always)]
    pub fn prefetch_frame(&self, node: u32) {
        prefetch_index(&self.frames, node as usize);
    }

    /// The nodes at which a tree starts.
    pub fn starts(&self, tree: TreeId) -> &[u32] {
        &self.starts[TreeId::slot(Some(tree))]
    }

    #[inline(always)]
    pub fn frame(&self, node: u32) -> NodeId {
        self.frames[node as usize]
    }

    /// The first later node that is not below this one.
    #[inline(always)]
    pub fn end_of(&self, node: u32) -> u32 {
        self.run(self.run_of(node)).end
    }
}

impl Forest {
    /// The most frames that follow a start of a tree.
    pub fn depth(&self, tree: TreeId) -> usize {
        self.0.iter().map(|trie| trie.depths[TreeId::slot(Some(tree))]).max().unwrap_or(0)
    }
}
