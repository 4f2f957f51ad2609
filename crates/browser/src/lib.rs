//! The browser in the terminal: its state, its keys and its drawing. It counts nothing. Each view asks `analysis` on a
//! thread in the background, and draws only the lines that are on the screen, so a key takes the same time whatever
//! the size of the table.
//!
//! This crate is internal to fastreport and has no stable API.

mod app;
mod chrome;
mod cursor;
mod dialog;
mod jobs;
mod look;
mod names;
mod queries;
mod scope;
mod settings;
mod strip;
mod terminal;
mod tree;
mod view;
mod views;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use fastreport_passes::recording::Recording;
use fastreport_profile::Trust;

use crate::app::{App, Flow};
use crate::jobs::Jobs;
pub use crate::settings::{CodeSettings, Settings, Switches};
use crate::terminal::{Event, Screen};

/// How often the progress of a query is drawn.
const TICK: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the terminal: {0}")]
    Terminal(#[from] io::Error),
    /// There was nothing to show on the first screen.
    #[error("{0}")]
    Query(String),
}

/// Takes over the terminal until the user quits. Returns the trust summary, unless they left before there was one.
/// `recordings` must not be empty.
pub fn browse(recordings: Arc<[Recording]>, settings: Settings) -> Result<Option<Trust>, Error> {
    let (sender, events) = mpsc::channel();
    let finished = sender.clone();
    let jobs = Jobs::start(recordings.clone(), move || drop(finished.send(Event::Finished)));
    let mut app = App::new(recordings, settings, jobs);
    let mut screen = Screen::open(sender)?;
    while take_turn(&mut app, &mut screen, &events)? == Flow::Continue {}
    Ok(app.into_trust())
}

/// Draws, waits for something to happen, and acts on all that has.
fn take_turn(app: &mut App, screen: &mut Screen, events: &Receiver<Event>) -> Result<Flow, Error> {
    app.update().map_err(Error::Query)?;
    screen.draw(|frame| app.draw(frame))?;
    let first = if app.is_waiting() { events.recv_timeout(TICK).ok() } else { events.recv().ok() };
    for event in first.into_iter().chain(events.try_iter()) {
        let flow = match event {
            Event::Input(input) => app.handle(input?),
            Event::Finished => Flow::Continue,
            Event::Suspend => Flow::Suspend,
        };
        match flow {
            Flow::Continue => app.update().map_err(Error::Query)?,
            Flow::Suspend => screen.suspend()?,
            Flow::Quit => return Ok(Flow::Quit),
        }
    }
    Ok(Flow::Continue)
}
