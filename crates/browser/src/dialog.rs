//! What lies over a view and takes its keys: a line to type, a menu, or a page to read.

use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Rect};
use ratatui::text::Line;
use ratatui::widgets::{Block, Clear, Padding, Widget};

use crate::cursor::Cursor;
use crate::names;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    /// It is answered with each key.
    Filter,
    Search,
    SortKeys,
    PercentLimit,
    Focus,
    Ignore,
}

pub struct Prompt {
    pub topic: Topic,
    pub text: String,
    /// What Esc leads back to.
    pub original: String,
}

impl Prompt {
    pub fn new(topic: Topic, text: impl Into<String>) -> Self {
        let text = text.into();
        Self { topic, original: text.clone(), text }
    }

    pub fn edit(&mut self, key: KeyEvent) {
        match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
            (KeyCode::Char('u'), true) => self.text.clear(),
            (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => drop(self.text.pop()),
            (KeyCode::Char(letter), false) => self.text.push(letter),
            _ => {}
        }
    }

    /// Its end, if it is wider than `width`.
    pub fn line(&self, width: usize) -> String {
        let label = match self.topic {
            Topic::Filter => "Only rows with (text or regex)",
            Topic::Search => "Search for (text or regex)",
            Topic::SortKeys => "Sort keys (comm,pid,dso,sym,srcline,...)",
            Topic::PercentLimit => "Hide rows under (percent)",
            Topic::Focus => "Only stacks with (regex)",
            Topic::Ignore => "No stacks with (regex)",
        };
        let line = format!("{label}: {}", names::safe(&self.text));
        line.chars().skip((line.chars().count() + 1).saturating_sub(width)).collect()
    }
}

/// Lines in a box. Choosing one that has a key presses that key.
pub struct Menu {
    title: &'static str,
    items: Vec<Item>,
    /// For each line as it was last drawn, the index of its item.
    lines: Vec<usize>,
    pub cursor: Cursor,
}

pub struct Item {
    pub text: String,
    pub key: Option<KeyCode>,
}

impl Item {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), key: None }
    }

    pub fn key(letter: char, text: impl AsRef<str>) -> Self {
        Self { text: format!("{letter}  {}", text.as_ref()), key: Some(KeyCode::Char(letter)) }
    }
}

impl Menu {
    pub fn new(title: &'static str, items: Vec<Item>) -> Self {
        Self { title, lines: (0..items.len()).collect(), items, cursor: Cursor::default() }
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn chosen(&self) -> Option<KeyCode> {
        self.items[*self.lines.get(self.cursor.at)?].key
    }

    pub fn offers(&self, key: KeyCode) -> bool {
        self.items.iter().any(|item| item.key == Some(key))
    }

    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer) {
        const FRAME: u16 = 4;
        let room = usize::from(area.width.saturating_sub(FRAME)).max(1);
        let wrap = |(index, item): (usize, &Item)| {
            let lines = textwrap::wrap(&item.text, textwrap::Options::new(room).subsequent_indent("   "));
            Vec::from_iter(lines.into_iter().map(|line| (index, line.into_owned())))
        };
        let (indexes, lines): (Vec<_>, Vec<_>) = self.items.iter().enumerate().flat_map(wrap).unzip();
        self.lines = indexes;
        let widest = lines.iter().map(|line| line.chars().count()).max().unwrap_or(0).max(30).min(room) as u16;
        let height = lines.len().min(area.height.into()) as u16;
        let area = area.centered(Constraint::Length(widest + FRAME), Constraint::Length(height + 2));
        let more = if height + 2 > area.height { " ↓ more, Esc closes " } else { " Esc closes " };
        let block = Block::bordered().title(self.title).title_bottom(more).padding(Padding::horizontal(1));
        let inner = block.inner(area);
        Clear.render(area, buffer);
        block.render(area, buffer);
        self.cursor.draw(inner, buffer, lines.len(), |index| Line::raw(lines[index].clone()));
    }
}
