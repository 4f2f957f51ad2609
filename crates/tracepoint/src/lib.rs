//! Turns the raw bytes of a tracepoint sample into text, using the formats stored in the recording.
//!
//! [`TracingData::parse`] compiles each event's `print fmt` once; printing a sample then allocates nothing but
//! room in the caller's buffer. The text is libtraceevent's without its plugins, except that signed fields stay
//! signed in expressions, as they do in the kernel. Strings are copied as recorded, so whoever shows them escapes
//! them. This crate is internal to fastreport and has no stable API.

mod conversion;
mod data;
mod event;
mod expr;
mod field;
mod lexer;
mod parser;
mod pointer;
mod program;
mod slot;
mod text;

pub use data::{Error, TracingData};
pub use event::EventFormat;
pub use field::{Field, ValueType};

/// Appends the name of the kernel symbol at an address and returns the address's offset in it.
pub type KernelSymbol<'a> = dyn FnMut(u64, &mut Vec<u8>) -> Option<u64> + 'a;
