//! The flags that make `script` write its samples as data.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use fastreport_analysis::samples::ColumnChoice;

use crate::failure::Failure;
use crate::{destination, terminal};

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Output")]
pub struct SampleOutputArgs {
    /// Write to this file, in the format that its name ends in; `-` is standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// perf's text, or a row for each sample with the columns of a saved profile and those of --fields [default: text]
    #[arg(long, value_enum)]
    format: Option<SampleFormat>,
    /// Just these columns, in this order
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    columns: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum SampleFormat {
    Text,
    Parquet,
    /// Arrow IPC's file format
    Arrow,
    /// Arrow IPC's stream format
    Arrows,
    /// JSON Lines
    #[value(alias = "json")]
    Jsonl,
    Csv,
}

const ENDINGS: [(&str, SampleFormat); 9] = [
    (".txt", SampleFormat::Text),
    (".perf", SampleFormat::Text),
    (".parquet", SampleFormat::Parquet),
    (".arrow", SampleFormat::Arrow),
    (".feather", SampleFormat::Arrow),
    (".arrows", SampleFormat::Arrows),
    (".jsonl", SampleFormat::Jsonl),
    (".ndjson", SampleFormat::Jsonl),
    (".csv", SampleFormat::Csv),
];

impl SampleOutputArgs {
    /// `None` is standard output.
    pub fn path(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| *path != Path::new("-"))
    }

    /// The format, with the output checked before any work is done.
    pub fn format(&self, input: &Path) -> Result<SampleFormat, Failure> {
        use SampleFormat::*;
        let format = match (self.format, self.path()) {
            // A pipe cannot be read from its end, where a file has its index.
            (Some(Arrow), None) => Arrows,
            (Some(format), _) => format,
            (None, Some(path)) if path.extension().is_some() => by_ending(path)?,
            (None, _) => Text,
        };
        let missing_feature = match format {
            Parquet if !cfg!(feature = "parquet") => Some("parquet"),
            Arrow | Arrows if !cfg!(feature = "arrow") => Some("arrow"),
            _ => None,
        };
        if let Some(feature) = missing_feature {
            return Err(Failure::Usage(format!("{feature} output needs a build with the cargo feature `{feature}`")));
        }
        if self.path().is_none() && matches!(format, Parquet | Arrows) && terminal::is_interactive() {
            return Err(Failure::Usage("that format is not for a terminal; give -o FILE".into()));
        }
        if format == Text && !self.columns.is_empty() {
            return Err(Failure::Usage(
                "--columns is for data such as `-o samples.parquet`; text takes --fields".into(),
            ));
        }
        destination::check(self.path().into_iter(), &[input.to_owned()])?;
        Ok(format)
    }

    /// `fields` are the values of `-F`.
    pub fn columns(&self, fields: &[String]) -> Result<ColumnChoice, Failure> {
        let mut choice = ColumnChoice { only: self.columns.clone(), ..ColumnChoice::default() };
        for word in fields.iter().flat_map(|list| list.split(',')).filter(|word| !word.is_empty()) {
            if word.contains(':') {
                return Err(Failure::Usage(format!(
                    "--fields {word}: all events have the same columns; leave out the type"
                )));
            }
            match word.strip_prefix('-') {
                Some(name) => choice.removed.push(name.to_owned()),
                None => choice.added.push(word.trim_start_matches('+').to_owned()),
            }
        }
        Ok(choice)
    }
}

fn by_ending(path: &Path) -> Result<SampleFormat, Failure> {
    let name = path.to_string_lossy().to_ascii_lowercase();
    ENDINGS.iter().find(|(ending, _)| name.ends_with(ending)).map(|&(_, format)| format).ok_or_else(|| {
        let endings = ENDINGS.map(|(ending, _)| ending).join(", ");
        Failure::Usage(format!("{}: give --format, or a name that ends in one of {endings}", path.display()))
    })
}
