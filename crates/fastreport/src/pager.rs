//! The pager, and the warnings that it would push off the screen.

use std::env;
use std::io::{self, Write};
use std::process::{Command, Stdio};

/// `None` if the user has turned paging off.
pub fn command() -> Option<Command> {
    let mut command = match env::var_os("PERF_PAGER").or_else(|| env::var_os("PAGER")) {
        Some(line) if line.is_empty() || line == "cat" => return None,
        Some(line) => {
            let mut shell = Command::new("sh");
            shell.arg("-c").arg(line);
            shell
        }
        None => Command::new("less"),
    };
    // Quit if all fits on one screen, pass colour through, and do not wrap rows.
    command.env("LESS", env::var_os("LESS").unwrap_or_else(|| "FRSX".into())).stdin(Stdio::piped());
    Some(command)
}

/// Repeats the warnings above an output that is too long to share the screen with them. To tell, it holds back the
/// start of the output, until there is a screenful or it is flushed.
pub struct WarningsFirst<W> {
    out: W,
    /// Empty once the choice is made.
    warnings: String,
    held: Vec<u8>,
    free_rows: usize,
}

impl<W: Write> WarningsFirst<W> {
    pub fn new(out: W, warnings: &[u8]) -> Self {
        let (rows, columns) = console::Term::stdout().size();
        // The pager cuts long lines off, and a warning's remedy comes last.
        let warnings = textwrap::fill(&String::from_utf8_lossy(warnings), usize::from(columns));
        let free_rows = usize::from(rows).saturating_sub(warnings.lines().count() + 1);
        Self { out, warnings, held: Vec::new(), free_rows }
    }

    fn release(&mut self) -> io::Result<()> {
        self.warnings.clear();
        self.out.write_all(&std::mem::take(&mut self.held))
    }
}

impl<W: Write> Write for WarningsFirst<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.warnings.is_empty() {
            return self.out.write(bytes);
        }
        self.held.extend_from_slice(bytes);
        if self.held.iter().filter(|&&byte| byte == b'\n').count() > self.free_rows {
            self.out.write_all(self.warnings.as_bytes())?;
            self.release()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.release()?;
        self.out.flush()
    }
}
