//! The recording around a trace.

use super::{Hardware, Setup};

const PMU: u64 = 8;
/// IP, TID, CPU and IDENTIFIER.
const FIELDS: u64 = 0x1_0083;
const TIME: u64 = 4;
/// DATA_SRC and PHYS_ADDR.
const MEMORY_FIELDS: u64 = 0x8_8000;
const NEOVERSE_N1: u64 = 0x410f_d0c0;

/// The trace's clock runs twice as fast as the kernel's, from another zero.
pub(super) fn ticks(time: u64) -> u64 {
    2 * (time - 1000)
}

pub(super) fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub(super) fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

pub(super) fn text(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((bytes.len() + 1).next_multiple_of(8), 0);
    bytes
}

pub(super) fn record(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &(body.len() as u16 + 8).to_le_bytes(), body].concat()
}

/// TIME_CONV and AUXTRACE_INFO.
pub(super) fn prologue(setup: &Setup) -> Vec<u8> {
    let cpus = u64::from(setup.cpus);
    let mut info = match setup.hardware {
        Hardware::Spe => vec![4, 2, 4, PMU, cpus],
        Hardware::IntelBts => vec![2, PMU],
        Hardware::Etm | Hardware::Trbe => vec![3, 2, PMU << 32 | cpus, setup.snapshots.into()],
    };
    for cpu in 0..cpus {
        let config = u64::from(setup.context_ids) << 6 | u64::from(setup.timestamps) << 11;
        // With AUX_OUTPUT_HW_ID records, the ids here are not the ones in use.
        let id = if setup.announces_ids { 1 << 31 | (0x40 + cpu) } else { super::trace_id(cpu as u32).into() };
        let clock = setup.kernel_clock.into();
        match setup.hardware {
            Hardware::Spe => info.extend([0x1010_1010_1010_1010, cpu, 3, NEOVERSE_N1, PMU, 256]),
            Hardware::IntelBts => {}
            Hardware::Etm => {
                info.extend([
                    0x4040_4040_4040_4040,
                    cpu,
                    8,
                    config,
                    id,
                    0x2800_0ea1,
                    0x4100_f423,
                    0x488,
                    0,
                    0xcc,
                    clock,
                ]);
            }
            Hardware::Trbe => {
                info.extend([0x5050_5050_5050_5050, cpu, 9, config, id, 0x2800_0ea1, 0x4100_fff0, 0x488, 0, 0xcc]);
                info.extend([0x4770_5a13, clock]);
            }
        }
    }
    [record(79, 0, &words(&[1, 1, 1000, 0, u64::MAX, 1])), record(70, 0, &words(&info))].concat()
}

/// The whole file. `index` has the offsets of the AUXTRACE records in `data`.
pub(super) fn assemble(setup: &Setup, data: &[u8], index: &[usize]) -> Vec<u8> {
    let fields = if setup.hardware == Hardware::Spe { FIELDS | MEMORY_FIELDS } else { FIELDS };
    let fields = if setup.times { fields | TIME } else { fields };
    // exclude_kernel, exclude_hv, mmap, comm, task, sample_id_all and exclude_guest.
    let flags = 0x14_2360;
    // The bits of the PMU's `contextid` and `timestamp` terms.
    let config = u64::from(setup.context_ids) << 14 | u64::from(setup.timestamps) << 28;
    wrap(&[[PMU | 128 << 32, config, 1, fields, 0, flags]], "aarch64", setup.cpus, setup.pipe, data, index)
}

/// Puts a header around `data`. Each attr is given by its first words, and their ids count from 1.
pub(super) fn wrap(attrs: &[[u64; 6]], arch: &str, cpus: u32, is_pipe: bool, data: &[u8], index: &[usize]) -> Vec<u8> {
    let count = attrs.len() as u64;
    let attrs = attrs.iter().map(|attr| [words(attr), vec![0; 80]].concat()).zip(1..);
    if is_pipe {
        let records: Vec<_> = attrs.flat_map(|(attr, id)| record(64, 0, &[attr, words(&[id])].concat())).collect();
        return [&b"PERFILE2"[..], &words(&[16]), &records, data].concat();
    }
    let attrs_at = 104 + 8 * count;
    let data_at = attrs_at + 144 * count;
    let places = index.iter().flat_map(|&at| [data_at + at as u64, 48]);
    let features = [
        (6, [&8u32.to_le_bytes()[..], &text(arch)].concat()),
        (7, words(&[pair(cpus, cpus)])),
        (18, words(&[index.len() as u64].into_iter().chain(places).collect::<Vec<_>>())),
    ];
    let bits = features.iter().map(|(bit, _)| 1 << bit).sum();
    let header = words(&[104, 144, attrs_at, 144 * count, data_at, data.len() as u64, 0, 0, bits, 0, 0, 0]);
    let ids = words(&(1..=count).collect::<Vec<_>>());
    let attrs: Vec<_> = attrs.flat_map(|(attr, id)| [attr, words(&[96 + 8 * id, 8])].concat()).collect();
    let mut file = [&b"PERFILE2"[..], &header, &ids, &attrs, data].concat();
    let mut at = (file.len() + 16 * features.len()) as u64;
    for (_, body) in &features {
        file.extend(words(&[at, body.len() as u64]));
        at += body.len() as u64;
    }
    file.extend(features.into_iter().flat_map(|(_, body)| body));
    file
}
