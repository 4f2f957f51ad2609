//! Finding what a JIT wrote about its code.

use std::io;
use std::path::{Path, PathBuf};

use super::{Context, Named, first_of};
use crate::bytes::{FileKey, as_path};
use crate::host::HOST;
use crate::store::buffered;
use crate::{JitDump, Missing, Reason, jitdump};

const SUPPLY_MAP: &str = "have the runtime write a perf map (node --perf-basic-prof, java \
    -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit), and keep it in /tmp, beside the recording or under --symfs";
const SUPPLY_DUMP: &str = "put the file beside the recording, or under --symfs";

fn map_path(pid: u32) -> PathBuf {
    format!("/tmp/perf-{pid}.map").into()
}

pub(crate) fn no_binary(pid: u32) -> Missing {
    Missing::new(Reason::NoFile, &map_path(pid), "JIT code has no binary", SUPPLY_MAP)
}

/// Reads the first copy of `recorded` that can be read. These files carry no identity and process
/// ids repeat, so a copy that was saved with the recording comes before the original place.
fn read<T>(
    context: &Context,
    recorded: &Path,
    remedy: &str,
    parse: impl Fn(&Path) -> io::Result<T>,
) -> Result<T, Missing> {
    let mut paths = Vec::new();
    let has_symfs = context.options().symfs.is_some();
    if has_symfs {
        paths.push(context.rooted(recorded));
    }
    paths.extend(recorded.file_name().into_iter().flat_map(|name| context.origin.saved(Path::new(name))));
    if !has_symfs || HOST.made(&context.origin) {
        paths.push(recorded.to_owned());
    }
    let attempt = |path: &PathBuf| parse(path).map_err(|error| Missing::from_io(path, &error, remedy));
    let absent = Missing::new(Reason::NoFile, &context.rooted(recorded), "no such file", remedy);
    first_of(&paths[0], &paths[1..], attempt).map_err(|missing| absent.or(missing))
}

pub(crate) fn perf_map(context: &Context, pid: u32) -> Result<Named, Missing> {
    read(context, &map_path(pid), SUPPLY_MAP, |path| match context.shared.perf_map(path)? {
        table if table.is_empty() => Err(io::Error::other("has no lines of the form `START SIZE name`")),
        table => Ok(Named::new(table, path)),
    })
}

pub(crate) fn dump(context: &Context, recorded: &[u8]) -> Result<JitDump, Missing> {
    let recorded = as_path(recorded.strip_suffix(b" (deleted)").unwrap_or(recorded));
    read(context, recorded, SUPPLY_DUMP, |path| {
        if FileKey::of(path)?.size() < jitdump::HEADER_SIZE {
            return Err(io::Error::other("too short to be a jitdump file"));
        }
        jitdump::parse(buffered(path)?)
    })
}
