//! The field `srccode`: the text of a sample's source line.

use fastreport_analysis::annotation::SourceFiles;
use fastreport_passes::model::{InlineStackId, ModuleId, Sample};
use fastreport_passes::resolve::Locator;
use foldhash::HashMap;

use crate::text::Append;

/// The text of this many lines is kept.
const MOST_KEPT: usize = 4096;

pub(super) struct SourcePrinter<'a> {
    files: &'a SourceFiles,
    kept: HashMap<(ModuleId, InlineStackId), Vec<u8>>,
}

impl<'a> SourcePrinter<'a> {
    pub fn new(files: &'a SourceFiles) -> Self {
        Self { files, kept: HashMap::default() }
    }

    /// A line of its own, if the source is known.
    #[inline(never)]
    pub fn write(&mut self, out: &mut Vec<u8>, sample: &Sample<'_>, locator: &Locator<'_>) {
        let location = &sample.location;
        let Some(stack) = locator.inline_stack(location) else { return };
        if self.kept.len() > MOST_KEPT {
            self.kept.clear();
        }
        let look_up = || {
            let catalog = locator.catalog();
            let frame = catalog.inline_stack(stack).first()?;
            let object = locator.machine.object(location.object);
            let file = self.files.get(catalog, object, locator.object_address(location), frame.file);
            Some(format!("|{:<8} {}\n", frame.line, file.line(frame.line)?).into_bytes())
        };
        out.bytes(self.kept.entry((location.module, stack)).or_insert_with(|| look_up().unwrap_or_default()));
    }
}
