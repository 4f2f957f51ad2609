//! A flame graph in cells, with its roots at the top.

use std::iter;

use fastreport_output::trust::percent;
use fastreport_passes::model::{Catalog, FunctionId};
use fastreport_profile::Weight;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Position, Rect};
use ratatui::style::{Color, Modifier, Style};

use crate::dialog::{Prompt, Topic};
use crate::jobs::Answer;
use crate::look::{BOLD, Look, REVERSED, draw_last_row, rounded};
use crate::names;
use crate::queries::{self, Flames};
use crate::scope::{Loader, Scope};
use crate::view::{Action, Context, Hint, Pattern, View, round_from};

/// Of the 256 colours. All are light, for black text.
const WARM: [u8; 6] = [209, 215, 221, 216, 222, 180];
const MARKED: u8 = 117;

const HELP: &[Hint] = &[
    Hint("← ↑ ↓ →", "to the neighbour, the caller, the largest callee"),
    Hint("Enter", "zoom into this frame; Esc zooms out"),
    Hint("/", "mark the frames that match"),
    Hint("#", "mark this function everywhere"),
    Hint("n", "next marked frame; N the one before"),
    Hint("b", "both the callers and the callees of the function"),
];

#[derive(Default)]
pub struct FlameView {
    loader: Loader<Graph>,
    graph: Graph,
    chosen: usize,
    /// The frame that has the whole width.
    zoomed: usize,
    /// The depth on the first row.
    top: usize,
    pattern: Pattern,
    /// By name.
    marked: Vec<bool>,
    /// The frames as they were last laid out, with their depths for rows.
    boxes: Vec<(usize, Rect)>,
    area: Rect,
}

/// Depth first. The first frame stands for all samples.
#[derive(Default)]
struct Graph {
    frames: Vec<Flame>,
    names: Vec<String>,
}

struct Flame {
    /// An index into the names.
    name: usize,
    function: Option<FunctionId>,
    weight: Weight,
    /// The period of all that lies to its left.
    left: u64,
    depth: usize,
    parent: Option<usize>,
    children: Vec<usize>,
}

impl Graph {
    fn new(flames: Flames, catalog: &Catalog) -> Self {
        let mut graph = Self { frames: Vec::new(), names: vec!["all".to_owned()] };
        let mut names = std::collections::HashMap::new();
        graph.add(None, 0, None, flames.everywhere);
        for (command, tree) in flames.commands {
            let first = graph.frames.len();
            graph.names.push(command);
            graph.add(Some(0), graph.names.len() - 1, None, tree.nodes[0].weight);
            for node in &tree.nodes[1..] {
                let name = *names.entry(node.frame).or_insert_with(|| {
                    graph.names.push(names::of_frame(node.frame, catalog));
                    graph.names.len() - 1
                });
                graph.add(node.parent.map(|parent| first + parent), name, node.frame.function(), node.weight);
            }
        }
        graph
    }

    fn add(&mut self, parent: Option<usize>, name: usize, function: Option<FunctionId>, weight: Weight) {
        let mut flame = Flame { name, function, weight, left: 0, depth: 0, parent, children: Vec::new() };
        if let Some(parent) = parent {
            let before = self.frames[parent].children.last().map(|&sibling| &self.frames[sibling]);
            flame.left =
                before.map_or(self.frames[parent].left, |before| before.left.saturating_add(before.weight.period));
            flame.depth = self.frames[parent].depth + 1;
            let index = self.frames.len();
            self.frames[parent].children.push(index);
        }
        self.frames.push(flame);
    }
}

impl FlameView {
    /// The zoomed frame, its callers, and all below it that are a cell wide.
    fn lay_out(&mut self) {
        let frames = &self.graph.frames;
        self.boxes.clear();
        let Some(zoomed) = frames.get(self.zoomed) else { return };
        let width = self.area.width;
        let column = |period: u64| {
            let share = period.saturating_sub(zoomed.left) as f64 / zoomed.weight.period.max(1) as f64;
            (share.min(1.0) * f64::from(width)).round() as u16
        };
        let row = |index: usize| frames[index].depth.min(u16::MAX.into()) as u16;
        let callers = iter::successors(Some(self.zoomed), |&index| frames[index].parent);
        self.boxes.extend(callers.map(|index| (index, Rect { x: 0, y: row(index), width, height: 1 })));
        let mut pending = zoomed.children.clone();
        while let Some(index) = pending.pop() {
            let x = column(frames[index].left);
            let width = column(frames[index].left.saturating_add(frames[index].weight.period)) - x;
            if width > 0 {
                self.boxes.push((index, Rect { x, y: row(index), width, height: 1 }));
                pending.extend(&frames[index].children);
            }
        }
    }

    fn box_of(&self, frame: usize) -> Option<Rect> {
        self.boxes.iter().find(|(index, _)| *index == frame).map(|&(_, place)| place)
    }

    /// Moves to a frame, and zooms as far as it takes to see it.
    fn choose(&mut self, frame: usize) {
        self.chosen = frame;
        let mut path: Vec<_> = iter::successors(Some(frame), |&index| self.graph.frames[index].parent).collect();
        while self.box_of(frame).is_none()
            && let Some(next) = path.pop()
        {
            self.zoomed = next;
            self.lay_out();
        }
    }

    fn neighbour(&self, key: KeyCode) -> Option<usize> {
        let from = self.box_of(self.chosen)?;
        let on_row = |row: u16| self.boxes.iter().filter(move |(_, place)| place.y == row);
        let found = match key {
            KeyCode::Left => on_row(from.y).filter(|(_, place)| place.x < from.x).max_by_key(|(_, place)| place.x),
            KeyCode::Right => on_row(from.y).filter(|(_, place)| place.x > from.x).min_by_key(|(_, place)| place.x),
            KeyCode::Up => return self.graph.frames[self.chosen].parent,
            _ => {
                let callees =
                    self.boxes.iter().filter(|(index, _)| self.graph.frames[*index].parent == Some(self.chosen));
                callees.min_by_key(|(_, place)| place.x)
            }
        };
        found.map(|&(index, _)| index)
    }

    fn mark(&mut self, pattern: Pattern) {
        self.marked = self.graph.names.iter().map(|name| !pattern.is_empty() && pattern.is_in(name)).collect();
        self.pattern = pattern;
    }

    fn next_marked(&mut self, is_forward: bool, context: &mut Context) {
        let frames = &self.graph.frames;
        match round_from(self.chosen, frames.len(), is_forward).find(|&index| self.marked[frames[index].name]) {
            Some(found) => self.choose(found),
            None => context.message = Some("No frame matches".to_owned()),
        }
    }

    fn style(&self, index: usize, look: Look) -> Style {
        let name = self.graph.frames[index].name;
        let warmth = self.graph.names[name].bytes().map(usize::from).sum::<usize>() % WARM.len();
        match (index == self.chosen, look.colour, self.marked[name]) {
            (true, ..) => REVERSED.patch(BOLD),
            (false, true, is_marked) => {
                Style::new().fg(Color::Indexed(16)).bg(Color::Indexed(if is_marked { MARKED } else { WARM[warmth] }))
            }
            (false, false, true) => BOLD.add_modifier(Modifier::UNDERLINED),
            (false, false, false) => Style::new(),
        }
    }

    fn describe(&self, index: usize, look: Look, width: usize) -> String {
        let frame = &self.graph.frames[index];
        let share = percent(frame.weight.period, self.graph.frames[0].weight.period);
        let costs = format!("{share:.2}%, {} samples: ", frame.weight.samples);
        let room = width.saturating_sub(costs.len());
        costs + &look.name(&self.graph.names[frame.name], room)
    }
}

impl View for FlameView {
    fn update(&mut self, context: &mut Context) -> Answer<()> {
        let loaded = self.loader.update(&context.scope, &context.jobs, |recordings, scope, cancel| {
            Ok(Graph::new(queries::flames(recordings, scope, cancel)?, &recordings[0].session.catalog))
        })?;
        if let Some(graph) = loaded {
            self.graph = graph;
            self.chosen = 0;
            self.zoomed = 0;
            self.mark(self.pattern.clone());
            self.lay_out();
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

    fn title(&self, _: &Context, _: usize) -> String {
        let samples = self.graph.frames.first().map(|all| format!(" of {} samples", rounded(all.weight.samples)));
        format!("Flame graph{}", samples.unwrap_or_default())
    }

    fn draw(&mut self, mut area: Rect, buffer: &mut Buffer, context: &Context) {
        let Some(chosen) = self.graph.frames.get(self.chosen) else { return };
        let depth = chosen.depth;
        let description = self.describe(self.chosen, context.look, area.width.into());
        draw_last_row(&mut area, buffer, description.into(), BOLD);
        self.area = area;
        self.lay_out();
        self.choose(self.chosen);
        // Half of the screen is kept for what the chosen frame calls.
        let height = usize::from(area.height);
        let deepest = self.boxes.iter().map(|(_, place)| usize::from(place.y)).max().unwrap_or(0);
        self.top = self.top.max((depth + height / 2).min(deepest).saturating_sub(height.saturating_sub(1))).min(depth);
        for &(index, place) in &self.boxes {
            let Some(row) = usize::from(place.y).checked_sub(self.top).filter(|&row| row < height) else { continue };
            let room = usize::from(place.width) - 1.min(usize::from(place.width));
            let name = if room < 3 {
                String::new()
            } else {
                names::shorten(&self.graph.names[self.graph.frames[index].name], room)
            };
            let text = if context.look.colour { format!("▏{name:room$}") } else { format!("[{name:-<room$}") };
            buffer.set_stringn(
                area.x + place.x,
                area.y + row as u16,
                text,
                place.width.into(),
                self.style(index, context.look),
            );
        }
    }

    fn key(&mut self, key: KeyCode, context: &mut Context) -> Action {
        let Some(chosen) = self.graph.frames.get(self.chosen) else { return Action::Pass };
        match key {
            KeyCode::Left | KeyCode::Right | KeyCode::Up | KeyCode::Down => {
                self.chosen = self.neighbour(key).unwrap_or(self.chosen)
            }
            KeyCode::PageUp | KeyCode::PageDown | KeyCode::Char(' ') => {
                let step = if key == KeyCode::PageUp { KeyCode::Up } else { KeyCode::Down };
                (0..self.area.height).for_each(|_| self.chosen = self.neighbour(step).unwrap_or(self.chosen));
            }
            KeyCode::Home => self.chosen = 0,
            KeyCode::Enter => self.zoomed = self.chosen,
            KeyCode::Esc if self.zoomed > 0 => {
                self.zoomed = 0;
                self.lay_out();
                let mut callers = iter::successors(Some(self.chosen), |&index| self.graph.frames[index].parent);
                self.chosen = callers.find(|&index| self.box_of(index).is_some()).unwrap_or(0);
            }
            KeyCode::Char('/') => return Action::Ask(Prompt::new(Topic::Search, "")),
            KeyCode::Char('#') => {
                self.mark(Pattern::new(&format!("^{}$", regex::escape(&self.graph.names[chosen.name]))))
            }
            KeyCode::Char(letter @ ('n' | 'N')) => self.next_marked(letter == 'n', context),
            KeyCode::Char('g') => return Action::Close,
            _ => return Action::Pass,
        }
        self.lay_out();
        Action::None
    }

    fn click(&mut self, place: Position, _: &mut Context) -> Action {
        if self.area.contains(place) {
            let place = Position::new(place.x - self.area.x, (place.y - self.area.y).saturating_add(self.top as u16));
            if let Some(&(index, _)) = self.boxes.iter().find(|(_, area)| area.contains(place))
                && std::mem::replace(&mut self.chosen, index) == index
            {
                self.zoomed = index;
            }
        }
        Action::None
    }

    fn answer(&mut self, _: Topic, text: &str, context: &mut Context) {
        self.mark(Pattern::new(text));
        if !text.is_empty() {
            self.next_marked(true, context);
        }
    }

    fn function(&self) -> Option<FunctionId> {
        self.graph.frames.get(self.chosen)?.function
    }

    fn text(&self, context: &Context) -> Vec<String> {
        let look = Look { whole_names: true, ..context.look };
        let line = |(index, frame): (usize, &Flame)| " ".repeat(frame.depth) + &self.describe(index, look, 0);
        self.graph.frames.iter().enumerate().map(line).collect()
    }

    fn hints(&self, _: &Context) -> Vec<Hint> {
        let zoom = [Hint("Enter", "zoom")].into_iter().chain((self.zoomed > 0).then_some(Hint("Esc", "unzoom")));
        zoom.chain([
            Hint("a", "annotate"),
            Hint("/", "search"),
            Hint("b", "both"),
            Hint("T", "time"),
            Hint("f", "focus"),
        ])
        .collect()
    }

    fn help(&self) -> &'static [Hint] {
        HELP
    }
}
