//! Builds a recording record by record, and writes it as a file, a pipe-mode stream or a directory.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::records::{Body, Bytes, CPUS, Event, KERNEL_MODE, Record, Sample, USER_MODE, field};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    File,
    Pipe,
    /// A record goes to `data.N` by its CPU, modulo this number. Side-band records of time 0 go to `data`.
    Directory(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    /// Records of type 81, as perf 6.1 writes them.
    Unpadded,
    /// Records of type 83.
    Padded,
}

#[derive(Clone, Debug)]
pub struct Recording {
    pub events: Vec<Event>,
    /// In the order that they are written.
    pub records: Vec<Record>,
    pub big_endian: bool,
    pub old_magic: bool,
    pub attr_size: usize,
    pub compression: Compression,
    pub arch: String,
    pub hostname: String,
    /// Whether the events form one group.
    pub grouped: bool,
    /// Feature sections, by bit, beside or in place of the usual ones.
    pub features: Vec<(u32, Vec<u8>)>,
    /// The time and the CPU of the records that are added next.
    pub time: u64,
    pub cpu: u32,
}

impl Default for Recording {
    fn default() -> Self {
        Self {
            events: vec![Event::new("cpu-clock", field::USUAL)],
            records: Vec::new(),
            big_endian: false,
            old_magic: false,
            attr_size: 128,
            compression: Compression::None,
            arch: "x86_64".into(),
            hostname: "testkit".into(),
            grouped: false,
            features: Vec::new(),
            time: 1_000_000_000,
            cpu: 0,
        }
    }
}

/// Adding records. A task is a (pid, tid). Each record is a microsecond after the one before.
impl Recording {
    pub fn at(&mut self, time: u64) -> &mut Self {
        self.time = time;
        self
    }

    pub fn wait_ms(&mut self, milliseconds: u64) -> &mut Self {
        self.at(self.time + milliseconds * 1_000_000)
    }

    pub fn on(&mut self, cpu: u32) -> &mut Self {
        self.cpu = cpu;
        self
    }

    pub fn add(&mut self, (pid, tid): (u32, u32), body: Body) -> &mut Self {
        self.records.push(Record { time: self.time, cpu: self.cpu, pid, tid, body });
        self.at(if self.time == 0 { 0 } else { self.time.saturating_add(1000) })
    }

    pub fn fork(&mut self, child: (u32, u32), parent: (u32, u32)) -> &mut Self {
        self.add(child, Body::Fork { parent, synthesized: false })
    }

    pub fn exec(&mut self, pid: u32, name: impl AsRef<[u8]>) -> &mut Self {
        self.add((pid, pid), Body::Comm { name: name.as_ref().into(), exec: true })
    }

    pub fn rename(&mut self, task: (u32, u32), name: impl AsRef<[u8]>) -> &mut Self {
        self.add(task, Body::Comm { name: name.as_ref().into(), exec: false })
    }

    pub fn exit(&mut self, task: (u32, u32)) -> &mut Self {
        self.add(task, Body::Exit)
    }

    /// Maps `path` from the start of the text that [`crate::elf::write_object`] gives it.
    pub fn mmap(&mut self, pid: u32, start: u64, length: u64, path: impl AsRef<[u8]>) -> &mut Self {
        self.add((pid, pid), Body::Mmap { start, length, offset: crate::elf::TEXT, path: path.as_ref().into() })
    }

    /// A sample of the first event, in kernel mode if the address has its top bit set.
    pub fn sample(&mut self, task: (u32, u32), ip: u64) -> &mut Self {
        self.sample_with(task, ip, |_| {})
    }

    pub fn sample_with(&mut self, task: (u32, u32), ip: u64, change: impl FnOnce(&mut Sample)) -> &mut Self {
        let mode = if ip >> 63 == 1 { KERNEL_MODE } else { USER_MODE };
        let mut sample = Sample { mode, ip, period: Event::PERIOD, ..Sample::default() };
        change(&mut sample);
        self.add(task, Body::Sample(sample))
    }
}

/// Writing.
impl Recording {
    /// Writes `folder/perf.data`, replacing what is there, and returns that path.
    pub fn write(&self, folder: &Path, shape: Shape) -> PathBuf {
        let path = folder.join("perf.data");
        _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
        match shape {
            Shape::File => fs::write(&path, self.file(&self.stream(|_| true), false)).unwrap(),
            Shape::Pipe => fs::write(&path, self.pipe()).unwrap(),
            Shape::Directory(files) => {
                let is_initial = |record: &Record| record.time == 0 && !matches!(record.body, Body::Sample(_));
                let mut initial = Bytes::new(self.big_endian);
                self.records
                    .iter()
                    .filter(|record| is_initial(record))
                    .for_each(|record| record.write(&self.events, &mut initial));
                fs::create_dir(&path).unwrap();
                fs::write(path.join("data"), self.file(&initial.record(82, 0, &[]).bytes, true)).unwrap();
                for file in 0..files {
                    let stream = self.stream(|record| record.cpu % files == file && !is_initial(record));
                    fs::write(path.join(format!("data.{file}")), stream).unwrap();
                }
            }
        }
        path
    }

    fn stream(&self, belongs: impl Fn(&Record) -> bool) -> Vec<u8> {
        let mut plain = Bytes::new(self.big_endian);
        self.records.iter().filter(|record| belongs(record)).for_each(|record| record.write(&self.events, &mut plain));
        if self.compression == Compression::None {
            return plain.bytes;
        }
        // One frame that is never ended, flushed in the middle of records.
        let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
        let mut out = Bytes::new(self.big_endian);
        for part in plain.bytes.chunks(1001.max(plain.bytes.len() / 1000).min(60_000)) {
            encoder.write_all(part).and_then(|()| encoder.flush()).unwrap();
            let packed = std::mem::take(encoder.get_mut());
            if self.compression == Compression::Unpadded {
                out.record(81, 0, &packed);
            } else {
                let padding = &[0; 8][..packed.len().next_multiple_of(8) - packed.len()];
                out.record(
                    83,
                    0,
                    &Bytes::new(self.big_endian).u64s(&[packed.len() as u64]).raw(&packed).raw(padding).bytes,
                );
            }
        }
        out.bytes
    }

    fn attr(&self, event: &Event) -> Vec<u8> {
        const GROUP_WITH_IDS: u64 = 0b1100;
        let mut out = Bytes::new(self.big_endian);
        let flags = if self.big_endian { event.flags.reverse_bits() } else { event.flags };
        out.u32s(&[event.kind, self.attr_size as u32]).u64s(&[
            event.config,
            Event::PERIOD,
            event.sample_type,
            GROUP_WITH_IDS,
            flags,
        ]);
        out.u64s(&[0, 0, 0, event.branch_sample_type, event.sample_regs_user]).u32s(&[0, event.clock_id]);
        out.bytes.resize(self.attr_size, 0);
        out.bytes
    }

    fn ids(index: usize) -> Vec<u64> {
        (0..CPUS).map(|cpu| Event::id(index, cpu)).collect()
    }

    fn sections(&self, directory: bool) -> Vec<(u32, Vec<u8>)> {
        let section =
            |bit, fill: &dyn Fn(&mut Bytes) -> &mut Bytes| (bit, fill(&mut Bytes::new(self.big_endian)).bytes.clone());
        let mut sections = vec![
            section(3, &|out| out.string(&self.hostname)),
            section(6, &|out| out.string(&self.arch)),
            section(7, &|out| out.u32s(&[CPUS, CPUS])),
            section(12, &|out| {
                out.u32s(&[self.events.len() as u32, self.attr_size as u32]);
                let events = self.events.iter().enumerate();
                events.fold(out, |out, (index, event)| {
                    out.raw(&self.attr(event)).u32s(&[CPUS]).string(&event.name).u64s(&Self::ids(index))
                })
            }),
        ];
        sections.extend(
            self.grouped.then(|| {
                section(17, &|out| out.u32s(&[1]).string("{anon_group}").u32s(&[0, self.events.len() as u32]))
            }),
        );
        sections.extend(directory.then(|| section(24, &|out| out.u64s(&[1]))));
        sections.extend(
            (self.compression != Compression::None).then(|| section(27, &|out| out.u32s(&[0, 1, 1, 1, 1 << 20]))),
        );
        sections.retain(|(bit, _)| self.features.iter().all(|(own, _)| own != bit));
        sections.extend(self.features.clone());
        sections.sort();
        sections
    }

    fn magic(&self) -> Bytes {
        let mut out = Bytes::new(self.big_endian);
        if self.old_magic {
            out.raw(b"PERFFILE")
        } else {
            out.u64s(&[u64::from_le_bytes(*b"PERFILE2")])
        };
        out
    }

    fn file(&self, data: &[u8], directory: bool) -> Vec<u8> {
        let sections = self.sections(directory);
        let events = self.events.len() as u64;
        let id_bytes = 8 * u64::from(CPUS);
        let entry = self.attr_size as u64 + 16;
        let attrs_at = 104 + events * id_bytes;
        let data_at = attrs_at + events * entry;
        let mut bitmap = [0; 4];
        sections.iter().for_each(|(bit, _)| bitmap[*bit as usize / 64] |= 1 << (bit % 64));

        let mut out = self.magic();
        out.u64s(&[104, entry, attrs_at, events * entry, data_at, data.len() as u64, 0, 0]).u64s(&bitmap);
        (0..self.events.len()).for_each(|index| _ = out.u64s(&Self::ids(index)));
        for (index, event) in self.events.iter().enumerate() {
            out.raw(&self.attr(event)).u64s(&[104 + index as u64 * id_bytes, id_bytes]);
        }
        let mut at = data_at + (data.len() + 16 * sections.len()) as u64;
        out.raw(data);
        for (_, section) in &sections {
            out.u64s(&[at, section.len() as u64]);
            at += section.len() as u64;
        }
        sections.iter().for_each(|(_, section)| _ = out.raw(section));
        out.bytes
    }

    fn pipe(&self) -> Vec<u8> {
        let mut out = self.magic();
        let body = || Bytes::new(self.big_endian);
        out.u64s(&[16]);
        for (index, event) in self.events.iter().enumerate() {
            out.record(64, 0, &body().raw(&self.attr(event)).u64s(&Self::ids(index)).bytes);
        }
        for (bit, section) in self.sections(false) {
            out.record(80, 0, &body().u64s(&[bit.into()]).raw(&section).bytes);
        }
        out.raw(&self.stream(|_| true));
        out.bytes
    }
}
