//! The flags that turn doubts into an exit status, and those of `fastreport info` and `fastreport explain`.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::{Args, ValueEnum};
use fastreport_analysis::Query;
use fastreport_analysis::explain::Question;
use fastreport_output::trust::{bad_stacks, dropped, percent};
use fastreport_profile::Trust;
use fastreport_units::{RuntimeAddr, Tid, TimeRange, Timestamp};

use super::common::{NameArgs, RunArgs};
use super::values;
use crate::failure::Failure;

/// When a result that was made is still a failure. It is written all the same.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Failing on doubtful results (exit status 1)")]
pub struct CheckArgs {
    /// Fail if the recording is damaged, has lost samples or trace, or has no samples
    #[arg(long)]
    strict: bool,
    /// Fail if more than this share of the samples has no symbol, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    max_unresolved: Option<f64>,
    /// Fail if the kernel lost more than this share of the samples; --strict then allows that much
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    max_lost: Option<f64>,
    /// Fail if more than this share of the stacks ends early or passes through code without frame pointers
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    max_broken_stacks: Option<f64>,
}

/// The one recording that a command is about.
#[derive(Args, Debug)]
pub struct InputArgs {
    /// A perf.data file or a `perf record --threads` directory [default: perf.data]
    #[arg(value_name = "PATH", conflicts_with = "input")]
    path: Option<PathBuf>,
    /// The same as PATH; `-` is standard input
    #[arg(short, long, value_name = "PATH")]
    input: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum InfoFormat {
    Text,
    Json,
}

#[derive(Args, Debug)]
pub struct InfoArgs {
    #[command(flatten)]
    pub input: InputArgs,
    /// The format of the output [default: json if the output's name ends in .json, else text]
    #[arg(long, value_enum)]
    format: Option<InfoFormat>,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    pub names: NameArgs,
    #[command(flatten)]
    pub checks: CheckArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args, Debug)]
pub struct ExplainArgs {
    #[command(flatten)]
    pub input: InputArgs,
    /// The process, or one of its threads
    #[arg(long, visible_alias = "tid", allow_negative_numbers = true)]
    pid: i32,
    /// The address as it was sampled, in hexadecimal; `script -G` prints it
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    addr: RuntimeAddr,
    /// The time in seconds, as `script` prints it [default: that of the address's first sample]
    #[arg(long, value_name = "SECONDS", value_parser = moment)]
    time: Option<TimeRange>,
    #[command(flatten)]
    pub names: NameArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

impl CheckArgs {
    pub fn are_given(&self) -> bool {
        self.strict || self.max_lost.is_some() || self.need_samples()
    }

    fn need_samples(&self) -> bool {
        self.max_unresolved.is_some() || self.max_broken_stacks.is_some()
    }

    /// Refuses a check that could not fail, as the run does not read what it is about.
    pub fn refuse_unread(&self, header_only: bool, stats: bool) -> Result<(), Failure> {
        let flag = [("--header-only", header_only && self.are_given()), ("--stats", stats && self.need_samples())];
        flag.iter().find(|(_, conflicts)| *conflicts).map_or(Ok(()), |(flag, _)| {
            Err(Failure::Usage(format!("{flag} reads too little to check the recording; use `fastreport info`")))
        })
    }

    /// Makes a query read what the checks are about.
    pub fn widen(&self, query: Query) -> Query {
        Query { judge_stacks: self.need_stacks(), ..query }
    }

    pub fn is_strict(&self) -> bool {
        self.strict
    }

    /// Whether a check is about stacks.
    pub fn need_stacks(&self) -> bool {
        self.max_broken_stacks.is_some()
    }

    /// `samples` is how many the run has read.
    pub fn judge(&self, trust: &Trust, samples: u64) -> Result<(), Failure> {
        let lost = dropped(trust);
        let faults = [
            (!trust.damage.is_empty(), "the recording is damaged".to_owned()),
            (lost > 0 && self.max_lost.is_none(), format!("the kernel lost {lost} samples")),
            (!trust.trace_losses.is_empty(), "the hardware trace has gaps".to_owned()),
            (samples == 0, "there are no samples".to_owned()),
        ];
        let faults =
            faults.into_iter().filter(|fault| self.strict && fault.0).map(|fault| format!("--strict: {}", fault.1));
        let shares = [
            ("--max-unresolved", self.max_unresolved, trust.unresolved_samples(), samples, "samples have no name"),
            ("--max-lost", self.max_lost, lost, samples.saturating_add(lost), "samples were lost"),
            ("--max-broken-stacks", self.max_broken_stacks, bad_stacks(trust), samples, "stacks are broken"),
        ];
        let excesses = shares.into_iter().filter_map(|(flag, limit, part, whole, what)| {
            let limit = limit?;
            let share = percent(part, whole);
            (share > limit).then(|| format!("{flag} {limit}%: {part} of {whole} {what} ({share:.2}%)"))
        });
        let failed: Vec<_> = faults.chain(excesses).collect();
        if failed.is_empty() { Ok(()) } else { Err(anyhow!("{}", failed.join("; ")).into()) }
    }
}

impl InputArgs {
    pub fn path(&self) -> PathBuf {
        super::inputs(self.path.iter().chain(&self.input).cloned().collect()).swap_remove(0)
    }
}

impl InfoArgs {
    /// `None` is standard output.
    pub fn output(&self) -> Option<&std::path::Path> {
        self.output.as_deref().filter(|path| path.as_os_str() != "-")
    }

    pub fn format(&self) -> InfoFormat {
        let is_json = self.json || self.output().is_some_and(|path| path.extension().is_some_and(|end| end == "json"));
        self.format.unwrap_or(if is_json { InfoFormat::Json } else { InfoFormat::Text })
    }
}

impl ExplainArgs {
    pub fn question(&self) -> Question {
        Question { tid: Tid::from(self.pid), address: self.addr, times: self.time }
    }
}

fn share(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|number| (0.0..=100.0).contains(number)).ok_or("expected a percentage from 0% to 100%")
}

fn address(text: &str) -> Result<RuntimeAddr, &'static str> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")).unwrap_or(text);
    u64::from_str_radix(digits, 16)
        .map(RuntimeAddr)
        .map_err(|_| "expected a hexadecimal address such as 0x7f12a4c01230")
}

/// The nanoseconds that a time stands for. `script` cuts times to microseconds, so fewer decimals mean a range.
fn moment(text: &str) -> Result<TimeRange, &'static str> {
    let text = text.strip_suffix(':').unwrap_or(text);
    let seconds = if text.is_empty() { None } else { values::seconds(text) };
    let first = Timestamp(seconds.ok_or("expected seconds, such as 1234.567890")?);
    let decimals = text.split_once('.').map_or(0, |(_, part)| part.len() as u32);
    Ok(TimeRange { first, last: first.saturating_add(10u64.pow(9 - decimals.max(6)) - 1) })
}
