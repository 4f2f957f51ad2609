//! Lines and inlined calls, beside llvm-symbolizer's.

use std::collections::HashSet;
use std::fs;

use fastreport_symbols::SourceFrame;
use fastreport_units::ObjectAddr;
use object::{Object, ObjectSection};

use crate::support::*;

const CPP: &str = "-O2 -ffunction-sections -Wl,--gc-sections -Wl,--build-id inlines.cpp";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("inlines.cpp", include_str!("../programs/inlines.cpp"));
    folder.write("inlines.rs", include_str!("../programs/inlines.rs"));
    folder
}

/// The frames at some thousands of addresses, which two threads ask for at once.
fn frames_of(folder: &Folder, program: &str) -> Vec<(u64, Vec<SourceFrame>)> {
    let bytes = fs::read(folder.path(program)).unwrap();
    let parsed = object::File::parse(&bytes[..]).unwrap();
    let text = parsed.section_by_name(".text").unwrap();
    let addresses = (text.address()..text.address() + text.size()).step_by((text.size() as usize / 3000) | 1);
    let object = load(folder.options(), file(folder.path(program), None));
    assert!(object.has_debug_info());
    let all = || -> Vec<_> {
        addresses
            .clone()
            .map(|address| (address, object.source_frames(ObjectAddr(offset_of_address(&parsed, address)))))
            .collect()
    };
    std::thread::scope(|scope| {
        let (other, own) = (scope.spawn(all), all());
        assert!(other.join().unwrap() == own);
        own
    })
}

/// Builds `app` and compares. llvm-symbolizer names the outermost frame from the symbol table, so
/// only its place is compared.
fn compare(build: &str) {
    let folder = folder();
    folder.run(build);
    let ours = frames_of(&folder, "app");
    folder.write("addresses", ours.iter().map(|(address, _)| format!("{address:#x}\n")).collect::<String>());
    let output = folder.run("llvm-symbolizer --no-demangle --obj=app < addresses");
    let answers: Vec<&str> = output.trim_end().split("\n\n").collect();
    assert_eq!(answers.len(), ours.len());

    let text = |bytes: &Option<Vec<u8>>| String::from_utf8(bytes.clone().unwrap_or(b"??".to_vec())).unwrap();
    let (mut inlined, mut wrong) = (0, Vec::new());
    for ((address, frames), answer) in ours.iter().zip(answers) {
        let lines: Vec<&str> = answer.lines().collect();
        let mut theirs: Vec<_> =
            lines.chunks(2).map(|pair| (pair[0].to_owned(), pair[1].rsplit_once(':').unwrap().0.to_owned())).collect();
        let mut ours: Vec<_> = frames
            .iter()
            .map(|frame| (text(&frame.function), format!("{}:{}", text(&frame.file), frame.line)))
            .collect();
        for frames in [&mut theirs, &mut ours] {
            frames.last_mut().into_iter().for_each(|outermost| outermost.0.clear());
            // Without a line, llvm-symbolizer may still take a file name from the symbol table.
            if frames.len() == 1 && frames[0].1.ends_with(":0") {
                frames.clear();
            }
        }
        inlined += usize::from(theirs.len() > 1);
        if ours != theirs {
            wrong.push((address, ours, theirs));
        }
    }
    assert!(inlined * 3 > ours.len(), "{build}: only {inlined} addresses are inlined");
    assert!(wrong.is_empty(), "{build}: {} of {} differ, first {:#x?}", wrong.len(), ours.len(), wrong[0]);
}

#[test]
fn gcc_programs_agree_with_llvm_symbolizer() {
    if have(&["g++", "llvm-symbolizer"]) {
        for flags in ["-gdwarf-4", "-gdwarf-5 -no-pie"] {
            compare(&format!("g++ {flags} {CPP} -Wl,--no-gc-sections -o app"));
        }
    }
}

#[test]
fn clang_programs_agree_with_llvm_symbolizer() {
    if have(&["clang++", "ld.lld", "llvm-symbolizer"]) {
        for flags in ["-gdwarf-4", "-gdwarf-5", "-gdwarf-5 -flto"] {
            compare(&format!("clang++ -fuse-ld=lld {flags} {CPP} -o app"));
        }
    }
}

#[test]
fn a_rust_program_agrees_with_llvm_symbolizer() {
    if have(&["rustc", "llvm-symbolizer"]) {
        compare("rustc --edition 2021 -O -g inlines.rs -o app");
    }
}

/// Each script stores the DWARF of the same code another way, in `other`.
fn check_same_frames(build: &str, scripts: &[&str]) {
    let folder = folder();
    folder.run(build);
    let expected = frames_of(&folder, "app");
    let names = |frames: &[SourceFrame]| frames.iter().map(|frame| frame.function.clone()).collect::<Vec<_>>();
    assert!(
        expected.iter().any(|(_, frames)| frames.len() > 3 && names(frames).last() == Some(&Some(b"main".to_vec())))
    );
    for script in scripts {
        folder.run(script);
        let found = frames_of(&folder, "other");
        assert_eq!(found.len(), expected.len());
        assert_eq!(found.iter().zip(&expected).find(|(found, expected)| found.1 != expected.1), None, "{script}");
    }
}

#[test]
fn compressed_sections_and_dwz_files_give_the_same_frames() {
    if have(&["g++", "objcopy", "dwz"]) {
        let scripts = [
            "objcopy --compress-debug-sections=zlib app other",
            "objcopy --compress-debug-sections=zlib-gnu app other",
            "objcopy --compress-debug-sections=zstd app other",
            "cp app other; cp app twin; mkdir shared; dwz -m shared/common -r other twin",
            "cp app other; cp app twin; dwz --dwarf-5 -m \"$PWD/standard\" other twin",
        ];
        check_same_frames(&format!("g++ -g {CPP} -o app"), &scripts);
    }
}

#[test]
fn split_dwarf_gives_the_same_frames() {
    if !have(&["g++", "clang++", "llvm-dwp"]) {
        return;
    }
    for compiler in ["g++ -gdwarf-4", "clang++ -gdwarf-5"] {
        let split = format!("{compiler} -gsplit-dwarf {CPP} -o other");
        check_same_frames(&format!("{compiler} {CPP} -o app"), &[&split, "llvm-dwp *.dwo -o other.dwp; rm *.dwo"]);
    }
}

#[test]
fn a_discarded_function_names_nothing() {
    if !have(&["cc"]) {
        return;
    }
    let folder = Folder::new();
    folder.write("app.c", "void dropped(void) { __asm__(\".skip 100000\"); }\nint main(void) { return 0; }\n");
    folder.run("cc -g -fpie -pie -ffunction-sections -Wl,--gc-sections app.c -o app");
    let object = load(folder.options(), file(folder.path("app"), None));
    let frames = |function| object.source_frames(ObjectAddr(offset_of(&folder.path("app"), function)));
    assert_eq!(frames("_start"), []);
    assert_eq!(
        frames("main").iter().map(|frame| (frame.function.as_deref(), frame.line)).collect::<Vec<_>>(),
        [(Some(&b"main"[..]), 2)]
    );
}

#[test]
fn a_unit_that_has_only_lines_is_placed_by_them() {
    if !have(&["cc"]) {
        return;
    }
    // The form that `perf inject --jit` writes: no ranges, and a file that the line program defines.
    let source = r#"
        .text
        .globl f
        .type f, %function
        f: .skip 16
        .section .debug_abbrev
        .byte 1, 0x11, 1, 0x10, 6, 0, 0, 0
        .section .debug_info
        .4byte 12; .2byte 2; .4byte 0; .byte 8, 1; .4byte 0
        .section .debug_line
        .4byte 3f - 1f
        1: .2byte 2; .4byte 16; .byte 1, 1, -5, 14, 10, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0
        .byte 0, 9, 2; .8byte f
        .byte 0, 9, 3; .asciz "a.js"; .byte 0, 0, 0
        .byte 3, 6, 1, 2, 16, 0, 1, 1
        3:
    "#;
    let folder = Folder::new();
    folder.write("jitted.s", source);
    folder.run("cc -shared -nostdlib jitted.s -o jitted.so");
    let path = folder.path("jitted.so");
    let frames = load(folder.options(), file(&path, None)).source_frames(ObjectAddr(offset_of(&path, "f") + 8));
    assert_eq!(frames, [SourceFrame { function: None, file: Some(b"a.js".to_vec()), line: 7 }]);
}

#[test]
fn damaged_dwarf_loses_frames_but_never_symbols() {
    if !have(&["g++"]) {
        return;
    }
    let folder = folder();
    folder.run(&format!("g++ -g {CPP} -o app"));
    let whole = fs::read(folder.path("app")).unwrap();
    let parsed = object::File::parse(&whole[..]).unwrap();
    let main = offset_of(&folder.path("app"), "main");
    let mut seed = 1u64;
    let mut random = |below: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) % below
    };
    let mut outcomes = HashSet::new();
    for section in parsed.sections().filter(|section| section.name().unwrap().starts_with(".debug_")) {
        let (start, size) = section.file_range().unwrap();
        for round in 0..12 {
            let mut bytes = whole.clone();
            for _ in 0..=round {
                bytes[(start + random(size)) as usize] = [0xff, random(256) as u8][round % 2];
            }
            let object = load(folder.options(), file(folder.write("damaged", bytes), None));
            outcomes.insert(
                (main..main + 3000)
                    .step_by(23)
                    .map(|offset| object.source_frames(ObjectAddr(offset)))
                    .collect::<Vec<_>>(),
            );
            assert_eq!(name(&object, main), "main");
        }
    }
    assert!(outcomes.len() > 10, "the damage missed what is read");
}
