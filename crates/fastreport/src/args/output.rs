//! The flags that say what is written, and where.

use std::path::{Path, PathBuf};

use clap::{ArgAction, Args, ValueEnum};

use crate::failure::Failure;
use crate::{destination, terminal};

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Write to this file, in the format that its name ends in; may be repeated, and `-` is standard output
    #[arg(short, long, value_name = "FILE", action = ArgAction::Append)]
    output: Vec<PathBuf>,
    /// The format of the only output, or of those whose names do not say [default: text]
    #[arg(long, value_enum)]
    format: Option<Format>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Csv,
    Parquet,
    Folded,
    Svg,
    Pprof,
    Firefox,
    Html,
}

/// An ending comes before any other that it ends in.
const ENDINGS: [(&str, Format); 11] = [
    (".txt", Format::Text),
    (".firefox.json", Format::Firefox),
    (".json", Format::Json),
    (".csv", Format::Csv),
    (".parquet", Format::Parquet),
    (".folded", Format::Folded),
    (".svg", Format::Svg),
    (".pprof", Format::Pprof),
    (".pb.gz", Format::Pprof),
    (".html", Format::Html),
    (".htm", Format::Html),
];

impl Format {
    fn of(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_ascii_lowercase();
        ENDINGS.iter().find(|(ending, _)| name.ends_with(ending)).map(|&(_, format)| format)
    }

    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// The usual ending of a file's name.
    pub fn ending(self) -> &'static str {
        ENDINGS.iter().find(|(_, format)| *format == self).map_or("", |(ending, _)| ending)
    }

    /// The file of this format in a report's folder of a batch.
    pub fn report_name(self) -> String {
        format!("report{}", self.ending())
    }

    /// The cargo feature that the format needs and this build lacks.
    pub fn missing_feature(self) -> Option<&'static str> {
        match self {
            Self::Parquet if !cfg!(feature = "parquet") => Some("parquet"),
            Self::Svg if !cfg!(feature = "flamegraph") => Some("flamegraph"),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Target {
    /// `None` is standard output.
    pub path: Option<PathBuf>,
    pub format: Format,
}

impl OutputArgs {
    pub fn is_given(&self) -> bool {
        !self.output.is_empty() || self.format.is_some()
    }

    /// The outputs, checked before any work is done. Standard output comes last, as its reader may leave early.
    pub fn targets(&self, inputs: &[PathBuf]) -> Result<Vec<Target>, Failure> {
        let stdout = [PathBuf::from("-")];
        let paths = if self.output.is_empty() { &stdout[..] } else { &self.output };
        let mut targets =
            paths.iter().map(|path| self.target(path, paths.len() == 1)).collect::<Result<Vec<_>, _>>()?;
        targets.sort_by_key(|target| target.path.is_none());
        if targets.iter().filter(|target| target.path.is_none()).count() > 1 {
            return Err(Failure::Usage("only one output can go to standard output".into()));
        }
        destination::check(targets.iter().filter_map(|target| target.path.as_deref()), inputs)?;
        Ok(targets)
    }

    fn target(&self, path: &Path, alone: bool) -> Result<Target, Failure> {
        let format = if alone { self.format.or(Format::of(path)) } else { Format::of(path).or(self.format) };
        let format = format.or(path.extension().is_none().then_some(Format::Text)).ok_or_else(|| {
            let endings = ENDINGS.map(|(ending, _)| ending).join(", ");
            Failure::Usage(format!("{}: give --format, or a name that ends in one of {endings}", path.display()))
        })?;
        let path = Some(path.to_owned()).filter(|path| path != Path::new("-"));
        let name = format.name();
        if let Some(feature) = format.missing_feature() {
            return Err(Failure::Usage(format!("{name} output needs a build with the cargo feature `{feature}`")));
        }
        if path.is_none() && matches!(format, Format::Parquet | Format::Pprof) && terminal::is_interactive() {
            return Err(Failure::Usage(format!("{name} is not for a terminal; give -o FILE")));
        }
        Ok(Target { path, format })
    }
}
