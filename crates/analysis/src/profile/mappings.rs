//! How files of code were mapped, which turns a profile's offsets back into addresses.

use fastreport_image::MappingClass;
use fastreport_passes::model::Error;
use fastreport_passes::recording::Recording;
use fastreport_units::{FileOffset, RuntimeAddr, Span};
use foldhash::HashSet;

use crate::labels::valid_text;

#[derive(Clone, Debug)]
pub struct FileMapping {
    pub path: String,
    pub build_id: Option<String>,
    pub span: Span<RuntimeAddr>,
    /// What lies at the start of `span`.
    pub offset: FileOffset,
    /// Whether the file was a process's program, rather than a library.
    pub is_program: bool,
}

/// Each part of a file that was mapped, where the first process to map it had it.
pub fn file_mappings(recordings: &[Recording]) -> Result<Vec<FileMapping>, Error> {
    let mut seen = HashSet::default();
    let mut found = Vec::new();
    let mut add = |recording: &Recording| {
        let machine = &recording.machine;
        for mapping in machine.image.spaces.mappings() {
            let object = machine.object(mapping.object);
            let length = mapping.span.end.0.saturating_sub(mapping.span.start.0);
            if object.file().is_some() && seen.insert((object.module, mapping.offset, length)) {
                let module = machine.catalog.module(object.module);
                found.push(FileMapping {
                    path: valid_text(machine.catalog.text(module.path).bytes()),
                    build_id: module.build_id.map(|id| id.to_string()),
                    span: mapping.span,
                    offset: mapping.offset,
                    is_program: mapping.class == MappingClass::Program,
                });
            }
        }
        Ok::<_, Error>(())
    };
    recordings.iter().try_for_each(|recording| recording.while_open(&mut add))?;
    Ok(found)
}
