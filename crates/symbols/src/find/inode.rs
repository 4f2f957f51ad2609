//! Whether a file is still the one that an MMAP2 record describes.

use std::fs::{File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use fastreport_units::RuntimeAddr;

use super::shortage::alone_if_need_be;
use crate::request::{Device, Inode};
use crate::{bytes, host};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Same,
    /// Not the recorded file, for the reason given.
    Other(&'static str),
    /// It is on another device than the recorded one, so its number proves nothing.
    Elsewhere {
        same_number: bool,
    },
}

impl Verdict {
    pub fn has_other_number(self) -> bool {
        matches!(self, Self::Other(_) | Self::Elsewhere { same_number: false })
    }
}

pub(super) fn compare(path: &Path, recorded: Inode, recorded_until: Option<SystemTime>) -> Verdict {
    let compare = || bytes::open(path).and_then(|file| Ok(verdict(&file, &file.metadata()?, recorded, recorded_until)));
    alone_if_need_be(compare).unwrap_or(Verdict::Elsewhere { same_number: false })
}

fn verdict(file: &File, status: &Metadata, recorded: Inode, recorded_until: Option<SystemTime>) -> Verdict {
    let device = recorded.device;
    let by_stat = (Device { major: libc::major(status.dev()), minor: libc::minor(status.dev()) }, status.ino());
    let mut views = vec![by_stat];
    // Btrfs and overlayfs, which have no device of their own, give `stat` other numbers than they
    // give a mapping. Our own mapping of the file shows what the recorder would have seen.
    if by_stat != (device, recorded.number) && by_stat.0.major == 0 {
        views.extend(as_mapped(file));
    }
    if !views.contains(&(device, recorded.number)) {
        let same_number = views.iter().any(|view| view.1 == recorded.number);
        return if !same_number && views.iter().any(|view| view.0 == device) {
            Verdict::Other("is not the file that was recorded (its inode differs)")
        } else {
            Verdict::Elsewhere { same_number }
        };
    }
    // Records that perf makes up itself hold a generation of 0 or 1.
    if let Ok(recorded @ 2..) = u32::try_from(recorded.generation)
        && generation(file).is_some_and(|now| now != 0 && now != recorded)
    {
        return Verdict::Other("was replaced after the recording (its inode was reused)");
    }
    // The change time would not do: the build-id cache links to the file, which moves it.
    let written = [status.modified().ok(), status.created().ok()].into_iter().flatten();
    let now = SystemTime::now();
    if recorded_until.is_some_and(|until| written.into_iter().any(|time| until < time && time <= now)) {
        return Verdict::Other("was rewritten after the recording");
    }
    Verdict::Same
}

#[allow(unsafe_code)]
fn as_mapped(file: &File) -> Option<(Device, u64)> {
    // SAFETY: the mapping is never read.
    let map = unsafe { memmap2::MmapOptions::new().len(1).map(file) }.ok()?;
    let address = RuntimeAddr(map.as_ptr().addr() as u64);
    let mapping = host::own_mappings().into_iter().find(|own| own.span.contains(address))?;
    Some((mapping.device, mapping.inode))
}

#[allow(unsafe_code)]
fn generation(file: &File) -> Option<u32> {
    // The request is declared for a long, but file systems write an int.
    let mut answer = [0u32; 2];
    // SAFETY: the descriptor is open, and the request writes at most a long to `answer`.
    let status = unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, answer.as_mut_ptr()) };
    (status == 0).then_some(answer[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_inode_is_told_by_its_generation_where_there_is_one() {
        let path = std::env::current_exe().unwrap();
        let file = bytes::open(&path).unwrap();
        let (device, number) = as_mapped(&file).unwrap();
        let is_same = |generation: u32| {
            compare(&path, Inode { device, number, generation: generation.into() }, None) == Verdict::Same
        };
        let own = generation(&file).unwrap_or(0);
        assert!(is_same(own) && is_same(0));
        assert_eq!(is_same((own ^ 4) | 2), own == 0);
    }
}
