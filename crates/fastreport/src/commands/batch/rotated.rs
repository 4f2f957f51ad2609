//! The inputs that are files of one `perf record --switch-output` run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fastreport_batch::Input;
use fastreport_format::RotatedName;
use fastreport_passes::pass1::Inheritance;
use fastreport_passes::session::Session;

/// What those inputs inherit, by their whole paths. The earlier files may have their reports already, or be another
/// worker's, so they are looked for in the folder.
pub(super) fn inheritances(session: &Session, folder: &Path, inputs: &[&Input]) -> BTreeMap<PathBuf, Inheritance> {
    let paths: BTreeSet<_> = inputs.iter().map(|input| folder.join(&input.path)).collect();
    let runs: BTreeSet<_> =
        paths.iter().filter_map(|path| Some((path.parent()?, RotatedName::of(path)?.stem))).collect();
    let mut inheritances = BTreeMap::new();
    for (parent, stem) in runs {
        let beside = parent.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files: Vec<_> =
            beside.filter(|path| RotatedName::of(path).is_some_and(|name| name.stem == stem)).collect();
        files.sort();
        let found = Inheritance::of_each(session, &files);
        inheritances.extend(files.into_iter().zip(found).filter(|(path, _)| paths.contains(path)));
    }
    inheritances
}
