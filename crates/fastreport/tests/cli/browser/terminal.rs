//! The real binary on a pseudo-terminal, and the screen that a person would see.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, ExitStatus};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use fastreport_testkit::find_program;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::support::isolated;

/// Only a test that has failed waits this long.
const GIVE_UP: Duration = Duration::from_secs(30);

pub const UP: &str = "\x1b[A";
pub const DOWN: &str = "\x1b[B";
pub const RIGHT: &str = "\x1b[C";
pub const END: &str = "\x1b[F";
/// As kitty's protocol has it. A bare escape byte would join the next key if both came in one read.
pub const ESC: &str = "\x1b[27u";

pub struct Terminal {
    pub child: Child,
    master: File,
    output: Receiver<Vec<u8>>,
    parser: vt100::Parser,
    /// All that the program has written.
    pub written: Vec<u8>,
}

impl Terminal {
    /// Runs a shell line, in which `$0` is fastreport, at 80x24. Without `setsid` the test is skipped.
    pub fn run(folder: &Path, line: &str) -> Option<Self> {
        let mut command = isolated(find_program("setsid")?);
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        unlockpt(&master).unwrap();
        tcsetwinsize(&master, Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = rustix::fs::open(ptsname(&master, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
        command.args(["--ctty", "sh", "-c", line, env!("CARGO_BIN_EXE_fastreport")]).current_dir(folder);
        command.envs([("TERM", "xterm"), ("NO_COLOR", ""), ("PERF_PAGER", "cat")]);
        let child =
            command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave).spawn().unwrap();
        let master = File::from(master);
        let mut reader = master.try_clone().unwrap();
        let (sender, output) = mpsc::channel();
        std::thread::spawn(move || {
            let mut buffer = [0; 16 << 10];
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                _ = sender.send(buffer[..length].to_vec());
            }
        });
        let parser = vt100::Parser::new(24.try_into().unwrap(), 80.try_into().unwrap(), 0);
        Some(Self { child, master, output, parser, written: Vec::new() })
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Presses the left button on a row at one column, and lets it go at another.
    pub fn drag(&mut self, row: usize, from: usize, to: usize) -> &mut Self {
        let [row, from, to] = [row, from, to].map(|place| place + 1);
        self.press(&format!("\x1b[<0;{from};{row}M\x1b[<32;{to};{row}M\x1b[<0;{to};{row}m"))
    }

    /// Waits for a whole frame at the new size. A program that is slow to look could otherwise find its old size
    /// again, and would not draw what the screen lost meanwhile.
    #[track_caller]
    pub fn resize(&mut self, rows: u16, columns: u16) -> &mut Self {
        const CLEAR: &str = "\x1b[2J";
        const HIDE_CURSOR: &str = "\x1b[?25l";
        let before = self.written.len();
        self.parser.screen_mut().set_size(rows.try_into().unwrap(), columns.try_into().unwrap());
        tcsetwinsize(&self.master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        self.until("a new screen", |terminal| {
            let written = String::from_utf8_lossy(&terminal.written[before..]);
            written.split_once(CLEAR).is_some_and(|(_, frame)| frame.contains(HIDE_CURSOR))
        })
    }

    pub fn screen(&self) -> &vt100::Screen {
        self.parser.screen()
    }

    /// With one space between words, and `>` before a line that is wholly in reverse.
    pub fn lines(&self) -> Vec<String> {
        let line = |(row, text): (u16, String)| {
            let is_reversed = (0..20).all(|column| self.screen().cell(row, column).is_some_and(vt100::Cell::inverse));
            let words = is_reversed.then_some(">").into_iter().chain(text.split_whitespace());
            words.collect::<Vec<_>>().join(" ")
        };
        (0..).zip(self.screen().rows(0, u16::MAX)).map(line).collect()
    }

    fn read(&mut self) -> bool {
        let Ok(bytes) = self.output.recv_timeout(GIVE_UP) else { return false };
        self.parser.process(&bytes);
        self.written.extend(bytes);
        true
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> &mut Self {
        while !holds(self) {
            assert!(self.read(), "{what} never came:\n{}", self.lines().join("\n"));
        }
        self
    }

    /// Waits until lines hold these texts, in their order. A text after `!` must be nowhere.
    #[track_caller]
    pub fn sees(&mut self, texts: &[&str]) -> &mut Self {
        self.until(&format!("{texts:?}"), |terminal| {
            let all = terminal.lines();
            let mut lines = all.iter();
            texts.iter().all(|text| match text.strip_prefix('!') {
                Some(unwanted) => !all.iter().any(|line| line.contains(unwanted)),
                None => lines.any(|line| line.contains(text)),
            })
        })
    }

    pub fn row_of(&self, text: &str) -> usize {
        self.lines().iter().position(|line| line.contains(text)).unwrap()
    }

    pub fn is_restored(&self) -> bool {
        let screen = self.screen();
        let has_mouse = screen.mouse_protocol_mode() != vt100::MouseProtocolMode::None;
        let is_cooked = tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ICANON | LocalModes::ECHO);
        is_cooked && !screen.alternate_screen() && !screen.hide_cursor() && !has_mouse
    }

    /// Waits for the end, which must leave the terminal as it was found.
    #[track_caller]
    pub fn ends(&mut self) -> ExitStatus {
        while self.read() {}
        assert!(self.is_restored(), "{}", self.lines().join("\n"));
        self.child.wait().unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
