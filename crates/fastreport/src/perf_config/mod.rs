//! perf's configuration: `/etc/perfconfig` and then `~/.perfconfig`, or only the file that `PERF_CONFIG` names.
//!
//! `buildid.dir` says where files are, so it always holds. The other settings change what is printed, so they hold
//! only where a person reads it, or where a script that was written for perf does: see [`Defaults`].

mod syntax;

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use self::syntax::Assignment;
use crate::failure::say;
use crate::terminal;
use crate::warnings::warn;

const SYSTEM_FILE: &str = "/etc/perfconfig";
const LARGEST_FILE: u64 = 1 << 20;

/// In the order in which they were read. Later settings win.
static FILES: LazyLock<Vec<ConfigFile>> = LazyLock::new(|| paths().into_iter().filter_map(ConfigFile::read).collect());

struct ConfigFile {
    path: PathBuf,
    assignments: Vec<Assignment>,
}

impl ConfigFile {
    fn read(path: PathBuf) -> Option<Self> {
        let mut bytes = Vec::new();
        match File::open(&path).and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut bytes)) {
            Ok(0) => return None,
            Ok(_) => {}
            Err(error) => {
                warn(&format!("{}: {error}; perf's settings in it are ignored", path.display()));
                return None;
            }
        }
        let parsed = syntax::parse(&String::from_utf8_lossy(&bytes));
        if let Some(line) = parsed.bad_line {
            let cause = "not `[section]` or `name = value` in UTF-8, so the rest of the file is ignored";
            warn(&format!("{}:{line}: {cause}", path.display()));
        }
        Some(Self { path, assignments: parsed.assignments })
    }
}

fn paths() -> Vec<PathBuf> {
    if let Some(only) = env::var_os("PERF_CONFIG").filter(|path| !path.is_empty()) {
        return vec![only.into()];
    }
    let is_off = |variable| env::var(variable).is_ok_and(|value| boolean(&value).unwrap_or(false));
    let mut paths = Vec::new();
    if !is_off("PERF_CONFIG_NOSYSTEM") && Path::new(SYSTEM_FILE).is_file() {
        paths.push(SYSTEM_FILE.into());
    }
    if !is_off("PERF_CONFIG_NOGLOBAL") {
        paths.extend(users_file());
    }
    paths
}

/// As in perf, another user's file is refused: `sudo` may keep `HOME`.
fn users_file() -> Option<PathBuf> {
    let path = env::home_dir()?.join(".perfconfig");
    let owner = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?.uid();
    if owner != 0 && owner != rustix::process::geteuid().as_raw() {
        warn(&format!(
            "{}: belongs to another user, so it is ignored; name it in PERF_CONFIG to use it",
            path.display()
        ));
        return None;
    }
    Some(path)
}

/// The files that were read, and are not empty.
pub fn files() -> Vec<PathBuf> {
    FILES.iter().map(|file| file.path.clone()).collect()
}

fn find(key: &str) -> Option<(&'static Path, &'static Assignment)> {
    FILES
        .iter()
        .rev()
        .find_map(|file| Some((&*file.path, file.assignments.iter().rfind(|assignment| assignment.key == key)?)))
}

/// The build-id caches that flags gave, or else the configured one. None at all stands for `~/.debug`.
pub fn buildid_dirs(given: &[PathBuf]) -> Vec<PathBuf> {
    if !given.is_empty() {
        return given.to_vec();
    }
    let configured = find("buildid.dir").map(|(_, assignment)| &assignment.value);
    configured.filter(|folder| !folder.is_empty()).map(PathBuf::from).into_iter().collect()
}

/// What one command takes from the configuration. It asks for a setting only if no flag has settled the matter:
///
/// ```text
/// let children = args.children.or_else(|| defaults.get("report.children", perf_config::boolean));
/// ```
pub struct Defaults {
    are_in_force: bool,
    left_aside: Vec<(&'static Path, &'static str)>,
}

impl Defaults {
    /// `prints_text` says that the command's only result is text on standard output.
    pub fn new(prints_text: bool) -> Self {
        let is_named_perf = env::args_os().next().is_some_and(|name| Path::new(&name).ends_with("perf"));
        Self { are_in_force: is_named_perf || (prints_text && terminal::is_interactive()), left_aside: Vec::new() }
    }

    /// The value of `key`, if it is set, in force and understood by `parse`.
    pub fn get<T>(&mut self, key: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let (path, Assignment { key, value, line }) = find(key)?;
        if !self.are_in_force {
            self.left_aside.push((path, key));
            return None;
        }
        parse(value).inspect_err(|cause| warn(&format!("{}:{line}: {key} is ignored: {cause}", path.display()))).ok()
    }

    /// Says which settings would have changed the output on a terminal.
    pub fn note_what_was_left_aside(&self) {
        for file in FILES.iter() {
            let keys: Vec<&str> =
                self.left_aside.iter().filter(|(path, _)| *path == file.path).map(|&(_, key)| key).collect();
            if !keys.is_empty() {
                say(&format!(
                    "note: {}: left aside {}; settings apply only to text on a terminal, or under the name `perf`, so use flags here",
                    file.path.display(),
                    keys.join(", ")
                ));
            }
        }
    }
}

pub fn boolean(value: &str) -> Result<bool, String> {
    match &*value.to_ascii_lowercase() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" | "" => Ok(false),
        number => {
            number.parse::<i64>().map(|number| number != 0).map_err(|_| format!("`{value}` is not true or false"))
        }
    }
}

pub fn percentage(value: &str) -> Result<f64, String> {
    let percent = value.parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.ok_or_else(|| format!("`{value}` is not a percentage"))
}
