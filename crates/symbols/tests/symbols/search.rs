//! Where symbols are found.

use std::fs;
use std::sync::Arc;

use fastreport_symbols::{BuildId, KernelReference, Options, Origin, Reason, Request, Store};
use fastreport_units::{ObjectAddr, RuntimeAddr};

use crate::elf_file::*;
use crate::support::*;

#[test]
fn a_missing_file_is_found_by_build_id() {
    let link = link_of(id(1));
    for place in [
        format!("cache/{link}/elf"),
        format!("cache/{link}"),
        format!("cache/{link}.debug"),
        format!("root/usr/lib/debug/{link}.debug"),
        format!("root/{link}"),
        "root/opt/app".into(),
        "root/app".into(),
    ] {
        let folder = Folder::new();
        let path = folder.write(&place, ElfFile::with("work", Some(id(1))).bytes());
        let object =
            load(Options { symfs: Some(folder.path("root")), ..folder.options() }, file("/opt/app", Some(id(1))));
        assert_eq!((name(&object, TEXT), object.source()), ("work".into(), Some(&*path)));
    }
}

#[test]
fn a_short_id_matches_its_padded_form() {
    let folder = Folder::new();
    let short = BuildId::new(&[7; 8]).unwrap();
    folder.write(&format!("cache/{}/elf", link_of(short)), ElfFile::with("work", Some(short)).bytes());
    let padded = BuildId::new(&[&[7; 8][..], &[0; 12]].concat());
    assert_eq!(name(&load(folder.options(), file("/no/such/app", padded)), TEXT), "work");
}

#[test]
fn symfs_hides_the_files_outside_it() {
    let folder = Folder::new();
    let outside = folder.write("app", ElfFile::with("work", None).bytes());
    fs::create_dir(folder.path("root")).unwrap();
    let options = Options { symfs: Some(folder.path("root")), ..folder.options() };
    assert_eq!(reason(&load(options.clone(), file(outside, None))), Reason::NoFile);
    assert_eq!(reason(&load(options, file("/../app", None))), Reason::NoFile);
}

#[test]
fn what_is_not_an_elf_file_is_unreadable_and_a_fifo_is_not_opened() {
    let folder = Folder::new();
    folder.run("mkfifo fifo");
    let cut = folder.write("cut", &ElfFile::with("work", None).bytes()[..0x1800]);
    for path in [folder.path("fifo"), folder.path(""), folder.write("line\nbreak", [b'x'; 100]), cut] {
        let object = load(folder.options(), file(&path, None));
        let missing = object.symbols().unwrap_err();
        assert_eq!(missing.reason, Reason::Unreadable);
        assert!(missing.detail.starts_with(&path.to_str().unwrap().replace('\n', "\\n")), "{missing}");
    }
}

#[test]
fn recordings_share_the_table_of_a_file() {
    let folder = Folder::new();
    let path = folder.write("app", ElfFile::with("work", Some(id(1))).bytes());
    let store = Store::new(folder.options());
    let from = |host: &str, id| {
        store.object(&Arc::new(Origin { hostname: Some(host.into()), ..Origin::default() }), file(&path, id))
    };
    let (one, other) = (from("one", None), from("other", Some(id(1))));
    assert!(Arc::ptr_eq(&one, &from("one", None)));
    assert_eq!(one.symbols().unwrap().get(0).name.as_ptr(), other.symbols().unwrap().get(0).name.as_ptr());
}

#[test]
fn a_debug_link_is_followed_and_checked() {
    if !have(&["cc", "objcopy", "ld.lld"]) {
        return;
    }
    for flags in ["-fuse-ld=lld", "-Wl,--build-id=none"] {
        let folder = Folder::new();
        split_program(&folder, flags);
        let hidden = offset_of(&folder.path("full"), "hidden");
        folder.run(
            "mkdir .debug; mv app.debug .debug/names; objcopy --add-gnu-debuglink=.debug/names app
             sed s/hidden/stale_/ app.c > old.c; cc -g old.c -o names",
        );
        let object = load(folder.options(), file(folder.path("app"), None));
        assert_eq!((name(&object, hidden), object.source()), ("hidden".into(), Some(&*folder.path(".debug/names"))));
        assert_eq!(object.source_frames(ObjectAddr(hidden))[0].line, 4);
        assert_eq!((*object.binary().unwrap()).as_ref(), fs::read(folder.path("app")).unwrap());
        assert_eq!((*object.debug_file().unwrap()).as_ref(), fs::read(folder.path(".debug/names")).unwrap());
    }
}

#[test]
fn a_debug_file_gives_names_without_its_binary() {
    if !have(&["cc", "objcopy", "ld.lld", "ld.mold"]) {
        return;
    }
    for flags in ["", "-no-pie", "-Wl,-z,noseparate-code", "-fuse-ld=lld", "-fuse-ld=mold"] {
        let folder = Folder::new();
        split_program(&folder, flags);
        let (id, hidden) = (id_of(&folder.path("full")), offset_of(&folder.path("full"), "hidden"));
        folder.write(&format!("cache/{}/debug", link_of(id)), fs::read(folder.path("app.debug")).unwrap());
        let object = load(folder.options(), file("/no/such/app", Some(id)));
        let table = object.symbols().unwrap();
        assert_eq!(
            (name(&object, hidden), table.get(table.find(ObjectAddr(hidden)).unwrap()).start.0),
            ("hidden".into(), hidden)
        );
        assert!(object.binary().is_none());
    }
}

#[test]
fn the_fullest_table_wins() {
    if !have(&["cc", "objcopy"]) {
        return;
    }
    let folder = Folder::new();
    split_program(&folder, "");
    let id = id_of(&folder.path("full"));
    folder.write(&format!("cache/{}.debug", link_of(id)), fs::read(folder.path("app.debug")).unwrap());
    folder.run("objcopy --strip-all --keep-symbol=main full app.debug; objcopy --strip-debug --discard-all full app");
    let object = load(folder.options(), file(folder.path("app"), Some(id)));
    assert_eq!(name(&object, offset_of(&folder.path("full"), "hidden")), "hidden");
}

#[test]
fn mini_debug_info_is_merged_with_the_exported_names() {
    if !have(&["cc", "objcopy", "xz"]) {
        return;
    }
    let folder = Folder::new();
    split_program(&folder, "");
    folder.run(
        "objcopy --strip-all --keep-symbol=hidden app.debug mini; rm app.debug; xz mini
         objcopy --add-section .gnu_debugdata=mini.xz app",
    );
    let object = load(folder.options(), file(folder.path("app"), None));
    for function in ["hidden", "exported"] {
        assert_eq!(name(&object, offset_of(&folder.path("full"), function)), function);
    }
}

#[test]
fn bundles_are_read_beside_the_recording_or_as_the_cache() {
    if !have(&["tar", "bzip2", "gzip", "xz", "pzstd"]) {
        return;
    }
    let folder = Folder::new();
    folder
        .write(&format!("in/opt/{}/app/{}/elf", "long".repeat(30), id(1)), ElfFile::with("work", Some(id(1))).bytes());
    folder.write(&format!("in/[kernel.kallsyms]/{}/kallsyms", id(2)), "1000 T _text\n1010 T schedule\n");
    let kernel = Request::Kernel {
        build_id: Some(id(2)),
        reference: Some(KernelReference { symbol: b"_text".to_vec(), address: RuntimeAddr(0x5000) }),
    };
    for suffix in ["tar", "tar.bz2", "tar.gz", "tar.xz", "tar.zst"] {
        // pzstd starts with a frame that is to be skipped.
        let compress = if suffix == "tar.zst" { "-I pzstd" } else { "-a" };
        folder.run(&format!("tar {compress} -cf {suffix}.data.{suffix} -C in ."));
        let beside = Origin { recording: Some(folder.path(&format!("{suffix}.data/"))), ..Origin::default() };
        let as_cache =
            Options { buildid_dirs: vec![folder.path(&format!("{suffix}.data.{suffix}"))], ..Options::default() };
        for (origin, options) in [(beside, folder.options()), (Origin::default(), as_cache)] {
            assert_eq!(name(&load_from(origin.clone(), options.clone(), file("/opt/app", Some(id(1)))), TEXT), "work");
            assert_eq!(name(&load_from(origin, options, kernel.clone()), 0x5010), "schedule");
        }
    }
}

#[test]
fn a_broken_bundle_gives_a_warning() {
    let folder = Folder::new();
    let store = Store::new(Options { buildid_dirs: vec![folder.write("bundle", [b'x'; 2000])], ..Options::default() });
    assert_eq!(reason(&store.object(&Arc::default(), file("/no/such/app", Some(id(1))))), Reason::NoFile);
    assert!(store.warnings()[0].detail.contains("bundle: cannot be read"));
}
