//! One trie of pieces of stack, from which each row's tree is read a level at a time.

use fastreport_profile::Weight;

use super::ids::{NodeId, Token, TreeId, Word};

/// In depth-first order, so the nodes below one follow it.
#[derive(Clone, Copy)]
struct TrieNode {
    frame: NodeId,
    /// The first node that is not below this one.
    end: u32,
    weight: Weight,
}

/// A piece of stack, and how many words it shares with the piece that sorts before it.
#[derive(Clone, Copy)]
pub(super) struct SortedPiece<'a> {
    pub words: &'a [Word],
    pub shared: u32,
    pub weight: Weight,
}

impl SortedPiece<'_> {
    /// How many bytes it adds to a trie.
    pub fn trie_bytes(&self) -> usize {
        (self.words.len() - self.shared as usize) * size_of::<TrieNode>()
    }
}

pub(super) struct Trie {
    nodes: Vec<TrieNode>,
    /// By the slot of each tree, the nodes at which it starts.
    starts: Vec<Vec<u32>>,
    /// By the slot of each tree, the most frames that follow a start.
    pub depths: Vec<usize>,
}

/// The nodes that one path of a tree leads to. A function that is called from several places starts its tree in each.
pub(super) struct Frontier {
    pub frame: NodeId,
    pub weight: Weight,
    nodes: Vec<u32>,
}

impl Trie {
    pub fn empty(slots: usize) -> Self {
        Self { nodes: Vec::new(), starts: vec![Vec::new(); slots], depths: vec![0; slots] }
    }

    /// An empty one with room for so many `bytes` of nodes.
    pub fn with_room(slots: usize, bytes: usize) -> Self {
        Self { nodes: Vec::with_capacity(bytes / size_of::<TrieNode>()), ..Self::empty(slots) }
    }

    /// Replaces all that it holds. `token` gives the token of a word.
    pub fn fill(&mut self, pieces: &[SortedPiece<'_>], token: impl Fn(Word) -> Token) {
        self.nodes.clear();
        self.starts.iter_mut().for_each(Vec::clear);
        self.depths.fill(0);
        let first = pieces.first().map(|&piece| SortedPiece { shared: 0, ..piece });
        let pieces = || first.iter().chain(pieces.iter().skip(1));
        self.nodes.reserve_exact(pieces().map(SortedPiece::trie_bytes).sum::<usize>() / size_of::<TrieNode>());
        // The nodes from the root to the end of the latest piece, each with the length of the longest piece through it.
        let mut path = Vec::<(u32, Word, usize)>::new();
        for piece in pieces().chain(&[SortedPiece { words: &[], shared: 0, weight: Weight::default() }]) {
            while path.len() > piece.shared as usize
                && let Some((node, word, longest)) = path.pop()
            {
                self.nodes[node as usize].end = self.nodes.len() as u32;
                if word.starts_tree() {
                    let depth = &mut self.depths[TreeId::slot(token(word).tree)];
                    *depth = (longest - path.len()).max(*depth);
                }
                if let Some((parent, _, parents_longest)) = path.last_mut() {
                    let weight = self.nodes[node as usize].weight;
                    self.nodes[*parent as usize].weight += weight;
                    *parents_longest = longest.max(*parents_longest);
                }
            }
            for &word in &piece.words[path.len()..] {
                let Token { node: frame, tree } = token(word);
                let node = self.open(frame, Weight::default(), if word.starts_tree() { tree } else { None });
                path.push((node, word, 0));
            }
            if let Some((last, _, longest)) = path.last_mut() {
                self.nodes[*last as usize].weight += piece.weight;
                *longest = piece.words.len().max(*longest);
            }
        }
    }

    /// Adds a node, at which a tree may start. Those that are added until it is closed lie below it.
    #[inline]
    pub fn open(&mut self, frame: NodeId, weight: Weight, starts: Option<TreeId>) -> u32 {
        let node = self.nodes.len() as u32;
        if starts.is_some() {
            self.starts[TreeId::slot(starts)].push(node);
        }
        self.nodes.push(TrieNode { frame, end: node + 1, weight });
        node
    }

    pub fn close(&mut self, node: u32) {
        self.nodes[node as usize].end = self.nodes.len() as u32;
    }

    /// The first frames of a tree.
    pub fn top(&self, tree: TreeId) -> Level<'_> {
        let mut nodes = Vec::new();
        for &start in &self.starts[TreeId::slot(Some(tree))] {
            if self.nodes[start as usize].frame == NodeId::ROOT {
                nodes.extend(self.children(start));
            } else {
                nodes.push(start);
            }
        }
        self.level(nodes.into_iter())
    }

    pub fn below(&self, frontier: &Frontier) -> Level<'_> {
        self.level(frontier.nodes.iter().flat_map(|&node| self.children(node)))
    }

    fn level(&self, nodes: impl Iterator<Item = u32>) -> Level<'_> {
        let mut nodes = Vec::from_iter(nodes.map(|node| (self.nodes[node as usize].frame, node)));
        nodes.sort_unstable_by_key(|&(frame, _)| frame);
        Level { trie: self, nodes }
    }

    fn children(&self, parent: u32) -> impl Iterator<Item = u32> {
        let end = self.nodes[parent as usize].end;
        let first = Some(parent + 1).filter(|&first| first < end);
        std::iter::successors(first, move |&child| Some(self.nodes[child as usize].end).filter(|&next| next < end))
    }
}

/// The nodes that follow a path, by their frames.
pub(super) struct Level<'a> {
    trie: &'a Trie,
    nodes: Vec<(NodeId, u32)>,
}

impl Level<'_> {
    /// The weight of the stacks that go on with a frame, and of those that end here.
    pub fn onward_and_ended(&self) -> [Weight; 2] {
        let (onward, ended) = self.nodes.split_at(self.nodes.partition_point(|&(frame, _)| frame != NodeId::END));
        [onward, ended].map(|nodes| self.weigh(nodes))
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

    fn weigh(&self, nodes: &[(NodeId, u32)]) -> Weight {
        nodes.iter().map(|&(_, node)| self.trie.nodes[node as usize].weight).sum()
    }
}
