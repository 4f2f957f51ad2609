//! All that is known about unwinding through one object.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use fastreport_units::{AddressKind, ElfAddr, FileOffset, Span};
use gimli::{CfaRule, Register, RegisterRule, UnwindContext};

use crate::arch::{Arch, LINK_REGISTER};
use crate::call_site::{ends_in_call, exits_thread};
use crate::cfi::{Bytes, Fde, Row, Source};
use crate::elf::{JIT_FUNCTION, Layout};
use crate::go::{GoRuntime, StackSwitch};
use crate::rule::{General, Rule, Simple};
use crate::signal::SavedContext;
use crate::{leaf, stubs};

/// How far from its entry point the dynamic loader, whose start-up code has no CFI, makes its calls.
const ENTRY_CODE_SIZE: u64 = 128;

/// An object's call frame information. Lookups take file offsets, so one table serves every process that maps it.
pub struct UnwindTable {
    /// Never 0 and never reused, so that a cached rule cannot pass for another table's.
    pub(crate) id: u64,
    /// The binary, then its debug file; either may be absent.
    sources: Vec<Source>,
    go: OnceLock<Option<GoRuntime>>,
}

impl UnwindTable {
    /// Reads only the ELF headers. A file that cannot be used counts as absent.
    pub fn new(binary: Option<Bytes>, debug_file: Option<Bytes>) -> Self {
        let mut sources: Vec<_> = [binary, debug_file].into_iter().flatten().filter_map(Source::new).collect();
        let arch = sources.first().map(|source| source.layout.arch);
        sources.retain(|source| Some(source.layout.arch) == arch);
        Self::with_sources(sources)
    }

    /// For one function of a jitdump, with offsets from its start. `None` unless `eh_frame` describes it from there.
    pub fn of_jit_function(arch: Arch, code_size: u32, eh_frame: Bytes) -> Option<Self> {
        let layout = Layout::of_jit_function(arch, code_size, (*eh_frame).as_ref().len() as u64);
        let source = Source::with_layout(eh_frame, layout);
        let is_in_place = source.find(JIT_FUNCTION)?.parsed.initial_address() == JIT_FUNCTION.0;
        is_in_place.then(|| Self::with_sources(vec![source]))
    }

    fn with_sources(sources: Vec<Source>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), sources, go: OnceLock::new() }
    }

    /// Whether the function at this file offset sets up a frame pointer anywhere, or `None` if it has no CFI.
    ///
    /// Compilers give many leaf functions none even under `-fno-omit-frame-pointer`, so callers are the better
    /// evidence of how an object was built. The answer is not cached.
    pub fn keeps_frame_pointer(&self, offset: FileOffset) -> Option<bool> {
        let layout = &self.sources.first()?.layout;
        let fde = self.fde(layout.address(offset)?).filter(|fde| !fde.parsed.is_signal_trampoline())?;
        // Go's linker describes its own functions there. Those of C that it links in have `.eh_frame`.
        if layout.is_go && fde.section.is_debug_frame() {
            return Some(true);
        }
        fde.any_row(&mut UnwindContext::new(), |row| has_frame_pointer(layout.arch, row))
    }

    /// The file offsets of the function at `offset`, as far as one entry describes it. The answer is not cached.
    pub fn function_range(&self, offset: FileOffset) -> Option<Span<FileOffset>> {
        let address = self.sources.first()?.layout.address(offset)?;
        let fde = self.fde(address)?.parsed;
        let start = offset.0.checked_sub(address.0.checked_sub(fde.initial_address())?)?;
        Some(Span { start: FileOffset(start), end: FileOffset(start.checked_add(fde.len())?) })
    }

    pub(crate) fn arch(&self) -> Option<Arch> {
        self.sources.first().map(|source| source.layout.arch)
    }

    fn go(&self) -> Option<&GoRuntime> {
        let read = || {
            let is_go = self.sources.first()?.layout.is_go;
            is_go.then(|| GoRuntime::new(self.sources.iter().map(Source::bytes)))
        };
        self.go.get_or_init(read).as_ref()
    }

    fn fde(&self, address: ElfAddr) -> Option<Fde<'_>> {
        self.sources.iter().find_map(|source| source.find(address))
    }

    /// The rule at `offset`, which is a [lookup address](AddressKind::lookup). `general` is filled for
    /// [`Rule::General`], and may be spoilt for [`Rule::Bad`].
    pub(crate) fn rule(
        &self,
        offset: FileOffset,
        kind: AddressKind,
        context: &mut UnwindContext<usize>,
        general: &mut General,
    ) -> Rule {
        let Some(source) = self.sources.first() else { return Rule::Missing };
        let layout = &source.layout;
        let arch = layout.arch;
        let file = if layout.has_code { source.bytes() } else { &[] };
        let Some(address) = layout.address(offset) else { return Rule::Missing };
        let next_instruction = usize::try_from(offset.saturating_add(kind.lookback().into()).0).unwrap_or(usize::MAX);
        let fde = self.fde(address);

        // Where AArch64's trampoline has CFI, that describes the frame record and loses the interrupted address.
        let described = arch != Arch::Aarch64 && fde.as_ref().is_some_and(|fde| fde.parsed.is_signal_trampoline());
        if !described && let Some(saved) = SavedContext::from_code(arch, file, next_instruction) {
            return Rule::Sigreturn(saved);
        }
        let from_cfi = fde.as_ref().map(|fde| from_cfi(arch, fde, address, context, general).unwrap_or(Rule::Bad));
        let code = file.get(next_instruction..).unwrap_or_default();
        if kind == AddressKind::Return && !described && !matches!(from_cfi, Some(Rule::Root)) {
            match self.go().and_then(|go| go.stack_switch(address)) {
                Some(StackSwitch::AndBack) => return Rule::OtherStack,
                Some(StackSwitch::ForGood) => return Rule::Root,
                None => {}
            }
            if exits_thread(arch, code) {
                return Rule::Root;
            }
            if file.get(..next_instruction).is_some_and(|before| !ends_in_call(arch, before)) {
                // Go may resume a function at its first instruction.
                let is_within = fde.is_some_and(|fde| fde.parsed.contains(address.wrapping_add(1).0));
                return if is_within || layout.is_go { Rule::Stopped } else { Rule::Planted };
            }
        }
        if let Some(rule) = from_cfi {
            return rule;
        }
        if kind == AddressKind::Exact {
            if let Some((plt, position)) = layout.plts.iter().find_map(|plt| Some((plt, plt.position(address)?))) {
                return Rule::Simple(stubs::in_plt(arch, plt.bytes(file), position));
            }
            if stubs::is_frameless(arch, code) {
                return Rule::Simple(Simple::frameless(arch, 0));
            }
            if let Some(rule) = leaf::rule(arch, file, next_instruction) {
                return Rule::Inferred(rule);
            }
        }
        if address.offset_from(layout.entry_point) < ENTRY_CODE_SIZE { Rule::EntryPoint } else { Rule::Missing }
    }
}

impl fmt::Debug for UnwindTable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("UnwindTable").field("arch", &self.arch()).finish_non_exhaustive()
    }
}

fn from_cfi(
    arch: Arch,
    fde: &Fde<'_>,
    address: ElfAddr,
    context: &mut UnwindContext<usize>,
    general: &mut General,
) -> Option<Rule> {
    let row = fde.row(context, address)?;
    let return_register = fde.parsed.cie().return_address_register();
    let return_column = arch.column(return_register)?;
    match row.register(return_register) {
        Some(RegisterRule::Undefined) => return Some(Rule::Root),
        None | Some(RegisterRule::SameValue) if return_column == arch.program_counter() => return None,
        _ => {}
    }
    let is_signal_frame = fde.parsed.is_signal_trampoline();
    if return_column == arch.return_address()
        && !is_signal_frame
        && let Some(simple) = Simple::from_row(arch, row)
    {
        return Some(Rule::Simple(simple));
    }
    general.is_signal_frame = is_signal_frame;
    general.fill(arch, row, return_column, fde.section.bytes).map(|()| Rule::General)
}

fn has_frame_pointer(arch: Arch, row: &Row) -> bool {
    let frame_pointer = Register(arch.frame_pointer().into());
    match (row.cfa(), row.register(frame_pointer)) {
        (CfaRule::RegisterAndOffset { register, .. }, _) if *register == frame_pointer => true,
        // GCC describes a realigned frame by expressions over the frame pointer.
        (_, Some(RegisterRule::Expression(_))) => true,
        // On AArch64 it goes on using the stack pointer, so the sign is a frame record.
        (_, Some(RegisterRule::Offset(record))) if arch == Arch::Aarch64 => {
            row.register(Register(LINK_REGISTER.into())) == Some(RegisterRule::Offset(record.wrapping_add(8)))
        }
        _ => false,
    }
}
