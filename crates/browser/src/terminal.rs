//! Taking over the terminal, and giving it back however the program ends.

use std::io::{self, BufWriter, Stdout};
use std::sync::mpsc::Sender;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{panic, thread};

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::cursor::Show;
use ratatui::crossterm::event::{self, DisableMouseCapture, EnableMouseCapture};
use ratatui::crossterm::execute;
use ratatui::crossterm::terminal::{
    Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use ratatui::{Frame, Terminal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

pub enum Event {
    /// It comes from the controlling terminal if standard input is the recording.
    Input(io::Result<event::Event>),
    /// A query has ended.
    Finished,
    Suspend,
}

type Canvas = Terminal<CrosstermBackend<BufWriter<Stdout>>>;

pub struct Screen(Canvas);

fn blank() -> io::Result<Canvas> {
    Terminal::new(CrosstermBackend::new(BufWriter::with_capacity(64 << 10, io::stdout())))
}

/// Whether the terminal is ours. Whoever writes to it holds the lock, so nothing is drawn after it is given back.
fn is_taken() -> MutexGuard<'static, bool> {
    static IS_TAKEN: Mutex<bool> = Mutex::new(false);
    IS_TAKEN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn take() -> io::Result<()> {
    let mut is_taken = is_taken();
    enable_raw_mode()?;
    *is_taken = true;
    execute!(io::stdout(), EnterAlternateScreen, Clear(ClearType::All), EnableMouseCapture)
}

fn give_back(is_taken: &mut bool) {
    if std::mem::take(is_taken) {
        // A terminal that is gone needs no restoring.
        _ = execute!(io::stdout(), DisableMouseCapture, LeaveAlternateScreen, Show);
        _ = disable_raw_mode();
    }
}

impl Screen {
    pub fn open(events: Sender<Event>) -> io::Result<Self> {
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP])?;
        let suspensions = events.clone();
        thread::spawn(move || {
            for signal in signals.forever() {
                if signal != SIGTSTP || suspensions.send(Event::Suspend).is_err() {
                    let mut is_taken = is_taken();
                    give_back(&mut is_taken);
                    _ = emulate_default_handler(signal);
                }
            }
        });
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            give_back(&mut is_taken());
            report(panic);
        }));
        let screen = Self(blank()?);
        take()?;
        thread::spawn(move || while events.send(Event::Input(event::read())).is_ok() {});
        Ok(screen)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        // The lock is taken only once the frame is made, as a panic in making it needs the lock too.
        let mut held = None;
        self.0.try_draw(|frame| {
            draw(frame);
            if **held.insert(is_taken()) { Ok(()) } else { Err(io::Error::other("it was given back after a fault")) }
        })?;
        Ok(())
    }

    /// Stops the process, and takes the terminal again when that goes on.
    pub fn suspend(&mut self) -> io::Result<()> {
        give_back(&mut is_taken());
        emulate_default_handler(SIGTSTP)?;
        self.0 = blank()?;
        take()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back(&mut is_taken());
    }
}
