//! From a piece's packets to its steps.

mod boundaries;
mod events;

use fastreport_units::{Moment, RuntimeAddr};

use self::events::AwaitingFup;
use super::packet::{CompressedIp, Outcomes, Packet, is_short_tnt, parse};
use super::steps::{Happening, Reading};
use super::surroundings::{Mode, Surroundings};
use super::survey::{HEADER, Piece};
use super::timer::Timer;
use super::track::Track;
use super::walker::{Stop, Walker};
use crate::code::Code;
use crate::event::Kind;
use crate::info::PtSetup;
use crate::input::Input;
use crate::loss::Loss;
use crate::sample::Flags;

/// The steps that are decoded at once stay in the processor's cache.
const BATCH_BYTES: usize = 64 << 10;
const NOWHERE: RuntimeAddr = RuntimeAddr(0);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The trace is off, and the next address that it gives begins it.
    Off,
    Running,
    /// It is not known where the program is, for this reason.
    Lost(Loss),
}

/// The offsets in a track that a piece is decoded from: its own packets, their lead-in, and what is looked ahead at.
pub(super) fn range_of(track: &Track, piece: &Piece) -> std::ops::Range<u64> {
    let next = track.psbs.get(track.psbs.partition_point(|psb| psb.offset < piece.own.end));
    let period_end = next.map_or(track.range.end, |next| next.offset + HEADER);
    track.psbs[piece.first_psb].offset..period_end.min(track.range.end).min(piece.own.end + (64 << 10))
}

pub(super) struct Flow<'a> {
    input: &'a Input,
    setup: &'a PtSetup,
    track: &'a Track,
    bytes: Vec<u8>,
    /// The offset in the track of the first byte. All other positions are indices into the bytes.
    base: u64,
    at: usize,
    /// Where the piece's own packets start, until that is reached, and where they end.
    handover: Option<usize>,
    end: usize,
    ends_track: bool,
    /// The number of the next PSB, where it is, and whether the walk has been taken up to it.
    next_psb: usize,
    period_end: usize,
    has_approached: bool,
    writer_end: usize,
    /// The nearest of all these boundaries.
    stop: usize,
    pub walker: Walker,
    surroundings: Surroundings<'a>,
    timer: Timer,
    /// Whether the time or the writer has changed since the steps were last told.
    is_stale: bool,
    state: State,
    last_ip: RuntimeAddr,
    /// It takes effect with the next address.
    next_mode: Mode,
    awaiting: AwaitingFup,
    in_transaction: bool,
    reported_ratio: u8,
    /// Why calls were missed, since the last PSB.
    missed_calls: Option<Loss>,
}

impl<'a> Flow<'a> {
    /// `bytes` are those of [`range_of`] the piece.
    pub fn new(
        input: &'a Input,
        setup: &'a PtSetup,
        track: &'a Track,
        piece: &Piece,
        bytes: Vec<u8>,
        code: &'a dyn Code,
        walker: Walker,
    ) -> Self {
        let base = track.psbs[piece.first_psb].offset;
        let index = |offset: u64| ((offset - base) as usize).min(bytes.len());
        let surroundings = Surroundings::new(input, setup, track, code);
        Self {
            input,
            setup,
            track,
            base,
            at: 0,
            handover: Some(index(piece.own.start)),
            end: index(piece.own.end),
            ends_track: piece.own.end == track.range.end,
            bytes,
            next_psb: piece.first_psb,
            period_end: 0,
            has_approached: true,
            writer_end: 0,
            stop: 0,
            walker,
            next_mode: surroundings.mode,
            surroundings,
            timer: Timer::new(*setup),
            is_stale: false,
            state: State::Off,
            last_ip: NOWHERE,
            awaiting: AwaitingFup::default(),
            in_transaction: false,
            reported_ratio: 0,
            missed_calls: None,
        }
    }

    /// Adds a batch of steps. Returns false if they are the last.
    pub fn fill(&mut self) -> bool {
        let limit = self.walker.steps.bytes() + BATCH_BYTES;
        let follows_code = self.input.options.quickness == 0;
        let mut has_more = true;
        while has_more && self.walker.steps.bytes() < limit {
            if self.at >= self.stop {
                has_more = self.cross_boundary();
            } else if is_short_tnt(self.bytes[self.at]) {
                let (outcomes, length) = Outcomes::gather(&self.bytes[self.at..self.stop]);
                self.at += length;
                self.timer.pass();
                if follows_code {
                    self.outcomes(outcomes, self.bytes[self.at - 1].ilog2() - 1);
                }
            } else if let Some(packet) = self.next_packet() {
                self.packet(packet);
            }
        }
        self.walker.mark(Happening::Pause);
        has_more
    }

    /// The next packet of this period, of which the timer is told. After a bad one, the rest of the period is skipped.
    #[inline]
    fn next_packet(&mut self) -> Option<Packet> {
        let rest = self.bytes.get(self.at..self.period_end).filter(|rest| !rest.is_empty())?;
        let Some((packet, length)) = parse(rest) else {
            // A track may be cut off within a packet.
            let is_cut = self.next_psb == self.track.psbs.len() && rest.len() < 16;
            if !is_cut {
                self.fail(Loss::Corrupt);
            }
            self.at = self.period_end;
            return None;
        };
        self.at += length;
        self.is_stale |= self.timer.take(packet, &rest[length..]);
        Some(packet)
    }

    /// The next packet that is neither padding nor of the time, if `wanted` accepts it. Otherwise that one is left.
    fn next_if<T>(&mut self, wanted: impl Fn(Packet) -> Option<T>) -> Option<T> {
        loop {
            let (packet, _) = parse(self.bytes.get(self.at..self.period_end)?)?;
            let found = wanted(packet);
            match packet {
                _ if found.is_some() => {}
                Packet::Ignored
                | Packet::Tsc(_)
                | Packet::Tma { .. }
                | Packet::Mtc(_)
                | Packet::Cyc(_)
                | Packet::Cbr(_) => {}
                Packet::ExecutionMode(width) => self.next_mode.width = width,
                Packet::Paging { is_guest } => self.next_mode.is_guest = is_guest,
                _ => return None,
            }
            self.next_packet();
            if found.is_some() {
                return found;
            }
        }
    }

    fn reading(&self, ticks: u64) -> Reading {
        let time = self.input.clock.and_then(|clock| clock.time(ticks)).unwrap_or(self.surroundings.written().time());
        Reading { time, ticks, cycles: self.timer.cycles, is_counted: self.timer.has_cyc }
    }

    /// Tells the steps of the time of the packet at hand.
    #[inline]
    fn tell_time(&mut self) {
        if self.is_stale {
            self.tell_new_time();
        }
    }

    fn tell_new_time(&mut self) {
        self.is_stale = false;
        let reading = self.reading(self.timer.now);
        self.walker.mark(Happening::Clocks(reading));
        self.surroundings.advance(Moment::at(reading.time), self.state == State::Running, &mut self.walker);
    }

    #[inline]
    fn expand(&mut self, ip: CompressedIp) -> Option<RuntimeAddr> {
        self.last_ip = ip.expand(self.last_ip)?;
        Some(self.last_ip)
    }

    #[inline]
    fn packet(&mut self, packet: Packet) {
        match packet {
            Packet::Ignored
            | Packet::Tsc(_)
            | Packet::Tma { .. }
            | Packet::Mtc(_)
            | Packet::Cyc(_)
            | Packet::PsbEnd => {}
            Packet::Tnt(outcomes) if self.input.options.quickness == 0 => self.outcomes(outcomes, outcomes.count),
            Packet::Tnt(_) => {}
            Packet::Tip(ip) => self.target(ip),
            _ => self.rare_packet(packet),
        }
    }

    #[inline(never)]
    fn rare_packet(&mut self, packet: Packet) {
        match packet {
            Packet::Enable(ip) => {
                self.timer.set_tracing(true);
                self.awaiting = AwaitingFup::default();
                if let Some(address) = self.expand(ip) {
                    self.resume(address, ip.is_whole());
                }
            }
            Packet::Disable(ip) => self.disable(ip),
            Packet::Fup(ip) => self.fup(ip),
            Packet::ExecutionMode(width) => {
                self.next_mode.width = width;
                // With event trace it also tells of the interrupt flag, at an address of its own.
                if let Some(ip) = self.next_if(|packet| if let Packet::Fup(ip) = packet { Some(ip) } else { None }) {
                    self.awaiting.is_taken = true;
                    self.fup(ip);
                }
            }
            Packet::Paging { is_guest } => self.next_mode.is_guest = is_guest,
            Packet::Transaction { is_open, is_aborted } if self.state == State::Running => {
                self.awaiting.transaction = Some(is_open);
                self.awaiting.is_abort = is_aborted;
                self.awaiting.is_taken = !is_aborted;
            }
            Packet::Transaction { is_open, .. } => self.set_transaction(is_open),
            Packet::Cbr(_) => self.report_frequency(),
            Packet::Overflow => {
                self.fail(Loss::Overflow);
                self.set_transaction(false);
            }
            Packet::TraceStop => {
                self.timer.set_tracing(false);
                self.state = State::Off;
            }
            Packet::Ptwrite { payload, has_ip: true } => {
                self.awaiting = AwaitingFup { ptwrite: Some(payload), is_taken: true, ..AwaitingFup::default() }
            }
            Packet::Ptwrite { payload, has_ip: false } => self.event(Kind::Ptwrite, self.walker.ip(), 0, payload),
            Packet::Mwait(payload) => self.awaiting.mwait = Some(payload),
            Packet::PowerEntry(payload) => self.awaiting.power_entry = Some(payload),
            Packet::ExecutionStop { has_ip } => {
                self.awaiting.execution_stop = true;
                self.awaiting.is_taken = has_ip;
                if !has_ip {
                    self.report_awaited(self.walker.ip());
                }
            }
            Packet::PowerExit(payload) => {
                self.report_awaited(self.walker.ip());
                self.event(Kind::PowerExit, self.walker.ip(), 0, payload);
            }
            Packet::OwnsFup => self.awaiting.is_taken = true,
            // The survey has found the header of this one unsound.
            Packet::Psb => {
                if self.next_psb < self.track.psbs.len() || self.bytes.len() - self.at >= HEADER as usize {
                    self.fail(Loss::Corrupt);
                }
                self.at = self.period_end;
            }
            _ => {}
        }
    }

    /// Takes a walk to its end, resolving blocks on the way. If it fails, the program is lost.
    #[inline(always)]
    fn walk<T>(&mut self, mut walk: impl FnMut(&mut Walker) -> Result<T, Stop>) -> Option<T> {
        loop {
            match walk(&mut self.walker) {
                Ok(result) => return Some(result),
                Err(stop) => self.recover(stop)?,
            }
        }
    }

    /// Removes what stopped a walk, if it can.
    #[inline(never)]
    fn recover(&mut self, stop: Stop) -> Option<()> {
        let loss = match stop {
            Stop::Unresolved => match self.surroundings.resolve(&mut self.walker) {
                Ok(()) => return Some(()),
                Err(loss) => loss,
            },
            Stop::NeedsTarget => {
                // The processor may hold a TIP back until the outcomes of later branches have filled their packet.
                let deferred = self.next_if(|packet| if let Packet::Tip(ip) = packet { Some(ip) } else { None });
                if let Some(target) = deferred.and_then(|ip| self.expand(ip)) {
                    self.walk(|walker| walker.follow_indirect(target))?;
                    self.apply_mode();
                    return Some(());
                }
                Loss::Mismatch
            }
            Stop::UnknownCaller => self.missed_calls.unwrap_or(Loss::Mismatch),
            Stop::Failed(loss) => loss,
        };
        if !matches!(stop, Stop::Unresolved) {
            self.walker.run_to_last_instruction();
        }
        self.fail(loss);
        None
    }

    fn fail(&mut self, loss: Loss) {
        self.tell_time();
        self.walker.mark(Happening::Error { loss, ip: self.walker.ip(), is_counted: true });
        self.walker.forget_returns();
        self.state = State::Lost(loss);
        self.missed_calls = Some(loss);
        self.awaiting = AwaitingFup::default();
    }

    #[inline]
    fn apply_mode(&mut self) {
        if self.next_mode != self.surroundings.mode {
            self.surroundings.set_mode(self.next_mode, &mut self.walker);
        }
    }

    /// Begins the trace at an address. After missing code that must have code, or else be spelled out in full, which
    /// gives the same beginnings as in perf without one for each branch within the missing code.
    fn resume(&mut self, address: RuntimeAddr, is_whole: bool) -> bool {
        let needs_code = self.state == State::Lost(Loss::MissingCode) && !is_whole;
        if self.state == State::Running {
            // Some processors put a FUP into a PSB's header although the trace is about to begin.
            self.state = State::Off;
        }
        self.tell_time();
        self.apply_mode();
        if needs_code && !self.surroundings.can_read(address, &mut self.walker) {
            return false;
        }
        self.timer.set_tracing(true);
        self.state = State::Running;
        self.branch(NOWHERE, address, Flags::TRACE_BEGIN);
        true
    }

    /// Begins again at the address of the packet that could not be followed, if there is code.
    fn resume_at_once(&mut self, address: RuntimeAddr) -> bool {
        self.apply_mode();
        self.surroundings.can_read(address, &mut self.walker) && self.resume(address, true)
    }

    fn branch(&mut self, from: RuntimeAddr, to: RuntimeAddr, flags: Flags) {
        if self.input.options.quickness < 2 && (from, to) != (NOWHERE, NOWHERE) {
            self.walker.mark(Happening::Branch { from, to, flags: flags | Flags::BRANCH });
        }
        if to != NOWHERE {
            self.walker.go_to(to);
            self.sight(to);
        }
    }

    /// With `q` the addresses in packets are all that is known of the flow.
    fn sight(&mut self, address: RuntimeAddr) {
        if self.input.options.quickness == 1 {
            self.walker.mark(Happening::Sighting(address));
        }
    }

    /// Follows the outcomes of one or more packets. Only a branch among those `in_last` can have its TIP still to come.
    #[inline]
    fn outcomes(&mut self, mut outcomes: Outcomes, in_last: u32) {
        match self.state {
            State::Running => {
                self.tell_time();
                self.walk(|walker| match walker.follow_outcomes(&mut outcomes) {
                    Err(Stop::NeedsTarget) if outcomes.count > in_last => Err(Stop::Failed(Loss::Mismatch)),
                    result => result,
                });
            }
            State::Off => self.fail(Loss::Corrupt),
            State::Lost(_) => {}
        }
    }

    #[inline]
    fn target(&mut self, ip: CompressedIp) {
        let Some(target) = self.expand(ip) else { return self.disable(ip) };
        if self.state != State::Running {
            self.resume(target, ip.is_whole());
            return;
        }
        self.tell_time();
        if self.input.options.quickness != 0 {
            self.walker.go_to(target);
            self.sight(target);
        } else if self.walk(|walker| walker.follow_indirect(target)).is_some() {
            self.apply_mode();
        } else {
            self.resume_at_once(target);
        }
    }

    fn disable(&mut self, ip: CompressedIp) {
        let target = self.expand(ip);
        if self.state == State::Running {
            self.tell_time();
            if self.input.options.quickness != 0 {
                self.branch(NOWHERE, target.unwrap_or(NOWHERE), Flags::TRACE_END);
                self.state = State::Off;
            } else if self.walk(|walker| walker.follow_to_end(target)).is_some() {
                self.state = State::Off;
            }
        }
        self.timer.set_tracing(false);
    }

    /// Walks up to an address that a FUP gives. See [`Walker::follow_to`].
    fn walk_to(&mut self, address: RuntimeAddr) -> Option<bool> {
        if self.input.options.quickness != 0 {
            self.walker.go_to(address);
            return Some(true);
        }
        self.walk(|walker| walker.follow_to(address))
    }

    fn fup(&mut self, ip: CompressedIp) {
        let Some(address) = self.expand(ip) else { return };
        let is_event = self.awaiting.is_taken;
        match self.state {
            State::Off => return self.report_awaited(address),
            State::Running => self.tell_time(),
            // After an overflow it only says where the program has got to.
            State::Lost(loss) => {
                let is_resumed = self.resume(address, ip.is_whole());
                if !is_resumed || loss == Loss::Overflow || !self.surroundings.can_read(address, &mut self.walker) {
                    return self.report_awaited(address);
                }
            }
        }
        let is_there = match self.walk_to(address) {
            Some(is_there) => is_there,
            None if self.resume_at_once(address) => true,
            None => return,
        };
        if is_event {
            self.report_awaited(address);
        } else if is_there {
            self.interrupt(address);
        }
    }

    /// Something other than an instruction has taken the program away from `from`.
    fn interrupt(&mut self, from: RuntimeAddr) {
        let is_abort = self.awaiting.is_abort;
        let was_guest = self.surroundings.mode.is_guest;
        self.sight(from);
        self.report_awaited(from);
        let way_on = self.next_if(|packet| {
            matches!(packet, Packet::Tip(_) | Packet::Disable(_) | Packet::Overflow).then_some(packet)
        });
        self.tell_time();
        let cause = if is_abort { Flags::ABORT } else { Flags::ASYNCHRONOUS };
        match way_on {
            Some(Packet::Tip(ip)) => {
                let to = self.expand(ip).unwrap_or(NOWHERE);
                let entry = if was_guest && !self.next_mode.is_guest { Flags::VM_EXIT } else { Flags::INTERRUPT };
                self.branch(from, to, if is_abort { cause } else { cause | Flags::CALL | entry });
                self.apply_mode();
            }
            Some(Packet::Disable(ip)) => {
                let to = self.expand(ip).unwrap_or(NOWHERE);
                self.branch(from, to, cause | Flags::TRACE_END);
                self.timer.set_tracing(false);
                self.state = State::Off;
            }
            Some(overflow) => self.rare_packet(overflow),
            None if self.at >= self.period_end => {}
            None => self.fail(Loss::Corrupt),
        }
    }
}
