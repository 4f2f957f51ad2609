//! The stack of views, and the keys that work in all of them.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastreport_analysis::histogram::Functions;
use fastreport_format::field;
use fastreport_passes::recording::Recording;
use fastreport_passes::session::Progress;
use fastreport_profile::Trust;
use fastreport_units::TimeRange;
use ratatui::Frame;
use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;
use ratatui::style::Style;
use ratatui::text::Line;
use regex::bytes::Regex;

use crate::chrome::{self, KeyBar};
use crate::dialog::{Menu, Prompt, Topic};
use crate::jobs::{Answer, Jobs};
use crate::look::{BOLD, Look, REVERSED, draw_last_row, draw_row};
use crate::names;
use crate::scope::Scope;
use crate::settings::Settings;
use crate::strip::Strip;
use crate::view::{Action, Context, Hint, View};
use crate::views::{CodeView, FlameView, RelativesView, TableView};

/// A query that is over sooner than this shows no progress.
const PATIENCE: Duration = Duration::from_millis(80);
const WHEEL_LINES: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Suspend,
    Quit,
}

pub struct App {
    context: Context,
    progress: Arc<Progress>,
    /// The one on the screen, and those that going back leads to.
    view: Box<dyn View>,
    below: Vec<Box<dyn View>>,
    strip: Option<Strip>,
    prompt: Option<Prompt>,
    menu: Option<Menu>,
    keys: KeyBar,
    key_row: u16,
    waiting_since: Option<Instant>,
}

impl App {
    pub fn new(recordings: Arc<[Recording]>, settings: Settings, jobs: Jobs) -> Self {
        let Settings { query, table, function, code, colour, parse_keys } = settings;
        let view: Box<dyn View> = match function {
            Some(name) => Box::new(CodeView::new(Functions::Named(name))),
            None => Box::new(TableView::new(&table)),
        };
        let mut events = recordings.iter().flat_map(|recording| &recording.events);
        let context = Context {
            catalog: recordings[0].session.catalog.clone(),
            scope: Scope::new(query, table),
            jobs,
            look: Look { colour, whole_names: false },
            code,
            has_stacks: events.any(|event| event.attr.samples(field::CALLCHAIN) || event.attr.copies_stacks()),
            trust: None,
            message: None,
            parse_keys,
        };
        Self {
            context,
            progress: recordings[0].session.progress.clone(),
            view,
            below: Vec::new(),
            strip: Strip::new(&recordings),
            prompt: None,
            menu: None,
            keys: KeyBar::default(),
            key_row: 0,
            waiting_since: None,
        }
    }

    pub fn into_trust(self) -> Option<Trust> {
        self.context.trust
    }

    pub fn is_waiting(&self) -> bool {
        self.view.is_waiting()
    }

    /// Fails only if there is nothing to show.
    pub fn update(&mut self) -> Answer<()> {
        while let Err(message) = self.view.update(&mut self.context) {
            if self.give_up() == Flow::Quit {
                return Err(message);
            }
            self.context.message = Some(message);
        }
        let is_waiting = self.is_waiting();
        self.waiting_since = is_waiting.then(|| self.waiting_since.unwrap_or_else(Instant::now));
        match &mut self.strip {
            Some(strip) if is_waiting => strip.postpone(),
            Some(strip) => strip.update(&self.context.scope, &self.context.jobs),
            None => {}
        }
        Ok(())
    }

    /// Goes back to what was on the screen before the query.
    fn give_up(&mut self) -> Flow {
        match self.view.cancel() {
            Some(scope) => self.context.scope.restore(scope),
            None => return self.close(),
        }
        Flow::Continue
    }

    fn open(&mut self, view: impl View + 'static) {
        self.below.push(std::mem::replace(&mut self.view, Box::new(view)));
    }

    fn close(&mut self) -> Flow {
        let Some(view) = self.below.pop() else { return Flow::Quit };
        self.view = view;
        Flow::Continue
    }

    pub fn handle(&mut self, event: Event) -> Flow {
        match event {
            Event::Key(key) => self.key(key),
            Event::Mouse(mouse) => self.mouse(mouse),
            _ => Flow::Continue,
        }
    }

    fn key(&mut self, key: KeyEvent) -> Flow {
        self.context.message = None;
        let has_control = key.modifiers.contains(KeyModifiers::CONTROL);
        match key.code {
            KeyCode::Char('c') if has_control => return Flow::Quit,
            KeyCode::Char('z') if has_control => return Flow::Suspend,
            _ => {}
        }
        if let Some(prompt) = self.prompt.take() {
            self.type_into(prompt, key);
        } else if let Some(mut menu) = self.menu.take() {
            match key.code {
                KeyCode::Esc | KeyCode::Left | KeyCode::Char('q') => {}
                KeyCode::Enter => return menu.chosen().map_or(Flow::Continue, |key| self.command(key)),
                code if menu.offers(code) => return self.command(code),
                code => {
                    menu.cursor.step(code, menu.len());
                    self.menu = Some(menu);
                }
            }
        } else if let Some(strip) = self.strip.as_mut().filter(|strip| strip.pending().is_some()) {
            let chosen = strip.key(key.code);
            self.choose_time(chosen);
        } else if !has_control {
            return self.command(key.code);
        }
        Flow::Continue
    }

    fn type_into(&mut self, mut prompt: Prompt, key: KeyEvent) {
        let is_live = prompt.topic == Topic::Filter;
        match key.code {
            KeyCode::Enter if is_live => {}
            KeyCode::Enter => self.answer(prompt.topic, prompt.text.trim()),
            KeyCode::Esc if is_live => self.answer(prompt.topic, &prompt.original),
            KeyCode::Esc => {}
            _ => {
                prompt.edit(key);
                if is_live {
                    self.answer(prompt.topic, &prompt.text);
                }
                self.prompt = Some(prompt);
            }
        }
    }

    fn answer(&mut self, topic: Topic, text: &str) {
        if !matches!(topic, Topic::Focus | Topic::Ignore) {
            return self.view.answer(topic, text, &mut self.context);
        }
        let scope = &mut self.context.scope;
        match (!text.is_empty()).then(|| Regex::new(text)).transpose() {
            Ok(pattern) if topic == Topic::Focus => scope.zoom(|selection| selection.focus = pattern),
            Ok(pattern) => scope.zoom(|selection| selection.ignore = pattern),
            Err(_) => self.context.message = Some(format!("`{text}` is not a regular expression")),
        }
    }

    fn choose_time(&mut self, chosen: Option<TimeRange>) {
        if let Some(range) = chosen {
            self.context.scope.zoom(|selection| selection.times = vec![range]);
        }
    }

    fn command(&mut self, key: KeyCode) -> Flow {
        if key == KeyCode::Esc && self.is_waiting() {
            self.context.message = Some("Cancelled".to_owned());
            return self.give_up();
        }
        match self.view.key(key, &mut self.context) {
            Action::Pass => self.common_command(key),
            action => self.act(action),
        }
    }

    fn common_command(&mut self, key: KeyCode) -> Flow {
        let context = &mut self.context;
        let selection = &context.scope.query.selection;
        let typed = |pattern: &Option<Regex>| pattern.as_ref().map(Regex::to_string).unwrap_or_default();
        let mut say = |message: &str| context.message = Some(message.to_owned());
        match key {
            KeyCode::Esc if self.below.is_empty() && context.scope.is_zoomed() => context.scope.zoom_out(),
            KeyCode::Esc if self.below.is_empty() => say("q quits"),
            KeyCode::Esc | KeyCode::Char('q') => return self.close(),
            KeyCode::Char('b' | 'g') if !context.has_stacks => say("No call stacks were recorded; record with -g"),
            KeyCode::Char('a' | 'b') => match self.view.function() {
                Some(function) if key == KeyCode::Char('a') => return self.act(Action::Annotate(function)),
                Some(function) => return self.act(Action::ShowRelatives(function)),
                None => say("There is no function with a name here"),
            },
            KeyCode::Char('g') => self.open(FlameView::default()),
            KeyCode::Char('f') => self.prompt = Some(Prompt::new(Topic::Focus, typed(&selection.focus))),
            KeyCode::Char('I') => self.prompt = Some(Prompt::new(Topic::Ignore, typed(&selection.ignore))),
            KeyCode::Char('T') => match &mut self.strip {
                Some(strip) => strip.begin(),
                None => say("These samples have no times"),
            },
            KeyCode::Char('V') => context.look.whole_names ^= true,
            KeyCode::Char('i') => self.menu = context.trust.as_ref().map(chrome::trust_page),
            KeyCode::Char('h' | '?') | KeyCode::F(1) => self.menu = Some(chrome::help_page(self.view.help())),
            KeyCode::Char('P') => context.message = Some(save(&self.view.text(context))),
            _ => {}
        }
        Flow::Continue
    }

    fn act(&mut self, action: Action) -> Flow {
        match action {
            Action::None | Action::Pass => {}
            Action::Ask(prompt) => self.prompt = Some(prompt),
            Action::Offer(menu) => self.menu = Some(menu),
            Action::Annotate(function) if self.context.catalog.function(function).inlined => {
                self.open(CodeView::new(Functions::HostsOf(function)));
            }
            Action::Annotate(function) => self.open(CodeView::new(Functions::One(function))),
            Action::ShowRelatives(function) => self.open(RelativesView::new(function)),
            Action::Close if self.below.is_empty() => {}
            Action::Close => return self.close(),
        }
        Flow::Continue
    }

    fn mouse(&mut self, mouse: MouseEvent) -> Flow {
        let place = Position::new(mouse.column, mouse.row);
        match (mouse.kind, &mut self.strip) {
            _ if self.prompt.is_some() => {}
            (MouseEventKind::ScrollUp, _) => (0..WHEEL_LINES).for_each(|_| _ = self.key(KeyCode::Up.into())),
            (MouseEventKind::ScrollDown, _) => (0..WHEEL_LINES).for_each(|_| _ = self.key(KeyCode::Down.into())),
            (MouseEventKind::Down(MouseButton::Left), _) => return self.click(place),
            (MouseEventKind::Drag(MouseButton::Left), Some(strip)) => strip.drag(place),
            (MouseEventKind::Up(MouseButton::Left), Some(strip)) if strip.has_start() => {
                let chosen = strip.release();
                self.choose_time(chosen);
            }
            _ => {}
        }
        Flow::Continue
    }

    fn click(&mut self, place: Position) -> Flow {
        self.context.message = None;
        if let Some(mut menu) = self.menu.take() {
            // The first click moves the cursor, if the place is on a line. The second tells whether it is.
            menu.cursor.click(place.y, menu.len());
            let chosen = if menu.cursor.click(place.y, menu.len()) { menu.chosen() } else { None };
            return chosen.map_or(Flow::Continue, |key| self.command(key));
        }
        if place.y == self.key_row {
            return self.keys.key_at(place.x).map_or(Flow::Continue, |key| self.key(key.into()));
        }
        if self.strip.as_mut().is_some_and(|strip| strip.press(place)) {
            return Flow::Continue;
        }
        let action = self.view.click(place, &mut self.context);
        self.act(action)
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let whole = frame.area();
        let mut area = whole;
        let width = usize::from(area.width);
        let buffer = frame.buffer_mut();
        let context = &self.context;
        self.key_row = area.bottom().saturating_sub(1);
        let last_line = match (&self.prompt, &self.strip) {
            (Some(prompt), _) => Line::raw(prompt.line(width)),
            (_, Some(strip)) if strip.pending().is_some() => {
                let end = if strip.has_start() { "ends here" } else { "starts here" };
                let hints =
                    [Hint("← →", "move"), Hint("PgUp PgDn", "faster"), Hint("Enter", end), Hint("Esc", "cancel")];
                self.keys.line(&hints, &[], width)
            }
            _ => {
                let leave = Hint("q", if self.below.is_empty() { "quit" } else { "back" });
                self.keys.line(&self.view.hints(context), &[Hint("h", "help"), leave], width)
            }
        };
        let typed = self.prompt.is_some().then(|| Position::new(last_line.width() as u16, self.key_row));
        draw_last_row(&mut area, buffer, last_line, Style::new());
        for line in self.status(width).into_iter().rev() {
            draw_last_row(&mut area, buffer, line.into(), BOLD);
        }
        draw_row(&mut area, buffer, self.view.title(context, width).into(), REVERSED);
        draw_row(
            &mut area,
            buffer,
            context.trust.as_ref().map(chrome::trust_line).unwrap_or_default().into(),
            Style::new(),
        );
        if let Some(strip) = &mut self.strip {
            strip.draw(&mut area, buffer, &context.scope);
        }
        if let Some(filters) = chrome::filter_line(&context.scope.query.selection, self.strip.as_ref()) {
            draw_row(&mut area, buffer, filters.into(), BOLD);
        }
        self.view.draw(area, buffer, context);
        if let Some(menu) = &mut self.menu {
            menu.draw(whole, buffer);
        }
        if let Some(place) = typed {
            frame.set_cursor_position(place);
        }
    }

    /// The lines above the keys.
    fn status(&self, width: usize) -> Vec<String> {
        const MOST_LINES: usize = 10;
        let context = &self.context;
        let whole_name = || {
            let function = if context.look.whole_names { self.view.function() } else { None };
            function.map(|function| context.catalog.function_name(function).safe_string())
        };
        let choice = || self.strip.as_ref().and_then(|strip| Some(strip.describe(strip.pending()?)));
        let text = match self.waiting_since {
            Some(since) if since.elapsed() >= PATIENCE => Some(chrome::progress_line(&self.progress)),
            _ => choice().or_else(|| context.message.as_deref().map(names::safe)).or_else(whole_name),
        };
        let lines = text.iter().flat_map(|text| textwrap::wrap(text, width.max(1)));
        lines.take(MOST_LINES).map(String::from).collect()
    }
}

/// Writes lines to the first `perf.hist.N` that is free, and says what happened.
fn save(lines: &[String]) -> String {
    let write = |name: &str| {
        let mut file = BufWriter::new(File::create_new(name)?);
        lines.iter().try_for_each(|line| writeln!(file, "{}", line.trim_end()))?;
        file.flush()
    };
    let mut number = 0;
    loop {
        let name = format!("perf.hist.{number}");
        match write(&name) {
            Ok(()) => return format!("Saved as {name}"),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            Err(error) => return format!("{name}: {error}"),
        }
    }
}
