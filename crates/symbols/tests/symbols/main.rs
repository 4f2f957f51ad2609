//! The crate through its public interface, on files that each test makes.

#[cfg(feature = "debuginfod")]
mod debuginfod;
mod elf_file;
mod go;
mod identity;
mod jit;
mod kernel;
mod lines;
mod search;
mod support;
mod tables;
