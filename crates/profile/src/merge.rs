//! Merging tries into one in canonical order: depth first, with siblings in the order of their items.
//!
//! The nodes that have the same path form a *group*, which becomes one node. The children of a group, sorted by item,
//! fall into the next groups. Nothing is hashed, and subtrees are merged in parallel.

use std::cmp::Reverse;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use fastreport_parallel::{LIGHT_JOB_ITEMS, map_all, map_light, pack, sort_light};
use prefetch_index::prefetch_index;
use rayon::prelude::*;

use crate::model::Node;

/// A job merges at least about this many nodes.
const LEAST_JOB_NODES: usize = 1 << 14;
const JOBS_PER_THREAD: usize = 8;
/// Fewer are gathered sooner than other threads wake.
const LEAST_PARALLEL_CHILDREN: usize = 1 << 13;

#[derive(Clone, Copy, Default)]
struct Link {
    item: u32,
    first_child: Option<NonZeroU32>,
    next_sibling: Option<NonZeroU32>,
    /// Twice the number of nodes that its subtree has in use, itself included, and one more if a path ends here.
    size_and_end: u32,
}

impl Link {
    #[inline(always)]
    fn size(&self) -> u32 {
        self.size_and_end / 2
    }

    #[inline(always)]
    fn is_end(&self) -> bool {
        self.size_and_end % 2 == 1
    }
}

/// The paths of a trie that are in use. Several of its nodes may have the same path.
pub(crate) struct Paths {
    links: Vec<Link>,
}

impl Paths {
    /// `ends` are the nodes at which the paths in use end.
    pub fn new(nodes: &[Node], ends: impl IntoIterator<Item = u32>) -> Self {
        assert!(i32::try_from(nodes.len()).is_ok(), "fewer than 2^31 stacks fit in memory");
        let mut links = Vec::from_iter(nodes.iter().map(|node| Link { item: node.item, ..Link::default() }));
        ends.into_iter().for_each(|end| links[end as usize].size_and_end = 1);
        for (index, node) in nodes.iter().enumerate().skip(1).rev() {
            if links[index].size_and_end > 0 {
                links[index].size_and_end += 2;
                let size = links[index].size();
                let parent = &mut links[node.parent as usize];
                parent.size_and_end += 2 * size;
                links[index].next_sibling = std::mem::replace(&mut parent.first_child, NonZeroU32::new(index as u32));
            }
        }
        Self { links }
    }

    /// How many nodes it has, in use or not.
    pub fn node_count(&self) -> usize {
        self.links.len()
    }

    /// The item of each node in use.
    pub fn items(&mut self) -> impl Iterator<Item = &mut u32> {
        self.links[1..].iter_mut().filter(|link| link.size() > 0).map(|link| &mut link.item)
    }
}

/// A node of one of the tries.
#[derive(Clone, Copy)]
struct Member {
    item: u32,
    trie: u32,
    index: u32,
    is_end: bool,
    first_child: Option<NonZeroU32>,
}

#[derive(Clone, Copy)]
struct Child {
    member: Member,
    /// As in its [`Link`].
    size: u32,
}

pub(crate) struct Merged {
    pub nodes: Vec<Node>,
    /// By trie and node, what the ends have become.
    ends: Vec<Vec<AtomicU32>>,
}

impl Merged {
    pub fn end(&self, trie: usize, node: u32) -> u32 {
        self.ends[trie][node as usize].load(Relaxed)
    }
}

/// Groups that are siblings, and that follow each other in the result.
#[derive(Default)]
struct Job {
    /// The job whose only node is their parent. The root is the first.
    parent: usize,
    /// By falling item.
    members: Vec<Member>,
    /// Otherwise it is one large group, whose children are jobs of their own.
    with_descendants: bool,
}

/// A job's nodes. They are numbered from 1, and 0 stands for the job's parent.
struct Subtrees {
    nodes: Vec<Node>,
    ends: Vec<End>,
}

/// A node of one of the tries at which a path ends, and what it has become.
struct End {
    trie: u32,
    index: u32,
    number: u32,
}

impl End {
    fn of(member: &Member, number: u32) -> Self {
        Self { trie: member.trie, index: member.index, number }
    }
}

pub(crate) fn merge(tries: &[Paths]) -> Merged {
    let total: usize = tries.iter().map(|trie| trie.links[0].size() as usize).sum();
    let job_nodes = total / (JOBS_PER_THREAD * rayon::current_num_threads());
    Merger { tries }.merge(job_nodes.max(LEAST_JOB_NODES))
}

struct Merger<'a> {
    tries: &'a [Paths],
}

impl Merger<'_> {
    fn merge(&self, job_nodes: usize) -> Merged {
        let jobs = self.jobs(job_nodes);
        let results = map_all(&jobs, |job| self.run(job));
        let mut starts = Vec::with_capacity(jobs.len());
        let mut count = 0;
        for result in &results {
            starts.push(count);
            count = u32::try_from(count as usize + result.nodes.len()).expect("fewer than 2^32 stacks fit in memory");
        }
        let zeros = |trie: &Paths| trie.links.iter().map(|_| AtomicU32::new(0)).collect();
        let ends: Vec<Vec<_>> = map_light(self.tries, |trie| trie.node_count(), zeros);
        let mut nodes =
            Vec::from_par_iter(rayon::iter::repeat_n(Node::ROOT, count as usize).with_min_len(LIGHT_JOB_ITEMS));
        let mut rest = &mut nodes[..];
        let places = Vec::from_iter(results.iter().filter_map(|result| rest.split_off_mut(..result.nodes.len())));
        let put = |((result, place), (job, &start)): ((Subtrees, &mut [Node]), (&Job, &u32))| {
            let number = |local: u32| local.checked_sub(1).map_or(starts[job.parent], |index| start + index);
            for (to, from) in place.iter_mut().zip(result.nodes) {
                *to = Node { parent: number(from.parent), item: from.item };
            }
            for end in result.ends {
                ends[end.trie as usize][end.index as usize].store(number(end.number), Relaxed);
            }
        };
        let parts = results.into_iter().zip(places).zip(jobs.iter().zip(&starts));
        map_light(parts, |((result, _), _)| result.nodes.len() + result.ends.len(), put);
        Merged { nodes, ends }
    }

    /// Cuts the result into jobs of about `job_nodes`, in its own order.
    fn jobs(&self, job_nodes: usize) -> Vec<Job> {
        let roots = (0..self.tries.len() as u32).map(|trie| self.member(trie, 0));
        // They are found a level at a time. Each comes with the numbers of those below it.
        let mut found = vec![(Job { members: roots.collect(), ..Job::default() }, 0..0)];
        let mut level = 0..1;
        while !level.is_empty() {
            let large = Vec::from_iter(level.clone().filter(|&number| !found[number].0.with_descendants));
            let below = map_all(&large, |&number| self.jobs_below(&found[number].0.members, job_nodes));
            for (number, jobs) in large.into_iter().zip(below) {
                found[number].1 = found.len()..found.len() + jobs.len();
                found.extend(jobs.into_iter().map(|job| (job, 0..0)));
            }
            level = level.end..found.len();
        }
        let mut jobs = Vec::new();
        let mut pending = vec![(0, 0)];
        while let Some((number, parent)) = pending.pop() {
            let (job, below) = std::mem::take(&mut found[number]);
            pending.extend(below.map(|number| (number, jobs.len())));
            jobs.push(Job { parent, ..job });
        }
        jobs
    }

    /// The children of a large group, by falling item. Their parent is yet to be set.
    fn jobs_below(&self, group: &[Member], job_nodes: usize) -> Vec<Job> {
        let children = self.sorted_children(group);
        let size = |group: &&[Child]| group.iter().map(|child| child.size as usize).sum();
        let job = |groups: Vec<&[Child]>| Job {
            parent: 0,
            with_descendants: size(&groups[0]) <= job_nodes,
            members: groups.into_iter().flatten().map(|child| child.member).collect(),
        };
        pack(children.chunk_by(|a, b| a.member.item == b.member.item), size, job_nodes).into_iter().map(job).collect()
    }

    /// By falling item.
    fn sorted_children(&self, group: &[Member]) -> Vec<Child> {
        let mut children = Vec::new();
        let mut rest = group;
        while children.len() < LEAST_PARALLEL_CHILDREN
            && let Some(&member) = rest.split_off_first()
        {
            children.extend(self.children(member));
        }
        children.par_extend(rest.par_iter().flat_map_iter(|&member| self.children(member)));
        sort_light(&mut children, |child| Reverse(child.member.item));
        children
    }

    fn run(&self, job: &Job) -> Subtrees {
        let mut nodes = Vec::new();
        let mut ends = Vec::new();
        if !job.with_descendants {
            nodes.push(Node { parent: 0, item: job.members.first().map_or(Node::ROOT.item, |member| member.item) });
            ends.extend(job.members.iter().filter(|member| member.is_end).map(|member| End::of(member, 1)));
            return Subtrees { nodes, ends };
        }
        // The members that wait, with their parents. The next group is at the end.
        let mut waiting = Vec::from_iter(job.members.iter().map(|&member| (0, member)));
        let mut group = Vec::new();
        let mut children = Vec::new();
        while let Some(&(mut parent, Member { item, .. })) = waiting.last() {
            while let Some((_, member)) = waiting.pop_if(|(own, member)| *own == parent && member.item == item) {
                children.push(member);
            }
            // Mostly all children form one group again.
            while let [first, others @ ..] = &children[..]
                && others.iter().all(|other| other.item == first.item)
            {
                nodes.push(Node { parent, item: first.item });
                parent = nodes.len() as u32;
                std::mem::swap(&mut group, &mut children);
                children.clear();
                for member in &group {
                    if member.is_end {
                        ends.push(End::of(member, parent));
                    }
                    self.children(*member).for_each(|child| children.push(child.member));
                }
            }
            children.sort_unstable_by_key(|member| Reverse(member.item));
            waiting.extend(children.drain(..).map(|member| (parent, member)));
        }
        Subtrees { nodes, ends }
    }

    #[inline(always)]
    fn member(&self, trie: u32, index: u32) -> Member {
        let link = &self.tries[trie as usize].links[index as usize];
        Member { item: link.item, trie, index, is_end: link.is_end(), first_child: link.first_child }
    }

    #[inline(always)]
    fn children(&self, parent: Member) -> impl Iterator<Item = Child> {
        let links = &self.tries[parent.trie as usize].links;
        let mut next = parent.first_child;
        std::iter::from_fn(move || {
            let index = next?.get();
            let link = &links[index as usize];
            next = link.next_sibling;
            // The nodes below it mostly follow it.
            prefetch_index(links, index as usize + 4);
            Some(Child { member: self.member(parent.trie, index), size: link.size() })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn path(nodes: &[Node], mut at: u32) -> Vec<u32> {
        let mut items = Vec::new();
        while at != 0 {
            items.insert(0, nodes[at as usize].item);
            at = nodes[at as usize].parent;
        }
        items
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn the_result_lists_each_prefix_in_use_once_and_in_order(
            steps in prop::collection::vec(prop::collection::vec((0..4u32, 0..3u32, any::<bool>()), 0..40), 0..4),
            job_nodes in 1..30usize,
        ) {
            let mut tries = Vec::new();
            for steps in steps {
                let nodes = (0u32..).zip(&steps).map(|(last, &(back, item, _))| Node { parent: last.saturating_sub(back), item });
                let ends = (1u32..).zip(&steps).filter(|(_, step)| step.2).map(|(index, _)| index);
                tries.push((Vec::from_iter([Node::ROOT].into_iter().chain(nodes)), Vec::from_iter(ends.chain([0]))));
            }
            let paths = Vec::from_iter(tries.iter().map(|(nodes, ends)| Paths::new(nodes, ends.iter().copied())));
            let merged = Merger { tries: &paths }.merge(job_nodes);
            let mut prefixes = BTreeSet::from([Vec::new()]);
            for (trie, (nodes, ends)) in tries.iter().enumerate() {
                for &end in ends {
                    let items = path(nodes, end);
                    prop_assert_eq!(&path(&merged.nodes, merged.end(trie, end)), &items);
                    prefixes.extend((0..=items.len()).map(|length| items[..length].to_vec()));
                }
            }
            let listed = Vec::from_iter((0..merged.nodes.len() as u32).map(|node| path(&merged.nodes, node)));
            prop_assert_eq!(listed, Vec::from_iter(prefixes));
        }
    }
}
