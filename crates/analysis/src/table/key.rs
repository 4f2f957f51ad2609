//! The columns that a report can have.

use fastreport_passes::recording::Capabilities;

/// One of the things that a memory sample's data source says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aspect {
    Operation,
    Level,
    Snoop,
    Tlb,
    Locked,
    Blocked,
}

impl Aspect {
    /// The bits of a data source that this aspect is made of.
    pub(crate) fn mask(self) -> u64 {
        match self {
            Self::Operation => 0x1f,
            Self::Level => 0x3fff << 5 | 0x1f << 33 | 7 << 43,
            Self::Snoop => 0x1f << 19 | 3 << 38,
            Self::Tlb => 0x7f << 26,
            Self::Locked => 3 << 24,
            Self::Blocked => 7 << 40,
        }
    }
}

/// One end of a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    From,
    To,
}

/// One of the latencies in a sample's weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Latency {
    Weight,
    Instruction,
    Stage,
}

/// What tells rows apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    Comm,
    /// perf's `pid`, which is the thread.
    Thread,
    Process,
    Dso,
    Symbol,
    SymbolOffset,
    SymbolSize,
    SourceLine,
    SourceFile,
    Cpu,
    Socket,
    Time,
    Parent,
    Cgroup,
    CgroupId,
    Trace,
    /// A field of a tracepoint, perhaps of one event only.
    Field {
        event: Option<String>,
        name: String,
    },
    Host,
    Recording,
    BranchDso(End),
    BranchSymbol(End),
    BranchAddress(End),
    BranchLine(End),
    Mispredict,
    Abort,
    InTransaction,
    Cycles,
    /// The cell shows the latency of one sample, or the `total` over the row's.
    Latency {
        which: Latency,
        total: bool,
    },
    Memory(Aspect),
    DataSymbol,
    DataDso,
    PhysicalAddress,
    DataPageSize,
    CodePageSize,
    /// What the thread was doing: running, or waiting in one way or another.
    State,
    /// The thread that ended a wait.
    Waker,
    /// How many threads were running.
    Parallelism,
}

/// What is added up in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Children,
    Overhead,
    Kernel,
    User,
    GuestKernel,
    GuestUser,
    Samples,
    Period,
    /// The period, with each sample's divided by the number of threads that were running.
    Latency,
    ChildrenLatency,
    /// The period as a length of time, the number of samples and the longest wait. In a table with Children, all three
    /// take in the row's callees.
    Duration,
    Waits,
    Longest,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Column {
    Measure(Measure),
    Key(Key),
}

const fn key(name: &'static str, heading: &'static str, key: Key) -> (&'static str, &'static str, Column) {
    (name, heading, Column::Key(key))
}

/// Names and headings. An abbreviation means the first name that it fits.
static COLUMNS: &[(&str, &str, Column)] = &[
    ("overhead", "Overhead", Column::Measure(Measure::Overhead)),
    ("overhead_children", "Children", Column::Measure(Measure::Children)),
    ("overhead_sys", "sys", Column::Measure(Measure::Kernel)),
    ("overhead_us", "usr", Column::Measure(Measure::User)),
    ("overhead_guest_sys", "guest sys", Column::Measure(Measure::GuestKernel)),
    ("overhead_guest_us", "guest usr", Column::Measure(Measure::GuestUser)),
    ("sample", "Samples", Column::Measure(Measure::Samples)),
    ("period", "Period", Column::Measure(Measure::Period)),
    key("pid", "    Pid:Command", Key::Thread),
    key("tgid", "   Tgid:Command", Key::Process),
    key("comm", "Command", Key::Comm),
    key("dso", "Shared Object", Key::Dso),
    key("symbol", "Symbol", Key::Symbol),
    key("symoff", "Symbol Offset", Key::SymbolOffset),
    key("symbol_size", "Symbol size", Key::SymbolSize),
    key("parent", "Parent symbol", Key::Parent),
    key("cpu", "CPU", Key::Cpu),
    key("socket", "Socket", Key::Socket),
    key("srcline", "Source:Line", Key::SourceLine),
    key("srcfile", "Source File", Key::SourceFile),
    key("trace", "Trace output", Key::Trace),
    key("cgroup", "Cgroup", Key::Cgroup),
    key("cgroup_id", "cgroup id (dev/inode)", Key::CgroupId),
    key("time", "Time", Key::Time),
    key("host", "Host", Key::Host),
    key("recording", "Recording", Key::Recording),
    key("local_weight", "Local Weight", Key::Latency { which: Latency::Weight, total: false }),
    key("weight", "Weight", Key::Latency { which: Latency::Weight, total: true }),
    key("local_ins_lat", "Local INSTR Latency", Key::Latency { which: Latency::Instruction, total: false }),
    key("ins_lat", "INSTR Latency", Key::Latency { which: Latency::Instruction, total: true }),
    key("local_p_stage_cyc", "Local Retire Latency", Key::Latency { which: Latency::Stage, total: false }),
    key("p_stage_cyc", "Retire Latency", Key::Latency { which: Latency::Stage, total: true }),
    key("code_page_size", "Code Page Size", Key::CodePageSize),
    key("dso_from", "Source Shared Object", Key::BranchDso(End::From)),
    key("dso_to", "Target Shared Object", Key::BranchDso(End::To)),
    key("symbol_from", "Source Symbol", Key::BranchSymbol(End::From)),
    key("symbol_to", "Target Symbol", Key::BranchSymbol(End::To)),
    key("addr_from", "Source Address", Key::BranchAddress(End::From)),
    key("addr_to", "Target Address", Key::BranchAddress(End::To)),
    key("srcline_from", "From Source:Line", Key::BranchLine(End::From)),
    key("srcline_to", "To Source:Line", Key::BranchLine(End::To)),
    key("mispredict", "Branch Mispredicted", Key::Mispredict),
    key("abort", "Transaction abort", Key::Abort),
    key("in_tx", "Branch in transaction", Key::InTransaction),
    key("cycles", "Basic Block Cycles", Key::Cycles),
    key("symbol_daddr", "Data Symbol", Key::DataSymbol),
    key("dso_daddr", "Data Object", Key::DataDso),
    key("mem", "Memory access", Key::Memory(Aspect::Level)),
    key("snoop", "Snoop", Key::Memory(Aspect::Snoop)),
    key("tlb", "TLB access", Key::Memory(Aspect::Tlb)),
    key("locked", "Locked", Key::Memory(Aspect::Locked)),
    key("blocked", "Blocked", Key::Memory(Aspect::Blocked)),
    key("phys_daddr", "Data Physical Address", Key::PhysicalAddress),
    key("data_page_size", "Data Page Size", Key::DataPageSize),
    key("parallelism", "Parallelism", Key::Parallelism),
    key("state", "State", Key::State),
    key("waker", "    Tid:Waker", Key::Waker),
    ("latency", "Latency", Column::Measure(Measure::Latency)),
    ("latency_children", "Latency", Column::Measure(Measure::ChildrenLatency)),
    ("duration", "Time", Column::Measure(Measure::Duration)),
    ("waits", "Waits", Column::Measure(Measure::Waits)),
    ("longest", "Longest", Column::Measure(Measure::Longest)),
];

/// The last names have no abbreviations, which would hide such fields of tracepoints as `stat` and `wait`.
const UNABBREVIATED: usize = 7;

impl Column {
    /// A column by its name in `--sort` or `--fields`, or by a start of it.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let whole = COLUMNS.iter().find(|column| column.0 == name);
        let abbreviated = &COLUMNS[..COLUMNS.len() - UNABBREVIATED];
        whole
            .or_else(|| abbreviated.iter().find(|column| !name.is_empty() && column.0.starts_with(&name)))
            .map(|column| column.2.clone())
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        COLUMNS.iter().map(|column| column.0)
    }

    pub fn name(&self) -> &str {
        self.name_and_heading().0
    }

    pub fn heading(&self) -> &str {
        self.name_and_heading().1
    }

    pub(super) fn measure(&self) -> Option<Measure> {
        if let Self::Measure(measure) = self { Some(*measure) } else { None }
    }

    pub fn key(&self) -> Option<&Key> {
        if let Self::Key(key) = self { Some(key) } else { None }
    }

    fn name_and_heading(&self) -> (&str, &str) {
        match self {
            Self::Key(Key::Field { name, .. }) => (name, name),
            _ => COLUMNS.iter().find(|column| column.2 == *self).map_or(("", ""), |column| (column.0, column.1)),
        }
    }
}

impl Key {
    pub fn name(&self) -> &str {
        match self {
            Self::Field { name, .. } => name,
            _ => COLUMNS.iter().find(|column| column.2.key() == Some(self)).map_or("", |column| column.0),
        }
    }

    /// Whether a kind of input can have what the key needs.
    pub(super) fn is_within(&self, capabilities: Capabilities) -> bool {
        use Key::*;
        match self {
            Comm | Thread | Process | Dso | Symbol | Cpu | Parent | Host | Recording => true,
            // These have checks of their own.
            State | Waker | Parallelism => true,
            Time => capabilities.times,
            SymbolOffset | SymbolSize | SourceLine | SourceFile => capabilities.addresses,
            _ => capabilities.details,
        }
    }

    /// Whether each frame of a stack has its own value, rather than the sample one for all.
    pub fn is_per_frame(&self) -> bool {
        matches!(
            self,
            Self::Dso | Self::Symbol | Self::SymbolOffset | Self::SymbolSize | Self::SourceLine | Self::SourceFile
        )
    }

    pub fn is_per_branch(&self) -> bool {
        use Key::*;
        matches!(
            self,
            BranchDso(_)
                | BranchSymbol(_)
                | BranchAddress(_)
                | BranchLine(_)
                | Mispredict
                | Abort
                | InTransaction
                | Cycles
        )
    }
}
