//! `fastreport completions` and `fastreport manpages`.

use std::fs;
use std::path::Path;

use anyhow::Context;
use clap_complete::Shell;

use crate::args::definition;
use crate::failure::Failure;
use crate::terminal::with_output;

pub fn completions(shell: Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition(), "fastreport", &mut script);
    with_output(false, |out| out.write_all(&script).map_err(Failure::output))
}

pub fn manual_pages(folder: &Path) -> Result<(), Failure> {
    let written = fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(definition(), folder));
    Ok(written.with_context(|| folder.display().to_string())?)
}
