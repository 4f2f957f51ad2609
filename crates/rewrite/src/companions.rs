//! The files that were saved in a recording's directory or archive or beside it, and that names come from.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fastreport_passes::pass1::{ObjectKind, base_name, is_dump};

use crate::files::{Target, create, seal};
use crate::plan::Plan;

const KERNEL_FILES: [&str; 3] = ["kcore_dir/kallsyms", "kcore_dir/modules", "kcore_dir/kcore"];

/// Copies them into a split recording. A single file has no room for them, so a note says which it leaves behind.
pub(crate) fn carry(plan: &Plan<'_>, target: Target<'_>) -> io::Result<Option<String>> {
    let companions = find(plan);
    match target {
        Target::Split(directory, _) => {
            for (name, source) in &companions {
                let path = directory.join(name);
                path.parent().map(fs::create_dir_all).transpose()?;
                let failed = |error| io::Error::other(format!("cannot read {}: {error}", source.display()));
                let mut from = File::open(source).map_err(failed)?;
                let mut to = create(&path)?;
                io::copy(&mut from, &mut to)?;
                seal(&to, from.metadata()?.modified().ok())?;
            }
            Ok(None)
        }
        Target::File(_, path) => {
            let is_found = |name: &Path| name.iter().count() == 1 && path.with_file_name(name).is_file();
            let mut lost = companions.iter().filter(|(name, _)| !is_found(name)).map(|(name, _)| name.display());
            Ok(lost.next().map(|first| {
                let more = Some(lost.count()).filter(|&more| more > 0).map(|more| format!(" and {more} more"));
                format!(
                    "the copy will not find names in {first}{}; use --split, which takes such files along, or else put \
                     JIT files beside the copy and pass --kallsyms",
                    more.unwrap_or_default()
                )
            }))
        }
    }
}

/// The name that each has in a recording's directory, and where it is now.
fn find(plan: &Plan<'_>) -> BTreeMap<PathBuf, PathBuf> {
    let recorded = plan.records.keys.iter().filter_map(|(_, key)| {
        let path = plan.recording.machine.catalog.text(key.path).bytes();
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        match key.kind {
            ObjectKind::Generated { pid } | ObjectKind::NamedMemory { pid } => {
                Some(format!("/tmp/perf-{pid}.map").into())
            }
            ObjectKind::File if is_dump(path) || base_name(path).starts_with(b"jitted-") => {
                Some(OsStr::from_bytes(path).into())
            }
            _ => None,
        }
    });
    let forked = plan.recording.machine.perf_maps.keys().map(|pid| format!("/tmp/perf-{pid}.map").into());
    let home = &plan.container.path;
    let identity = |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()));
    let saved = recorded.chain(forked).collect::<BTreeSet<PathBuf>>().into_iter().filter_map(|recorded| {
        let name = PathBuf::from(recorded.file_name()?);
        let source = [home.join(&name), home.with_file_name(&name)].into_iter().find(|path| path.is_file())?;
        // One that still lies where it was recorded is found from anywhere.
        (identity(&source) != identity(&recorded)).then_some((name, source))
    });
    let kernel = KERNEL_FILES.iter().map(|name| (name.into(), home.join(name))).filter(|(_, source)| source.is_file());
    let enclosed = plan.container.enclosed.iter().map(|file| (file.name.clone(), file.path()));
    saved.chain(kernel).chain(enclosed).collect()
}
