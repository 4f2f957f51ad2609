//! Tests of the real binary. They are modules of one program, so that it is linked once.

mod archives;
mod attribution;
mod batch;
mod beside_perf;
mod consumers;
mod damage;
mod diff;
mod export;
mod inputs;
mod merge;
mod property;
mod public;
mod rewrite;
mod support;
mod trace;
mod trust;
mod usage;
