//! Finding the file that ran, and refusing any other.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use fastreport_testkit::elf::{FUNCTION, TEXT, X86_64, shared_object, write_object};
use fastreport_testkit::recording::{Compression, Recording, Shape};
use fastreport_testkit::records::{Body, Event};
use fastreport_testkit::skip;

use crate::binary::{Binary, Map, PAGE, run_at, shell};
use crate::support::{Folder, counts, expect, fastreport, stderr, stdout};

const BASE: u64 = 0x7f00_0000_0000;
const HUGE: u64 = 2 << 20;

/// The samples of each symbol. Those that have none are counted together, as `?`.
#[track_caller]
pub fn symbols(command: &mut Command) -> BTreeMap<String, u64> {
    let mut symbols = BTreeMap::new();
    for (row, count) in counts(command, "sym") {
        let is_address = row[4..].starts_with("0x") || row[4..].starts_with("0000");
        *symbols.entry(if is_address { "?".into() } else { row[4..].into() }).or_default() += count;
    }
    symbols
}

pub fn warnings(command: &mut Command) -> String {
    stderr(&command.output().unwrap())
}

fn kernel_setting(name: &str) -> String {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap().trim_end().into()
}

/// A recording of this host, in which process 1 has started.
fn made_here() -> Recording {
    let mut recording = Recording { hostname: kernel_setting("hostname"), ..Recording::default() };
    recording.arch = std::env::consts::ARCH.into();
    recording.exec(1, "app");
    recording
}

/// A report on `perf.data` in the folder, which reads this machine's files.
fn report(folder: &Folder) -> Command {
    let mut command = fastreport();
    command.arg("report").arg(folder.path().join("perf.data"));
    command
}

/// Writes a recording with three samples at one address.
fn record(folder: &Folder, map: &Map, address: u64) {
    let mut r = made_here();
    map.add(&mut r, 1);
    run_at(&mut r, 1, &[(address, 3)]);
    r.write(folder.path(), Shape::Directory(2));
}

#[test]
fn one_path_can_be_several_files() {
    let folder = Folder::new();
    let Some(host) = Binary::with_functions(&folder, "app", &["idle", "outside"], BASE) else { return };
    let guest = Binary::with_functions(&folder, "image", &["inside"], BASE).unwrap();
    assert_eq!(host.at("idle"), guest.at("inside"));
    let write = |map: fn(&Binary) -> Map| {
        let mut r = made_here();
        map(&host).add(&mut r, 1);
        map(&guest).named(&host.path).add(r.exec(2, "app"), 2);
        run_at(&mut r, 1, &[(host.at("outside"), 1)]);
        run_at(&mut r, 2, &[(guest.at("inside"), 3)]);
        r.write(folder.path(), Shape::File);
    };
    for map in [Binary::map_by_inode, Binary::map_by_build_id] {
        write(map);
        assert_eq!(symbols(&mut report(&folder)), expect(&[("outside", 1), ("?", 3)]));
    }
    let id = guest.build_id();
    let (head, tail) = id.split_at(2);
    shell(&folder, &[], &format!("mkdir -p ids/.build-id/{head}; mv image ids/.build-id/{head}/{tail}"));
    let found = symbols(report(&folder).arg("--buildid-dir").arg(folder.path().join("ids")));
    assert_eq!(found, expect(&[("outside", 1), ("inside", 3)]));
}

#[test]
fn a_rebuilt_file_gives_no_names_unless_inodes_are_ignored() {
    let folder = Folder::new();
    let Some(app) = Binary::with_functions(&folder, "app", &["old"], BASE) else { return };
    let library = Binary::with_functions(&folder, "library", &["kept"], BASE + HUGE).unwrap();
    Binary::with_functions(&folder, "next", &["new"], BASE);
    let mut r = Recording { compression: Compression::Unpadded, ..made_here() };
    [&app, &library].iter().for_each(|binary| binary.map_by_inode().add(&mut r, 1));
    run_at(&mut r, 1, &[(app.at("old"), 3), (library.at("kept"), 1)]);
    r.write(folder.path(), Shape::Directory(2));
    assert_eq!(symbols(&mut report(&folder)), expect(&[("old", 3), ("kept", 1)]));

    fs::rename(folder.path().join("next"), &app.path).unwrap();
    assert_eq!(symbols(&mut report(&folder)), expect(&[("?", 3), ("kept", 1)]));
    let said = warnings(&mut report(&folder));
    assert!(said.contains("75.0% of samples, in app, have no name") && said.contains("--ignore-inodes"), "{said}");
    assert_eq!(symbols(report(&folder).arg("--ignore-inodes")), expect(&[("new", 3), ("kept", 1)]));
}

#[test]
fn a_deleted_file_is_named_by_a_successor_of_the_same_build_only() {
    let folder = Folder::new();
    let Some(app) = Binary::with_functions(&folder, "app", &["work"], BASE) else { return };
    record(&folder, &app.map_by_build_id().named(folder.path().join("app (deleted)")), app.at("work"));
    assert_eq!(symbols(&mut report(&folder)), expect(&[("work", 3)]));
    Binary::with_functions(&folder, "app", &["other"], BASE);
    assert_eq!(symbols(&mut report(&folder)), expect(&[("?", 3)]));
}

/// Compiles `app`, whose function `hidden` is not exported, and records it there.
fn record_hidden(folder: &Folder, flags: &[&str]) -> Option<Binary> {
    let source = "const char table[50003] = {1};\nvoid shown(void) {}\nstatic void hidden(void) { shown(); }\n\
                  int main(void) { hidden(); }\n";
    let flags = [&["-g", "-pie", "-fPIE", "-rdynamic", "-Wl,--build-id=sha1"], flags].concat();
    let (app, mut r) = (Binary::load(folder.compile("gcc", "app", source, &flags)?, BASE), made_here());
    app.map_by_build_id().add(&mut r, 1);
    run_at(&mut r, 1, &[(app.at("hidden"), 2), (app.at("hidden") + 4, 1), (app.at("shown"), 1)]);
    r.write(folder.path(), Shape::File);
    Some(app)
}

#[test]
fn a_debug_link_serves_each_linkers_layout() {
    for (linker, program) in [("bfd", "ld.bfd"), ("lld", "ld.lld"), ("mold", "mold")] {
        let folder = Folder::new();
        let built = shell(&folder, &[program, "objcopy"], "");
        let Some(_) = built.and_then(|_| record_hidden(&folder, &[&format!("-fuse-ld={linker}")])) else { continue };
        shell(&folder, &[], "objcopy --only-keep-debug app names; objcopy -S --add-gnu-debuglink=names app");
        assert_eq!(symbols(&mut report(&folder)), expect(&[("hidden", 3), ("shown", 1)]), "{linker}");
        assert_eq!(counts(&mut report(&folder), "srcline"), expect(&[("app.c:3", 3), ("app.c:2", 1)]), "{linker}");
    }
}

#[test]
fn minidebuginfo_adds_to_the_exported_names() {
    let folder = Folder::new();
    let script = "objcopy --only-keep-debug app mini; objcopy -S -K hidden mini; xz mini
                  objcopy -S --add-section .gnu_debugdata=mini.xz app; rm mini.xz";
    if record_hidden(&folder, &[]).and_then(|_| shell(&folder, &["objcopy", "xz"], script)).is_some() {
        assert_eq!(symbols(&mut report(&folder)), expect(&[("hidden", 3), ("shown", 1)]));
    }
}

#[test]
fn stripped_code_is_grouped_by_function_on_request() {
    let folder = Folder::new();
    let Some(app) = record_hidden(&folder, &[]) else { return };
    let Some(_) = shell(&folder, &["strip"], "strip app") else { return };
    assert_eq!(counts(&mut report(&folder), "sym").len(), 3);
    assert!(warnings(&mut report(&folder)).contains("is stripped"));
    let function = format!("function@{:#x}", app.at("hidden") - app.map().span.start + app.map().offset);
    assert_eq!(symbols(report(&folder).arg("--group-stripped")), expect(&[(&function, 3), ("shown", 1)]));
}

#[test]
fn tiny_stripped_functions_that_lie_side_by_side_stay_apart_in_stacks() {
    let folder = Folder::new();
    let names = Vec::from_iter((100..200).map(|number| format!("tiny{number}")));
    let source: String = names.iter().map(|name| format!("static void {name}(void) {{}}\n")).collect();
    let Some(path) = folder.compile("gcc", "lib", &source, &["-shared", "-fPIC", "-Wl,--build-id"]) else { return };
    let library = Binary::load(path, BASE);
    let map = library.map_by_build_id();
    let starts = Vec::from_iter(names.iter().map(|name| library.at(name)));
    let mut recording = made_here();
    map.add(&mut recording, 1);
    for step in 0..2 {
        starts.iter().zip(1..).for_each(|(start, count)| run_at(&mut recording, 1, &[(start + step, count)]));
    }
    recording.write(folder.path(), Shape::File);
    let Some(_) = shell(&folder, &["strip"], "strip lib") else { return };
    let frames = starts.iter().map(|start| format!("lib+{:#x}", start - map.span.start + map.offset));
    let expected = BTreeMap::from_iter(frames.zip((1..).map(|count| 2 * count * Event::PERIOD)));
    for threads in ["-j1", "-j4"] {
        let folded = stdout(report(&folder).args(["--format", "folded", "--chunk-bytes", "4096", threads]));
        let lines = folded.lines().map(|line| line.rsplit_once(';').unwrap().1.split_once(' ').unwrap());
        let found = lines.map(|(frame, period)| (frame.to_owned(), period.parse::<u64>().unwrap()));
        assert_eq!(BTreeMap::from_iter(found), expected, "{threads}");
    }
}

#[test]
#[cfg(feature = "debuginfod")]
fn debuginfod_is_asked_only_on_request_and_only_once() {
    use std::io::{BufRead, BufReader, Write};
    let folder = Folder::new();
    let Some(app) = record_hidden(&folder, &[]) else { return };
    let (resource, body) = (format!("/buildid/{}/debuginfo", app.build_id()), fs::read(&app.path).unwrap());
    let Some(_) = shell(&folder, &["strip"], "strip app") else { return };

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (sender, asked)) = (format!("http://{}", listener.local_addr().unwrap()), std::sync::mpsc::channel());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            sender.send(head[0].split(' ').nth(1).unwrap().to_owned()).unwrap();
            write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    let run = |flags: &[&str]| {
        let mut command = report(&folder);
        command.envs([("DEBUGINFOD_URLS", &url[..]), ("NO_PROXY", "127.0.0.1"), ("no_proxy", "127.0.0.1")]);
        let rows = symbols(command.env("DEBUGINFOD_CACHE_PATH", folder.path().join("downloads")).args(flags));
        (rows, asked.try_iter().collect::<Vec<_>>())
    };
    let named = expect(&[("hidden", 3), ("shown", 1)]);
    assert_eq!(run(&[]), (expect(&[("?", 3), ("shown", 1)]), vec![]));
    assert_eq!(run(&["--debuginfod"]), (named.clone(), vec![resource]));
    assert_eq!(run(&[&format!("--debuginfod={url}")]), (named, vec![]));
}

#[test]
fn perfs_cache_and_its_archive_outlive_the_program() {
    let folder = Folder::new();
    let source = "volatile long sink; int main(void) { while (++sink < 50000000); }";
    let built = folder.compile("gcc", "app", source, &["-Wl,--build-id"]);
    let can_record = built.and_then(|_| folder.record("perf.data", &["-e", "cpu-clock:u"], &["./app"]));
    // `perf archive` is a script that runs the system's perf, so that one must make the recording.
    let script = "perf record -q -o perf.data -e cpu-clock:u ./app; rm app";
    let Some(_) = can_record.and_then(|_| shell(&folder, &["perf"], script)) else { return };
    let names_main = |command: &mut Command| symbols(command).contains_key("main");
    assert!(!names_main(&mut report(&folder)));
    assert!(names_main(report(&folder).env("HOME", folder.path())));
    assert!(names_main(report(&folder).arg("--buildid-dir").arg(folder.path().join(".debug"))));

    let Some(_) = shell(&folder, &["tar", "bzip2"], "unset PERF; perf archive; rm -r .debug") else { return };
    assert!(names_main(&mut report(&folder)));
    shell(&folder, &[], "mv perf.data.tar.bz2 elsewhere");
    assert!(!names_main(&mut report(&folder)));
    assert!(names_main(report(&folder).arg("--buildid-dir").arg(folder.path().join("elsewhere"))));
}

#[test]
fn rust_names_are_demangled_and_instances_kept_apart() {
    let folder = Folder::new();
    let source = "#[inline(never)] fn width<T>() -> usize { size_of::<T>() }
                  fn main() { std::process::exit((width::<[u8; 3]>() + width::<(u16, i64)>()) as i32) }";
    let Some(path) = folder.compile("rustc", "app", source, &["-Csymbol-mangling-version=v0"]) else { return };
    let (app, mut r) = (Binary::load(path, BASE), made_here());
    app.map().add(&mut r, 1);
    run_at(&mut r, 1, &[(app.at("5widthAh"), 2), (app.at("5widthTtx"), 1)]);
    r.write(folder.path(), Shape::File);
    let names = symbols(&mut report(&folder)).into_iter().map(|(name, count)| (name.replace("usize", ""), count));
    assert_eq!(expect(&[("app::width::<[u8; 3]>", 2), ("app::width::<(u16, i64)>", 1)]), names.collect());
}

#[test]
fn libraries_take_turns_at_one_address() {
    let folder = Folder::with_objects(&["/lib/one.so", "/lib/two.so"]);
    let mut r = Recording::default();
    r.exec(1, "app").on(1).mmap(1, BASE, PAGE, "/lib/one.so").fork((2, 2), (1, 1)).on(0).sample((1, 1), BASE);
    r.mmap(1, BASE, PAGE, "/lib/two.so").on(1).sample((2, 2), BASE).fork((1, 3), (1, 1)).exit((1, 1));
    r.sample((1, 3), BASE);
    assert_eq!(symbols(&mut folder.run("report", &r, Shape::Directory(2))), expect(&[("one_0", 2), ("two_0", 1)]));
}

fn kernel_recording(mut recording: Recording, text: u64, address: u64) -> Recording {
    let path = b"[kernel.kallsyms]_text".to_vec();
    recording.add((u32::MAX, 0), Body::Mmap { start: text, length: 64 << 20, offset: text, path });
    run_at(&mut recording, 1, &[(address, 3)]);
    recording
}

#[test]
fn the_running_kernel_names_only_its_own_recordings() {
    let list = fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    let address = |name: &str| {
        let line = list.lines().find(|line| line.split(' ').nth(2) == Some(name))?;
        u64::from_str_radix(line.split(' ').next()?, 16).ok().filter(|&address| address != 0)
    };
    let Some((text, schedule)) = address("_text").or(address("_stext")).zip(address("schedule")) else {
        return skip("/proc/kallsyms hides its addresses");
    };
    let folder = Folder::new();
    let under = |release: &str| {
        let mut r = kernel_recording(made_here(), text, schedule);
        r.features.push((4, [&128u32.to_le_bytes(), format!("{release:\0<128}").as_bytes()].concat()));
        r.write(folder.path(), Shape::File);
        symbols(&mut report(&folder))
    };
    assert_eq!(under(&kernel_setting("osrelease")), expect(&[("schedule", 3)]));
    assert_eq!(under("4.19.0-other"), expect(&[("?", 3)]));
    let said = warnings(&mut report(&folder));
    assert!(said.contains("another kernel") && said.contains("--kallsyms"), "{said}");
}

#[test]
fn a_kcore_dir_names_its_kernel() {
    const KERNEL: u64 = 0xffff_ffff_9000_0000;
    let folder = Folder::new();
    let saved =
        kernel_recording(Recording::default(), KERNEL, KERNEL + 0x140).write(folder.path(), Shape::Directory(1));
    assert_eq!(symbols(&mut report(&folder)), expect(&[("?", 3)]));
    fs::create_dir(saved.join("kcore_dir")).unwrap();
    let list = "ffffffff90000000 T _text\nffffffff90000100 t saved_function\nffffffff90000200 T _etext\n";
    fs::write(saved.join("kcore_dir/kallsyms"), list).unwrap();
    assert_eq!(symbols(&mut report(&folder)), expect(&[("saved_function", 3)]));
}

/// `/lib/big.so` has 6 MiB of text. Its function `early` fills the second page, and `wide` the middle 4 MiB.
fn folder_with_big_library() -> Folder {
    let folder = Folder::with_objects(&["/bin/app"]);
    write_object(folder.path(), "/lib/small.so", 4);
    let functions = [("early".into(), PAGE, PAGE), ("wide".into(), HUGE / 2, 2 * HUGE)];
    fs::write(folder.path().join("lib/big.so"), shared_object(X86_64, &vec![0; 3 * HUGE as usize], &functions))
        .unwrap();
    folder
}

/// The name of the code at the start of `copy`, which is mapped after the program and `library`.
fn name_in(folder: &Folder, library: (&str, u64), copy: Map) -> String {
    let mut r = Recording::default();
    r.exec(1, "app").mmap(1, HUGE, 16 * FUNCTION, "/bin/app").mmap(1, BASE, library.1, library.0);
    copy.add(&mut r, 1);
    symbols(&mut folder.run("report", r.sample((1, 1), copy.span.start), Shape::File)).pop_first().unwrap().0
}

fn anonymous(start: u64, length: u64) -> Map {
    Map::code(start..start + length, "//anon")
}

const BIG: (&str, u64) = ("/lib/big.so", 3 * HUGE);

#[test]
fn moved_text_keeps_its_names() {
    let (folder, huge) = (folder_with_big_library(), anonymous(BASE + HUGE, HUGE));
    assert_eq!(name_in(&folder, BIG, anonymous(HUGE + PAGE, PAGE).writable()), "app_4");
    assert_eq!(name_in(&folder, BIG, anonymous(BASE + PAGE, PAGE)), "early");
    for (path, flags) in [("//anon", 2), ("/anon_hugepage (deleted)", 0x40002), ("/mnt/huge/tmp.1 (deleted)", 0x40001)]
    {
        assert_eq!(name_in(&folder, BIG, Map { flags, ..huge.clone() }.named(path)), "wide", "{path}");
    }
    assert_eq!(name_in(&folder, BIG, huge.named("/memfd:text (deleted)")), "wide");
    let info = stdout(fastreport().arg("info").arg(folder.path().join("perf.data")).arg("--symfs").arg(folder.path()));
    assert!(info.contains("text moved to anonymous memory"), "{info}");
}

#[test]
fn text_that_moved_before_the_recording_is_known_by_what_is_left_of_it() {
    let folder = folder_with_big_library();
    let piece =
        |index: u64, path| Map { offset: TEXT + index * HUGE, ..anonymous(BASE + index * HUGE, HUGE).named(path) };
    let (head, copy, tail) = (piece(0, BIG.0), piece(1, "//anon"), piece(2, BIG.0));
    let other = Map { offset: TEXT, ..tail.clone() };
    for (maps, name) in [
        (&[&head, &copy, &tail][..], "wide"),
        (&[&copy, &tail], "wide"),
        (&[&head, &copy], "wide"),
        (&[&copy, &other], "?"),
    ] {
        for has_others_between in [false, true] {
            let mut r = Recording::default();
            r.at(0).rename((1, 1), "app").mmap(1, HUGE, PAGE, "/bin/app");
            for map in maps {
                map.add(r.at(0), 1);
                if has_others_between {
                    r.at(100).rename((2, 2), "other");
                }
            }
            r.at(5000).sample((1, 1), BASE + HUGE);
            assert_eq!(symbols(&mut folder.run("report", &r, Shape::File)), expect(&[(name, 1)]), "{maps:x?}");
        }
    }
    let mut r = Recording::default();
    r.at(0).rename((1, 1), "app").mmap(1, HUGE, PAGE, "/bin/app").mmap(1, BASE, PAGE, BIG.0);
    anonymous(BASE + PAGE, PAGE).add(&mut r, 1);
    r.at(5000).sample((1, 1), BASE + PAGE);
    assert_eq!(symbols(&mut folder.run("report", &r, Shape::File)), expect(&[("early", 1)]));
}

#[test]
fn generated_code_takes_no_names_from_a_library_that_was_there() {
    let folder = folder_with_big_library();
    assert_eq!(name_in(&folder, ("/lib/small.so", PAGE), anonymous(BASE, PAGE)), "?");
    for code in
        [anonymous(BASE + PAGE, PAGE).writable(), anonymous(BASE + HUGE, PAGE), anonymous(BASE + HUGE, 8 * HUGE)]
    {
        assert_eq!(name_in(&folder, BIG, code.clone()), "?", "{code:x?}");
    }
    fs::write(folder.path().join("perf-1.map"), format!("{BASE:x} 10 generated\n")).unwrap();
    assert_eq!(name_in(&folder, BIG, anonymous(BASE, HUGE)), "generated");
    assert_eq!(name_in(&folder, BIG, anonymous(BASE + PAGE, PAGE)), "?");
    assert_eq!(name_in(&folder, BIG, anonymous(BASE + HUGE, HUGE).writable()), "?");
}
