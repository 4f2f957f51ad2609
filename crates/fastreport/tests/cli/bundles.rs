//! `fastreport archive`: a bundle or a store gives the same report where nothing else is left.

use std::fs;
use std::process::Command;

use fastreport_testkit::elf::{FUNCTION, write_object};
use fastreport_testkit::recording::{Recording, Shape};
use fastreport_testkit::records::{Body, marker};

use crate::binary::{Binary, Map, PAGE, run_at, shell};
use crate::names::symbols;
use crate::support::{Folder, expect, fastreport, perf, stderr, stdout};

const BASE: u64 = 0x7f00_0000_0000;
const KERNEL: u64 = 0xffff_ffff_8100_0000;

fn run(folder: &Folder, words: &str) -> Command {
    let mut command = fastreport();
    command.current_dir(folder.path()).args(words.split(' '));
    command
}

/// A folder with `perf.data`, and in `host` all that it needs: a library that has only a path, one with a build id and
/// split debug information, a perf map and the kernel's symbols.
fn recorded(shape: Shape) -> Option<Folder> {
    let folder = Folder::new();
    let host = folder.path().join("host");
    write_object(&host, "/plain.so", 2);
    let source = "static inline __attribute__((always_inline)) void inner(void) { __asm__(\"nop\"); }\nvoid outer(void) { inner(); }\n";
    let flags = ["-O1", "-g", "-gsplit-dwarf", "-fcf-protection=none", "-shared", "-fPIC", "-Wl,--build-id"];
    let library = Binary::load(folder.compile("gcc", "host/lib", source, &flags)?, BASE);
    shell(&folder, &["objcopy"], "cd host; objcopy --only-keep-debug lib lib.debug; objcopy --strip-all lib")?;
    fs::write(folder.path().join("perf-7.map"), format!("{:x} 10 compiled\n", 3 * BASE)).unwrap();
    fs::write(host.join("kallsyms"), "ffffffff82000000 T _text\nffffffff82000100 T schedule\n").unwrap();

    let mut r = Recording::default();
    let path = b"[kernel.kallsyms]_text".into();
    r.add((u32::MAX, 0), Body::Mmap { start: KERNEL, length: PAGE, offset: KERNEL, path });
    library.map_by_build_id().add(r.exec(7, "app"), 7);
    r.mmap(7, 2 * BASE, PAGE, host.join("plain.so").to_str().unwrap());
    r.mmap(7, 4 * BASE, PAGE, host.join("absent.so").to_str().unwrap());
    Map::code(3 * BASE..3 * BASE + PAGE, "//anon").add(&mut r, 7);
    let samples = [library.at("outer"), 2 * BASE + FUNCTION, 3 * BASE, KERNEL + 0x100, 4 * BASE];
    for address in samples {
        let context = if address >= KERNEL { marker::KERNEL } else { marker::USER };
        r.sample_with((7, 7), address, |sample| sample.callchain = vec![context, address]);
    }
    r.write(folder.path(), shape);
    Some(folder)
}

/// Leaves a machine that has none of those files, and other programs at two of their paths.
fn leave_host(folder: &Folder) {
    fs::remove_dir_all(folder.path().join("host")).unwrap();
    fs::remove_file(folder.path().join("perf-7.map")).unwrap();
    write_object(folder.path(), "/host/absent.so", 2);
    fs::copy(folder.path().join("host/absent.so"), folder.path().join("host/plain.so")).unwrap();
}

#[test]
fn a_bundle_gives_the_same_names_and_lines_where_nothing_else_is_left() {
    let cases = [
        (Shape::File, "", "perf.data"),
        (Shape::File, " -o b.tgz", "perf.data --buildid-dir b.tgz"),
        (Shape::File, " --store store", "perf.data --buildid-dir store"),
        (Shape::File, " --all", "perf.data.all.tar.bz2"),
        (Shape::Pipe, " --all -o b.tar", "b.tar"),
        (Shape::Directory(2), " --all -o b.tar.zst", "b.tar.zst"),
    ];
    for (shape, flags, input) in cases {
        let Some(folder) = recorded(shape) else { return };
        let before = stdout(&mut run(&folder, "script -F +srcline --kallsyms host/kallsyms -i perf.data"));
        for name in ["inner", "outer", "lib.c:1", "plain_1", "compiled", "schedule", "[unknown]"] {
            assert!(before.contains(name), "{name}: {before}");
        }
        stdout(&mut run(&folder, &format!("archive perf.data --kallsyms host/kallsyms{flags}")));
        leave_host(&folder);
        assert_eq!(stdout(&mut run(&folder, &format!("script -F +srcline -i {input}"))), before, "{flags}");
    }
}

#[test]
fn a_bundle_can_be_made_from_a_bundle() {
    let Some(folder) = recorded(Shape::File) else { return };
    stdout(&mut run(&folder, "archive perf.data --kallsyms host/kallsyms --all -o first.tar"));
    leave_host(&folder);
    stdout(&mut run(&folder, "archive first.tar --all -o second.tar"));
    let expected = expect(&[("outer", 1), ("plain_1", 1), ("compiled", 1), ("schedule", 1), ("?", 1)]);
    assert_eq!(symbols(&mut run(&folder, "second.tar --no-inline")), expected);
}

#[test]
fn recordings_share_a_store_and_keep_their_own_jit_files() {
    let folder = Folder::with_objects(&["/app"]);
    for (name, time) in [("monday", 1 << 30), ("tuesday", 1 << 31)] {
        let mut r = Recording::default();
        r.at(time).exec(7, "app").mmap(7, BASE, PAGE, folder.path().join("app").to_str().unwrap());
        Map::code(2 * BASE..2 * BASE + PAGE, "//anon").add(&mut r, 7);
        run_at(&mut r, 7, &[(BASE, 1), (2 * BASE, 2)]);
        fs::rename(r.write(folder.path(), Shape::File), folder.path().join(name)).unwrap();
        fs::write(folder.path().join("perf-7.map"), format!("{:x} 10 on_{name}\n", 2 * BASE)).unwrap();
        stdout(&mut run(&folder, &format!("archive {name} --store store")));
    }
    fs::remove_file(folder.path().join("app")).unwrap();
    for name in ["monday", "tuesday"] {
        let expected = expect(&[("app_0", 1), (&format!("on_{name}"), 2)]);
        assert_eq!(symbols(&mut run(&folder, &format!("{name} --buildid-dir store"))), expected);
    }
    assert_eq!(fs::read_dir(folder.path().join("store/.fastreport/files")).unwrap().count(), 3);
}

#[test]
fn perf_reads_a_bundle_and_a_store() {
    let folder = Folder::new();
    let source = "void spin(void) { for (volatile long i = 0; i < 100000000; i++); }\nint main(void) { spin(); }\n";
    let Some(program) = folder.compile("gcc", "app", source, &["-Wl,--build-id"]) else { return };
    let Some(_) = folder.record("perf.data", &["-e", "cpu-clock:u"], &["./app"]) else { return };
    stdout(&mut run(&folder, "archive perf.data"));
    stdout(&mut run(&folder, "archive perf.data --store store"));
    fs::remove_file(program).unwrap();
    let Some(_) = shell(&folder, &["tar", "bzip2"], "mkdir unpacked; tar xf perf.data.tar.bz2 -C unpacked") else {
        return;
    };
    for (cache, has_names) in [("unpacked", true), ("store", true), ("none", false)] {
        let mut perf = perf().unwrap();
        perf.current_dir(folder.path()).arg("--buildid-dir").arg(folder.path().join(cache));
        let report = stdout(perf.args(["report", "--stdio", "-i", "perf.data"]));
        assert_eq!(report.contains("spin"), has_names, "{cache}: {report}");
    }
}

#[test]
fn what_cannot_be_archived_is_refused_with_the_remedy() {
    let folder = Folder::new();
    Recording::default().exec(7, "app").sample((7, 7), BASE).write(folder.path(), Shape::File);
    stdout(&mut run(&folder, "perf.data -o saved.parquet"));
    for (words, status, message) in [
        ("archive perf.data perf.data", 2, "name the bundle with -o"),
        ("archive perf.data perf.data --all -o b.tar", 2, "--all takes one recording"),
        ("archive perf.data -o b.zip", 2, "ends in .tar.bz2"),
        ("archive saved.parquet", 1, "has its names already"),
    ] {
        let output = run(&folder, words).output().unwrap();
        assert!(
            output.status.code() == Some(status) && stderr(&output).contains(message),
            "{words}: {}",
            stderr(&output)
        );
    }
}
