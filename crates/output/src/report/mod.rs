//! `perf report`'s text, and the same rows as plain values for JSON and CSV.

mod duration;
mod graph;
mod plain;
mod style;
mod table;
mod task_maps;
mod tasks;
mod value;

pub use self::duration::write_duration;
pub use self::plain::plain_table;
pub use self::style::{GraphValue, Style};
pub use self::table::write;
pub use self::task_maps::write_task_maps;
pub use self::tasks::task_tree;
pub use self::value::write_value;
