//! The machine's code, as a decoder reads it.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use fastreport_hwtrace::{Code, Context, Region};
use fastreport_image::ObjectId;
use fastreport_units::{Moment, RuntimeAddr, Span, TaskIds};

use super::locator::look_up_code;
use super::machine::Machine;

const PAGE: u64 = 4096;

impl Machine {
    /// The code that a task had around an address of either mode. The error names the object there, if there is one.
    pub(crate) fn code_around(
        &self,
        ids: TaskIds,
        moment: Moment,
        address: RuntimeAddr,
    ) -> Result<Region<'_>, Option<ObjectId>> {
        let mapped = look_up_code(self, ids, moment, address).ok_or(None)?;
        let object = self.object(mapped.object);
        let span = mapped.span;
        // A segment of the file may start later than the mapping, or than the page.
        let starts = [span.start, RuntimeAddr(address.0 - address.0 % PAGE).max(span.start), address];
        let region = starts.into_iter().find_map(|start| {
            let bytes = object.code_from(mapped.bias.apply(start))?;
            let bytes = &bytes[..bytes.len().min(usize::try_from(span.end.offset_from(start)).unwrap_or(usize::MAX))];
            Some(Region { start, bytes, valid: mapped.valid }).filter(|region| region.bytes_at(address).is_some())
        });
        region.ok_or(Some(mapped.object))
    }
}

pub(crate) struct ImageCode<'a> {
    machine: &'a Machine,
    /// The objects whose code was asked for in vain.
    missing: Mutex<BTreeSet<ObjectId>>,
}

impl<'a> ImageCode<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self { machine, missing: Mutex::default() }
    }

    /// Says whose code is missing.
    pub fn notes(self) -> impl Iterator<Item = String> {
        self.missing.into_inner().unwrap_or_else(PoisonError::into_inner).into_iter().map(|object| {
            let object = self.machine.object(object);
            let name = self.machine.catalog.text(object.name).safe_string();
            let why = object.missing().map_or_else(String::new, |missing| format!(": {}", missing.detail));
            format!("the trace of {name} is left out for want of its code{why}")
        })
    }
}

impl Code for ImageCode<'_> {
    fn region(&self, task: TaskIds, moment: Moment, address: RuntimeAddr) -> Option<Region<'_>> {
        let found = self.machine.code_around(task, moment, address);
        if let Err(Some(object)) = found {
            self.missing.lock().unwrap_or_else(PoisonError::into_inner).insert(object);
        }
        found.ok()
    }

    fn context(&self, task: TaskIds, moment: Moment) -> Context {
        let image = &self.machine.image;
        let mut valid = Span::ALL;
        let named = image.tasks.at(task, moment, &mut valid).task;
        let pid =
            if task.pid.is_none() { named.map_or(task.pid, |named| image.tasks.get(named).ids.pid) } else { task.pid };
        let program = image.spaces.process_at(pid, moment, &mut valid).hint();
        Context { program, valid }
    }

    fn switch_address(&self) -> Option<RuntimeAddr> {
        let table = self.machine.object(Machine::KERNEL).source()?.symbols().ok()?;
        let mut symbols = (0..table.len() as u32).map(|index| table.get(index));
        symbols.find(|symbol| *symbol.name == *b"__switch_to").map(|symbol| RuntimeAddr(symbol.start.0))
    }
}
