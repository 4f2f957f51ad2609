//! The chosen line of a list, and the part of the list that is on the screen.

use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Line;

#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub at: usize,
    pub is_hidden: bool,
    top: usize,
    /// Where the list was last drawn.
    area: Rect,
    /// Whether the next drawing puts the cursor in the middle, if it is off the screen.
    has_leapt: bool,
}

impl Cursor {
    /// Whether the key was one of those that move.
    pub fn step(&mut self, key: KeyCode, count: usize) -> bool {
        let page = usize::from(self.area.height).max(1);
        match key {
            KeyCode::Up => self.at = self.at.saturating_sub(1),
            KeyCode::Down => self.at += 1,
            KeyCode::PageUp => {
                self.at = self.at.saturating_sub(page);
                self.top = self.top.saturating_sub(page);
            }
            KeyCode::PageDown | KeyCode::Char(' ') => {
                self.at += page;
                self.top += page;
            }
            KeyCode::Home => self.at = 0,
            KeyCode::End => self.at = count,
            _ => return false,
        }
        self.at = self.at.min(count.saturating_sub(1));
        true
    }

    pub fn leap(&mut self, at: usize) {
        self.at = at;
        self.has_leapt = true;
    }

    /// Scrolls so that `lines` after the cursor show, as far as they fit with it.
    pub fn reveal(&mut self, lines: usize) {
        self.top = self.top.max((self.at + lines + 1).saturating_sub(self.area.height.into())).min(self.at);
    }

    /// Moves to the line on a row of the screen. True if the cursor was there already.
    pub fn click(&mut self, row: u16, count: usize) -> bool {
        let line = self.top + usize::from(row.saturating_sub(self.area.y));
        (self.area.top()..self.area.bottom()).contains(&row)
            && line < count
            && std::mem::replace(&mut self.at, line) == line
    }

    /// Draws those of `count` lines that are on the screen.
    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, count: usize, line: impl Fn(usize) -> Line<'static>) {
        let height = usize::from(area.height);
        self.area = area;
        self.at = self.at.min(count.saturating_sub(1));
        if std::mem::take(&mut self.has_leapt)
            && !(self.top + 2..(self.top + height).saturating_sub(2)).contains(&self.at)
        {
            self.top = self.at.saturating_sub(height / 2);
        }
        self.top = self.top.max((self.at + 1).saturating_sub(height)).min(self.at).min(count.saturating_sub(height));
        for (index, row) in (self.top..count).zip(area.rows()) {
            buffer.set_line(row.x, row.y, &line(index), row.width);
            if index == self.at && !self.is_hidden {
                let chosen =
                    Style::new().fg(Color::Reset).remove_modifier(Modifier::DIM).add_modifier(Modifier::REVERSED);
                buffer.set_style(row, chosen);
            }
        }
    }
}
