//! What was there before the recording began.

use fastreport_image::MappingClass;
use fastreport_parallel::JOB_ITEMS;
use fastreport_units::{FileOffset, Moment, Pid};
use rayon::prelude::*;

use super::changes::{Change, ChangeKind, NewMapping};
use super::object_key::{ObjectKey, ObjectKeys, ObjectKind};
use super::runs::Runs;

/// Puts the changes that describe it first, and completes them. Old recorders give the kernel a range that covers its
/// modules too, so the kernel comes first of all.
pub(super) fn with_initial_state(mut changes: Runs<Change>, keys: &ObjectKeys) -> Runs<Change> {
    let is_kernel = |change: &Change| match change.kind {
        ChangeKind::Map(NewMapping { pid: Pid::NONE, object, .. }) => {
            keys.get(object).is_some_and(|key| matches!(key.kind, ObjectKind::Kernel { .. }))
        }
        _ => false,
    };
    let mut initial = changes.extract(|change| change.moment == Moment::START || is_kernel(change));
    restore_moved_text(&mut initial, keys);
    initial.sort_by_key(|change| !is_kernel(change));
    let mut all = Runs::from_iter(initial.into_iter().map(|change| Change { moment: Moment::START, ..change }));
    all.append(changes);
    all
}

/// A process that moved its text before the recording began shows anonymous code that adjoins what is left of the
/// file's mapping. This puts the rest of that mapping back, beneath the anonymous one.
fn restore_moved_text(changes: &mut Vec<Change>, keys: &ObjectKeys) {
    let initial = |index: usize| match *changes.get(index)? {
        Change { moment: Moment::START, kind: ChangeKind::Map(mapping) } => Some((mapping, keys.get(mapping.object)?)),
        _ => None,
    };
    let beneath = |index: usize| {
        let (copy, ObjectKey { kind: ObjectKind::Generated { .. }, writable: false, .. }) = initial(index)? else {
            return None;
        };
        [index.wrapping_sub(1), index + 1].into_iter().find_map(|neighbour| {
            let (file, ObjectKey { kind: ObjectKind::File, .. }) = initial(neighbour)? else { return None };
            let span = file.span.hull(copy.span);
            let offset = FileOffset(file.offset.0.checked_sub(file.span.start.offset_from(span.start))?);
            let kind = ChangeKind::Map(NewMapping {
                span,
                offset,
                class: MappingClass::File,
                is_executable: true,
                is_inferred: true,
                ..file
            });
            let adjoins = file.span.end == copy.span.start || file.span.start == copy.span.end;
            (file.pid == copy.pid && adjoins).then_some((index, Change { moment: Moment::START, kind }))
        })
    };
    let restored = Vec::from_par_iter((0..changes.len()).into_par_iter().with_min_len(JOB_ITEMS).filter_map(beneath));
    let mut restored = restored.into_iter().peekable();
    if restored.peek().is_some() {
        let both =
            |(index, change)| restored.next_if(|(at, _)| *at == index).map(|it| it.1).into_iter().chain([change]);
        *changes = changes.drain(..).enumerate().flat_map(both).collect();
    }
}
