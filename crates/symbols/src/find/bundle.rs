//! The bundles of `perf archive` and `fastreport archive`: a part of a build-id cache, in a tar file.
//!
//! Nothing is extracted by name. A compressed bundle is expanded into one unlinked temporary file,
//! and members are read where they lie.

use std::io::{self, BufRead, BufWriter, Cursor, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use fastreport_format::Codec;
use foldhash::HashMap;

use super::{Context, Found, build_id_link};
use crate::build_id::BuildId;
use crate::bytes::{self, FileVersion, Slice, as_path};
use crate::elf::Elf;
use crate::host::HOST;
use crate::index::MEMBER_FOLDER;
use crate::kallsyms::Kallsyms;
use crate::missing::{Missing, Reason};

const SUFFIXES: [&str; 5] = ["tar.bz2", "tar.gz", "tar.xz", "tar.zst", "tar"];
const LARGEST: u64 = 32 << 30;
pub(super) const REMAKE: &str = "make the bundle again with `fastreport archive` or `perf archive`";

#[derive(Default)]
pub(crate) struct Bundle {
    tar: Option<Slice>,
    members: HashMap<BuildId, Vec<Arc<Member>>>,
    /// Those that an index lists.
    named: HashMap<Vec<u8>, Arc<Member>>,
}

pub(super) struct Member {
    /// The bundle's path, then the member's.
    pub path: PathBuf,
    pub bytes: Slice,
    is_kallsyms: bool,
    elf: OnceLock<Option<Arc<Elf>>>,
    kallsyms: OnceLock<Option<Arc<Kallsyms>>>,
}

impl Context {
    /// The bundles that may add to the cache's files of build `id`: those given as `--buildid-dir`,
    /// then those beside the recording. Each is read when it is reached.
    pub(super) fn bundles(&self, id: BuildId) -> impl Iterator<Item = Arc<Bundle>> {
        // Expanding takes seconds. It is spared if the bundle was made from this cache, or unpacked into it.
        let caches = self.caches();
        let links = id.spellings().into_iter().map(|name| build_id_link(&name));
        let entries = links.flat_map(|link| caches.iter().map(move |cache| cache.join(&link)));
        let cached_at = entries
            .filter(|entry| entry.exists())
            .find_map(|entry| entry.symlink_metadata().ok())
            .map(|link| link.ctime());
        let is_cached = move |bundle: &Path| {
            let is_older = |time| bundle.metadata().is_ok_and(|status| status.mtime() <= time);
            cached_at.is_some_and(|time| self.origin.hostname.is_some() && HOST.made(&self.origin) || is_older(time))
        };
        self.bundle_paths().into_iter().filter(move |path| !is_cached(path)).filter_map(|path| self.bundle(&path))
    }

    pub(super) fn bundle_paths(&self) -> Vec<PathBuf> {
        let mut paths = self.options().buildid_dirs.clone();
        if let Some(recording) = &self.origin.recording {
            let recording = recording.components().as_path();
            // The names that `--all` gives it.
            for name in ["perf.symbols.tar.bz2", "perf.symbols.tar"].map(Path::new) {
                paths.extend(self.origin.enclosed(name));
            }
            paths.extend(SUFFIXES.map(|suffix| recording.with_added_extension(suffix)));
            paths.extend(["perf.symbols.tar.bz2", "perf.symbols.tar"].map(|name| recording.with_file_name(name)));
        }
        paths
    }

    pub(super) fn bundle(&self, path: &Path) -> Option<Arc<Bundle>> {
        let (bundle, warning) = self.shared.bundles.get(FileVersion::at(path).ok()?, || {
            let mut bundle = Bundle::default();
            let warning = bundle.read(path).err().map(|error| {
                let cause = format!("cannot be read to its end as a bundle ({error})");
                Missing::new(Reason::Unreadable, path, cause, REMAKE)
            });
            let is_empty = bundle.members.is_empty() && bundle.named.is_empty();
            ((!is_empty).then(|| Arc::new(bundle)), warning)
        });
        if let Some(warning) = warning {
            self.findings.warnings.push(warning);
        }
        let bundle = bundle?;
        self.findings.watch(bundle.tar.as_ref()?);
        Some(bundle)
    }
}

impl Member {
    pub fn found(&self) -> Option<Found> {
        let elf = self.elf.get_or_init(|| Elf::parse(self.bytes.clone()).ok().map(Arc::new)).clone()?;
        Some(Found { path: self.path.clone(), elf })
    }

    pub fn kallsyms(&self) -> Option<Arc<Kallsyms>> {
        let parse = || {
            let symbols = Kallsyms::parse(&self.bytes[..]).ok()?;
            self.bytes.release();
            self.bytes.is_intact().then(|| Arc::new(symbols))
        };
        self.kallsyms.get_or_init(parse).clone()
    }
}

impl Bundle {
    /// On an error, the members before it are kept.
    fn read(&mut self, path: &Path) -> io::Result<()> {
        let expanded = bytes::read_through(path, |input| {
            let Some(codec) = Codec::of(input.fill_buf()?) else { return Ok(None) };
            let file = tempfile::tempfile()?;
            let mut writer = BufWriter::with_capacity(1 << 18, &file);
            let expansion = io::copy(&mut codec.decoder(input)?.take(LARGEST), &mut writer);
            writer.flush()?;
            Ok(Some((Slice::of_file(&file, path)?, expansion)))
        })?;
        let (tar, expansion) = match expanded {
            Some(expanded) => expanded,
            None => (bytes::map(path)?, Ok(0)),
        };
        let listing = self.list(path, &tar);
        tar.release();
        self.tar = Some(tar);
        expansion.and(listing)
    }

    fn list(&mut self, path: &Path, tar: &Slice) -> io::Result<()> {
        for entry in tar::Archive::new(Cursor::new(&tar[..])).entries_with_seek()? {
            let entry = entry.map_err(|_| io::Error::other("not a tar file, or a damaged one"))?;
            let name = entry.path_bytes();
            if !entry.header().entry_type().is_file() {
                continue;
            }
            let is_listed = name.starts_with(MEMBER_FOLDER.as_bytes());
            let id = if is_listed { None } else { id_in(&name) };
            if !is_listed && id.is_none() {
                continue;
            }
            let inside = as_path(&name);
            let member = Arc::new(Member {
                path: path.join(inside.strip_prefix("/").unwrap_or(inside)),
                bytes: tar.part(entry.raw_file_position(), entry.size()).ok_or(io::ErrorKind::UnexpectedEof)?,
                is_kallsyms: inside.ends_with("kallsyms")
                    || inside.parent().is_some_and(|folder| folder.ends_with("[kernel.kallsyms]")),
                elf: OnceLock::new(),
                kallsyms: OnceLock::new(),
            });
            match id {
                Some(id) => self.members.entry(id).or_default().push(member),
                None => _ = self.named.insert(name.into_owned(), member),
            }
        }
        Ok(())
    }

    pub(super) fn named(&self, name: &str) -> Option<Arc<Member>> {
        self.named.get(name.as_bytes()).cloned()
    }

    pub(super) fn files(&self, id: BuildId) -> Vec<Found> {
        let all = self.members.get(&id).into_iter().flatten().filter_map(|member| member.found());
        all.filter(|found| found.elf.build_id == Some(id)).collect()
    }

    pub(super) fn kallsyms(&self, id: BuildId) -> Option<(Arc<Member>, Arc<Kallsyms>)> {
        let member =
            self.members.get(&id)?.iter().find(|member| member.is_kallsyms && !member.bytes.starts_with(b"\x7fELF"))?;
        Some((member.clone(), member.kallsyms()?))
    }
}

/// The id in `PATH/ID/elf`, in old versions' `PATH/ID`, or in `.build-id/xx/rest[.debug][/elf]`.
fn id_in(name: &[u8]) -> Option<BuildId> {
    const SHORTEST: usize = 16;
    let name = name.strip_suffix(b".debug").unwrap_or(name);
    let parts: Vec<&[u8]> = name.split(|&byte| byte == b'/').collect();
    match parts[..] {
        [.., b".build-id", head, tail] | [.., b".build-id", head, tail, _] => BuildId::from_hex(&[head, tail].concat()),
        _ => parts.iter().rev().take(2).filter(|part| part.len() >= SHORTEST).find_map(|part| BuildId::from_hex(part)),
    }
}
