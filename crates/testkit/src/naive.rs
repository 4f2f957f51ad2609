//! The attribution rules in their plainest form: sort everything, and replay it against one changing picture of the
//! machine in which a fork copies and a mapping cuts. It is the reference that the engine must equal.

use std::collections::{BTreeMap, HashMap};

use crate::elf::{FUNCTION, TEXT, function_name};
use crate::records::{Body, KERNEL_MODE, Record, Sample, marker};

const GRACE: u64 = 10_000_000;
const EXEC_GRACE: u64 = 100_000_000;

/// Command, object and symbol, as a report prints them.
pub type Key = (String, String, String);
/// Own samples, own period, and the period with Children.
pub type Sums = (u64, u64, u64);

#[derive(Clone)]
struct Map {
    start: u64,
    end: u64,
    /// The file offset of `start`.
    offset: u64,
    path: String,
    /// The process that made it.
    pid: u32,
}

impl Map {
    fn of(record: &Record) -> Option<Self> {
        let Body::Mmap { start, length, offset, path } = &record.body else { return None };
        Some(Self {
            start: *start,
            end: start + length,
            offset: *offset,
            path: String::from_utf8_lossy(path).into(),
            pid: record.pid,
        })
    }

    fn covers(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// What is left of it outside `other`.
    fn without(&self, other: &Self) -> Vec<Self> {
        let tail = self.start.max(other.end);
        let parts = [
            Self { end: self.end.min(other.start), ..self.clone() },
            Self { start: tail, offset: self.offset + (tail - self.start), ..self.clone() },
        ];
        parts.into_iter().filter(|part| part.start < part.end).collect()
    }
}

#[derive(Clone, Default)]
struct Process {
    maps: Vec<Map>,
    /// The maps from before the exec, and its time.
    before_exec: Option<(Vec<Map>, u64)>,
}

impl Process {
    fn map(&mut self, new: Map) {
        let yields_to = |old: &Map| new.path == "//anon" && old.path.contains("/jitted-");
        let mut parts = vec![new.clone()];
        for kept in self.maps.iter().filter(|old| yields_to(old)) {
            parts = parts.iter().flat_map(|part| part.without(kept)).collect();
        }
        self.maps = self
            .maps
            .iter()
            .flat_map(|old| if yields_to(old) { vec![old.clone()] } else { old.without(&new) })
            .chain(parts)
            .collect();
    }
}

#[derive(Default)]
struct Replay {
    /// For each tid, its pid and name.
    tasks: HashMap<u32, (u32, Option<String>)>,
    processes: HashMap<u32, Process>,
    /// For each CPU, the time, pid and tid of its last exit.
    exits: HashMap<u32, (u64, u32, u32)>,
}

/// The rows of the first event of timed `records`, whose objects come from [`crate::elf::write_object`] and are large
/// enough for their mappings. Kernel addresses are unknown, and anonymous memory never lies over a program.
pub fn resolve(records: &[Record]) -> BTreeMap<Key, Sums> {
    let mut sorted: Vec<_> = records.iter().collect();
    sorted.sort_by_key(|record| (record.time, matches!(record.body, Body::Sample(_))));
    let mut replay = Replay::default();
    let mut rows = BTreeMap::<Key, Sums>::new();
    for (index, record) in sorted.iter().enumerate() {
        let Body::Sample(sample) = &record.body else {
            replay.apply(record);
            continue;
        };
        let mut keys = replay.keys(record, sample, &sorted[index..]);
        let own = rows.entry(keys[0].clone()).or_default();
        own.0 += 1;
        own.1 += sample.period;
        keys.sort();
        keys.dedup();
        keys.into_iter().for_each(|key| rows.entry(key).or_default().2 += sample.period);
    }
    rows
}

impl Replay {
    fn apply(&mut self, record: &Record) {
        let &Record { time, cpu, pid, tid, .. } = record;
        match &record.body {
            Body::Fork { parent, synthesized } => {
                let name = self.tasks.get(&parent.1).filter(|task| task.0 == parent.0).and_then(|task| task.1.clone());
                self.tasks.insert(tid, (pid, name));
                if pid != parent.0 {
                    let maps = self.processes.get(&parent.0).filter(|_| !synthesized).map(|parent| parent.maps.clone());
                    self.processes.insert(pid, Process { maps: maps.unwrap_or_default(), before_exec: None });
                }
            }
            Body::Comm { name, exec } => {
                self.tasks.insert(tid, (pid, Some(String::from_utf8_lossy(name).into())));
                if *exec {
                    let before_exec = self.processes.remove(&pid).map(|old| (old.maps, time));
                    self.processes.insert(pid, Process { maps: Vec::new(), before_exec });
                }
            }
            Body::Exit => {
                if self.tasks.get(&tid).is_none_or(|task| task.0 != pid) {
                    self.tasks.insert(tid, (pid, None));
                }
                self.exits.insert(cpu, (time, pid, tid));
            }
            _ => Map::of(record).into_iter().for_each(|map| self.processes.entry(pid).or_default().map(map)),
        }
    }

    /// The sample's own row, then those of its frames. `future` holds the records from the sample on.
    fn keys(&self, record: &Record, sample: &Sample, future: &[&Record]) -> Vec<Key> {
        let reaped = self.exits.get(&record.cpu).filter(|exit| record.tid == u32::MAX && record.time - exit.0 <= GRACE);
        let (pid, tid) = reaped.map_or((record.pid, record.tid), |exit| (exit.1, exit.2));
        let comm = self.name(pid, tid, future).unwrap_or_else(|| format!(":{}", tid as i32));

        let mut frames = vec![(sample.ip, sample.mode == KERNEL_MODE, false)];
        let mut in_kernel = false;
        let mut first = true;
        for &word in &sample.callchain {
            if word == marker::KERNEL || word == marker::USER {
                in_kernel = word == marker::KERNEL;
                first = true;
            } else {
                frames.push((word, in_kernel, !std::mem::take(&mut first)));
            }
        }
        let key = |(address, in_kernel, is_return): (u64, bool, bool)| {
            let at = address - u64::from(is_return);
            let map =
                if in_kernel { None } else { self.map_at(pid, at, record.time, sample.mode == KERNEL_MODE, future) };
            let unnamed = format!("[{}] {address:#018x}", if in_kernel { 'k' } else { '.' });
            let (object, symbol) = match map {
                None => ("[unknown]".into(), unnamed),
                Some(map) if map.path == "//anon" => (format!("[JIT] tid {}", map.pid), unnamed),
                Some(map) => {
                    let function = function_name(&map.path, (at - map.start + map.offset - TEXT) / FUNCTION);
                    (map.path.rsplit('/').next().unwrap().into(), format!("[.] {function}"))
                }
            };
            (comm.clone(), object, symbol)
        };
        frames.into_iter().map(key).collect()
    }

    /// A task's name now, or else the first that it is given before another task takes its id.
    fn name(&self, pid: u32, tid: u32, future: &[&Record]) -> Option<String> {
        let known = self.tasks.get(&tid).filter(|task| task.0 == pid);
        let about = |record: &&&Record| {
            record.tid == tid && matches!(record.body, Body::Fork { .. } | Body::Comm { .. } | Body::Exit)
        };
        let mut own = future.iter().filter(about);
        // Until the task is first heard of, the id may still be another's.
        let other = self.tasks.get(&tid).filter(|task| task.0 != pid).map(|task| task.0);
        let mut own =
            own.by_ref().skip_while(|record| Some(record.pid) == other && !matches!(record.body, Body::Fork { .. }));
        let next = own
            .by_ref()
            .take_while(|record| record.pid == pid && !matches!(record.body, Body::Fork { .. }))
            .find_map(|record| {
                let Body::Comm { name, .. } = &record.body else { return None };
                Some(String::from_utf8_lossy(name).into())
            });
        known.and_then(|task| task.1.clone()).or(next)
    }

    fn map_at(&self, pid: u32, address: u64, time: u64, in_kernel: bool, future: &[&Record]) -> Option<Map> {
        let process = self.processes.get(&pid).cloned().unwrap_or_default();
        let old = process.before_exec.filter(|(_, at)| in_kernel && time - at <= EXEC_GRACE).map(|(maps, _)| maps);
        let replaces = |record: &Record| match record.body {
            Body::Fork { parent, .. } => parent.0 != pid,
            Body::Comm { exec, .. } => exec,
            _ => false,
        };
        let own = future.iter().take_while(|record| record.time <= time + GRACE).filter(|record| record.pid == pid);
        let soon = own.take_while(|record| !replaces(record)).filter_map(|record| Map::of(record));
        process.maps.into_iter().chain(old.into_iter().flatten()).chain(soon).find(|map| map.covers(address))
    }
}
