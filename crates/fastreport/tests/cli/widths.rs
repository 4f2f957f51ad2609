//! A column is as wide as its widest cell, whichever row that is in.

use std::collections::BTreeSet;
use std::fs;

use fastreport_testkit::recording::{Recording, Shape};

use crate::binary::{Map, run_at};
use crate::support::{Folder, stdout};

const CODE: u64 = 0x1000_0000_0000;

/// How many rows there are, and the distinct places at which the `last` column starts in them.
fn starts(folder: &Folder, recording: &Recording, keys: &str, last: &str) -> (usize, BTreeSet<usize>) {
    let report = stdout(folder.run("report", recording, Shape::File).args(["-s", keys]));
    let rows = Vec::from_iter(report.lines().filter(|line| line.contains('%')));
    (rows.len(), rows.iter().map(|row| row.rfind(last).unwrap()).collect())
}

#[test]
fn one_long_command_among_many_unnamed_rows_widens_its_column() {
    let mut recording = Recording::default();
    for (pid, command, rows) in [(1, "short", 5000), (2, "very-much-long", 1)] {
        recording.exec(pid, command).mmap(pid, CODE, 1 << 20, "/bin/gone");
        run_at(&mut recording, pid, &Vec::from_iter((1..=rows).map(|offset| (CODE + offset, 1))));
    }
    let (rows, starts) = starts(&Folder::new(), &recording, "comm,sym", "[.] 0x");
    assert_eq!((rows, starts.len()), (5001, 1));
}

#[test]
fn a_symbol_size_that_is_wider_than_its_heading_widens_its_column() {
    const HUGE: u64 = 1 << 44;
    let folder = Folder::new();
    let mut recording = Recording::default();
    Map::code(CODE..CODE + 2 * HUGE, "//anon").add(recording.exec(10, "vm"), 10);
    let functions = Vec::from_iter((1..200).map(|size| (CODE + 256 * size, size)).chain([(CODE + HUGE, HUGE)]));
    let map = String::from_iter(functions.iter().map(|(start, size)| format!("{start:x} {size:x} f{size}\n")));
    fs::write(folder.path().join("perf-10.map"), map).unwrap();
    run_at(&mut recording, 10, &Vec::from_iter(functions.iter().map(|&(start, _)| (start, 1))));
    let (rows, starts) = starts(&folder, &recording, "symbol_size,comm", "vm");
    assert_eq!((rows, starts.len()), (200, 1));
}
