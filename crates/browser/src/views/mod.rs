//! The four views.

mod code;
mod code_lines;
mod flame;
mod relatives;
mod rows;
mod table;

pub use self::code::CodeView;
pub use self::flame::FlameView;
pub use self::relatives::RelativesView;
pub use self::table::TableView;
