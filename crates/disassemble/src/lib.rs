//! Bytes to instructions, for x86 (iced-x86), AArch64 and RISC-V (capstone). It knows nothing of files or symbols.
//!
//! [`decode`] gives an instruction's length and where it leads, and a [`Disassembler`] gives its text too. Addresses
//! are in whatever space the caller names the first byte in, so they are plain numbers. Bytes that are no known
//! instruction come back as [`Flow::Unknown`], with the length by which to step over them.
//!
//! ```
//! use fastreport_disassemble::{Arch, Disassembler, Flow, Syntax};
//!
//! let mut text = String::new();
//! let jump = Disassembler::new(Arch::X86_64, Syntax::Att).write(&[0x7f, 0xdf], 0x11fb, &mut text).unwrap();
//! assert_eq!(text, "jg     11dc");
//! assert_eq!((jump.length, jump.flow, jump.target), (2, Flow::ConditionalJump, Some(0x11dc)));
//! ```
//!
//! This crate is internal to fastreport and has no stable API.

mod aarch64;
mod disassembler;
mod instruction;
mod riscv;
mod x86;

pub use disassembler::{Disassembler, decode};
pub use instruction::{Arch, Flow, Instruction, Syntax};
