//! The command line: arguments, progress, pager and exit status. Parsing and attribution are the libraries'.

mod allocator;
mod args;
mod commands;
mod destination;
mod draft;
mod failure;
mod heaps;
mod input;
mod inputs;
mod out_of_memory;
mod pager;
mod perf_config;
mod pool;
mod real_perf;
mod staging;
mod terminal;
mod warnings;

use std::process::ExitCode;
use std::sync::Arc;

use crate::args::Command;
use crate::args::invocation::Invocation;
use crate::failure::Failure;

fn main() -> ExitCode {
    heaps::configure();
    // Once this signal is caught, a write past the limit on file size fails like one to a full disk.
    _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
    let words: Vec<_> = std::env::args_os().collect();
    let definition = args::definition();
    let command = match Invocation::of(words.clone(), &definition) {
        Invocation::Ours(words) => args::parse(definition, words, true),
        Invocation::ImpliedReport(words) => args::parse(definition, words, false),
        Invocation::Perfs(word) => Err(real_perf::run(&word, &words[1..])),
    };
    let outcome = command.and_then(|command| match command {
        Command::Report(args) => commands::report::run(*args),
        Command::Script(args) => commands::script::run(&args),
        Command::Annotate(args) => commands::annotate::run(*args),
        Command::Rewrite(args) => commands::rewrite::run(&args),
        Command::Diff(args) => commands::diff::run(&args),
        Command::Batch(args) => commands::batch::run(&args),
        Command::Archive(args) => commands::archive::run(&args),
        Command::Info(args) => commands::info::run(&args),
        Command::Explain(args) => commands::explain::run(&args),
        Command::Evlist(args) => commands::lists::evlist(&args),
        Command::BuildidList(args) => commands::lists::buildid_list(&args),
        Command::Version => commands::lists::version(),
        Command::Completions { shell } => commands::generate::completions(shell),
        Command::Manpages { folder } => commands::generate::manual_pages(&folder),
    });
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
