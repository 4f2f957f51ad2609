//! A process that is running on this machine in a container: in other namespaces than ours, or under another root.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use fastreport_units::{Bias, Pid};

use crate::host::{self, LiveMapping};
use crate::request::Mapping;

/// The kernel's own limit.
const MOST_LINKS: usize = 40;
/// `USER_HZ` is 100 wherever perf runs.
const TICK_MILLISECONDS: u64 = 10;

pub(crate) struct Process {
    /// Its folder in `/proc`.
    folder: PathBuf,
    /// The id that it knows itself by.
    pub own_pid: Pid,
    pub started: SystemTime,
    mappings: Vec<LiveMapping>,
}

impl Process {
    /// `None` if it sees what we see, if it is gone, or if we may not look into it.
    pub fn in_container(pid: Pid) -> Option<Self> {
        let folder = PathBuf::from(format!("/proc/{pid}"));
        let identity = |path: PathBuf| fs::metadata(path).ok().map(|status| (status.dev(), status.ino()));
        let differs = |name: &str| {
            identity(folder.join(name)).is_some_and(|its| Some(its) != identity(Path::new("/proc/self").join(name)))
        };
        if !["ns/mnt", "ns/pid", "root"].into_iter().any(differs) {
            return None;
        }
        // Both files hold the process's name, which may be any bytes.
        let read = |name| Some(String::from_utf8_lossy(&fs::read(folder.join(name)).ok()?).into_owned());
        let status = read("status")?;
        let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
        let own_pid = ids.and_then(|ids| ids.split_ascii_whitespace().next_back()?.parse().ok()).map_or(pid, Pid::new);
        let ticks: u64 = read("stat")?.rsplit_once(')')?.1.split_ascii_whitespace().nth(19)?.parse().ok()?;
        let started = host::boot_time()?.checked_add(Duration::from_millis(ticks.checked_mul(TICK_MILLISECONDS)?))?;
        Some(Self { mappings: host::mappings_in(&folder), folder, own_pid, started })
    }

    /// What it has now where it had a part of a file, if that is the same part of one.
    pub fn file_at(&self, recorded: &Mapping) -> Option<&LiveMapping> {
        let bias = Bias::of_mapping(recorded.span.start, recorded.offset);
        self.overlapping(recorded)
            .find(|live| live.inode != 0 && Bias::of_mapping(live.span.start, live.offset) == bias)
    }

    pub fn has_code_at(&self, recorded: &Mapping) -> bool {
        self.overlapping(recorded).any(|live| live.is_executable)
    }

    fn overlapping(&self, recorded: &Mapping) -> impl Iterator<Item = &LiveMapping> + use<'_> {
        let span = recorded.span;
        self.mappings.iter().filter(move |live| !live.span.intersection(span).is_empty())
    }

    /// A path to the mapped file itself, even if it was deleted. Only a privileged user can follow it.
    pub fn mapped_file(&self, live: &LiveMapping) -> PathBuf {
        self.folder.join(format!("map_files/{:x}-{:x}", live.span.start, live.span.end))
    }

    /// Where we find what it calls `path`. The kernel would follow a link that starts with `/` from our root.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        resolve_under(&self.folder.join("root"), path)
    }
}

fn resolve_under(root: &Path, path: &Path) -> Option<PathBuf> {
    let steps = |path: &Path| -> Vec<OsString> {
        let moves = path.components().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
        moves.rev().map(|part| part.as_os_str().to_owned()).collect()
    };
    let mut waiting = steps(path);
    let mut inside = PathBuf::new();
    let mut links = 0;
    while let Some(step) = waiting.pop() {
        if step == ".." {
            inside.pop();
            continue;
        }
        let next = root.join(&inside).join(&step);
        if !next.symlink_metadata().ok()?.is_symlink() {
            inside.push(step);
            continue;
        }
        links += 1;
        if links > MOST_LINKS {
            return None;
        }
        let target = fs::read_link(next).ok()?;
        if target.is_absolute() {
            inside.clear();
        }
        waiting.extend(steps(&target));
    }
    Some(root.join(inside))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_stay_inside_the_root() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("root");
        fs::create_dir_all(root.join("var/tmp")).unwrap();
        fs::write(root.join("var/tmp/file"), "").unwrap();
        fs::write(folder.path().join("outside"), "").unwrap();
        for (target, name) in [("/var/tmp", "tmp"), ("../../../var", "up"), ("../outside", "out"), ("/loop", "loop")] {
            symlink(target, root.join(name)).unwrap();
        }
        for path in ["/tmp/file", "/up/tmp/file", "/../tmp/../tmp/./file"] {
            assert_eq!(resolve_under(&root, Path::new(path)), Some(root.join("var/tmp/file")), "{path}");
        }
        for path in ["/out", "/../outside", "/loop"] {
            assert_eq!(resolve_under(&root, Path::new(path)), None, "{path}");
        }
    }
}
