//! The history behind one attribution.
//!
//! The image does not remember which record made what, since that would cost memory in every run. So the records are
//! read once more here, and matched with the image's answer.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fastreport_format::{self as format, CpuMode, SideBand, is_timed, shown};
use fastreport_image::{Clock, Mapping, Span, View};
use fastreport_profile::Unresolved;
use foldhash::HashMap;
use rayon::prelude::*;

use super::{Query, Records, Sink, tally};
use crate::catalog::{FunctionId, ModuleId, TextId};
use crate::error::Error;
use crate::locator::Locator;
use crate::objects::Names;
use crate::pass1::Chunk;
use crate::recording::Recording;
use crate::sample::{Bucket, Frame, Place, Sample};

/// How many parents are followed in search of an inherited mapping.
const GENERATIONS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Question {
    /// A process, or one of its threads.
    pub pid: u32,
    pub address: u64,
    /// The first and the last nanosecond that are meant. Without them it is the address's first sample.
    pub times: Option<(u64, u64)>,
}

/// Samples that have the address, as their own or in their stack, and agree on what it is.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub place: Place,
    pub samples: u64,
    /// The moment, the pid and the tid of the earliest.
    pub first: (u64, u32, u32),
    pub last: u64,
}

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
    pub moment: u64,
    pub file: String,
    pub offset: u64,
    /// Whether `offset` counts bytes of the file's decompressed records.
    pub is_compressed: bool,
    pub kind: u32,
    pub pid: u32,
    pub tid: u32,
    /// What it says, with names as recorded.
    pub text: Vec<u8>,
    pub role: Role,
    effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Effect {
    NewProcess { parent: u32 },
    Exec,
    Map { start: u64 },
    Other,
}

/// Where an object's names come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    File(PathBuf),
    /// A jitdump file, or a KSYMBOL record: the mapping itself is one function.
    Mapping,
    None,
}

pub struct Explanation {
    /// Whether moments are times. Otherwise they are positions in the files.
    pub is_timed: bool,
    pub moment: u64,
    /// Whether a sample was taken then, as opposed to the address merely being looked up.
    pub is_sampled: bool,
    pub pid: u32,
    pub tid: u32,
    pub comm: TextId,
    pub place: Place,
    pub mapping: Option<Mapping>,
    pub source: Source,
    pub unresolved: Option<Unresolved>,
    /// Both in order of time.
    pub steps: Vec<Step>,
    pub sightings: Vec<Sighting>,
}

struct Watcher {
    question: Question,
    /// By module, function, bucket, and whether it is a return address.
    seen: HashMap<(ModuleId, Option<FunctionId>, Bucket, bool), Sighting>,
    /// The first sample within the question's times.
    asked: Option<Sighting>,
}

impl Sighting {
    fn order(&self) -> ((u64, u32, u32), bool) {
        (self.first, self.place.frame.is_return)
    }

    fn add(&mut self, other: Self) {
        let earlier = if other.order() < self.order() { other } else { *self };
        *self = Self { samples: self.samples + other.samples, last: self.last.max(other.last), ..earlier };
    }
}

impl Watcher {
    fn note(&mut self, new: Sighting) {
        let key = (new.place.module, new.place.function, new.place.bucket, new.place.frame.is_return);
        self.seen.entry(key).and_modify(|known| known.add(new)).or_insert(new);
    }
}

impl Sink for Watcher {
    fn sample(&mut self, sample: &Sample<'_>, locator: &mut Locator<'_>) {
        let Question { pid, address, times } = self.question;
        if sample.pid != pid && sample.tid != pid {
            return;
        }
        let in_stack = || sample.stack.frames().find(|frame| frame.address == address);
        let own = Some(sample.place).filter(|place| place.frame.address == address);
        let Some(place) = own.or_else(|| in_stack().map(|frame| locator.place(sample, frame))) else { return };
        let new = Sighting { place, samples: 1, first: (sample.moment, sample.pid, sample.tid), last: sample.moment };
        self.note(new);
        if times.is_none_or(|(from, to)| (from..=to).contains(&sample.moment)) {
            self.asked.get_or_insert(new).add(new);
        }
    }
}

impl Recording {
    /// Where the names of a place's object come from.
    pub fn source_of(&self, place: &Place) -> Source {
        let enclosed = self.container().map_or(&[][..], |container| &container.enclosed);
        match self.machine.objects.get(place.object as usize).map(|object| &object.names) {
            Some(Names::Table(object)) => object.source().map_or(Source::None, |path| {
                let packed = enclosed.iter().find_map(|file| {
                    Some(Path::new(&self.name).join(&file.name).join(path.strip_prefix(file.path()).ok()?))
                });
                Source::File(packed.map_or_else(|| path.to_owned(), |packed| packed.components().collect()))
            }),
            Some(Names::Listed(_)) => Source::Mapping,
            _ => Source::None,
        }
    }

    pub fn has_times(&self) -> bool {
        self.machine.clock == Clock::Nanoseconds
    }

    /// `None` if the recording knows nothing of the process.
    pub fn explain(&self, question: Question) -> Result<Option<Explanation>, Error> {
        let watcher = || Watcher { question, seen: HashMap::default(), asked: None };
        let (watchers, _) = self.run(&Query { stacks: true, max_stack: usize::MAX, ..Query::default() }, watcher)?;
        let asked = watchers.iter().filter_map(|watcher| watcher.asked).min_by_key(Sighting::order);
        let mut all = watcher();
        watchers.into_iter().flat_map(|watcher| watcher.seen.into_values()).for_each(|sighting| all.note(sighting));
        let mut sightings: Vec<_> = all.seen.into_values().collect();
        sightings.sort_by_key(Sighting::order);

        let unsampled = || {
            let moment = question.times.map_or(u64::MAX - 1, |times| times.0.min(u64::MAX - 1));
            let uses = || self.machine.image.tasks.all().iter().filter(|task| task.tid == question.pid);
            let task = uses().rfind(|task| task.born <= moment).or_else(|| uses().next());
            let space = self.machine.image.spaces.process_at(question.pid, u64::MAX - 1, &mut { Span::ALL });
            let mapped = || (space != View::EMPTY).then_some(question.pid);
            let pid = task.map(|task| task.pid).or_else(mapped).or(sightings.first().map(|seen| seen.first.1))?;
            Some((moment, pid, question.pid))
        };
        let Some((moment, pid, tid)) = asked.map(|asked| asked.first).or_else(unsampled) else { return Ok(None) };
        let mut locator = Locator::new(&self.machine);
        let situation = *locator.situation(pid, tid, moment);
        let place = asked.map_or_else(
            || {
                let user =
                    locator.place_in(situation.user.in_user_mode(), Frame::exact(question.address, CpuMode::User));
                let kernel = locator.place_in(situation.kernel, Frame::exact(question.address, CpuMode::Kernel));
                let is_kernels = kernel.module != ModuleId::UNKNOWN || question.address >> 63 == 1;
                if user.module == ModuleId::UNKNOWN && is_kernels { kernel } else { user }
            },
            |asked| asked.place,
        );

        let (spaces, address) = (&self.machine.image.spaces, place.frame.lookup_address());
        let in_kernel = place.frame.mode == CpuMode::Kernel;
        let found = spaces.find(if in_kernel { situation.kernel } else { situation.user }, address);
        let is_mapped = place.module != ModuleId::UNKNOWN;
        let [mapping, beneath] =
            [found.mapping, found.beneath].map(|id| Some(*spaces.mapping(id.filter(|_| is_mapped)?)));
        let steps = self.records.as_ref().map(|records| records.steps(address, self.has_times())).transpose()?;
        let mut steps = relevant(steps.unwrap_or_default(), (pid, tid), moment, in_kernel, mapping);
        for (mapping, role) in [(beneath, Role::Beneath), (mapping, Role::Used)] {
            let Some(Mapping { span, time, .. }) = mapping else { continue };
            // The kernel's own mapping is taken to be there from the start, whatever its record's time.
            let made = |step: &&mut Step| {
                step.effect == Effect::Map { start: span.start } && (step.moment == time || (in_kernel && time == 0))
            };
            steps.iter_mut().rfind(made).into_iter().for_each(|step| step.role = role);
        }
        let unresolved = match place.bucket {
            Bucket::Unresolved(why) => Some(tally::explain(self, place.object, why)),
            _ => None,
        };
        Ok(Some(Explanation {
            is_timed: self.has_times(),
            moment,
            is_sampled: asked.is_some(),
            pid,
            tid,
            comm: situation.comm,
            place,
            mapping,
            source: self.source_of(&place),
            unresolved,
            steps,
            sightings,
        }))
    }
}

/// Keeps the steps of the process as it was at `moment`, and those of the parents that it has its mapping from.
fn relevant(
    mut steps: Vec<Step>,
    (pid, tid): (u32, u32),
    moment: u64,
    in_kernel: bool,
    used: Option<Mapping>,
) -> Vec<Step> {
    steps.sort_by_key(|step| step.moment);
    // For each process, the first and the last moment that matter.
    let mut lives = BTreeMap::from_iter(in_kernel.then_some((u32::MAX, (0, u64::MAX))));
    let (mut process, mut at) = (pid, moment);
    for generation in 0..GENERATIONS {
        let own = || steps.iter().filter(move |step| step.pid == process);
        let births = || own().filter(|step| matches!(step.effect, Effect::NewProcess { .. }));
        let birth = births().rfind(|step| step.moment <= at);
        let next_birth = births().find(|step| step.moment > at).map_or(u64::MAX, |step| step.moment - 1);
        let born = birth.map_or(0, |step| step.moment);
        lives.entry(process).or_insert((born, if generation == 0 { next_birth } else { at }));
        let has_execed = own().any(|step| step.effect == Effect::Exec && (born..=at).contains(&step.moment));
        let inherits = used.map_or(!has_execed, |mapping| mapping.time <= born);
        match birth.map(|step| step.effect) {
            Some(Effect::NewProcess { parent }) if inherits && !in_kernel => (process, at) = (parent, born),
            _ => break,
        }
    }
    steps.retain(|step| {
        let of_other_thread = step.effect == Effect::Other && step.tid != tid && step.tid != step.pid;
        let is_left_out =
            of_other_thread || (in_kernel && step.pid != u32::MAX && matches!(step.effect, Effect::Map { .. }));
        !is_left_out && lives.get(&step.pid).is_some_and(|&(from, to)| (from..=to).contains(&step.moment))
    });
    steps
}

impl Records {
    /// Every record of a task's life, and every mapping that covers `address`, in order of file and offset.
    fn steps(&self, address: u64, has_times: bool) -> Result<Vec<Step>, format::Error> {
        let together = |a: &Chunk, b: &Chunk| a.lane == b.lane && self.lanes[a.lane as usize].compressed.is_some();
        let decoder = &self.container.decoder;
        let read = |buffer: &mut Vec<u8>, chunks: &[Chunk]| {
            let (mut inflater, mut steps) = (None, Vec::new());
            for chunk in chunks.iter().filter(|chunk| chunk.other_times.0 <= chunk.other_times.1) {
                let lane = &self.lanes[chunk.lane as usize];
                for (at, record) in format::Records::new(self.read(chunk, &mut inflater, buffer)?, decoder.endian) {
                    let Some(((pid, tid), effect, text)) = summary(&record, address) else { continue };
                    let (offset, time) = (chunk.offset + at as u64, decoder.trailer(&record).time);
                    let time = if is_timed(time) || time == 0 { time } else { chunk.time_before };
                    steps.push(Step {
                        moment: if has_times { time } else { lane.position(offset) },
                        file: shown(&self.container.streams[lane.stream].path),
                        offset,
                        is_compressed: lane.compressed.is_some(),
                        kind: record.kind,
                        pid,
                        tid,
                        text,
                        role: Role::Context,
                        effect,
                    });
                }
            }
            Ok(steps)
        };
        let parts = self.chunks.par_chunk_by(together).map_init(Vec::new, read);
        Ok(parts.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    }
}

fn summary(record: &format::Record<'_>, address: u64) -> Option<((u32, u32), Effect, Vec<u8>)> {
    let named = |text: String, name: &[u8]| [text.as_bytes(), name].concat();
    let covers = |start: u64, length: u64| address >= start && address - start < length;
    Some(match SideBand::parse(record)? {
        SideBand::Fork(task) => {
            let is_process = task.pid == task.tid && task.pid != task.parent_pid;
            let effect = if is_process { Effect::NewProcess { parent: task.parent_pid } } else { Effect::Other };
            let verb = if task.synthesized { "already running, a child of" } else { "started by" };
            (
                (task.pid, task.tid),
                effect,
                format!("{verb} {}/{}", task.parent_pid as i32, task.parent_tid as i32).into(),
            )
        }
        SideBand::Comm(comm) if comm.exec => ((comm.pid, comm.tid), Effect::Exec, named("exec of ".into(), comm.name)),
        SideBand::Comm(comm) => ((comm.pid, comm.tid), Effect::Other, named("named ".into(), comm.name)),
        SideBand::Exit(task) => ((task.pid, task.tid), Effect::Other, b"ended".into()),
        SideBand::Mmap(map) if covers(map.start, map.length) => {
            let task = if record.mode() == CpuMode::Kernel { (u32::MAX, u32::MAX) } else { (map.pid, map.tid) };
            let end = map.start.saturating_add(map.length);
            let text = format!("{:#x}-{end:#x} from {:#x} of ", map.start, map.offset);
            (task, Effect::Map { start: map.start }, named(text, map.path))
        }
        SideBand::Ksymbol(symbol) if covers(symbol.start, symbol.length.into()) => {
            let (end, verb) =
                (symbol.start.saturating_add(symbol.length.into()), if symbol.removed { "was" } else { "is" });
            let text = named(format!("{:#x}-{end:#x} {verb} ", symbol.start), symbol.name);
            ((u32::MAX, u32::MAX), Effect::Map { start: symbol.start }, text)
        }
        _ => return None,
    })
}
