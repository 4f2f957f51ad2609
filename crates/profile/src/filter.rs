//! Choosing samples by what is on their stacks.

use regex::Regex;

use crate::builder::canonical;
use crate::{Context, Profile, StackFold};

/// Patterns that are searched for in the label and the object name of each frame.
#[derive(Clone, Debug, Default)]
pub struct StackFilter {
    /// Keep only samples with a frame that matches.
    pub focus: Option<Regex>,
    /// Drop samples with a frame that matches.
    pub ignore: Option<Regex>,
}

impl StackFilter {
    pub fn is_empty(&self) -> bool {
        self.focus.is_none() && self.ignore.is_none()
    }
}

impl Profile {
    /// The samples that pass `filter`. The trust summary and the activity still describe the whole recordings.
    pub fn filtered(mut self, filter: &StackFilter) -> Self {
        if filter.is_empty() {
            return self;
        }
        let matches: Vec<(bool, bool)> = (self.frames.iter())
            .map(|frame| {
                let (label, object) = (self.label(frame), &self.object(frame.object).name);
                let found = |pattern: &Regex| pattern.is_match(&label) || pattern.is_match(object);
                (filter.focus.as_ref().is_some_and(found), filter.ignore.as_ref().is_some_and(found))
            })
            .collect();
        let mut rows = std::mem::take(&mut self.rows);
        let mut verdicts = StackFold::new(&self, (filter.focus.is_none(), false));
        rows.retain(|row| {
            let (focused, ignored) = verdicts.fold(row.stack, |(focused, ignored), frame| {
                let (focus, ignore) = matches[frame.index()];
                (focused || focus, ignored || ignore)
            });
            focused && !ignored
        });
        canonical(Self { rows, ..self })
    }

    /// The samples whose context `keep` accepts.
    pub fn retained(mut self, keep: impl Fn(&Context) -> bool) -> Self {
        let kept: Vec<bool> = self.contexts.iter().map(keep).collect();
        if !kept.contains(&false) {
            return self;
        }
        self.rows.retain(|row| kept[row.context.index()]);
        canonical(self)
    }
}
