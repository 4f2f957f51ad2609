//! The columns that samples can have. Their names and types do not depend on what was sampled, but for the fields of
//! tracepoints.

use fastreport_format::field;
use fastreport_passes::model::EventInfo;
use fastreport_tracepoint::{Field, ValueType};

use crate::table::End;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ItemType {
    Int32,
    UInt32,
    Int64,
    UInt64,
    /// Text of which a recording has only so many values.
    Name,
    /// Text that may differ in every sample.
    Text,
}

/// How many items a cell has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    One,
    Optional,
    List,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub item_type: ItemType,
    pub shape: Shape,
    pub(super) content: Content,
    /// The sample fields of which an event needs one to have a value. Zero if it needs none.
    pub(super) needs: u64,
}

#[derive(Clone, Debug)]
pub(super) enum Content {
    Event,
    Host,
    Recording,
    Comm,
    ProcessName,
    ThreadName,
    Pid,
    Tid,
    Cpu,
    Time,
    Samples,
    Period,
    Dso,
    Symbol,
    Stack,
    Ip,
    SymbolOffset,
    DsoOffset,
    SourceLine,
    Mode,
    TimeOfDay,
    Addr,
    PhysicalAddress,
    DataSource,
    Weight,
    InstructionLatency,
    RetireLatency,
    DataPageSize,
    CodePageSize,
    Cgroup,
    State,
    Waker,
    BranchFlags,
    InterruptRegisters,
    UserRegisters,
    BranchAddress(End),
    BranchOffset(End),
    BranchSymbol(End),
    BranchMispredicted,
    BranchCycles,
    TraceText,
    /// By event.
    TraceField(Vec<Option<Field>>),
}

/// The columns of a saved profile, which lead [`fixed`].
const USUAL: usize = 15;

fn fixed() -> Vec<Column> {
    use End::*;
    use ItemType::*;
    use Shape::*;
    let weights = field::WEIGHT | field::WEIGHT_STRUCT;
    let columns = [
        ("event", Name, One, Content::Event, 0),
        ("host", Name, One, Content::Host, 0),
        ("recording", Name, One, Content::Recording, 0),
        ("comm", Name, One, Content::Comm, 0),
        ("process_name", Name, One, Content::ProcessName, 0),
        ("thread_name", Name, One, Content::ThreadName, 0),
        ("pid", Int32, Optional, Content::Pid, 0),
        ("tid", Int32, Optional, Content::Tid, 0),
        ("cpu", UInt32, Optional, Content::Cpu, 0),
        ("time", UInt64, Optional, Content::Time, 0),
        ("samples", UInt64, One, Content::Samples, 0),
        ("period", UInt64, One, Content::Period, 0),
        ("dso", Name, One, Content::Dso, 0),
        ("symbol", Name, One, Content::Symbol, 0),
        ("stack", Name, List, Content::Stack, 0),
        ("ip", UInt64, Optional, Content::Ip, field::IP),
        ("symoff", UInt64, Optional, Content::SymbolOffset, 0),
        ("dsoff", UInt64, Optional, Content::DsoOffset, 0),
        ("srcline", Name, Optional, Content::SourceLine, 0),
        ("misc", Name, One, Content::Mode, 0),
        ("tod", UInt64, Optional, Content::TimeOfDay, field::TIME),
        ("addr", UInt64, Optional, Content::Addr, field::ADDR),
        ("phys_addr", UInt64, Optional, Content::PhysicalAddress, field::PHYS_ADDR),
        ("data_src", UInt64, Optional, Content::DataSource, field::DATA_SRC),
        ("weight", UInt64, Optional, Content::Weight, weights),
        ("ins_lat", UInt32, Optional, Content::InstructionLatency, field::WEIGHT_STRUCT),
        ("retire_lat", UInt32, Optional, Content::RetireLatency, field::WEIGHT_STRUCT),
        ("data_page_size", UInt64, Optional, Content::DataPageSize, field::DATA_PAGE_SIZE),
        ("code_page_size", UInt64, Optional, Content::CodePageSize, field::CODE_PAGE_SIZE),
        ("cgroup", Name, Optional, Content::Cgroup, field::CGROUP),
        ("state", Name, One, Content::State, 0),
        ("waker", Int32, Optional, Content::Waker, 0),
        ("flags", Text, Optional, Content::BranchFlags, 0),
        ("iregs", UInt64, List, Content::InterruptRegisters, field::REGS_INTR),
        ("uregs", UInt64, List, Content::UserRegisters, field::REGS_USER),
        ("brstack_from", UInt64, List, Content::BranchAddress(From), field::BRANCH_STACK),
        ("brstack_to", UInt64, List, Content::BranchAddress(To), field::BRANCH_STACK),
        ("brstack_mispredicted", UInt32, List, Content::BranchMispredicted, field::BRANCH_STACK),
        ("brstack_cycles", UInt32, List, Content::BranchCycles, field::BRANCH_STACK),
        ("brstackoff_from", UInt64, List, Content::BranchOffset(From), field::BRANCH_STACK),
        ("brstackoff_to", UInt64, List, Content::BranchOffset(To), field::BRANCH_STACK),
        ("brstacksym_from", Name, List, Content::BranchSymbol(From), field::BRANCH_STACK),
        ("brstacksym_to", Name, List, Content::BranchSymbol(To), field::BRANCH_STACK),
        ("trace", Text, Optional, Content::TraceText, 0),
    ];
    columns
        .map(|(name, item_type, shape, content, needs)| Column { name: name.into(), item_type, shape, content, needs })
        .into()
}

/// A column for each name that a field of a tracepoint has. A name in `taken` gets the prefix `trace_`.
fn traced(events: &[EventInfo], taken: &[Column]) -> Vec<Column> {
    let mut columns = Vec::<Column>::new();
    let all_fields = events.iter().flat_map(|event| &event.tracepoint).flat_map(|format| format.fields());
    for first in all_fields {
        let is_taken = RESERVED.contains(&first.name()) || taken.iter().any(|column| column.name == first.name());
        let name = format!("{}{}", if is_taken { "trace_" } else { "" }, first.name());
        if columns.iter().any(|column| column.name == name) {
            continue;
        }
        let field_of = |event: &EventInfo| event.tracepoint.as_ref()?.field(first.name()).cloned();
        let fields: Vec<_> = events.iter().map(field_of).collect();
        let number = |signed| if signed { ItemType::Int64 } else { ItemType::UInt64 };
        let (item_type, shape) = match fields.iter().flatten().map(Field::value_type).reduce(common_type) {
            Some(ValueType::Integer { signed }) => (number(signed), Shape::Optional),
            Some(ValueType::Integers { signed }) => (number(signed), Shape::List),
            Some(ValueType::Text) | None => (ItemType::Text, Shape::Optional),
        };
        columns.push(Column { name, item_type, shape, content: Content::TraceField(fields), needs: 0 });
    }
    columns
}

/// Names that are no column here, and that no tracepoint's field may take either.
const RESERVED: [&str; 5] = ["schema_version", "sym", "brstack", "brstackoff", "brstacksym"];

/// The type for a field that two events have.
fn common_type(a: ValueType, b: ValueType) -> ValueType {
    use ValueType::*;
    match (a, b) {
        (Integer { signed: a }, Integer { signed: b }) => Integer { signed: a || b },
        (Integers { signed: a }, Integers { signed: b }) => Integers { signed: a || b },
        _ => Text,
    }
}

/// Which columns are wanted. A name is a column's, or one of `script`'s fields, which may stand for several.
#[derive(Clone, Debug, Default)]
pub struct ColumnChoice {
    /// In place of those of a saved profile.
    pub only: Vec<String>,
    pub added: Vec<String>,
    pub removed: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ColumnError {
    #[error("there is no column `{name}`; the columns are {known}")]
    Unknown { name: String, known: String },
    #[error("no event's samples have `{0}`; leave it out, or record it")]
    NotRecorded(String),
    #[error("no columns are left")]
    NoneLeft,
}

impl ColumnChoice {
    pub fn resolve(&self, events: &[EventInfo]) -> Result<Vec<Column>, ColumnError> {
        let mut all = fixed();
        all.extend(traced(events, &all));
        let named = |name: &String| {
            let stands_for = |column: &&Column| match name.as_str() {
                "sym" => column.name == "symbol",
                "trace" => matches!(column.content, Content::TraceText | Content::TraceField(_)),
                "brstack" | "brstackoff" | "brstacksym" => column.name.split('_').next() == Some(name),
                _ => column.name == *name,
            };
            let found: Vec<_> = all.iter().filter(stands_for).collect();
            let known = || Vec::from_iter(all.iter().map(|column| column.name.as_str())).join(", ");
            if found.is_empty() { Err(ColumnError::Unknown { name: name.clone(), known: known() }) } else { Ok(found) }
        };
        let mut chosen = if self.only.is_empty() { all[..USUAL].to_vec() } else { Vec::new() };
        for name in self.only.iter().chain(&self.added) {
            for column in named(name)? {
                if !events.iter().any(|event| column.is_in(event)) {
                    return Err(ColumnError::NotRecorded(name.clone()));
                }
                if chosen.iter().all(|known| known.name != column.name) {
                    chosen.push(column.clone());
                }
            }
        }
        for name in &self.removed {
            let removed = named(name)?;
            chosen.retain(|column| removed.iter().all(|removed| removed.name != column.name));
        }
        if chosen.is_empty() { Err(ColumnError::NoneLeft) } else { Ok(chosen) }
    }
}

impl Column {
    /// Whether an event's samples can have a value.
    #[inline]
    pub(super) fn is_in(&self, event: &EventInfo) -> bool {
        let is_target = matches!(self.content, Content::Addr) && event.synthesized.is_some();
        self.needs == 0 || event.attr.samples(self.needs) || is_target
    }
}
