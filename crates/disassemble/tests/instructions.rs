use std::process::Command;

use fastreport_disassemble::{Arch, Disassembler, Flow, Syntax, decode};
use fastreport_testkit::{Dice, find_program};

const AT: u64 = 0x1_1000;

fn check(arch: Arch, syntax: Syntax, cases: &[(&[u8], &str, Flow)]) {
    let mut disassembler = Disassembler::new(arch, syntax);
    for &(bytes, wanted, flow) in cases {
        let mut text = String::new();
        let instruction = disassembler.write(&[bytes, &[0; 16]].concat(), AT, &mut text).unwrap();
        assert_eq!((text.as_str(), instruction.flow, usize::from(instruction.length)), (wanted, flow, bytes.len()));
        assert!(instruction.target.is_none_or(|target| text.ends_with(&format!(" {target:x}"))), "{text}");
    }
}

#[test]
fn x86_in_both_syntaxes_and_widths() {
    let att: &[(&[u8], _, _)] = &[
        (&[0x83, 0xc0, 0x01], "add    $0x1,%eax", Flow::Next),
        (&[0xe8, 0x10, 0, 0, 0], "call   11015", Flow::Call),
        (&[0xff, 0xe0], "jmp    *%rax", Flow::Jump),
        (&[0xe2, 0xfe], "loop   11000", Flow::ConditionalJump),
        (&[0xc3], "ret", Flow::Return),
        (&[0x0f, 0x05], "syscall", Flow::SystemCall),
        (&[0x48, 0xcf], "iretq", Flow::InterruptReturn),
        (&[0x06], ".byte 0x06", Flow::Unknown),
        // vminmaxps of AVX10.2.
        (
            &[0x62, 0xf3, 0x6d, 0x08, 0x52, 0x48, 0x01, 0x7b],
            ".byte 0x62,0xf3,0x6d,0x08,0x52,0x48,0x01,0x7b",
            Flow::Unknown,
        ),
    ];
    check(Arch::X86_64, Syntax::Att, att);
    check(
        Arch::X86_64,
        Syntax::Intel,
        &[(&[0x8b, 0x44, 0x98, 0x08], "mov    eax,DWORD PTR [rax+rbx*4+0x8]", Flow::Next)],
    );
    check(
        Arch::I386,
        Syntax::Att,
        &[(&[0x06], "push   %es", Flow::Next), (&[0xcd, 0x80], "int    $0x80", Flow::Interrupt)],
    );
    assert_eq!(decode(Arch::X86_64, &[0x48, 0x8d, 0x05, 0x10, 0, 0, 0], AT).unwrap().reference, Some(AT + 0x17));
}

#[test]
fn aarch64() {
    let word = u32::to_le_bytes;
    let cases: &[(&[u8], _, _)] = &[
        (&word(0x9100_0420), "add    x0, x1, #1", Flow::Next),
        (&word(0x97ff_ffff), "bl     10ffc", Flow::Call),
        (&word(0x1400_0002), "b      11008", Flow::Jump),
        (&word(0x54ff_ffc1), "b.ne   10ff8", Flow::ConditionalJump),
        (&word(0xb400_0040), "cbz    x0, 11008", Flow::ConditionalJump),
        (&word(0x370f_ffe2), "tbnz   w2, #1, 10ffc", Flow::ConditionalJump),
        (&word(0xd63f_0020), "blr    x1", Flow::Call),
        (&word(0xd65f_0bff), "retaa", Flow::Return),
        (&word(0xd400_0001), "svc    #0", Flow::SystemCall),
        (&word(0xffff_ffff), ".byte 0xff,0xff,0xff,0xff", Flow::Unknown),
    ];
    check(Arch::Aarch64, Syntax::Att, cases);
    assert_eq!(decode(Arch::Aarch64, &word(0xf0ff_ffe0), AT + 8).unwrap().reference, Some(AT - 0x1000));
}

#[test]
fn riscv() {
    let word = u32::to_le_bytes;
    let cases: &[(&[u8], _, _)] = &[
        (&word(0x0015_0513), "addi   a0, a0, 1", Flow::Next),
        (&word(0xffdf_f0ef), "jal    10ffc", Flow::Call),
        (&word(0xfeb5_0ee3), "beq    a0, a1, 10ffc", Flow::ConditionalJump),
        (&[0xfd, 0xbf], "c.j    10ffe", Flow::Jump),
        (&[0x01, 0xe5], "c.bnez a0, 11008", Flow::ConditionalJump),
        (&[0x82, 0x80], "c.jr   ra", Flow::Return),
        (&word(0x0000_0073), "ecall", Flow::SystemCall),
        // sh1add of Zba.
        (&word(0x20b5_2533), ".byte 0x33,0x25,0xb5,0x20", Flow::Unknown),
    ];
    check(Arch::Riscv64, Syntax::Att, cases);
}

#[test]
fn any_bytes_are_stepped_over() {
    let mut dice = Dice(1);
    let bytes: Vec<u8> = (0..20_001).map(|_| dice.below(256) as u8).collect();
    for arch in [Arch::I386, Arch::X86_64, Arch::Aarch64, Arch::Riscv32, Arch::Riscv64] {
        for syntax in [Syntax::Att, Syntax::Intel] {
            let mut disassembler = Disassembler::new(arch, syntax);
            let mut at = 0;
            let mut text = String::new();
            while let Some(instruction) = disassembler.write(&bytes[at..], at as u64, &mut text) {
                assert!(instruction.length != 0 && !text.is_empty());
                assert_eq!(decode(arch, &bytes[at..], at as u64).unwrap().length, instruction.length);
                at += usize::from(instruction.length);
                text.clear();
            }
            assert_eq!(at, bytes.len());
        }
    }
}

/// Padding, shifts by one, and string and x87 instructions are spelled a little differently.
#[test]
#[cfg(target_arch = "x86_64")]
fn a_real_program_reads_as_in_objdump() {
    let Some(objdump) = find_program("objdump") else { return };
    for (syntax, option) in [(Syntax::Att, "att"), (Syntax::Intel, "intel")] {
        let listing = Command::new(&objdump).args(["-d", "--insn-width=15", "-M", option]).arg(&objdump).output();
        let listing = String::from_utf8(listing.unwrap().stdout).unwrap();
        let mut disassembler = Disassembler::new(Arch::X86_64, syntax);
        let mut compared = 0;
        let mut differing = Vec::new();
        for line in listing.lines().take(30_000) {
            let [address, bytes, wanted] = line.split('\t').collect::<Vec<_>>()[..] else { continue };
            let address = u64::from_str_radix(address.trim().trim_end_matches(':'), 16).unwrap();
            let bytes: Vec<_> = bytes.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect();
            let wanted = wanted.split(['#', '<']).next().unwrap().trim_end();
            let mut text = String::new();
            assert_eq!(usize::from(disassembler.write(&bytes, address, &mut text).unwrap().length), bytes.len());
            compared += 1;
            if text != wanted {
                differing.push(format!("{wanted}  |  {text}"));
            }
        }
        assert!(compared > 10_000 && differing.len() < compared / 20, "{}", differing.join("\n"));
    }
}
