//! Builders of recordings and a naive resolver, for fastreport's tests.

pub mod stack_dump;
pub mod trace;
