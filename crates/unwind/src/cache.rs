//! One worker's recently used rules.

use fastreport_units::{AddressKind, FileOffset};
use gimli::UnwindContext;

use crate::rule::{General, Rule};
use crate::table::UnwindTable;

const SETS: usize = 2048;
const GENERAL_SLOTS: usize = 128;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Key {
    /// Twice the table's id, plus one for a return address. No table has the default.
    table: u64,
    offset: FileOffset,
}

impl Key {
    fn hash(self) -> usize {
        ((self.offset.0 ^ self.table.rotate_left(24)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize
    }
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line {
    key: Key,
    rule: Rule,
}

const _: () = assert!(size_of::<Line>() == 64);

/// Two-way associative with the latest hit first, so that the stream of leaf addresses evicts few return addresses.
#[derive(Default)]
pub(crate) struct Cache {
    /// Empty until the first lookup: most recordings need no unwinding.
    sets: Vec<[Line; 2]>,
    generals: Vec<(Key, General)>,
    context: Option<UnwindContext<usize>>,
    scratch: General,
    /// Where the last [`Rule::General`] that was returned is kept.
    latest: usize,
}

impl Cache {
    #[inline(always)]
    pub fn rule(&mut self, table: &UnwindTable, offset: FileOffset, kind: AddressKind) -> Rule {
        let key = Key { table: table.id << 1 | kind as u64, offset };
        let hash = key.hash();
        self.latest = hash % GENERAL_SLOTS;
        if let Some(set) = self.sets.get_mut(hash % SETS) {
            if set[1].key == key {
                set.swap(0, 1);
            }
            if set[0].key == key && (!matches!(set[0].rule, Rule::General) || self.generals[self.latest].0 == key) {
                return set[0].rule;
            }
        }
        self.load(table, key, kind)
    }

    /// The details of the [`Rule::General`] that [`rule`](Self::rule) just returned.
    pub fn general(&self) -> &General {
        &self.generals[self.latest].1
    }

    #[cold]
    fn load(&mut self, table: &UnwindTable, key: Key, kind: AddressKind) -> Rule {
        self.sets.resize(SETS, [Line { key: Key::default(), rule: Rule::Missing }; 2]);
        self.generals.resize_with(GENERAL_SLOTS, Default::default);
        let rule = table.rule(key.offset, kind, self.context.get_or_insert_default(), &mut self.scratch);
        if let Rule::General = rule {
            let (owner, general) = &mut self.generals[self.latest];
            *owner = key;
            std::mem::swap(general, &mut self.scratch);
        }
        let set = &mut self.sets[key.hash() % SETS];
        if set[0].key != key {
            set[1] = set[0];
        }
        set[0] = Line { key, rule };
        rule
    }
}
