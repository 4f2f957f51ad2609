//! The table, whose rows open into their callers or callees.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use fastreport_analysis::table::{Columns, Key, Mode, Order, RowId, SymbolKey, Table, TableQuery, Value};
use fastreport_format::CpuMode;
use fastreport_output::report::write_value;
use fastreport_passes::model::{FunctionId, TextId};
use fastreport_profile::Weight;
use fastreport_units::Pid;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use ratatui::text::Line;

use super::rows::{RowFilter, RowLayout, Rows};
use crate::cursor::Cursor;
use crate::dialog::{Item, Menu, Prompt, Topic};
use crate::jobs::{self, Answer, Task};
use crate::look::{BOLD, HEADING, Look, draw_row, rounded};
use crate::names;
use crate::queries::{self, MainTable};
use crate::scope::{Loader, Scope};
use crate::tree::{Outline, Tree};
use crate::view::{Action, Context, Hint, Pattern, SAVED_WIDTH, View};

/// One reading of the samples gets the trees of this many rows, as the next ones are likely to be opened too.
const TREES_AHEAD: usize = 16;
/// `E` opens this many rows.
const MOST_EXPANDED: usize = 100;
const KERNEL: &str = "[kernel.kallsyms]";

const HELP: &[Hint] = &[
    Hint("Enter", "menu for this row; also m"),
    Hint("+", "open or close one level of callees or callers"),
    Hint("e", "expand all of this row; E for the first 100 rows"),
    Hint("c", "collapse this row; C for all"),
    Hint("v", "switch between callees and callers"),
    Hint("b", "both the callers and the callees of the function"),
    Hint("x", "switch between Children and Self"),
    Hint("o", "order by other sort keys"),
    Hint("/", "filter rows by name"),
    Hint("L", "hide rows under a percentage"),
    Hint("t", "zoom into the thread or command, or out of it"),
    Hint("d", "zoom into the object; k the kernel; S the socket"),
    Hint("F", "percentages of the chosen samples, or of all"),
    Hint("Tab", "next event; 0-9 order a group by that member"),
    Hint("← →", "scroll the columns"),
];

pub struct TableView {
    loader: Loader<MainTable>,
    table: Option<Arc<Table>>,
    section: usize,
    filter: RowFilter,
    choosing: Option<Task<Rows>>,
    rows: Option<Rows>,
    /// `None` leaves it to the table.
    order: Option<Order>,
    /// By position among the rows.
    open: BTreeMap<usize, Outline>,
    closed: HashMap<usize, Outline>,
    growing: Option<Task<Vec<(usize, Tree)>>>,
    /// What to do once the trees have come.
    opening: Opening,
    cursor: Cursor,
    skipped_columns: usize,
}

#[derive(Clone, Default)]
struct Opening {
    positions: Vec<usize>,
    is_whole: bool,
}

/// A line of the view: a row, or a line of its tree.
#[derive(Clone, Copy)]
struct ViewLine {
    position: usize,
    in_tree: Option<usize>,
}

impl TableView {
    pub fn new(asked: &TableQuery) -> Self {
        Self {
            loader: Loader::default(),
            table: None,
            section: 0,
            filter: RowFilter { least_percent: asked.percent_limit.unwrap_or(0.0), ..RowFilter::default() },
            choosing: None,
            rows: None,
            order: asked.call_graphs.and_then(|graphs| graphs.order),
            open: BTreeMap::new(),
            closed: HashMap::new(),
            growing: None,
            opening: Opening::default(),
            cursor: Cursor::default(),
            skipped_columns: 0,
        }
    }

    fn choose_rows(&mut self, context: &mut Context) {
        let Some(table) = self.table.clone() else { return };
        let section = self.section;
        let filter = self.filter.clone();
        context.scope.event =
            table.sections.get(section).map(|section| section.group.events[0].0).or(context.scope.event);
        self.growing = None;
        self.choosing = Some(context.jobs.run(move |_, _| Ok(Rows::new(table, section, &filter))));
    }

    fn len(&self) -> usize {
        self.rows.as_ref().map_or(0, |rows| rows.ids.len()) + self.open.values().map(Outline::len).sum::<usize>()
    }

    fn place(&self, line: usize) -> ViewLine {
        let mut position = line;
        for (&opened, outline) in self.open.range(..line) {
            match position.checked_sub(opened + 1) {
                None => break,
                Some(within) if within < outline.len() => return ViewLine { position: opened, in_tree: Some(within) },
                Some(_) => position -= outline.len(),
            }
        }
        ViewLine { position, in_tree: None }
    }

    fn line_of(&self, position: usize) -> usize {
        position + self.open.range(..position).map(|(_, outline)| outline.len()).sum::<usize>()
    }

    fn row(&self) -> Option<(&Rows, RowId)> {
        let rows = self.rows.as_ref()?;
        Some((rows, *rows.ids.get(self.place(self.cursor.at).position)?))
    }

    fn frame(&self) -> Option<SymbolKey> {
        let ViewLine { position, in_tree } = self.place(self.cursor.at);
        let (rows, id) = self.row()?;
        Some(in_tree.map_or(rows.table.row(id).symbol(), |line| self.open[&position].frame(line)))
    }

    fn order(&self) -> Order {
        self.order.or(self.rows.as_ref().map(|rows| rows.table.spec.stack_order)).unwrap_or(Order::CallersFirst)
    }

    fn has_tree(rows: &Rows, id: RowId, context: &Context) -> bool {
        context.has_stacks && rows.table.spec.mode != Mode::Branch && id.level as usize == rows.table.last_level()
    }

    fn line(&self, line: usize, layout: RowLayout, context: &Context) -> Line<'static> {
        let Some(rows) = &self.rows else { return Line::default() };
        let ViewLine { position, in_tree } = self.place(line);
        let id = rows.ids[position];
        match (self.open.get(&position), in_tree) {
            (Some(outline), Some(line)) => {
                let total = rows.section().map_or(Weight::default(), |section| section.totals[0]);
                outline.line(line, total, &rows.table.catalog, layout.look, layout.width)
            }
            (Some(_), None) => rows.line(id, '-', layout),
            (None, _) => rows.line(id, if Self::has_tree(rows, id, context) { '+' } else { ' ' }, layout),
        }
    }

    /// Opens rows, after asking for the trees that are not at hand.
    fn expand(&mut self, opening: Opening, context: &mut Context) {
        let Some(rows) = &self.rows else { return };
        if !context.has_stacks {
            context.message = Some("No call stacks were recorded; record with -g".to_owned());
        }
        let lacks_tree = |position: &usize| {
            let is_known = self.open.contains_key(position) || self.closed.contains_key(position);
            !is_known && rows.ids.get(*position).is_some_and(|&id| Self::has_tree(rows, id, context))
        };
        let Some(first) = opening.positions.iter().copied().find(lacks_tree) else {
            return self.open_known(&opening, context);
        };
        let mut positions: Vec<_> =
            opening.positions.iter().copied().chain(first..first + TREES_AHEAD).filter(lacks_tree).collect();
        positions.sort_unstable();
        positions.dedup();
        let ids: Vec<_> = positions.iter().map(|&position| rows.ids[position]).collect();
        let table = rows.table.clone();
        let scope = context.scope.clone();
        let order = self.order();
        let by_function = table.spec.keys().any(Key::is_per_frame);
        // Under Self, the callers of a function are those of its own samples.
        let own_only = !by_function || (!table.spec.children && order == Order::CalleesFirst);
        self.opening = opening;
        self.growing = Some(context.jobs.run(move |recordings, cancel| {
            let trees = queries::trees(recordings, &table, &ids, queries::tree_query(&scope, order, own_only, cancel))?;
            Ok(positions.into_iter().zip(trees).collect())
        }));
    }

    fn open_known(&mut self, opening: &Opening, context: &mut Context) {
        let ViewLine { position: chosen, in_tree } = self.place(self.cursor.at);
        for &position in &opening.positions {
            let Some(mut outline) = self.open.remove(&position).or_else(|| self.closed.remove(&position)) else {
                continue;
            };
            if opening.is_whole {
                outline.set_all(None, true);
            }
            if outline.len() == 0 && opening.positions.len() == 1 {
                let (lacking, other) = self.tree_names();
                context.message = Some(format!("This row has no {lacking}; v shows {other}"));
            }
            self.open.insert(position, outline);
        }
        self.cursor.at = self.line_of(chosen) + in_tree.map_or(0, |line| line + 1);
        self.cursor.reveal(self.open.get(&chosen).map_or(0, Outline::len));
    }

    /// What the trees show, and what they do not.
    fn tree_names(&self) -> (&'static str, &'static str) {
        if self.order() == Order::CallersFirst { ("callees", "callers") } else { ("callers", "callees") }
    }

    fn collapse(&mut self, is_wanted: impl Fn(usize) -> bool) {
        let chosen = self.place(self.cursor.at).position;
        self.closed.extend(self.open.extract_if(.., |&position, _| is_wanted(position)));
        self.cursor.at = self.line_of(chosen);
    }

    /// The keys that open and close. False for any other.
    fn tree_key(&mut self, letter: char, context: &mut Context) -> bool {
        let ViewLine { position, in_tree } = self.place(self.cursor.at);
        let only = |is_whole| Opening { positions: vec![position], is_whole };
        match (letter, self.open.get_mut(&position), in_tree) {
            ('+', Some(outline), Some(line)) => outline.toggle(line),
            ('e' | 'c', Some(outline), Some(line)) => outline.set_all(Some(line), letter == 'e'),
            ('+' | 'c', Some(_), None) => self.collapse(|other| other == position),
            ('+' | 'e', ..) => self.expand(only(letter == 'e'), context),
            ('c', ..) => {}
            ('E', ..) => self.expand(Opening { positions: (0..MOST_EXPANDED).collect(), is_whole: true }, context),
            ('C', ..) => self.collapse(|_| true),
            ('v', ..) => {
                let was_open = Opening { positions: self.open.keys().copied().collect(), is_whole: false };
                self.order =
                    Some(if self.order() == Order::CallersFirst { Order::CalleesFirst } else { Order::CallersFirst });
                self.collapse(|_| true);
                self.closed.clear();
                self.growing = None;
                context.message = Some(format!("Rows open into their {}", self.tree_names().0));
                self.expand(was_open, context);
            }
            _ => return false,
        }
        true
    }

    fn object_name(&self, context: &Context) -> Option<String> {
        let frame = self.frame()?;
        let of_function = || frame.function().map(|function| context.catalog.function(function).module);
        let name = Some(frame.object_name()).filter(|&name| name != TextId::EMPTY).or_else(of_function)?;
        Some(String::from_utf8_lossy(context.catalog.text(name).bytes()).into_owned())
    }

    /// Each of these keys undoes itself. `None` if the row does not say what to zoom into.
    fn zoom(&self, letter: char, context: &mut Context) -> Option<()> {
        let value = |key| self.row().and_then(|(rows, id)| rows.value(id, &key));
        let object = self.object_name(context);
        let scope = &mut context.scope;
        let now = &scope.query.selection;
        match letter {
            'd' if !now.dsos.is_empty() => scope.zoom(|selection| selection.dsos.clear()),
            'k' if now.dsos == [KERNEL] => scope.zoom(|selection| selection.dsos.clear()),
            'd' => object.map(|object| scope.zoom(|selection| selection.dsos = vec![object]))?,
            'k' => scope.zoom(|selection| selection.dsos = vec![KERNEL.to_owned()]),
            'S' if now.socket.is_some() => scope.zoom(|selection| selection.socket = None),
            'S' => {
                let Value::Socket(socket) = value(Key::Socket)? else { return None };
                scope.zoom(|selection| selection.socket = socket);
            }
            _ if now.comms.len() + now.pids.len() + now.tids.len() > 0 => scope.zoom(|selection| {
                selection.comms.clear();
                selection.pids.clear();
                selection.tids.clear();
            }),
            _ => match (value(Key::Thread), value(Key::Process), value(Key::Comm)) {
                (Some(Value::Task { tid, .. }), ..) => scope.zoom(|selection| selection.tids = vec![tid]),
                (_, Some(Value::Task { tid, .. }), _) => {
                    scope.zoom(|selection| selection.pids = vec![Pid::new(tid.raw())])
                }
                (.., Some(Value::Text(name))) => {
                    let name = String::from_utf8_lossy(context.catalog.text(name).bytes()).into_owned();
                    scope.zoom(|selection| selection.comms = vec![name]);
                }
                _ => return None,
            },
        }
        Some(())
    }

    fn menu(&self, context: &Context) -> Menu {
        let selection = &context.scope.query.selection;
        let name =
            self.function().map(|function| names::shorten(&context.catalog.function_name(function).safe_string(), 44));
        let mut items = Vec::from_iter(name.iter().map(|name| Item::key('a', format!("Annotate {name}"))));
        if context.has_stacks {
            items.push(Item::key('+', format!("Open or close its {}", self.tree_names().0)));
            items.extend(name.map(|name| Item::key('b', format!("Callers and callees of {name}"))));
        }
        let is_in_task = selection.comms.len() + selection.pids.len() + selection.tids.len() > 0;
        items.push(Item::key(
            't',
            if is_in_task { "Zoom out of the thread" } else { "Zoom into its thread or command" },
        ));
        match self.object_name(context) {
            _ if !selection.dsos.is_empty() => items.push(Item::key('d', "Zoom out of the object")),
            Some(object) => items.push(Item::key('d', format!("Zoom into {}", names::safe(&object)))),
            None => {}
        }
        if self.frame().is_some_and(|frame| frame.mode() == CpuMode::Kernel) {
            items.push(Item::key('k', "Zoom into the kernel"));
        }
        items.extend([
            Item::key('o', "Order by other keys"),
            Item::key('g', "Flame graph"),
            Item::key('h', "All keys"),
        ]);
        Menu::new(" Row ", items)
    }
}

impl View for TableView {
    fn update(&mut self, context: &mut Context) -> Answer<()> {
        if let Some(MainTable { table, trust, fell_back }) =
            self.loader.update(&context.scope, &context.jobs, queries::table)?
        {
            if fell_back {
                context.message = Some("Most stacks are broken, so this is Self; x shows Children".to_owned());
            }
            context.trust.get_or_insert(trust);
            // The choice between Children and Self is made once.
            for scope in self.loader.shown.iter_mut().chain([&mut context.scope]) {
                scope.table.children = Some(table.spec.children);
            }
            self.section = queries::section_of(&table, context.scope.event).unwrap_or(0);
            self.table = Some(Arc::new(table));
            self.choose_rows(context);
        }
        if let Some(rows) = jobs::poll(&mut self.choosing)? {
            self.skipped_columns = self.skipped_columns.min(rows.table.spec.columns.len() - 1);
            self.rows = Some(rows);
            self.open.clear();
            self.closed.clear();
            self.growing = None;
            self.cursor.at = 0;
        }
        if let Some(trees) = jobs::poll(&mut self.growing)? {
            self.closed.extend(trees.into_iter().map(|(position, tree)| (position, Outline::new(tree))));
            let opening = std::mem::take(&mut self.opening);
            self.open_known(&opening, context);
        }
        Ok(())
    }

    fn is_waiting(&self) -> bool {
        self.loader.is_waiting() || self.choosing.is_some() || self.growing.is_some()
    }

    fn cancel(&mut self) -> Option<Scope> {
        self.loader.cancel();
        self.growing = None;
        self.loader.shown.clone()
    }

    fn title(&self, _: &Context, _: usize) -> String {
        let Some(rows) = &self.rows else { return "Reading the samples".to_owned() };
        let Some(section) = rows.section() else { return "Samples: 0".to_owned() };
        let Weight { samples, period } = section.totals.iter().copied().sum();
        let events: Vec<_> = section.group.events.iter().map(|(_, name)| names::safe(name)).collect();
        let mut title = Vec::new();
        if rows.table.sections.len() > 1 {
            title.extend(format!("[{}/{}] ", rows.section + 1, rows.table.sections.len()).bytes());
        }
        if let Some((key, value)) = rows.table.split_value(section) {
            title.extend(format!("{} ", key.name()).bytes());
            write_value(&mut title, value, &rows.table.catalog, false);
            title.extend(b", ");
        }
        format!(
            "{}Samples: {} of event{} '{}', Event count (approx.): {period}",
            String::from_utf8_lossy(&title),
            rounded(samples),
            if events.len() > 1 { "s" } else { "" },
            events.join(", ")
        )
    }

    fn draw(&mut self, mut area: Rect, buffer: &mut Buffer, context: &Context) {
        let Some(rows) = &self.rows else { return };
        let layout = RowLayout { look: context.look, width: area.width.into(), skipped: self.skipped_columns };
        let RowFilter { pattern, least_percent } = &self.filter;
        if !pattern.is_empty() || *least_percent > 0.0 {
            let named =
                if pattern.is_empty() { String::new() } else { format!(" with `{}`", names::safe(&pattern.text)) };
            let large = if *least_percent > 0.0 { format!(" of at least {least_percent}%") } else { String::new() };
            draw_row(&mut area, buffer, format!("Rows{named}{large}: {}", rows.ids.len()).into(), BOLD);
        }
        draw_row(&mut area, buffer, rows.headings(layout).into(), HEADING);
        if rows.ids.is_empty() {
            let is_filtered = context.scope.is_zoomed() || !pattern.is_empty();
            let text = if is_filtered { " No rows are left; Esc takes back the last filter" } else { " No rows" };
            draw_row(&mut area, buffer, text.into(), Style::new());
        }
        let mut cursor = self.cursor;
        cursor.draw(area, buffer, self.len(), |line| self.line(line, layout, context));
        self.cursor = cursor;
    }

    fn key(&mut self, key: KeyCode, context: &mut Context) -> Action {
        let Some(table) = self.table.clone() else { return Action::Pass };
        let count = self.len();
        if self.cursor.step(key, count) || key.as_char().is_some_and(|letter| self.tree_key(letter, context)) {
            return Action::None;
        }
        match key {
            KeyCode::Enter | KeyCode::Char('m') => return Action::Offer(self.menu(context)),
            KeyCode::Left => self.skipped_columns = self.skipped_columns.saturating_sub(1),
            KeyCode::Right => self.skipped_columns = (self.skipped_columns + 1).min(table.spec.columns.len() - 1),
            KeyCode::Tab | KeyCode::BackTab if table.sections.len() > 1 => {
                let step = if key == KeyCode::Tab { 1 } else { table.sections.len() - 1 };
                self.section = (self.section + step) % table.sections.len();
                self.choose_rows(context);
            }
            KeyCode::Esc if !self.filter.pattern.is_empty() => self.answer(Topic::Filter, "", context),
            KeyCode::Char('/') => return Action::Ask(Prompt::new(Topic::Filter, &self.filter.pattern.text)),
            KeyCode::Char('L') => return Action::Ask(Prompt::new(Topic::PercentLimit, "")),
            KeyCode::Char('o') => {
                let keys: Vec<_> = table.spec.keys().map(Key::name).collect();
                return Action::Ask(Prompt::new(Topic::SortKeys, keys.join(",")));
            }
            KeyCode::Char('x') if !context.has_stacks || table.spec.mode != Mode::Normal => {
                context.message = Some("Children needs a table of samples with call stacks; record with -g".to_owned());
            }
            KeyCode::Char('x') => context.scope.change_table(|asked| asked.children = asked.children.map(|on| !on)),
            KeyCode::Char('F') => context.scope.change_table(|asked| asked.relative ^= true),
            KeyCode::Char(digit @ '0'..='9') if table.sections.iter().any(|section| section.totals.len() > 1) => {
                context.scope.change_table(|asked| asked.group_sort_index = digit as usize - '0' as usize);
            }
            KeyCode::Char(letter @ ('d' | 'k' | 't' | 'S')) => {
                if self.zoom(letter, context).is_none() {
                    context.message = Some("This row does not say; add the sort key with o".to_owned());
                }
            }
            _ => return Action::Pass,
        }
        Action::None
    }

    fn click(&mut self, place: Position, context: &mut Context) -> Action {
        let count = self.len();
        if self.cursor.click(place.y, count) {
            return self.key(if context.has_stacks { KeyCode::Char('+') } else { KeyCode::Enter }, context);
        }
        Action::None
    }

    fn answer(&mut self, topic: Topic, text: &str, context: &mut Context) {
        match (topic, text.trim_end_matches('%').parse()) {
            (Topic::SortKeys, _) => {
                let sort = (context.parse_keys)(Some(text).filter(|text| !text.is_empty()));
                return context.scope.change_table(|asked| {
                    asked.sort = sort;
                    asked.fields = Columns::Default;
                });
            }
            (Topic::PercentLimit, _) if text.is_empty() => self.filter.least_percent = 0.0,
            (Topic::PercentLimit, Ok(percent @ 0.0..=100.0)) => self.filter.least_percent = percent,
            (Topic::PercentLimit, _) => return context.message = Some(format!("`{text}` is not a percentage")),
            _ => self.filter.pattern = Pattern::new(text),
        }
        self.choose_rows(context);
    }

    fn function(&self) -> Option<FunctionId> {
        self.frame()?.function()
    }

    fn text(&self, context: &Context) -> Vec<String> {
        let layout = RowLayout { look: Look { whole_names: true, ..context.look }, width: 0, skipped: 0 };
        let headings = self.rows.iter().map(|rows| rows.headings(layout));
        let line = |line| {
            let width = if self.place(line).in_tree.is_some() { SAVED_WIDTH } else { 0 };
            self.line(line, RowLayout { width, ..layout }, context).to_string()
        };
        headings.chain((0..self.len()).map(line)).collect()
    }

    fn hints(&self, context: &Context) -> Vec<Hint> {
        let Some(table) = &self.table else { return Vec::new() };
        let (shown, other) = self.tree_names();
        let has_stacks = context.has_stacks;
        let hints = [
            (true, Hint("a", "annotate")),
            (has_stacks, Hint("+", shown)),
            (context.scope.is_zoomed(), Hint("Esc", "unzoom")),
            (table.sections.len() > 1, Hint("Tab", "event")),
            (true, Hint("/", "filter")),
            (has_stacks, Hint("x", if table.spec.children { "Self" } else { "Children" })),
            (has_stacks, Hint("g", "flame")),
            (true, Hint("o", "sort")),
            (has_stacks, Hint("b", "both")),
            (has_stacks, Hint("v", other)),
            (true, Hint("T", "time")),
            (true, Hint("f", "focus")),
            (true, Hint("Enter", "menu")),
        ];
        hints.into_iter().filter_map(|(applies, hint)| applies.then_some(hint)).collect()
    }

    fn help(&self) -> &'static [Hint] {
        HELP
    }
}
