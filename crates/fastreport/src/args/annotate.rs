//! The flags of `fastreport annotate`.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use fastreport_analysis::annotation::{SourcePrefix, Syntax};
use fastreport_output::annotate::{Figure, Layout, PercentType, Style};

use super::common::{NameArgs, RunArgs, SelectArgs};
use super::interface::InterfaceArgs;
use crate::failure::Failure;
use crate::perf_config::{self, Defaults};
use crate::terminal;

pub const EXAMPLES: &str = "\
Examples:
  fastreport annotate --stdio parse            the instructions of `parse`, as perf lists them
  fastreport annotate --by-line parse          its source, with the cost of each line and of its calls
  fastreport annotate --percent-limit 1 -o hot.json   every function above 1%, for a program to read";

#[derive(Args, Debug)]
pub struct AnnotateArgs {
    /// The function, after the recording if no -i names that [default: every function that has samples]
    #[arg(value_name = "SYMBOL", num_args = 0..=2)]
    words: Vec<String>,
    /// The same as SYMBOL
    #[arg(short, long, value_name = "NAME")]
    symbol: Option<String>,
    /// A perf.data file or a `perf record --threads` directory; `-` is standard input [default: perf.data]
    #[arg(short, long, value_name = "PATH")]
    input: Option<PathBuf>,
    /// Leave out all warnings but those of damage
    #[arg(short, long)]
    pub quiet: bool,
    /// Leave out the functions under this percentage of all samples
    #[arg(long, value_name = "PERCENT", default_value_t = 0.0, hide_default_value = true)]
    pub percent_limit: f64,
    /// Do not warn of functions whose code cannot be found
    #[arg(long)]
    pub skip_missing: bool,
    /// One listing for all events (the default for events recorded as a group)
    #[arg(long, overrides_with = "no_group")]
    group: bool,
    /// One listing for each event
    #[arg(long)]
    no_group: bool,
    #[command(flatten)]
    interface: InterfaceArgs,
    #[command(flatten)]
    pub layout: LayoutArgs,
    #[command(flatten)]
    pub code: CodeArgs,
    #[command(flatten)]
    pub select: SelectArgs,
    /// Only these objects, by base name or path
    #[arg(short, long, value_name = "DSO,...")]
    pub dsos: Option<String>,
    #[command(flatten)]
    pub names: NameArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Layout")]
pub struct LayoutArgs {
    /// Instructions with labels and arrows, as perf's browser shows them
    #[arg(long, conflicts_with = "by_line")]
    stdio2: bool,
    /// Source lines in their own order, each with its own cost and that of its calls
    #[arg(long)]
    by_line: bool,
    /// Write to this file, as JSON if its name ends in .json
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The format, whatever the file's name [default: text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Leave out code that is far from any sample (the default with --by-line)
    #[arg(long, overrides_with = "no_fold")]
    fold: bool,
    /// Show all code
    #[arg(long)]
    no_fold: bool,
    /// Show numbers of samples, not percentages
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Show periods, not percentages
    #[arg(long)]
    show_total_period: bool,
    /// Start with a summary of the hot source lines
    #[arg(short = 'l', long)]
    print_line: bool,
    /// Show objects and source files by their whole paths
    #[arg(short = 'P', long)]
    full_paths: bool,
    /// When to colour figures
    #[arg(long, value_enum, value_name = "WHEN", num_args = 0..=1, default_value = "auto", default_missing_value = "always")]
    stdio_color: clap::ColorChoice,
}

/// How code is shown, here and in the browser.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Annotation")]
pub struct CodeArgs {
    /// Show source lines between the instructions (the default, but with --stdio2)
    #[arg(long, overrides_with = "no_source")]
    source: bool,
    /// Show only instructions
    #[arg(long)]
    no_source: bool,
    /// Show each instruction's bytes
    #[arg(long)]
    asm_raw: bool,
    /// The notation for x86 [default: att]
    #[arg(short = 'M', long, value_enum, value_name = "STYLE")]
    disassembler_style: Option<Notation>,
    /// Whether percentages are of the function or of all samples, and by period or by count [default: local-period]
    #[arg(long, value_enum, value_name = "TYPE")]
    percent_type: Option<Percentages>,
    /// Look for source files under this directory
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// Drop this many leading directories from a source path, before --prefix is added
    #[arg(long, value_name = "N", requires = "prefix")]
    prefix_strip: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Notation {
    Att,
    Intel,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Percentages {
    LocalPeriod,
    LocalHits,
    GlobalPeriod,
    GlobalHits,
}

pub struct Subject {
    pub input: PathBuf,
    pub symbol: Option<String>,
}

impl AnnotateArgs {
    pub fn subject(&self) -> Result<Subject, Failure> {
        // A function is often named like a file or folder, such as `main`. A recording has more to its name.
        let is_path = |word: &String| word == "-" || (word.contains(['/', '.']) && Path::new(word).exists());
        let (path, symbol) = match (&self.words[..], &self.input, &self.symbol) {
            ([], ..) => (self.input.clone(), self.symbol.clone()),
            ([word], None, symbol) if symbol.is_some() || is_path(word) => (Some(word.into()), symbol.clone()),
            ([symbol], _, None) => (self.input.clone(), Some(symbol.clone())),
            ([path, symbol], None, None) => (Some(path.into()), Some(symbol.clone())),
            _ => return Err(Failure::Usage("annotate takes one recording and one function; -S takes a list".into())),
        };
        Ok(Subject { input: super::inputs(Vec::from_iter(path)).swap_remove(0), symbol })
    }

    /// Fills in what no flag has settled from perf's configuration.
    pub fn take_defaults(&mut self) {
        let layout = &mut self.layout;
        let mut defaults = Defaults::new(layout.output().is_none() && layout.format != Some(Format::Json));
        if !layout.show_nr_samples && !layout.show_total_period {
            let mut is_on = |key| defaults.get(key, perf_config::boolean) == Some(true);
            layout.show_nr_samples = is_on("annotate.show_nr_samples");
            layout.show_total_period = is_on("annotate.show_total_period");
        }
        self.code.take_defaults(&mut defaults);
        if !self.quiet {
            defaults.note_what_was_left_aside();
        }
    }

    pub fn wants_browser(&self) -> Result<bool, Failure> {
        let layout = &self.layout;
        self.interface.wants_browser(&[
            ("-o or --format", layout.output.is_some() || layout.format.is_some()),
            ("--stdio2", layout.stdio2),
            ("--by-line", layout.by_line),
            ("--print-line", layout.print_line),
        ])
    }

    pub fn group(&self) -> Option<bool> {
        (self.group || self.no_group).then_some(self.group)
    }

    pub fn style(&self) -> Style {
        let args = &self.layout;
        let has_json_name = args.output.as_ref().is_some_and(|path| path.extension().is_some_and(|end| end == "json"));
        let layout = match args.format {
            Some(Format::Json) => Layout::Json,
            None if has_json_name => Layout::Json,
            _ if args.by_line => Layout::ByLine,
            _ if args.stdio2 => Layout::Stdio2,
            _ => Layout::Stdio,
        };
        let figure = match (args.show_total_period, args.show_nr_samples) {
            (true, _) => Figure::Period,
            (false, true) => Figure::Samples,
            (false, false) => Figure::Percent,
        };
        Style {
            layout,
            figure,
            hot_lines: args.print_line,
            full_paths: args.full_paths || self.names.full_source_path,
            fold: args.fold || (layout == Layout::ByLine && !args.no_fold),
            colour: match args.stdio_color {
                clap::ColorChoice::Always => true,
                clap::ColorChoice::Never => false,
                clap::ColorChoice::Auto => args.output().is_none() && terminal::wants_colour(),
            },
            ..self.code.style(layout != Layout::Stdio2)
        }
    }
}

impl LayoutArgs {
    /// `None` is standard output.
    pub fn output(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| *path != Path::new("-"))
    }
}

impl CodeArgs {
    pub fn take_defaults(&mut self, defaults: &mut Defaults) {
        if !self.source
            && !self.no_source
            && let Some(hides) = defaults.get("annotate.hide_src_code", perf_config::boolean)
        {
            self.source = !hides;
            self.no_source = hides;
        }
        let notation =
            |value: &str| Notation::from_str(value, true).map_err(|_| format!("`{value}` is not att or intel"));
        self.disassembler_style =
            self.disassembler_style.or_else(|| defaults.get("annotate.disassembler_style", notation));
    }

    pub fn style(&self, has_source_by_default: bool) -> Style {
        use Percentages::*;
        let percent_type = PercentType {
            is_global: matches!(self.percent_type, Some(GlobalPeriod | GlobalHits)),
            is_of_hits: matches!(self.percent_type, Some(LocalHits | GlobalHits)),
        };
        let source = self.source || (has_source_by_default && !self.no_source);
        Style { percent_type, source, raw_bytes: self.asm_raw, ..Style::default() }
    }

    pub fn syntax(&self) -> Syntax {
        if self.disassembler_style == Some(Notation::Intel) { Syntax::Intel } else { Syntax::Att }
    }

    pub fn prefix(&self) -> Option<SourcePrefix> {
        self.prefix.clone().map(|folder| SourcePrefix { folder, strip: self.prefix_strip.unwrap_or(0) })
    }
}
