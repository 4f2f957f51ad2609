//! Source files, each looked for once.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use fastreport_passes::model::{Catalog, ModuleId, Text, TextId};
use fastreport_passes::resolve::Object;
use fastreport_symbols::{SourcePrefix, SourceSearch};
use fastreport_units::ObjectAddr;
use foldhash::HashMap;

const TAB_STOP: usize = 8;
/// Minified scripts are one line, which would be printed beside every instruction.
const LONGEST_LINE: usize = 1000;

type Slot = Arc<OnceLock<Arc<SourceFile>>>;

pub struct SourceFiles {
    search: SourceSearch,
    /// Two objects may be built from two versions of a file.
    files: Mutex<HashMap<(ModuleId, TextId), Slot>>,
}

/// It has no lines if it was not found, or is not what was compiled.
#[derive(Default)]
pub struct SourceFile {
    text: Vec<u8>,
    line_starts: Vec<usize>,
    /// What is wrong with it.
    pub note: Option<String>,
}

impl SourceFiles {
    pub fn new(options: &fastreport_symbols::Options, prefix: Option<SourcePrefix>) -> Self {
        Self { search: SourceSearch { prefix, symfs: options.symfs.clone() }, files: Mutex::default() }
    }

    /// The file at `path`, which the code at `address` was compiled from.
    pub fn get(&self, catalog: &Catalog, object: &Object, address: ObjectAddr, path: TextId) -> Arc<SourceFile> {
        let slot =
            self.files.lock().unwrap_or_else(PoisonError::into_inner).entry((object.module, path)).or_default().clone();
        let read = || match self.search.read(catalog.text(path).bytes(), object.source(), address) {
            Ok(found) => SourceFile::new(found.text, found.doubt.map(|doubt| doubt.to_string())),
            Err(missing) => SourceFile { note: Some(missing.to_string()), ..SourceFile::default() },
        };
        slot.get_or_init(|| Arc::new(read())).clone()
    }
}

impl SourceFile {
    fn new(text: Vec<u8>, note: Option<String>) -> Self {
        let first = if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        let later = memchr::memchr_iter(b'\n', &text).map(|end| end + 1).filter(|&start| start < text.len());
        Self { line_starts: std::iter::once(first).chain(later).collect(), text, note }
    }

    pub(super) fn line_count(&self) -> u32 {
        self.line_starts.len() as u32
    }

    /// Lines count from one. Tabs become spaces, and the rest is made safe to print.
    pub fn line(&self, number: u32) -> Option<String> {
        let number = number as usize;
        let start = *self.line_starts.get(number.checked_sub(1)?)?;
        let end = self.line_starts.get(number).copied().unwrap_or(self.text.len());
        let mut line = Vec::new();
        let bytes = self.text[start..end.min(start + LONGEST_LINE)].trim_ascii_end();
        for (index, piece) in bytes.split(|&byte| byte == b'\t').enumerate() {
            if index > 0 {
                line.resize((line.len() + 1).next_multiple_of(TAB_STOP), b' ');
            }
            Text::escape(piece, &mut line);
        }
        Some(String::from_utf8_lossy(&line).into_owned())
    }
}

#[test]
fn a_line_is_the_same_however_its_file_was_saved() {
    for text in ["a\tb\n\x1bc\n", "\u{feff}a\tb\r\n\x1bc\r\n", "a\tb\n\x1bc"] {
        let file = SourceFile::new(text.into(), None);
        let lines: Vec<_> = (0..4).map(|number| file.line(number)).collect();
        assert_eq!(lines, [None, Some("a       b".into()), Some("\\x1bc".into()), None]);
    }
}
