//! The lines of `--show-task-events` and its kin.

use fastreport_format::{FileId, Mmap, SideBand, kind};
use fastreport_passes::model::{SideBandEvent, Text};
use fastreport_passes::resolve::Locator;

use super::details::mode_letter;
use super::line::Printer;
use crate::text::Append;

pub(super) fn write(printer: &Printer<'_>, event: &SideBandEvent<'_>, locator: &mut Locator<'_>, out: &mut Vec<u8>) {
    let record = event.record;
    let stamp = event.stamp;
    let show = printer.script.settings.show;
    let (Some(side_band), Some(layout)) = (SideBand::parse(record), printer.script.layouts.get(stamp.event)) else {
        return;
    };
    let (shown, ids) = match side_band {
        SideBand::Comm(comm) => (show.tasks, comm.ids),
        SideBand::Fork(task) | SideBand::Exit(task) => (show.tasks, task.ids),
        SideBand::Mmap(mmap) => (show.mappings, mmap.ids),
        SideBand::Switch { .. } => (show.switches, stamp.ids),
        SideBand::Lost { .. } => (show.losses, stamp.ids),
        SideBand::Cgroup { .. } => (show.cgroups, stamp.ids),
        _ => return,
    };
    if !shown || !printer.pass.wants_cpu(stamp.cpu) {
        return;
    }
    let comm = if let SideBand::Comm(comm) = side_band {
        printer.catalog.add_text(comm.name)
    } else {
        locator.task_context(ids, event.moment).comm
    };
    printer.script.start_line(out, layout, printer.catalog.text(comm).safe(), stamp, |out| {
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
    details(out, &side_band);
    out.push(b'\n');
}

/// What follows a record's type.
pub(crate) fn details(out: &mut Vec<u8>, side_band: &SideBand<'_>) {
    match *side_band {
        SideBand::Comm(comm) => {
            Text::escape(comm.name, out.bytes(if comm.exec { " exec: " } else { ": " }));
            out.format(format_args!(":{}", comm.ids));
        }
        SideBand::Fork(task) | SideBand::Exit(task) => {
            out.format(format_args!("({}:{}):({}:{})", task.ids.pid, task.ids.tid, task.parent.pid, task.parent.tid));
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
            if let Some(other) = other {
                out.format(format_args!(
                    "  {} pid/tid: {:5}/{:<5}",
                    if leaving { "next" } else { "prev" },
                    other.pid,
                    other.tid
                ));
            }
        }
        SideBand::Lost { records, .. } => _ = out.bytes(" lost ").decimal(records),
        SideBand::Cgroup { id, path } => Text::escape(path, out.bytes(" cgroup: ").decimal(id).bytes(" ")),
        _ => {}
    }
}

fn mapping(out: &mut Vec<u8>, mmap: &Mmap<'_>) {
    out.format(format_args!(" {}", mmap.ids));
    out.bytes(": [").address(mmap.start.0).bytes("(").address(mmap.length).bytes(") @ ").address(mmap.offset.0);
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
