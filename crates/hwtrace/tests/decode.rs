//! Generated traces, decoded in pieces of every size and order, against what is known to have run.

use std::collections::BTreeMap;

use fastreport_format::{Container, Defect, Record, Scanner, Stamp, Visitor};
use fastreport_hwtrace::{Code, Flags, Kind, Loss, Region, Sample, Trace, TraceRecords};
use fastreport_testkit::trace::{Hardware, Program, Setup, Tracer};
use fastreport_units::{Moment, RuntimeAddr, Span, TaskIds, Timestamp};

const BASE: u64 = 0x5500_0000_0000;
const WHOLE: usize = 1 << 30;
const HARDWARE: &[Hardware] =
    if cfg!(feature = "coresight") { &[Hardware::Spe, Hardware::Etm, Hardware::Trbe] } else { &[Hardware::Spe] };

/// One program, at one place, for all threads and times.
struct Fixed(Vec<u8>);

impl Code for Fixed {
    fn region(&self, _: TaskIds, _: Moment, _: RuntimeAddr) -> Option<Region<'_>> {
        Some(Region { start: RuntimeAddr(BASE), bytes: &self.0, valid: Span::ALL })
    }
}

struct Noter(TraceRecords);

impl Visitor for Noter {
    fn sample(&mut self, _: u64, _: &Record<'_>, _: usize, _: Timestamp) {}

    fn record(&mut self, offset: u64, record: &Record<'_>, stamp: Stamp) {
        self.0.note(0, offset, record, stamp);
    }

    fn damage(&mut self, offset: u64, _: u64, defect: Defect) {
        panic!("{defect} at {offset}");
    }
}

fn open(tracer: &mut Tracer, itrace: &str, piece_size: usize) -> Trace {
    let folder = tempfile::tempdir().unwrap();
    let container = Container::open(&tracer.write(folder.path()).unwrap()).unwrap();
    let (stream, mut noter) = (&container.streams[0], Noter(TraceRecords::default()));
    Scanner::new(stream, &container.decoder, &mut Vec::new(), true)
        .scan(stream.range.start, u64::MAX, &mut noter)
        .unwrap();
    Trace::open(noter.0, &container, itrace.parse().unwrap(), piece_size, &Fixed(Vec::new()), &()).unwrap()
}

#[derive(Clone, Debug, PartialEq)]
struct Seen {
    kind: Kind,
    time: u64,
    cpu: u32,
    tid: u32,
    ip: u64,
    addr: u64,
    period: u64,
    flags: Flags,
    callchain: Vec<u64>,
    branches: Vec<(u64, u64)>,
}

/// Reads the pieces from the last to the first on several threads. Returns the samples by CPU, and the losses.
fn read(trace: &Trace, code: &Fixed, threads: usize) -> (Vec<Seen>, Vec<(Loss, u64)>) {
    let read_piece = |piece: usize| {
        let mut seen = Vec::new();
        let losses = trace.read(piece, code, &mut |sample: &Sample<'_>| {
            let &Sample { kind, origin, ip, addr, period, flags, .. } = sample;
            assert!(trace.times(piece).contains(origin.time), "{origin:?} is not in {:?}", trace.times(piece));
            seen.push(Seen {
                kind,
                time: origin.time.0,
                cpu: origin.cpu.raw(),
                tid: origin.task.tid.raw(),
                ip: ip.0,
                addr: addr.0,
                period,
                flags,
                callchain: sample.callchain.to_vec(),
                branches: sample.branches.iter().map(|branch| (branch.from.0, branch.to.0)).collect(),
            });
        });
        (piece, (seen, losses))
    };
    let pieces: BTreeMap<_, _> = std::thread::scope(|scope| {
        let share =
            |first| (0..trace.piece_count()).rev().skip(first).step_by(threads).map(read_piece).collect::<Vec<_>>();
        let workers: Vec<_> = (0..threads).map(|first| scope.spawn(move || share(first))).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    let (mut all, mut lost) = (Vec::new(), trace.losses());
    for (seen, losses) in pieces.into_values() {
        all.extend(seen);
        lost += losses;
    }
    all.sort_by_key(|seen| seen.cpu);
    (all, lost.iter().collect())
}

/// Two threads that swap two CPUs, with `alter` applied to every slice.
fn traced(setup: Setup, blocks: usize, mut alter: impl FnMut(&mut Vec<u8>)) -> (Tracer, Fixed) {
    let (program, mut tracer) = (Program::new("app", 60, 1), Tracer::new(setup));
    tracer.exec(100, "app");
    let mut walks = [tracer.map(100, &program, BASE), tracer.map(100, &program, BASE)];
    tracer.spawn_thread(100, 101);
    for turn in 0..4 {
        for cpu in 0..2 {
            let thread = (turn + cpu) % 2;
            tracer.run(cpu, 100 + thread, &mut walks[thread as usize], blocks);
        }
        if turn % 2 == 1 {
            (0..2).for_each(|cpu| tracer.stop_with(cpu, 0, &mut alter));
        }
    }
    tracer.truth.sort_by_key(|ran| ran.cpu);
    (tracer, Fixed(program.code()))
}

fn instructions(tracer: &Tracer) -> Vec<(u32, u32, u64)> {
    let each = tracer.truth.iter().flat_map(|ran| {
        let ips = ran.sampled.map_or(ran.stride.start..=ran.stride.last(), |(pc, _)| pc..=pc);
        ips.step_by(4).map(|ip| (ran.cpu, ran.tid, ip))
    });
    each.collect()
}

fn places(seen: &[Seen]) -> Vec<(u32, u32, u64)> {
    seen.iter().map(|seen| (seen.cpu, seen.tid, seen.ip)).collect()
}

#[test]
fn every_instruction_is_found_once_whatever_the_pieces() {
    for &hardware in HARDWARE {
        let (mut tracer, code) = traced(Setup { sync_period: 300, ..Setup::new(hardware) }, 2500, |_| {});
        for (itrace, size, threads) in [("i1i", WHOLE, 1), ("i1i", 1000, 8), ("i1iZ", 1000, 3)] {
            let trace = open(&mut tracer, itrace, size);
            assert!(size == WHOLE || trace.piece_count() > 12, "{hardware:?} was not cut up");
            let (seen, losses) = read(&trace, &code, threads);
            assert!(places(&seen) == instructions(&tracer), "{hardware:?} {itrace} in pieces of {size}");
            assert_eq!(losses, []);
        }
    }
}

#[test]
fn a_period_counts_on_through_pieces_and_slices() {
    for &hardware in HARDWARE {
        let (mut tracer, code) = traced(Setup { sync_period: 300, ..Setup::new(hardware) }, 2500, |_| {});
        let all = instructions(&tracer);
        let by_cpu = all.chunk_by(|a, b| a.0 == b.0);
        let expected: Vec<_> = by_cpu.flat_map(|cpu| cpu.iter().copied().skip(96).step_by(97)).collect();
        assert_eq!(places(&read(&open(&mut tracer, "i97i", 1000), &code, 4).0), expected, "{hardware:?}");
    }
}

#[test]
fn cutting_changes_no_field_of_any_sample() {
    for &hardware in HARDWARE {
        let (mut tracer, code) = traced(Setup { sync_period: 200, ..Setup::new(hardware) }, 2500, |_| {});
        for itrace in ["", "i50ibl16", "i7ig", "cr"] {
            let whole = read(&open(&mut tracer, itrace, WHOLE), &code, 1);
            assert!(whole.0.len() > 100);
            assert!(read(&open(&mut tracer, itrace, 500), &code, 4) == whole, "{hardware:?} {itrace}");
        }
    }
}

#[test]
fn a_time_lies_shortly_before_the_truth_or_within_its_stretch() {
    for &hardware in HARDWARE {
        let (mut tracer, code) = traced(Setup::new(hardware), 1000, |_| {});
        let (seen, _) = read(&open(&mut tracer, "i1i", WHOLE), &code, 1);
        let lengths = tracer.truth.iter().map(|ran| if ran.sampled.is_some() { 1 } else { ran.stride.length as usize });
        let truth = tracer.truth.iter().zip(lengths).flat_map(|(ran, length)| std::iter::repeat_n(ran.time, length));
        // CoreSight is stamped every 128 blocks of at most 10 instructions.
        let slack = if hardware == Hardware::Spe { 0 } else { 1280 };
        assert!(seen.iter().zip(truth).all(|(seen, time)| seen.time.abs_diff(time) <= slack), "{hardware:?}");
        assert!(seen.array_windows().all(|[a, b]| a.cpu != b.cpu || a.time <= b.time));
    }
}

#[test]
fn damage_costs_only_its_own_stretch() {
    for &hardware in HARDWARE {
        let mut is_first = true;
        let (mut tracer, code) = traced(Setup { sync_period: 300, ..Setup::new(hardware) }, 2500, |bytes| {
            if std::mem::take(&mut is_first) {
                bytes[1600..1648].fill(0x08);
            }
        });
        let (seen, losses) = read(&open(&mut tracer, "i1i", 1000), &code, 2);
        let (seen, truth) = (places(&seen), instructions(&tracer));
        assert!(matches!(losses[..], [(Loss::Corrupt, 1 | 2), ..]), "{hardware:?} {losses:?}");
        assert!(seen.len() < truth.len() && seen.len() > truth.len() * 9 / 10, "{hardware:?}");
        assert!(seen.ends_with(&truth[truth.len() * 3 / 4..]) && seen.starts_with(&truth[..20]));
    }
}

#[test]
fn random_damage_is_survived_on_many_threads_with_one_result() {
    let mut state = 1u64;
    let mut random = move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize
    };
    for &hardware in HARDWARE {
        for spacing in [5, 40, 300] {
            let setup = Setup { sync_period: 100, kernel_clock: false, timestamps: false, ..Setup::new(hardware) };
            let (mut tracer, code) = traced(setup, 2500, |bytes| {
                for _ in 0..bytes.len() / spacing {
                    let at = random() % bytes.len();
                    bytes[at] = random() as u8;
                }
            });
            let alone = read(&open(&mut tracer, "i100ibM", 1000), &code, 1);
            assert!(alone.1.iter().any(|&(loss, _)| loss == Loss::Corrupt));
            assert!(read(&open(&mut tracer, "i100ibM", 1000), &code, 8) == alone, "{hardware:?} {spacing}");
        }
    }
}

#[cfg(feature = "coresight")]
mod coresight {
    use fastreport_hwtrace::parse;
    use fastreport_testkit::trace::Exit;

    use super::*;

    #[test]
    fn branches_have_their_targets_and_kinds() {
        let (mut tracer, code) = traced(Setup::new(Hardware::Etm), 1000, |_| {});
        let (seen, _) = read(&open(&mut tracer, "b", WHOLE), &code, 1);
        let (mut expected, mut is_first) = (Vec::new(), true);
        for (index, ran) in tracer.truth.iter().enumerate() {
            if std::mem::replace(&mut is_first, ran.is_last) {
                expected.push((0, ran.stride.start, "tr strt jmp"));
            }
            let is_resumed = tracer.truth.get(index + 1).is_some_and(|next| next.cpu == ran.cpu);
            let (target, name) = match ran.stride.exit {
                _ if ran.is_last && !is_resumed => continue,
                Exit::Syscall => (0, "tr end  syscall"),
                _ if ran.is_last => (0, "tr end  hw int"),
                _ if !ran.stride.is_taken => continue,
                Exit::Conditional(..) => (ran.stride.next, "jcc"),
                Exit::Jump(_) => (ran.stride.next, "jmp"),
                Exit::Call(_) | Exit::IndirectCall => (ran.stride.next, "call"),
                Exit::Return => (ran.stride.next, "return"),
            };
            expected.push((ran.stride.last(), target, name));
        }
        assert_eq!(seen.len(), expected.len());
        for (seen, expected) in seen.iter().zip(expected) {
            assert_eq!((seen.ip, seen.addr, seen.flags.to_string().as_str()), expected);
        }
    }

    #[test]
    fn missing_code_is_counted_and_the_rest_is_decoded() {
        let (mut tracer, mut code) = traced(Setup::new(Hardware::Trbe), 1000, |_| {});
        code.0.truncate(code.0.len() * 3 / 4 / 4 * 4);
        let (seen, losses) = read(&open(&mut tracer, "i1i", WHOLE), &code, 1);
        assert!(matches!(losses[..], [(Loss::MissingCode, 10..)]), "{losses:?}");
        let truth = instructions(&tracer);
        let mut rest = truth.iter();
        assert!(seen.len() > truth.len() / 3 && places(&seen).iter().all(|seen| rest.any(|ran| ran == seen)));
    }

    /// Decodes packets written out by hand, after a synchronization. Returns (ip, addr, flags), less [`BASE`].
    fn by_hand(itrace: &str, code: &[u32], packets: &[&[u8]]) -> Vec<(u64, u64, String)> {
        let mut tracer = Tracer::new(Setup::new(Hardware::Trbe));
        tracer.stop_with(0, 0, |bytes| *bytes = [&START[..14], &packets.concat()].concat());
        let code = Fixed(code.iter().flat_map(|word| word.to_le_bytes()).collect());
        let (seen, losses) = read(&open(&mut tracer, itrace, WHOLE), &code, 1);
        assert_eq!(losses, []);
        seen.iter().map(|seen| (seen.ip & !BASE, seen.addr & !BASE, seen.flags.to_string())).collect()
    }

    #[test]
    fn exceptions_that_are_traced_through_are_branches() {
        let (nop, svc, eret, stay) = (0xd503_201f, 0xd400_0001, 0xd69f_03e0, 0x1400_0000);
        let code = [nop, svc, nop, nop, stay, nop, eret];
        let start = [0x85, 0, 0, 0, 0, 0, 0x55, 0, 0, 0x30];
        let exception = |number: u8, resume: u8| [0x06, number << 1 | 1, 0x95, resume, 0x95, 5, 0xf7, 0x95, resume];
        let seen = by_hand("b", &code, &[&start, &exception(2, 2), &exception(14, 3), &[0xf7]]);
        let expected =
            [(0, 0, "tr strt jmp"), (4, 20, "syscall"), (24, 8, "sysret"), (8, 20, "hw int"), (24, 12, "iret")];
        assert_eq!(seen, expected.map(|(ip, addr, flags)| (ip, addr, flags.to_owned())));
    }

    #[test]
    fn thumb_instructions_are_two_or_four_bytes_long() {
        // nop; nop.w; nop; nop.w; b .
        let code = [0xf3af_bf00, 0xbf00_8000, 0x8000_f3af, 0x0000_e7fe];
        let packets: [&[u8]; 2] = [&[0x86, 0, 0, 0, 0, 0, 0x55, 0, 0, 0x20], &[0xf7]];
        let ips = |itrace| by_hand(itrace, &code, &packets).into_iter().map(|(ip, ..)| ip).collect::<Vec<_>>();
        assert_eq!((ips("i1i"), ips("i2i")), (vec![0, 2, 6, 8, 12], vec![2, 8]));
    }

    #[test]
    fn sinks_may_use_the_same_trace_id() {
        let (program, mut tracer) =
            (Program::new("app", 9, 1), Tracer::new(Setup { own_sinks: true, ..Setup::new(Hardware::Etm) }));
        tracer.exec(100, "app");
        let mut walk = tracer.map(100, &program, BASE);
        for cpu in 0..2 {
            tracer.run(cpu, 100, &mut walk, 100);
            tracer.stop(cpu);
        }
        assert!(places(&read(&open(&mut tracer, "i1i", WHOLE), &Fixed(program.code()), 1).0) == instructions(&tracer));
    }

    #[test]
    fn a_barrier_parts_the_data_around_it() {
        let (program, mut tracer) =
            (Program::new("app", 9, 1), Tracer::new(Setup { sync_period: 100, ..Setup::new(Hardware::Etm) }));
        tracer.exec(100, "app");
        let mut walk = tracer.map(100, &program, BASE);
        tracer.run(0, 100, &mut walk, 2000);
        tracer.run(1, 100, &mut walk, 2000);
        tracer.stop_with(0, 0, |bytes| _ = bytes.splice(800..1040, [0xff, 0xff, 0xff, 0x7f].repeat(4)));
        let (seen, losses) = read(&open(&mut tracer, "i1i", WHOLE), &Fixed(program.code()), 1);
        let truth = instructions(&tracer);
        let mut rest = truth.iter();
        assert!(seen.len() > truth.len() * 3 / 4 && places(&seen).iter().all(|seen| rest.any(|ran| ran == seen)));
        assert!(matches!(losses[..], [(Loss::Unsynchronized, _)]), "{losses:?}");
    }

    const START: [u8; 26] =
        [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80, 1, 0, 0x85, 0, 0, 0, 0, 0, 0, 0, 0, 0x30, 0x70, 0x70];

    /// Unscreened, these make OpenCSD read past the end of a list or allocate without bound.
    #[test]
    fn packets_that_opencsd_trusts_too_far_are_screened() {
        let code = Program::new("app", 4, 1).code();
        let hostile: [&[u8]; 3] = [
            &[0x06, 0x05, 0x2d, 0x01],
            &[0xf7, 0x06, 0x05, 0x95, 0x01, 0x30, 0x2d, 0x02],
            &[0, 0xff, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80, 0x01, 0x04, 0xff, 0xff, 0xff, 0xff, 0x07],
        ];
        let sound = [&START[..], &[0xf7, 0x2d, 0x01]].concat();
        let expected = parse::ete(&sound, &code, 0, 8);
        assert!(expected > 0);
        for packets in hostile {
            assert!(parse::ete(&[&START, packets, &[0xff, 0x08], &sound].concat(), &code, 0, 8) >= expected);
        }
    }
}
