//! One function, with its callers above its callees.

use fastreport_output::trust::percent;
use fastreport_passes::model::FunctionId;
use fastreport_profile::Weight;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Position, Rect};
use ratatui::text::Line;

use crate::cursor::Cursor;
use crate::jobs::Answer;
use crate::look::{HEADING, Look, draw_row};
use crate::queries::{self, Relatives};
use crate::scope::{Loader, Scope};
use crate::tree::Outline;
use crate::view::{Action, Context, Hint, SAVED_WIDTH, View};

const HELP: &[Hint] = &[
    Hint("Enter", "go on to the callers and callees of this function; also b"),
    Hint("Tab", "move between the callers and the callees"),
    Hint("+", "open or close one level"),
    Hint("e", "expand all below this line"),
    Hint("c", "collapse all below this line"),
];

pub struct RelativesView {
    function: FunctionId,
    loader: Loader<Relatives>,
    /// The callers and the callees, once they are known.
    panes: Vec<Pane>,
    active: usize,
    own: Weight,
    total: Weight,
    everywhere: Weight,
}

struct Pane {
    heading: &'static str,
    outline: Outline,
    cursor: Cursor,
    area: Rect,
}

impl RelativesView {
    pub fn new(function: FunctionId) -> Self {
        let none = Weight::default();
        Self {
            function,
            loader: Loader::default(),
            panes: Vec::new(),
            active: 0,
            own: none,
            total: none,
            everywhere: none,
        }
    }
}

impl Pane {
    fn heading(&self) -> String {
        format!("{}{}", self.heading, if self.outline.len() == 0 { ": none" } else { "" })
    }
}

impl View for RelativesView {
    fn update(&mut self, context: &mut Context) -> Answer<()> {
        let function = self.function;
        let loaded = self.loader.update(&context.scope, &context.jobs, move |recordings, scope, cancel| {
            queries::relatives(recordings, scope, cancel, function)
        })?;
        if let Some(Relatives { callers, callees, own, everywhere }) = loaded {
            self.own = own;
            self.total = callers.nodes[0].weight;
            self.everywhere = everywhere;
            let pane = |heading, tree| Pane {
                heading,
                outline: Outline::new(tree),
                cursor: Cursor::default(),
                area: Rect::ZERO,
            };
            self.panes = vec![pane("Called by", callers), pane("Calls", callees)];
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
        let share = |cost: Weight| percent(cost.period, self.everywhere.period);
        let costs = format!("  Children {:.2}%, Self {:.2}%", share(self.total), share(self.own));
        let name = context.catalog.function_name(self.function).safe_string();
        context.look.name(&name, width.saturating_sub(costs.len())) + if self.panes.is_empty() { "" } else { &costs }
    }

    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &Context) {
        let [callers, callees] = &mut self.panes[..] else { return };
        // Each has half of the room, and what the other does not need.
        let needs = |pane: &Pane| (pane.outline.len() + 1).min(area.height.into()) as u16;
        let height = needs(callers).min((area.height / 2).max(area.height - needs(callees)));
        callers.area = Rect { height, ..area };
        callees.area = Rect { y: area.y + height, height: area.height - height, ..area };
        for (index, pane) in self.panes.iter_mut().enumerate() {
            let mut area = pane.area;
            draw_row(&mut area, buffer, pane.heading().into(), HEADING);
            let line =
                |line| pane.outline.line(line, self.everywhere, &context.catalog, context.look, area.width.into());
            pane.cursor.is_hidden = index != self.active;
            pane.cursor.draw(area, buffer, pane.outline.len(), line);
        }
    }

    fn key(&mut self, key: KeyCode, _: &mut Context) -> Action {
        let function = self.function();
        let Some(Pane { outline, cursor, .. }) = self.panes.get_mut(self.active) else { return Action::Pass };
        let line = (cursor.at < outline.len()).then_some(cursor.at);
        match (key, line) {
            (KeyCode::Tab | KeyCode::BackTab, _) => self.active = 1 - self.active,
            (KeyCode::Down, _) if cursor.at + 1 >= outline.len() => self.active = 1,
            (KeyCode::Up, _) if cursor.at == 0 => self.active = 0,
            (KeyCode::Enter | KeyCode::Right, Some(_)) => return function.map_or(Action::None, Action::ShowRelatives),
            (KeyCode::Left, _) => return Action::Close,
            (KeyCode::Char('+'), Some(line)) => outline.toggle(line),
            (KeyCode::Char(letter @ ('e' | 'c')), Some(_)) => outline.set_all(line, letter == 'e'),
            _ if cursor.step(key, outline.len()) => {}
            _ => return Action::Pass,
        }
        Action::None
    }

    fn click(&mut self, place: Position, _: &mut Context) -> Action {
        if let Some((index, pane)) = self.panes.iter_mut().enumerate().find(|(_, pane)| pane.area.contains(place)) {
            let was_active = std::mem::replace(&mut self.active, index) == index;
            if pane.cursor.click(place.y, pane.outline.len()) && was_active {
                pane.outline.toggle(pane.cursor.at);
            }
        }
        Action::None
    }

    fn function(&self) -> Option<FunctionId> {
        match self.panes.get(self.active) {
            Some(pane) if pane.cursor.at < pane.outline.len() => pane.outline.frame(pane.cursor.at).function(),
            _ => Some(self.function),
        }
    }

    fn text(&self, context: &Context) -> Vec<String> {
        let look = Look { whole_names: true, ..context.look };
        let mut lines = vec![self.title(context, SAVED_WIDTH)];
        for pane in &self.panes {
            let line =
                |line| -> Line<'_> { pane.outline.line(line, self.everywhere, &context.catalog, look, SAVED_WIDTH) };
            lines.push(pane.heading());
            lines.extend((0..pane.outline.len()).map(|index| line(index).to_string()));
        }
        lines
    }

    fn hints(&self, _: &Context) -> Vec<Hint> {
        vec![
            Hint("Enter", "go there"),
            Hint("a", "annotate"),
            Hint("+", "open"),
            Hint("Tab", "other side"),
            Hint("T", "time"),
        ]
    }

    fn help(&self) -> &'static [Hint] {
        HELP
    }
}
