//! The rarer fields of a sample's line.

use fastreport_analysis::table::Aspect;
use fastreport_format::{Branch, CpuMode, Registers};
use fastreport_passes::model::Sample;
use fastreport_passes::resolve::Locator;

use super::fields::{Field, Fields};
use super::line::{object, symbol};
use crate::header::civil;
use crate::memory::{data_source, page_size};
use crate::text::Append;

pub(super) fn mode_letter(out: &mut Vec<u8>, mode: CpuMode) {
    out.bytes(["", "K", "U", "H", "G", "g"][mode as usize]);
}

/// In UTC.
pub(super) fn time_of_day(out: &mut Vec<u8>, time: u64, nanoseconds: bool) {
    let seconds = time / 1_000_000_000;
    let (year, month, day) = civil(seconds / 86_400);
    let hour = seconds / 3600 % 24;
    let minute = seconds / 60 % 60;
    out.format(format_args!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:"));
    out.bytes(if seconds % 60 < 10 { "0" } else { "" }).seconds(time % 60_000_000_000, 0, nanoseconds).bytes(" ");
}

/// The fields between the data address and the ip.
pub(super) fn memory(out: &mut Vec<u8>, fields: Fields, sample: &Sample<'_>, locator: &Locator<'_>) {
    let extras = sample.extras;
    if fields.has(Field::DataSource) {
        use Aspect::*;
        out.hex(extras.data_source, 16, b' ').bytes(" ");
        for (label, aspect) in
            [("OP", Operation), ("LVL", Level), ("SNP", Snoop), ("TLB", Tlb), ("LCK", Locked), ("BLK", Blocked)]
        {
            data_source(out.bytes("|").bytes(label).bytes(" "), aspect, extras.data_source);
        }
    }
    let weights = [
        (Field::Weight, extras.weight.total),
        (Field::InstructionLatency, extras.weight.instruction_latency.into()),
        (Field::RetireLatency, extras.weight.stage_cycles.into()),
    ];
    weights.into_iter().filter(|&(field, _)| fields.has(field)).for_each(|(_, value)| _ = out.digits(value, 16, b' '));
    if fields.has(Field::Cgroup) {
        out.bytes(" ").bytes(
            locator.machine.cgroup(extras.cgroup).map_or(&b"unknown"[..], |path| locator.catalog().text(path).safe()),
        );
    }
}

/// The fields after the ip.
pub(super) fn registers_and_branches(
    out: &mut Vec<u8>,
    fields: Fields,
    sample: &Sample<'_>,
    locator: &mut Locator<'_>,
) {
    let extras = sample.extras;
    let attr = &sample.event.attr;
    let arch = locator.machine.arch.as_str();
    if fields.has(Field::InterruptRegisters) {
        registers(out, extras.interrupt_registers, attr.sample_regs_intr, arch);
    }
    if fields.has(Field::UserRegisters) {
        registers(out, extras.user_registers, attr.sample_regs_user, arch);
    }
    let form = [Field::Branches, Field::BranchSymbols, Field::BranchOffsets].into_iter().find(|&form| fields.has(form));
    for (form, branch) in form.into_iter().flat_map(|form| extras.branches.iter().map(move |branch| (form, branch))) {
        out.bytes(if form == Field::BranchSymbols { "" } else { " " });
        for address in [branch.from, branch.to] {
            let location = locator.locate_in_either_mode(sample, address);
            match form {
                Field::BranchSymbols => symbol(out, locator.catalog(), fields.with(Field::SymbolOffset), &location),
                _ => {
                    _ = out.bytes("0x").hex(
                        if form == Field::Branches { address.0 } else { location.offset.0 },
                        0,
                        b' ',
                    )
                }
            }
            object(out, locator.catalog(), fields, &location);
            out.bytes("/");
        }
        outcome(out, &branch);
    }
    if fields.has(Field::PhysicalAddress) {
        out.hex(extras.physical_address, 16, b' ');
    }
    let sizes = [(Field::DataPageSize, extras.data_page_size), (Field::CodePageSize, extras.code_page_size)];
    sizes.into_iter().filter(|&(field, _)| fields.has(field)).for_each(|(_, size)| page_size(out.bytes(" "), size));
}

fn outcome(out: &mut Vec<u8>, branch: &Branch) {
    const KINDS: &str = ",COND,UNCOND,IND,CALL,IND_CALL,RET,SYSCALL,SYSRET,COND_CALL,COND_RET,ERET,IRQ,SERROR,NO_TX,\
        FAULT_ALGN,FAULT_DATA,FAULT_INST,ARCH_1,ARCH_2,ARCH_3,ARCH_4,ARCH_5";
    const SPECULATION: [&str; 4] = ["-", "SPEC_WRONG_PATH", "NON_SPEC_CORRECT_PATH", "SPEC_CORRECT_PATH"];
    let flag = |set, letter| if set { letter } else { "-/" };
    out.bytes(match (branch.mispredicted, branch.predicted) {
        (true, _) => "M",
        (_, true) => "P",
        _ => "-",
    });
    out.bytes(if branch.not_taken { "N/" } else { "/" });
    out.bytes(flag(branch.in_transaction, "X/")).bytes(flag(branch.aborted, "A/")).decimal(branch.cycles.into());
    let kind = usize::from(if branch.kind == 15 { 15 + branch.new_kind } else { branch.kind });
    out.bytes("/").bytes(KINDS.split(',').nth(kind).unwrap_or_default());
    out.bytes("/").bytes(SPECULATION[usize::from(branch.speculation)]).bytes(" ");
}

fn registers(out: &mut Vec<u8>, registers: Registers<'_>, mask: u64, arch: &str) {
    const X86: &str = "AX BX CX DX SI DI BP SP IP FLAGS CS SS DS ES FS GS R8 R9 R10 R11 R12 R13 R14 R15";
    if registers.abi == 0 {
        return;
    }
    out.bytes(" ABI:").decimal(registers.abi).bytes(" ");
    for (number, value) in (0..64).filter(|bit| mask >> bit & 1 == 1).zip(registers.values.iter()) {
        let name = match (arch, number) {
            ("x86_64" | "i386" | "i586" | "i686", _) => X86.split(' ').nth(number).map(str::to_owned),
            ("aarch64" | "arm64", 0..30) => Some(format!("x{number}")),
            ("aarch64" | "arm64", _) => ["lr", "sp", "pc"].get(number - 30).map(|&name| name.to_owned()),
            _ => None,
        };
        out.format(format_args!("{:>5}:{value:#x} ", name.unwrap_or_else(|| format!("r{number}"))));
    }
}
