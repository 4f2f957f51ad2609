//! Why samples have no name, and what would give them one.

use fastreport_image::ObjectId;
use fastreport_profile::Unresolved;
use fastreport_symbols::{Missing, Reason, Request};

use crate::model::Unknown;
use crate::recording::Recording;
use crate::resolve::Object;

pub fn why_unresolved(recording: &Recording, id: ObjectId, why: Unknown) -> Unresolved {
    let machine = &recording.machine;
    let object = machine.object(id);
    let entry = match why {
        Unknown::NoMapping => {
            entry("no mapping", "nothing is known to be mapped at the address", remedy_for_unmapped(recording))
        }
        Unknown::Foreign => entry("guest or hypervisor", "the address lies outside the recorded system", ""),
        Unknown::NoSymbolHere => outside_symbols(object),
        Unknown::NoSymbols => match (object.missing(), object.perf_map) {
            // Memory such as a memfd is no file that could be supplied. A perf map is what can name it.
            (Some(Missing { reason: Reason::NoFile, .. }), Some(perf_map)) => {
                let perf_map = machine.object(perf_map);
                let advice = perf_map.missing().map_or_else(|| outside_symbols(perf_map), of_missing);
                Unresolved { reason: reason_name(Reason::NoFile).into(), ..advice }
            }
            (Some(missing), _) => of_missing(missing),
            (None, _) => entry("not code", "the memory is not executable", ""),
        },
    };
    Unresolved { object: machine.catalog.text(object.name).safe_string(), ..entry }
}

fn entry(reason: &str, detail: &str, remedy: &str) -> Unresolved {
    Unresolved { reason: reason.into(), detail: detail.into(), remedy: remedy.into(), ..Unresolved::default() }
}

fn of_missing(missing: &Missing) -> Unresolved {
    entry(reason_name(missing.reason), &missing.detail, &missing.remedy)
}

fn reason_name(reason: Reason) -> &'static str {
    match reason {
        Reason::NoFile => "file not found",
        Reason::Mismatch => "wrong file",
        Reason::Stripped => "stripped",
        Reason::Unreadable => "unreadable file",
    }
}

fn remedy_for_unmapped(recording: &Recording) -> &'static str {
    if !recording.counts.unfinished_scans.is_empty() {
        "perf may have run out of time before it read that mapping, so record with a larger --proc-map-timeout"
    } else if recording.trust.lost_records > 0 || !recording.trust.damage.is_empty() {
        "its record may be among those lost, so record again"
    } else {
        "`fastreport explain` shows what was mapped there at other times"
    }
}

/// For an object that has symbols, but not at the address.
fn outside_symbols(object: &Object) -> Unresolved {
    const REASON: &str = "no symbol";
    const UNCOVERED: &str = "no symbol covers the address";
    let Some(source) = object.source() else { return entry(REASON, UNCOVERED, "") };
    if let Some(missing) = source.incomplete() {
        return of_missing(missing);
    }
    match source.request() {
        Request::PerfMap { .. } => entry(
            REASON,
            "the perf map does not list the code, which may have been freed before the map was written, or made after",
            "have the runtime write a jitdump, and record with `-k mono`",
        ),
        Request::Kernel { .. } | Request::Module { .. } => {
            entry(REASON, UNCOVERED, "record with --kcore, which keeps the kernel's symbols as they were at the time")
        }
        _ => entry(
            REASON,
            UNCOVERED,
            "if the file has lost its local symbols, install its debug symbols, or pass --group-stripped",
        ),
    }
}
