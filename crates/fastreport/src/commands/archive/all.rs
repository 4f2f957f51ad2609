//! A bundle with the recording in it, laid out as `perf archive --all` does it.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fastreport_format::{Codec, Container, Layout};
use fastreport_symbols::Archive;
use tar::{Builder, Header};

use super::compress;

const RECORDING: &str = "perf.data";
const KERNEL_FILES: [&str; 3] = ["kcore_dir/kallsyms", "kcore_dir/modules", "kcore_dir/kcore"];

pub(super) fn write(
    container: &Container,
    symbols: &Archive,
    codec: Option<Codec>,
    out: &mut dyn Write,
) -> io::Result<()> {
    // `perf archive --unpack` knows only bzip2. Otherwise, compressing twice would be a waste.
    let (inner_name, inner_codec) = match codec {
        Some(Codec::Bzip2) => ("perf.symbols.tar.bz2", codec),
        _ => ("perf.symbols.tar", None),
    };
    let mut inner = tempfile::tempfile()?;
    let mut buffered = BufWriter::new(&inner);
    compress::through(inner_codec, &mut buffered, |out| symbols.write_tar(out))?;
    buffered.flush()?;
    drop(buffered);
    inner.rewind()?;

    compress::through(codec, out, |out| {
        let mut tar = Tar { builder: Builder::new(out), modified: container.modified };
        tar.add_recording(container)?;
        tar.add_file(Path::new(inner_name), inner)?;
        tar.builder.finish()
    })
}

struct Tar<'a> {
    builder: Builder<&'a mut dyn Write>,
    /// The recording's time, which tells readers what was written after it.
    modified: Option<SystemTime>,
}

impl Tar<'_> {
    fn add_recording(&mut self, container: &Container) -> io::Result<()> {
        let kernel_files: Vec<_> =
            KERNEL_FILES.iter().filter_map(|name| Some((name, inside(container, name)?))).collect();
        let is_directory = container.layout == Layout::Directory || !kernel_files.is_empty();
        for (index, stream) in container.streams.iter().enumerate() {
            let mut name = PathBuf::from(RECORDING);
            if is_directory {
                name.push(if index == 0 { "data".as_ref() } else { stream.path.file_name().unwrap_or_default() });
            }
            let (contents, length) = stream.whole_file();
            self.add(&name, contents, length).map_err(|error| named(&stream.path, &error))?;
        }
        for (name, path) in kernel_files {
            let file = File::open(&path).map_err(|error| named(&path, &error))?;
            self.add_file(&Path::new(RECORDING).join(name), file).map_err(|error| named(&path, &error))?;
        }
        Ok(())
    }

    fn add_file(&mut self, name: &Path, file: File) -> io::Result<()> {
        let before = file.metadata()?;
        self.add(name, (&file).take(before.len()), before.len())?;
        let after = file.metadata()?;
        if after.len() != before.len() || after.modified()? != before.modified()? {
            return Err(io::Error::other("it changed meanwhile"));
        }
        Ok(())
    }

    fn add(&mut self, name: &Path, contents: impl Read, length: u64) -> io::Result<()> {
        let modified = self.modified.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let mut header = Header::new_gnu();
        header.set_size(length);
        header.set_mode(0o600);
        header.set_mtime(modified.unwrap_or_default().as_secs());
        header.set_uid(0);
        header.set_gid(0);
        self.builder.append_data(&mut header, name, io::BufReader::with_capacity(256 << 10, contents))
    }
}

/// Where a file of the recording's directory is, if it has that.
fn inside(container: &Container, name: &str) -> Option<PathBuf> {
    let enclosed = container.enclosed.iter().find(|file| file.name == Path::new(name));
    Some(enclosed.map_or_else(|| container.path.join(name), |file| file.path())).filter(|path| path.is_file())
}

fn named(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot copy {}: {error}", path.display()))
}
