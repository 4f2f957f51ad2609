//! The names in `--sort`, `--fields` and `--split-by`, and what to say when a recording cannot give them.

use fastreport_analysis::table::{Column, Columns, Key, TableError};

use super::perf_only;
use crate::failure::Failure;

/// The default keys of `--mem-mode`, as perf spells them in its title.
const MEMORY_KEYS: &str =
    "local_weight,mem,sym,dso,symbol_daddr,dso_daddr,snoop,tlb,locked,blocked,local_ins_lat,local_p_stage_cyc";

/// A list of names, which adds to the defaults if it starts with `+`.
pub fn columns(text: Option<&str>) -> Columns {
    let list = |text: &str| text.split([',', ' ']).filter(|name| !name.is_empty()).map(column).collect();
    match text {
        None => Columns::Default,
        Some(more) if more.starts_with('+') => Columns::Also(list(more.trim_start_matches('+'))),
        Some(text) => Columns::Only(list(text)),
    }
}

/// A list that any recording can be sorted by, so without the fields of tracepoints.
pub fn known_columns(text: &str) -> Result<Vec<Column>, String> {
    let known = |name| Column::named(name).ok_or_else(|| format!("`{name}` is not a sort key of fastreport"));
    let columns: Vec<Column> =
        text.split([',', ' ']).filter(|name| !name.is_empty()).map(known).collect::<Result<_, _>>()?;
    if columns.is_empty() { Err("it names no key".into()) } else { Ok(columns) }
}

pub fn split_key(name: &str) -> Result<Key, Failure> {
    column(name).key().cloned().ok_or_else(|| TableError::CannotSplit(name.to_owned()).into())
}

/// Any name that is no column's is taken for a tracepoint's field, perhaps as `EVENT.FIELD`.
fn column(name: &str) -> Column {
    // Some of perf's other keys would pass for abbreviations of ours.
    let known = if perf_only::is_sort_key(name) { None } else { Column::named(name) };
    known.unwrap_or_else(|| {
        let (event, field) = name.rsplit_once('.').map_or((None, name), |(event, field)| (Some(event), field));
        Column::Key(Key::Field { event: event.map(str::to_owned), name: field.to_owned() })
    })
}

/// The sort keys as the title of `--mem-mode` gives them.
pub fn memory_sort_order(sort: Option<&str>, fields: &Columns, has_parent: bool) -> String {
    let keys = match sort {
        Some(more) if more.starts_with('+') => format!("{MEMORY_KEYS},{}", &more[1..]),
        Some(sort) => sort.to_owned(),
        None if matches!(fields, Columns::Only(_)) => String::new(),
        None => MEMORY_KEYS.to_owned(),
    };
    if has_parent { keys + ",parent" } else { keys }
}

impl From<TableError> for Failure {
    fn from(error: TableError) -> Self {
        Self::Usage(match error {
            TableError::NoKey => "--sort and --fields name no key to make rows by".into(),
            TableError::UnknownField(name) if perf_only::is_sort_key(&name) => {
                format!("the sort key `{name}` is not supported: use perf for that")
            }
            TableError::UnknownField(name) => {
                let keys = Vec::from_iter(Column::names()).join(", ");
                format!("unknown sort key `{name}`; the keys are {keys}, and the fields of tracepoints")
            }
            TableError::NeedsBranchMode(_) => format!("{error} (--branch-stack)"),
            TableError::CannotSplit(name) => format!("--split-by: `{name}` is not a key that samples can be split by"),
            TableError::NoStacks => "the parent key needs call stacks; record with `-g`".into(),
            TableError::NoBranchStacks => "--branch-stack needs branch stacks; record with `-b`".into(),
            TableError::NoDataSources => "--mem-mode needs data sources; record with `perf mem record` or `-d`".into(),
            TableError::Scheduling(error) => super::view::advice(&error),
            TableError::NotKept { .. } => error.to_string(),
        })
    }
}
