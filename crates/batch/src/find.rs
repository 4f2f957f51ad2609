//! Finding the inputs under a folder.
//!
//! Content decides. A name only adds the files that should be recordings and are not, so that they fail in the open.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fastreport_format::{RotatedName, Sniffed, shown, sniff};
use serde::{Deserialize, Serialize};

use crate::{Error, Stamp, at, out};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    /// Relative to the folder.
    pub path: OsString,
    pub kind: Kind,
    /// Of its files, as they were before they were read.
    pub stamp: Stamp,
    pub bytes: u64,
    pub files: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// It is a recording, or is named like one.
    Recording,
    /// An archive or a Parquet file. Only reading it tells whether it is an input.
    Unsure,
    /// It was passed over for this reason.
    Skipped(String),
    Unreadable(String),
}

impl Input {
    pub fn name(&self) -> String {
        shown(Path::new(&self.path))
    }
}

/// The inputs under `folder`, sorted by path. What a batch wrote there is left out, as is all that leads into the
/// results in `out`.
pub fn find(folder: &Path, out: &Path) -> Result<Vec<Input>, Error> {
    let results = out.canonicalize().map(|out| out::FOLDERS.map(|name| out.join(name)).to_vec()).unwrap_or_default();
    find_outside(folder, results)
}

/// Like [`find`], for a caller that writes no results.
pub fn find_all(folder: &Path) -> Result<Vec<Input>, Error> {
    find_outside(folder, Vec::new())
}

/// Whether a folder is a recording, and not a folder of them.
pub fn is_one_recording(folder: &Path) -> bool {
    folder.canonicalize().is_ok_and(|real| list(&real).is_ok_and(|entries| holds_one_recording(&real, &entries)))
}

fn find_outside(folder: &Path, results: Vec<PathBuf>) -> Result<Vec<Input>, Error> {
    let real = folder.canonicalize().map_err(at(folder))?;
    if results.iter().any(|results| real.starts_with(results)) {
        return Err(Error::refusal(folder, "is among the results that this batch replaces; choose another -o"));
    }
    let entries = list(folder).map_err(at(folder))?;
    if holds_one_recording(&real, &entries) {
        return Err(Error::refusal(folder, "is one recording; give the folder that holds it"));
    }
    let seen = results.into_iter().chain([real]).collect();
    let mut finder = Finder { folder, waiting: Vec::new(), links: VecDeque::new(), seen, inputs: Vec::new() };
    finder.enter(Path::new(""), &entries);
    // Links come last, so that an input is known by its own name if it has one here.
    while let Some(path) = finder.waiting.pop().or_else(|| finder.next_link()) {
        if let Err(error) = finder.visit(&path) {
            finder.add(&path, Kind::Unreadable(error.to_string()), &[]);
        }
    }
    finder.inputs.sort_by(|a, b| a.path.cmp(&b.path));
    chain_rotated_files(&mut finder.inputs);
    Ok(finder.inputs)
}

/// A file of a `--switch-output` run gets names from the files before it, so its report is out of date when they change.
fn chain_rotated_files(inputs: &mut [Input]) {
    let mut latest = BTreeMap::<PathBuf, Stamp>::new();
    for input in inputs {
        let path = Path::new(&input.path);
        if let Some(name) = RotatedName::of(path) {
            let run = path.with_file_name(name.stem);
            input.stamp = latest.get(&run).map_or(input.stamp, |&earlier| input.stamp.and(earlier));
            latest.insert(run, input.stamp);
        }
    }
}

/// Names, with whether each is a symbolic link.
type Entries = BTreeMap<OsString, bool>;

struct Finder<'a> {
    folder: &'a Path,
    waiting: Vec<PathBuf>,
    links: VecDeque<PathBuf>,
    /// The real paths of the trees and files that have been taken up, or must not be.
    seen: BTreeSet<PathBuf>,
    inputs: Vec<Input>,
}

impl Finder<'_> {
    fn enter(&mut self, path: &Path, entries: &Entries) {
        let is_out = entries.contains_key(OsStr::new(out::STATE));
        for (name, &is_link) in entries {
            if is_hidden(name) || (is_out && out::FOLDERS.iter().any(|own| name == own)) {
                continue;
            }
            if is_link { self.links.push_back(path.join(name)) } else { self.waiting.push(path.join(name)) }
        }
    }

    /// The next link that leads somewhere new.
    fn next_link(&mut self) -> Option<PathBuf> {
        while let Some(link) = self.links.pop_front() {
            match self.folder.join(&link).canonicalize() {
                Ok(real) if self.has_seen(&real) => {}
                // It leads to a folder above one that has been searched, whose inputs would count twice.
                Ok(real) if self.seen.range(real.clone()..).next().is_some_and(|below| below.starts_with(&real)) => {
                    self.add(&link, Kind::Skipped("it links to a folder above other inputs or results".into()), &[]);
                }
                Ok(real) => {
                    self.seen.insert(real);
                    return Some(link);
                }
                Err(error) if is_named_like_one(&link) => self.add(&link, Kind::Unreadable(error.to_string()), &[]),
                Err(_) => {}
            }
        }
        None
    }

    fn has_seen(&self, real: &Path) -> bool {
        let nearest =
            real.ancestors().find(|above| self.seen.contains(*above) || above.file_name().is_some_and(is_hidden));
        nearest.is_some_and(|above| self.seen.contains(above))
    }

    fn visit(&mut self, path: &Path) -> io::Result<()> {
        let whole = self.folder.join(path);
        let metadata = fs::metadata(&whole)?;
        if metadata.is_dir() {
            let entries = list(&whole)?;
            if holds_one_recording(&whole, &entries) {
                let files = entries.keys().filter_map(|name| fs::metadata(whole.join(name)).ok());
                self.add(path, Kind::Recording, &files.collect::<Vec<_>>());
            } else {
                self.enter(path, &entries);
            }
        } else if metadata.is_file() {
            let kind = match sniff(&whole)? {
                _ if is_named_like_one(path) => Kind::Recording,
                Sniffed::Recording => Kind::Recording,
                Sniffed::Tar | Sniffed::Parquet => Kind::Unsure,
                Sniffed::Other => return Ok(()),
            };
            self.add(path, kind, &[metadata]);
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, mut kind: Kind, files: &[Metadata]) {
        if kind == Kind::Recording && path.as_os_str().as_bytes().ends_with(b".old") {
            kind = Kind::Skipped("perf keeps the recording that it replaces as .old; rename it to include it".into());
        }
        self.inputs.push(Input {
            path: path.into(),
            kind,
            stamp: files.iter().fold(Stamp::of(path.as_os_str().as_bytes()), Stamp::with_file),
            bytes: files.iter().fold(0, |sum, file| file.len().saturating_add(sum)),
            files: files.len(),
        });
    }
}

fn list(folder: &Path) -> io::Result<Entries> {
    let describe = |entry: fs::DirEntry| Ok((entry.file_name(), entry.file_type()?.is_symlink()));
    fs::read_dir(folder)?.map(|entry| describe(entry?)).collect()
}

/// Whether a folder is what `perf record --threads` or `--kcore` writes, or what is left of that.
fn holds_one_recording(folder: &Path, entries: &Entries) -> bool {
    let has = |name: &str| entries.contains_key(OsStr::new(name));
    let has_header = has("data") && folder.join("data").is_file();
    let buffer = entries.keys().find(|name| name.as_bytes().strip_prefix(b"data.").is_some_and(is_number));
    let has_buffers = buffer.is_some_and(|name| !matches!(sniff(&folder.join(name)), Ok(Sniffed::Recording)));
    (has_header && has("kcore_dir")) || (has_buffers && (has_header || is_named_like_one(folder)))
}

/// `NAME.data`, perhaps with the time that `--switch-output` adds, and perhaps compressed.
fn is_named_like_one(path: &Path) -> bool {
    let mut parts = path.file_name().unwrap_or_default().as_bytes().rsplit(|&byte| byte == b'.').peekable();
    parts.next_if(|&part| matches!(part, b"gz" | b"zst" | b"xz" | b"bz2"));
    parts.next_if(|part| is_number(part));
    parts.next() == Some(b"data") && parts.next().is_some()
}

/// Copying tools keep unfinished files under hidden names.
fn is_hidden(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".")
}

fn is_number(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_digit)
}
