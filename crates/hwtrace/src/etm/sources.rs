//! The trace units of a recording: which of them wrote some bytes, and a decoder for each.

use std::sync::{Mutex, PoisonError};

use fastreport_units::Cpu;

use super::opencsd::Tree;
use crate::info::Unit;
use crate::records::TraceId;
use crate::slices::Slice;

pub(super) struct Sources {
    pub units: Vec<Unit>,
    /// By id, then time.
    ids: Vec<TraceId>,
    /// The sink of each CPU, by CPU.
    sinks: Vec<(Cpu, u32)>,
    /// Idle decoders for each unit. OpenCSD keeps a little of every one that is made, so they are reused.
    trees: Vec<Mutex<Vec<Tree>>>,
}

impl Sources {
    pub fn new(units: Vec<Unit>, mut ids: Vec<TraceId>) -> Self {
        ids.sort();
        ids.dedup_by_key(|id| (id.id, id.cpu, id.sink));
        let mut sinks: Vec<_> = ids.iter().filter_map(|id| Some((id.cpu, id.sink?))).collect();
        sinks.sort();
        sinks.dedup();
        Self { trees: units.iter().map(|_| Mutex::default()).collect(), units, ids, sinks }
    }

    /// The unit that wrote an unframed slice. A thread's buffer may not say where it ran.
    pub fn unit_on(&self, cpu: Cpu) -> Option<usize> {
        self.units.iter().position(|unit| unit.cpu == cpu || cpu.is_none())
    }

    /// The unit that had trace id `id` in the sink that `slice` came from.
    pub fn unit_with_id(&self, id: u8, slice: &Slice) -> Option<usize> {
        let named = &self.ids[self.ids.partition_point(|known| known.id < id)..];
        let named = named.iter().take_while(|known| known.id == id);
        let first = self.sinks.get(self.sinks.partition_point(|&(cpu, _)| cpu < slice.cpu));
        let sink = first.filter(|&&(cpu, _)| cpu == slice.cpu).map(|&(_, sink)| sink);
        let in_sink = named.filter(|known| sink.is_none() || known.sink.is_none() || known.sink == sink);
        // The latest before the slice's end, or else the first after it.
        match in_sink.min_by_key(|known| (known.moment > slice.moment, known.moment.0.abs_diff(slice.moment.0))) {
            Some(known) => self.unit_on(known.cpu),
            None if self.ids.is_empty() => self.units.iter().position(|unit| unit.trace_id == id),
            None => None,
        }
    }

    pub fn take_tree(&self, unit: usize) -> Option<Tree> {
        let idle = self.trees[unit].lock().unwrap_or_else(PoisonError::into_inner).pop();
        idle.or_else(|| Tree::new(&self.units[unit]))
    }

    pub fn return_tree(&self, unit: usize, tree: Tree) {
        self.trees[unit].lock().unwrap_or_else(PoisonError::into_inner).push(tree);
    }
}
