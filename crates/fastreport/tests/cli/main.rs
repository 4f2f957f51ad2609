//! Tests of the real binary. They are modules of one program, so that it is linked once.

mod attribution;
mod consumers;
mod diff;
mod export;
mod merge;
mod property;
mod support;
mod trace;
