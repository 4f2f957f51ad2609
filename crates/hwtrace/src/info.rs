//! The AUXTRACE_INFO record, which says what wrote the trace.

use fastreport_format::Reader;

use crate::plan::Undecodable;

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
    CoreSight(Vec<Unit>),
    /// Each CPU with its MIDR. Older recordings list none.
    Spe(Vec<(u32, u64)>),
}

/// The registers of one CPU's ETMv4 or ETE trace unit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unit {
    pub cpu: u32,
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
            1 => Err(Undecodable::Kind("Intel PT")),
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
        units.push(unit(magic, cpu as u32, registers).ok_or(Undecodable::Damaged)?);
    }
    if units.is_empty() {
        return Err(Undecodable::Damaged);
    }
    Ok(Info { pmu: (pmu_and_count >> 32) as u32, hardware: Hardware::CoreSight(units) })
}

fn unit(magic: u64, cpu: u32, registers: &[u64]) -> Option<Unit> {
    let (common, rest) = registers.split_first_chunk()?;
    let [config, trace_id, idr0, idr1, idr2, idr8, _authentication] = common.map(|word| word as u32);
    let (architecture, clock) = match magic {
        ETM4_MAGIC => (None, rest.first()),
        ETE_MAGIC => (Some(*rest.first()? as u32), rest.get(1)),
        _ => return None,
    };
    let (trace_id, kernel_clock) = (trace_id as u8 & 0x7f, clock == Some(&1));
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
                models.extend(parameters.first().map(|&model| (*cpu as u32, model)));
                rest = next;
            }
            (pmu, models)
        }
        _ => return None,
    };
    Some(Info { pmu: pmu as u32, hardware: Hardware::Spe(models) })
}
