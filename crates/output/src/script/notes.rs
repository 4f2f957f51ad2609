//! The lines of `--show-task-events` and its kin.

use fastreport_engine::internal::{Locator, Note, Text};
use fastreport_format::{FileId, Mmap, SideBand, kind};

use super::details::mode_letter;
use super::line::Printer;
use crate::text::Append;

pub(super) fn write(printer: &Printer<'_>, note: &Note<'_>, locator: &mut Locator<'_>, out: &mut Vec<u8>) {
    let (record, stamp, show) = (note.record, note.stamp, printer.script.settings.show);
    let (Some(side_band), Some(layout)) = (SideBand::parse(record), printer.script.layouts.get(stamp.event)) else {
        return;
    };
    let (shown, (pid, tid)) = match side_band {
        SideBand::Comm(comm) => (show.tasks, (comm.pid, comm.tid)),
        SideBand::Fork(task) | SideBand::Exit(task) => (show.tasks, (task.pid, task.tid)),
        SideBand::Mmap(mmap) => (show.mappings, (mmap.pid, mmap.tid)),
        SideBand::Switch { .. } => (show.switches, (stamp.pid, stamp.tid)),
        SideBand::Lost { .. } => (show.losses, (stamp.pid, stamp.tid)),
        SideBand::Cgroup { .. } => (show.cgroups, (stamp.pid, stamp.tid)),
        _ => return,
    };
    if !shown || !printer.query.wants_cpu(stamp.cpu) {
        return;
    }
    let comm = if let SideBand::Comm(comm) = side_band {
        printer.catalog.add_text(comm.name)
    } else {
        locator.comm(pid, tid, note.moment)
    };
    printer.start(out, layout, printer.catalog.text(comm).safe(), stamp, |out| {
        mode_letter(out, record.mode());
        out.bytes(match side_band {
            SideBand::Mmap(_) if record.variant() => "M",
            SideBand::Comm(comm) if comm.exec => "E",
            SideBand::Switch { out: true, preempted, .. } => {
                if preempted {
                    "Sp"
                } else {
                    "S"
                }
            }
            _ => "",
        });
    });
    out.bytes("PERF_RECORD_").bytes(kind::name(record.kind).unwrap_or_default());
    match side_band {
        SideBand::Comm(comm) => {
            Text::escape(comm.name, out.bytes(if comm.exec { " exec: " } else { ": " }));
            out.bytes(":").id(pid, 0).bytes("/").id(tid, 0);
        }
        SideBand::Fork(task) | SideBand::Exit(task) => {
            out.bytes("(")
                .id(pid, 0)
                .bytes(":")
                .id(tid, 0)
                .bytes("):(")
                .id(task.parent_pid, 0)
                .bytes(":")
                .id(task.parent_tid, 0)
                .bytes(")");
        }
        SideBand::Mmap(mmap) => mapping(out, &mmap),
        SideBand::Switch { out: leaving, preempted, other } => {
            out.bytes(if !leaving {
                " IN         "
            } else if preempted {
                " OUT preempt"
            } else {
                " OUT        "
            });
            if let Some((pid, tid)) = other {
                out.format(format_args!(
                    "  {} pid/tid: {:5}/{:<5}",
                    if leaving { "next" } else { "prev" },
                    pid as i32,
                    tid as i32
                ));
            }
        }
        SideBand::Lost { records, .. } => _ = out.bytes(" lost ").decimal(records),
        SideBand::Cgroup { id, path } => Text::escape(path, out.bytes(" cgroup: ").decimal(id).bytes(" ")),
        _ => {}
    }
    out.push(b'\n');
}

fn mapping(out: &mut Vec<u8>, mmap: &Mmap<'_>) {
    out.bytes(" ").id(mmap.pid, 0).bytes("/").id(mmap.tid, 0);
    out.bytes(": [").address(mmap.start).bytes("(").address(mmap.length).bytes(") @ ").address(mmap.offset);
    match mmap.file {
        FileId::None => out.bytes(if mmap.is_executable() { "]: x" } else { "]: r" }),
        FileId::Inode { major, minor, number, generation } => {
            out.format(format_args!(" {major:02x}:{minor:02x} {number} {generation}]: "))
        }
        FileId::BuildId(id) => {
            id.iter().fold(out.bytes(" <"), |out, &byte| out.hex(byte.into(), 2, b'0')).bytes(">]: ")
        }
    };
    if mmap.file != FileId::None {
        out.extend((0..3).map(|bit| if mmap.protection >> bit & 1 == 1 { b"rwx"[bit] } else { b'-' }));
        out.bytes(if mmap.flags & 1 == 1 { "s" } else { "p" });
    }
    Text::escape(mmap.path, out.bytes(" "));
}
