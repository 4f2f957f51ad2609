//! The frames of a call chain that are not return addresses, although nothing in the chain says so. They are known by
//! the names of the code around them.

use fastreport_symbols::{Symbol, SymbolTable};
use fastreport_units::{RuntimeAddr, Span};

/// The kernel's entry code for interrupts and exceptions. The frame after one in there is where other code was stopped.
#[derive(Debug)]
pub(crate) struct InterruptEntries {
    /// Sorted.
    spans: Vec<Span<RuntimeAddr>>,
    /// Covers them all. They lie close together, so it rules out most addresses.
    hull: Span<RuntimeAddr>,
}

/// How the names of x86's entries begin, since Linux 5.8.
const X86_PREFIXES: [&str; 5] =
    ["asm_sysvec_", "asm_exc_", "xen_asm_exc_", "xen_asm_sysvec_", "asm_fred_entrypoint_kernel"];

const ENTRIES: [&str; 22] = [
    // x86
    "asm_common_interrupt",
    "asm_spurious_interrupt",
    "irq_entries_start",
    "repeat_nmi",
    "end_repeat_nmi",
    "error_return",
    "paranoid_exit",
    "restore_regs_and_return_to_kernel",
    "native_irq_return_iret",
    // AArch64
    "el1h_64_irq",
    "el1h_64_fiq",
    "el1h_64_sync",
    "el1h_64_error",
    "el1t_64_irq",
    "el1t_64_fiq",
    "el1t_64_sync",
    "el1t_64_error",
    "ret_to_kernel",
    // AArch64, before Linux 5.14
    "el1_irq",
    "el1_sync",
    "el1_error",
    "el1_da",
];

/// x86's entries before Linux 5.8. Later kernels give some of these names to the functions that the entries call.
const OLD_X86_ENTRIES: [&str; 17] = [
    "common_interrupt",
    "ret_from_intr",
    "retint_kernel",
    "apic_timer_interrupt",
    "reschedule_interrupt",
    "call_function_interrupt",
    "call_function_single_interrupt",
    "irq_work_interrupt",
    "x86_platform_ipi",
    "thermal_interrupt",
    "hyperv_callback_vector",
    "hv_stimer0_callback_vector",
    "xen_hypervisor_callback",
    "page_fault",
    "async_page_fault",
    "general_protection",
    "nmi",
];

/// Code whose first instruction is put on a stack in place of a return address.
const TRAMPOLINES: [&str; 11] = [
    // For signal handlers
    "__restore_rt",
    "__restore",
    "__kernel_rt_sigreturn",
    "__kernel_sigreturn",
    "runtime.sigreturn.abi0",
    "runtime.sigreturn__sigaction.abi0",
    // For `makecontext`
    "__start_context",
    "__startcontext",
    // For the kernel's tracing of returns
    "return_to_handler",
    "kretprobe_trampoline",
    "arch_rethook_trampoline",
];

pub(crate) fn is_trampoline(symbol: &[u8]) -> bool {
    is_among(symbol, &TRAMPOLINES)
}

fn is_among(symbol: &[u8], names: &[&str]) -> bool {
    names.iter().any(|name| name.as_bytes() == symbol)
}

impl InterruptEntries {
    /// Only the first call for a table has to look at all of its names.
    pub fn of(kernel: &SymbolTable) -> Self {
        let mut spans = Vec::new();
        let mut old_spans = Vec::new();
        let mut is_old = true;
        for Symbol { name, start, end } in kernel.landmarks(&[&X86_PREFIXES[..], &ENTRIES, &OLD_X86_ENTRIES].concat()) {
            let span = Span { start: RuntimeAddr(start.0), end: RuntimeAddr(end.0) };
            if is_among(&name, &OLD_X86_ENTRIES) {
                old_spans.push(span);
            } else if is_among(&name, &ENTRIES) || X86_PREFIXES.iter().any(|start| name.starts_with(start.as_bytes())) {
                spans.push(span);
                is_old &= !name.starts_with(b"asm_");
            }
        }
        if is_old {
            spans.append(&mut old_spans);
        }
        spans.sort_unstable_by_key(|span| span.start);
        let hull = spans.iter().copied().reduce(Span::hull).unwrap_or(Span::EMPTY);
        Self { spans, hull }
    }

    #[inline(always)]
    pub fn contains(&self, address: RuntimeAddr) -> bool {
        self.hull.contains(address) && {
            let begun = self.spans.partition_point(|span| span.start <= address);
            self.spans[..begun].last().is_some_and(|span| span.contains(address))
        }
    }
}
