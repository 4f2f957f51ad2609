//! What the user and the recording say about the objects to find.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fastreport_units::{FileOffset, Pid, RuntimeAddr, Span, Timestamp};
use twox_hash::XxHash64;

use crate::build_id::BuildId;

/// The user's choices, which hold for every recording of a run.
#[derive(Clone, Default, Debug)]
pub struct Options {
    /// A directory that stands in for the recorded machine's root.
    pub symfs: Option<PathBuf>,
    pub kallsyms: Option<PathBuf>,
    pub vmlinux: Option<PathBuf>,
    /// Build-id caches and `perf archive` bundles. With none, `~/.debug` is searched.
    pub buildid_dirs: Vec<PathBuf>,
    /// debuginfod servers, separated by spaces. `None` is off.
    pub debuginfod: Option<String>,
    /// Where downloads are kept. `None` is the cache that other debuginfod clients use.
    pub debuginfod_cache: Option<PathBuf>,
    /// How long a server may stay silent. `None` is `DEBUGINFOD_TIMEOUT` seconds, or else 30.
    pub debuginfod_timeout: Option<Duration>,
    /// Use the file at a recorded path even if its inode says that it was replaced.
    pub ignore_inodes: bool,
    /// Give each unnamed `.eh_frame` range a symbol, `function@0xOFFSET`.
    pub group_stripped: bool,
    /// Choose among aliases by their demangled names, as perf does unless given `--no-demangle`.
    pub demangled_aliases: bool,
}

/// Where and when a recording was made, as far as it says.
#[derive(Clone, Default, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub hostname: Option<String>,
    pub os_release: Option<String>,
    pub arch: Option<String>,
    pub kernel_build_id: Option<BuildId>,
    /// The recording's file or directory, for what is stored in it or beside it.
    pub recording: Option<PathBuf>,
    /// The files that came in one archive with the recording: each one's name, and the path to open it by.
    pub enclosed: Vec<(PathBuf, PathBuf)>,
    /// When the recording was last written.
    pub recorded_until: Option<SystemTime>,
    /// The time of its last sample.
    pub last_sample: Option<Timestamp>,
    pub fingerprint: Option<Fingerprint>,
    /// When we opened it.
    pub opened: Option<SystemTime>,
    /// The inode number that it had then, if it is a directory.
    pub directory_inode: Option<u64>,
}

/// Tells a recording from all others, whatever it is named and however it is packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(u64);

impl Fingerprint {
    /// `landmark` is a time in the recording, such as its first sample's. Bundles store the result,
    /// so it must stay the same from version to version.
    pub fn of(hostname: &str, first_event_id: u64, landmark: Timestamp) -> Self {
        Self(XxHash64::oneshot(0, format!("{hostname} {first_event_id} {}", landmark.0).as_bytes()))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Origin {
    /// The places of a file called `name` that was saved in the recording or next to it.
    pub(crate) fn saved(&self, name: &Path) -> Vec<PathBuf> {
        let recording = self.recording.as_deref();
        let folders = [recording, recording.and_then(Path::parent)];
        self.enclosed(name).into_iter().chain(folders.into_iter().flatten().map(|folder| folder.join(name))).collect()
    }

    /// The place of a file that `perf record` wrote into the recording's directory.
    pub(crate) fn inside(&self, name: &str) -> Option<PathBuf> {
        self.enclosed(Path::new(name)).or_else(|| Some(self.recording.as_ref()?.join(name)))
    }

    pub(crate) fn enclosed(&self, name: &Path) -> Option<PathBuf> {
        self.enclosed.iter().find(|file| file.0 == name).map(|file| file.1.clone())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Device {
    pub major: u32,
    pub minor: u32,
}

/// A mapped file's identity in an MMAP2 record.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Inode {
    pub device: Device,
    pub number: u64,
    pub generation: u64,
}

/// Where a process had a part of an object.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Mapping {
    /// A process that outlived the recording, and may still have it.
    pub holder: Option<Pid>,
    pub span: Span<RuntimeAddr>,
    pub offset: FileOffset,
}

/// A program or library.
#[derive(Clone, Default, PartialEq, Eq, Hash, Debug)]
pub struct FileRequest {
    pub path: Vec<u8>,
    pub build_id: Option<BuildId>,
    /// The id was listed for a path that several files had, so it may be another one's.
    pub build_id_is_by_path: bool,
    /// A mapping record has this or a build id. So if there are both, perf read the id from a file as it finished.
    pub inode: Option<Inode>,
    /// Some of its mappings, to check a file's layout against and to find a process that still has it.
    pub mappings: Vec<Mapping>,
}

/// A symbol of the kernel, such as `_text`, and its address during the recording.
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct KernelReference {
    pub symbol: Vec<u8>,
    pub address: RuntimeAddr,
}

/// An object as a recording describes it. Each kind has its own meaning of "address".
#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub enum Request {
    /// Addresses are file offsets.
    File(FileRequest),
    /// Addresses are offsets from the mapping's start.
    Vdso {
        name: Vec<u8>,
        build_id: Option<BuildId>,
        /// It is that of a 32-bit process, which a 64-bit kernel keeps beside its own.
        is_32_bit: bool,
    },
    /// Addresses are run-time addresses.
    Kernel { build_id: Option<BuildId>, reference: Option<KernelReference> },
    /// A kernel module, named like `[a_b]`. Addresses are run-time addresses.
    Module { name: Vec<u8>, path: Vec<u8>, build_id: Option<BuildId>, start: RuntimeAddr, kernel: Box<Request> },
    /// The code listed in `/tmp/perf-PID.map`. Addresses are run-time addresses.
    PerfMap {
        pid: Pid,
        /// Some of the process's mappings of generated code.
        code: Vec<Mapping>,
    },
}
