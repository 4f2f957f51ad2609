//! The layout of `perf report --mmaps`.

use std::io::{self, Write};

use fastreport_analysis::task_maps::{TaskMaps, VisibleMapping};
use fastreport_analysis::tasks::TaskTree;
use fastreport_passes::model::Catalog;

use super::tasks::{MAX_INDENT, task_tree};
use crate::text::Append;

/// The tree of tasks, each followed by its mappings.
pub fn write_task_maps(tree: &TaskTree, maps: &TaskMaps<'_>, catalog: &Catalog, out: &mut dyn Write) -> io::Result<()> {
    let tasks = task_tree(tree, catalog, false);
    let mut lines = tasks.split_inclusive(|&byte| byte == b'\n');
    out.write_all(lines.next().unwrap_or_default())?;
    for (line, task) in lines.zip(&tree.rows) {
        let mut text = line.to_vec();
        for VisibleMapping { span, offset, module, inode, recorded } in maps.of_task(task) {
            text.spaces(33 + task.depth.min(MAX_INDENT)).hex(span.start.0, 0, b' ').bytes("-").hex(span.end.0, 0, b' ');
            text.push(b' ');
            text.extend((0..3).map(|bit| if recorded.protection >> bit & 1 == 1 { b"rwx"[bit] } else { b'-' }));
            text.bytes(if recorded.is_shared { "s " } else { "p " }).hex(offset.0, 8, b'0').bytes(" ");
            match (inode, module.build_id) {
                (None, Some(id)) => text.bytes(id.to_string()),
                _ => text.decimal(inode.unwrap_or(0)),
            };
            text.bytes(" ").bytes(catalog.text(module.path).safe()).bytes("\n");
        }
        out.write_all(&text)?;
    }
    Ok(())
}
