//! Builds and runs a C program that dumps its registers, stack and true backtrace, as material for unwinding tests.
//!
//! The source is in `crates/unwind/tests/programs`. It needs Debian's `gcc`, `lld` and `mold`, and for another
//! architecture `qemu-user` and `gcc-aarch64-linux-gnu` or `gcc-i686-linux-gnu` with their C libraries.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use crate::find_program;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../unwind/tests/programs");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    X86_64,
    Aarch64,
    I386,
}

impl Target {
    /// What `uname -m` prints there.
    pub fn machine(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
            Self::I386 => "i686",
        }
    }

    /// The `sample_regs_user` that describes [`Dump::registers`].
    pub fn register_mask(self) -> u64 {
        match self {
            Self::X86_64 => 0xff_0fff,
            Self::Aarch64 => 0x1_ffff_ffff,
            Self::I386 => 0x1ff,
        }
    }

    /// The ABI word of a sample's user registers.
    pub fn register_abi(self) -> u64 {
        if self == Self::I386 { 1 } else { 2 }
    }

    /// One of the target's binary tools, such as `gcc` or `objcopy`.
    pub fn tool(self, name: &str) -> String {
        format!("{}-linux-gnu-{name}", self.machine())
    }

    fn emulator(self) -> Option<String> {
        let name = if self == Self::I386 { "i386" } else { self.machine() };
        (self.machine() != env::consts::ARCH).then(|| format!("qemu-{name}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linker {
    Gnu,
    Lld,
    Mold,
}

#[derive(Clone, Copy, Debug)]
pub struct Build<'a> {
    pub target: Target,
    pub linker: Linker,
    /// More flags for compiling and linking the executable.
    pub flags: &'a [&'a str],
    /// Whether the functions of the `step` dumps have `.debug_frame` and no `.eh_frame`.
    pub debug_frame_only: bool,
}

/// The state of a thread at one instruction.
#[derive(Clone, Debug)]
pub struct Dump {
    /// `plain`, `library`, `signal`, `thread`, `noreturn`, or `step` for each instruction of a run of calls.
    pub place: String,
    /// Little-endian words, as a sample has them.
    pub registers: Vec<u8>,
    /// From the stack pointer to the end of the stack.
    pub stack: Vec<u8>,
    /// The instruction pointer, then each return address.
    pub backtrace: Vec<u64>,
}

/// A line of `/proc/self/maps`.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    /// A file, a name such as `[vdso]`, or nothing.
    pub path: String,
}

/// One run of the program. Its files last as long as this does.
#[derive(Debug)]
pub struct StackDumps {
    pub executable: PathBuf,
    pub dumps: Vec<Dump>,
    pub mappings: Vec<Mapping>,
    /// Empty if the process had none.
    pub vdso: Vec<u8>,
    _directory: TempDir,
}

impl Build<'_> {
    /// `None`, with a note, if a tool is missing. Under CI that panics instead.
    pub fn run(&self) -> Option<StackDumps> {
        let target = self.target;
        let compiler = find_program(&target.tool("gcc"))?;
        let linker = find_program(&match self.linker {
            Linker::Gnu => target.tool("ld"),
            Linker::Lld => "ld.lld".into(),
            Linker::Mold => "mold".into(),
        })?;
        let directory = tempfile::tempdir().unwrap();
        let path = fs::canonicalize(directory.path()).unwrap();
        let executable = path.join("program");
        let mut program = Command::new(&executable);
        if let Some(emulator) = target.emulator() {
            program = Command::new(find_program(&emulator)?);
            let root = format!("/usr/{}-linux-gnu", target.machine());
            program.args(["-L", &root, "-E", &format!("LD_LIBRARY_PATH={root}/lib")]).arg(&executable);
        }

        // A cross compiler finds other linkers only as `ld` in a directory given by -B.
        std::os::unix::fs::symlink(linker, path.join("ld")).unwrap();
        let compile = |source: &str, flags: &[&[&str]]| {
            let mut command = Command::new(&compiler);
            command.current_dir(&path).args(["-O2", "-B."]).arg(Path::new(SOURCES).join(source));
            output_of(command.args(flags.concat()));
        };
        let tables: &[&str] =
            if self.debug_frame_only { &["-g", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"] } else { &[] };
        compile("library.c", &[&["-shared", "-fPIC", "-Wl,-z,now", "-o", "libdump.so"]]);
        compile("stepped.c", &[&["-c"], tables, self.flags]);
        let link = ["stepped.o", "-L.", "-ldump", "-pthread", "-Wl,-z,lazy,-rpath,$ORIGIN", "-o", "program"];
        compile("main.c", &[&link, self.flags]);

        let output = output_of(program.env_clear());
        let mut rest = output.as_slice();
        let mut block = || {
            let size = u64::from_le_bytes(rest.split_off(..8).unwrap().try_into().unwrap());
            rest.split_off(..size as usize).unwrap().to_vec()
        };
        let mut dumps = Vec::new();
        loop {
            let place = String::from_utf8(block()).unwrap();
            if place == "mappings" {
                let mappings = String::from_utf8(block()).unwrap().lines().map(mapping).collect();
                return Some(StackDumps { executable, dumps, mappings, vdso: block(), _directory: directory });
            }
            let registers = block();
            let stack = block();
            let backtrace = block().as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
            dumps.push(Dump { place, registers, stack, backtrace });
        }
    }
}

fn mapping(line: &str) -> Mapping {
    let columns: Vec<_> = line.splitn(6, ' ').collect();
    let hex = |text| u64::from_str_radix(text, 16).unwrap();
    let (start, end) = columns[0].split_once('-').unwrap();
    let path = columns.get(5).map_or("", |path| path.trim()).into();
    Mapping { start: hex(start), end: hex(end), offset: hex(columns[2]), path }
}

fn output_of(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
    output.stdout
}
