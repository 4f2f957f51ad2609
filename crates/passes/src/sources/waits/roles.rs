//! What each recorded event says about scheduling.

use fastreport_format::{Attr, field};
use fastreport_tracepoint::Field;

use crate::model::EventInfo;
use crate::pass1::RecordCounts;

const CPU_CLOCK: u64 = 0;
const TASK_CLOCK: u64 = 1;
const CONTEXT_SWITCHES: u64 = 3;
const CPU_CYCLES: u32 = 0;

pub(super) enum Role {
    /// Its samples stand for running time.
    Tick,
    /// Its samples are taken as a thread leaves its CPU.
    Departure {
        gives_stack: bool,
        state: Option<Field>,
    },
    /// Its samples are taken as one thread wakes another.
    Wake {
        woken: Field,
        flags: Option<Field>,
    },
    /// It is `perf record --off-cpu`'s, whose samples were taken in some other task.
    BpfWaits,
    Other,
}

pub(super) struct Roles {
    /// By event.
    pub roles: Vec<Role>,
    /// By event: the field that holds the id of the sample's task in the machine's first pid namespace.
    pub kernel_tids: Vec<Option<Field>>,
    /// Whether the ticks' periods are nanoseconds.
    pub has_clock: bool,
}

pub(super) fn bpf_event(events: &[EventInfo]) -> Option<usize> {
    const BPF_OUTPUT: u64 = 10;
    events.iter().position(|event| is_software(event, BPF_OUTPUT) && event.name.starts_with("offcpu-time"))
}

fn is_software(event: &EventInfo, config: u64) -> bool {
    event.attr.kind == Attr::SOFTWARE && event.attr.config == config
}

fn is_cycles(event: &EventInfo) -> bool {
    // On a machine with two kinds of core, the upper half names the kind.
    let is_generic = event.attr.kind == Attr::HARDWARE && event.attr.config as u32 == CPU_CYCLES;
    is_generic || event.name.split([':', '/']).any(|part| matches!(part, "cycles" | "cpu-cycles" | "cpu_cycles"))
}

fn is_sched(event: &EventInfo, names: &[&str]) -> bool {
    event.tracepoint.as_ref().is_some_and(|format| format.system() == "sched" && names.contains(&format.name()))
}

fn field_of(event: &EventInfo, name: &str) -> Option<Field> {
    event.tracepoint.as_ref()?.field(name).cloned()
}

impl Roles {
    pub fn of(events: &[EventInfo], counts: &RecordCounts) -> Self {
        let samples = |event: &EventInfo| counts.events.get(&event.index).map_or(0, |counts| counts.samples);
        let sampled = || events.iter().filter(|event| samples(event) > 0);
        let clock = sampled().find(|event| is_software(event, CPU_CLOCK) || is_software(event, TASK_CLOCK));
        let departs = |event: &EventInfo| is_software(event, CONTEXT_SWITCHES) || is_sched(event, &["sched_switch"]);
        let worth =
            |event: &&EventInfo| (event.attr.copies_stacks(), event.attr.samples(field::CALLCHAIN), samples(event));
        let best_departure = sampled().filter(|event| departs(event)).max_by_key(worth).map(|event| event.index);
        let bpf = bpf_event(events);
        let role = |event: &EventInfo| {
            if samples(event) == 0 {
                Role::Other
            } else if bpf == Some(event.index) {
                Role::BpfWaits
            } else if clock.map_or_else(|| is_cycles(event), |clock| clock.index == event.index) {
                Role::Tick
            } else if departs(event) {
                let gives_stack = best_departure == Some(event.index);
                Role::Departure { gives_stack, state: field_of(event, "prev_state") }
            } else if is_sched(event, &["sched_waking", "sched_wakeup", "sched_wakeup_new"])
                && let Some(woken) = field_of(event, "pid")
            {
                Role::Wake { woken, flags: field_of(event, "common_flags") }
            } else {
                Role::Other
            }
        };
        Self {
            roles: events.iter().map(role).collect(),
            kernel_tids: events.iter().map(|event| field_of(event, "common_pid")).collect(),
            has_clock: clock.is_some(),
        }
    }

    pub fn has_ticks(&self) -> bool {
        self.roles.iter().any(|role| matches!(role, Role::Tick))
    }

    pub fn has_wakes(&self) -> bool {
        self.roles.iter().any(|role| matches!(role, Role::Wake { .. }))
    }

    pub fn has_departures(&self) -> bool {
        self.roles.iter().any(|role| matches!(role, Role::Departure { .. }))
    }
}
