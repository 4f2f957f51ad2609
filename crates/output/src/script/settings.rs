//! What `script` is asked to print, and how that comes out for each event.

use super::fields::{Field, FieldChoice, Fields};

/// Stands for a time that depends on the entries before, until the writer knows them. Names never hold it unescaped.
pub(super) const TIME_MARK: u8 = 1;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub fields: Vec<FieldChoice>,

    pub nanoseconds: bool,
    pub times: Times,
    pub hide_stacks: bool,

    pub full_source_path: bool,
    /// Stacks end at any of these functions.
    pub stop_at: Vec<String>,
    pub show: Shown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Times {
    #[default]
    Absolute,
    SinceFirst,
    SincePrevious,
}

/// The records that are shown beside samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shown {
    pub tasks: bool,
    pub mappings: bool,
    pub switches: bool,
    pub losses: bool,
    pub cgroups: bool,
}

/// How the samples of one event are printed.
pub(super) struct Layout {
    pub fields: Fields,
    /// The padded name, with its colon.
    pub label: Vec<u8>,
    pub has_stack: bool,
    /// Whether a sample is a branch from `ip` to `addr`, and whether that target is shown.
    pub is_branch: bool,
    pub shows_target: bool,
    /// Whether `addr` is worth looking up.
    pub addr_is_mapped: bool,
    /// Events whose frames are printed alike have the same number.
    pub frame_style: u32,
}

impl Layout {
    /// Whether a line ends with the two ends of a branch, and has only the usual fields before them.
    #[inline(always)]
    pub fn is_plain_branch(&self) -> bool {
        self.shows_target
            && !self.has_stack
            && self.fields.has(Field::Ip)
            && !self.fields.without(Field::Addr).has_rare()
    }
}
