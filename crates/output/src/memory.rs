//! The words for a memory sample's data source (`union perf_mem_data_src`).

use fastreport_analysis::table::Aspect;

use crate::text::Append;

fn bits(source: u64, first: u32, width: u32) -> u64 {
    source >> first & ((1 << width) - 1)
}

/// Writes the names of the set bits, and says whether there were any.
fn any_of(out: &mut Vec<u8>, set: u64, names: &[&str]) -> bool {
    let names: Vec<_> = names
        .iter()
        .enumerate()
        .filter(|(bit, name)| set >> bit & 1 == 1 && !name.is_empty())
        .map(|(_, name)| *name)
        .collect();
    out.bytes(names.join(" or "));
    !names.is_empty()
}

fn outcome(set: u64) -> &'static str {
    ["", " hit", " miss", " hit"][bits(set, 1, 2) as usize]
}

pub(crate) fn data_source(out: &mut Vec<u8>, aspect: Aspect, source: u64) {
    let written = match aspect {
        Aspect::Operation => {
            let set = bits(source, 0, 5);
            set & 1 == 0 && any_of(out, set & set.wrapping_neg(), &["", "LOAD", "STORE", "PFETCH", "EXEC"])
        }
        Aspect::Level => level(out, source),
        Aspect::Snoop => {
            let set = bits(source, 19, 5) | bits(source, 38, 2) << 5;
            any_of(out, set, &["N/A", "None", "Hit", "Miss", "HitM", "Fwd", "Peer"])
        }
        Aspect::Tlb => {
            let set = bits(source, 26, 7);
            if !any_of(out, set, &["N/A", "", "", "L1", "L2", "Walker", "Fault"]) {
                out.bytes("N/A");
            }
            !out.bytes(outcome(set)).is_empty()
        }
        Aspect::Locked => !out.bytes(["No", "N/A", "Yes", "N/A"][bits(source, 24, 2) as usize]).is_empty(),
        Aspect::Blocked => {
            let set = bits(source, 40, 3);
            !out.bytes(if set & 1 == 1 { " N/A" } else { [" N/A", " Data", " Addr", " Data Addr"][set as usize >> 1] })
                .is_empty()
        }
    };
    if !written {
        out.bytes("N/A");
    }
}

fn level(out: &mut Vec<u8>, source: u64) -> bool {
    const NUMBERED: [&str; 14] = [
        "L1",
        "L2",
        "L3",
        "L4",
        "L2 MHB",
        "Memory-side Cache",
        "L0",
        "Uncached",
        "CXL",
        "I/O",
        "Any cache",
        "LFB/MAB",
        "RAM",
        "PMEM",
    ];
    const HOPS: [&str; 4] = ["core, same node ", "node, same socket ", "socket, same board ", "board "];
    const FLAGGED: [&str; 11] = [
        "L1",
        "LFB/MAB",
        "L2",
        "L3",
        "Local RAM",
        "Remote RAM (1 hop)",
        "Remote RAM (2 hops)",
        "Remote Cache (1 hop)",
        "Remote Cache (2 hops)",
        "I/O",
        "Uncached",
    ];
    let pick = |names: &[&'static str], number: u64| names.get((number as usize).wrapping_sub(1)).copied();
    let flags = bits(source, 5, 14);
    if let Some(name) = pick(&NUMBERED, bits(source, 33, 4)) {
        let remote = if bits(source, 37, 1) == 1 { "Remote " } else { "" };
        out.bytes(remote).bytes(pick(&HOPS, bits(source, 43, 3)).unwrap_or_default()).bytes(name);
    } else if !any_of(out, flags >> 3, &FLAGGED) {
        return false;
    }
    out.bytes(outcome(flags));
    true
}

pub(crate) fn page_size(out: &mut Vec<u8>, size: u64) {
    match size.checked_ilog2().map(|bits| (bits as usize / 10).min(3)) {
        Some(unit) => out.decimal(size >> (10 * unit)).bytes(["B", "K", "M", "G"][unit]),
        None => out.bytes("N/A"),
    };
}
