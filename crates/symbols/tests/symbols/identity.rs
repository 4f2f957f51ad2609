//! A file that is not the recorded one gives no names, and the recorded one is never refused.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use fastreport_symbols::{BuildId, Device, FileRequest, Inode, Options, Origin, Reason, Request};
use fastreport_units::ObjectAddr;

use crate::elf_file::*;
use crate::support::*;

fn inode_of(path: &Path) -> Inode {
    let status = fs::metadata(path).unwrap();
    let device = Device { major: libc::major(status.dev()), minor: libc::minor(status.dev()) };
    Inode { device, number: status.ino(), generation: 0 }
}

fn mapped(path: &Path, build_id: Option<BuildId>, build_id_is_by_path: bool, inode: Inode) -> Request {
    let path = path.to_str().unwrap().into();
    Request::File(FileRequest { path, build_id, build_id_is_by_path, inode: Some(inode), mappings: Vec::new() })
}

/// Puts another file in the place of `app`, keeps the old one as `old`, and returns its inode.
fn replace(folder: &Folder, old: &ElfFile, new: &ElfFile) -> Inode {
    let inode = inode_of(&folder.write("app", old.bytes()));
    fs::rename(folder.path("app"), folder.path("old")).unwrap();
    folder.write("app", new.bytes());
    inode
}

#[test]
fn another_build_is_refused_and_the_cached_one_used() {
    let folder = Folder::new();
    let path = folder.write("app", ElfFile::with("new", Some(id(2))).bytes());
    let refused = load(folder.options(), file(&path, Some(id(1))));
    let missing = refused.symbols().unwrap_err();
    assert_eq!(missing.reason, Reason::Mismatch);
    assert!(missing.detail.contains(&id(1).to_string()) && missing.remedy.contains("--symfs"), "{missing}");
    assert!(refused.binary().is_none() && refused.code(ObjectAddr(TEXT)).is_none());

    let cached = format!("cache/{}/elf", link_of(id(1)));
    folder.write(&cached, ElfFile::with("misfiled", Some(id(3))).bytes());
    assert_eq!(reason(&load(folder.options(), file(&path, Some(id(1))))), Reason::Mismatch);
    folder.write(&cached, ElfFile::with("old", Some(id(1))).bytes());
    assert_eq!(name(&load(folder.options(), file(&path, Some(id(1)))), TEXT), "old");
}

#[test]
fn without_an_id_the_inode_decides_on_this_host_and_device_only() {
    let folder = Folder::new();
    let old = replace(&folder, &ElfFile::with("old", None), &ElfFile::with("new", None));
    let path = folder.path("app");
    let request = |inode| mapped(&path, None, false, inode);
    assert_eq!(name(&load(folder.options(), request(inode_of(&path))), TEXT), "new");
    assert_eq!(reason(&load(folder.options(), request(old))), Reason::Mismatch);

    assert_eq!(name(&load(Options { ignore_inodes: true, ..folder.options() }, request(old)), TEXT), "new");
    assert_eq!(
        name(&load(folder.options(), request(Inode { device: Device { major: 4000, minor: 0 }, ..old })), TEXT),
        "new"
    );
    let elsewhere = Origin { hostname: Some("another host".into()), ..Origin::default() };
    assert_eq!(name(&load_from(elsewhere, folder.options(), request(old)), TEXT), "new");
}

#[test]
fn a_replaced_file_is_found_in_the_cache_by_its_inode() {
    let folder = Folder::new();
    let old = replace(&folder, &ElfFile::with("old", Some(id(1))), &ElfFile::with("new", Some(id(2))));
    let entry = folder.path(&format!("cache{}/{}", folder.path("app").display(), id(1)));
    fs::create_dir_all(&entry).unwrap();
    fs::rename(folder.path("old"), entry.join("elf")).unwrap();
    assert_eq!(name(&load(folder.options(), mapped(&folder.path("app"), None, false, old)), TEXT), "old");
}

#[test]
fn a_file_rewritten_in_place_is_refused() {
    let folder = Folder::new();
    let path = folder.write("app", ElfFile::with("new", None).bytes());
    let request = mapped(&path, None, false, inode_of(&path));
    let until = |time| Origin { recorded_until: Some(time), ..Origin::default() };
    let recorded = SystemTime::now();
    std::thread::sleep(Duration::from_millis(20));
    // A new link, such as the build-id cache makes, does not change the contents.
    fs::hard_link(&path, folder.path("link")).unwrap();
    assert_eq!(name(&load_from(until(recorded), folder.options(), request.clone()), TEXT), "new");
    File::open(&path).unwrap().set_modified(SystemTime::now()).unwrap();
    assert_eq!(reason(&load_from(until(recorded), folder.options(), request)), Reason::Mismatch);
}

#[test]
fn a_reinstalled_build_is_named_unless_the_id_may_be_another_files() {
    let folder = Folder::new();
    let build = ElfFile::with("work", Some(id(1)));
    let old = replace(&folder, &build, &build);
    let path = folder.path("app");
    assert_eq!(name(&load(folder.options(), mapped(&path, Some(id(1)), false, old)), TEXT), "work");
    assert_eq!(name(&load(folder.options(), mapped(&path, Some(id(1)), true, inode_of(&path))), TEXT), "work");
    for container in [old, Inode { device: Device { major: 4000, minor: 0 }, ..old }] {
        assert_eq!(reason(&load(folder.options(), mapped(&path, Some(id(1)), true, container))), Reason::Mismatch);
    }
}

#[test]
fn a_deleted_file_is_named_by_its_successor_only_if_the_ids_match() {
    let folder = Folder::new();
    folder.write("app", ElfFile::with("work", Some(id(1))).bytes());
    let deleted = |id| load(folder.options(), file(folder.path("app (deleted)"), id));
    assert_eq!(name(&deleted(Some(id(1))), TEXT), "work");
    assert_eq!(reason(&deleted(Some(id(2)))), Reason::Mismatch);
    assert_eq!(reason(&deleted(None)), Reason::Mismatch);
}

#[test]
fn a_file_of_another_architecture_is_refused() {
    let folder = Folder::new();
    let path = folder.write("app", ElfFile::with("work", None).bytes());
    let on = |arch: &str| {
        load_from(Origin { arch: Some(arch.into()), ..Origin::default() }, folder.options(), file(&path, None))
    };
    assert_eq!(name(&on("x86_64"), TEXT), "work");
    assert_eq!(reason(&on("aarch64")), Reason::Mismatch);
}
