//! The layout of `perf report --tasks`.

use fastreport_analysis::tasks::{TaskRow, TaskTree};
use fastreport_passes::model::Catalog;
use fastreport_units::{Tid, Timestamp};

use crate::text::Append;

/// A chain of forks can be as long as there are tasks, and is not indented beyond this.
pub(super) const MAX_INDENT: usize = 200;

/// The tree as text. `with_times` adds when each task lived and what it spent that on, in seconds.
pub fn task_tree(tree: &TaskTree, catalog: &Catalog, with_times: bool) -> Vec<u8> {
    let origin = tree.rows.iter().map(|row| row.times.first).min().unwrap_or(Timestamp::NONE);
    let has_unknown = tree.rows.iter().any(|row| row.own.unknown > 0);
    let headings = ["start", "end", "cpu", "wait", "tree-cpu", "tree-wait", "unknown"];
    let columns = if with_times { headings.len() - usize::from(!has_unknown) } else { 0 };
    let mut out = Vec::new();
    out.bytes("#      pid      tid     ppid");
    headings[..columns].iter().for_each(|heading| _ = out.format(format_args!(" {heading:>11}")));
    out.bytes("  comm\n");
    for row in &tree.rows {
        let TaskRow { ids, parent, times, own, with_children: all, .. } = *row;
        out.spaces(2).id(ids.pid.signed(), 8).spaces(1).id(ids.tid.signed(), 8).spaces(1).id(parent.signed(), 8);
        let start = times.first.since(origin);
        let end = times.last.since(origin);
        let figures = [start, end, own.running, own.waiting, all.running, all.waiting, own.unknown];
        for (index, &nanoseconds) in figures[..columns].iter().enumerate() {
            if times.is_empty() && index < 2 {
                out.spaces(11).bytes("-");
            } else {
                out.format(format_args!(" {:11.6}", nanoseconds as f64 / 1e9));
            }
        }
        let indent = if ids.tid == Tid::IDLE { 0 } else { 1 + row.depth.min(MAX_INDENT) };
        out.bytes(" |").spaces(indent).bytes(catalog.text(row.name).safe()).bytes("\n");
    }
    out
}
