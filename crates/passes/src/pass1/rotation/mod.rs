//! The files of one `perf record --switch-output` run.
//!
//! A process that started in one of them has no records of its own in the later ones. So each file inherits the history
//! of the tasks that were alive when it began.

mod history;
mod part;

use std::path::PathBuf;
use std::sync::Arc;

use fastreport_format::shown;
use fastreport_image::ObjectId;
use fastreport_units::Moment;
use foldhash::HashMap;
use rayon::prelude::*;

use self::part::{Part, Run};
use super::changes::{Change, ChangeKind};
use super::object_key::ObjectKey;
use super::registry::Registry;
use super::runs::Runs;
use crate::model::Catalog;
use crate::session::Session;

/// What the earlier files of its run add to a recording.
#[derive(Clone, Default)]
pub struct Inheritance {
    history: Option<History>,
    /// Why it has none, although an earlier file was given.
    note: Option<String>,
}

#[derive(Clone)]
struct History {
    /// Their objects are indexes into `keys`, and all texts are in `catalog`.
    changes: Arc<[Change]>,
    keys: Arc<[ObjectKey]>,
    catalog: Arc<Catalog>,
    /// When the file before ended.
    until: Moment,
}

impl Inheritance {
    /// That of each path. A file that cannot be read has none; opening it will say why.
    pub fn of_each(session: &Session, paths: &[PathBuf]) -> Vec<Self> {
        let mut inheritances = vec![Self::default(); paths.len()];
        if paths.len() < 2 {
            return inheritances;
        }
        let runs: Vec<_> = paths.par_iter().map(|path| Run::of(path)).collect();
        let mut members = HashMap::<&Run, Vec<usize>>::default();
        for (index, run) in runs.iter().enumerate() {
            if let Some(run) = run {
                members.entry(run).or_default().push(index);
            }
        }
        for indexes in members.into_values().filter(|indexes| indexes.len() > 1) {
            let session = Session { catalog: Catalog::new(false).into(), progress: Arc::default(), ..session.clone() };
            let read = |&index: &usize| Some((index, Part::read(&session, &paths[index])?));
            let mut parts: Vec<_> = indexes.par_iter().filter_map(read).collect();
            Part::sort(&mut parts);
            hand_down(&session.catalog, parts, paths, &mut inheritances);
        }
        inheritances
    }

    /// Adds the history to a recording's own changes.
    pub(crate) fn add_to(
        &self,
        registry: &Registry<'_>,
        catalog: &Catalog,
        own: &mut Runs<Change>,
        notes: &mut Vec<String>,
    ) {
        notes.extend(self.note.clone());
        let Some(history) = &self.history else { return };
        let text = |id| catalog.add_text(history.catalog.text(id).bytes());
        let translate = |&Change { moment, mut kind }: &Change| {
            match &mut kind {
                ChangeKind::Comm { name, .. } => *name = text(*name),
                ChangeKind::Map(mapping) => {
                    let key = history.keys[mapping.object.index()];
                    mapping.object = registry.object(&ObjectKey { path: text(key.path), ..key });
                }
                ChangeKind::Fork(_) | ChangeKind::Exit { .. } => {}
            }
            Change { moment, kind }
        };
        let inherited = history.changes.iter().map(translate).collect();
        *own = Runs::from_iter(history::join(inherited, history.until, std::mem::take(own).into_vec()));
    }
}

/// `parts` are in order, each with the index of its path.
fn hand_down(
    catalog: &Arc<Catalog>,
    mut parts: Vec<(usize, Part)>,
    paths: &[PathBuf],
    inheritances: &mut [Inheritance],
) {
    let keys = share_keys(parts.iter_mut().map(|(_, part)| part));
    for position in 0..parts.len() {
        let (earlier, later) = parts.split_at_mut(position);
        let (index, part) = &mut later[0];
        let before = earlier.iter().rfind(|(_, before)| before.precedes(part));
        let mut changes = std::mem::take(&mut part.changes);
        if let Some((before_index, before)) = before {
            if before.adjoins(part) {
                let inherited = history::needed_by(&before.changes, &changes);
                let until = before.end;
                let history =
                    History { changes: inherited[..].into(), keys: keys.clone(), catalog: catalog.clone(), until };
                inheritances[*index].history = Some(history);
                changes = history::join(inherited, until, changes);
                part.end = part.end.max(until);
            } else {
                inheritances[*index].note = Some(format!(
                    "{}: a file of its run seems to be missing after {}, so processes that started earlier have no \
                     names in it; give all the files",
                    shown(&paths[*index]),
                    shown(&paths[*before_index])
                ));
            }
        }
        part.changes = history::of_the_living(changes);
    }
}

/// Numbers the objects of all parts in one list.
fn share_keys<'a>(parts: impl Iterator<Item = &'a mut Part>) -> Arc<[ObjectKey]> {
    let mut keys = Vec::new();
    let mut numbers = HashMap::default();
    for part in parts {
        let own = std::mem::take(&mut part.keys);
        for change in &mut part.changes {
            if let ChangeKind::Map(mapping) = &mut change.kind
                && let Some(key) = own.get(mapping.object)
            {
                mapping.object = *numbers.entry(*key).or_insert_with(|| {
                    keys.push(*key);
                    ObjectId(keys.len() as u32 - 1)
                });
            }
        }
    }
    keys.into()
}
