//! Call frame information and a stack copy. The input is an ELF file, whose last bytes serve as the stack too.

#![no_main]

use std::sync::Arc;

use fastreport_units::{FileOffset, RuntimeAddr};
use fastreport_unwind::{Arch, Code, UnwindTable, Unwinder, UserState};

const STACK: u64 = 0x7f00_0000;
const MAX_FRAMES: usize = 32;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let table = UnwindTable::new(Some(Arc::new(bytes.to_vec())), None);
    let (stack, size) = (&bytes[bytes.len().saturating_sub(512)..], bytes.len().max(1) as u64);
    std::hint::black_box(UnwindTable::of_jit_function(Arch::X86_64, 11, Arc::new(bytes.to_vec())));
    let mut unwinder = Unwinder::default();
    for leaf in (0..size).step_by(size as usize / 48 + 1) {
        std::hint::black_box(table.keeps_frame_pointer(FileOffset(leaf)));
        std::hint::black_box(unwinder.leaf_caller_is_in_link_register(&table, FileOffset(leaf)));
        for (arch, counter) in [(Arch::X86_64, 8), (Arch::I386, 8), (Arch::Aarch64, 32)] {
            let mut registers = [STACK.to_le_bytes(); 33];
            registers[counter] = leaf.to_le_bytes();
            let state = UserState { arch, mask: (1 << 33) - 1, registers: registers.as_flattened(), stack };
            let locate = |address: RuntimeAddr| match address.0 >> 61 {
                7 => Code::Unmapped,
                6 => Code::NoTable,
                _ => Code::Object { table: &table, offset: FileOffset(address.0 % size) },
            };
            let mut frames = 0;
            unwinder.unwind(&state, MAX_FRAMES, locate, |_| frames += 1);
            assert!(frames <= MAX_FRAMES);
        }
    }
});
