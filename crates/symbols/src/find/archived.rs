//! Finding the recording's index in a store or a bundle of `fastreport archive`, and the files that it lists.

use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastreport_format::Codec;

use super::bundle::{self, Member};
use super::{Context, Found, Named};
use crate::bytes::{self, FileVersion, Slice};
use crate::index::{self, INDEX_FOLDER, Index, IndexEntry};
use crate::kallsyms::Kallsyms;
use crate::missing::{Missing, Reason};
use crate::request::{Fingerprint, Request};

const LARGEST_INDEXES: u64 = 256 << 20;

/// The names and texts of the indexes in a bundle.
pub(crate) type IndexTexts = Vec<(Vec<u8>, Vec<u8>)>;

pub(crate) struct Archived {
    /// The store or the bundle.
    home: PathBuf,
    index: Index,
}

/// A file that an index lists.
pub(super) enum Stored {
    InStore(PathBuf),
    InBundle(Arc<Member>),
}

impl Context {
    pub fn archived(&self, request: &Request) -> Option<IndexEntry> {
        self.archived_as(&index::key_of(request))
    }

    pub(super) fn archived_as(&self, key: &str) -> Option<IndexEntry> {
        self.archive()?.index.0.get(key).cloned()
    }

    pub(super) fn archive(&self) -> Option<Arc<Archived>> {
        let recording = self.origin.fingerprint?;
        self.findings.archives.get(recording, || {
            let mut homes = self.caches().into_iter().chain(self.bundle_paths());
            homes.find_map(|home| Some(Arc::new(Archived { index: self.index_in(&home, recording)?, home })))
        })
    }

    fn index_in(&self, home: &Path, recording: Fingerprint) -> Option<Index> {
        let name = index::index_name(recording);
        let index = if home.is_dir() {
            Index::parse(&bytes::map(&home.join(&name)).ok()?)
        } else {
            let texts = self.shared.indexes.get(FileVersion::at(home).ok()?, || Arc::new(indexes_at_start(home)));
            Index::parse(&texts.iter().find(|(own, _)| own == name.as_bytes())?.1)
        };
        let warn = |error: &io::Error| {
            let missing = Missing::new(Reason::Unreadable, &home.join(&name), error, bundle::REMAKE);
            self.findings.warnings.push(missing);
        };
        index.inspect_err(warn).ok()
    }

    pub(super) fn stored(&self, member: &str) -> Option<Stored> {
        let home = &self.archive()?.home;
        if home.is_dir() {
            Some(Stored::InStore(home.join(member)))
        } else {
            self.bundle(home)?.named(member).map(Stored::InBundle)
        }
    }

    pub(super) fn stored_elf(&self, member: &str) -> Option<Found> {
        match self.stored(member)? {
            Stored::InStore(path) => self.try_open(path),
            Stored::InBundle(member) => member.found(),
        }
    }

    /// The names of the kernel or of a module, from the list that the recording host used.
    pub fn archived_list(&self, request: &Request) -> Option<Named> {
        let entry = self.archived(request)?;
        let (path, list, bundled): (_, Arc<Kallsyms>, _) = match self.stored(entry.members.first()?)? {
            Stored::InStore(path) => (path.clone(), self.shared.kallsyms(&path).ok()?, None),
            Stored::InBundle(member) => (member.path.clone(), member.kallsyms()?, Some(member.bytes.clone())),
        };
        let table = match request {
            Request::Module { name, .. } => &list.module(name)?.table,
            _ => &list.kernel,
        };
        Some(Named::from_list(table.shifted(entry.shift), &path, bundled))
    }
}

impl Stored {
    pub fn path(&self) -> &Path {
        match self {
            Self::InStore(path) => path,
            Self::InBundle(member) => &member.path,
        }
    }

    pub fn bytes(&self) -> io::Result<Slice> {
        match self {
            Self::InStore(path) => bytes::map(path),
            Self::InBundle(member) => Ok(member.bytes.clone()),
        }
    }
}

/// Indexes come first in a bundle, so that looking for one does not take expanding it all.
fn indexes_at_start(bundle: &Path) -> IndexTexts {
    let mut texts = Vec::new();
    // A bundle that cannot be read is reported when a file is wanted from it.
    _ = bytes::read_through(bundle, |input| {
        let tar: Box<dyn Read> = match Codec::of(input.fill_buf()?) {
            Some(codec) => codec.decoder(input)?,
            None => Box::new(input),
        };
        for entry in tar::Archive::new(tar.take(LARGEST_INDEXES)).entries()? {
            let mut entry = entry?;
            let name = entry.path_bytes().into_owned();
            if !name.starts_with(INDEX_FOLDER.as_bytes()) {
                break;
            }
            let mut text = Vec::new();
            entry.read_to_end(&mut text)?;
            texts.push((name, text));
        }
        Ok(())
    });
    texts
}
