//! The names in a row, which are those that a saved profile has. Each is valid UTF-8, and has one number.

use fastreport_image::TaskId;
use fastreport_passes::model::{Catalog, FunctionId, InlineStackId, Location, ModuleId, Sample, TextId};
use fastreport_passes::resolve::Locator;
use fastreport_units::{ObjectAddr, TaskIds};
use foldhash::HashMap;

use crate::labels::valid_text;

/// A worker forgets the tasks that it has met once they are this many.
const MOST_TASKS: usize = 4096;

/// The names at one address: a function, and the calls inlined into it as a range of [`Names::inlined`].
#[derive(Clone, Copy, Default)]
pub(super) struct Levels {
    pub host: TextId,
    start: u32,
    end: u32,
}

/// The last names that a sample's process and thread had.
#[derive(Clone, Copy)]
pub(super) struct TaskNames {
    pub process: TextId,
    pub thread: TextId,
}

/// One worker's memory of the names that it has made.
pub(super) struct Names<'a> {
    catalog: &'a Catalog,
    no_inline: bool,
    /// By the catalog's numbers.
    texts: Vec<Option<TextId>>,
    functions: Vec<Option<TextId>>,
    /// By the start of the function, if that is known.
    unnamed: HashMap<(ModuleId, Option<ObjectAddr>), TextId>,
    inline_stacks: HashMap<InlineStackId, Levels>,
    inlined: Vec<TextId>,
    lines: HashMap<InlineStackId, Option<TextId>>,
    /// By the ids, the thread and its leader.
    tasks: HashMap<(TaskIds, [Option<TaskId>; 2]), TaskNames>,
}

#[inline(always)]
fn remembered(known: &mut Vec<Option<TextId>>, number: u32, make: impl FnOnce() -> TextId) -> TextId {
    if known.len() <= number as usize {
        known.resize(number as usize + 1, None);
    }
    *known[number as usize].get_or_insert_with(make)
}

#[cold]
fn add(catalog: &Catalog, name: &[u8]) -> TextId {
    catalog.add_text(valid_text(name).as_bytes())
}

impl<'a> Names<'a> {
    pub fn new(catalog: &'a Catalog, no_inline: bool) -> Self {
        Self {
            catalog,
            no_inline,
            texts: Vec::new(),
            functions: Vec::new(),
            unnamed: HashMap::default(),
            inline_stacks: HashMap::default(),
            inlined: Vec::new(),
            lines: HashMap::default(),
            tasks: HashMap::default(),
        }
    }

    #[inline]
    pub fn text(&mut self, id: TextId) -> TextId {
        remembered(&mut self.texts, id.0, || add(self.catalog, self.catalog.text(id).bytes()))
    }

    #[inline]
    fn function(&mut self, id: FunctionId) -> TextId {
        remembered(&mut self.functions, id.index(), || add(self.catalog, self.catalog.function_name(id).bytes()))
    }

    /// The function at a location, else `OBJECT+0xSTART`, else `[OBJECT]`.
    #[inline]
    pub fn host(&mut self, at: &Location, locator: &Locator<'_>) -> TextId {
        match at.function {
            Some(function) => self.function(function),
            None => self.unnamed(at, locator),
        }
    }

    #[inline(never)]
    fn unnamed(&mut self, at: &Location, locator: &Locator<'_>) -> TextId {
        if at.module == ModuleId::UNKNOWN {
            return TextId::UNKNOWN;
        }
        let start = locator.stripped_function(at).map(|code| code.start);
        *self.unnamed.entry((at.module, start)).or_insert_with(|| {
            let object = valid_text(self.catalog.text(self.catalog.module(at.module).name).bytes());
            let name = match start {
                Some(start) => format!("{object}+{:#x}", start.0),
                None if object.starts_with('[') => object,
                None => format!("[{object}]"),
            };
            self.catalog.add_text(name.as_bytes())
        })
    }

    pub fn levels(&mut self, at: &Location, locator: &Locator<'_>) -> Levels {
        let host = self.host(at, locator);
        let stack = if self.no_inline || at.function.is_none() { None } else { locator.inlined_calls(at) };
        let Some(stack) = stack else { return Levels { host, ..Levels::default() } };
        if let Some(&levels) = self.inline_stacks.get(&stack) {
            return Levels { host, ..levels };
        }
        let start = self.inlined.len() as u32;
        for function in self.catalog.inline_stack(stack).iter().filter_map(|frame| frame.inlined) {
            let name = self.function(function);
            self.inlined.push(name);
        }
        *self.inline_stacks.entry(stack).or_insert(Levels { host, start, end: self.inlined.len() as u32 })
    }

    /// Innermost first.
    #[inline(always)]
    pub fn inlined(&self, levels: Levels) -> &[TextId] {
        &self.inlined[levels.start as usize..levels.end as usize]
    }

    /// `PATH:LINE` of the innermost level.
    pub fn source_line(&mut self, at: &Location, locator: &Locator<'_>) -> Option<TextId> {
        let stack = locator.inline_stack(at)?;
        *self.lines.entry(stack).or_insert_with(|| {
            let frame = self.catalog.inline_stack(stack).first().filter(|frame| frame.line > 0)?;
            let file = valid_text(self.catalog.text(frame.file).bytes());
            Some(self.catalog.add_text(format!("{file}:{}", frame.line).as_bytes()))
        })
    }

    #[inline]
    pub fn task(&mut self, sample: &Sample<'_>, locator: &Locator<'_>) -> TaskNames {
        let key = (sample.ids, [sample.task, sample.leader]);
        if let Some(&names) = self.tasks.get(&key) {
            return names;
        }
        if self.tasks.len() >= MOST_TASKS {
            self.tasks.clear();
        }
        let machine = locator.machine;
        let TaskIds { pid, tid } = sample.ids;
        let process = self.text(machine.final_name(sample.leader, pid.leader()));
        let thread = self.text(machine.final_name(sample.task, tid));
        let names = TaskNames { process, thread };
        self.tasks.insert(key, names);
        names
    }
}
