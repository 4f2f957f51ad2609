//! Tables and their rows.

use std::{fmt, slice};

use fastreport_analysis::call_tree::CallTrees;
use fastreport_analysis::table::{self, Column, Columns, GraphOptions, Mode, Order, RowId, TableQuery, Value};
use fastreport_analysis::{Query, Report};
use fastreport_passes::recording::Recording;

use crate::call_tree::CallTree;
use crate::cost::Cost;
use crate::error::Error;
use crate::filter::Filter;
use crate::sample::text;

/// What tells the rows of a [`Table`] apart. Each has a method of [`Row`] that gives its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Key {
    /// The thread's name at the time of the sample.
    Command,
    /// The process.
    Pid,
    /// The thread.
    Tid,
    /// The CPU.
    Cpu,
    /// The program, library or kernel.
    Object,
    /// The function. Code without a name has a row for each address.
    Function,
    /// The source file and line.
    SourceLine,
}

impl Key {
    fn internal(self) -> table::Key {
        match self {
            Self::Command => table::Key::Comm,
            Self::Pid => table::Key::Process,
            Self::Tid => table::Key::Thread,
            Self::Cpu => table::Key::Cpu,
            Self::Object => table::Key::Dso,
            Self::Function => table::Key::Symbol,
            Self::SourceLine => table::Key::SourceLine,
        }
    }
}

/// The result of [`Recording::table`](crate::Recording::table).
pub struct Table<'r> {
    recording: &'r Recording,
    table: table::Table,
}

impl<'r> Table<'r> {
    pub(crate) fn new(recording: &'r Recording, keys: &[Key], filter: &Filter) -> Result<Self, Error> {
        let recordings = slice::from_ref(recording);
        let sort = Columns::Only(keys.iter().map(|key| Column::Key(key.internal())).collect());
        let asked = TableQuery { sort, mode: Some(Mode::Normal), group: Some(false), ..TableQuery::default() };
        let query = Query { selection: filter.0.clone(), ..Query::default() };
        let spec = asked.resolve(recordings, &query).map_err(Error::new)?;
        Ok(Self { recording, table: Report::new(recordings, spec).map_err(Error::new)?.table })
    }

    /// The rows of each event in turn, the costliest first. Different events are never added up.
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let ids = (0..self.table.sections.len()).flat_map(|section| self.table.level(section, 0));
        ids.map(|id| Row { recording: self.recording, table: &self.table, id })
    }
}

impl fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.rows()).finish()
    }
}

/// A row of a [`Table`]. The value of a key that the table does not have is `None`, and so is one that is not known.
#[derive(Clone, Copy)]
pub struct Row<'t> {
    recording: &'t Recording,
    table: &'t table::Table,
    id: RowId,
}

impl<'t> Row<'t> {
    /// The name of its event.
    pub fn event(&self) -> &'t str {
        &self.section().group.events[0].1
    }

    /// The samples that were taken in the row itself: perf's Self.
    pub fn own(&self) -> Cost {
        Cost::of(self.table.row(self.id).sums.own)
    }

    /// The samples that have the row anywhere in their stack: perf's Children. Without stacks it is [`Self::own`].
    pub fn total(&self) -> Cost {
        Cost::of(self.table.row(self.id).weight(self.table.spec.children))
    }

    /// The value of [`Key::Command`].
    pub fn command(&self) -> Option<&'t str> {
        self.text(Key::Command)
    }

    /// The value of [`Key::Pid`].
    pub fn pid(&self) -> Option<u32> {
        self.number(Key::Pid)
    }

    /// The value of [`Key::Tid`].
    pub fn tid(&self) -> Option<u32> {
        self.number(Key::Tid)
    }

    /// The value of [`Key::Cpu`].
    pub fn cpu(&self) -> Option<u32> {
        self.number(Key::Cpu)
    }

    /// The value of [`Key::Object`].
    pub fn object(&self) -> Option<&'t str> {
        self.text(Key::Object)
    }

    /// The value of [`Key::Function`].
    pub fn function(&self) -> Option<&'t str> {
        self.table.row(self.id).symbol().function().map(|function| text(self.table.catalog.function_name(function)))
    }

    /// The value of [`Key::SourceLine`], such as `main.c:12`, or perf's stand-in where there is no line data.
    pub fn source_line(&self) -> Option<&'t str> {
        self.text(Key::SourceLine)
    }

    /// The tree of what the row calls. It takes another reading of the samples.
    pub fn callees(&self) -> Result<CallTree, Error> {
        self.tree(Order::CallersFirst)
    }

    /// The tree of what calls the row. It takes another reading of the samples.
    ///
    /// ```
    /// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
    /// use fastreport_engine::{Filter, Key, Recording};
    ///
    /// let recording = Recording::open("testdata/perf.data.dir")?;
    /// let table = recording.table(&[Key::Function], &Filter::default())?;
    /// let tokenize = table.rows().find(|row| row.function() == Some("tokenize")).unwrap();
    /// let tree = tokenize.callers()?;
    /// let path = std::iter::successors(Some(tree), |tree| tree.children().next());
    /// let names: Vec<_> = path.map(|tree| tree.function().unwrap().to_owned()).collect();
    /// assert_eq!(names, ["tokenize", "parse", "main", "_start"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn callers(&self) -> Result<CallTree, Error> {
        self.tree(Order::CalleesFirst)
    }

    fn tree(&self, order: Order) -> Result<CallTree, Error> {
        let options = GraphOptions { threshold: 0.0, order: Some(order), ..GraphOptions::default() };
        let trees =
            CallTrees::of_rows(slice::from_ref(self.recording), self.table, &[self.id], options).map_err(Error::new)?;
        let row = self.table.row(self.id);
        let top = trees.tree(row, self.section().totals[0]).unwrap_or_default();
        Ok(CallTree::new(&trees, &top, row.symbol(), self.total(), self.table.catalog.clone()))
    }

    fn section(&self) -> &'t table::Section {
        &self.table.sections[self.id.section as usize]
    }

    fn value(&self, key: Key) -> Option<Value> {
        let key = self.table.spec.keys().find(|own| **own == key.internal())?;
        Some(self.table.value(0, self.table.row(self.id), key))
    }

    fn text(&self, key: Key) -> Option<&'t str> {
        let Value::Text(id) = self.value(key)? else { return None };
        Some(text(self.table.catalog.text(id)))
    }

    fn number(&self, key: Key) -> Option<u32> {
        match self.value(key)? {
            Value::Task { tid, .. } => tid.known(),
            Value::Cpu(cpu) => cpu.known(),
            _ => None,
        }
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = [self.command(), self.object(), self.function(), self.source_line()];
        let numbers = [self.pid(), self.tid(), self.cpu()];
        let mut row = f.debug_tuple("Row");
        names.iter().flatten().for_each(|name| _ = row.field(name));
        numbers.iter().flatten().for_each(|number| _ = row.field(number));
        row.field(&self.own()).finish()
    }
}
