//! Tests of the real binary. They are modules of one program, so that it is linked once.

mod advice;
mod archives;
mod attribution;
mod batch;
mod beside_perf;
mod binary;
mod buildid_dirs;
mod changing_files;
mod consumers;
mod containers;
mod damage;
#[cfg(feature = "debuginfod")]
mod debuginfod;
mod diff;
mod exact_frames;
mod export;
mod gates;
mod inputs;
mod jit;
mod memory;
mod merge;
mod names;
mod packed;
mod perf_config;
mod property;
mod public;
mod rewrite;
mod signals;
mod stack_ends;
mod stacks;
mod support;
mod trace;
mod trust;
mod usage;
mod warnings;
mod wrong_names;
