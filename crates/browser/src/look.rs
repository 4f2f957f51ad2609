//! Styles. Text keeps the terminal's own colours and its red and green, so that it reads on light and on dark.

use fastreport_output::trust::percent;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};

use crate::names;

pub const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);
pub const FAINT: Style = Style::new().add_modifier(Modifier::DIM);
pub const REVERSED: Style = Style::new().add_modifier(Modifier::REVERSED);
pub const HEADING: Style = BOLD.add_modifier(Modifier::UNDERLINED);

#[derive(Clone, Copy)]
pub struct Look {
    pub colour: bool,
    pub whole_names: bool,
}

impl Look {
    /// perf's colours for a percentage.
    pub fn heat(self, percent: f64) -> Style {
        match percent {
            5.0.. if self.colour => Style::new().fg(Color::Red),
            5.0.. => BOLD,
            0.5.. if self.colour => Style::new().fg(Color::Green),
            _ => Style::new(),
        }
    }

    pub fn share(self, part: u64, whole: u64, width: usize) -> Span<'static> {
        let percent = percent(part, whole);
        Span::styled(format!("{:>width$}", format!("{percent:.2}%")), self.heat(percent))
    }

    pub fn name(self, name: &str, width: usize) -> String {
        if self.whole_names { name.to_owned() } else { names::shorten(name, width) }
    }
}

/// Draws a line at the top of `area`, and takes its row away.
pub fn draw_row(area: &mut Rect, buffer: &mut Buffer, line: Line<'_>, style: Style) {
    if area.height > 0 {
        buffer.set_style(Rect { height: 1, ..*area }, style);
        buffer.set_line(area.x, area.y, &line, area.width);
        area.y += 1;
        area.height -= 1;
    }
}

/// The same at the bottom.
pub fn draw_last_row(area: &mut Rect, buffer: &mut Buffer, line: Line<'_>, style: Style) {
    if area.height > 0 {
        area.height -= 1;
        draw_row(&mut Rect { y: area.bottom(), height: 1, ..*area }, buffer, line, style);
    }
}

/// `12K`, as perf's titles have it.
pub fn rounded(mut count: u64) -> String {
    let mut unit = "";
    for next in ["K", "M", "G"] {
        if count > 1000 {
            count /= 1000;
            unit = next;
        }
    }
    format!("{count}{unit}")
}
