//! Which command the words of a command line are for: one of ours, or one that only perf has.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use fastreport_format::{Sniffed, sniff};

use super::perf_only;
use crate::real_perf;
use crate::warnings::warn;

/// Our commands that give way to a recording of their name, as all of perf's do.
const YIELDING: [&str; 5] = ["annotate", "archive", "buildid-list", "evlist", "version"];
/// perf's options that ask about perf itself.
const ABOUT_PERF: [&str; 5] = ["--list-cmds", "--list-opts", "--exec-path", "--html-path", "-vv"];

pub enum Invocation {
    /// The words with one of our commands first, or with a request for help or for the version.
    Ours(Vec<OsString>),
    /// The words with `report` put first, as none was a command.
    ImpliedReport(Vec<OsString>),
    /// The word that calls for perf.
    Perfs(String),
}

/// Whether the program was started through a link named `perf`.
fn is_named_perf(words: &[OsString]) -> bool {
    words.first().is_some_and(|program| Path::new(program).file_name().is_some_and(|name| name == "perf"))
}

/// A folder such as `test` or `bench` is no reason to keep a command from perf.
fn is_recording(path: &Path) -> bool {
    if path.is_dir() {
        return is_recording(&path.join("data"));
    }
    path.exists() && !matches!(sniff(path), Ok(Sniffed::Other))
}

/// How many words the option that starts with `word` takes up, if it may come before the command.
fn leading_option(word: &str) -> Option<usize> {
    match word.split_once('=').map_or(word, |(name, _)| name) {
        "--jobs" | "--buildid-dir" | "--debug" | "--debug-file" | "--debugfs-dir" if !word.contains('=') => Some(2),
        "--jobs" | "--buildid-dir" | "--debug" | "--debug-file" | "--debugfs-dir" => Some(1),
        "--no-pager" | "--timings" | "--paginate" | "-p" => Some(1),
        "-j" => Some(2),
        _ => word.starts_with("-j").then_some(1),
    }
}

impl Invocation {
    pub fn of(mut words: Vec<OsString>, definition: &clap::Command) -> Self {
        let text = |index: usize| words.get(index).and_then(|word| word.to_str()).unwrap_or_default();
        let mut options = Vec::new();
        let mut at = 1;
        while let Some(length) = leading_option(text(at)) {
            options.extend(words.get(at..at + length));
            at += length;
        }
        let word = text(at);
        let is_perfs = |word: &str| perf_only::is_command(word) && definition.find_subcommand(word).is_none();
        let names_recording = is_recording(Path::new(word));
        let rest = words.get(at + 1..).unwrap_or_default();

        if let Some(command) = definition.find_subcommand(word)
            && !(names_recording && YIELDING.contains(&word))
        {
            if is_about_this_machine(word, rest) {
                return Self::Perfs(word.to_owned());
            }
            let kept = options.into_iter().filter(|option| applies(option, command)).flatten();
            return Self::Ours([&words[0], &words[at]].into_iter().chain(kept).chain(rest).cloned().collect());
        }
        if word == "help" && is_perfs(text(at + 1)) {
            return Self::Perfs(format!("help {}", text(at + 1)));
        }
        if at == 1 && matches!(word, "help" | "-h" | "--help" | "-V" | "--version") {
            return Self::Ours(words);
        }
        // Under perf's name, a word that is not ours may be an alias, or a command of a newer perf.
        let is_other_word = is_named_perf(&words) && !word.starts_with('-') && !Path::new(word).exists();
        let has_come_back = real_perf::has_come_back(words.get(1..).unwrap_or_default());
        let asks_perf = ABOUT_PERF.contains(&word) && rest.is_empty() && (word != "-vv" || is_named_perf(&words));
        if (is_perfs(word) && !names_recording) || is_other_word || asks_perf || has_come_back {
            return Self::Perfs(word.to_owned());
        }
        if is_named_perf(&words) && word == "-v" && rest.is_empty() {
            return Self::Ours(vec![words[0].clone(), "version".into()]);
        }
        words.insert(words.len().min(1), "report".into());
        Self::ImpliedReport(words)
    }
}

/// Whether a command of ours is asked about the running kernel, a program or perf's build, not a recording.
fn is_about_this_machine(command: &str, flags: &[OsString]) -> bool {
    let asked: &[&str] = match command {
        "version" => &["--build-options"],
        "buildid-list" => &["-k", "--kernel", "-m", "--kernel-maps"],
        _ => &[],
    };
    let is_program = |word: &OsString| {
        let mut magic = [0; 4];
        let read =
            Path::new(word).is_file() && File::open(word).and_then(|mut file| file.read_exact(&mut magic)).is_ok();
        read && magic == *b"\x7fELF"
    };
    let names_program = command == "buildid-list"
        && flags.windows(2).any(|pair| (pair[0] == "-i" || pair[0] == "--input") && is_program(&pair[1]));
    names_program || flags.iter().any(|flag| asked.iter().any(|asked| flag == asked))
}

/// Whether an option before the command is to be given to it. The others cannot change its result.
fn applies(option: &[OsString], command: &clap::Command) -> bool {
    let word = option[0].to_str().unwrap_or_default();
    let (name, attached) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
    let long = if name.starts_with("-j") { "jobs" } else { name.trim_start_matches('-') };
    if !command.get_arguments().any(|argument| argument.get_long() == Some(long)) {
        return false;
    }
    // To perf, a cache that has not been made yet is an empty one.
    let value = option.get(1).map(Path::new).or(attached.map(Path::new));
    if let Some(cache) = value
        && long == "buildid-dir"
        && !cache.exists()
    {
        warn(&format!("--buildid-dir: {} does not exist", cache.display()));
        return false;
    }
    true
}
