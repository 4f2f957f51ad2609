//! Which symbol of an ELF file names an address.

use std::fs;

use fastreport_symbols::{Options, Reason, SymbolTable, parse};
use fastreport_units::ObjectAddr;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::elf_file::*;
use crate::support::*;

fn table(symbols: &[(&'static str, u64, u64, u8)]) -> SymbolTable {
    parse::elf(&ElfFile { symbols: symbols.to_vec(), ..ElfFile::with("", None) }.bytes()).unwrap()
}

fn names<const N: usize>(table: &SymbolTable, offsets: [u64; N]) -> [String; N] {
    offsets.map(|offset| name_in(table, TEXT + offset))
}

#[test]
fn every_class_and_byte_order_is_read() {
    for (is_64, big_endian) in [(false, false), (false, true), (true, false), (true, true)] {
        let folder = Folder::new();
        let symbols = vec![("first", 0, 16, FUNCTION), ("second", 32, 16, LOCAL_FUNCTION)];
        let path =
            folder.write("lib", ElfFile { is_64, big_endian, symbols, ..ElfFile::with("", Some(id(1))) }.bytes());
        let object = load(folder.options(), file(path, Some(id(1))));
        assert_eq!(names(object.symbols().unwrap(), [0, 15, 16, 32, 48]), ["first", "first", "-", "second", "-"]);
        assert_eq!(object.code(ObjectAddr(TEXT + 7)).unwrap()[..2], [7, 8]);
    }
}

#[test]
fn aliases_are_chosen_by_perfs_rules() {
    let winner = |a: (&'static str, u64, u8), b: (&'static str, u64, u8)| {
        name_in(&table(&[(a.0, 0, a.1, a.2), (b.0, 0, b.1, b.2)]), TEXT)
    };
    assert_eq!(winner(("empty", 0, FUNCTION), ("a", 8, LOCAL_FUNCTION)), "a");
    assert_eq!(winner(("label", 8, LABEL), ("a", 8, LOCAL_FUNCTION)), "a");
    assert_eq!(winner(("weak", 8, WEAK_FUNCTION), ("a", 8, LOCAL_FUNCTION)), "a");
    assert_eq!(winner(("local", 8, LOCAL_FUNCTION), ("a", 8, FUNCTION)), "a");
    assert_eq!(winner(("__libc_a", 8, FUNCTION), ("a", 8, FUNCTION)), "a");
    assert_eq!(winner(("a", 8, FUNCTION), ("longer", 8, FUNCTION)), "longer");
    assert_eq!(winner(("SyS_a", 8, FUNCTION), ("sys_a", 8, FUNCTION)), "sys_a");
    assert_eq!(winner(("a", 8, FUNCTION), ("b", 8, FUNCTION)), "a");
    // Only the last empty symbol at an address is extended, and then it counts as sized.
    assert_eq!(winner(("longer", 0, FUNCTION), ("b", 0, FUNCTION)), "b");
}

#[test]
fn aliases_can_be_chosen_by_their_demangled_names() {
    let folder = Folder::new();
    let symbols = vec![("_Z5plainv", 0, 8, FUNCTION), ("_Z1fy", 0, 8, FUNCTION)];
    let path = folder.write("lib", ElfFile { symbols, ..ElfFile::with("", None) }.bytes());
    assert_eq!(name(&load(folder.options(), file(&path, None)), TEXT), "_Z5plainv");
    let options = Options { demangled_aliases: true, ..folder.options() };
    assert_eq!(name(&load(options, file(&path, None)), TEXT), "_Z1fy");
}

#[test]
fn an_empty_symbol_reaches_the_next_one_or_the_end_of_its_section() {
    let table = table(&[("start", 0, 0, LABEL), ("sized", 64, 8, FUNCTION), ("last", 128, 0, FUNCTION)]);
    assert_eq!(names(&table, [63, 64, 72, TEXT_SIZE - 1, TEXT_SIZE]), ["start", "sized", "-", "last", "-"]);
}

#[test]
fn the_innermost_symbol_wins() {
    let table = table(&[("inner", 16, 16, FUNCTION), ("outer", 0, 64, FUNCTION), ("tls", 40, 8, THREAD_LOCAL)]);
    assert_eq!(names(&table, [15, 16, 31, 32, 40, 64]), ["outer", "inner", "inner", "outer", "outer", "-"]);
}

#[test]
fn arm_mapping_symbols_and_the_thumb_bit_are_dropped() {
    let symbols = vec![("thumb", 1, 32, FUNCTION), ("$d", 16, 0, LABEL), ("$t.1", 24, 0, LABEL)];
    let file = ElfFile { is_64: false, machine: 40, symbols, ..ElfFile::with("", None) };
    assert_eq!(names(&parse::elf(&file.bytes()).unwrap(), [0, 16, 24, 32]), ["thumb", "thumb", "thumb", "-"]);
}

/// `main` calls `puts` and then `atoi`. The stubs that those calls lead to must have their names.
fn check_stubs(compiler: &str, objdump: &str, flags: &str) {
    let folder = Folder::new();
    folder.write("app.c", PROGRAM);
    let listing = folder.run(&format!("{compiler} {flags} app.c -o app; {objdump} --disassemble=main app"));
    let bytes = fs::read(folder.path("app")).unwrap();
    let parsed = object::File::parse(&bytes[..]).unwrap();
    let object = load(folder.options(), file(folder.path("app"), None));
    let targets = listing.lines().filter_map(|line| line.split_once("\tcall").or(line.split_once("\tbl\t")));
    let addresses =
        targets.map(|(_, target)| u64::from_str_radix(target.split_whitespace().next().unwrap(), 16).unwrap());
    let called: Vec<String> = addresses.map(|address| name(&object, offset_of_address(&parsed, address) + 4)).collect();
    assert_eq!(called, ["puts@plt", "exported", "atoi@plt"], "{compiler} {flags}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn x86_stubs_are_named_for_every_linker() {
    if have(&["cc", "objdump", "ld.lld", "ld.mold"]) {
        for flags in ["", "-no-pie", "-Wl,-z,now", "-fcf-protection -Wl,-z,ibtplt", "-fuse-ld=lld", "-fuse-ld=mold"] {
            check_stubs("cc", "objdump", flags);
        }
    }
}

#[test]
fn aarch64_stubs_are_named_with_and_without_branch_protection() {
    let (compiler, objdump) = ("aarch64-linux-gnu-gcc", "aarch64-linux-gnu-objdump");
    if have(&[compiler, objdump]) {
        check_stubs(compiler, objdump, "");
        check_stubs(compiler, objdump, "-no-pie -mbranch-protection=standard -Wl,-z,force-bti");
    }
}

#[test]
fn stripped_code_can_be_grouped_by_its_unwind_ranges() {
    if !have(&["cc", "objcopy"]) {
        return;
    }
    let folder = Folder::new();
    split_program(&folder, "");
    fs::remove_file(folder.path("app.debug")).unwrap();
    let [hidden, exported] = ["hidden", "exported"].map(|function| offset_of(&folder.path("full"), function));
    let plain = load(folder.options(), file(folder.path("app"), None));
    assert_eq!([name(&plain, hidden + 4), name(&plain, exported)], ["-", "exported"]);
    assert_eq!(plain.incomplete().unwrap().reason, Reason::Stripped);
    let grouped = load(Options { group_stripped: true, ..folder.options() }, file(folder.path("app"), None));
    assert_eq!(name(&grouped, hidden + 4), format!("function@{hidden:#x}"));
    assert_eq!(name(&grouped, exported), "exported");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_gives_a_consistent_table_or_none(
        edits in prop::collection::vec((prop_oneof![0..120usize, 0x2000..0x2200usize], prop_oneof![Just(0xff), any::<u8>()]), 1..12),
    ) {
        let symbols = vec![("a", 0, 0, FUNCTION), ("b", 16, 64, FUNCTION), ("c", 32, 0, LABEL)];
        let mut bytes = ElfFile { symbols, ..ElfFile::with("", Some(id(1))) }.bytes();
        for (at, byte) in edits {
            let at = at % bytes.len();
            bytes[at] = byte;
        }
        let table = parse::elf(&bytes).unwrap_or_default();
        for start in (0..table.len() as u32).map(|index| table.get(index).start) {
            let holder = table.find(start).map(|index| table.get(index));
            prop_assert!(holder.is_none_or(|symbol| (symbol.start..symbol.end).contains(&start)));
        }
    }
}

#[test]
fn code_outside_the_segments_is_placed_by_its_section() {
    // As in the files of `perf inject --jit`, whose one segment starts at 0 but is only as long as the code.
    let mut bytes = ElfFile { address: TEXT, ..ElfFile::with("jitted", None) }.bytes();
    bytes[72..88].fill(0);
    assert_eq!(name_in(&parse::elf(&bytes).unwrap(), TEXT + 1), "jitted");
}
