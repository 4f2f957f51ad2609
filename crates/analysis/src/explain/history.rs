//! The records that bear on an address of a task.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use fastreport_format::{self as format, CpuMode, Record, SideBand, shown};
use fastreport_image::Mapping;
use fastreport_passes::pass1::{Chunk, RecordIndex, RecordPosition};
use fastreport_passes::recording::Recording;
use fastreport_units::{Moment, Pid, Point, RuntimeAddr, TaskIds, Timestamp};

use super::hits::Occurrence;

/// How many parents are followed in search of an inherited mapping.
const GENERATIONS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The mapping that the address was found in.
    Used,
    /// The file whose place that mapping took.
    Beneath,
    Context,
}

/// A record that bears on the question.
#[derive(Clone, Debug)]
pub struct Step {
    pub moment: Moment,
    pub file: String,
    pub position: RecordPosition,
    pub kind: u32,
    /// The kernel's records have none.
    pub ids: TaskIds,
    /// What it says, with names as recorded.
    pub text: Vec<u8>,
    pub role: Role,
    effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Effect {
    NewProcess { parent: Pid },
    Exec,
    Map { start: RuntimeAddr },
    Other,
}

/// In order of time. `used` and `beneath` are the mappings that the image has at the address.
pub(super) fn of(
    recording: &Recording,
    address: RuntimeAddr,
    asked: Occurrence,
    in_kernel: bool,
    used: Option<Mapping>,
    beneath: Option<Mapping>,
) -> Result<Vec<Step>, format::Error> {
    let Some(records) = recording.records() else { return Ok(Vec::new()) };
    let mut steps = read(records, address, recording.machine.has_times())?;
    keep_relevant(&mut steps, asked, in_kernel, used);
    for (mapping, role) in [(beneath, Role::Beneath), (used, Role::Used)] {
        let Some(Mapping { span, made, .. }) = mapping else { continue };
        // The kernel's own mapping is taken to be there from the start, whatever its record's time.
        let is_its_record = |step: &&mut Step| {
            step.effect == Effect::Map { start: span.start }
                && (step.moment == made || (in_kernel && made == Moment::START))
        };
        if let Some(step) = steps.iter_mut().rfind(is_its_record) {
            step.role = role;
        }
    }
    Ok(steps)
}

/// Keeps the steps of the process as it was when asked about, and those of the parents that it has its mapping from.
fn keep_relevant(steps: &mut Vec<Step>, asked: Occurrence, in_kernel: bool, used: Option<Mapping>) {
    // For each process, the moments that matter.
    let mut lives = BTreeMap::from_iter(in_kernel.then_some((Pid::NONE, Moment::START..=Moment::GREATEST)));
    let mut process = asked.ids.pid;
    let mut at = asked.moment;
    for generation in 0..GENERATIONS {
        let own = || steps.iter().filter(move |step| step.ids.pid == process);
        let births = || own().filter(|step| matches!(step.effect, Effect::NewProcess { .. }));
        let birth = births().rfind(|step| step.moment <= at);
        let next_birth =
            births().find(|step| step.moment > at).map_or(Moment::GREATEST, |step| step.moment.saturating_sub(1));
        let born = birth.map_or(Moment::START, |step| step.moment);
        lives.entry(process).or_insert(born..=if generation == 0 { next_birth } else { at });
        let has_execed = own().any(|step| step.effect == Effect::Exec && (born..=at).contains(&step.moment));
        let inherits = used.map_or(!has_execed, |mapping| mapping.made <= born);
        match birth.map(|step| step.effect) {
            Some(Effect::NewProcess { parent }) if inherits && !in_kernel => {
                process = parent;
                at = born;
            }
            _ => break,
        }
    }
    steps.retain(|step| {
        let of_other_thread = step.effect == Effect::Other && step.ids.tid != asked.ids.tid && !step.ids.is_leader();
        let of_other_mode = in_kernel && !step.ids.pid.is_none() && matches!(step.effect, Effect::Map { .. });
        !of_other_thread && !of_other_mode && lives.get(&step.ids.pid).is_some_and(|life| life.contains(&step.moment))
    });
}

/// Every record of a task's life, and every mapping that covers `address`, in order of time.
fn read(index: &RecordIndex, address: RuntimeAddr, has_times: bool) -> Result<Vec<Step>, format::Error> {
    let steps = Mutex::new(Vec::new());
    let has_side_band = |chunk: &Chunk| !chunk.side_band_times.is_empty();
    index.visit_chunks(has_side_band, |chunk, records| {
        let stream = index.stream_of(chunk);
        let step = |(at, record): (usize, Record<'_>)| {
            let (ids, effect, text) = summary(&record, address)?;
            let position = stream.position(chunk.offset + at as u64);
            let time = index.container.decoder.trailer(&record).time;
            let time = if time == Timestamp::MAX { chunk.time_before } else { time };
            Some(Step {
                moment: if has_times { Moment::at(time) } else { position.moment() },
                file: shown(&index.container.streams[stream.file].path),
                position,
                kind: record.kind,
                ids,
                text,
                role: Role::Context,
                effect,
            })
        };
        let found: Vec<_> = records.filter_map(step).collect();
        steps.lock().unwrap_or_else(PoisonError::into_inner).extend(found);
    })?;
    let mut steps = steps.into_inner().unwrap_or_else(PoisonError::into_inner);
    steps.sort_by_key(|step| (step.moment, step.position));
    Ok(steps)
}

fn summary(record: &Record<'_>, address: RuntimeAddr) -> Option<(TaskIds, Effect, Vec<u8>)> {
    let named = |text: String, name: &[u8]| [text.as_bytes(), name].concat();
    Some(match SideBand::parse(record)? {
        SideBand::Fork(task) => {
            let is_process = task.ids.is_leader() && task.ids.pid != task.parent.pid;
            let effect = if is_process { Effect::NewProcess { parent: task.parent.pid } } else { Effect::Other };
            let verb = if task.synthesized { "already running, a child of" } else { "started by" };
            (task.ids, effect, format!("{verb} {}", task.parent).into())
        }
        SideBand::Comm(comm) if comm.exec => (comm.ids, Effect::Exec, named("exec of ".into(), comm.name)),
        SideBand::Comm(comm) => (comm.ids, Effect::Other, named("named ".into(), comm.name)),
        SideBand::Exit(task) => (task.ids, Effect::Other, b"ended".into()),
        SideBand::Mmap(map) if map.span().contains(address) => {
            let ids = if record.mode() == CpuMode::Kernel { TaskIds::NONE } else { map.ids };
            let text = format!("{:#x}-{:#x} from {:#x} of ", map.start, map.span().end, map.offset);
            (ids, Effect::Map { start: map.start }, named(text, map.path))
        }
        SideBand::Ksymbol(symbol) if symbol.span().contains(address) => {
            let verb = if symbol.removed { "was" } else { "is" };
            let text = format!("{:#x}-{:#x} {verb} ", symbol.start, symbol.span().end);
            (TaskIds::NONE, Effect::Map { start: symbol.start }, named(text, symbol.name))
        }
        _ => return None,
    })
}
