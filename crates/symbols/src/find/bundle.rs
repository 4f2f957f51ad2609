//! `perf archive` bundles: a part of a build-id cache, in a tar file.
//!
//! Nothing is extracted by name. A compressed bundle is expanded into one unlinked temporary file,
//! and members are read where they lie.

use std::io::{self, BufWriter, Cursor, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::{Context, Found, build_id_link};
use crate::bytes::{self, FileKey, Slice, as_path};
use crate::elf::Elf;
use crate::host::HOST;
use crate::kallsyms::Kallsyms;
use crate::store::buffered;
use crate::{BuildId, Missing, Reason, compression};

const SUFFIXES: [&str; 5] = ["tar.bz2", "tar.gz", "tar.xz", "tar.zst", "tar"];
const LARGEST: u64 = 32 << 30;
const REMAKE: &str = "make the bundle again with `perf archive`";

#[derive(Default)]
pub(crate) struct Bundle {
    members: HashMap<BuildId, Vec<Member>>,
}

struct Member {
    /// The bundle's path, then the member's.
    path: PathBuf,
    bytes: Slice,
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
        let mut paths = self.options().buildid_dirs.clone();
        if let Some(recording) = &self.origin.recording {
            let recording = recording.components().as_path();
            paths.extend(SUFFIXES.map(|suffix| recording.with_added_extension(suffix)));
            // The name that `perf archive --all` gives it.
            let name = Path::new("perf.symbols.tar.bz2");
            paths.push(self.origin.enclosed(name).unwrap_or_else(|| recording.with_file_name(name)));
        }
        paths.into_iter().filter(move |path| !is_cached(path)).filter_map(|path| {
            let (bundle, warning) = self.shared.bundles.get(FileKey::of(&path).ok()?, || {
                let mut bundle = Bundle::default();
                let warning = bundle.read(&path).err().map(|error| {
                    let cause = format!("cannot be read to its end as a bundle ({error})");
                    Missing::new(Reason::Unreadable, &path, cause, REMAKE)
                });
                ((!bundle.members.is_empty()).then(|| Arc::new(bundle)), warning)
            });
            if let Some(warning) = warning {
                self.warnings.push(warning);
            }
            bundle
        })
    }
}

impl Bundle {
    /// On an error, the members before it are kept.
    fn read(&mut self, path: &Path) -> io::Result<()> {
        let (tar, expansion) = match compression::decoder(buffered(path)?) {
            None => (bytes::map(path)?, Ok(0)),
            Some(decoder) => {
                let file = tempfile::tempfile()?;
                let mut writer = BufWriter::with_capacity(1 << 18, &file);
                let expansion = io::copy(&mut decoder.take(LARGEST), &mut writer);
                writer.flush()?;
                (Slice::of_file(&file, 0, file.metadata()?.len())?, expansion)
            }
        };
        let listing = self.list(path, &tar);
        tar.release();
        expansion.and(listing)
    }

    fn list(&mut self, path: &Path, tar: &Slice) -> io::Result<()> {
        for entry in tar::Archive::new(Cursor::new(&tar[..])).entries_with_seek()? {
            let entry = entry.map_err(|_| io::Error::other("not a tar file, or a damaged one"))?;
            let name = entry.path_bytes();
            let Some(id) = id_in(&name).filter(|_| entry.header().entry_type().is_file()) else { continue };
            let bytes = tar.part(entry.raw_file_position(), entry.size()).ok_or(io::ErrorKind::UnexpectedEof)?;
            let name = as_path(&name);
            self.members.entry(id).or_default().push(Member {
                path: path.join(name.strip_prefix("/").unwrap_or(name)),
                bytes,
                is_kallsyms: name.ends_with("kallsyms")
                    || name.parent().is_some_and(|folder| folder.ends_with("[kernel.kallsyms]")),
                elf: OnceLock::new(),
                kallsyms: OnceLock::new(),
            });
        }
        Ok(())
    }

    pub(super) fn files(&self, id: BuildId) -> Vec<Found> {
        let open = |member: &Member| {
            let elf = member.elf.get_or_init(|| Elf::parse(member.bytes.clone()).ok().map(Arc::new)).clone()?;
            (elf.build_id == Some(id)).then(|| Found { path: member.path.clone(), elf })
        };
        self.members.get(&id).into_iter().flatten().filter_map(open).collect()
    }

    pub(super) fn kallsyms(&self, id: BuildId) -> Option<(PathBuf, Arc<Kallsyms>)> {
        let member =
            self.members.get(&id)?.iter().find(|member| member.is_kallsyms && !member.bytes.starts_with(b"\x7fELF"))?;
        let symbols = member.kallsyms.get_or_init(|| Kallsyms::parse(&member.bytes[..]).ok().map(Arc::new));
        member.bytes.release();
        Some((member.path.clone(), symbols.clone()?))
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
