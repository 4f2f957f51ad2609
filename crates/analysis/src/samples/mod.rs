//! Every sample as a row of typed columns, in order of time and in bounded memory.
//!
//! Workers write each sample as a few bytes, with names as the catalog's numbers, and the ordered pass merges those.
//! Runs of rows are then turned into [`Batch`]es of columns, and encoded, on threads of their own.

mod batch;
mod column;
mod names;
mod row;
mod stream;

pub use self::batch::{Batch, ColumnValues, Items};
pub use self::column::{Column, ColumnChoice, ColumnError, ItemType, Shape};
pub use self::stream::{SampleQuery, Streamed};
