//! What a pass shows about the files that its names came from.

use fastreport_format::shown;
use fastreport_image::ObjectId;
use fastreport_profile::{Damage, Trust};
use fastreport_symbols::Request;
use foldhash::HashMap;

use crate::recording::Recording;

/// A map that logs all code misses a little: what was compiled before it was switched on.
const UNCOVERED_PERCENT_IN_A_LOG: u64 = 1;
const RECORD_A_JITDUMP: &str = "a jitdump has times: run `perf record -k mono` with `java -agentpath:libperf-jvmti.so` \
    or `node --perf-prof`";

/// `uncovered` has the number of each object's samples that lie in no symbol.
pub(super) fn add(recording: &Recording, uncovered: &HashMap<ObjectId, u64>, trust: &mut Trust) {
    trust.damage.extend(recording.session.store.changed_files().iter().map(|path| Damage {
        file: shown(path),
        cause: "the file changed while it was being read, so names from it are missing or in doubt; run again".into(),
        ..Damage::default()
    }));
    for (id, object) in recording.machine.objects() {
        let Some(source) = object.source() else { continue };
        if !matches!(source.request(), Request::PerfMap { .. }) || !object.has_been_asked() {
            continue;
        }
        let Some(path) = source.source() else { continue };
        let uncovered = uncovered.get(&id).copied().unwrap_or(0);
        let is_notable = uncovered.saturating_mul(100) >= trust.samples.saturating_mul(UNCOVERED_PERCENT_IN_A_LOG);
        let sign = if uncovered > 0 && (source.is_snapshot() || is_notable) {
            "some samples lie in code that it does not list, so code was freed and other code may have taken its place"
        } else if object.has_named_contested_code() {
            "it gives sampled addresses to several functions, and has no times to tell them apart"
        } else {
            continue;
        };
        trust.notes.insert(format!("{}: its names may be wrong: {sign}; {RECORD_A_JITDUMP}", shown(path)));
    }
}
