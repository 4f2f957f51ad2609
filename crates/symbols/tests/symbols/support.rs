use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use fastreport_symbols::{BuildId, FileRequest, Object, Options, Origin, Reason, Request, Store, SymbolTable};
use fastreport_units::ObjectAddr;
use object::{Object as _, ObjectSegment, ObjectSymbol};

/// A temporary folder, with a build-id cache of its own in `cache`.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    pub fn options(&self) -> Options {
        Options { buildid_dirs: vec![self.path("cache")], ..Options::default() }
    }

    /// Runs a shell script here, and returns what it prints.
    pub fn run(&self, script: &str) -> String {
        let output = Command::new("sh")
            .args(["-ec", script])
            .current_dir(self.0.path())
            .env("DEBUGINFOD_URLS", "")
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

/// Whether all of `programs` are installed. They must be in CI.
pub fn have(programs: &[&str]) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_installed = |program: &str| std::env::split_paths(&path).any(|folder| folder.join(program).is_file());
    let Some(absent) = programs.iter().find(|program| !is_installed(program)) else { return true };
    assert!(std::env::var_os("CI").is_none(), "{absent} is not installed");
    // Unlike `eprintln!`, this is shown for a test that passes.
    let _ = writeln!(std::io::stderr(), "skipped: {absent} is not installed");
    false
}

pub fn id(byte: u8) -> BuildId {
    BuildId::new(&[byte; 20]).unwrap()
}

pub fn id_of(path: &Path) -> BuildId {
    let bytes = fs::read(path).unwrap();
    BuildId::new(object::File::parse(&bytes[..]).unwrap().build_id().unwrap().unwrap()).unwrap()
}

/// `.build-id/xx/rest`
pub fn link_of(id: BuildId) -> String {
    let name = id.to_string();
    format!(".build-id/{}/{}", &name[..2], &name[2..])
}

pub fn file(path: impl AsRef<Path>, build_id: Option<BuildId>) -> Request {
    let path = path.as_ref().as_os_str().as_bytes().to_vec();
    Request::File(FileRequest { path, build_id, ..FileRequest::default() })
}

pub fn load(options: Options, request: Request) -> Arc<Object> {
    load_from(Origin::default(), options, request)
}

pub fn load_from(origin: Origin, options: Options, request: Request) -> Arc<Object> {
    Store::new(options).object(&Arc::new(origin), request)
}

/// The name at `address`, or `-`.
pub fn name_in(table: &SymbolTable, address: u64) -> String {
    table.find(ObjectAddr(address)).map_or("-".into(), |index| String::from_utf8_lossy(&table.get(index).name).into())
}

#[track_caller]
pub fn name(object: &Object, address: u64) -> String {
    name_in(object.symbols().unwrap(), address)
}

#[track_caller]
pub fn reason(object: &Object) -> Reason {
    object.symbols().unwrap_err().reason
}

pub fn offset_of_address(file: &object::File, address: u64) -> u64 {
    let holds = |segment: &object::Segment| (segment.address()..segment.address() + segment.size()).contains(&address);
    let segment = file.segments().find(holds).unwrap();
    address - segment.address() + segment.file_range().0
}

/// The file offset of a function in an unstripped program.
pub fn offset_of(path: &Path, function: &str) -> u64 {
    let bytes = fs::read(path).unwrap();
    let file = object::File::parse(&bytes[..]).unwrap();
    offset_of_address(&file, file.symbol_by_name(function).unwrap().address())
}

/// `hidden` is local, and `exported` is in `.dynsym` too.
pub const PROGRAM: &str = r#"#include <stdio.h>
#include <stdlib.h>
const char table[70001] = {1};
static __attribute__((noinline)) int hidden(int n) { return rand() * n; }
__attribute__((noinline)) int exported(int n) { return hidden(n) + table[n]; }
int main(int count, char **words) { puts(words[0]); return exported(count) + atoi(words[1]); }
"#;

/// Builds [`PROGRAM`] as `full`, and splits it into the stripped `app` and `app.debug`.
pub fn split_program(folder: &Folder, flags: &str) {
    folder.write("app.c", PROGRAM);
    folder.run(&format!(
        "cc -g -rdynamic -Wl,--build-id {flags} app.c -o full
         objcopy --only-keep-debug full app.debug
         objcopy --strip-all full app"
    ));
}
