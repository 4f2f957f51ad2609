//! Records as they are written, read back and found again after damage.

use std::io;

use fastreport_format::write::{NewSample, Writer};
use fastreport_format::{
    Attr, AttrFlag, Decoder, Defect, Endian, Event, Extras, FileId, Mmap, ReadAt, Record, Records, Scanner, SideBand,
    Stamp, Visitor, field, kind,
};
use fastreport_testkit::Dice;
use fastreport_units::{Cpu, FileOffset, Pid, RuntimeAddr, TaskIds, Tid, Timestamp};

const USER: u16 = 2;
const IDS: TaskIds = TaskIds { pid: Pid::new(10), tid: Tid::new(11) };
const USUAL: u64 = field::IP | field::TID | field::TIME | field::CPU | field::PERIOD | field::CALLCHAIN;

fn attr(sample_type: u64) -> Attr {
    Attr {
        sample_type,
        sample_period: 77,
        flags: 1 << AttrFlag::SampleIdAll as u32,
        ..Attr::parse(&[], Endian::Little)
    }
}

fn decoder(attr: &Attr, endian: Endian) -> Decoder {
    Decoder::new(&[Event { attr: attr.clone(), name: None, ids: Vec::new() }], endian)
}

fn sample<'a>(number: u64, callchain: &'a [u64], extras: &'a Extras<'a>) -> NewSample<'a> {
    NewSample {
        misc: USER,
        id: 0,
        ip: RuntimeAddr(0x1000 + number),
        ids: IDS,
        time: Timestamp(1_000_000 + number),
        addr: RuntimeAddr(0x9000),
        cpu: Cpu::new(3),
        period: 500 + number,
        callchain,
        extras,
        tail: None,
    }
}

#[test]
fn any_set_of_fields_reads_back_in_either_byte_order() {
    let optional = [
        field::IP,
        field::TID,
        field::TIME,
        field::ADDR,
        field::CPU,
        field::PERIOD,
        field::CALLCHAIN,
        field::RAW,
        field::DATA_SRC,
    ];
    let extras = Extras { raw: b"raw!", data_source: 0xabc, ..Extras::default() };
    for (set, endian) in (0..1 << optional.len()).flat_map(|set| [(set, Endian::Little), (set, Endian::Big)]) {
        let attr =
            attr(optional.iter().enumerate().filter(|(bit, _)| set >> bit & 1 == 1).map(|(_, field)| field).sum());
        let bytes = Writer::collect(endian, |to| to.sample(&attr, &sample(1, &[5, 6], &extras)).unwrap());
        let record = Record::parse(&bytes, endian).unwrap();
        let (.., read) = decoder(&attr, endian).sample(&record).unwrap();
        let has = |field| attr.samples(field);
        assert_eq!(read.ip, RuntimeAddr(if has(field::IP) { 0x1001 } else { 0 }));
        assert_eq!(read.ids, if has(field::TID) { IDS } else { TaskIds::NONE });
        assert_eq!(read.time, if has(field::TIME) { Timestamp(1_000_001) } else { Timestamp::NONE });
        assert_eq!(read.cpu, if has(field::CPU) { Cpu::new(3) } else { Cpu::NONE });
        assert_eq!(read.period, if has(field::PERIOD) { 501 } else { 77 });
        assert_eq!(Vec::from_iter(read.callchain.iter()), if has(field::CALLCHAIN) { &[5, 6][..] } else { &[] });
        let tail = read.extras(&attr, endian).unwrap();
        assert_eq!(tail.raw, if has(field::RAW) { &b"raw!"[..] } else { b"" });
        assert_eq!(tail.data_source, if has(field::DATA_SRC) { 0xabc } else { 0 });
    }
}

#[test]
fn a_mapping_reads_back_with_its_trailer_and_a_cut_one_is_refused() {
    let attr = attr(USUAL);
    let file = FileId::Inode { major: 8, minor: 1, number: 99, generation: 2 };
    let mmap = Mmap {
        ids: IDS,
        start: RuntimeAddr(0x4000),
        length: 0x2000,
        offset: FileOffset(0x1000),
        file,
        protection: 5,
        flags: 2,
        path: b"/bin/true",
    };
    let stamp = Stamp { event: 0, ids: IDS, time: Timestamp(42), cpu: Cpu::new(1) };
    for endian in [Endian::Little, Endian::Big] {
        let bytes = Writer::collect(endian, |to| {
            to.record(kind::MMAP2, USER, |to| to.mmap(&mmap).trailer(&attr, 0, stamp)).unwrap()
        });
        let record = Record::parse(&bytes, endian).unwrap();
        let Some(SideBand::Mmap(read)) = SideBand::parse(&record) else { panic!("not a mapping") };
        assert_eq!(
            (read.ids, read.span(), read.offset, read.file, read.path),
            (IDS, mmap.span(), mmap.offset, file, mmap.path)
        );
        assert_eq!(decoder(&attr, endian).trailer(&record), stamp);
        assert!(SideBand::parse(&Record { body: &record.body[..60], ..record }).is_none());
        assert!(Record::parse(&bytes[..bytes.len() - 1], endian).is_none());
    }
}

/// So many samples with chains of random lengths.
fn samples(attr: &Attr, count: u64, dice: &mut Dice) -> Vec<u8> {
    Writer::collect(Endian::Little, |to| {
        for number in 0..count {
            let chain = Vec::from_iter((0..dice.below(20)).map(|depth| 0x7000 + depth));
            to.sample(attr, &sample(number, &chain, &Extras::default())).unwrap();
        }
    })
}

#[test]
fn the_quick_way_reads_what_the_general_one_does() {
    let attr = attr(USUAL);
    let decoder = decoder(&attr, Endian::Little);
    let bytes = samples(&attr, 200, &mut Dice(1));
    let quick = Vec::from_iter(decoder.shape(0).unwrap().alike(&bytes));
    assert!(quick.len() >= 198);
    for (quick, (_, record)) in quick.iter().zip(Records::new(&bytes, Endian::Little)) {
        let (.., general) = decoder.sample(&record).unwrap();
        assert_eq!((quick.ip, quick.time, quick.period), (general.ip, general.time, general.period));
        assert_eq!(quick.callchain().bytes(), general.callchain.bytes());
    }
}

#[test]
fn common_fields_are_the_same_whether_or_not_more_records_follow() {
    let optional = [field::IDENTIFIER, field::ID, field::CPU, field::PERIOD, field::CALLCHAIN, field::RAW];
    let extras = Extras { raw: b"twelve bytes", ..Extras::default() };
    for set in 0..1 << optional.len() {
        let fields: u64 =
            optional.iter().enumerate().filter(|(bit, _)| set >> bit & 1 == 1).map(|(_, field)| field).sum();
        let attr = attr(field::IP | field::TID | field::TIME | fields);
        let event = |id| Event { attr: attr.clone(), name: None, ids: vec![id] };
        // One id lies too far from the other for a table.
        let decoder = Decoder::new(&[event(7), event(1 << 40)], Endian::Little);
        for (index, id) in [(0, 7), (1, 1 << 40)] {
            let stamp = Stamp {
                event: if attr.samples(field::ID | field::IDENTIFIER) { index } else { 0 },
                ids: IDS,
                time: Timestamp(1_000_001),
                cpu: if attr.samples(field::CPU) { Cpu::new(3) } else { Cpu::NONE },
            };
            let records = Writer::collect(Endian::Little, |to| {
                to.sample(&attr, &NewSample { id, ..sample(1, &[5, 6], &extras) }).unwrap();
                to.record(kind::SWITCH, 0, |to| to.trailer(&attr, id, stamp)).unwrap();
                to.record(kind::SWITCH_CPU_WIDE, 0, |to| to.task_ids(TaskIds::NONE).trailer(&attr, id, stamp)).unwrap();
            });
            let followed = [&records[..], &[0xff; 200]].concat();
            for (at, record) in Records::new(&records, Endian::Little) {
                let quick = decoder.common_fields(&record, &followed[at..]).unwrap();
                assert_eq!(Some(quick), decoder.common_fields(&record, &records[at..][..record.size()]));
                assert_eq!(quick.stamp, stamp);
                let has_raw = record.kind == kind::SAMPLE && attr.samples(field::RAW);
                assert_eq!(quick.raw, if has_raw { extras.raw } else { &[] });
            }
        }
    }
}

struct InMemory<'a>(&'a [u8]);

impl ReadAt for InMemory<'_> {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        io::Read::read(&mut self.0.get(offset as usize..).unwrap_or_default(), buffer)
    }
}

#[derive(Default)]
struct Found {
    sample_offsets: Vec<usize>,
    defects: Vec<Defect>,
}

impl Visitor for Found {
    fn sample(&mut self, offset: u64, _: &Record<'_>, _: usize, _: Timestamp) {
        self.sample_offsets.push(offset as usize);
    }

    fn record(&mut self, offset: u64, _: &Record<'_>, _: Stamp) {
        panic!("a record that was never written, at {offset}");
    }

    fn damage(&mut self, _: u64, _: u64, defect: Defect) {
        self.defects.push(defect);
    }
}

#[test]
fn a_zeroed_sector_costs_only_the_records_that_touch_it() {
    let attr = attr(USUAL);
    let decoder = decoder(&attr, Endian::Little);
    for seed in 0..50 {
        let mut dice = Dice(seed);
        let mut bytes = samples(&attr, 300, &mut dice);
        let extents = Vec::from_iter(Records::new(&bytes, Endian::Little).map(|(at, record)| at..at + record.size()));
        let start = 512 * (4 + dice.below(50) as usize);
        let sector = start..start + 512;
        bytes[sector.clone()].fill(0);

        let mut found = Found::default();
        Scanner::new(InMemory(&bytes), &decoder, &mut Vec::new(), true).scan(0, u64::MAX, &mut found).unwrap();
        let whole = extents.iter().filter(|extent| extent.end <= sector.start || extent.start >= sector.end);
        assert_eq!(found.sample_offsets, Vec::from_iter(whole.map(|extent| extent.start)), "seed {seed}");
        assert_eq!(found.defects.len(), 1, "seed {seed}");
    }
}
