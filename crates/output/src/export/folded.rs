//! Folded stacks: a line of `COMM;ROOT;...;LEAF PERIOD` for each distinct stack.

use std::io::{self, Write};

use fastreport_parallel::{JOB_ITEMS, map_all};
use fastreport_profile::{CallTree, Profile, UNKNOWN, Weight, ranked};

use super::visible;
use crate::in_order;
use crate::text::Append;

pub fn write_folded(profile: &Profile, event: &str, out: &mut dyn Write) -> io::Result<()> {
    Folded::new(profile, event).write(out)
}

/// One event's stacks, told apart only by the text of their frames.
pub(super) struct Folded {
    pub tree: CallTree,
    names: Vec<String>,
}

impl Folded {
    pub fn new(profile: &Profile, event: &str) -> Self {
        let text = |frame| frame_text(&profile.label(frame));
        let frames = map_all(profile.frames().chunks(JOB_ITEMS), |frames| Vec::from_iter(frames.iter().map(text)));
        // Other collapsers write commands without spaces too, and a line that starts with "# " is a comment.
        let comms = profile.contexts().iter().map(|context| frame_text(&context.comm).replace(' ', "_"));
        let (names, keys) = ranked(frames.into_iter().flatten().chain(comms).map(Some));
        let (frame_keys, comm_keys) = keys.split_at(profile.frames().len());
        let tree =
            CallTree::new(profile, frame_keys, |id, context| (&*context.event == event).then(|| comm_keys[id.index()]));
        Self { tree, names }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        // Each part makes about a block of text, and comes with the keys on the way to its first node.
        let block_bytes = in_order::block_bytes();
        let mut parts = Vec::new();
        let mut path = Vec::new();
        let mut lengths = vec![0];
        let mut rest = &self.tree.nodes[1..];
        while let [first, ..] = rest {
            let callers = path[..first.depth as usize - 1].to_vec();
            let mut bytes = 0;
            let mut count = 0;
            while let Some(node) = rest.get(count).filter(|_| bytes < block_bytes) {
                let depth = node.depth as usize;
                path.truncate(depth - 1);
                path.push(node.key);
                lengths.truncate(depth);
                let length = *lengths.push_mut(lengths[depth - 1] + 1 + self.names[node.key as usize].len());
                bytes += if node.own == Weight::default() { 0 } else { length };
                count += 1;
            }
            parts.push((callers, &rest[..count]));
            rest = &rest[count..];
        }
        in_order::write(&parts, out, |(callers, nodes), blocks| {
            blocks.text.reserve(block_bytes + block_bytes / 8);
            let mut line = Vec::new();
            // Where the line ended at each depth of the current path.
            let mut ends = vec![0];
            let callers = (1..).zip(callers).map(|(depth, &key)| (depth, key, Weight::default()));
            for (depth, key, own) in callers.chain(nodes.iter().map(|node| (node.depth as usize, node.key, node.own))) {
                ends.truncate(depth);
                line.truncate(ends[depth - 1]);
                if depth > 1 {
                    line.push(b';');
                }
                line.extend_from_slice(self.names[key as usize].as_bytes());
                ends.push(line.len());
                if own != Weight::default() {
                    blocks.text.extend_from_slice(&line);
                    blocks.text.bytes(" ").decimal(own.period).bytes("\n");
                }
            }
            Ok(())
        })
    }
}

/// A name that readers of folded stacks take for one frame: the format has no quoting.
pub(super) fn frame_text(name: &str) -> String {
    let mut text = visible(name).trim().replace(';', ":");
    if text.is_empty() {
        return UNKNOWN.to_owned();
    }
    // A last word that is a number would be read as the first count of a differential line.
    if let Some(space) = text.rfind(' ')
        && text[space + 1..].bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        text.replace_range(space..=space, "_");
    }
    if text.starts_with("# ") {
        text.replace_range(1..2, "_");
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_stays_one_frame() {
        let texts = ["f([u8; 8])", "a\nb", "tid 12", " ", "# x", "int f(a, b)"].map(super::frame_text);
        assert_eq!(texts, ["f([u8: 8])", "a\\x0ab", "tid_12", "[unknown]", "#_x", "int f(a, b)"]);
    }

    #[test]
    fn a_part_that_starts_deep_in_the_tree_has_its_callers() {
        use fastreport_profile::CallNode;

        use super::*;

        // A few lines fill a part.
        let names = Vec::from_iter(["a", "b", "c", "d"].map(|letter| letter.repeat(in_order::block_bytes() / 5)));
        let paths: [&[u32]; 8] = [&[], &[0], &[0, 1], &[0, 1, 2], &[0, 1, 3], &[0, 2], &[1], &[1, 3]];
        let own = Weight { samples: 1, period: 7 };
        let node = |path: &[u32]| CallNode { key: path.last().copied().unwrap_or(0), depth: path.len() as u32, own };
        let line = |path: &&[u32]| Vec::from_iter(path.iter().map(|&key| &*names[key as usize])).join(";") + " 7\n";
        let expected = String::from_iter(paths[1..].iter().map(line));
        let mut out = Vec::new();
        Folded { tree: CallTree { nodes: paths.map(node).into() }, names }.write(&mut out).unwrap();
        assert!(out == expected.as_bytes());
    }
}
