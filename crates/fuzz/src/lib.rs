//! What several fuzz targets share. This crate is internal to fastreport and has no stable API.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, LazyLock};

use fastreport_symbols::{FileRequest, Object, Options, Request, Store, SymbolTable};
use fastreport_units::ObjectAddr;
use tempfile::{NamedTempFile, TempDir};

/// A file that holds `bytes`, and is removed when dropped.
pub fn file_of(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

/// Looks up the addresses around each symbol. None may get a symbol that starts after it.
pub fn probe(table: &SymbolTable) {
    for index in 0..table.len() as u32 {
        let start = table.get(index).start;
        for address in [start.saturating_sub(1), start, start.wrapping_add(1)] {
            if let Some(found) = table.find(address) {
                assert!(table.get(found).start <= address);
            }
        }
    }
}

/// Visits `bytes` as a recorded program. It is alone in its root, so the files that it refers to are not this machine's.
pub fn with_object(bytes: &[u8], visit: impl FnOnce(&Object)) {
    static ROOT: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    let mut file = NamedTempFile::new_in(ROOT.path()).unwrap();
    file.write_all(bytes).unwrap();
    let options = Options {
        symfs: Some(ROOT.path().into()),
        buildid_dirs: vec![ROOT.path().into()],
        group_stripped: true,
        ..Options::default()
    };
    let path = [b"/", file.path().file_name().unwrap().as_bytes()].concat();
    visit(&Store::new(options).object(&Arc::default(), Request::File(FileRequest { path, ..FileRequest::default() })));
}

/// Asks for the source positions at each offset.
pub fn probe_frames(object: &Object, offsets: impl Iterator<Item = u64>) {
    for offset in offsets.map(ObjectAddr) {
        std::hint::black_box((object.source_functions(offset), object.source_frames(offset)));
    }
}
