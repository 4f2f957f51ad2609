//! The code that a thread ran, by way of the image.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use fastreport_hwtrace::{Code, Region, Thread};
use fastreport_image::ObjectId;
use fastreport_units::{Moment, Pid, RuntimeAddr, TaskIds, Tid};

use crate::resolve::{Machine, MappedCode, look_up_code};

const PAGE: u64 = 4096;

pub(super) struct ImageCode<'a> {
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

pub(super) fn task_ids(thread: Thread) -> TaskIds {
    TaskIds { pid: Pid::new(thread.pid), tid: Tid::new(thread.tid) }
}

impl Code for ImageCode<'_> {
    fn region(&self, thread: Thread, time: u64, address: u64) -> Option<Region<'_>> {
        let MappedCode { object, bias, span, valid } =
            look_up_code(self.machine, task_ids(thread), Moment(time), RuntimeAddr(address))?;
        let source = self.machine.object(object).source();
        // A segment of the file may start later than the mapping, or than the page.
        let starts = [span.start.0, (address - address % PAGE).max(span.start.0), address];
        let region = starts.into_iter().find_map(|start| {
            let bytes = source?.code(bias.apply(RuntimeAddr(start)))?;
            let bytes = &bytes[..bytes.len().min(usize::try_from(span.end.0 - start).unwrap_or(usize::MAX))];
            (address - start < bytes.len() as u64).then_some(Region { start, bytes, times: valid.start.0..valid.end.0 })
        });
        if region.is_none() {
            self.missing.lock().unwrap_or_else(PoisonError::into_inner).insert(object);
        }
        region
    }
}
