//! Results that outlive a recording: the interned profile, plain tables and the trust summary, with the code to
//! save, merge and compare them. This crate knows nothing of where samples come from. It is internal to fastreport
//! and has no stable API.

mod table;
mod trust;

pub use table::{Table, TableRow, TableSection, Weight};
pub use trust::{Damage, Trust, Unresolved};
