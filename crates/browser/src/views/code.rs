//! An annotated function.

use std::cmp::Reverse;

use fastreport_analysis::annotation::Flow;
use fastreport_analysis::histogram::Functions;
use fastreport_output::annotate::{Figure, Layout};
use fastreport_output::trust::percent;
use fastreport_passes::model::FunctionId;
use fastreport_profile::Trust;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Position, Rect};

use super::code_lines::{Code, CodeRow, Heat};
use crate::cursor::Cursor;
use crate::dialog::{Prompt, Topic};
use crate::jobs::Answer;
use crate::look::{HEADING, draw_row, rounded};
use crate::queries;
use crate::scope::{Loader, Scope};
use crate::view::{Action, Context, Hint, Pattern, SAVED_WIDTH, View, round_from};

const HELP: &[Hint] = &[
    Hint("v", "switch between instructions and source in its own order"),
    Hint("H", "the hottest line"),
    Hint("Tab", "the next hot line; Shift-Tab the one before"),
    Hint("Enter", "follow a jump or call, or go from a line to its instructions"),
    Hint("z", "fold or unfold the code without samples"),
    Hint("s", "source between the instructions"),
    Hint("k", "line numbers; l with their files"),
    Hint("o", "addresses and objdump's text"),
    Hint("j", "the arrow of a jump; J how many jumps lead to a line"),
    Hint("t", "percentages, periods or samples"),
    Hint("p", "percentages of this function, or of all"),
    Hint("b", "percentages by period, or by samples"),
    Hint("/", "search; ? backwards; n again"),
];

pub struct CodeView {
    functions: Functions,
    loader: Loader<(Code, Trust)>,
    code: Option<Code>,
    entries: Vec<CodeRow>,
    /// The indexes of the entries that have a cost, the hottest first.
    hot: Vec<usize>,
    cursor: Cursor,
    pattern: Pattern,
    searches_forward: bool,
}

impl CodeView {
    pub fn new(functions: Functions) -> Self {
        Self {
            functions,
            loader: Loader::default(),
            code: None,
            entries: Vec::new(),
            hot: Vec::new(),
            cursor: Cursor::default(),
            pattern: Pattern::default(),
            searches_forward: true,
        }
    }

    fn instruction(&self) -> Option<usize> {
        let code = self.code.as_ref()?;
        self.entries.get(self.cursor.at..)?.iter().find_map(|&entry| code.instruction(entry))
    }

    fn line_of(&self, instruction: usize) -> Option<usize> {
        let code = self.code.as_ref()?;
        self.entries.iter().position(|&entry| code.holds(entry, instruction))
    }

    /// Lists the lines again, and puts the cursor at an instruction, or else on the hottest line.
    fn list(&mut self, instruction: Option<usize>, context: &Context) {
        let Some(code) = &self.code else { return };
        self.entries = code.entries(&context.code.style);
        self.hot = (0..self.entries.len()).filter(|&index| code.heat(self.entries[index]) > Heat::default()).collect();
        self.hot.sort_by_key(|&index| Reverse(code.heat(self.entries[index])));
        let line = instruction.and_then(|instruction| self.line_of(instruction));
        self.cursor.leap(line.or(self.hot.first().copied()).unwrap_or(0));
    }

    /// For an inlined function, the hottest of its own instructions.
    fn first_instruction(&self) -> Option<usize> {
        let Functions::HostsOf(inlined) = self.functions else { return None };
        let code = self.code.as_ref()?;
        let listing = &code.listing;
        let is_inlined = |&index: &usize| {
            listing.frames(&listing.instructions[index]).iter().any(|frame| frame.inlined == Some(inlined))
        };
        (0..listing.instructions.len()).filter(is_inlined).max_by_key(|&index| code.heat(CodeRow::Instruction(index)))
    }

    fn next_hot(&mut self, is_forward: bool) {
        let next = match self.hot.iter().position(|&line| line == self.cursor.at) {
            Some(rank) => round_from(rank, self.hot.len(), is_forward).next(),
            None => Some(0),
        };
        if let Some(&line) = next.and_then(|rank| self.hot.get(rank)) {
            self.cursor.leap(line);
        }
    }

    fn follow(&mut self, context: &mut Context) -> Action {
        let (Some(code), Some(&entry)) = (&self.code, self.entries.get(self.cursor.at)) else { return Action::None };
        let index = match entry {
            CodeRow::Instruction(index) => index,
            CodeRow::Line(_) => return self.key(KeyCode::Char('v'), context),
            CodeRow::Folded(_) => return self.key(KeyCode::Char('z'), context),
            CodeRow::SourceOf(_) => return Action::None,
        };
        let instruction = &code.listing.instructions[index];
        match instruction.target.map(|target| (target.instruction, target.symbol)) {
            Some((Some(target), _)) => {
                context.code.style.fold &= self.line_of(target).is_some();
                self.list(Some(target), context);
            }
            Some((None, Some(function))) => return Action::Annotate(function),
            _ if instruction.flow == Flow::Return => return Action::Close,
            _ => context.message = Some("Enter follows direct jumps and calls".to_owned()),
        }
        Action::None
    }

    fn search(&mut self, context: &mut Context) {
        let Some(code) = &self.code else { return };
        let matches = |&line: &usize| {
            self.pattern.is_in(&code.text(self.entries[line], &context.code.style, context.code.switches))
        };
        match round_from(self.cursor.at, self.entries.len(), self.searches_forward).find(matches) {
            Some(line) => self.cursor.leap(line),
            None => context.message = Some(format!("`{}` is not found", self.pattern.text)),
        }
    }

    /// The line that the jump under the cursor leads to.
    fn jump_target(&self) -> Option<usize> {
        let CodeRow::Instruction(index) = *self.entries.get(self.cursor.at)? else { return None };
        self.line_of(self.code.as_ref()?.listing.instructions[index].target?.instruction?)
    }
}

impl View for CodeView {
    fn update(&mut self, context: &mut Context) -> Answer<()> {
        let functions = self.functions.clone();
        let syntax = context.code.syntax;
        let sources = context.code.sources.clone();
        let loaded = self.loader.update(&context.scope, &context.jobs, move |recordings, scope, cancel| {
            let (listing, trust) = queries::listing(recordings, scope, cancel, functions, syntax, &sources)?;
            Ok((Code::new(listing), trust))
        })?;
        if let Some((code, trust)) = loaded {
            context.trust.get_or_insert(trust);
            context.message = match &code.listing.notes[..] {
                [] => None,
                [only] => Some(only.clone()),
                [first, others @ ..] => Some(format!("{first} (and {} more files)", others.len())),
            };
            self.code = Some(code);
            self.list(self.first_instruction(), context);
        }
        Ok(())
    }

    fn is_waiting(&self) -> bool {
        self.loader.is_waiting()
    }

    fn cancel(&mut self) -> Option<Scope> {
        self.loader.cancel();
        self.loader.shown.clone()
    }

    fn title(&self, context: &Context, width: usize) -> String {
        let Some(Code { listing, .. }) = &self.code else { return "Annotating".to_owned() };
        let event = &listing.function.events[0];
        let style = &context.code.style;
        let unit = if style.figure == Figure::Percent { style.percent_type.name() } else { style.figure.heading() };
        let rest = format!(
            "  {}, {} samples ({:.2}%) [{unit}]",
            listing.catalog.text(listing.module.name).safe_string(),
            rounded(event.own.samples),
            percent(event.own.period, event.everywhere.period),
        );
        let name = listing.catalog.function_name(listing.function.function).safe_string();
        context.look.name(&name, width.saturating_sub(rest.len()).max(width / 2)) + &rest
    }

    fn draw(&mut self, mut area: Rect, buffer: &mut Buffer, context: &Context) {
        let Some(code) = &self.code else { return };
        let style = &context.code.style;
        draw_row(&mut area, buffer, code.headings(style).into(), HEADING);
        let from = self.cursor.at;
        let jump =
            if context.code.switches.arrows { self.jump_target().map(|to| from.min(to)..=from.max(to)) } else { None };
        let gutter = |line: usize| match &jump {
            Some(jump) if line == *jump.start() => '┌',
            Some(jump) if line == *jump.end() => '└',
            Some(jump) if jump.contains(&line) => '│',
            _ => ' ',
        };
        let line =
            |line: usize| code.line(self.entries[line], gutter(line), style, context.code.switches, context.look);
        self.cursor.draw(area, buffer, self.entries.len(), line);
    }

    fn key(&mut self, key: KeyCode, context: &mut Context) -> Action {
        if self.code.is_none() {
            return Action::Pass;
        }
        let style = &mut context.code.style;
        match key {
            _ if self.cursor.step(key, self.entries.len()) => {}
            KeyCode::Enter | KeyCode::Right => return self.follow(context),
            KeyCode::Left => return Action::Close,
            KeyCode::Tab | KeyCode::BackTab => self.next_hot(key == KeyCode::Tab),
            KeyCode::Char('H') => self.cursor.leap(self.hot.first().copied().unwrap_or(0)),
            KeyCode::Char(letter @ ('v' | 's' | 'z')) => {
                match letter {
                    'v' if style.layout == Layout::ByLine => style.layout = Layout::Stdio2,
                    'v' => style.layout = Layout::ByLine,
                    's' => style.source ^= true,
                    _ => style.fold ^= true,
                }
                self.list(self.instruction(), context);
            }
            KeyCode::Char('o') => context.code.switches.is_raw ^= true,
            KeyCode::Char('j') => context.code.switches.arrows ^= true,
            KeyCode::Char('J') => context.code.switches.jump_counts ^= true,
            KeyCode::Char('k') => context.code.switches.line_numbers ^= true,
            KeyCode::Char('l') => context.code.switches.files ^= true,
            KeyCode::Char('p') => style.percent_type.is_global ^= true,
            KeyCode::Char('b') => style.percent_type.is_of_hits ^= true,
            KeyCode::Char('t') => {
                style.figure = match style.figure {
                    Figure::Percent => Figure::Period,
                    Figure::Period => Figure::Samples,
                    Figure::Samples => Figure::Percent,
                }
            }
            KeyCode::Char(letter @ ('/' | '?')) => {
                self.searches_forward = letter == '/';
                return Action::Ask(Prompt::new(Topic::Search, ""));
            }
            KeyCode::Char('n') if !self.pattern.is_empty() => self.search(context),
            KeyCode::Char('a') => {}
            _ => return Action::Pass,
        }
        Action::None
    }

    fn click(&mut self, place: Position, context: &mut Context) -> Action {
        if self.cursor.click(place.y, self.entries.len()) { self.follow(context) } else { Action::None }
    }

    fn answer(&mut self, _: Topic, text: &str, context: &mut Context) {
        self.pattern = Pattern::new(text);
        if !text.is_empty() {
            self.search(context);
        }
    }

    fn function(&self) -> Option<FunctionId> {
        Some(self.code.as_ref()?.listing.function.function)
    }

    fn text(&self, context: &Context) -> Vec<String> {
        let Some(code) = &self.code else { return Vec::new() };
        let style = &context.code.style;
        let lines = self
            .entries
            .iter()
            .map(|&entry| code.line(entry, ' ', style, context.code.switches, context.look).to_string());
        [self.title(context, SAVED_WIDTH), code.headings(style)].into_iter().chain(lines).collect()
    }

    fn hints(&self, context: &Context) -> Vec<Hint> {
        let style = &context.code.style;
        vec![
            Hint("v", if style.layout == Layout::ByLine { "instructions" } else { "by line" }),
            Hint("Tab", "next hot"),
            Hint("Enter", "follow"),
            Hint("z", if style.fold { "unfold" } else { "fold" }),
            Hint("/", "search"),
            Hint("s", "source"),
            Hint("t", "units"),
        ]
    }

    fn help(&self) -> &'static [Hint] {
        HELP
    }
}
