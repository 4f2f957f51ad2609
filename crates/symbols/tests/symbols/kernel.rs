//! The kernel, its modules and the vdso.

use std::fs;
use std::io::Write;

use fastreport_symbols::{BuildId, KernelReference, Options, Origin, Reason, Request, parse};
use fastreport_units::{ObjectAddr, RuntimeAddr};

use crate::elf_file::*;
use crate::support::*;

const BASE: u64 = 0xffff_ffff_8100_0000;
const MODULE: u64 = 0xffff_ffff_c000_0000;
const KALLSYMS: &str = "\
ffffffff81000000 T _text
ffffffff81000000 t startup
ffffffff81000100 T schedule
ffffffff81000140 r constant
ffffffff81000180 t $x
ffffffff81000200 W last
ffffffffc0000040 t second\t[a_b]
ffffffffc0000000 t first\t[a_b]
ffffffffc0010000 t other\t[c]
";

fn kernel(build_id: Option<BuildId>, text: u64) -> Request {
    Request::Kernel {
        build_id,
        reference: Some(KernelReference { symbol: b"_text".to_vec(), address: RuntimeAddr(text) }),
    }
}

fn module(path: &str, build_id: Option<BuildId>, start: u64) -> Request {
    let kernel = Box::new(kernel(Some(id(1)), BASE));
    Request::Module { name: b"[a_b]".to_vec(), path: path.into(), build_id, start: RuntimeAddr(start), kernel }
}

fn this_machine() -> Origin {
    let setting = |name| Some(fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap().trim().to_owned());
    Origin { hostname: setting("hostname"), os_release: setting("osrelease"), ..Origin::default() }
}

#[test]
fn kallsyms_follows_perfs_rules_however_it_was_saved() {
    for text in
        [KALLSYMS.into(), KALLSYMS.replace('\n', "\r\n"), KALLSYMS.replace('\t', "   "), format!("\u{feff}{KALLSYMS}")]
    {
        let table = parse::kallsyms(text.as_bytes(), None).unwrap();
        let names = [0, 0xff, 0x100, 0x1ff, 0x1fff, 0x2000].map(|offset| name_in(&table, BASE + offset));
        assert_eq!(names, ["startup", "startup", "schedule", "schedule", "last", "-"]);
        let table = parse::kallsyms(text.as_bytes(), Some(b"[a_b]")).unwrap();
        assert_eq!(
            [0, 0x40, 0x2000, 0x10000].map(|offset| name_in(&table, MODULE + offset)),
            ["first", "second", "-", "-"]
        );
    }
}

#[test]
fn a_list_from_another_boot_is_shifted_by_the_reference_symbol() {
    let folder = Folder::new();
    let options = Options { kallsyms: Some(folder.write("kallsyms", KALLSYMS)), ..folder.options() };
    for text in [BASE, BASE + 0x20_0000, BASE - 0x20_0000] {
        let object = load(options.clone(), kernel(None, text));
        let table = object.symbols().unwrap();
        let symbol = table.get(table.find(ObjectAddr(text + 0x101)).unwrap());
        assert_eq!((&*symbol.name, symbol.start.0, symbol.end.0), (&b"schedule"[..], text + 0x100, text + 0x200));
    }
}

#[test]
fn hidden_addresses_are_refused_with_a_remedy() {
    let folder = Folder::new();
    let list = folder.write("kallsyms", "0000000000000000 T _text\n0000000000000000 T schedule\n");
    let object = load(Options { kallsyms: Some(list), ..folder.options() }, kernel(None, BASE));
    assert!(object.symbols().unwrap_err().remedy.contains("kptr_restrict"));
}

#[test]
fn the_cached_list_serves_its_own_build_and_modules_that_have_not_moved() {
    let folder = Folder::new();
    folder.write(&format!("cache/[kernel.kallsyms]/{}/kallsyms", id(1)), KALLSYMS);
    let options = Options { symfs: Some(folder.path("root")), ..folder.options() };
    assert_eq!(name(&load(options.clone(), kernel(Some(id(1)), BASE)), BASE + 0x100), "schedule");
    assert_eq!(reason(&load(options.clone(), kernel(Some(id(2)), BASE))), Reason::NoFile);
    assert_eq!(name(&load(options.clone(), module("[a_b]", None, MODULE)), MODULE + 0x40), "second");
    assert_eq!(reason(&load(options, module("[a_b]", None, MODULE - 0x1000))), Reason::Mismatch);
}

#[test]
fn the_running_kernel_serves_only_its_own_recordings() {
    let folder = Folder::new();
    let list = fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    let line = list.lines().find(|line| line.ends_with(" _text") || line.ends_with(" _stext")).unwrap_or("0 T _text");
    let text = u64::from_str_radix(line.split(' ').next().unwrap(), 16).unwrap();
    let at = |address| Request::Kernel {
        build_id: None,
        reference: Some(KernelReference {
            symbol: line.rsplit(' ').next().unwrap().into(),
            address: RuntimeAddr(address),
        }),
    };
    let is_named = |origin, options, request| load_from(origin, options, request).symbols().is_ok();
    // Where the addresses are hidden from this user, the list must be refused.
    let is_visible = text != 0;

    assert_eq!(is_named(this_machine(), folder.options(), at(text + 0x20_0000)), is_visible);
    assert_eq!(is_named(Origin::default(), folder.options(), at(text)), is_visible);
    assert!(!is_named(Origin::default(), folder.options(), at(text + 0x20_0000)));
    assert!(!is_named(Origin { os_release: Some("2.6.0".into()), ..this_machine() }, folder.options(), at(text)));
    assert!(!is_named(Origin { kernel_build_id: Some(id(9)), ..Origin::default() }, folder.options(), at(1)));
    assert!(!is_named(this_machine(), Options { symfs: Some(folder.path("")), ..folder.options() }, at(text)));
}

#[test]
fn vmlinux_gives_shifted_names_and_code_if_its_id_matches() {
    let folder = Folder::new();
    let symbols = vec![("_text", 0, 0, LABEL), ("schedule", 0x10, 0x10, FUNCTION)];
    let image = ElfFile { address: BASE, kind: 2, symbols, ..ElfFile::with("", Some(id(1))) };
    let path = folder.write("root/usr/lib/debug/boot/vmlinux-1.2", image.bytes());
    let origin = Origin { os_release: Some("1.2".into()), ..Origin::default() };
    let text = BASE + 0x40_0000;
    let given = Options { vmlinux: Some(path), ..folder.options() };
    for options in [given.clone(), Options { symfs: Some(folder.path("root")), ..folder.options() }] {
        let object = load_from(origin.clone(), options, kernel(Some(id(1)), text));
        assert_eq!(
            (name(&object, text + 0x10), object.code(ObjectAddr(text + 0x10)).unwrap()[0]),
            ("schedule".into(), 0x10)
        );
    }
    assert_eq!(reason(&load(given, kernel(Some(id(2)), text))), Reason::Mismatch);
}

#[test]
fn kcore_dir_gives_names_and_code() {
    let folder = Folder::new();
    folder.write("perf.data/kcore_dir/kallsyms", KALLSYMS);
    folder.write("perf.data/kcore_dir/kcore", ElfFile { address: BASE, kind: 4, ..ElfFile::with("", None) }.bytes());
    let origin = Origin { recording: Some(folder.path("perf.data")), ..Origin::default() };
    let object = load_from(origin.clone(), folder.options(), kernel(Some(id(1)), BASE));
    assert_eq!((name(&object, BASE + 0x100), object.code(ObjectAddr(BASE + 9)).unwrap()[0]), ("schedule".into(), 9));
    assert_eq!(name(&load_from(origin, folder.options(), module("[a_b]", None, MODULE)), MODULE), "first");
}

#[test]
fn a_compressed_module_is_placed_at_its_recorded_address() {
    let symbols = vec![("probe", 0x20, 0x10, FUNCTION)];
    let image = ElfFile { address: 0, kind: 1, symbols, ..ElfFile::with("", Some(id(5))) }.bytes();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&image).unwrap();
    for (suffix, bytes) in [("gz", gzip.finish().unwrap()), ("zst", zstd::encode_all(&image[..], 1).unwrap())] {
        let folder = Folder::new();
        folder.write(&format!("root/lib/a-b.ko.{suffix}"), bytes);
        let options = Options { symfs: Some(folder.path("root")), ..folder.options() };
        assert_eq!(name(&load(options.clone(), module("/lib/a-b.ko", Some(id(5)), MODULE)), MODULE + 0x20), "probe");
        assert_eq!(reason(&load(options, module("/lib/a-b.ko", Some(id(6)), MODULE))), Reason::Mismatch);
    }
}

#[test]
fn our_own_vdso_serves_only_this_kernel() {
    let folder = Folder::new();
    let vdso = |origin, build_id| {
        load_from(origin, folder.options(), Request::Vdso { name: b"[vdso]".to_vec(), build_id, is_32_bit: false })
    };
    let own = vdso(this_machine(), None);
    let table = own.symbols().unwrap();
    assert!((0..table.len() as u32).any(|index| table.get(index).name.ends_with(b"clock_gettime")));
    assert!(own.code(ObjectAddr(0)).unwrap().starts_with(b"\x7fELF"));
    assert_eq!(reason(&vdso(Origin { os_release: Some("2.6.0".into()), ..this_machine() }, None)), Reason::NoFile);
    assert_eq!(reason(&vdso(this_machine(), Some(id(1)))), Reason::NoFile);
    folder.write(&format!("cache/{}/vdso", link_of(id(1))), ElfFile::with("cached", Some(id(1))).bytes());
    assert_eq!(name(&vdso(this_machine(), Some(id(1))), TEXT), "cached");
}
