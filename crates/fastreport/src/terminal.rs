//! What a person at a terminal gets and a pipeline does not: a progress bar, colour and a pager.

use std::env;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, bounded};
use fastreport_passes::session::Progress;
use indicatif::{ProgressBar, ProgressStyle};

use crate::failure::Failure;
use crate::pager::{self, WarningsFirst};
use crate::warnings;

/// A run that is over sooner than this shows no progress bar.
const PATIENCE: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(80);

/// Standard output without the standard library's line buffering.
fn stdout() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

pub fn is_interactive() -> bool {
    io::stdout().is_terminal()
}

/// Keys come from the controlling terminal if standard input is something else.
pub fn can_browse() -> bool {
    is_interactive()
        && env::var_os("TERM").is_some_and(|term| !term.is_empty() && term != "dumb")
        && (io::stdin().is_terminal() || File::open("/dev/tty").is_ok())
}

pub fn wants_colour() -> bool {
    is_interactive()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Runs `work`, showing its progress on standard error if someone is waiting for it.
pub fn with_progress<T>(progress: &Progress, quiet: bool, work: impl FnOnce() -> T) -> T {
    let piped = || stdout().and_then(|out| out.metadata()).is_ok_and(|metadata| metadata.file_type().is_fifo());
    if quiet || !io::stderr().is_terminal() || piped() {
        return work();
    }
    let (running, finished) = bounded::<()>(0);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut shown = None;
            while finished.recv_timeout(if shown.is_some() { TICK } else { PATIENCE }) == Err(RecvTimeoutError::Timeout)
            {
                let style = || {
                    ProgressStyle::with_template("{msg:10} [{bar:40}] {percent:>3}%")
                        .unwrap_or_else(|_| ProgressStyle::default_bar())
                };
                let bar = shown.get_or_insert_with(|| ProgressBar::new(1).with_style(style().progress_chars("=> ")));
                let (phase, done, total) = progress.now();
                bar.set_length(total.max(1));
                bar.set_position(done);
                bar.set_message(phase);
            }
            shown.inspect(ProgressBar::finish_and_clear);
        });
        let _running = running;
        work()
    })
}

/// Runs `print` with standard output, or with a pager if that is a terminal.
pub fn with_output<T>(
    pager: bool,
    print: impl FnOnce(&mut (dyn Write + Send)) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut child =
        if pager && is_interactive() { pager::command().and_then(|mut command| command.spawn().ok()) } else { None };
    let target: Box<dyn Write + Send> = match child.as_mut().and_then(|child| child.stdin.take()) {
        Some(input) if io::stderr().is_terminal() => Box::new(WarningsFirst::new(input, &warnings::so_far())),
        Some(input) => Box::new(input),
        None => Box::new(stdout().map_err(Failure::output)?),
    };
    let mut out = BufWriter::with_capacity(64 << 10, target);
    let printed = print(&mut out);
    let flushed = out.flush().map_err(Failure::output);
    drop(out);
    if let Some(mut child) = child {
        // How the pager ended is its own business.
        _ = child.wait();
    }
    printed.and_then(|value| flushed.map(|()| value))
}
