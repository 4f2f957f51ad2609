//! Cutting a run's changes down to what later files need, so that the history does not grow with the run.

use fastreport_units::{Moment, Pid, Tid};
use foldhash::{HashMap, HashSet};

use crate::pass1::changes::{Change, ChangeKind};

/// Keeps, in order of time, the changes of the tasks that are alive at the end and of those that they descend from.
pub(super) fn of_the_living(mut changes: Vec<Change>) -> Vec<Change> {
    // The recorder describes the kernel anew in each file.
    changes.retain(|change| !change.kind.subject().pid.is_none());
    changes.sort_by_key(|change| change.moment);
    let mut living = HashMap::<Tid, Pid>::default();
    for change in &changes {
        let ids = change.kind.subject();
        match change.kind {
            ChangeKind::Exit { .. } => living.remove(&ids.tid),
            _ => living.insert(ids.tid, ids.pid),
        };
    }
    let mut needed: HashSet<Tid> = living.into_iter().flat_map(|(tid, pid)| [tid, pid.leader()]).collect();
    // A JIT maps the same memory again and again. Unless a fork lies between, the last time is enough.
    let mut mapped_later = HashMap::<Pid, HashSet<_>>::default();
    changes.reverse();
    changes.retain(|change| match change.kind {
        _ if !needed.contains(&change.kind.subject().tid) => false,
        ChangeKind::Fork(task) => {
            needed.extend([task.parent.tid, task.parent.pid.leader()]);
            if task.ids.is_leader() {
                mapped_later.remove(&task.parent.pid);
            }
            true
        }
        ChangeKind::Map(new) => mapped_later.entry(new.pid).or_default().insert((new.span, new.offset, new.object)),
        _ => true,
    });
    changes.reverse();
    changes
}

/// What a file with the changes `own` needs of `history`. The recorder describes some running processes anew at the
/// start of each file; their earlier mappings matter only to children that it does not describe.
pub(super) fn needed_by(history: &[Change], own: &[Change]) -> Vec<Change> {
    let is_description = |change: &&Change| change.moment == Moment::START && matches!(change.kind, ChangeKind::Map(_));
    let mut described: HashSet<Pid> =
        own.iter().filter(is_description).map(|change| change.kind.subject().pid).collect();
    let mut needed = Vec::new();
    for change in history.iter().rev() {
        match change.kind {
            ChangeKind::Fork(task) if !described.contains(&task.ids.pid) => _ = described.remove(&task.parent.pid),
            ChangeKind::Map(new) if change.moment > Moment::START && described.contains(&new.pid) => continue,
            _ => {}
        }
        needed.push(*change);
    }
    needed.reverse();
    needed
}

/// `history`, which ends at `until`, and then `own`. What `own` says of known tasks at its start holds from `until` on.
pub(super) fn join(mut history: Vec<Change>, until: Moment, own: Vec<Change>) -> Vec<Change> {
    let known: HashSet<Tid> = history.iter().map(|change| change.kind.subject().tid).collect();
    for change in own {
        if change.moment > Moment::START || !known.contains(&change.kind.subject().tid) {
            history.push(change);
        } else if matches!(change.kind, ChangeKind::Map(_)) {
            history.push(Change { moment: until, ..change });
        }
    }
    history
}
