//! The walk from a sample's registers to the root of its stack.

use fastreport_units::{AddressKind, FileOffset, RuntimeAddr};

use crate::arch::Arch;
use crate::cache::Cache;
use crate::end::End;
use crate::machine::{Machine, UserState};
use crate::rule::{Rule, Simple};
use crate::signal::SavedContext;
use crate::table::UnwindTable;

/// Signal frames can lead anywhere, even in a circle. No stack copy holds this many frames.
const MAX_FRAMES: usize = 1 << 14;

/// The sizes that an AArch64 address space can have, in bits. Pointer authentication uses the bits above.
const AARCH64_ADDRESS_BITS: [u32; 5] = [48, 47, 42, 39, 36];

/// The most stack that a C library's function between the root and `main`, or a thread's function, is taken to use.
const LARGEST_START_FRAME: u64 = 64;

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
    /// Memory that is not executable.
    Data,
    Unmapped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The instruction pointer, or the return address as found, less any authentication bits.
    pub address: RuntimeAddr,
    /// It is exact wherever no call left the address: in the first frame, in one that a signal or a runtime stopped,
    /// and in the code that a signal handler or a coroutine returns to.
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

/// One walk.
struct Walk<'a, 's, Locate> {
    cache: &'a mut Cache,
    machine: Machine<'s>,
    locate: Locate,
    /// The stack pointer of the last frame that had no ordinary rule, if its code is in a file.
    last_in_file: Option<u64>,
    passed_signal: bool,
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
    /// `locate` is asked about [lookup addresses](AddressKind::lookup), also of frames that are not emitted.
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
        let machine = Machine::new(state);
        let mut walk = Walk { cache: &mut self.cache, machine, locate, last_in_file: None, passed_signal: false };
        let Err(mut end) = walk.run(max_frames.min(MAX_FRAMES), count);
        if end == End::NoUnwindData && walk.was_called_by_root() {
            end = End::Root;
        }
        Outcome { end, guessed_frames }
    }

    /// Whether the AArch64 function at this file offset has its return address only in the link register, so that a
    /// frame-pointer chain lacks its caller.
    pub fn leaf_caller_is_in_link_register(&mut self, table: &UnwindTable, offset: FileOffset) -> bool {
        table.arch() == Some(Arch::Aarch64)
            && matches!(self.cache.rule(table, offset, AddressKind::Exact), Rule::Simple(rule) | Rule::Inferred(rule) if rule.returns_by_link_register(Arch::Aarch64))
    }
}

impl<'t, Locate: FnMut(RuntimeAddr) -> Code<'t>> Walk<'_, '_, Locate> {
    fn run(&mut self, max_frames: usize, mut emit: impl FnMut(Step)) -> Result<std::convert::Infallible, End> {
        let program_counter = self.machine.arch.program_counter();
        let frame = Frame { address: RuntimeAddr(self.machine.get(program_counter)?), kind: AddressKind::Exact };
        let mut step = Step { frame, guessed: false };
        for _ in 0..max_frames {
            let code = self.locate_frame(&mut step.frame);
            self.machine.set(program_counter, step.frame.address.0);
            let mut rule = self.rule(code, step.frame.kind);
            if !matches!(rule, Rule::Simple(_)) {
                rule = self.settle(rule, code, &mut step)?;
            }
            emit(step);
            let is_signal_frame = self.is_signal_frame(&rule);
            if matches!(code, Code::Unmapped) && !is_signal_frame {
                return Err(End::Unmapped);
            }
            step = self.step(&rule, step, is_signal_frame)?;
        }
        Err(End::TooDeep)
    }

    #[inline(always)]
    fn rule(&mut self, code: Code<'_>, kind: AddressKind) -> Rule {
        match code {
            Code::Object { table, offset } if table.arch() == Some(self.machine.arch) => {
                self.cache.rule(table, offset, kind)
            }
            _ => Rule::Missing,
        }
    }

    fn is_signal_frame(&self, rule: &Rule) -> bool {
        match rule {
            Rule::General => self.cache.general().is_signal_frame,
            _ => matches!(rule, Rule::Sigreturn(_)),
        }
    }

    /// For a frame that has no ordinary rule: corrects its kind and gives the rule to leave it by, or says why it is no
    /// frame at all.
    #[inline(never)]
    fn settle(&mut self, rule: Rule, code: Code<'_>, step: &mut Step) -> Result<Rule, End> {
        let refuse = |end| Err(if step.guessed { End::NoUnwindData } else { end });
        let rule = match (rule, code) {
            (Rule::Missing, _) if let Some(saved) = SavedContext::from_stack(&self.machine) => Rule::Sigreturn(saved),
            (_, Code::Unmapped) if step.frame.is_return() => return refuse(End::Unmapped),
            (_, Code::Data) if step.frame.is_return() => return refuse(End::NotCode),
            // What a stray frame pointer finds is more often a pointer to a function.
            (Rule::Planted, _) if step.guessed => return Err(End::NoUnwindData),
            (Rule::Planted, _) => {
                step.frame.kind = AddressKind::Exact;
                Rule::Root
            }
            (Rule::Stopped, _) => {
                step.frame.kind = AddressKind::Exact;
                let code = (self.locate)(step.frame.address);
                match self.rule(code, AddressKind::Exact) {
                    // A goroutine's first function returns into `goexit`, and its frame record ends the chain.
                    Rule::Missing if self.machine.frame_pointer() == Ok(0) => Rule::Root,
                    rule => rule,
                }
            }
            _ => rule,
        };
        let rule = match rule {
            Rule::Inferred(simple) if self.leads_to_return_address(&simple) => Rule::Simple(simple),
            Rule::Inferred(_) => Rule::Missing,
            _ => rule,
        };
        if self.is_signal_frame(&rule) {
            step.frame.kind = AddressKind::Exact;
            self.passed_signal = true;
        }
        self.last_in_file = if matches!(code, Code::Object { .. }) { self.machine.stack_pointer().ok() } else { None };
        Ok(rule)
    }

    /// Whether a rule finds an address that lies in code and, as far as that can be read, follows a call.
    fn leads_to_return_address(&mut self, rule: &Simple) -> bool {
        let Ok(address) = rule.apply(&mut self.machine.clone(), false) else { return false };
        let code = self.locate_frame(&mut Frame { address: RuntimeAddr(address), kind: AddressKind::Return });
        !matches!(code, Code::Data | Code::Unmapped)
            && !matches!(self.rule(code, AddressKind::Return), Rule::Stopped | Rule::Planted)
    }

    fn step(&mut self, rule: &Rule, from: Step, is_signal_frame: bool) -> Result<Step, End> {
        let machine = &mut self.machine;
        let callee_stack = machine.stack_pointer()?;
        let guessed = matches!(rule, Rule::Missing | Rule::EntryPoint);
        let address = match rule {
            // A function that made a call has overwritten the link register.
            Rule::Simple(simple) if from.frame.is_return() && simple.returns_by_link_register(machine.arch) => {
                return Err(End::BadRule);
            }
            Rule::Simple(simple) => simple.apply(machine, from.guessed),
            Rule::General => self.cache.general().apply(machine),
            Rule::Sigreturn(saved) => saved.restore(machine),
            Rule::Root => return Err(End::Root),
            Rule::OtherStack => return Err(End::OtherStack),
            Rule::EntryPoint if machine.frame_pointer() == Ok(0) => return Err(End::Root),
            Rule::EntryPoint | Rule::Missing => follow_frame_pointer(machine, from.guessed),
            Rule::Inferred(_) | Rule::Stopped | Rule::Planted | Rule::Bad => return Err(End::BadRule),
        };
        let address = address.map_err(|end| self.explain(end, guessed))?;
        if !is_signal_frame {
            // A function that made a call has used some stack; one that was interrupted may not have.
            let caller_stack = self.machine.stack_pointer()?;
            if caller_stack < callee_stack || (caller_stack == callee_stack && from.frame.is_return()) {
                return Err(End::BadRule);
            }
            if address == 0 {
                // AArch64 ends its chain with a record of zeros. On x86 the register may as well point at any data.
                let ends_chain = self.machine.arch == Arch::Aarch64 && self.machine.frame_pointer() == Ok(0);
                return Err(if guessed && !ends_chain { End::NoUnwindData } else { End::Root });
            }
        }
        let frame = Frame { address: RuntimeAddr(address), kind: AddressKind::return_if(!is_signal_frame) };
        Ok(Step { frame, guessed })
    }

    /// Tells a copy that was too short from one that no size would have made long enough.
    #[cold]
    fn explain(&self, end: End, guessed: bool) -> End {
        let needed = if guessed { self.machine.frame_pointer() } else { self.machine.stack_pointer() };
        match needed {
            Ok(address) if end == End::CopyRanOut && !self.machine.could_be_copied(address) => {
                if self.passed_signal {
                    End::OtherStack
                } else {
                    End::BeyondAnyCopy
                }
            }
            _ => end,
        }
    }

    /// Whether the next return address on the stack, just above the last frame, is that of a root. Such a stack lacks
    /// nothing else: it ends in the start-up code of a C library that was built without unwind data, as musl is.
    #[cold]
    fn was_called_by_root(&mut self) -> bool {
        let Some(start) = self.last_in_file else { return false };
        for offset in (0..LARGEST_START_FRAME).step_by(self.machine.arch.word_size().into()) {
            let Ok(word) = self.machine.word(start.wrapping_add(offset)) else { return false };
            let code = (self.locate)(AddressKind::Return.lookup(RuntimeAddr(word)));
            match (code, self.rule(code, AddressKind::Return)) {
                (Code::Data | Code::Unmapped, _) | (_, Rule::Stopped | Rule::Planted) => {}
                (_, rule) => return matches!(rule, Rule::Root | Rule::EntryPoint),
            }
        }
        false
    }

    /// Finds a frame's code, and takes any authentication bits off its address.
    #[inline(always)]
    fn locate_frame(&mut self, frame: &mut Frame) -> Code<'t> {
        if self.machine.arch == Arch::Aarch64 && frame.is_return() {
            return self.locate_signed(frame);
        }
        (self.locate)(frame.kind.lookup(frame.address))
    }

    #[inline(never)]
    fn locate_signed(&mut self, frame: &mut Frame) -> Code<'t> {
        // Recordings do not say how large the address space is, but the stack lies within it.
        let stack = self.machine.stack_pointer().unwrap_or(0);
        let signed = frame.address.0;
        frame.address.0 &= (1 << AARCH64_ADDRESS_BITS[0]) - 1;
        for bits in AARCH64_ADDRESS_BITS.into_iter().filter(|&bits| bits == 48 || stack >> bits == 0) {
            let address = RuntimeAddr(signed & ((1 << bits) - 1));
            let code = (self.locate)(frame.kind.lookup(address));
            if !matches!(code, Code::Unmapped) {
                frame.address = address;
                return code;
            }
        }
        Code::Unmapped
    }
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
