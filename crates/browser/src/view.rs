//! What every view can do, and what all of them share.

use std::sync::Arc;

use fastreport_analysis::table::Columns;
use fastreport_passes::model::{Catalog, FunctionId};
use fastreport_profile::Trust;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Position, Rect};
use regex::Regex;

use crate::dialog::{Menu, Prompt, Topic};
use crate::jobs::{Answer, Jobs};
use crate::look::Look;
use crate::scope::Scope;
use crate::settings::CodeSettings;

/// The width that a view is saved with.
pub const SAVED_WIDTH: usize = 10_000;

pub struct Context {
    pub catalog: Arc<Catalog>,
    pub scope: Scope,
    pub jobs: Jobs,
    pub look: Look,
    pub code: CodeSettings,
    pub has_stacks: bool,
    /// That of the first result.
    pub trust: Option<Trust>,
    /// It shows until the next key.
    pub message: Option<String>,
    pub parse_keys: fn(Option<&str>) -> Columns,
}

/// What a view wants done after a key.
pub enum Action {
    None,
    /// The key is not one of the view's own.
    Pass,
    Ask(Prompt),
    Offer(Menu),
    Annotate(FunctionId),
    ShowRelatives(FunctionId),
    Close,
}

/// A key, and what it does.
pub struct Hint(pub &'static str, pub &'static str);

pub trait View {
    /// Starts the queries that the scope calls for, and takes in those that have ended.
    fn update(&mut self, context: &mut Context) -> Answer<()>;
    fn is_waiting(&self) -> bool;
    /// Drops its queries, and returns the scope of what it shows, if it shows anything.
    fn cancel(&mut self) -> Option<Scope>;
    fn title(&self, context: &Context, width: usize) -> String;
    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &Context);
    fn key(&mut self, key: KeyCode, context: &mut Context) -> Action;
    fn click(&mut self, place: Position, context: &mut Context) -> Action;
    /// Takes what was typed at one of its prompts.
    fn answer(&mut self, _topic: Topic, _text: &str, _context: &mut Context) {}
    /// The function under the cursor.
    fn function(&self) -> Option<FunctionId>;
    /// All its lines.
    fn text(&self, context: &Context) -> Vec<String>;
    /// For the last line of the screen, the most useful first.
    fn hints(&self, context: &Context) -> Vec<Hint>;
    fn help(&self) -> &'static [Hint];
}

/// Text to look for. Names are full of the characters that a regular expression gives a meaning to, so either reading
/// of it is a match.
#[derive(Clone, Default)]
pub struct Pattern {
    pub text: String,
    regex: Option<Regex>,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self { text: text.to_owned(), regex: Regex::new(text).ok() }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn is_in(&self, text: &str) -> bool {
        text.contains(&self.text) || self.regex.as_ref().is_some_and(|regex| regex.is_match(text))
    }
}

/// All of `count` indexes, from the one next to `from` round to that itself.
pub fn round_from(from: usize, count: usize, is_forward: bool) -> impl Iterator<Item = usize> {
    (1..=count).map(move |step| if is_forward { (from + step) % count } else { (from + count - step) % count })
}
