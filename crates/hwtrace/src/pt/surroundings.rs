//! Which task a track's packets belong to, and which code it sees.

use fastreport_units::{Cpu, Moment, RuntimeAddr, TaskIds};

use super::packet::Width;
use super::steps::{Happening, Runner};
use super::track::{Track, Writer};
use super::walker::Walker;
use crate::code::{Code, Fetcher};
use crate::info::PtSetup;
use crate::input::Input;
use crate::loss::Loss;
use crate::records::{Queue, Switch};

/// The state of the processor that decides what an address means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Mode {
    pub width: Width,
    /// A virtual machine's code is not to be had.
    pub is_guest: bool,
}

impl Mode {
    /// What holds until a packet says otherwise.
    pub const USUAL: Self = Self { width: Width::Bits64, is_guest: false };
}

pub(super) struct Surroundings<'a> {
    code: Fetcher<'a>,
    pub mode: Mode,
    runner: Runner,
    writer: Writer,
    /// Those of the track's CPU, if the trace has times to match them by, and how many of them have happened.
    switches: &'a [Switch],
    switched: usize,
    /// The kernel's `__switch_to`, if the trace goes through it.
    switch_address: Option<RuntimeAddr>,
    now: Moment,
    /// Where times are coarse, code that was not mapped yet or any more at `now` is looked for at this moment.
    alternative: Option<Moment>,
    uses_alternative: bool,
    is_per_thread: bool,
    is_timed: bool,
    has_fine_times: bool,
}

impl<'a> Surroundings<'a> {
    pub fn new(input: &'a Input, setup: &PtSetup, track: &Track, code: &'a dyn Code) -> Self {
        let is_timed = input.clock.is_some();
        let switches = match track.queue {
            Queue::Cpu(cpu) if is_timed && setup.has_switches => input.switches_on(cpu),
            _ => &[],
        };
        Self {
            code: Fetcher::new(code),
            mode: Mode::USUAL,
            runner: Runner::default(),
            writer: Writer { end: 0, moment: Moment::START, cpu: Cpu::NONE, task: TaskIds::NONE },
            switches,
            switched: 0,
            switch_address: if switches.is_empty() { None } else { setup.switch_address },
            now: Moment::START,
            alternative: None,
            uses_alternative: false,
            is_per_thread: matches!(track.queue, Queue::Thread(_)),
            is_timed,
            has_fine_times: is_timed && setup.has_mtc,
        }
    }

    /// The moment of a trace without times: when the kernel said that these packets had been written.
    pub fn written(&self) -> Moment {
        self.writer.moment
    }

    /// The packets from here on are those of writer number `index`.
    pub fn enter_writer(&mut self, track: &Track, index: usize, walker: &mut Walker) {
        self.writer = track.writers[index];
        self.alternative = match index.checked_sub(1) {
            _ if self.has_fine_times => None,
            _ if self.is_timed => Some(self.writer.moment),
            previous => Some(previous.map_or(Moment::START, |previous| track.writers[previous].moment)),
        };
        self.use_alternative(false, walker);
    }

    /// Starts afresh, at a PSB.
    pub fn synchronize(&mut self, now: Moment, walker: &mut Walker) {
        self.now = now;
        self.switched = self.switches.partition_point(|switch| switch.moment <= now);
        self.use_alternative(false, walker);
        self.look(walker);
    }

    #[inline]
    pub fn advance(&mut self, now: Moment, is_running: bool, walker: &mut Walker) {
        self.now = now;
        // The kernel records a switch some way from where it makes it.
        let awaits_switch = self.switch_address.is_some() && is_running && walker.ip().is_in_upper_half();
        while !awaits_switch && self.switches.get(self.switched).is_some_and(|switch| switch.moment <= now) {
            self.switched += 1;
        }
        self.look(walker);
    }

    pub fn set_mode(&mut self, mode: Mode, walker: &mut Walker) {
        if std::mem::replace(&mut self.mode, mode) != mode {
            walker.forget_addresses();
            self.look(walker);
        }
    }

    fn task(&self) -> TaskIds {
        self.switches[..self.switched].last().map_or(self.writer.task, |switch| switch.task)
    }

    /// Brings the runner and the view of the code up to date.
    #[inline]
    fn look(&mut self, walker: &mut Walker) {
        let turn = match self.switches {
            _ if self.is_per_thread => 0,
            [] => self.writer.end,
            _ => self.switched as u64,
        };
        let mut runner = Runner { task: self.task(), cpu: self.writer.cpu, turn, ..self.runner };
        let moment = if self.uses_alternative { self.alternative.unwrap_or(self.now) } else { self.now };
        if self.code.look_at((!self.mode.is_guest).then_some(runner.task), moment) {
            walker.forget_addresses();
            runner.program = self.code.context().map_or(runner.program, |context| context.program);
        }
        if std::mem::replace(&mut self.runner, runner) != runner {
            walker.mark(Happening::Runner(runner));
        }
    }

    fn use_alternative(&mut self, is_used: bool, walker: &mut Walker) {
        if std::mem::replace(&mut self.uses_alternative, is_used) != is_used {
            walker.mark(Happening::Mappings(if is_used { self.alternative } else { None }));
        }
    }

    /// Whether there is code at `address`.
    pub fn can_read(&mut self, address: RuntimeAddr, walker: &mut Walker) -> bool {
        if self.code.region(address).is_some() {
            return true;
        }
        if self.alternative.is_none() {
            return false;
        }
        for _ in 0..2 {
            self.use_alternative(!self.uses_alternative, walker);
            self.look(walker);
            if self.code.region(address).is_some() {
                return true;
            }
        }
        false
    }

    /// Finds the block that runs next.
    pub fn resolve(&mut self, walker: &mut Walker) -> Result<(), Loss> {
        let is_switch = self.switch_address == Some(walker.ip());
        if is_switch {
            self.switch_task(walker);
        }
        if !self.can_read(walker.ip(), walker) {
            return Err(Loss::MissingCode);
        }
        walker.resolve(&mut self.code, self.mode.width, !is_switch)
    }

    /// The trace has reached `__switch_to`, a little after the record of the switch or a little before it.
    fn switch_task(&mut self, walker: &mut Walker) {
        const NEARBY_NS: u64 = 100_000;
        let left = self.task();
        let recorded = self.switches.partition_point(|switch| switch.moment <= self.now);
        self.switched = self.switched.max(recorded);
        let is_near = |switch: &&Switch| switch.moment <= self.now.saturating_add(NEARBY_NS);
        if self.task() == left
            && let Some(next) =
                self.switches[self.switched..].iter().take_while(is_near).position(|switch| switch.task != left)
        {
            self.switched += next + 1;
        }
        self.look(walker);
    }
}
