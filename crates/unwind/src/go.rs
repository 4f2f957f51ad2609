//! What Go's call frame information leaves unsaid.
//!
//! It never describes the frame pointer, although Go keeps one, and it knows nothing of the runtime's changes of stack.

use fastreport_units::{ElfAddr, Span};
use object::{Object, ObjectSymbol};

/// How a function of Go's runtime moves to the thread's own stack before it makes its calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StackSwitch {
    /// Its callers wait on the goroutine's stack.
    AndBack,
    /// It starts the program, a thread or the scheduler, which have no callers.
    ForGood,
}

#[derive(Debug, Default)]
pub(crate) struct GoRuntime {
    switches: Vec<(Span<ElfAddr>, StackSwitch)>,
}

impl GoRuntime {
    /// Reads the symbols of a Go program's files.
    pub fn new<'a>(files: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut switches = Vec::new();
        for file in files.filter_map(|file| object::File::parse(file).ok()) {
            for symbol in file.symbols() {
                if let Some(switch) = symbol.name().ok().and_then(switch_of) {
                    switches.push((Span::with_length(ElfAddr(symbol.address()), symbol.size()), switch));
                }
            }
        }
        Self { switches }
    }

    pub fn stack_switch(&self, address: ElfAddr) -> Option<StackSwitch> {
        self.switches.iter().find(|(span, _)| span.contains(address)).map(|&(_, switch)| switch)
    }
}

fn switch_of(symbol: &str) -> Option<StackSwitch> {
    match symbol.strip_prefix("runtime.")?.trim_end_matches(".abi0") {
        "asmcgocall" | "systemstack" | "morestack" | "nanotime1" | "walltime" | "walltime1" | "vgetrandom1" => {
            Some(StackSwitch::AndBack)
        }
        "mcall" | "clone" | "rt0_go" => Some(StackSwitch::ForGood),
        _ => None,
    }
}
