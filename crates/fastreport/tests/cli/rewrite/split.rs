//! Split recordings and their marker.

use std::fs;
use std::path::{Path, PathBuf};

use fastreport_analysis::selection::Selection;
use fastreport_analysis::table::TableQuery;
use fastreport_analysis::{Query, Report};
use fastreport_passes::open;
use fastreport_units::{TimeRange, Timestamp};

use fastreport_passes::session::{Options, Session};
use fastreport_testkit::elf::FUNCTION;
use fastreport_testkit::machine;
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::marker;

use super::{AT, MAIN, SIZE, assert_same, folder, machine_folder, ours, results, rewrite, rewrite_to, shell};
use crate::support::{Folder, counts, expect, stderr, stdout};

const MARKER: &str = "fastreport.split";
const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/split-v1");
const FIELDS: &str = "comm,tid,time,period,ip,sym";

fn machine_split(folder: &Folder, flags: &[&str]) -> (PathBuf, PathBuf) {
    let input = machine::generate(1, 3000).write(folder.path(), Shape::Directory(3));
    (rewrite(folder, &input, &[&["--split", "--chunk-bytes=400"], flags].concat()), input)
}

/// How many bytes opening a recording and reporting on it decompresses.
fn inflated_bytes(path: &Path, children: bool, query: &Query) -> u64 {
    let recordings = [open::recording(&Session::new(Options::default()), path).unwrap()];
    let table = TableQuery { children: Some(children), ..TableQuery::default() };
    let report = Report::new(&recordings, table.resolve(&recordings, query).unwrap()).unwrap();
    assert!(report.trust.samples > 0);
    recordings[0].container().unwrap().streams.iter().map(|stream| stream.inflated_bytes()).sum()
}

#[test]
fn a_flat_or_children_report_decompresses_each_byte_once() {
    let folder = machine_folder();
    let (split, input) = machine_split(&folder, &["-z"]);
    let plain = rewrite_to(&folder, &input, "plain", &["--split"]);
    let bytes: u64 = (0..3).map(|number| plain.join(format!("data.{number}")).metadata().unwrap().len()).sum();
    let all = Query::default();
    assert_eq!([false, true].map(|children| inflated_bytes(&split, children, &all)), [bytes; 2]);
    let times = vec![TimeRange { first: Timestamp(0), last: Timestamp(1_500_000_000) }];
    let early = Query { selection: Selection { times, ..Selection::default() }, ..Query::default() };
    assert!(inflated_bytes(&split, false, &early) < bytes / 4);
    fs::remove_file(split.join(MARKER)).unwrap();
    assert_eq!(inflated_bytes(&split, false, &all), 2 * bytes);
}

#[test]
fn time_ranges_select_the_same_samples() {
    let folder = machine_folder();
    for flags in [&[][..], &["-z"]] {
        let (split, input) = machine_split(&folder, flags);
        for (command, range) in
            [("script", "3.5,9.25"), ("script", "10%/3"), ("report", ",5 20,21"), ("report", "50%-70%")]
        {
            let [wanted, got] =
                [&input, &split].map(|path| stdout(ours(&folder, command, path).args(["--time", range])));
            assert!(wanted.lines().count() > 50);
            assert_same(&wanted, &got, range);
        }
    }
}

#[test]
fn a_marker_that_does_not_fit_gives_a_note_and_the_results_of_two_passes() {
    fn edit(path: PathBuf, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(&path).unwrap();
        change(&mut bytes);
        fs::write(path, bytes).unwrap();
    }
    type Change = fn(&Path);
    let changes: [(Change, &str); 7] = [
        (|split| edit(split.join("data.1"), |bytes| bytes.truncate(bytes.len() / 2)), "`data.1` has changed"),
        (|split| edit(split.join("data.0"), |bytes| bytes[1024..1536].fill(0)), "`data.0` has changed"),
        (|split| edit(split.join("data.2"), Vec::clear), "data.2: the file is cut short"),
        (|split| fs::remove_file(split.join("data.2")).unwrap(), "data.2: the file is missing"),
        (|split| _ = fs::copy(split.join("data.0"), split.join("data.3")).unwrap(), "added or removed"),
        (|split| edit(split.join(MARKER), |bytes| bytes[60] ^= 1), "it is damaged"),
        (|split| edit(split.join(MARKER), |bytes| bytes[16] = 2), "it is of version 2"),
    ];
    let folder = machine_folder();
    for flags in [&[][..], &["-z"]] {
        for (change, said) in changes {
            let (split, _) = machine_split(&folder, flags);
            change(&split);
            let output = ours(&folder, "script", &split).output().unwrap();
            assert!([said, "read twice"].iter().all(|text| stderr(&output).contains(text)), "{}", stderr(&output));
            fs::remove_file(split.join(MARKER)).unwrap();
            assert_same(&stdout(&mut ours(&folder, "script", &split)), &String::from_utf8_lossy(&output.stdout), said);
        }
    }
}

#[test]
fn the_marker_tells_how_much_a_cut_file_has_lost() {
    let folder = machine_folder();
    let (split, _) = machine_split(&folder, &[]);
    let file = fs::File::options().write(true).open(split.join("data.1")).unwrap();
    let whole = file.metadata().unwrap().len();
    file.set_len(1001).unwrap();
    let info: serde_json::Value =
        serde_json::from_str(&stdout(ours(&folder, "info", &split).arg("--format=json"))).unwrap();
    let [cut] = &info["trust"]["damage"].as_array().unwrap()[..] else { panic!("{info}") };
    let [offset, lost] = ["offset", "bytes_lost"].map(|field| cut[field].as_u64().unwrap());
    assert!((800..=1001).contains(&offset) && offset + lost == whole, "{cut}");
}

#[test]
fn a_marker_still_fits_files_that_were_copied() {
    let folder = machine_folder();
    let (split, input) = machine_split(&folder, &[]);
    for path in fs::read_dir(&split).unwrap().map(|entry| entry.unwrap().path()) {
        fs::write(&path, fs::read(&path).unwrap()).unwrap();
    }
    assert!(!stderr(&ours(&folder, "report", &split).output().unwrap()).contains(MARKER));
    assert!(results(&folder, &split, FIELDS) == results(&folder, &input, FIELDS));
}

/// Two programs, the second of which is sampled just before it is mapped.
fn recording_of_the_fixture() -> Recording {
    let mut r = shell();
    for step in 0..6 {
        r.on(step % 2).sample_with(MAIN, AT, |sample| sample.callchain = vec![marker::USER, AT, AT + 2 * FUNCTION]);
    }
    r.exec(100, "ls").sample(MAIN, AT + FUNCTION).mmap(100, AT, SIZE, "/bin/ls").sample(MAIN, AT + FUNCTION);
    r
}

#[test]
fn a_split_recording_of_version_1_is_still_read_in_one_pass() {
    let (folder, fixture) = (folder(), Path::new(FIXTURE));
    let wanted = expect(&[("sh [.] sh_0", 6), ("ls [.] ls_1", 2)]);
    assert_eq!(counts(&mut ours(&folder, "report", fixture), "comm,sym"), wanted);
    // Eight samples of 64 bytes, and six call chains of three words.
    assert_eq!(inflated_bytes(fixture, true, &Query::default()), 8 * 64 + 6 * 24);
}

/// The recipe of the fixture. Once the marker's version has risen, the files must stay as they are.
#[test]
#[ignore = "writes testdata/split-v1"]
fn write_the_split_recording_of_version_1() {
    let folder = folder();
    let input = recording_of_the_fixture().write(folder.path(), Shape::Directory(2));
    stdout(ours(&folder, "rewrite", &input).args(["--split", "-z", "--chunk-bytes=100", "-o", FIXTURE]));
}
