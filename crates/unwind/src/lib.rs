//! Turns a sample's registers and stack copy into frames, for `perf record --call-graph dwarf`.
//!
//! An [`UnwindTable`] holds one object's call frame information and is shared by all threads and processes. An
//! [`Unwinder`] belongs to one worker and caches rules by object and file offset, so a sample takes no lock and
//! allocates nothing. Each walk says why it ended. Little-endian x86-64, i386 and AArch64 are covered. This crate
//! is internal to fastreport and has no stable API.
//!
//! The modules form layers, lowest first:
//!
//! | Modules | Hold |
//! |---|---|
//! | `arch`, `end`, `machine` | a frame's registers and the stack copy |
//! | `elf`, `cfi`, `go`, `call_site` | what a file says about an address |
//! | `expression`, `signal`, `rule`, `stubs`, `leaf` | one step from a frame to its caller |
//! | `table`, `cache` | choosing the rule for an address, and remembering it |
//! | `unwinder` | the walk |

mod arch;
mod cache;
mod call_site;
mod cfi;
mod elf;
mod end;
mod expression;
mod go;
mod leaf;
mod machine;
mod rule;
mod signal;
mod stubs;
mod table;
mod unwinder;

pub use arch::Arch;
pub use cfi::Bytes;
pub use end::End;
pub use machine::UserState;
pub use table::UnwindTable;
pub use unwinder::{Code, Frame, Outcome, Unwinder};
