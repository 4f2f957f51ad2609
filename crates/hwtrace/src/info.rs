//! The AUXTRACE_INFO record, which says what wrote the trace.

use fastreport_format::{Attr, AttrFlag, Reader};
use fastreport_units::{Cpu, RuntimeAddr};

use crate::clock::Clock;
use crate::loss::Undecodable;

const ETM3_MAGIC: u64 = 0x3030_3030_3030_3030;
const ETM4_MAGIC: u64 = 0x4040_4040_4040_4040;
const ETE_MAGIC: u64 = 0x5050_5050_5050_5050;

#[derive(Clone, Debug)]
pub(crate) struct Info {
    /// The type of the event that recorded the trace.
    pub pmu: u32,
    pub hardware: Hardware,
}

#[derive(Clone, Debug)]
pub(crate) enum Hardware {
    IntelPt(PtInfo),
    CoreSight(Vec<Unit>),
    /// Older recordings list no CPUs.
    Spe(Vec<SpeCpu>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SpeCpu {
    pub cpu: Cpu,
    pub midr: u64,
}

/// The words that describe Intel PT, after the PMU's type. Those that an old recorder did not write are zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PtInfo([u64; 15]);

/// How Intel PT was set up.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PtSetup {
    /// `None` if the trace has no timestamps, or they cannot be converted.
    pub clock: Option<Clock>,
    pub is_snapshot: bool,
    /// Whether SWITCH records say which task runs.
    pub has_switches: bool,
    pub traces_kernel: bool,
    /// The kernel's `__switch_to`, if the trace goes through it and records say which task comes next.
    pub switch_address: Option<RuntimeAddr>,
    pub has_power_events: bool,
    pub has_mtc: bool,
    /// An MTC packet holds 8 bits of the crystal clock, from this one up.
    pub mtc_shift: u32,
    /// The TSC advances by so many ticks for so many of the crystal clock.
    pub tsc_ticks: u32,
    pub crystal_ticks: u32,
    /// The TSC's frequency as a multiple of the bus's.
    pub nominal_ratio: u8,
}

impl PtInfo {
    /// Takes the event that recorded the trace.
    pub fn setup(&self, attr: Option<&Attr>) -> PtSetup {
        const POWER_EVENTS: u64 = 1 << 4;
        let [shift, multiplier, zero, has_zero, tsc, _, switches, snapshot, _, mtc, period, ticks, crystal, _, ratio] =
            self.0;
        let config = attr.map_or(tsc, |attr| attr.config);
        PtSetup {
            clock: if has_zero != 0 && config & tsc != 0 { Clock::new(shift, multiplier, zero) } else { None },
            is_snapshot: snapshot != 0,
            has_switches: switches >= 2,
            traces_kernel: attr.is_some_and(|attr| !attr.is(AttrFlag::ExcludeKernel)),
            switch_address: None,
            has_power_events: config & POWER_EVENTS != 0,
            has_mtc: config & mtc != 0,
            mtc_shift: (config & period).unbounded_shr(period.trailing_zeros()) as u32 & 15,
            tsc_ticks: ticks as u32,
            crystal_ticks: crystal as u32,
            nominal_ratio: ratio as u8,
        }
    }
}

/// The registers of one CPU's ETMv4 or ETE trace unit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unit {
    pub cpu: Cpu,
    pub config: u32,
    pub trace_id: u8,
    pub idr0: u32,
    pub idr1: u32,
    pub idr2: u32,
    pub idr8: u32,
    /// TRCDEVARCH, which only ETE is described by.
    pub architecture: Option<u32>,
    /// Whether its timestamps count the kernel's clock.
    pub kernel_clock: bool,
}

impl Info {
    pub fn parse(mut from: Reader<'_>) -> Result<Self, Undecodable> {
        let kind = from.u32().ok_or(Undecodable::Damaged)?;
        from.u32();
        let words: Vec<u64> = std::iter::from_fn(|| from.u64()).collect();
        match kind {
            1 => intel_pt(&words).ok_or(Undecodable::Damaged),
            2 => Err(Undecodable::Kind("Intel BTS")),
            3 => coresight(&words),
            4 => spe(&words).ok_or(Undecodable::Damaged),
            5 => Err(Undecodable::Kind("s390 CPU-measurement")),
            6 => Err(Undecodable::Kind("HiSilicon PTT")),
            7 => Err(Undecodable::Kind("PowerPC dispatch")),
            _ => Err(Undecodable::UnknownKind(kind)),
        }
    }
}

fn intel_pt(words: &[u64]) -> Option<Info> {
    let (pmu, rest) = words.split_first()?;
    let info = PtInfo(std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0)));
    (rest.len() >= 9).then_some(Info { pmu: *pmu as u32, hardware: Hardware::IntelPt(info) })
}

fn coresight(words: &[u64]) -> Result<Info, Undecodable> {
    let [version @ 0..=2, pmu_and_count, _snapshot, rest @ ..] = words else { return Err(Undecodable::Damaged) };
    let mut rest = rest;
    let mut units = Vec::new();
    for _ in 0..*pmu_and_count as u32 {
        let (magic, cpu, count, after) = match (version, rest) {
            (_, [ETM3_MAGIC, ..]) => return Err(Undecodable::Kind("CoreSight ETMv3 or PTM")),
            (0, [magic, cpu, after @ ..]) => (*magic, *cpu, 7, after),
            (_, [magic, cpu, count, after @ ..]) => (*magic, *cpu, *count as usize, after),
            _ => return Err(Undecodable::Damaged),
        };
        // perf 5.x counts one word more than it writes, and a later perf's extra words may not be there either.
        let next = after.iter().take(count).position(|word| matches!(*word, ETM4_MAGIC | ETE_MAGIC));
        let registers;
        (registers, rest) = after.split_at(next.unwrap_or(count.min(after.len())));
        units.push(unit(magic, Cpu::new(cpu as u32), registers).ok_or(Undecodable::Damaged)?);
    }
    if units.is_empty() {
        return Err(Undecodable::Damaged);
    }
    Ok(Info { pmu: (pmu_and_count >> 32) as u32, hardware: Hardware::CoreSight(units) })
}

fn unit(magic: u64, cpu: Cpu, registers: &[u64]) -> Option<Unit> {
    let (common, rest) = registers.split_first_chunk()?;
    let [config, trace_id, idr0, idr1, idr2, idr8, _authentication] = common.map(|word| word as u32);
    let (architecture, clock) = match magic {
        ETM4_MAGIC => (None, rest.first()),
        ETE_MAGIC => (Some(*rest.first()? as u32), rest.get(1)),
        _ => return None,
    };
    let trace_id = trace_id as u8 & 0x7f;
    let kernel_clock = clock == Some(&1);
    Some(Unit { cpu, config, trace_id, idr0, idr1, idr2, idr8, architecture, kernel_clock })
}

fn spe(words: &[u64]) -> Option<Info> {
    let (pmu, models) = match *words {
        [pmu, _per_cpu] => (pmu, Vec::new()),
        [_version, header, pmu, _cpus, ..] => {
            let mut rest = words.get(header as usize..)?;
            let mut models = Vec::new();
            while let [_magic, cpu, count, after @ ..] = rest {
                let Some((parameters, next)) = after.split_at_checked(*count as usize) else { break };
                models.extend(parameters.first().map(|&midr| SpeCpu { cpu: Cpu::new(*cpu as u32), midr }));
                rest = next;
            }
            (pmu, models)
        }
        _ => return None,
    };
    Some(Info { pmu: pmu as u32, hardware: Hardware::Spe(models) })
}
