//! Facts about the machine that makes the report.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use fastreport_units::{FileOffset, RuntimeAddr, Span};

use crate::build_id::BuildId;
use crate::request::{Device, Origin};

pub(crate) struct Host {
    name: Option<String>,
    pub release: Option<String>,
    kernel_build_id: Option<BuildId>,
}

pub(crate) static HOST: LazyLock<Host> = LazyLock::new(|| {
    let setting = |path| fs::read_to_string(path).ok().map(|text| text.trim_end().to_owned());
    Host {
        name: setting("/proc/sys/kernel/hostname"),
        release: setting("/proc/sys/kernel/osrelease"),
        kernel_build_id: build_id_in("/sys/kernel/notes"),
    }
});

/// Whether a recording was made under the kernel build that is running now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SameKernel {
    Yes,
    No,
    /// Nothing says otherwise, but more evidence is needed.
    Perhaps,
}

impl Host {
    /// A recording that names no host, as a killed recorder's does, counts as made here.
    pub fn made(&self, origin: &Origin) -> bool {
        origin.hostname.is_none() || origin.hostname == self.name
    }

    pub fn runs_kernel_of(&self, origin: &Origin, build_id: Option<BuildId>) -> SameKernel {
        if let (Some(recorded), Some(running)) = (build_id, self.kernel_build_id) {
            return if recorded == running { SameKernel::Yes } else { SameKernel::No };
        }
        match &origin.os_release {
            Some(_) if origin.os_release != self.release => SameKernel::No,
            Some(_) if origin.hostname.is_some() && self.made(origin) => SameKernel::Yes,
            None if !self.made(origin) => SameKernel::No,
            _ => SameKernel::Perhaps,
        }
    }
}

fn build_id_in(notes: &str) -> Option<BuildId> {
    BuildId::in_notes(&fs::read(notes).ok()?, cfg!(target_endian = "big"), 4)
}

/// The build id of the loaded module `name`.
pub(crate) fn module_build_id(name: &[u8]) -> Option<BuildId> {
    let name = str::from_utf8(name.strip_prefix(b"[")?.strip_suffix(b"]")?).ok()?;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_plain.then(|| build_id_in(&format!("/sys/module/{name}/notes/.note.gnu.build-id")))?
}

/// Where the module `name` is loaded now.
pub(crate) fn module_address(name: &[u8]) -> Option<RuntimeAddr> {
    let name = name.strip_prefix(b"[")?.strip_suffix(b"]")?;
    let modules = fs::read_to_string("/proc/modules").ok()?;
    let line = modules.lines().find(|line| line.split(' ').next().is_some_and(|own| own.as_bytes() == name))?;
    let address = line.split(' ').find_map(|field| field.strip_prefix("0x"))?;
    u64::from_str_radix(address, 16).ok().filter(|&address| address != 0).map(RuntimeAddr)
}

pub(crate) fn boot_time() -> Option<SystemTime> {
    let uptime = fs::read_to_string("/proc/uptime").ok()?;
    SystemTime::now().checked_sub(Duration::try_from_secs_f64(uptime.split(' ').next()?.parse().ok()?).ok()?)
}

/// Whether the recording is known to be older than this boot.
pub(crate) fn booted_since(origin: &Origin) -> bool {
    let earliest_boot = || boot_time()?.checked_sub(Duration::from_secs(1));
    origin.recorded_until.is_some_and(|until| earliest_boot().is_some_and(|boot| until < boot))
}

/// One line of `/proc/PID/maps`.
#[derive(Clone, Copy)]
pub(crate) struct LiveMapping {
    pub span: Span<RuntimeAddr>,
    pub is_executable: bool,
    pub offset: FileOffset,
    pub device: Device,
    pub inode: u64,
    is_vdso: bool,
}

pub(crate) fn own_mappings() -> Vec<LiveMapping> {
    mappings_in(Path::new("/proc/self"))
}

/// Those of the process with this folder in `/proc`.
pub(crate) fn mappings_in(folder: &Path) -> Vec<LiveMapping> {
    let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let parse = |line: &str| {
        let mut fields = line.split_ascii_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let is_executable = fields.next()?.contains('x');
        let offset = FileOffset(hex(fields.next()?)?);
        let (major, minor) = fields.next()?.split_once(':')?;
        Some(LiveMapping {
            span: Span { start: RuntimeAddr(hex(start)?), end: RuntimeAddr(hex(end)?) },
            is_executable,
            offset,
            device: Device { major: hex(major)?.try_into().ok()?, minor: hex(minor)?.try_into().ok()? },
            inode: fields.next()?.parse().ok()?,
            is_vdso: fields.next() == Some("[vdso]"),
        })
    };
    let maps = fs::read(folder.join("maps")).unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().filter_map(parse).collect()
}

/// A copy of this process's vdso.
pub(crate) fn own_vdso() -> Option<Vec<u8>> {
    let mapping = own_mappings().into_iter().find(|mapping| mapping.is_vdso)?;
    let mut image = vec![0; usize::try_from(mapping.span.length()).ok()?];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut image, mapping.span.start.0).ok()?;
    Some(image)
}
