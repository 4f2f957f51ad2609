//! The parts of a sample as bytes, in the form that records have them.

use fastreport_format::{Branches, Endian, Reader, Words};

use crate::sample::{Branch, Ipc};

/// Room for a sample's stacks.
#[derive(Default)]
pub struct StackBytes {
    callchain: Vec<[u8; 8]>,
    branches: Vec<[u8; 8]>,
}

impl StackBytes {
    pub fn encode(&mut self, callchain: &[u64], branches: &[Branch]) -> (Words<'_>, Branches<'_>) {
        self.callchain.clear();
        self.callchain.extend(callchain.iter().map(|word| word.to_le_bytes()));
        self.branches.clear();
        self.branches.extend(
            branches.iter().flat_map(|branch| [branch.from.0, branch.to.0, branch.flags].map(u64::to_le_bytes)),
        );
        (
            Words::new(self.callchain.as_flattened(), Endian::Little),
            Branches::new(self.branches.as_flattened(), Endian::Little),
        )
    }
}

/// What a trace tells of an instruction or a branch that no field of a record holds. It travels as the raw data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlowDetails {
    /// For a branch, how many calls have not returned.
    pub depth: u64,
    pub ipc: Ipc,
}

impl FlowDetails {
    pub fn to_bytes(self) -> [[u8; 8]; 3] {
        [self.depth, self.ipc.instructions, self.ipc.cycles].map(u64::to_le_bytes)
    }

    pub fn parse(raw: &[u8]) -> Option<Self> {
        let mut from = Reader::new(raw, Endian::Little);
        Some(Self { depth: from.u64()?, ipc: Ipc { instructions: from.u64()?, cycles: from.u64()? } })
    }
}
