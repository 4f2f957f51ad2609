//! What the command line has chosen.

use std::sync::Arc;

use fastreport_analysis::Query;
use fastreport_analysis::annotation::{SourceFiles, Syntax};
use fastreport_analysis::table::{Columns, TableQuery};
use fastreport_output::annotate::Style;

pub struct Settings {
    pub query: Query,
    pub table: TableQuery,
    /// The name of a function, to open on its code rather than on the table.
    pub function: Option<String>,
    pub code: CodeSettings,
    pub colour: bool,
    /// Reads sort keys as `--sort` does.
    pub parse_keys: fn(Option<&str>) -> Columns,
}

pub struct CodeSettings {
    pub style: Style,
    pub switches: Switches,
    pub syntax: Syntax,
    pub sources: Arc<SourceFiles>,
}

/// What perf's keys switch, beyond what its flags do.
#[derive(Clone, Copy)]
pub struct Switches {
    pub is_raw: bool,
    pub arrows: bool,
    pub jump_counts: bool,
    pub line_numbers: bool,
    pub files: bool,
}
