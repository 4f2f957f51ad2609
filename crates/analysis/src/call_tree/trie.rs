//! Tries of pieces of stack, from which each row's tree is read a level at a time.

use fastreport_passes::model::Interner;
use fastreport_profile::Weight;
use prefetch_index::prefetch_index;

use super::ids::{NodeId, Token, TreeId, Word};

/// Its frame, and its entry among the starts.
const NODE_BYTES: usize = size_of::<NodeId>() + size_of::<u32>();
/// So many nodes of a level are fetched ahead together.
const FETCHED_NODES: usize = 32;

/// Nodes that follow one another without a branch or the end of a stack between them.
#[derive(Clone, Copy, Default)]
struct Run {
    last: u32,
    /// The first node that is not below them.
    end: u32,
    weight: Weight,
}

/// Which of 64 nodes are the last of a run, and how many runs end before them all.
#[derive(Clone, Copy, Default)]
struct RunEnds {
    bits: u64,
    before: u32,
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
    run_ends: Vec<RunEnds>,
    /// The node that was closed last, as a run of its own.
    closed: Run,
    /// By the slot of each tree, the nodes at which it starts.
    starts: Vec<Vec<u32>>,
    /// By the slot of each tree, the most frames that follow a start.
    pub depths: Vec<usize>,
}

/// The nodes that one path of a tree leads to. A function that is called from several places starts its tree in each.
pub(super) struct Frontier {
    pub frame: NodeId,
    pub weight: Weight,
    nodes: Vec<Node>,
}

/// Tries that are read as one, as they were filled side by side.
pub(super) struct Forest(pub Vec<Trie>);

/// The numbers of a node's trie, of itself and of its run.
#[derive(Clone, Copy)]
struct Node {
    trie: u32,
    index: u32,
    run: u32,
}

/// Adds sorted pieces to an empty trie.
pub(super) struct Filler<'a, Tokens> {
    trie: &'a mut Trie,
    tokens: Tokens,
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

/// Gives the token of a word.
pub(super) trait TokenTable {
    fn token(&self, word: Word) -> Token;
}

impl TokenTable for &[Token] {
    #[inline(always)]
    fn token(&self, word: Word) -> Token {
        self[word.token() as usize]
    }
}

impl TokenTable for &Interner<Token> {
    #[inline(always)]
    fn token(&self, word: Word) -> Token {
        *self.get(word.token())
    }
}

impl<Tokens: TokenTable> Filler<'_, Tokens> {
    /// A piece that has `shared` words of the one before, and then the `rest`.
    pub fn add(&mut self, shared: usize, rest: impl IntoIterator<Item = Word>, weight: Weight) {
        self.close_down_to(shared);
        for word in rest {
            let Token { node: frame, tree } = self.tokens.token(word);
            let starts = if word.starts_tree() { tree } else { None };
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
            if starts.is_some() {
                let depth = &mut self.trie.depths[TreeId::slot(starts)];
                *depth = (longest - self.path.len()).max(*depth);
            }
            let longest = if self.trie.frames[node as usize] == NodeId::RARE { self.path.len() } else { longest };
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
            run_ends: Vec::new(),
            closed: Run::default(),
            starts: vec![Vec::new(); slots],
            depths: vec![0; slots],
        }
    }

    /// Empties it, to be filled again.
    pub fn filler<Tokens>(&mut self, tokens: Tokens) -> Filler<'_, Tokens> {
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
        if starts.is_some() {
            self.starts[TreeId::slot(starts)].push(node);
        }
        self.frames.push(frame);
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

    /// Once all nodes are closed.
    pub fn finish(&mut self) {
        self.run_ends.clear();
        self.run_ends.resize(self.frames.len().div_ceil(64), RunEnds::default());
        self.runs.iter().for_each(|run| self.run_ends[run.last as usize / 64].bits |= 1 << (run.last % 64));
        let mut count = 0;
        for ends in &mut self.run_ends {
            ends.before = count;
            count += ends.bits.count_ones();
        }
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
    fn run_of(&self, node: u32) -> u32 {
        let RunEnds { bits, before } = self.run_ends[node as usize / 64];
        before + (bits & ((1 << (node % 64)) - 1)).count_ones()
    }
}

impl Forest {
    /// The most frames that follow a start of a tree.
    pub fn depth(&self, tree: Option<TreeId>) -> usize {
        self.0.iter().map(|trie| trie.depths[TreeId::slot(tree)]).max().unwrap_or(0)
    }
}

/// The nodes that follow a path, by their frames.
pub(super) struct Level<'a> {
    tries: &'a [Trie],
    nodes: Vec<(NodeId, Node)>,
}

impl<'a> Level<'a> {
    /// The first frames of a tree.
    pub fn top(tries: &'a [Trie], tree: TreeId) -> Self {
        let mut level = Self { tries, nodes: Vec::new() };
        for (number, trie) in (0..).zip(tries) {
            for &index in &trie.starts[TreeId::slot(Some(tree))] {
                let start = Node { trie: number, index, run: trie.run_of(index) };
                if trie.frames[index as usize] == NodeId::ROOT {
                    level.add_children(start);
                } else {
                    level.add(trie, start);
                }
            }
        }
        level.sorted()
    }

    pub fn below(tries: &'a [Trie], frontier: &Frontier) -> Self {
        let mut level = Self { tries, nodes: Vec::with_capacity(frontier.nodes.len()) };
        for nodes in frontier.nodes.chunks(FETCHED_NODES) {
            for &Node { trie, index, run } in nodes {
                prefetch_index(&tries[trie as usize].runs, run as usize);
                prefetch_index(&tries[trie as usize].frames, index as usize + 1);
            }
            nodes.iter().for_each(|&node| level.add_children(node));
        }
        level.sorted()
    }

    #[inline(always)]
    fn add(&mut self, trie: &Trie, node: Node) {
        let frame = trie.frames[node.index as usize];
        if frame != NodeId::RARE {
            self.nodes.push((frame, node));
        }
    }

    #[inline(always)]
    fn add_children(&mut self, parent: Node) {
        let trie = &self.tries[parent.trie as usize];
        let Run { last, end, .. } = trie.runs[parent.run as usize];
        let mut index = parent.index + 1;
        if index <= last {
            return self.add(trie, Node { index, ..parent });
        }
        while index < end {
            let run = trie.run_of(index);
            self.add(trie, Node { index, run, ..parent });
            index = trie.runs[run as usize].end;
        }
    }

    fn sorted(mut self) -> Self {
        self.nodes.sort_unstable_by_key(|&(frame, _)| frame);
        self
    }

    /// The weight of the stacks that go on with a frame, and of those that end here.
    pub fn onward_and_ended(&self) -> [Weight; 2] {
        let (onward, ended) = self.nodes.split_at(self.nodes.partition_point(|&(frame, _)| frame != NodeId::END));
        [self.weigh(onward), self.weigh(ended)]
    }

    /// One for each frame that `keep` accepts with its weight. The end of a stack counts as a frame.
    pub fn frontiers(&self, mut keep: impl FnMut(NodeId, Weight) -> bool) -> impl Iterator<Item = Frontier> {
        self.nodes.chunk_by(|a, b| a.0 == b.0).filter_map(move |group| {
            let frame = group[0].0;
            let weight = self.weigh(group);
            keep(frame, weight).then(|| Frontier {
                frame,
                weight,
                nodes: group.iter().map(|&(_, node)| node).collect(),
            })
        })
    }

    /// Whether all have one frame.
    pub fn is_uniform(&self) -> bool {
        self.nodes.first().map(|node| node.0) == self.nodes.last().map(|node| node.0)
    }

    fn weigh(&self, nodes: &[(NodeId, Node)]) -> Weight {
        nodes.iter().map(|&(_, node)| self.tries[node.trie as usize].runs[node.run as usize].weight).sum()
    }
}
