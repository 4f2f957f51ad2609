//! The index of a batch, for programs and for people.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write as _};
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Error, Input, Outcome, Slot, Status, at};

/// Raised when a field is removed or changes its meaning; not when one is added.
const SCHEMA_VERSION: u32 = 1;
const SCHEMA: &str = "fastreport.batch";
pub(crate) const JSON: &str = "index.json";
const HEAD: &str = include_str!("index.html");

/// A line of the index.
#[derive(Debug, Serialize, Deserialize)]
pub struct IndexedInput {
    pub path: String,
    /// The bytes of a path that is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    path_hex: Option<String>,
    bytes: u64,
    /// Whether an earlier run made the report.
    pub reused: bool,
    /// The folder of the report's files.
    pub report: Option<String>,
    #[serde(flatten)]
    pub outcome: Outcome,
}

impl IndexedInput {
    pub fn of(input: &Input, slot: &Slot, outcome: Outcome, reused: bool) -> Self {
        let hex = || input.path.as_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
        let path_hex = input.path.to_str().is_none().then(hex);
        Self { path_hex, ..Self::new(input.name(), input.bytes, slot, outcome, reused) }
    }

    /// `bytes` is the size of what was read.
    pub fn new(path: String, bytes: u64, slot: &Slot, outcome: Outcome, reused: bool) -> Self {
        let report = outcome.status.has_report().then(|| slot.folder.clone());
        Self { path, path_hex: None, bytes, reused, report, outcome }
    }
}

#[derive(Debug, Deserialize)]
pub struct Index {
    pub folder: String,
    /// Whether the run came to its end.
    pub complete: bool,
    pub merged: Option<IndexedInput>,
    pub inputs: Vec<IndexedInput>,
}

#[derive(Serialize)]
struct Document<'a> {
    schema: &'static str,
    schema_version: u32,
    folder: &'a str,
    complete: bool,
    counts: BTreeMap<Status, usize>,
    merged: &'a Option<IndexedInput>,
    inputs: &'a [IndexedInput],
}

/// The index in a batch's output folder, or `None` if `out` is another folder.
pub fn read_index(out: &Path) -> Result<Option<Index>, Error> {
    #[derive(Deserialize)]
    struct Schema {
        schema: String,
        schema_version: u32,
    }
    let path = out.join(JSON);
    if !path.is_file() {
        return Ok(None);
    }
    let text = fs::read(&path).map_err(at(&path))?;
    match serde_json::from_slice::<Schema>(&text) {
        Ok(Schema { schema, schema_version }) if schema == SCHEMA => {
            if schema_version != SCHEMA_VERSION {
                let why = format!("has version {schema_version}, but this fastreport reads version {SCHEMA_VERSION}");
                return Err(Error::refusal(&path, why));
            }
            serde_json::from_slice(&text).map(Some).map_err(|error| at(&path)(error.into()))
        }
        _ => Ok(None),
    }
}

impl Index {
    pub fn counts(&self) -> BTreeMap<Status, usize> {
        let mut counts = BTreeMap::new();
        self.inputs.iter().for_each(|entry| *counts.entry(entry.outcome.status).or_default() += 1);
        counts
    }

    /// Such as `1 failed, 7 ok`.
    pub fn summary(&self) -> String {
        Vec::from_iter(self.counts().iter().map(|(status, count)| format!("{count} {}", status.name()))).join(", ")
    }

    pub(crate) fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { folder, complete, merged, inputs } = self;
        let schema = SCHEMA;
        let schema_version = SCHEMA_VERSION;
        let counts = self.counts();
        let document = Document { schema, schema_version, folder, complete: *complete, counts, merged, inputs };
        serde_json::to_writer_pretty(&mut *out, &document)?;
        writeln!(out)
    }

    /// What needs attention comes first.
    pub(crate) fn write_html(&self, out: &mut dyn Write) -> io::Result<()> {
        let folder = Escaped(&self.folder);
        writeln!(out, "{HEAD}<title>fastreport: {folder}</title>\n<h1>{folder}</h1>\n<p>{}</p>", self.summary())?;
        if !self.complete {
            writeln!(out, "<p class=\"pending\">This batch is still running, or was interrupted.</p>")?;
        }
        writeln!(
            out,
            "<table>\n<tr><th>Status<th>Input<th>Host<th>Events<th class=\"n\">Samples<th class=\"n\">Unnamed\
             <th class=\"n\">Lost<th>Report"
        )?;
        let mut inputs = Vec::from_iter(&self.inputs);
        inputs.sort_by_key(|entry| entry.outcome.status);
        let is_missing = |entry: &&IndexedInput| matches!(entry.outcome.status, Status::Failed | Status::Pending);
        let missing = self.inputs.iter().filter(is_missing).count();
        self.merged.iter().try_for_each(|merged| write_row(merged, "merged", missing, out))?;
        inputs.into_iter().try_for_each(|entry| write_row(entry, "input", 0, out))?;
        writeln!(out, "</table>")
    }
}

/// `missing` is the number of inputs that a merged report lacks.
fn write_row(entry: &IndexedInput, class: &str, missing: usize, out: &mut dyn Write) -> io::Result<()> {
    let outcome = &entry.outcome;
    let status = if missing > 0 { "incomplete" } else { outcome.status.name() };
    write!(out, "<tr class=\"{class}\"><td class=\"{status}\">{status}<td><code>{}</code>", Escaped(&entry.path))?;
    if missing > 0 {
        write!(out, "<p>lacks {missing} input{} without a report</p>", if missing == 1 { "" } else { "s" })?;
    }
    outcome.reason.iter().try_for_each(|reason| write!(out, "<p>{}</p>", Escaped(reason)))?;
    if let count @ 1.. = outcome.warnings.len() {
        write!(out, "<details><summary>{count} warning{}</summary>", if count == 1 { "" } else { "s" })?;
        outcome.warnings.iter().try_for_each(|warning| write!(out, "<p>{}</p>", Escaped(warning)))?;
        write!(out, "</details>")?;
    }
    let Some(folder) = &entry.report else { return writeln!(out, "<td colspan=\"6\">") };
    let hosts = match &outcome.hosts[..] {
        few @ ([] | [_] | [_, _]) => few.join(", "),
        many => format!("{} hosts", many.len()),
    };
    let events = Vec::from_iter(outcome.events.keys().map(String::as_str)).join(", ");
    let unnamed = 100.0 * outcome.unresolved_samples as f64 / outcome.samples.max(1) as f64;
    write!(out, "<td>{}<td>{}<td class=\"n\">{}", Escaped(&hosts), Escaped(&events), outcome.samples)?;
    write!(out, "<td class=\"n\">{unnamed:.1}%<td class=\"n\">{}<td>", outcome.lost_samples)?;
    for name in outcome.files.keys() {
        let ending = name.split_once('.').map_or(name.as_str(), |(_, ending)| ending);
        write!(out, "<a href=\"./{folder}/{}\">{}</a> ", Escaped(name), Escaped(ending))?;
    }
    writeln!(out)
}

/// Text that stays text in an element or an attribute, with escapes for what would be invisible or reorder it.
struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|letter| match letter {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(letter)),
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => letter.escape_unicode().fmt(f),
            _ if letter.is_control() => write!(f, "\\x{:02x}", u32::from(letter)),
            _ => f.write_char(letter),
        })
    }
}
