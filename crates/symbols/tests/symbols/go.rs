//! The names, lines and inlined calls of stripped Go programs, beside those of their symbol tables and DWARF.

use std::path::PathBuf;
use std::{env, fs};

use fastreport_symbols::SourceFrame;
use fastreport_units::ObjectAddr;
use object::{Object as _, ObjectSymbol, SymbolKind};

use crate::support::*;

const PROGRAM: &str = "package main

var sink int

func inner(n int) { sink += n }

func outer(n int) { inner(n * 3) }

//go:noinline
func work(n int) {
	outer(n)
}

func main() { work(sink) }
";

/// The `go` on the `PATH`, and those listed in `FASTREPORT_GO`. Go 1.16, 1.18 and 1.20 each began a layout.
fn compilers() -> Vec<PathBuf> {
    let listed = env::var_os("FASTREPORT_GO").unwrap_or_default();
    let others = env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty());
    [PathBuf::from("go")].into_iter().chain(others).collect()
}

/// Symbol tables mark the calling convention and spell `·` as `.`, and Go's table may leave out type arguments.
fn plain(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name).replace('·', ".");
    name.trim_end_matches(".abi0").split('[').next().unwrap().to_owned()
}

fn shown(frames: &[SourceFrame]) -> Vec<String> {
    let show = |frame: &SourceFrame| {
        let file = String::from_utf8_lossy(frame.file.as_deref().unwrap_or_default());
        let base_name = file.rsplit('/').next().unwrap();
        format!("{} {base_name}:{}", plain(frame.function.as_deref().unwrap_or_default()), frame.line)
    };
    frames.iter().map(show).collect()
}

fn compare(flags: &str, strip: &str, prepare: impl Fn(&mut Vec<u8>)) {
    if !have(&["go", "cc", "ld.lld", "strip", "llvm-strip"]) {
        return;
    }
    for go in compilers() {
        let go = go.display();
        let folder = Folder::new();
        folder.write("app.go", PROGRAM);
        let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/go-cache");
        folder.run(&format!(
            "export GOCACHE={cache} CC=cc CGO_ENABLED=1; {go} build {flags} -o full app.go; {strip} full -o app"
        ));
        let mut bytes = fs::read(folder.path("app")).unwrap();
        prepare(&mut bytes);
        let stripped = load(folder.options(), file(folder.write("app", bytes), None));
        let full = load(folder.options(), file(folder.path("full"), None));

        let bytes = fs::read(folder.path("full")).unwrap();
        let parsed = object::File::parse(&bytes[..]).unwrap();
        let mut inlined = 0;
        let mut in_work = Vec::new();
        let mut wrong = Vec::new();
        let mut count = 0;
        for symbol in parsed.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0) {
            let function = symbol.name().unwrap();
            if !function.starts_with("runtime.") && !function.starts_with("main.") {
                continue;
            }
            let start = offset_of_address(&parsed, symbol.address());
            let step = if function == "main.work" { 1 } else { 97 };
            for offset in (start..start + symbol.size()).step_by(step) {
                assert_eq!(plain(name(&stripped, offset).as_bytes()), plain(function.as_bytes()), "{go}");
                let ours = shown(&stripped.source_frames(ObjectAddr(offset)));
                let theirs = shown(&full.source_frames(ObjectAddr(offset)));
                count += 1;
                inlined += usize::from(ours.len() > 1);
                if function == "main.work" {
                    in_work.push(ours.join(", "));
                }
                if ours != theirs {
                    wrong.push((ours, theirs));
                }
            }
        }
        let deepest = "main.inner app.go:5, main.outer app.go:7, main.work app.go:11";
        assert!(in_work.iter().any(|frames| frames == deepest), "{go}: {in_work:?}");
        // Go's DWARF leaves out a few inlined calls.
        assert!(
            inlined > 200 && wrong.len() * 50 < count,
            "{go}: {inlined} inlined, {} of {count}: {:?}",
            wrong.len(),
            &wrong[..wrong.len().min(5)]
        );
    }
}

#[test]
fn a_stripped_go_program_has_its_names_and_lines() {
    compare("", "strip", |_| {});
}

#[test]
fn a_position_independent_go_program_has_them() {
    compare("-buildmode=pie", "llvm-strip", |_| {});
}

/// The table then has no section, and its pointers are only in relocations.
#[test]
fn a_go_program_that_lld_linked_has_them() {
    compare("-buildmode=pie -ldflags='-linkmode=external -extldflags=-fuse-ld=lld'", "llvm-strip", |_| {});
}

#[test]
fn a_go_program_without_section_headers_has_them() {
    compare("", "llvm-strip", |bytes| {
        // The table's offset, and its count and the number of its names.
        bytes[0x28..0x30].fill(0);
        bytes[0x3c..0x40].fill(0);
    });
}
