//! The callers or callees of a row.

use std::fmt;
use std::sync::Arc;

use fastreport_analysis::call_tree::{self, CallTrees};
use fastreport_analysis::table::SymbolKey;
use fastreport_passes::model::Catalog;

use crate::cost::Cost;
use crate::sample::text;

/// A frame, and the frames that follow it in the stacks of a [`Row`](crate::Row). Inlined functions are frames too.
///
/// The top of a tree is the row itself. If its table has no [`Key::Function`](crate::Key::Function), that has no name,
/// and its children are the first frames of each stack that belong to the row.
#[derive(Clone)]
pub struct CallTree {
    shared: Arc<Nodes>,
    index: usize,
}

/// They lie side by side, as a stack can be too deep for a type that holds itself.
struct Nodes {
    catalog: Arc<Catalog>,
    nodes: Vec<Node>,
}

struct Node {
    frame: SymbolKey,
    cost: Cost,
    children: Vec<usize>,
}

impl CallTree {
    pub(crate) fn new(
        trees: &CallTrees,
        top: &call_tree::CallTree,
        row: SymbolKey,
        cost: Cost,
        catalog: Arc<Catalog>,
    ) -> Self {
        let mut nodes = vec![Node { frame: row, cost, children: Vec::new() }];
        // Every stack starts with the row's own frame, if the row is a function.
        let own_frames = usize::from(row.function().is_some());
        let mut pending: Vec<_> = top.children.iter().rev().map(|tree| (0, tree, own_frames)).collect();
        while let Some((mut parent, tree, skipped)) = pending.pop() {
            for &node in &tree.nodes[skipped..] {
                let index = nodes.len();
                nodes.push(Node { frame: trees.frame(node), cost: Cost::of(tree.weight), children: Vec::new() });
                nodes[parent].children.push(index);
                parent = index;
            }
            pending.extend(tree.children.iter().rev().map(|child| (parent, child, 0)));
        }
        Self { shared: Arc::new(Nodes { catalog, nodes }), index: 0 }
    }

    /// The frame's function, unless it has no name.
    pub fn function(&self) -> Option<&str> {
        self.node().frame.function().map(|function| text(self.shared.catalog.function_name(function)))
    }

    /// The frame's object, as reports name it.
    pub fn object(&self) -> &str {
        text(self.shared.catalog.text(self.node().frame.object_name()))
    }

    /// The samples whose stacks have the whole path from the top to this frame.
    pub fn cost(&self) -> Cost {
        self.node().cost
    }

    /// The frames that follow, the costliest first.
    pub fn children(&self) -> impl Iterator<Item = Self> {
        self.node().children.iter().map(|&index| Self { shared: self.shared.clone(), index })
    }

    fn node(&self) -> &Node {
        &self.shared.nodes[self.index]
    }
}

impl fmt::Debug for CallTree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallTree")
            .field("function", &self.function())
            .field("cost", &self.cost())
            .finish_non_exhaustive()
    }
}
