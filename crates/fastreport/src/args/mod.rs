//! The flags, defined once for parsing, help, completions and manual pages.

mod abbreviations;
pub mod annotate;
pub mod archive;
pub mod batch;
mod call_graph;
pub mod common;
pub mod diff;
mod interface;
pub mod invocation;
pub mod keys;
pub mod lists;
pub mod output;
mod perf_only;
pub mod report;
pub mod rewrite;
pub mod samples;
pub mod script;
pub mod trust;
pub mod values;
mod view;

use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::failure::Failure;
use crate::warnings::warn;

const EXAMPLES: &str = "\
Examples:
  fastreport perf.data.dir                     the table, with call graphs if there are stacks
  fastreport perf.data.dir -o report.html      a page with a flame graph, to explore or to send
  fastreport script perf.data.dir              every sample, as `perf script` prints it
  fastreport annotate --by-line FUNCTION       the cost of each of its source lines
  fastreport diff before.data after.data       what got slower
  fastreport batch recordings/ -o reports/     a report for each recording, and a merged one";

const REPORT_EXAMPLES: &str = "\
Examples:
  fastreport perf.data.dir                     the table, with call graphs if there are stacks
  fastreport -s dso --no-children -g none      time by object, in ./perf.data
  fastreport a.data b.data -s host,sym         several recordings as one
  fastreport -o flame.svg -o table.csv         two outputs from one reading
  perf record -o - -- make | fastreport -i -   straight from the recorder";

const SCRIPT_EXAMPLES: &str = "\
Examples:
  fastreport script perf.data.dir | inferno-collapse-perf
  fastreport script -F +pid,+srcline --time 10%/3 --comms worker
  fastreport script -F +ip -o samples.parquet";

/// A fast, accurate replacement for `perf report` and `perf script`.
///
/// Without a command, `report` is meant: `fastreport PATH` reports on a recording. perf's other commands, such as
/// `record` and `stat`, are handed to the real perf.
#[derive(Parser)]
#[command(name = "fastreport", version, after_help = EXAMPLES, args_override_self = true, infer_long_args = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Browse the profile, or print it as a table, like `perf report`
    #[command(after_help = REPORT_EXAMPLES)]
    Report(Box<report::ReportArgs>),
    /// Print every sample in order of time, like `perf script`
    #[command(after_help = SCRIPT_EXAMPLES)]
    Script(Box<script::ScriptArgs>),
    /// Show the cost of each instruction and source line of a function, like `perf annotate`
    #[command(after_help = annotate::EXAMPLES)]
    Annotate(Box<annotate::AnnotateArgs>),
    /// Write a recording again, so that perf and other readers get it right
    Rewrite(Box<rewrite::RewriteArgs>),
    /// Compare the cost of each function before and after a change
    Diff(Box<diff::DiffArgs>),
    /// Report on every recording in a folder, merge them and write an index
    Batch(Box<batch::BatchArgs>),
    /// Gather the binaries, debug files and JIT files that a recording needs on another machine
    Archive(Box<archive::ArchiveArgs>),
    /// Describe a recording, and say how far a report on it can be trusted
    Info(Box<trust::InfoArgs>),
    /// Show the records and the symbol source behind the name of one address
    Explain(Box<trust::ExplainArgs>),
    /// List a recording's events, like `perf evlist`
    Evlist(Box<lists::EvlistArgs>),
    /// List a recording's objects with their build ids, like `perf buildid-list`
    BuildidList(Box<lists::BuildIdListArgs>),
    /// Print the version
    Version,
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages to a folder
    Manpages { folder: PathBuf },
}

pub fn definition() -> clap::Command {
    perf_only::add_to(Cli::command())
}

/// Exits by itself for `--help`, `--version` and what clap refuses. `is_named` says that the user typed the command.
pub fn parse(definition: clap::Command, mut words: Vec<OsString>, is_named: bool) -> Result<Command, Failure> {
    if let Some(mut command) = words.get(1).and_then(|word| definition.find_subcommand(word)).cloned() {
        command.build();
        abbreviations::spell_out(command.get_name(), &mut words);
        words = apply_negations(&command, words);
    }
    let matches = definition.get_matches_from(words);
    perf_only::refuse(&matches).map_err(Failure::Usage)?;
    let mut command = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command;
    if let Command::Report(args) = &mut command {
        args.take_symbol(is_named);
    }
    Ok(command)
}

/// perf lets `--no-X` take back any switch `--X`, and `--no-call-graph` stands for `-g none`.
fn apply_negations(command: &clap::Command, words: Vec<OsString>) -> Vec<OsString> {
    let flag = |name: &str| command.get_arguments().find(|argument| argument.get_long() == Some(name));
    let mut kept = Vec::<OsString>::new();
    for word in words {
        let unknown = word.to_str().and_then(|word| word.strip_prefix("--")).filter(|name| flag(name).is_none());
        match unknown.and_then(|name| flag(name.strip_prefix("no-")?)) {
            Some(negated) if negated.get_id() == "call_graph" => kept.push("--call-graph=none".into()),
            Some(negated) if negated.get_num_args().is_some_and(|count| !count.takes_values()) => {
                let spellings = [
                    negated.get_long().map(|name| format!("--{name}")),
                    negated.get_short().map(|letter| format!("-{letter}")),
                ];
                kept.retain(|earlier| !spellings.iter().flatten().any(|spelling| earlier == spelling.as_str()));
            }
            _ => kept.push(word),
        }
    }
    kept
}

/// The recordings that were named, or else a pipe on standard input, or else `perf.data`.
fn inputs(named: Vec<PathBuf>) -> Vec<PathBuf> {
    if !named.is_empty() {
        return named;
    }
    let piped = std::fs::metadata("/dev/stdin").is_ok_and(|metadata| metadata.file_type().is_fifo());
    vec![if piped && (!Path::new("perf.data").exists() || pipe_has_data()) { "-" } else { "perf.data" }.into()]
}

/// A job may inherit a pipe that nothing will ever be written to. A recorder writes its header at once.
fn pipe_has_data() -> bool {
    let stdin = std::io::stdin();
    let mut watched = [PollFd::new(&stdin, PollFlags::IN)];
    if poll(&mut watched, Some(&Timespec { tv_sec: 3, tv_nsec: 0 })) == Ok(0) {
        warn("nothing came on standard input, so perf.data is read; name either with -i");
    }
    watched[0].revents().contains(PollFlags::IN)
}

#[test]
fn the_definition_is_consistent() {
    definition().debug_assert();
}
