//! A saved profile as a source of samples: its rows are replayed with their weights.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastreport_format::{Attr, CpuMode, Endian, Extras, Words, field};
use fastreport_image::{Builder, Clock, Image, Name};
use fastreport_profile::{self as profile, Context, FrameId, Interner, Mode, Profile, StackId, Trust};
use fastreport_symbols::BuildId;
use fastreport_units::{Cpu, Moment, ObjectAddr, Pid, RuntimeAddr, TaskIds, Tid, TimeRange, Timestamp};
use foldhash::HashMap;
use rayon::prelude::*;

use crate::model::{
    Attribution, Catalog, Error, EventInfo, Frame, Function, FunctionId, InlineFrame, Location, Module, Provenance,
    RawSample, TextId,
};
use crate::recording::{Capabilities, Origin, Recording, SampleSource};
use crate::resolve::{Addressing, Machine, Names, Object, Presolved, Resolution};
use crate::session::Session;

const UNIT_ROWS: usize = 4096;

/// A recording whose samples are the rows of `profile`.
pub fn saved_profile(session: &Session, name: String, profile: Profile) -> Recording {
    let profile = Arc::new(profile);
    let catalog = &session.catalog;
    let mut event_names = Interner::default();
    for name in profile.recordings().keys().flat_map(|recording| &recording.events) {
        event_names.intern(name.as_str());
    }
    let (image, moments) = tasks(profile.contexts(), catalog);
    let text = |text: &str| catalog.add_text(text.as_bytes());
    let replayed = |(context, moment)| {
        let context: &Context = context;
        ReplayedContext {
            event: event_names.intern(&*context.event) as usize,
            moment,
            comm: text(&context.comm),
            provenance: Provenance { host: text(&context.host), recording: text(&context.recording) },
        }
    };
    let contexts = profile.contexts().iter().zip(moments).map(replayed).collect();
    let attr = attr_of(&profile);
    let event = |(index, name): (usize, &&str)| EventInfo {
        index,
        key: catalog.add_event(name, 0),
        name: (*name).to_owned(),
        attr: attr.clone(),
        tracepoint: None,
        synthesized: None,
    };
    let events = event_names.items().iter().enumerate().map(event).collect();

    let (chains, locations) = Chains::lay_out(&profile, catalog);
    let nothing = Module { name: TextId::UNKNOWN, path: TextId::UNKNOWN, build_id: None };
    let machine = Machine {
        catalog: catalog.clone(),
        image,
        arch: String::new(),
        clock: Clock::Ordered,
        perf_maps: Default::default(),
        objects: vec![Object::new(catalog, nothing, Addressing::Absolute, Names::None)],
        resolution: Resolution::Presolved(locations),
        cgroups: Default::default(),
        cgroup_namespaces: Default::default(),
        anchored: Default::default(),
        interrupt_entries: Default::default(),
    };
    Recording {
        session: session.clone(),
        name,
        host: String::new(),
        events,
        machine,
        counts: Default::default(),
        trust: profile.trust().clone(),
        capabilities: Capabilities::SAVED,
        sources: vec![Box::new(Replay { profile: profile.clone(), chains, contexts })],
        origin: Origin::Saved(profile),
    }
}

/// Says which fields the rows have.
fn attr_of(profile: &Profile) -> Attr {
    let fields = [
        (field::IP | field::PERIOD, true),
        (field::CALLCHAIN, profile.rows().iter().any(|row| profile.stack(row.stack).nth(1).is_some())),
        (field::TID, profile.contexts().iter().any(|context| context.tid.is_some())),
        (field::CPU, profile.contexts().iter().any(|context| context.cpu.is_some())),
    ];
    let sample_type = fields.into_iter().filter(|&(_, is_known)| is_known).map(|(field, _)| field).sum();
    Attr { sample_type, ..Attr::parse(&[], Endian::Little) }
}

/// One of a profile's stacks as a recorded one would be: a function and the calls inlined into it share an address.
#[derive(Clone, Copy, Default)]
struct Chain {
    /// Of its last frame, among the [`Presolved`] locations.
    address: u32,
    callers: StackId,
    length: u32,
}

/// By [`StackId`].
struct Chains(Vec<Chain>);

impl Chains {
    fn lay_out(profile: &Profile, catalog: &Catalog) -> (Self, Presolved) {
        let text = |text: &str| catalog.add_text(text.as_bytes());
        let module = |object: &profile::Object| {
            let build_id = object.build_id.as_deref().and_then(parse_build_id);
            catalog.add_module(Module { name: text(&object.name), path: text(&object.path), build_id })
        };
        let modules: Vec<_> = profile.objects().iter().map(module).collect();
        // An inlined function is told from its copies in other hosts by the host's number.
        let function = |frame: &profile::Frame, host: usize| -> Option<FunctionId> {
            let profile::FrameName::Function(name) = &frame.place else { return None };
            Some(catalog.add_function(Function {
                symbol: name.as_bytes().into(),
                module: text(&profile.object(frame.object).name),
                start: ObjectAddr(host as u64),
                size: 0,
                inlined: frame.inlined,
                demangle: false,
            }))
        };
        let location = |frame: &profile::Frame| {
            let offset = if let profile::FrameName::Offset(offset) = frame.place { offset } else { 0 };
            let module = modules[frame.object.index()];
            Location {
                frame: Frame::exact(RuntimeAddr(offset), cpu_mode(frame.mode)),
                offset: ObjectAddr(offset),
                module,
                module_name: catalog.module(module).name,
                function: function(frame, 0),
                attribution: Attribution::Exact,
                ..Location::NOWHERE
            }
        };
        let mut locations = Presolved::default();
        // A frame's own address is its number.
        let plain = Vec::from_par_iter(profile.frames().par_iter().with_min_len(1 << 10).map(location));
        plain.into_iter().for_each(|location| _ = locations.add(location));
        let is_inlined = Vec::from_iter(profile.frames().iter().map(|frame| frame.inlined));

        // By the address of the levels around it and its own frame, each inlined call's address. And by address, the host.
        let mut inlined = HashMap::<(u32, FrameId), u32>::default();
        let mut hosts = Vec::from_iter(0..profile.frames().len());
        let mut chains = Vec::with_capacity(profile.stack_count());
        chains.push(Chain::default());
        for (callers, frame) in profile.stacks() {
            let outer = chains[callers.index()];
            if !is_inlined[frame.index()] || outer.length == 0 {
                chains.push(Chain { address: frame.index() as u32, callers, length: outer.length + 1 });
                continue;
            }
            let address = *inlined.entry((outer.address, frame)).or_insert_with(|| {
                let around = locations.at(RuntimeAddr(outer.address.into()));
                let host = hosts[outer.address as usize];
                let level = |inlined| InlineFrame { inlined, file: TextId::EMPTY, line: 0 };
                let only_host = [level(None)];
                let outer = around.presolved_inlines.map_or(&only_host[..], |stack| catalog.inline_stack(stack));
                let levels = [&[level(function(profile.frame(frame), host))], outer].concat();
                hosts.push(host);
                locations.add(Location { presolved_inlines: Some(catalog.add_inline_stack(&levels)), ..around }).0
                    as u32
            });
            chains.push(Chain { address, ..outer });
        }
        (Self(chains), locations)
    }
}

/// The latest call chain, which the next one mostly starts with.
#[derive(Default)]
struct LatestChain {
    /// From the root, the stack that ends at each address.
    stacks: Vec<StackId>,
    /// As recorded, the root comes last. The chain is the end of this.
    words: Vec<[u8; 8]>,
}

impl LatestChain {
    fn move_to(&mut self, chains: &Chains, mut stack: StackId) -> &[[u8; 8]] {
        let length = chains.0[stack.index()].length as usize;
        if length > self.words.len() {
            self.stacks.clear();
            self.words = vec![[0; 8]; 2 * length];
        }
        self.stacks.resize(length, StackId::default());
        let start = self.words.len() - length;
        for (word, known) in self.words[start..].iter_mut().zip(self.stacks.iter_mut().rev()) {
            if std::mem::replace(known, stack) == stack {
                break;
            }
            let chain = chains.0[stack.index()];
            *word = u64::from(chain.address).to_le_bytes();
            stack = chain.callers;
        }
        &self.words[start..]
    }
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

/// What the rows of one of the profile's contexts have in common.
#[derive(Clone, Copy)]
struct ReplayedContext {
    event: usize,
    moment: Moment,
    comm: TextId,
    provenance: Provenance,
}

struct Replay {
    profile: Arc<Profile>,
    chains: Chains,
    contexts: Vec<ReplayedContext>,
}

impl SampleSource for Replay {
    fn units(&self) -> usize {
        self.profile.rows().len().div_ceil(UNIT_ROWS)
    }

    fn times(&self, _: usize) -> TimeRange {
        TimeRange::UNTIMED
    }

    fn produce(
        &self,
        _: &Machine,
        unit: usize,
        _: &mut Trust,
        emit: &mut dyn FnMut(&RawSample<'_>),
    ) -> Result<(), Error> {
        let profile = &*self.profile;
        let extras = Extras::default();
        let mut latest = LatestChain::default();
        for row in profile.rows().chunks(UNIT_ROWS).nth(unit).unwrap_or_default() {
            let chain = latest.move_to(&self.chains, row.stack);
            let callchain = Words::new(chain.as_flattened(), Endian::Little);
            let context = profile.context(row.context);
            let replayed = self.contexts[row.context.index()];
            emit(&RawSample {
                event: replayed.event,
                time: Timestamp::NONE,
                moment: replayed.moment,
                cpu: context.cpu.map_or(Cpu::NONE, Cpu::new),
                ids: task_ids(context),
                comm: Some(replayed.comm),
                provenance: Some(replayed.provenance),
                mode: CpuMode::User,
                ip: callchain.get(0).map_or(Presolved::NOWHERE, RuntimeAddr),
                addr: RuntimeAddr(0),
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

fn task_ids(context: &Context) -> TaskIds {
    TaskIds { pid: context.pid.map_or(Pid::NONE, Pid::from), tid: context.tid.map_or(Tid::NONE, Tid::from) }
}

/// An image of the profile's tasks, and the moment of each context. Ids are reused, within a host and across hosts, so
/// each task is born at a moment of its own.
fn tasks(contexts: &[Context], catalog: &Catalog) -> (Image, Vec<Moment>) {
    let name = |text: &str| Name(catalog.add_text(text.as_bytes()).0);
    let mut threads = BTreeMap::<_, Vec<usize>>::new();
    for (index, context) in contexts.iter().enumerate() {
        let ids = task_ids(context);
        let process = (&context.host, &context.recording, ids.pid, &context.process_name);
        threads.entry((process, ids.tid, &context.thread_name)).or_default().push(index);
    }
    let mut image = Builder::new(Clock::Ordered, name("swapper"));
    let mut moments = vec![Moment::START; contexts.len()];
    let mut latest = None;
    for (moment, ((process @ (_, _, pid, process_name), tid, thread_name), members)) in (1..).map(Moment).zip(threads) {
        let leader = (latest.replace(process) != Some(process)).then_some((pid.leader(), process_name));
        let thread = (tid != pid.leader()).then_some((tid, thread_name));
        for (tid, text) in leader.into_iter().chain(thread).filter(|(tid, _)| !tid.is_none()) {
            image.fork(moment, TaskIds { pid, tid }, TaskIds::leader_of(pid), true);
            image.comm(moment, TaskIds { pid, tid }, name(text), false);
        }
        members.into_iter().for_each(|index| moments[index] = moment);
    }
    (image.finish(), moments)
}
