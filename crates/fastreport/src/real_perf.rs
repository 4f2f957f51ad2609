//! Handing a command line to the real perf.
//!
//! The first `perf` on the PATH may be this program, another copy of it, or a script that starts it. So the environment
//! lists those that have been tried, and a command line that comes back goes on to the next.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{Access, access};

use crate::failure::Failure;

/// A command that perf records inherits the variable, and may start perf itself, so its name depends on the arguments.
fn variable(arguments: &[OsString]) -> String {
    format!("FASTREPORT_TRIED_{:016X}", BuildHasherDefault::<DefaultHasher>::default().hash_one(arguments))
}

/// Whether these arguments were on their way to the real perf already.
pub fn has_come_back(arguments: &[OsString]) -> bool {
    env::var_os(variable(arguments)).is_some()
}

/// Replaces this process with perf. It returns only if that cannot be done. `word` is what called for perf.
pub fn run(word: &str, arguments: &[OsString]) -> Failure {
    let variable = variable(arguments);
    let tried = env::var(&variable).unwrap_or_default();
    let own = env::current_exe().ok().and_then(|path| identity(&path));
    let is_new = |id: &String| own.as_ref() != Some(id) && !tried.split(' ').any(|tried| tried == id);
    let Some((perf, id)) = candidates().into_iter().find(|(_, id)| is_new(id)) else {
        let command = format!("perf {word}");
        return Failure::Usage(format!(
            "`{}` is perf's to run, and there is no real perf on the PATH; install it, or see `fastreport --help`",
            command.trim_end()
        ));
    };
    let error = Command::new(&perf).args(arguments).env(variable, format!("{tried} {id}")).exec();
    anyhow::Error::new(error).context(perf.display().to_string()).into()
}

/// Each program named `perf` on the PATH, with its identity.
fn candidates() -> Vec<(PathBuf, String)> {
    let path = env::var_os("PATH").unwrap_or_default();
    let files = env::split_paths(&path).map(|folder| Path::new(".").join(folder).join("perf"));
    let programs = files.filter(|file| file.is_file() && access(file, Access::EXEC_OK).is_ok());
    programs.filter_map(|program| identity(&program).map(|id| (program, id))).collect()
}

/// What is the same for all links to a file.
fn identity(path: &Path) -> Option<String> {
    fs::metadata(path).ok().map(|metadata| format!("{}:{}", metadata.dev(), metadata.ino()))
}
