//! Files and records that look right, and would give wrong names if they were believed.

use std::fs;

use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::{Event, field};

use crate::binary::{Binary, Map, PAGE, run_at, shell};
use crate::names::{symbols, warnings};
use crate::support::{Folder, expect, fastreport, stdout};

const CODE: u64 = 0x7f00_0000_0000;
const PROGRAM: &str = r#"void really_ran(void) {}
__asm__(".text\n.type never_called,@function\nnever_called: .skip 40000, 0x90\n.size never_called, .-never_called");
int main(void) { return 0; }
"#;

/// Its code gets pages of its own.
const LIBRARY: [&str; 4] =
    ["-shared", "-fPIC", "-fno-toplevel-reorder", "-Wl,--build-id,-z,separate-code,-z,max-page-size=4096"];

fn report(folder: &Folder, recording: &Recording) -> std::process::Command {
    let mut command = fastreport();
    command.arg("report").arg(recording.write(folder.path(), Shape::File));
    command
}

fn running(map: &Map, address: u64) -> Recording {
    let mut r = Recording::default();
    map.add(r.exec(1, "app"), 1);
    run_at(&mut r, 1, &[(address, 3)]);
    r
}

#[test]
fn a_program_that_patchelf_moved_is_named_from_the_unpatched_build() {
    let folder = Folder::new();
    let flags = ["-g", "-no-pie", "-fno-toplevel-reorder", "-Wl,--build-id"];
    let Some(path) = folder.compile("gcc", "app", PROGRAM, &flags) else { return };
    let built = Binary::load(&path, 0);
    let Some(_) = shell(&folder, &["patchelf"], "cp app patched; patchelf --set-rpath /opt/lib patched") else {
        return;
    };
    let patched = Binary::load(folder.path().join("patched"), 0);
    assert_ne!(patched.map().offset, built.map().offset);

    let r = running(&patched.map_by_build_id().named(&path), patched.at("really_ran"));
    assert_eq!(symbols(&mut report(&folder, &r)), expect(&[("really_ran", 3)]));
    assert!(stdout(report(&folder, &r).args(["-s", "srcline"])).contains("app.c:1"));
    let r = running(&built.map_by_build_id().named(&patched.path), built.at("really_ran"));
    assert_eq!(symbols(&mut report(&folder, &r)), expect(&[("really_ran", 3)]));

    // Without a build id, nothing says that it is the same program.
    let r = running(&patched.map().named(&path), patched.at("really_ran"));
    assert_eq!(symbols(&mut report(&folder, &r)), expect(&[("?", 3)]));
    assert!(warnings(&mut report(&folder, &r)).contains("app: has its code at other offsets"));
}

/// Together the two are as long as the library's code, and start a page too late: just as if it had been patched.
#[test]
fn a_library_is_not_refused_for_anonymous_code_that_adjoins_it() {
    let folder = Folder::new();
    let Some(path) = folder.compile("gcc", "lib", PROGRAM, &LIBRARY) else { return };
    let library = Binary::load(&path, CODE);
    let Map { span, offset, .. } = library.map();
    let mut r = Recording::default();
    r.at(0).rename((1, 1), "app");
    Map { span: span.start + PAGE..span.end, offset: offset + PAGE, ..library.map_by_build_id() }.add(&mut r, 1);
    Map::code(span.end..span.end + PAGE, "//anon").add(&mut r, 1);
    run_at(r.at(5000), 1, &[(library.at("never_called") + 2 * PAGE, 3)]);
    assert_eq!(symbols(&mut report(&folder, &r)), expect(&[("never_called", 3)]));
}

#[test]
fn a_library_whose_code_was_at_another_offset_is_refused() {
    let folder = Folder::new();
    let Some(path) = folder.compile("gcc", "lib", PROGRAM, &LIBRARY) else { return };
    let library = Binary::load(&path, CODE);
    let map = library.map_by_build_id();
    let r = running(&Map { offset: map.offset + PAGE, ..map }, library.at("really_ran"));
    assert_eq!(symbols(&mut report(&folder, &r)), expect(&[("?", 3)]));
    assert!(warnings(&mut report(&folder, &r)).contains("lib: has its code at other offsets"));
}

#[test]
fn a_32_bit_process_does_not_get_the_64_bit_vdsos_names() {
    let folder = Folder::new();
    let setting = |name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap().trim_end().to_owned();
    let names_at = |start: u64| {
        let mut r =
            Recording { hostname: setting("hostname"), arch: std::env::consts::ARCH.into(), ..Recording::default() };
        Map::code(start..start + 2 * PAGE, "[vdso]").add(r.exec(1, "app"), 1);
        (start..start + 2 * PAGE).step_by(4).for_each(|address| _ = r.sample((1, 1), address));
        (symbols(&mut report(&folder, &r)), warnings(&mut report(&folder, &r)))
    };
    assert!(names_at(CODE).0.keys().any(|name| name.contains("clock_gettime")));
    let (names, warnings) = names_at(0xf7f0_0000);
    assert_eq!(names, expect(&[("?", 2048)]));
    assert!(warnings.contains("32-bit process"), "{warnings}");
}

#[test]
fn a_perf_map_with_signs_of_reused_addresses_is_doubted() {
    let folder = Folder::new();
    let jvm_line = |offset: u64, name: &str| format!("{:#018x} {:#018x} {name}\n", CODE + offset, 0x100);
    let log_line = |offset: u64, name: &str| format!("{:x} 100 {name}\n", CODE + offset);
    let is_doubted = |map: &[String], uncovered: usize| {
        fs::write(folder.path().join("perf-1.map"), map.concat()).unwrap();
        let mut r = running(&Map::code(CODE..CODE + PAGE, "//anon"), CODE + 0x90);
        run_at(&mut r, 1, &[(CODE + 0x90, 1000), (CODE + 0xf00, uncovered)]);
        let warnings = warnings(&mut report(&folder, &r));
        warnings.contains("perf-1.map: its names may be wrong") && warnings.contains("jitdump")
    };
    assert!(!is_doubted(&[jvm_line(0, "a"), jvm_line(0x100, "b")], 0));
    assert!(is_doubted(&[jvm_line(0, "a")], 1));
    assert!(!is_doubted(&[log_line(0, "a")], 1));
    assert!(is_doubted(&[log_line(0, "a")], 50));
    assert!(is_doubted(&[log_line(0, "a"), log_line(0x80, "b")], 0));
    assert!(!is_doubted(&[log_line(0, "a"), log_line(0x80, "a")], 0));
    // No sample lies in the reused code.
    assert!(!is_doubted(&[log_line(0, "a"), log_line(0x400, "b"), log_line(0x400, "c")], 0));
}

#[test]
fn a_whole_group_has_the_branch_counters_that_one_member_asked_for() {
    const WEIGHT: u64 = 1 << 14;
    const COUNTERS: u64 = 1 << 19;
    const DISABLED: u64 = 1;
    let folder = Folder::with_objects(&["/bin/app"]);
    let event = |name| Event::new(name, field::USUAL | field::BRANCH_STACK | WEIGHT);
    let mut r = Recording { events: vec![event("leader"), event("member")], grouped: true, ..Recording::default() };
    r.events[0].flags |= DISABLED;
    r.events[1].branch_sample_type = COUNTERS;
    r.exec(1, "app").mmap(1, CODE, PAGE, "/bin/app");
    for _ in 0..3 {
        r.sample_with((1, 1), CODE, |sample| {
            sample.branches = vec![(CODE, CODE + 8, false, 1); 2];
            sample.rest = vec![11, 22, 777];
        });
    }
    let weights = || {
        let mut script = fastreport();
        script.args(["script", "-F", "weight", "-i"]).arg(folder.path().join("perf.data"));
        stdout(&mut script).split_whitespace().map(str::to_owned).collect::<Vec<_>>()
    };
    for shape in [Shape::Pipe, Shape::File] {
        r.write(folder.path(), shape);
        assert_eq!(weights(), ["777"; 3], "{shape:?}");
    }
    // A killed recorder leaves no list of groups.
    let path = folder.path().join("perf.data");
    let bytes = fs::read(&path).unwrap();
    let word = |at: usize| u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap()) as usize;
    fs::write(&path, &bytes[..word(40) + word(48)]).unwrap();
    assert_eq!(weights(), ["777"; 3]);
}

#[test]
fn a_cut_has_a_size_only_where_a_header_gives_one() {
    let folder = Folder::with_objects(&["/bin/app"]);
    let mut r = Recording::default();
    r.exec(1, "app").mmap(1, CODE, PAGE, "/bin/app");
    run_at(&mut r, 1, &[(CODE, 100)]);
    for (shape, file) in
        [(Shape::File, "perf.data"), (Shape::Pipe, "perf.data"), (Shape::Directory(1), "perf.data/data.0")]
    {
        let mut report = folder.run("report", &r, shape);
        fs::File::options().write(true).open(folder.path().join(file)).unwrap().set_len(3001).unwrap();
        let warnings = warnings(&mut report);
        let is_known = shape == Shape::File;
        assert_eq!(warnings.contains("bytes lost"), is_known, "{warnings}");
        assert_eq!(warnings.contains("cut short, by an amount that cannot be known"), !is_known, "{warnings}");
    }
}

#[test]
fn the_recorder_is_blamed_for_compressed_data_that_ends_with_a_full_record() {
    const FRAME_HEADER: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0, 0x58];
    let folder = Folder::with_objects(&["/bin/app"]);
    let mut r = Recording::default();
    r.exec(1, "app").mmap(1, CODE, PAGE, "/bin/app");
    run_at(&mut r, 1, &[(CODE, 3000)]);
    for (size, cause) in [(u16::MAX, "perf record -z did not write the end"), (50_001, "the file is cut short")] {
        let mut report = folder.run("report", &r, Shape::Directory(1));
        let file = folder.path().join("perf.data/data.0");
        let plain = fs::read(&file).unwrap();
        let stored_block = |bytes: &[u8]| [&(bytes.len() << 3).to_le_bytes()[..3], bytes].concat();
        let header = [&81u32.to_le_bytes()[..], &[0; 2], &size.to_le_bytes(), &FRAME_HEADER].concat();
        let record = [header, stored_block(&plain[..30_001]), stored_block(&plain[30_001..70_000])].concat();
        fs::write(&file, &record[..size.into()]).unwrap();
        let warnings = warnings(&mut report);
        assert!(warnings.contains(cause), "{warnings}");
    }
}
