//! Makes the inputs that cannot be recorded here.
//!
//! `generate KIND FOLDER` writes `FOLDER/perf.data`, and its objects for `--symfs FOLDER`. The kinds are `forks`,
//! `mappings`, `chain`, `processes`, `million`, `busy`, `switching`, `binaries-2000` and `binaries-20000`.
//!
//! `generate deal RECORDING OUTPUT COPIES SHARE...` copies an uncompressed directory recording with each sample
//! repeated COPIES times, and deals the samples over one `data.N` for each SHARE, in those proportions.

use std::error::Error;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use fastreport_format::{Endian, Records, kind};
use fastreport_testkit::recording::Shape;
use fastreport_testkit::{elf, stress};

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["deal", recording, output, copies, shares @ ..] if !shares.is_empty() => {
            let shares = shares.iter().map(|share| share.parse()).collect::<Result<Vec<_>, _>>()?;
            deal(Path::new(recording), Path::new(output), copies.parse()?, &shares)
        }
        [kind, folder] => {
            let folder = Path::new(folder);
            elf::write_object(folder, stress::OBJECT, stress::FUNCTIONS);
            let recording = match *kind {
                "forks" => stress::forks(20_000, 2_000),
                "mappings" => stress::mappings(1_000_000),
                "chain" => stress::chain(100_000),
                "processes" => stress::processes(100_000, 8),
                "million" => stress::processes(1_000_000, 2),
                "switching" => stress::switching(folder, 1_000, 2_000_000),
                "binaries-2000" => stress::binaries(folder, 2_000),
                "binaries-20000" => stress::binaries(folder, 20_000),
                "busy" => stress::busy(folder, 100_000),
                _ => return Err(format!("no kind of recording is called {kind}").into()),
            };
            recording.write(folder, Shape::Directory(2));
            Ok(())
        }
        _ => Err("usage: generate KIND FOLDER, or generate deal RECORDING OUTPUT COPIES SHARE...".into()),
    }
}

/// Where there are more new files than old, each takes samples from only one, so that it stays in order of time.
fn deal(recording: &Path, output: &Path, copies: usize, shares: &[usize]) -> Result<(), Box<dyn Error>> {
    fs::create_dir(output)?;
    fs::copy(recording.join("data"), output.join("data"))?;
    let create = |number| File::create(output.join(format!("data.{number}"))).map(BufWriter::new);
    let mut files = (0..shares.len()).map(create).collect::<Result<Vec<_>, _>>()?;
    let sources: Vec<_> =
        (0..).map(|number| recording.join(format!("data.{number}"))).take_while(|path| path.exists()).collect();
    for (source, path) in sources.iter().enumerate() {
        let is_own = |file: &usize| shares.len() <= sources.len() || file % sources.len() == source;
        let turns: Vec<_> = (0..shares.len()).filter(is_own).flat_map(|file| vec![file; shares[file]]).collect();
        let bytes = fs::read(path)?;
        let mut turns = turns.iter().cycle();
        for (at, record) in Records::new(&bytes, Endian::Little) {
            for &file in turns.by_ref().take(if record.kind == kind::SAMPLE { copies } else { 1 }) {
                files[file].write_all(&bytes[at..at + record.size()])?;
            }
        }
    }
    Ok(files.iter_mut().try_for_each(Write::flush)?)
}
