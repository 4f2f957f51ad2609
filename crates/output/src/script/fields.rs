//! Which fields each event's lines have: perf's defaults, changed by `-F`, less what was not sampled.

use fastreport_format::{Attr, field};
use fastreport_passes::model::{EventInfo, Itrace, TraceEvent};

macro_rules! fields {
    ($($variant:ident $name:literal $needs:expr),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Field { $($variant),* }

        /// Each field, its name, and the sample fields of which it needs one.
        const FIELDS: &[(Field, &str, u64)] = &[$((Field::$variant, $name, $needs)),*];
    };
}
fields! {
    Comm "comm" 0, Tid "tid" field::TID, Pid "pid" field::TID, Time "time" field::TIME, Cpu "cpu" field::CPU,
    Event "event" 0, Trace "trace" 0, Ip "ip" field::IP, Symbol "sym" 0, Dso "dso" 0, DsoOffset "dsoff" 0,
    Addr "addr" field::ADDR, SymbolOffset "symoff" 0, SourceLine "srcline" 0, Period "period" 0,
    InterruptRegisters "iregs" field::REGS_INTR, UserRegisters "uregs" field::REGS_USER,
    Branches "brstack" field::BRANCH_STACK, BranchSymbols "brstacksym" field::BRANCH_STACK,
    BranchOffsets "brstackoff" field::BRANCH_STACK, Flags "flags" 0, DataSource "data_src" field::DATA_SRC,
    Weight "weight" field::WEIGHT | field::WEIGHT_STRUCT, PhysicalAddress "phys_addr" field::PHYS_ADDR, Misc "misc" 0,
    TimeOfDay "tod" field::TIME, DataPageSize "data_page_size" field::DATA_PAGE_SIZE,
    CodePageSize "code_page_size" field::CODE_PAGE_SIZE, InstructionLatency "ins_lat" field::WEIGHT_STRUCT,
    RetireLatency "retire_lat" field::WEIGHT_STRUCT, Cgroup "cgroup" field::CGROUP,
    Payload "synth" 0, CallIndent "callindent" 0, Ipc "ipc" 0, InstructionBytes "insn" field::IP,
    InstructionLength "insnlen" field::IP, Disassembly "disasm" field::IP, SourceCode "srccode" field::IP,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Fields(u64);

impl Fields {
    fn of(fields: &[Field]) -> Self {
        Self(fields.iter().fold(0, |set, &field| set | 1 << field as u32))
    }

    #[inline(always)]
    pub fn has(self, field: Field) -> bool {
        self.0 >> field as u32 & 1 == 1
    }

    /// Whether there is any field but those of a plain line.
    #[inline(always)]
    pub fn has_rare(self) -> bool {
        use Field::*;
        self.0 & !Self::of(&[Comm, Tid, Pid, Time, Cpu, Event, Ip, Symbol, Dso, SymbolOffset, Period]).0 != 0
    }

    pub fn with(self, field: Field) -> Self {
        Self(self.0 | Self::of(&[field]).0)
    }

    pub fn without(self, field: Field) -> Self {
        Self(self.0 & !Self::of(&[field]).0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

/// The kinds of event that `-F KIND:...` tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Hardware,
    Software,
    Tracepoint,
    Raw,
    Breakpoint,
    Other,
}

impl Kind {
    /// `pmu` is the name of the event's type, if it is not a fixed one.
    pub fn of(attr: &Attr, pmu: Option<&str>) -> Self {
        match attr.kind {
            Attr::HARDWARE => Self::Hardware,
            Attr::SOFTWARE => Self::Software,
            Attr::TRACEPOINT => Self::Tracepoint,
            Attr::RAW => Self::Raw,
            Attr::BREAKPOINT => Self::Breakpoint,
            _ if pmu.is_some_and(|name| name.starts_with("cpu") || name.starts_with("armv")) => Self::Raw,
            _ => Self::Other,
        }
    }
}

/// One `-F`.
#[derive(Clone, Debug)]
pub struct FieldChoice {
    kind: Option<Kind>,
    /// Whether the list starts from nothing rather than from the defaults.
    replaces: bool,
    added: Fields,
    removed: Fields,
}

impl FieldChoice {
    /// Has a trace's decoder work out what these fields show.
    pub fn prepare(&self, mut itrace: Itrace) -> Itrace {
        if self.added.has(Field::CallIndent) {
            itrace = itrace.with_depths();
        }
        if self.added.has(Field::Ipc) {
            itrace = itrace.with_ipc();
        }
        itrace
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let (kind, list) = text.split_once(':').map_or((None, text), |(kind, list)| (Some(kind), list));
        let kinds = [
            ("hw", Kind::Hardware),
            ("sw", Kind::Software),
            ("trace", Kind::Tracepoint),
            ("raw", Kind::Raw),
            ("break", Kind::Breakpoint),
            ("synth", Kind::Other),
        ];
        let kind = kind.map(|name| {
            kinds
                .iter()
                .find(|kind| kind.0 == name)
                .map(|kind| kind.1)
                .ok_or("the event types are hw, sw, trace, raw, break and synth")
        });
        let words: Vec<_> = list.split(',').filter(|word| !word.is_empty()).collect();
        let signed = words.iter().filter(|word| word.starts_with(['+', '-'])).count();
        if signed != 0 && signed != words.len() {
            return Err("a list cannot mix +field and -field with plain fields".into());
        }
        let mut choice = Self {
            kind: kind.transpose()?,
            replaces: signed == 0,
            added: Fields::default(),
            removed: Fields::default(),
        };
        for word in words {
            let name = word.trim_start_matches(['+', '-']);
            let known = || FIELDS.iter().map(|field| field.1).collect::<Vec<_>>().join(", ");
            let field = FIELDS
                .iter()
                .find(|field| field.1 == name)
                .ok_or_else(|| format!("the field `{name}` is not supported; the fields are {}", known()))?;
            if word.starts_with('-') { &mut choice.removed } else { &mut choice.added }.0 |= Fields::of(&[field.0]).0;
        }
        if choice.kind.is_none() && choice.replaces && choice.added.is_empty() {
            return Err("no fields are left for any event".into());
        }
        Ok(choice)
    }
}

/// A field that was asked for and that no event has. Leaving it out would shift the columns that a script reads.
pub(super) fn unavailable(events: &[EventInfo], choices: &[FieldChoice]) -> Option<&'static str> {
    let asked = choices
        .iter()
        .filter(|choice| choice.kind.is_none())
        .fold(0, |set, choice| (set | choice.added.0) & !choice.removed.0);
    let has = |needs| events.iter().any(|event| event.attr.samples(needs) || event.synthesized.is_some());
    FIELDS.iter().find(|&&(field, _, needs)| needs != 0 && Fields(asked).has(field) && !has(needs)).map(|field| field.1)
}

/// `perf2bolt` asks every recording for addresses, and goes on without them only if it is told so in these words.
pub(super) fn no_addresses(event: &EventInfo) -> String {
    format!(
        "Samples for '{}' event do not have ADDR attribute set. Cannot print 'addr' field. \
         Leave it out of --fields, or record with -d",
        event.name
    )
}

/// The fields of an event's lines, and whether the user has listed them all. `stacks` says that stacks are shown.
/// In a recording with decoded trace, no field is insisted on: the event that recorded the trace has few, and no samples.
pub(super) fn fields_of(
    event: &EventInfo,
    kind: Kind,
    choices: &[FieldChoice],
    stacks: bool,
    has_trace: bool,
) -> Result<(Fields, bool), String> {
    use Field::*;
    let start = Fields::of(&[Comm, Tid, Cpu, Time, Event]).0;
    let location = Fields::of(&[Ip, Symbol, SymbolOffset, Dso]).0;
    let memory =
        [Addr, DataSource, Weight, PhysicalAddress, DataPageSize, CodePageSize, InstructionLatency, RetireLatency];
    let own_choices = || choices.iter().filter(|choice| choice.kind.is_none_or(|own| own == kind));
    let mut fields = match kind {
        Kind::Tracepoint => {
            start | Fields::of(&[Trace]).0 | if stacks && own_choices().next().is_none() { location } else { 0 }
        }
        _ if TraceEvent::with_payload(&event.attr).is_some() => start | location | Fields::of(&[Payload]).0,
        Kind::Raw => start | location | Fields::of(&[Period]).0 | Fields::of(&memory).0,
        _ => start | location | Fields::of(&[Period]).0,
    };
    let mut asked = 0;
    let mut changed = false;
    for choice in own_choices() {
        let update = |set: u64| (if choice.replaces { 0 } else { set } | choice.added.0) & !choice.removed.0;
        fields = update(fields);
        asked = update(asked);
        changed = changed || choice.replaces || choice.removed.has(Addr);
    }
    for &(field, name, needs) in FIELDS.iter().filter(|field| field.2 != 0 && !event.attr.samples(field.2)) {
        // Branch stacks and the like are simply absent from the other events' lines, but perf insists on these.
        let essential = needs & (field::TRAILER | field::IP | field::ADDR) != 0 && field != Cpu;
        if event.synthesized.is_some() && field == Addr {
            continue;
        }
        if Fields(asked).has(field) && essential && !event.attr.is_dummy() && !has_trace {
            if field == Addr {
                return Err(no_addresses(event));
            }
            return Err(format!(
                "the samples of `{}` have no `{name}`; leave it out of --fields, or record it",
                event.name
            ));
        }
        fields &= !Fields::of(&[field]).0;
    }
    Ok((Fields(fields), changed))
}
