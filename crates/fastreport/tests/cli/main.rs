//! Tests of the real binary. They are modules of one program, so that it is linked once.

mod archives;
mod attribution;
mod consumers;
mod damage;
mod diff;
mod export;
mod merge;
mod beside_perf;
mod inputs;
mod public;
mod property;
mod support;
mod trace;
mod trust;
