//! A saved profile as a recording: its rows are replayed as weighted samples.
//!
//! Nothing is left to look up, so the "address" of a replayed frame is the index of a place that is resolved already.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastreport_format::{Attr, CpuMode, Endian, Extras, Words, field};
use fastreport_image::{Builder, Clock, Image, Name};
use fastreport_profile::{self as profile, Context, FrameId, Interner, Mode, Profile, StackId, Trust};
use fastreport_symbols::BuildId;

use crate::catalog::{Catalog, ChainId, Function, Module, Spot, TextId};
use crate::error::Error;
use crate::events::EventInfo;
use crate::machine::Machine;
use crate::objects::{Addressing, Names, Object};
use crate::pass2::{Feed, RawSample};
use crate::recording::Recording;
use crate::sample::{Bucket, Frame, Place};
use crate::session::Session;

const UNIT_ROWS: usize = 4096;

/// The places of a profile: first one for each frame, then one for each frame with the calls inlined into it.
pub(crate) struct Saved {
    profile: Profile,
    places: Vec<Place>,
    /// Each is a list of inlined frames, innermost first, and then their host.
    inlined: Interner<Vec<FrameId>>,
    chains: Vec<ChainId>,
}

impl Saved {
    fn new(profile: Profile, catalog: &Catalog) -> Self {
        let text = |text: &str| catalog.add_text(text.as_bytes());
        let module = |object: &profile::Object| {
            let build_id = object.build_id.as_deref().and_then(parse_build_id);
            catalog.add_module(Module { name: text(&object.name), path: text(&object.path), build_id })
        };
        let modules: Vec<_> = profile.objects().iter().map(module).collect();
        let function = |frame: &profile::Frame, start| {
            let profile::Place::Function(name) = &frame.place else { return None };
            let (symbol, module) = (name.as_bytes().into(), text(&profile.object(frame.object).name));
            Some(catalog.add_function(Function { symbol, module, start, inlined: frame.inlined, demangle: false }))
        };
        let place = |frame: &profile::Frame| {
            let offset = if let profile::Place::Offset(offset) = frame.place { offset } else { 0 };
            let (module, function) = (modules[frame.object.index()], function(frame, 0));
            let (frame, module_name) = (Frame::exact(offset, cpu_mode(frame.mode)), catalog.module(module).name);
            let (bucket, object) = (Bucket::Exact, Machine::NO_OBJECT);
            Place { frame, offset, module, module_name, function, within: 0, bucket, object }
        };
        let mut places: Vec<_> = profile.frames().iter().map(place).collect();

        let mut inlined = Interner::default();
        if profile.frames().iter().any(|frame| frame.inlined) {
            let mut frames = Vec::new();
            for row in profile.rows() {
                for levels in levels(&profile, row.stack, &mut frames).filter(|levels| levels.len() > 1) {
                    inlined.find(levels).unwrap_or_else(|| inlined.intern(levels.to_vec()));
                }
            }
        }
        let mut chains = Vec::new();
        for (&host, inner) in inlined.items().iter().filter_map(|levels| levels.split_last()) {
            let functions = inner.iter().map(|&frame| function(profile.frame(frame), host.index() as u64));
            let spots: Vec<_> =
                functions.chain([None]).map(|inlined| Spot { inlined, file: TextId::EMPTY, line: 0 }).collect();
            chains.push(catalog.add_chain(&spots));
            // A place has no object here, so the field is free to hold the number of its chain.
            places.push(Place { object: chains.len() as u32, ..places[host.index()] });
        }
        Self { profile, places, inlined, chains }
    }

    pub fn place(&self, frame: Frame) -> Option<Place> {
        self.places.get(usize::try_from(frame.address).ok()?).copied()
    }

    pub fn chain(&self, place: &Place) -> Option<ChainId> {
        place.object.checked_sub(1).map(|index| self.chains[index as usize])
    }

    fn address(&self, levels: &[FrameId]) -> u64 {
        match levels {
            [only] => only.index() as u64,
            _ => self
                .inlined
                .find(levels)
                .map_or(u64::MAX, |index| self.profile.frames().len() as u64 + u64::from(index)),
        }
    }
}

/// A stack from its leaf, cut after each frame that was not inlined. `frames` is scratch space.
fn levels<'a>(
    profile: &'a Profile,
    stack: StackId,
    frames: &'a mut Vec<FrameId>,
) -> impl Iterator<Item = &'a [FrameId]> {
    frames.clear();
    frames.extend(profile.stack(stack));
    frames.split_inclusive(|&frame| !profile.frame(frame).inlined)
}

fn cpu_mode(mode: Mode) -> CpuMode {
    match mode {
        Mode::User => CpuMode::User,
        Mode::Kernel => CpuMode::Kernel,
        Mode::GuestUser => CpuMode::GuestUser,
        Mode::GuestKernel => CpuMode::GuestKernel,
        Mode::Hypervisor => CpuMode::Hypervisor,
    }
}

fn parse_build_id(hex: &str) -> Option<BuildId> {
    let bytes = hex.as_bytes().chunks(2).map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
    BuildId::new(&bytes.collect::<Option<Vec<u8>>>()?)
}

struct Replay {
    saved: Arc<Saved>,
    /// For each context: its event, its moment, its command, and its host and recording.
    contexts: Vec<(usize, u64, TextId, (TextId, TextId))>,
}

impl Feed for Replay {
    fn units(&self) -> usize {
        self.saved.profile.rows().len().div_ceil(UNIT_ROWS)
    }

    fn times(&self, _: usize) -> (u64, u64) {
        (0, 0)
    }

    fn produce(
        &self,
        _: &Recording,
        unit: usize,
        _: &mut Trust,
        emit: &mut dyn FnMut(&RawSample<'_>),
    ) -> Result<(), Error> {
        let (profile, extras) = (&self.saved.profile, Extras::default());
        let (mut frames, mut chain) = (Vec::new(), Vec::new());
        for row in profile.rows().chunks(UNIT_ROWS).nth(unit).unwrap_or_default() {
            chain.clear();
            chain
                .extend(levels(profile, row.stack, &mut frames).map(|levels| self.saved.address(levels).to_le_bytes()));
            let callchain = Words::new(chain.as_flattened(), Endian::Little);
            let (context, (event, moment, comm, origin)) =
                (profile.context(row.context), self.contexts[row.context.index()]);
            emit(&RawSample {
                event,
                time: 0,
                moment,
                cpu: context.cpu.unwrap_or(u32::MAX),
                pid: task_id(context.pid),
                tid: task_id(context.tid),
                comm: Some(comm),
                origin: Some(origin),
                mode: CpuMode::User,
                ip: callchain.get(0).unwrap_or(u64::MAX),
                addr: 0,
                count: row.weight.samples,
                period: row.weight.period,
                callchain: [callchain, Words::default()],
                extras: &extras,
                flags: 0,
                record: None,
                buffer: None,
            });
        }
        Ok(())
    }
}

fn task_id(id: Option<i32>) -> u32 {
    id.map_or(u32::MAX, i32::cast_unsigned)
}

/// An image of the profile's tasks, and the moment of each context. Ids are reused, within a host and across hosts, so
/// each task is born at a moment of its own.
fn tasks(contexts: &[Context], catalog: &Catalog) -> (Image, Vec<u64>) {
    let name = |text: &str| Name(catalog.add_text(text.as_bytes()).0);
    let mut threads = BTreeMap::<_, Vec<usize>>::new();
    for (index, Context { host, recording, pid, tid, process_name, thread_name, .. }) in contexts.iter().enumerate() {
        let process = (host, recording, task_id(*pid), process_name);
        threads.entry((process, task_id(*tid), thread_name)).or_default().push(index);
    }
    let (mut image, mut moments) = (Builder::new(Clock::Ordered, name("swapper")), vec![0; contexts.len()]);
    let mut latest = None;
    for (moment, ((process @ (_, _, pid, process_name), tid, thread_name), members)) in (1..).zip(threads) {
        let leader = (latest.replace(process) != Some(process)).then_some((pid, process_name));
        let thread = (tid != pid).then_some((tid, thread_name));
        for (tid, text) in leader.into_iter().chain(thread).filter(|&(tid, _)| tid != u32::MAX) {
            image.fork(moment, (pid, tid), (pid, pid), true);
            image.comm(moment, (pid, tid), name(text), false);
        }
        members.into_iter().for_each(|index| moments[index] = moment);
    }
    (image.finish(), moments)
}

impl Recording {
    /// A recording whose samples are the rows of `profile`. They have no times, addresses or source lines.
    pub fn replay(session: &Session, name: String, profile: Profile) -> Self {
        let catalog = session.catalog.clone();
        let has_stacks = profile.rows().iter().any(|row| profile.stack(row.stack).nth(1).is_some());
        let sample_type = field::IP | field::PERIOD | if has_stacks { field::CALLCHAIN } else { 0 };
        let has = |field, known: fn(&Context) -> bool| if profile.contexts().iter().any(known) { field } else { 0 };
        let sample_type = sample_type
            | has(field::TID, |context| context.tid.is_some())
            | has(field::CPU, |context| context.cpu.is_some());
        let attr = Attr { sample_type, ..Attr::parse(&[], Endian::Little) };
        let recorded = profile.recordings().keys().flat_map(|recording| &recording.events).map(String::as_str);
        let mut names = Interner::default();
        recorded.for_each(|name| _ = names.intern(name));

        let (image, moments) = tasks(profile.contexts(), &catalog);
        let contexts = profile.contexts().iter().zip(moments).map(|(context, moment)| {
            let [comm, host, recording] =
                [&context.comm, &context.host, &context.recording].map(|text| catalog.add_text(text.as_bytes()));
            (names.intern(&context.event) as usize, moment, comm, (host, recording))
        });
        let contexts = contexts.collect();
        let event = |(index, name): (usize, &&str)| EventInfo {
            index,
            key: catalog.add_event(name, 0),
            name: (*name).to_owned(),
            attr: attr.clone(),
            tracepoint: None,
            synthesized: None,
        };
        let events = names.items().iter().enumerate().map(event).collect();

        let (trust, saved) = (profile.trust().clone(), Arc::new(Saved::new(profile, &catalog)));
        let nothing = Module { name: TextId::UNKNOWN, path: TextId::UNKNOWN, build_id: None };
        let machine = Machine {
            objects: vec![Object::new(&catalog, nothing, Addressing::Absolute, Names::None)],
            catalog,
            image,
            arch: String::new(),
            clock: Clock::Ordered,
            kernel: Machine::NO_OBJECT,
            guest_kernel: Machine::NO_OBJECT,
            perf_maps: Default::default(),
            cgroups: Default::default(),
            cgroup_namespaces: Default::default(),
            anchored: Default::default(),
            saved: Some(saved.clone()),
        };
        let (feeds, counts): (Vec<Box<dyn Feed>>, _) = (vec![Box::new(Replay { saved, contexts })], Default::default());
        Self {
            session: session.clone(),
            name,
            host: String::new(),
            events,
            machine,
            counts,
            trust,
            records: None,
            feeds,
        }
    }

    /// The profile that this recording replays, if it does.
    pub fn saved(&self) -> Option<&Profile> {
        self.machine.saved.as_ref().map(|saved| &saved.profile)
    }
}
