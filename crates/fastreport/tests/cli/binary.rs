//! Compiled files, and made-up recordings that run them.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fastreport_testkit::find_program;
use fastreport_testkit::recording::Recording;
use fastreport_testkit::records::{Body, USER_MODE};
use object::{Object, ObjectSection, ObjectSymbol};

use crate::support::{Folder, isolated, stdout};

pub const PAGE: u64 = 0x1000;

/// Runs a shell script that needs `programs`, with the folder as its home. Without one of them the test is skipped.
#[track_caller]
pub fn shell(folder: &Folder, programs: &[&str], script: &str) -> Option<String> {
    programs.iter().try_for_each(|program| find_program(program).map(drop))?;
    let home = std::env::var_os("HOME").filter(|_| programs.contains(&"rustc")).unwrap_or(folder.path().into());
    Some(stdout(isolated("sh").current_dir(folder.path()).env("HOME", home).args(["-ec", script])))
}

/// An MMAP2 record, with the fields that [`Recording::mmap`] leaves alone.
#[derive(Clone, Debug)]
pub struct Map {
    pub span: Range<u64>,
    pub offset: u64,
    pub path: String,
    /// The device, inode and generation, or the build id.
    pub identity: [u64; 3],
    pub has_build_id: bool,
    pub protection: u64,
    pub flags: u64,
}

impl Map {
    pub fn code(span: Range<u64>, path: &str) -> Self {
        Self { span, offset: 0, path: path.into(), identity: [0; 3], has_build_id: false, protection: 5, flags: 2 }
    }

    pub fn writable(self) -> Self {
        Self { protection: 7, ..self }
    }

    pub fn named(self, path: impl AsRef<Path>) -> Self {
        Self { path: path.as_ref().to_str().unwrap().into(), ..self }
    }

    pub fn add(&self, recording: &mut Recording, pid: u32) {
        let mut words = vec![u64::from(pid) * (1 << 32 | 1), self.span.start, self.span.end - self.span.start];
        words.extend([self.offset].into_iter().chain(self.identity).chain([self.protection | self.flags << 32]));
        words.extend(words_of(&[self.path.as_bytes(), &[0]].concat()));
        let misc = USER_MODE | u16::from(self.has_build_id) << 14;
        recording.add((pid, pid), Body::Other { kind: 10, misc, words });
    }
}

fn words_of(bytes: &[u8]) -> Vec<u64> {
    bytes.chunks(8).map(|chunk| chunk.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))).collect()
}

/// An ELF file as it was when it was loaded.
pub struct Binary {
    pub path: PathBuf,
    /// Added to the file's addresses.
    pub base: u64,
    bytes: Vec<u8>,
}

impl Binary {
    pub fn load(path: impl Into<PathBuf>, base: u64) -> Self {
        let path = path.into();
        Self { bytes: fs::read(&path).unwrap(), path, base }
    }

    /// Compiles a library with an empty function of each name.
    pub fn with_functions(folder: &Folder, name: &str, functions: &[&str], base: u64) -> Option<Self> {
        let source: String = functions.iter().map(|function| format!("void {function}(void) {{}}\n")).collect();
        Some(Self::load(folder.compile("gcc", name, &source, &["-shared", "-fPIC", "-Wl,--build-id"])?, base))
    }

    fn file(&self) -> object::File<'_> {
        object::File::parse(&self.bytes[..]).unwrap()
    }

    pub fn build_id(&self) -> String {
        self.file().build_id().unwrap().unwrap().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// The address of the one function whose symbol holds `name`.
    #[track_caller]
    pub fn at(&self, name: &str) -> u64 {
        let file = self.file();
        let found: Vec<_> = file.symbols().filter(|symbol| symbol.name().unwrap().contains(name)).collect();
        assert_eq!(found.len(), 1, "{name}");
        self.base + found[0].address()
    }

    pub fn text(&self) -> Range<u64> {
        let file = self.file();
        let text = file.section_by_name(".text").unwrap();
        self.base + text.address()..self.base + text.address() + text.size()
    }

    /// The mapping of its code, with nothing to identify the file by.
    pub fn map(&self) -> Map {
        let (text, offset) = (self.text(), self.file().section_by_name(".text").unwrap().file_range().unwrap().0);
        let span = text.start / PAGE * PAGE..text.end.next_multiple_of(PAGE);
        Map { offset: offset / PAGE * PAGE, ..Map::code(span, "") }.named(&self.path)
    }

    pub fn map_by_build_id(&self) -> Map {
        let id = self.file().build_id().unwrap().unwrap().to_vec();
        let identity = words_of(&[&[id.len() as u8, 0, 0, 0], &id[..]].concat()).try_into().unwrap();
        Map { identity, has_build_id: true, ..self.map() }
    }

    pub fn map_by_inode(&self) -> Map {
        let status = fs::metadata(&self.path).unwrap();
        let device = status.dev();
        let (major, minor) = (device >> 8 & 0xfff, device & 0xff | device >> 12 & 0xfff00);
        Map { identity: [major | minor << 32, status.ino(), 0], ..self.map() }
    }
}

/// Samples of a process's first thread: so many at each address.
pub fn run_at(recording: &mut Recording, pid: u32, samples: &[(u64, usize)]) {
    for &(address, count) in samples {
        (0..count).for_each(|_| _ = recording.sample((pid, pid), address));
    }
}
