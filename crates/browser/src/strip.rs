//! The strip of activity over time, on which a stretch can be chosen.

use fastreport_format::field;
use fastreport_passes::recording::Recording;
use fastreport_units::{TimeRange, Timestamp};
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::jobs::Jobs;
use crate::look::{FAINT, REVERSED, draw_row};
use crate::queries::{self, Activity};
use crate::scope::{Loader, Scope};

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const LABEL: &str = "Time ";

pub struct Strip {
    times: TimeRange,
    loader: Loader<Option<Activity>>,
    activity: Option<Activity>,
    /// Where the bars were last drawn.
    bars: Rect,
    /// Set while a stretch is being chosen.
    choice: Option<Choice>,
}

/// In columns of the bars.
#[derive(Clone, Copy)]
struct Choice {
    start: Option<u16>,
    at: u16,
}

impl Strip {
    /// `None` if the samples have no times.
    pub fn new(recordings: &[Recording]) -> Option<Self> {
        let is_timed = |recording: &Recording| {
            recording.capabilities.times && recording.events.iter().any(|event| event.attr.samples(field::TIME))
        };
        if !recordings.iter().all(is_timed) {
            return None;
        }
        let times = recordings.iter().filter_map(Recording::sample_times).reduce(TimeRange::hull)?;
        let strip = Self { times, loader: Loader::default(), activity: None, bars: Rect::ZERO, choice: None };
        (times.first < times.last).then_some(strip)
    }

    pub fn update(&mut self, scope: &Scope, jobs: &Jobs) {
        let times = self.times;
        // The views say what is wrong with a query. The strip only stays empty.
        let loaded = self.loader.update(scope, jobs, move |recordings, scope, cancel| {
            Ok(queries::activity(recordings, scope, cancel, times).ok())
        });
        if let Ok(Some(activity)) = loaded {
            self.activity = activity;
        }
    }

    /// Makes way for a query that the user is waiting for.
    pub fn postpone(&mut self) {
        self.loader.cancel();
    }

    /// `1.20s-3.45s`, from the first sample.
    pub fn describe(&self, range: TimeRange) -> String {
        let seconds =
            |time: Timestamp| time.clamp(self.times.first, self.times.last).since(self.times.first) as f64 / 1e9;
        format!("{:.3}s-{:.3}s", seconds(range.first), seconds(range.last))
    }

    /// What has been chosen so far, if the user is choosing.
    pub fn pending(&self) -> Option<TimeRange> {
        let Choice { start, at } = self.choice?;
        let start = start.unwrap_or(at);
        Some(self.times_of(start.min(at)).hull(self.times_of(start.max(at))))
    }

    pub fn has_start(&self) -> bool {
        self.choice.is_some_and(|choice| choice.start.is_some())
    }

    pub fn begin(&mut self) {
        self.choice = Some(Choice { start: None, at: 0 });
    }

    /// Returns the stretch once both ends are chosen.
    pub fn key(&mut self, key: KeyCode) -> Option<TimeRange> {
        let last = self.bars.width.saturating_sub(1);
        let choice = self.choice.as_mut()?;
        match key {
            KeyCode::Left => choice.at = choice.at.saturating_sub(1),
            KeyCode::Right => choice.at = last.min(choice.at + 1),
            KeyCode::PageUp => choice.at = choice.at.saturating_sub(10),
            KeyCode::PageDown => choice.at = last.min(choice.at + 10),
            KeyCode::Home => choice.at = 0,
            KeyCode::End => choice.at = last,
            KeyCode::Enter | KeyCode::Char(' ') if choice.start.is_none() => choice.start = Some(choice.at),
            KeyCode::Enter | KeyCode::Char(' ') => return self.release(),
            KeyCode::Esc | KeyCode::Char('q' | 'T') => self.choice = None,
            _ => {}
        }
        None
    }

    /// Whether the place is on the bars.
    pub fn press(&mut self, place: Position) -> bool {
        let column = self.bars.contains(place).then(|| place.x - self.bars.x);
        self.choice = column.map(|at| Choice { start: Some(at), at });
        column.is_some()
    }

    pub fn drag(&mut self, place: Position) {
        if let Some(choice) = &mut self.choice {
            choice.at = place.x.saturating_sub(self.bars.x).min(self.bars.width.saturating_sub(1));
        }
    }

    pub fn release(&mut self) -> Option<TimeRange> {
        let chosen = self.pending();
        self.choice = None;
        chosen
    }

    /// The columns share the time of the recording between them, without a gap.
    fn times_of(&self, column: u16) -> TimeRange {
        let length = u128::from(self.times.last.since(self.times.first)) + 1;
        let edge = |column: u16| (length * u128::from(column) / u128::from(self.bars.width.max(1))) as u64;
        let first = self.times.first.saturating_add(edge(column));
        TimeRange { first, last: first.max(self.times.first.saturating_add(edge(column + 1)).saturating_sub(1)) }
    }

    /// Each column gets of each slot the part that it covers.
    fn heights(&self, scope: &Scope) -> Vec<f64> {
        let mut heights = vec![0.0; self.bars.width.into()];
        let Some(activity) = &self.activity else { return heights };
        let Some((_, slots)) = activity.events.iter().find(|(key, _)| scope.event.is_none_or(|event| event == *key))
        else {
            return heights;
        };
        let columns_per_nanosecond = heights.len() as f64 / self.times.last.since(self.times.first) as f64;
        for &(start, period) in slots {
            let column_of =
                |time: Timestamp| time.max(self.times.first).since(self.times.first) as f64 * columns_per_nanosecond;
            let from = column_of(start);
            let to = column_of(start.saturating_add(activity.slot_nanoseconds));
            for (column, height) in heights.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
                *height += period as f64 * (to.min(column as f64 + 1.0) - from.max(column as f64)) / (to - from);
            }
        }
        heights
    }

    pub fn draw(&mut self, area: &mut Rect, buffer: &mut Buffer, scope: &Scope) {
        let length = format!(" {:.2}s", self.times.last.since(self.times.first) as f64 / 1e9);
        let width = area.width.saturating_sub((LABEL.len() + length.len()) as u16);
        self.bars = Rect { x: area.x + LABEL.len() as u16, width, height: area.height.min(1), ..*area };
        let heights = self.heights(scope);
        let tallest = heights.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        let chosen = &scope.query.selection.times;
        let bar = |(column, height): (u16, f64)| {
            let times = self.times_of(column);
            let bar = BARS[((height / tallest * 8.0).ceil() as usize).min(8)];
            match self.pending() {
                Some(pending) if pending.overlaps(times) => Span::styled("↔", REVERSED),
                None if !chosen.is_empty() && !chosen.iter().any(|chosen| chosen.overlaps(times)) => {
                    Span::styled(if bar == ' ' { " " } else { "·" }, FAINT)
                }
                _ => Span::raw(bar.to_string()),
            }
        };
        let bars = (0..).zip(heights).map(bar);
        let line = Line::from_iter([Span::raw(LABEL)].into_iter().chain(bars).chain([Span::raw(length)]));
        draw_row(area, buffer, line, Style::new());
    }
}
