//! Gathering the files that gave recordings their names, to be used on another machine.
//!
//! The layout is that of perf's build-id cache, so perf can use it too. What that has no place for is listed in an
//! [`Index`] for each recording.

mod write;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use twox_hash::XxHash64;

use crate::build_id::BuildId;
use crate::bytes::{self, Slice, as_path};
use crate::find::{Context, Files, Found, Named, program};
use crate::index::{self, Index, IndexEntry, MEMBER_FOLDER};
use crate::missing::{Missing, Reason};
use crate::object::Object;
use crate::request::{Fingerprint, Request};
use crate::store::Store;
use crate::{jitdump, kallsyms, perf_map};

const KERNEL_FOLDER: &str = "[kernel.kallsyms]";
const SYMBOL_LIST: &str = "kallsyms";

#[derive(Default)]
pub struct Archive {
    indexes: BTreeMap<Fingerprint, Index>,
    /// By the id in hexadecimal.
    builds: BTreeMap<String, Build>,
    /// Further files, by their names in the archive.
    members: BTreeMap<String, Slice>,
    /// The copies of lists and JIT files, by where they were made from.
    copies: BTreeMap<PathBuf, String>,
}

/// A folder of the build-id cache.
struct Build {
    folder: PathBuf,
    files: BTreeMap<&'static str, Slice>,
}

/// Whether a copy is the kind of file that was read before.
type Check = fn(&[u8]) -> bool;

impl Archive {
    /// Adds all that `store`, which serves one recording, has been asked about.
    pub fn add(&mut self, store: &Store) -> Result<(), Missing> {
        let mut objects = store.objects();
        objects.sort_by_cached_key(|object| index::key_of(object.request()));
        let Some(recording) = objects.iter().find_map(|object| object.context().origin.fingerprint) else {
            return Ok(());
        };
        let mut index = Index::default();
        for object in objects.iter().filter(|object| object.context().origin.fingerprint.is_some()) {
            if object.is_in_use()
                && let Some(entry) = self.add_object(object)?
            {
                index.0.insert(index::key_of(object.request()), entry);
            }
        }
        for dump in store.dumps() {
            let name = dump.key.rsplit('/').next().unwrap_or_default();
            let member =
                self.add_copy(&dump.path, dump.bundled.as_ref(), name, |bytes| jitdump::parse(bytes).is_ok())?;
            index.0.insert(dump.key.clone(), IndexEntry { members: vec![member], ..IndexEntry::default() });
        }
        self.indexes.insert(recording, index);
        Ok(())
    }

    /// The number of binaries, debug files, symbol lists and JIT files.
    pub fn file_count(&self) -> usize {
        self.builds.values().map(|build| build.files.len()).sum::<usize>() + self.members.len()
    }

    fn add_object(&mut self, object: &Object) -> Result<Option<IndexEntry>, Missing> {
        let context = object.context();
        let mut entry = IndexEntry::default();
        if let Some(list) = object.named().ok().filter(|named| named.is_list) {
            entry.shift = list.table.shift();
            entry.members.push(self.add_list(object, list)?);
        }
        // A kernel's file is large, so it is not looked for unless something has needed it.
        let files = match object.request() {
            Request::File(_) | Request::Vdso { .. } => object.files().ok(),
            _ => object.files_in_use(),
        };
        if let Some(files) = files {
            entry.build_id = files.build_id;
            self.add_files(context, object.request(), files, &mut entry.members);
        }
        // A trusted build id may yet find a file somewhere else.
        let must_stay_unnamed = matches!(object.request(), Request::File(file) if !program::trusts_id(context, file));
        Ok((entry != IndexEntry::default() || must_stay_unnamed).then_some(entry))
    }

    fn add_list(&mut self, object: &Object, list: &Named) -> Result<String, Missing> {
        let bundled = list.bundled.as_ref();
        if let Request::PerfMap { pid, .. } = object.request() {
            let check: Check = |text| perf_map::parse(text).is_ok_and(|map| !map.table.is_empty());
            return self.add_copy(&list.source, bundled, &format!("perf-{pid}.map"), check);
        }
        let check: Check = |text| kallsyms::Kallsyms::parse(text).is_ok_and(|list| !list.kernel.is_empty());
        let member = self.add_copy(&list.source, bundled, SYMBOL_LIST, check)?;
        if let Some(id) = object.context().origin.kernel_build_id {
            let bytes = self.members[&member].clone();
            self.add_to_build(id, Path::new(KERNEL_FOLDER), SYMBOL_LIST, &bytes);
        }
        Ok(member)
    }

    fn add_files(&mut self, context: &Context, request: &Request, files: &Files, members: &mut Vec<String>) {
        let (home, main_name) = match request {
            Request::Vdso { name, .. } => (as_path(name), "vdso"),
            Request::Kernel { .. } => (Path::new(KERNEL_FOLDER), "elf"),
            _ => (files.recorded_path(), "elf"),
        };
        let mut names = [main_name, "debug", "symbols"].into_iter().skip(usize::from(files.binary.is_none()));
        for found in files.used(context) {
            match (found.elf.build_id, names.next()) {
                (Some(id), Some(name)) if Some(id) == files.build_id => {
                    self.add_to_build(id, home, name, &found.elf.bytes);
                }
                _ => members.push(self.add_found(&found, "elf")),
            }
        }
        let Some(search) = files.dwarf_search(context) else { return };
        if let Some(supplement) = search.supplement() {
            match supplement.elf.build_id {
                Some(id) => self.add_to_build(id, Path::new("[dwz]"), "debug", &supplement.elf.bytes),
                None => members.push(self.add_found(&supplement, "supplement")),
            }
        }
        for split in search.all_split_files() {
            let name = index::plain_name(split.path.file_name().unwrap_or_default().as_bytes());
            members.push(self.add_found(&split, &name));
        }
    }

    fn add_to_build(&mut self, id: BuildId, home: &Path, name: &'static str, bytes: &Slice) {
        let inside: PathBuf = home.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let new = || Build { folder: inside.join(id.to_string()), files: BTreeMap::new() };
        let known = self.builds.entry(id.to_string()).or_insert_with(new).files.entry(name).or_insert(bytes.clone());
        // Of two files of one build, the larger has had less stripped from it.
        if bytes.len() > known.len() {
            *known = bytes.clone();
        }
    }

    fn add_found(&mut self, found: &Found, name: &str) -> String {
        self.add_member(&found.elf.bytes, name)
    }

    fn add_member(&mut self, bytes: &Slice, name: &str) -> String {
        let member = format!("{MEMBER_FOLDER}{:016x}/{name}", XxHash64::oneshot(0, bytes));
        bytes.release();
        self.members.insert(member.clone(), bytes.clone());
        member
    }

    /// Adds a file that may still be growing, or that has no size, as those in `/proc` have not.
    fn add_copy(&mut self, path: &Path, bundled: Option<&Slice>, name: &str, check: Check) -> Result<String, Missing> {
        if let Some(member) = self.copies.get(path) {
            return Ok(member.clone());
        }
        let copy = || {
            let mut copy = tempfile::tempfile()?;
            bytes::read_through(path, |input| io::copy(input, &mut copy))?;
            copy.flush()?;
            let bytes = Slice::of_file(&copy, path)?;
            if check(&bytes) { Ok(bytes) } else { Err(bytes::changed()) }
        };
        let bytes = bundled.cloned().map_or_else(copy, Ok).map_err(|error| {
            Missing::new(Reason::Unreadable, path, format!("cannot be copied ({error})"), "run again")
        })?;
        let member = self.add_member(&bytes, &index::plain_name(name.as_bytes()));
        self.copies.insert(path.to_owned(), member.clone());
        Ok(member)
    }
}
