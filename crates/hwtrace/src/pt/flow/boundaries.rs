//! The places at which a flow must look up from its packets: PSBs, changes of writer, and the ends of its piece.

use fastreport_units::Moment;

use super::events::AwaitingFup;
use super::{Flow, NOWHERE, State};
use crate::event::Kind;
use crate::loss::Loss;
use crate::pt::packet::{Packet, parse};
use crate::pt::steps::Happening;
use crate::pt::surroundings::Mode;
use crate::sample::Flags;

impl Flow<'_> {
    fn index(&self, offset: u64) -> usize {
        usize::try_from(offset - self.base).map_or(self.bytes.len(), |index| index.min(self.bytes.len()))
    }

    /// Deals with the boundaries that have been reached. Returns false at the end of the piece.
    pub(super) fn cross_boundary(&mut self) -> bool {
        let is_at_psb = self.at >= self.period_end && self.next_psb < self.track.psbs.len();
        if is_at_psb && !std::mem::replace(&mut self.has_approached, true) {
            self.approach_psb();
        }
        if self.handover.take_if(|handover| self.at >= *handover).is_some() {
            self.walker.mark(Happening::Handover);
        }
        if self.at >= self.end {
            if let (true, Some(loss)) = (std::mem::take(&mut self.ends_track), self.track.loss) {
                self.tell_time();
                self.walker.mark(Happening::Error { loss, ip: NOWHERE, is_counted: false });
            }
            return false;
        }
        if self.at >= self.writer_end {
            let index = self.track.writer_at(self.base + self.at as u64);
            let is_last = index + 1 == self.track.writers.len();
            self.writer_end = if is_last { usize::MAX } else { self.index(self.track.writers[index].end) };
            self.surroundings.enter_writer(self.track, index, &mut self.walker);
            self.is_stale = true;
        }
        if is_at_psb {
            self.enter_psb();
        }
        self.stop = self.period_end.min(self.writer_end).min(self.handover.unwrap_or(self.end));
        true
    }

    /// Walks up to where the program was at the next PSB. Those instructions are the last of this period.
    fn approach_psb(&mut self) {
        let mut header = &self.bytes[self.period_end..];
        let address = loop {
            let Some((packet, length)) = parse(header) else { return };
            header = &header[length..];
            match packet {
                Packet::Fup(ip) => break ip.expand(NOWHERE),
                Packet::PsbEnd | Packet::Overflow => return,
                _ => {}
            }
        };
        if let (State::Running, Some(address)) = (self.state, address) {
            self.tell_time();
            if self.walk_to(address).is_none() {
                self.walker.mark(Happening::Clocks(self.reading(self.track.psbs[self.next_psb].tsc)));
                self.branch(NOWHERE, address, Flags::TRACE_BEGIN);
            }
        }
    }

    /// Reads a PSB and its header, after which nothing depends on earlier packets.
    fn enter_psb(&mut self) {
        let psb = self.track.psbs[self.next_psb];
        self.at = self.period_end;
        self.period_end = self.index(self.track.end_of_period(self.next_psb));
        self.next_psb += 1;
        self.has_approached = false;
        self.timer.synchronize(psb.tsc, self.track.psbs.get(self.next_psb).map(|next| next.tsc));
        self.walker.forget_returns();
        self.missed_calls = None;
        self.awaiting = AwaitingFup::default();
        self.last_ip = NOWHERE;
        self.next_mode = Mode::USUAL;
        let mut address = None;
        let mut in_transaction = false;
        let mut has_overflowed = false;
        while let Some(packet) = self.next_packet() {
            match packet {
                Packet::Fup(ip) => address = self.expand(ip),
                Packet::ExecutionMode(width) => self.next_mode.width = width,
                Packet::Paging { is_guest } => self.next_mode.is_guest = is_guest,
                Packet::Transaction { is_open, .. } => in_transaction = is_open,
                Packet::Overflow => has_overflowed = true,
                _ => {}
            }
            if matches!(packet, Packet::PsbEnd | Packet::Overflow) {
                break;
            }
        }
        self.state = if address.is_some() { State::Running } else { State::Off };
        self.timer.set_tracing(address.is_some());
        let reading = self.reading(psb.tsc);
        self.walker.mark(Happening::Clocks(reading));
        self.is_stale = false;
        self.surroundings.synchronize(Moment::at(reading.time), &mut self.walker);
        self.set_transaction(in_transaction);
        self.walker.go_to(address.unwrap_or(NOWHERE));
        self.apply_mode();
        self.event(Kind::Psb, self.walker.ip(), 0, psb.offset);
        self.report_frequency();
        self.is_stale = self.timer.now != psb.tsc;
        if let (1.., Some(address)) = (self.input.options.quickness, address) {
            self.walker.mark(Happening::Sighting(address));
        }
        if has_overflowed {
            self.fail(Loss::Overflow);
        }
        if self.input.options.quickness > 1 {
            self.at = self.period_end;
        }
    }
}
