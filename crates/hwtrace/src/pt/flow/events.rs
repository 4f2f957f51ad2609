//! What a trace tells beside the flow: transactions, PTWRITE, power and frequency.

use fastreport_units::RuntimeAddr;

use super::Flow;
use crate::event::Kind;
use crate::pt::steps::Happening;

/// What the next FUP gives the address of, if it is not the source of an interrupt.
#[derive(Default)]
pub(super) struct AwaitingFup {
    pub is_taken: bool,
    pub transaction: Option<bool>,
    pub is_abort: bool,
    pub ptwrite: Option<u64>,
    pub mwait: Option<u64>,
    pub power_entry: Option<u64>,
    pub execution_stop: bool,
}

impl Flow<'_> {
    pub(super) fn event(&mut self, kind: Kind, ip: RuntimeAddr, head: u32, value: u64) {
        if !self.setup.has_power_events
            && matches!(kind, Kind::Mwait | Kind::PowerEntry | Kind::ExecutionStop | Kind::PowerExit)
        {
            return;
        }
        self.tell_time();
        self.walker.mark(Happening::Event { kind, ip, head, value });
    }

    /// Reports the events that have waited for their address.
    pub(super) fn report_awaited(&mut self, ip: RuntimeAddr) {
        let awaited = std::mem::take(&mut self.awaiting);
        let has_ip = u32::from(awaited.is_taken);
        if let Some(is_open) = awaited.transaction {
            self.set_transaction(is_open);
            self.event(Kind::Transactions, ip, u32::from(awaited.is_abort), 0);
        }
        let events = [
            (Kind::Ptwrite, has_ip, awaited.ptwrite),
            (Kind::Mwait, 0, awaited.mwait),
            (Kind::PowerEntry, 0, awaited.power_entry),
            (Kind::ExecutionStop, has_ip, awaited.execution_stop.then_some(0)),
        ];
        for (kind, head, value) in events {
            if let Some(value) = value {
                self.event(kind, ip, head, value);
            }
        }
    }

    pub(super) fn set_transaction(&mut self, is_open: bool) {
        if std::mem::replace(&mut self.in_transaction, is_open) != is_open {
            self.walker.mark(Happening::InTransaction(is_open));
        }
    }

    pub(super) fn report_frequency(&mut self) {
        let ratio = self.timer.ratio;
        if std::mem::replace(&mut self.reported_ratio, ratio) != ratio {
            let nominal = self.setup.nominal_ratio;
            let tsc_hertz = self.setup.clock.map_or(0, |clock| clock.ticks_in(1_000_000_000));
            let kilohertz = (tsc_hertz.checked_div(nominal.into()).unwrap_or(0) / 1000).wrapping_mul(ratio.into());
            self.event(
                Kind::Frequency,
                self.walker.ip(),
                u32::from(ratio) | u32::from(nominal) << 16,
                kilohertz & 0xffff_ffff,
            );
        }
    }
}
