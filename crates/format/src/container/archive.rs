//! A recording inside a tar archive.
//!
//! Members are read where they lie. Nothing is extracted by name and no link is followed, so a name cannot lead
//! anywhere. The headers are walked here, not by the `tar` crate, to bound long names and to go on after damage.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use tar::{EntryType, Header, PaxExtensions};

use super::spool::Scratch;
use super::{Container, Layout, buffer_number};
use crate::bytes::until_nul;
use crate::error::{Cause, Damage, Defect, Error, shown};
use crate::header::FileHeader;
use crate::limits;
use crate::stream::Stream;

const BLOCK: u64 = 512;

/// A file that came in the archive with the recording, and may hold names.
#[derive(Debug)]
pub struct Enclosed {
    /// Such as `jit-7.dump` or `kcore_dir/kallsyms`.
    pub name: PathBuf,
    copy: File,
}

impl Enclosed {
    /// A path by which this process can open it, for as long as this value lives.
    pub fn path(&self) -> PathBuf {
        format!("/dev/fd/{}", self.copy.as_raw_fd()).into()
    }
}

struct Member {
    content: Stream,
    /// How much of it lies past the end of the archive.
    cut_off: u64,
    modified: Option<SystemTime>,
    is_sparse: bool,
}

/// By name. A later member replaces an earlier one, as it does when unpacked.
type Members = BTreeMap<PathBuf, Member>;

/// The header that `bytes` start with, if its checksum is right.
pub(super) fn header(bytes: &[u8]) -> Option<&Header> {
    let block = bytes.get(..BLOCK as usize)?;
    let sum: u32 = block[..148].iter().chain(&[b' '; 8]).chain(&block[156..]).map(|&byte| u32::from(byte)).sum();
    Some(Header::from_byte_slice(block)).filter(|header| header.cksum().is_ok_and(|claimed| claimed == sum))
}

pub(super) fn open(archive: &Stream) -> Result<Container, Error> {
    let fail = |cause| Error::new(&archive.path, cause);
    let mut damage = Vec::new();
    let members = list(archive, &mut damage).map_err(fail)?;
    let (name, main) = choose(&members, damage.is_empty()).map_err(fail)?;
    let mut container = Container::read(&main.content).map_err(|cause| Error::new(&main.content.path, cause))?;
    let folder = name.parent().unwrap_or(Path::new(""));
    let mut parts = vec![main];
    if name.ends_with("data") {
        let beside = members.iter().filter(|(name, _)| name.parent() == Some(folder));
        let buffers: BTreeMap<_, _> =
            beside.filter_map(|(name, member)| Some((buffer_number(name.file_name()?)?, member))).collect();
        if container.is_threaded() || !buffers.is_empty() {
            container.layout = Layout::Directory;
        }
        container.buffers.extend(buffers.keys());
        container.streams.extend(buffers.values().map(|member| member.content.clone()));
        parts.extend(buffers.into_values());
    }
    for member in &parts {
        let path = &member.content.path;
        let offset = member.content.range.end;
        if member.is_sparse {
            return Err(Error::new(path, sparse()));
        }
        if member.cut_off > 0 && !container.damage.iter().any(|known| &known.path == path) {
            damage.push(Damage { path: path.clone(), offset, length: member.cut_off, defect: Defect::Cut });
        }
    }
    container.damage.append(&mut damage);
    container.modified = parts.iter().filter_map(|member| member.modified).max();
    container.enclosed = enclose(&members, folder).map_err(fail)?;
    container.path = archive.path.clone();
    container.wrappers.push("tar");
    Ok(container)
}

/// What the entries before a member say about it.
#[derive(Default)]
struct Extended {
    name: Option<Vec<u8>>,
    size: Option<u64>,
    is_sparse: bool,
}

impl Extended {
    fn note(&mut self, kind: EntryType, bytes: &[u8]) {
        if kind == EntryType::GNULongName {
            self.name = Some(until_nul(bytes).to_vec());
            return;
        }
        for entry in PaxExtensions::new(bytes).map_while(Result::ok) {
            self.is_sparse |= entry.key_bytes().starts_with(b"GNU.sparse.");
            match entry.key_bytes() {
                b"GNU.sparse.name" => self.name = Some(entry.value_bytes().to_vec()),
                b"path" if !self.is_sparse => self.name = Some(entry.value_bytes().to_vec()),
                b"size" => self.size = entry.value().ok().and_then(|text| text.parse().ok()),
                _ => {}
            }
        }
    }
}

fn list(archive: &Stream, damage: &mut Vec<Damage>) -> Result<Members, Cause> {
    let mut members = Members::new();
    let mut extended = Extended::default();
    let mut entries = 0;
    let mut name_bytes = 0;
    let mut report =
        |offset, length, defect| damage.push(Damage { path: archive.path.clone(), offset, length, defect });
    // The blocks since the last entry that are no header: where they began, and whether all were zeros.
    let mut at = 0;
    let mut gap = None;
    while let Some(block) = archive.section((at, BLOCK))? {
        let Some((header, size)) = header(&block).and_then(|header| Some((header, header.entry_size().ok()?))) else {
            gap.get_or_insert((at, true)).1 &= block == [0; BLOCK as usize];
            at += BLOCK;
            continue;
        };
        if let Some((start, zeros)) = gap.take() {
            report(start, at - start, if zeros { Defect::Zeroed } else { Defect::Garbled });
        }
        entries += 1;
        limits::check("the number of entries in the archive", entries, limits::ARCHIVE_ENTRIES)?;
        at += BLOCK;
        let kind = header.entry_type();
        let size = if matches!(kind, EntryType::GNULongName | EntryType::XHeader) {
            limits::check("the length of a name in the archive", size, limits::ARCHIVE_NAME_BYTES)?;
            extended.note(kind, &archive.section((at, size))?.unwrap_or_default());
            size
        } else if kind == EntryType::GNULongLink {
            size
        } else {
            let Extended { name, size: long_size, is_sparse } = std::mem::take(&mut extended);
            let mut continued = kind.is_gnu_sparse() && header.as_gnu().is_some_and(|gnu| gnu.is_extended());
            while continued {
                continued = archive.section((at, BLOCK))?.is_some_and(|map| map[504] == 1);
                at += BLOCK;
            }
            let size = long_size.unwrap_or(size);
            if kind.is_file() || kind.is_contiguous() || kind.is_gnu_sparse() {
                let name = plain_name(name.as_deref().unwrap_or(&header.path_bytes()));
                name_bytes += name.as_os_str().len() as u64;
                limits::check("the size in bytes of the archive's names", name_bytes, limits::FEATURE_BYTES / 4)?;
                let present = size.min(archive.range.end.saturating_sub(at));
                let content = Stream {
                    path: archive.path.join(&name),
                    range: 0..present,
                    base: at,
                    length: present,
                    inflated: Default::default(),
                    ..archive.clone()
                };
                let modified = modified(header);
                let is_sparse = is_sparse || kind.is_gnu_sparse();
                members.insert(name, Member { content, cut_off: size - present, modified, is_sparse });
            }
            size
        };
        at = at.saturating_add(size.div_ceil(BLOCK).saturating_mul(BLOCK));
    }
    match gap {
        Some((_, true)) => {}
        Some((start, false)) => report(start, at - start, Defect::Garbled),
        None => report(archive.range.end, 0, Defect::CutByUnknownAmount),
    }
    Ok(members)
}

/// The end of the second that a member was last written in. Reproducible archives give time 0 to all.
fn modified(header: &Header) -> Option<SystemTime> {
    let seconds = header.mtime().ok().filter(|seconds| (1..1 << 40).contains(seconds))?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::new(seconds, 999_999_999))
}

/// A name without `/`, `.` and `..`, so that it reads as a place inside the archive.
fn plain_name(name: &[u8]) -> PathBuf {
    Path::new(OsStr::from_bytes(name)).components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

/// The member that holds the recording's header.
fn choose(members: &Members, is_whole: bool) -> Result<(&Path, &Member), Cause> {
    let mut found = Vec::new();
    for (name, member) in members {
        if FileHeader::endian(&member.content.section((0, 16))?.unwrap_or_default()).is_some() {
            found.push((name.as_path(), member));
        }
    }
    // perf keeps the recording that it replaces.
    let is_old = |name: &Path| name.iter().any(|part| part.as_bytes().ends_with(b".old"));
    if !found.iter().all(|(name, _)| is_old(name)) {
        found.retain(|(name, _)| !is_old(name));
    }
    let is_bundle = || {
        members
            .keys()
            .any(|name| name.starts_with(".build-id") || name.starts_with(".fastreport") || name.ends_with("elf"))
    };
    Err(match found[..] {
        [only] => return Ok(only),
        [] if members.values().any(|member| member.is_sparse) => sparse(),
        [] if !is_whole => {
            Cause::Archive("the archive is damaged, and the recording's header is not in what is left".into())
        }
        [] if is_bundle() => Cause::NotARecording("it is a `perf archive` bundle; give it to --buildid-dir"),
        [] => Cause::NotARecording("it is an archive with no recording in it; compressed members are not opened"),
        [(first, _), (second, _), ..] => Cause::Archive(format!(
            "the archive holds {} recordings, such as {} and {}; unpack it and name those you want",
            found.len(),
            shown(first),
            shown(second)
        )),
    })
}

fn sparse() -> Cause {
    Cause::Archive("it is stored as a sparse file (tar -S); unpack the archive first".into())
}

/// Copies the files that may hold names for the recording in `folder`.
fn enclose(members: &Members, folder: &Path) -> Result<Vec<Enclosed>, Cause> {
    const PATTERNS: [(&str, &str); 4] =
        [("jit-", ".dump"), ("perf-", ".map"), ("perf.symbols", ".tar.bz2"), ("perf.symbols", ".tar")];
    let wanted = members.iter().filter(|(_, member)| !member.is_sparse).filter_map(|(name, member)| {
        let kernel = name.strip_prefix(folder).ok().filter(|inside| inside.parent() == Some(Path::new("kcore_dir")));
        let base = name.file_name()?.to_str()?;
        let holds_names = PATTERNS.iter().any(|(start, end)| base.starts_with(start) && base.ends_with(end));
        Some((kernel.or(holds_names.then(|| Path::new(base)))?, &member.content))
    });
    let copy = |(name, content): (&Path, &Stream)| {
        const STEP: u64 = 1 << 20;
        let mut copy = Scratch::new()?;
        let length = content.range.end;
        for offset in (0..length).step_by(STEP as usize) {
            copy.append(&content.section((offset, STEP.min(length - offset)))?.unwrap_or_default())?;
        }
        Ok(Enclosed { name: name.to_owned(), copy: copy.finish()? })
    };
    wanted.take(limits::ENCLOSED_FILES).map(copy).collect()
}
