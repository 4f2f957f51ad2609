//! The lines around every view: trust, filters, progress and keys.

use fastreport_analysis::selection::Selection;
use fastreport_output::trust::{self, bad_stacks, dropped, percent};
use fastreport_passes::session::Progress;
use fastreport_profile::Trust;
use ratatui::crossterm::event::KeyCode;
use ratatui::text::{Line, Span};

use crate::dialog::{Item, Menu};
use crate::look::{BOLD, REVERSED};
use crate::names::safe;
use crate::strip::Strip;
use crate::view::Hint;

const EVERYWHERE: &[Hint] = &[
    Hint("a", "annotate the function"),
    Hint("g", "flame graph"),
    Hint("f", "focus: only stacks with a matching function or object"),
    Hint("I", "ignore stacks with a matching function or object"),
    Hint("T", "choose a stretch of time, or drag over the strip"),
    Hint("V", "whole names, or shortened ones"),
    Hint("i", "how far this can be trusted"),
    Hint("P", "save this view as perf.hist.N"),
    Hint("Esc", "cancel the query, or else go back, or else zoom out"),
    Hint("q", "go back, or quit; Ctrl-C quits at once"),
    Hint("↑ ↓", "move; also PgUp, PgDn, Space, Home, End and the mouse"),
];

pub fn trust_line(trust: &Trust) -> String {
    let share = |count| percent(count, trust.samples);
    let named = (10.0 * share(trust.samples.saturating_sub(trust.unresolved_samples()))).floor() / 10.0;
    let mut parts = vec![format!("{named}% of samples named")];
    if !trust.damage.is_empty() {
        parts.insert(0, "DAMAGED".to_owned());
    }
    if let broken @ 0.5.. = share(bad_stacks(trust)) {
        parts.push(format!("{broken:.0}% of stacks broken"));
    }
    if let lost @ 1.. = dropped(trust) {
        parts.push(format!("{lost} lost"));
    }
    match trust::damage(trust).len() + trust::warnings(trust).len() {
        0 => {}
        1 => parts.push("1 warning (i)".to_owned()),
        count => parts.push(format!("{count} warnings (i)")),
    }
    format!("Trust: {}", parts.join(", "))
}

pub fn trust_page(trust: &Trust) -> Menu {
    let counts = format!(
        "{} samples: {} exact, {} recovered, {} without a name.",
        trust.samples,
        trust.exact,
        trust.recovered_samples(),
        trust.unresolved_samples()
    );
    let warnings =
        trust::damage(trust).into_iter().chain(trust::warnings(trust)).map(|warning| format!("-  {warning}"));
    let lines = [counts].into_iter().chain(warnings).chain(["`fastreport info` says more.".to_owned()]);
    Menu::new(" Trust ", lines.map(Item::text).collect())
}

pub fn help_page(own: &[Hint]) -> Menu {
    let item = |Hint(key, meaning): &Hint| Item { text: format!("{key:6} {meaning}"), key: key_of(key) };
    Menu::new(" Keys ", own.iter().chain(EVERYWHERE).map(item).collect())
}

/// `None` if nothing is filtered.
pub fn filter_line(selection: &Selection, strip: Option<&Strip>) -> Option<String> {
    fn list<T: ToString>(name: &str, items: impl IntoIterator<Item = T>) -> Option<String> {
        let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
        (!items.is_empty()).then(|| format!("{name} {}", items.join(",")))
    }
    let parts = [
        list("command", &selection.comms),
        list("process", &selection.pids),
        list("thread", &selection.tids),
        list("object", &selection.dsos),
        list("symbol", selection.symbols.iter().chain(&selection.symbol_part)),
        list("socket", selection.socket),
        list("focus", &selection.focus),
        list("ignore", &selection.ignore),
        strip.and_then(|strip| list("time", selection.times.iter().map(|&range| strip.describe(range)))),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| safe(&format!("Only: {}", parts.join("; "))))
}

pub fn progress_line(progress: &Progress) -> String {
    const CELLS: usize = 30;
    let (phase, done, total) = progress.now();
    let share = percent(done.min(total), total);
    let bar = "=".repeat((share / 100.0 * CELLS as f64) as usize);
    format!("{phase:10} [{bar:CELLS$}] {share:3.0}%   Esc cancels")
}

/// The keys on the last line.
#[derive(Default)]
pub struct KeyBar {
    /// Each with the column after its last.
    buttons: Vec<(usize, Option<KeyCode>)>,
}

impl KeyBar {
    /// As many of the `hints` as fit, and then the `last`.
    pub fn line(&mut self, hints: &[Hint], last: &[Hint], width: usize) -> Line<'static> {
        let length = |Hint(key, meaning): &Hint| key.chars().count() + meaning.chars().count() + 2;
        let mut room = (width + 1).saturating_sub(last.iter().map(length).sum());
        let fitting = hints.iter().take_while(|hint| room.checked_sub(length(hint)).map(|left| room = left).is_some());
        let mut line = Line::default();
        self.buttons.clear();
        for Hint(key, meaning) in fitting.chain(last) {
            line.push_span(Span::styled(*key, REVERSED.patch(BOLD)));
            line.push_span(format!(" {meaning} "));
            self.buttons.push((line.width(), key_of(key)));
        }
        line
    }

    pub fn key_at(&self, column: u16) -> Option<KeyCode> {
        self.buttons.iter().find(|&&(end, _)| usize::from(column) < end)?.1
    }
}

fn key_of(name: &str) -> Option<KeyCode> {
    match name {
        "Enter" => Some(KeyCode::Enter),
        "Esc" => Some(KeyCode::Esc),
        "Tab" => Some(KeyCode::Tab),
        _ => name.parse().ok().map(KeyCode::Char),
    }
}
