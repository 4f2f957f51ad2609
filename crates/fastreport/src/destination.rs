//! Output files. Each appears whole or not at all, and none replaces an input.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use fastreport_passes::model::Error;

use crate::draft::FileDraft;
use crate::failure::Failure;
use crate::terminal::with_output;

const BUFFER_BYTES: usize = 256 << 10;
/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// Refuses outputs that cannot be made, that are named twice, or that would change an input.
pub fn check<'a>(outputs: impl Iterator<Item = &'a Path>, inputs: &[PathBuf]) -> Result<(), Failure> {
    let identity = |metadata: Metadata| (metadata.dev(), metadata.ino());
    let input = |path: &PathBuf| fs::metadata(if path == Path::new("-") { Path::new("/dev/stdin") } else { path }).ok();
    let inputs: Vec<_> = inputs.iter().filter_map(input).map(identity).collect();
    let is_input = |path: &Path| fs::metadata(path).is_ok_and(|metadata| inputs.contains(&identity(metadata)));
    let mut seen = Vec::new();
    for output in outputs.filter(|output| !is_stream(output)) {
        let shown = output.display();
        let path = resolve(output).with_context(|| output.display().to_string())?;
        let number = path.file_name().and_then(|name| name.to_str()?.strip_prefix("data"));
        let is_data = number.is_some_and(|number| number.bytes().all(|byte| byte == b'.' || byte.is_ascii_digit()));
        if is_input(&path) || (is_data && path.parent().is_some_and(is_input)) {
            return Err(Failure::Usage(format!("{shown}: the output would overwrite an input")));
        }
        if path.is_dir() || output.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(anyhow!("{shown}: is a directory; name a file").into());
        }
        if seen.contains(&path) {
            return Err(Failure::Usage(format!("{shown}: is named as an output twice")));
        }
        seen.push(path);
    }
    Ok(())
}

/// Runs `print` with the file at `path` or, if there is none, with standard output.
pub fn write(
    path: Option<&Path>,
    pager: bool,
    print: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<(), Failure> {
    match path {
        Some(path) => match write_file(path, |out| print(out)) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Failure::ClosedPipe),
            written => Ok(written.with_context(|| path.display().to_string())?),
        },
        None => with_output(pager, |out| print(out).map_err(Failure::output)),
    }
}

/// [`write`] for output that is made while a recording is read, so that either may fail.
pub fn stream<T>(
    path: Option<&Path>,
    pager: bool,
    print: impl FnOnce(&mut (dyn Write + Send)) -> Result<T, Error>,
) -> Result<T, Failure> {
    let Some(path) = path else { return with_output(pager, |out| Ok(print(out)?)) };
    let mut unread = None;
    let written = write_file(path, |out| {
        print(out).map_err(|error| match error {
            Error::Output(error) => error,
            other => io::Error::other(unread.insert(other).to_string()),
        })
    });
    match (written, unread) {
        (_, Some(error)) => Err(error.into()),
        (Err(error), _) if error.kind() == io::ErrorKind::BrokenPipe => Err(Failure::ClosedPipe),
        (written, _) => Ok(written.with_context(|| path.display().to_string())?),
    }
}

fn write_file<T>(path: &Path, print: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<T>) -> io::Result<T> {
    let fill = |file: &File| {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, file);
        print(&mut out).and_then(|value| out.flush().map(|()| value))
    };
    if is_stream(path) {
        return fill(&File::options().append(true).open(path)?);
    }
    let path = resolve(path)?;
    let permissions = fs::metadata(&path).map_or(Permissions::from_mode(0o666), |old| old.permissions());
    let draft = FileDraft::new(&path, permissions)?;
    let value = fill(draft.file())?;
    // A network file system may report a full disk only now.
    draft.file().sync_data()?;
    draft.publish().map(|()| value)
}

/// Whether a path is a device, a pipe or an open descriptor, which can be written to but not replaced.
pub fn is_stream(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|descriptor| path.starts_with(descriptor))
        || fs::metadata(path).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// The file that writing to `path` would make or replace, with all links followed.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs::read_link(&path) else { break };
        path.set_file_name(target);
    }
    match path.parent().zip(path.file_name()) {
        Some((directory, name)) => Ok(directory.canonicalize()?.join(name)),
        None => path.canonicalize(),
    }
}
