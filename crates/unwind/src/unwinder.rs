//! The walk from a sample's registers to the root of its stack.

use fastreport_units::{AddressKind, FileOffset, RuntimeAddr};

use crate::arch::Arch;
use crate::cache::Cache;
use crate::end::End;
use crate::machine::{Machine, UserState};
use crate::rule::Rule;
use crate::signal::SavedContext;
use crate::table::UnwindTable;

/// Signal frames can lead anywhere, even in a circle. No stack copy holds this many frames.
const MAX_FRAMES: usize = 1 << 14;

/// The sizes that an AArch64 address space can have, in bits. Pointer authentication uses the bits above.
const AARCH64_ADDRESS_BITS: [u32; 5] = [48, 47, 42, 39, 36];

/// What is mapped at an address.
#[derive(Clone, Copy, Debug)]
pub enum Code<'a> {
    /// `offset` is the address's offset in the object's file.
    Object {
        table: &'a UnwindTable,
        offset: FileOffset,
    },
    /// Code without a file, such as a JIT's.
    NoTable,
    Unmapped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The instruction pointer, or the return address as found, less any authentication bits.
    pub address: RuntimeAddr,
    /// It is exact in the first frame, in one that a signal interrupted, and in the trampoline that the signal's handler
    /// returns to.
    pub kind: AddressKind,
}

impl Frame {
    fn is_return(self) -> bool {
        self.kind == AddressKind::Return
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub end: End,
    /// How many frames were found by following a frame pointer through code without unwind data.
    pub guessed_frames: u32,
}

/// Walks stacks. Each worker keeps one, for its cache of rules.
#[derive(Default)]
pub struct Unwinder {
    cache: Cache,
}

/// Where a step leads.
#[derive(Clone, Copy)]
struct Step {
    frame: Frame,
    guessed: bool,
}

impl Unwinder {
    /// Emits at most `max_frames` frames, leaf first.
    ///
    /// `locate` is asked about [lookup addresses](AddressKind::lookup), and may be asked about addresses that are not emitted.
    pub fn unwind<'t>(
        &mut self,
        state: &UserState<'_>,
        max_frames: usize,
        locate: impl FnMut(RuntimeAddr) -> Code<'t>,
        mut emit: impl FnMut(Frame),
    ) -> Outcome {
        let mut guessed_frames = 0;
        let count = |step: Step| {
            guessed_frames += u32::from(step.guessed);
            emit(step.frame);
        };
        let Err(end) = self.walk(Machine::new(state), max_frames.min(MAX_FRAMES), locate, count);
        Outcome { end, guessed_frames }
    }

    /// Whether the AArch64 function at this file offset has its return address only in the link register, so that a
    /// frame-pointer chain lacks its caller.
    pub fn leaf_caller_is_in_link_register(&mut self, table: &UnwindTable, offset: FileOffset) -> bool {
        table.arch() == Some(Arch::Aarch64)
            && matches!(self.cache.rule(table, offset, AddressKind::Exact), Rule::Simple(rule) if rule.returns_by_link_register(Arch::Aarch64))
    }

    fn walk<'t>(
        &mut self,
        mut machine: Machine<'_>,
        max_frames: usize,
        mut locate: impl FnMut(RuntimeAddr) -> Code<'t>,
        mut emit: impl FnMut(Step),
    ) -> Result<std::convert::Infallible, End> {
        let arch = machine.arch;
        let frame = Frame { address: RuntimeAddr(machine.get(arch.program_counter())?), kind: AddressKind::Exact };
        let mut step = Step { frame, guessed: false };
        for _ in 0..max_frames {
            let code = locate_frame(&mut step.frame, &machine, &mut locate);
            machine.set(arch.program_counter(), step.frame.address.0);
            let mut rule = match code {
                Code::Object { table, offset } if table.arch() == Some(arch) => {
                    self.cache.rule(table, offset, step.frame.kind)
                }
                _ => Rule::Missing,
            };
            if matches!(rule, Rule::Missing)
                && let Some(saved) = SavedContext::from_stack(&machine)
            {
                rule = Rule::Sigreturn(saved);
            }
            let is_signal_frame = match rule {
                Rule::General => self.cache.general().is_signal_frame,
                _ => matches!(rule, Rule::Sigreturn(_)),
            };
            if is_signal_frame {
                step.frame.kind = AddressKind::Exact;
            }
            if matches!(code, Code::Unmapped) && !is_signal_frame {
                if step.guessed {
                    return Err(End::NoUnwindData);
                }
                emit(step);
                return Err(End::Unmapped);
            }
            emit(step);
            step = self.step(&rule, step, is_signal_frame, &mut machine)?;
        }
        Err(End::TooDeep)
    }

    fn step(&self, rule: &Rule, from: Step, is_signal_frame: bool, machine: &mut Machine<'_>) -> Result<Step, End> {
        let callee_stack = machine.stack_pointer()?;
        let guessed = matches!(rule, Rule::Missing | Rule::EntryPoint);
        let address = match rule {
            // A function that made a call has overwritten the link register.
            Rule::Simple(simple) if from.frame.is_return() && simple.returns_by_link_register(machine.arch) => {
                return Err(End::BadRule);
            }
            Rule::Simple(simple) => simple.apply(machine, from.guessed)?,
            Rule::General => self.cache.general().apply(machine)?,
            Rule::Sigreturn(saved) => saved.restore(machine)?,
            Rule::Root => return Err(End::Root),
            Rule::EntryPoint if machine.frame_pointer() == Ok(0) => return Err(End::Root),
            Rule::EntryPoint | Rule::Missing => follow_frame_pointer(machine, from.guessed)?,
            Rule::Bad => return Err(End::BadRule),
        };
        if !is_signal_frame {
            // A function that made a call has used some stack; one that was interrupted may not have.
            let caller_stack = machine.stack_pointer()?;
            if caller_stack < callee_stack || (caller_stack == callee_stack && from.frame.is_return()) {
                return Err(End::BadRule);
            }
            if address == 0 {
                return Err(if guessed { End::NoUnwindData } else { End::Root });
            }
        }
        Ok(Step {
            frame: Frame { address: RuntimeAddr(address), kind: AddressKind::return_if(!is_signal_frame) },
            guessed,
        })
    }
}

/// Finds a frame's code, and takes any authentication bits off its address.
fn locate_frame<'t>(
    frame: &mut Frame,
    machine: &Machine<'_>,
    locate: &mut impl FnMut(RuntimeAddr) -> Code<'t>,
) -> Code<'t> {
    if machine.arch != Arch::Aarch64 || !frame.is_return() {
        return locate(frame.kind.lookup(frame.address));
    }
    // Recordings do not say how large the address space is, but the stack lies within it.
    let stack = machine.stack_pointer().unwrap_or(0);
    let signed = frame.address.0;
    frame.address.0 &= (1 << AARCH64_ADDRESS_BITS[0]) - 1;
    for bits in AARCH64_ADDRESS_BITS.into_iter().filter(|&bits| bits == 48 || stack >> bits == 0) {
        let address = RuntimeAddr(signed & ((1 << bits) - 1));
        let code = locate(frame.kind.lookup(address));
        if !matches!(code, Code::Unmapped) {
            frame.address = address;
            return code;
        }
    }
    Code::Unmapped
}

/// Steps by the frame record that the frame pointer points at, if that is aligned and further up the stack.
fn follow_frame_pointer(machine: &mut Machine<'_>, in_chain: bool) -> Result<u64, End> {
    let arch = machine.arch;
    let word = u64::from(arch.word_size());
    let record = machine.frame_pointer().map_err(|_| End::NoUnwindData)?;
    if record % word != 0 || record < machine.stack_pointer()? {
        return Err(End::NoUnwindData);
    }
    // A value outside the copy need not be a frame pointer at all, unless a chain of them led here.
    let read = |address| machine.word(address).map_err(|end| if in_chain { end } else { End::NoUnwindData });
    let caller_record = read(record)?;
    let address = read(record.wrapping_add(word))?;
    machine.forget_all();
    machine.set(arch.frame_pointer(), caller_record);
    machine.set(arch.stack_pointer(), record.wrapping_add(2 * word));
    Ok(address)
}
