//! The choice between text and the browser.

use clap::Args;

use crate::failure::Failure;
use crate::terminal;

#[derive(Args, Debug)]
#[command(next_help_heading = "Output")]
pub struct InterfaceArgs {
    /// Print text, even on a terminal
    #[arg(long, overrides_with = "tui")]
    stdio: bool,
    /// Open the browser (the default on a terminal, unless a flag asks for text or a file)
    #[arg(long)]
    tui: bool,
}

impl InterfaceArgs {
    /// `text_flags` says of each flag that only text can honour whether it was given.
    pub fn wants_browser(&self, text_flags: &[(&str, bool)]) -> Result<bool, Failure> {
        match text_flags.iter().find(|(_, is_given)| *is_given) {
            Some((flag, _)) if self.tui => Err(Failure::Usage(format!("--tui cannot be combined with {flag}"))),
            None if self.tui && !terminal::can_browse() => {
                Err(Failure::Usage("--tui needs a terminal on standard output, and a TERM other than dumb".into()))
            }
            given => Ok(given.is_none() && !self.stdio && terminal::can_browse()),
        }
    }
}
