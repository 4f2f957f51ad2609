//! Libraries without section headers, and libraries that are mapped from inside a zip archive.

use std::fs;

use fastreport_testkit::recording::{Recording, Shape};

use crate::binary::{Binary, Map, run_at, shell};
use crate::names::{symbols, warnings};
use crate::support::{Folder, counts, expect, fastreport, stdout};

const BASE: u64 = 0x7f00_0000_0000;
const LIBRARY_FLAGS: [&str; 7] =
    ["-g", "-O1", "-fno-inline", "-fomit-frame-pointer", "-shared", "-fPIC", "-Wl,--build-id"];
const SPINNER: &str = "static long inner(long n) { while (--n) __asm__ volatile(\"\"); return n; }\n\
                       long outer(long n) { volatile long kept[9] = {n}; return inner(kept[0]) + kept[1]; }\n";
const DWARF_STACKS: [&str; 4] = ["-e", "cpu-clock:u", "--call-graph", "dwarf,2048"];

/// Writes `app.apk` with a compressed file and then each library, stored and starting on a page. Prints where.
const MAKE_ARCHIVE: &str = r#"
import sys, zipfile
with zipfile.ZipFile("app.apk", "w") as archive:
    archive.writestr("classes.dex", "dex" * 999, zipfile.ZIP_DEFLATED)
    for name in sys.argv[1:]:
        entry = zipfile.ZipInfo("lib/" + name)
        start = archive.fp.tell() + 30 + len(entry.filename) + 4
        padding = -start % 4096
        entry.extra = b"\x35\xd9" + padding.to_bytes(2, "little") + bytes(padding)
        archive.writestr(entry, open(name, "rb").read())
        print(start + padding)
"#;

/// Moves libraries into `app.apk`, and gives their offsets there.
fn zip(folder: &Folder, names: &str) -> Option<Vec<u64>> {
    fs::write(folder.path().join("archive.py"), MAKE_ARCHIVE).unwrap();
    let offsets = shell(folder, &["python3"], &format!("python3 archive.py {names}; rm {names}"))?;
    Some(offsets.lines().map(|line| line.parse().unwrap()).collect())
}

fn report(folder: &Folder) -> std::process::Command {
    let mut command = fastreport();
    command.arg("report").arg(folder.path().join("perf.data"));
    command
}

fn record(folder: &Folder, maps: &[Map], samples: &[(u64, usize)]) {
    let mut recording = Recording { arch: std::env::consts::ARCH.into(), ..Recording::default() };
    recording.exec(1, "app");
    maps.iter().for_each(|map| map.add(&mut recording, 1));
    run_at(&mut recording, 1, samples);
    recording.write(folder.path(), Shape::File);
}

/// Checks that most stacks of `perf.data` hold these frames.
#[track_caller]
fn assert_stacks_hold(folder: &Folder, frames: &str) {
    let folded = stdout(report(folder).args(["--format", "folded"]));
    let weight = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    let holding: u64 = folded.lines().filter(|line| line.contains(frames)).map(weight).sum();
    assert!(holding * 2 > folded.lines().map(weight).sum(), "{folded}");
}

#[test]
fn a_library_without_section_headers_has_its_exported_names() {
    for hash_style in ["gnu", "sysv"] {
        let folder = Folder::new();
        let hash_flag = format!("-Wl,--hash-style={hash_style}");
        let Some(path) = folder.compile("gcc", "library", SPINNER, &[&LIBRARY_FLAGS[..], &[&hash_flag]].concat())
        else {
            return;
        };
        let library = Binary::load(path, BASE);
        record(&folder, &[library.map_by_build_id()], &[(library.at("outer") + 1, 3), (library.at("inner") + 1, 1)]);
        let Some(_) = shell(&folder, &["llvm-objcopy"], "llvm-objcopy --strip-sections library") else { return };

        assert_eq!(symbols(&mut report(&folder)), expect(&[("outer", 3), ("?", 1)]));
        assert!(warnings(&mut report(&folder)).contains("only exported functions have names"));
        let inner = format!("function@{:#x}", library.at("inner") - library.map().span.start + library.map().offset);
        assert_eq!(symbols(report(&folder).arg("--group-stripped")), expect(&[("outer", 3), (&inner, 1)]));
    }
}

#[test]
fn stacks_pass_through_a_library_without_section_headers() {
    let folder = Folder::new();
    let main = "long outer(long); int main(void) { return outer(200000000); }";
    let recorded = folder
        .compile("gcc", "libspin.so", &SPINNER.replace("static ", ""), &LIBRARY_FLAGS)
        .and_then(|_| folder.compile("gcc", "app", main, &["./libspin.so"]))
        .and_then(|_| shell(&folder, &["llvm-objcopy"], "llvm-objcopy --strip-sections libspin.so"))
        .and_then(|_| folder.record("perf.data", &DWARF_STACKS, &["./app"]));
    if recorded.is_some() {
        assert_stacks_hold(&folder, "main;outer;inner");
    }
}

#[test]
fn each_library_in_a_zip_has_its_own_names_and_lines() {
    let folder = Folder::new();
    let Some(first) = Binary::with_functions(&folder, "first.so", &["early"], BASE) else { return };
    let second = Binary::load(folder.compile("gcc", "second.so", SPINNER, &LIBRARY_FLAGS).unwrap(), BASE + (1 << 30));
    let Some(offsets) = zip(&folder, "first.so second.so") else { return };
    let archive = folder.path().join("app.apk");
    let samples = [(first.at("early"), 1), (second.at("inner"), 2), (second.at("outer"), 3)];
    let expected = expect(&[("early", 1), ("inner", 2), ("outer", 3)]);

    let in_archive =
        |library: &Binary, start: u64| Map { offset: start + library.map().offset, ..library.map().named(&archive) };
    record(&folder, &[in_archive(&first, offsets[0]), in_archive(&second, offsets[1])], &samples);
    assert_eq!(symbols(&mut report(&folder)), expected);
    let lines = counts(&mut report(&folder), "srcline");
    assert_eq!((lines["second.so.c:1"], lines["second.so.c:2"]), (2, 3));

    // simpleperf records the library's path in the archive, and offsets in the library.
    let by_path =
        |library: &Binary, name: &str| library.map_by_build_id().named(format!("{}!/lib/{name}", archive.display()));
    record(&folder, &[by_path(&first, "first.so"), by_path(&second, "second.so")], &samples);
    assert_eq!(symbols(&mut report(&folder)), expected);
    record(&folder, &[by_path(&first, "second.so")], &samples[..1]);
    assert_eq!(symbols(&mut report(&folder)), expect(&[("?", 1)]));
}

#[test]
fn stacks_pass_through_a_library_in_a_zip() {
    let folder = Folder::new();
    let Some(_) = Binary::with_functions(&folder, "first.so", &["early"], 0) else { return };
    let library = Binary::load(folder.compile("gcc", "second.so", SPINNER, &LIBRARY_FLAGS).unwrap(), 0);
    let Some(offsets) = zip(&folder, "first.so second.so") else { return };
    let main = format!(
        "#include <fcntl.h>\n#include <sys/mman.h>\nint main(void) {{
            char *base = mmap(0, {}, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(\"app.apk\", O_RDONLY), {});
            return ((long (*)(long))(base + {}))(200000000); }}",
        library.text().end,
        offsets[1],
        library.at("outer"),
    );
    folder.compile("gcc", "app", &main, &[]);
    if folder.record("perf.data", &DWARF_STACKS, &["./app"]).is_some() {
        assert_stacks_hold(&folder, "main;outer;inner");
    }
}
