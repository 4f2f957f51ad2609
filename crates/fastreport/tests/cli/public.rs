//! Tracepoint, branch and memory output beside perf's, on other people's recordings of hardware that this machine may
//! not have. They are not part of the project: `FASTREPORT_PUBLIC` names a folder of `NAME/perf.data`.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;

use crate::beside_perf::{both, same_rows};
use crate::support::{Folder, cells, perf};

fn recording(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("FASTREPORT_PUBLIC").map(|folder| PathBuf::from(folder).join(name).join("perf.data"));
    if path.is_none() {
        // Not even CI is sure to have them, so this is no failure there.
        _ = std::io::stderr().write_all(format!("skipped {name}: FASTREPORT_PUBLIC is not set\n").as_bytes());
    }
    path.filter(|_| perf().is_some())
}

#[track_caller]
fn same_script(name: &str, fields: &str) {
    let (Some(recording), empty) = (recording(name), Folder::new()) else { return };
    let (theirs, ours) = both("script", &recording, &["--symfs", empty.path().to_str().unwrap(), "-F", fields]);
    let words =
        |text: &str| text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect::<Vec<_>>();
    assert!(words(&ours).iter().filter(|line| !line.is_empty()).count() >= 5);
    assert_eq!(words(&ours), words(&theirs), "{name}");
}

#[track_caller]
fn same_report(name: &str, keys: &str, flag: &str) {
    let (Some(recording), empty) = (recording(name), Folder::new()) else { return };
    assert!(same_rows(&recording, keys, &["--symfs", empty.path().to_str().unwrap(), flag]) > 1);
}

#[test]
fn tracepoints() {
    for name in ["linuxtracepoints-perf", "linuxtracepoints-pipe"] {
        same_script(name, "cpu,time,event,trace");
    }
    same_report("linuxtracepoints-perf", "trace", "--no-group");
}

#[test]
fn branches() {
    same_script("quipper-branch_stack_hw_index", "brstackoff");
    for name in ["quipper-branch_stack_hw_index", "simpleperf-perf_lbr", "autofdo-perf-vmlinux"] {
        ["ip,brstack", "brstacksym"].into_iter().for_each(|fields| same_script(name, fields));
        same_report(name, "comm,dso_from,dso_to,symbol_from,symbol_to,cycles,mispredict,abort,in_tx", "-b");
    }
}

#[test]
fn memory() {
    same_script("quipper-weight_struct", "tid,addr,data_src,weight,ins_lat,ip");
    let (Some(recording), empty) = (recording("quipper-weight_struct"), Folder::new()) else { return };
    let (theirs, ours) =
        both("report", &recording, &["--symfs", empty.path().to_str().unwrap(), "--mem-mode", "-t", "\t"]);
    let [theirs, ours] = [theirs, ours].map(|report| cells(&report).into_iter().collect::<BTreeSet<_>>());
    assert_eq!((&ours, ours.len()), (&theirs, 14));
}
