//! The flags that several commands share.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use clap::Args;
use fastreport_analysis::Query;
use fastreport_analysis::selection::Selection;
use fastreport_format::field;
use fastreport_passes::model::{EventInfo, Itrace};
use fastreport_passes::pass2::CpuRange;
use fastreport_passes::recording::Recording;
use fastreport_passes::session::{Options, Session};
use fastreport_units::{Pid, Tid, TimeRange};
use regex::bytes::Regex;

use super::values::{self, Times};
use super::view::{self, ViewArgs};
use crate::failure::Failure;
use crate::{perf_config, pool};

/// Opening a recording mostly takes less. Work that is no phase of the session gets all workers after this.
const LONGEST_START: std::time::Duration = std::time::Duration::from_millis(3);

/// How the work is run.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Running")]
pub struct RunArgs {
    /// Threads to use [default: one for each CPU]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub jobs: Option<u16>,
    /// Print each phase's wall and CPU time to standard error
    #[arg(long)]
    pub timings: bool,
    /// Do not start a pager
    #[arg(long)]
    pub no_pager: bool,
    /// The size of a unit of work. Results do not depend on it, which is what tests use it to show
    #[arg(long, hide = true, value_name = "BYTES")]
    pub chunk_bytes: Option<u64>,
}

/// Where names come from.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Finding names")]
pub struct NameArgs {
    /// Look for the recorded machine's files under this directory
    #[arg(long, value_name = "DIR")]
    pub symfs: Option<PathBuf>,
    /// The recorded kernel's /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    pub kallsyms: Option<PathBuf>,
    /// The recorded kernel's vmlinux
    #[arg(short = 'k', long, value_name = "FILE")]
    pub vmlinux: Option<PathBuf>,
    /// A build-id cache or a `perf archive` bundle; may be repeated [default: perf's buildid.dir, or ~/.debug]
    #[arg(long, value_name = "PATH")]
    pub buildid_dir: Vec<PathBuf>,
    /// Fetch missing files from debuginfod servers [default: those in DEBUGINFOD_URLS]
    #[arg(long, value_name = "URLS", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    pub debuginfod: Option<String>,
    /// Use a file that has no build id even if it was replaced after it was recorded
    #[arg(long)]
    pub ignore_inodes: bool,
    /// Give stripped code one row for each function, not for each address
    #[arg(long)]
    pub group_stripped: bool,
    /// Show names as the symbol tables spell them
    #[arg(long, overrides_with = "demangle")]
    pub no_demangle: bool,
    #[arg(long, hide = true)]
    demangle: bool,
    /// Demangle the kernel's names too
    #[arg(long, overrides_with = "no_demangle_kernel")]
    pub demangle_kernel: bool,
    #[arg(long, hide = true)]
    no_demangle_kernel: bool,
    /// Do not show inlined functions in stacks
    #[arg(long, overrides_with = "inline")]
    pub no_inline: bool,
    /// Show inlined functions in stacks (the default)
    #[arg(long)]
    inline: bool,
    /// Show source files by their whole paths
    #[arg(long)]
    pub full_source_path: bool,
    /// What to make of Intel PT, CoreSight or SPE trace, in perf's letters
    ///
    /// iNi: every Nth instruction. b, c, r: branches, calls, returns. gN, lN: with a call chain or branch stack.
    /// sN: skip N samples. y, x, w, p, e: Intel PT's cycles, transactions, ptwrite, power events and errors.
    /// G, L: its stacks on ordinary samples. q, qq: quick, without code.
    /// f, m, t, a, M: SPE's L1, last-level, TLB, remote and memory events. Z, T: ignore or trust timestamps.
    #[arg(long, help_heading = "Hardware trace", value_name = "LETTERS", overrides_with = "no_itrace")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "")]
    itrace: Option<Itrace>,
    /// Do not decode hardware trace
    #[arg(long, help_heading = "Hardware trace")]
    no_itrace: bool,
    #[command(flatten)]
    view: ViewArgs,
}

/// Which samples count. `--dsos` is each command's own, as only `report` has a letter for it.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Choosing samples")]
pub struct SelectArgs {
    /// Only these commands
    #[arg(short, long, value_name = "COMM,...")]
    comms: Option<String>,
    /// Only these processes
    #[arg(long, value_name = "PID,...", value_delimiter = ',', allow_negative_numbers = true)]
    pid: Vec<i32>,
    /// Only these threads
    #[arg(long, value_name = "TID,...", value_delimiter = ',', allow_negative_numbers = true)]
    tid: Vec<i32>,
    /// Only these symbols
    #[arg(short = 'S', long, value_name = "NAME,...")]
    symbols: Option<String>,
    /// Only these CPUs, such as 0,4-7
    #[arg(short = 'C', long, value_name = "CPUS", value_delimiter = ',', value_parser = values::cpu_range)]
    cpu: Vec<CpuRange>,
    /// Only this time: START,STOP in seconds, or shares such as 10%/2 and 0%-10%
    #[arg(long, value_name = "RANGES", value_parser = |text: &str| Times::parse(text).map(|times| (times, text.to_owned())))]
    time: Option<(Times, String)>,
    /// Only this event
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// Only samples with a matching function or object in their stack
    #[arg(long, value_name = "REGEX", value_parser = Regex::new)]
    focus: Option<Regex>,
    /// Only samples with no matching function or object in their stack
    #[arg(long, value_name = "REGEX", value_parser = Regex::new)]
    ignore: Option<Regex>,
    /// Keep this many frames of each stack, from the leaf
    #[arg(long, value_name = "N", default_value_t = 127)]
    #[arg(value_parser = |text: &str| text.parse::<u64>().map(|depth| u16::try_from(depth).unwrap_or(u16::MAX)))]
    pub max_stack: u16,
}

impl RunArgs {
    /// Starts the threads, and a session on them.
    pub fn start(&self, mut options: Options) -> Result<Session, Failure> {
        let workers = pool::build(self.jobs.map_or(0, usize::from)).context("cannot start threads")?;
        options.chunk_bytes = self.chunk_bytes.unwrap_or(options.chunk_bytes);
        let session = Session::new(options);
        let progress = session.progress.clone();
        workers.start_after(move || progress.wait_for_work(LONGEST_START));
        Ok(session)
    }
}

impl NameArgs {
    pub fn options(&self) -> Result<Options, Failure> {
        for path in [&self.symfs, &self.kallsyms, &self.vmlinux].into_iter().flatten().chain(&self.buildid_dir) {
            path.metadata().with_context(|| path.display().to_string())?;
        }
        let from_environment = || std::env::var("DEBUGINFOD_URLS").ok().filter(|urls| !urls.trim().is_empty());
        let debuginfod = self.debuginfod.clone().map(|urls| {
            let missing =
                || Failure::Usage("--debuginfod needs servers: give --debuginfod=URL or set DEBUGINFOD_URLS".into());
            Some(urls).filter(|urls| !urls.is_empty()).or_else(from_environment).ok_or_else(missing)
        });
        let symbols = fastreport_symbols::Options {
            symfs: self.symfs.clone(),
            kallsyms: self.kallsyms.clone(),
            vmlinux: self.vmlinux.clone(),
            buildid_dirs: perf_config::buildid_dirs(&self.buildid_dir),
            debuginfod: debuginfod.transpose()?,
            ignore_inodes: self.ignore_inodes,
            group_stripped: self.group_stripped,
            demangled_aliases: !self.no_demangle,
            ..Default::default()
        };
        Ok(Options {
            symbols,
            demangle: !self.no_demangle,
            demangle_kernel: self.demangle_kernel,
            itrace: (!self.no_itrace).then(|| self.itrace.unwrap_or_default()),
            view: self.view.view(),
            ..Options::default()
        })
    }
}

impl SelectArgs {
    /// The query as far as it does not depend on the recordings. [`Self::fit`] completes it.
    pub fn query(&self, dsos: Option<&str>, names: &NameArgs) -> Result<Query, Failure> {
        let list = |text| values::names(text).map_err(|message| anyhow!(message));
        let selection = Selection {
            cpus: self.cpu.clone(),
            event: self.event.clone(),
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
            comms: list(self.comms.as_deref())?,
            pids: self.pid.iter().copied().map(Pid::from).collect(),
            tids: self.tid.iter().copied().map(Tid::from).collect(),
            symbols: list(self.symbols.as_deref())?,
            dsos: list(dsos)?,
            ..Selection::default()
        };
        Ok(names.view.complete(Query {
            selection,
            max_stack: self.max_stack.into(),
            no_inline: names.no_inline,
            ..Query::default()
        }))
    }

    pub fn time_text(&self) -> Option<String> {
        self.time.as_ref().map(|(_, text)| text.clone())
    }

    /// Refuses what the recordings cannot be filtered by, and works out the times, which may be shares of theirs.
    pub fn fit(&self, query: &Query, recordings: &[Recording]) -> Result<Query, Failure> {
        view::refuse_saved(query, recordings)?;
        let lacking =
            |field| recordings.iter().find(|recording| !recording.events.iter().any(|event| event.attr.samples(field)));
        if !self.cpu.is_empty()
            && let Some(recording) = lacking(field::CPU)
        {
            return Err(anyhow!("{}: --cpu needs each sample's CPU; record with --sample-cpu", recording.name).into());
        }
        if self.time.is_some()
            && let Some(saved) = recordings.iter().find(|recording| !recording.capabilities.times)
        {
            return Err(anyhow!("{}: --time needs the recording; a saved profile keeps no times", saved.name).into());
        }
        if self.time.is_some()
            && let Some(recording) = lacking(field::TIME)
        {
            return Err(anyhow!("{}: --time needs each sample's time; record with -T", recording.name).into());
        }
        if query.selection.socket.is_some()
            && let Some(saved) = recordings.iter().find(|recording| !recording.capabilities.details)
        {
            let cause = "a saved profile does not keep what --socket-filter needs; use the recording";
            return Err(Failure::Usage(format!("{}: {cause}", saved.name)));
        }
        let events: Vec<_> =
            recordings.iter().flat_map(|recording| EventInfo::distinct_names(&recording.events)).collect();
        if let Some(event) = self.event.as_ref().filter(|event| !events.contains(event)) {
            let events = Vec::from_iter(std::collections::BTreeSet::from_iter(events)).join(", ");
            return Err(Failure::Usage(format!("--event: `{event}` was not recorded; the events are {events}")));
        }
        let mut query = query.clone();
        if let Some((times, _)) = &self.time {
            let whole = recordings.iter().filter_map(Recording::sample_times).reduce(TimeRange::hull);
            query.selection.times = times.ranges(whole.unwrap_or(TimeRange::UNTIMED));
        }
        Ok(query)
    }
}
