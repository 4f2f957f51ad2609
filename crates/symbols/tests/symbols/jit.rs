//! Perf maps and jitdump files.

use fastreport_symbols::JitTime::Ticks;
use fastreport_symbols::{FileRequest, Options, Origin, Reason, Request, Store, parse};
use fastreport_units::Pid;

use crate::support::*;

#[test]
fn later_lines_of_a_perf_map_win_and_junk_is_skipped() {
    let text = b"1000 40 stale\n1100 400 wide\n1800 20 first line\nsecond line\n\n\xff\xfe\n\
        1000 10 f\r\n0x1200 0x10 int32 [demo] Crunch(int32)\n1300 zz bad\n1300 10\n11111111111111111 1 long\n\
        FFFFFFFFFFFFFFF0 FF top\n2000 8 no newline";
    let table = parse::perf_map(text);
    let names =
        [0x1000, 0x11ff, 0x1200, 0x1300, 0x1500, 0x1800, 0x2007, u64::MAX - 1].map(|address| name_in(&table, address));
    assert_eq!(names, ["f", "wide", "int32 [demo] Crunch(int32)", "wide", "-", "first line", "no newline", "top"]);
    assert_eq!(parse::perf_map(b"1000 10 whole\n1000").len(), 1);
}

#[test]
fn a_perf_map_is_found_under_symfs_or_beside_the_recording() {
    let folder = Folder::new();
    let request = Request::PerfMap { pid: Pid::NONE, code: Vec::new() };
    let origin = Origin { recording: Some(folder.path("perf.data")), ..Origin::default() };
    let options = Options { symfs: Some(folder.path("root")), ..folder.options() };
    let object = || load_from(origin.clone(), options.clone(), request.clone());
    assert_eq!(reason(&object()), Reason::NoFile);
    folder.write("perf-4294967295.map", "10 10 beside\n");
    assert_eq!(name(&object(), 0x10), "beside");
    folder.write("root/tmp/perf-4294967295.map", "10 10 rooted\n");
    assert_eq!(name(&object(), 0x10), "rooted");
}

/// A log of two loads at one address, the first with lines, an unknown record, and a move.
fn dump(big_endian: bool) -> Vec<u8> {
    let long = |value: u64| if big_endian { value.to_be_bytes() } else { value.to_le_bytes() }.to_vec();
    let short = |value: u32| if big_endian { value.to_be_bytes() } else { value.to_le_bytes() }.to_vec();
    let record = |kind, time, body: &[Vec<u8>]| {
        [short(kind), short(16 + body.concat().len() as u32), long(time), body.concat()].concat()
    };
    let load = |time, index, name: &str| {
        record(
            0,
            time,
            &[short(7), short(8), long(0x1000), long(0x1000), long(4), long(index), name.into(), vec![0, 1, 2, 3, 4]],
        )
    };
    let line = |address, number, file: &[u8]| [long(address), short(number), short(0), file.to_vec(), vec![0]].concat();
    [
        [short(0x4A69_5444), short(1), short(48), short(62), short(0), short(7), long(1), long(1), long(0)].concat(),
        record(2, 9, &[long(0x1000), long(2), line(0x1000, 11, b"a.js"), line(0x1002, 12, b"\xff")]),
        load(10, 1, "early"),
        record(77, 15, &[long(0)]),
        load(20, 2, "late"),
        record(1, 30, &[short(7), short(8), long(0x2000), long(0x1000), long(0x2000), long(4), long(1)]),
    ]
    .concat()
}

#[test]
fn a_jitdump_gives_loads_moves_and_lines_in_either_byte_order() {
    for big_endian in [false, true] {
        let log = parse::jitdump(&dump(big_endian)).unwrap();
        let loads: Vec<_> = log
            .loads
            .iter()
            .map(|load| (load.time, load.pid.raw(), load.address.0, load.size, &load.name[..]))
            .collect();
        assert_eq!(
            loads,
            [
                (Ticks(10), 7, 0x1000, 4, &b"early"[..]),
                (Ticks(20), 7, 0x1000, 4, b"late"),
                (Ticks(30), 7, 0x2000, 4, b"early")
            ]
        );
        assert!(!log.is_cut);
        let lines: Vec<_> = log.loads.iter().map(|load| load.line_at(3).map(|line| (&*line.file, line.line))).collect();
        assert_eq!(lines, [Some((&b"a.js"[..], 12)), None, Some((b"a.js", 12))]);
    }
}

#[test]
fn the_shift_that_v8_adds_to_lines_is_undone() {
    let mut bytes = dump(false);
    // The low bytes of the two lines' addresses.
    bytes[80] += 0x40;
    bytes[101] += 0x40;
    let offsets =
        |bytes: &[u8]| parse::jitdump(bytes).unwrap().loads[0].lines.iter().map(|line| line.offset).collect::<Vec<_>>();
    assert_eq!(offsets(&bytes), [0x40, 0x42]);
    bytes[16..20].copy_from_slice(&0xDEAD_BEEF_u32.to_le_bytes());
    assert_eq!(offsets(&bytes), [0, 2]);
}

#[test]
fn a_cut_jitdump_keeps_what_came_before() {
    let bytes = dump(false);
    let whole = parse::jitdump(&bytes).unwrap();
    for len in 48..bytes.len() {
        assert!(whole.loads.starts_with(&parse::jitdump(&bytes[..len]).unwrap().loads));
    }
    let cut = parse::jitdump(&bytes[..bytes.len() - 1]).unwrap();
    assert_eq!((cut.loads.len(), cut.is_cut), (2, true));
}

#[test]
fn a_jitdump_that_moved_is_found_beside_the_recording() {
    let folder = Folder::new();
    let origin = Origin { recording: Some(folder.path("perf.data")), ..Origin::default() };
    let file = FileRequest { path: b"/no/such/jit-7.dump".to_vec(), ..FileRequest::default() };
    let read = || Store::new(folder.options()).jitdump(&origin, Pid::new(7), &file);
    assert_eq!(read().unwrap_err().reason, Reason::NoFile);
    folder.write("jit-7.dump", [b'x'; 100]);
    assert_eq!(read().unwrap_err().reason, Reason::Unreadable);
    folder.write("jit-7.dump", dump(false));
    assert_eq!(read().unwrap().loads.len(), 3);
}
