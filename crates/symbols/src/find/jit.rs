//! Finding what a JIT wrote about its code.

use std::io;
use std::path::{Path, PathBuf};

use fastreport_units::Pid;

use super::archived::Stored;
use super::inode::{self, Verdict};
use super::running::CLOCK_SLACK;
use super::{Context, Named, first_of};
use crate::bytes::{self, FileVersion, Slice, as_path, read_through};
use crate::host::HOST;
use crate::index::{self, IndexEntry};
use crate::jitdump::{self, JitDump};
use crate::missing::{Missing, Reason};
use crate::perf_map;
use crate::request::{FileRequest, Mapping, Request};

const SUPPLY_MAP: &str = "have the runtime write a perf map (node --perf-basic-prof, java \
    -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit), and keep it in /tmp, beside the recording or under --symfs";
const SUPPLY_DUMP: &str = "put the file beside the recording, or under --symfs";

/// A jitdump that was read, for an archive to take along.
pub(crate) struct UsedDump {
    pub key: String,
    pub path: PathBuf,
    pub bundled: Option<Slice>,
}

enum Candidate {
    File(PathBuf),
    Archived(Stored),
}

/// What is known of where a JIT file is.
struct Search<'a> {
    recorded: &'a Path,
    remedy: &'a str,
    archived: Option<IndexEntry>,
    in_container: Option<PathBuf>,
    /// Whether this machine's file at the recorded path can be it.
    may_be_on_host: bool,
}

fn map_path(pid: Pid) -> PathBuf {
    format!("/tmp/perf-{}.map", pid.raw()).into()
}

pub(crate) fn no_binary(pid: Pid) -> Missing {
    Missing::new(Reason::NoFile, &map_path(pid), "JIT code has no binary", SUPPLY_MAP)
}

impl Search<'_> {
    /// Reads the first copy that can be read. These files carry no identity and process ids repeat, so a copy that
    /// was made for this recording comes before the original place.
    fn read<T>(self, context: &Context, parse: impl Fn(&Candidate) -> io::Result<T>) -> Result<T, Missing> {
        let has_symfs = context.options().symfs.is_some();
        let mut candidates = Vec::new();
        if has_symfs {
            candidates.push(Candidate::File(context.rooted(self.recorded)));
        }
        let archived = self.archived.and_then(|entry| context.stored(entry.members.first()?));
        candidates.extend(archived.map(Candidate::Archived));
        let saved = self.recorded.file_name().into_iter().flat_map(|name| context.origin.saved(Path::new(name)));
        candidates.extend(self.in_container.into_iter().chain(saved).map(Candidate::File));
        if self.may_be_on_host && (HOST.made(&context.origin) || !has_symfs && context.archive().is_none()) {
            candidates.push(Candidate::File(self.recorded.to_owned()));
        }
        let absent = Missing::new(Reason::NoFile, &context.rooted(self.recorded), "no such file", self.remedy);
        let Some((first, others)) = candidates.split_first() else { return Err(absent) };
        let attempt = |candidate: &Candidate| {
            parse(candidate).map_err(|error| Missing::from_io(candidate.path(), &error, self.remedy))
        };
        first_of(first, others, attempt).map_err(|missing| absent.or(missing))
    }
}

impl Candidate {
    fn path(&self) -> &Path {
        match self {
            Self::File(path) => path,
            Self::Archived(stored) => stored.path(),
        }
    }
}

fn parse_stored<T>(stored: &Stored, parse: impl FnOnce(&[u8]) -> io::Result<T>) -> io::Result<(T, Option<Slice>)> {
    let bytes = stored.bytes()?;
    let parsed = parse(&bytes)?;
    bytes.release();
    if bytes.is_intact() { Ok((parsed, Some(bytes))) } else { Err(bytes::changed()) }
}

pub(crate) fn perf_map(context: &Context, request: &Request, pid: Pid, code: &[Mapping]) -> Result<Named, Missing> {
    let in_container = context.live_runtime(code).and_then(|process| {
        let path = process.resolve(&map_path(process.own_pid))?;
        // In a container that was restarted, an earlier process had the same id.
        let written = path.metadata().ok()?.modified().ok()?;
        (process.started <= written.checked_add(CLOCK_SLACK)?).then_some(path)
    });
    let recorded = &map_path(pid);
    let archived = context.archived(request);
    let search = Search { recorded, remedy: SUPPLY_MAP, archived, in_container, may_be_on_host: true };
    let named = search.read(context, |candidate| {
        let (map, bundled) = match candidate {
            Candidate::File(path) => (context.shared.perf_map(path)?, None),
            Candidate::Archived(stored) => parse_stored(stored, |text| perf_map::parse(text))?,
        };
        if map.table.is_empty() {
            return Err(io::Error::other("has no lines of the form `START SIZE name`"));
        }
        Ok(Named { is_snapshot: map.is_snapshot, ..Named::from_list(map.table, candidate.path(), bundled) })
    })?;
    // A runtime that is still running goes on adding to its map.
    if !is_running(context, pid) {
        context.check_age(&named.source)?;
    }
    Ok(named)
}

fn is_running(context: &Context, pid: Pid) -> bool {
    HOST.made(&context.origin) && Path::new(&format!("/proc/{pid}")).exists()
}

pub(crate) fn dump(context: &Context, pid: Pid, request: &FileRequest) -> Result<JitDump, Missing> {
    let recorded = as_path(request.path.strip_suffix(b" (deleted)").unwrap_or(&request.path));
    let key = index::jitdump_key(pid, &request.path);
    let in_container = context.live_file(request).and_then(|live| {
        let paths = [live.process.resolve(recorded), Some(live.process.mapped_file(&live.mapping))];
        paths.into_iter().flatten().find(|path| inode::compare(path, live.inode, None) == Verdict::Same)
    });
    // Every container's first process writes `jit-1.dump`.
    let is_anothers = !context.options().ignore_inodes
        && request.inode.is_some_and(|inode| inode::compare(recorded, inode, None).has_other_number())
        && context.was_there_during_recording(recorded);
    let archived = context.archived_as(&key);
    let search = Search { recorded, remedy: SUPPLY_DUMP, archived, in_container, may_be_on_host: !is_anothers };
    let (mut dump, used) = search.read(context, |candidate| {
        let (dump, bundled) = match candidate {
            Candidate::File(path) if FileVersion::at(path)?.size() < jitdump::HEADER_SIZE => {
                return Err(io::Error::other("too short to be a jitdump file"));
            }
            Candidate::File(path) => (read_through(path, |input| jitdump::parse(input))?, None),
            Candidate::Archived(stored) => parse_stored(stored, |bytes| jitdump::parse(bytes))?,
        };
        Ok((dump, UsedDump { key: key.clone(), path: candidate.path().to_owned(), bundled }))
    })?;
    if !is_running(context, pid) {
        context.check_age(&used.path)?;
    }
    if let Some(file) = used.bundled.clone().or_else(|| bytes::map(&used.path).ok()) {
        dump.loads.iter_mut().for_each(|load| load.code.find_in(&file));
    }
    context.findings.dumps.push(used);
    Ok(dump)
}
