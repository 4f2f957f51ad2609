//! The bookkeeping of a batch: finding the recordings in a folder, sharing them among threads, keeping what is done
//! so that a later run can go on from there, and the index. This crate knows nothing of what a report holds or of its
//! formats. It is internal to fastreport and has no stable API.

mod find;
mod index;
mod lanes;
mod out;
mod receipt;
mod stamp;

use std::io;
use std::path::{Path, PathBuf};

use fastreport_format::shown;

pub use find::{Input, Kind, find, find_all, is_one_recording};
pub use index::{Index, IndexedInput, read_index};
pub use lanes::{fold_tree, for_each_input};
pub use out::{Lock, Out, Slot, Staged};
pub use receipt::{Outcome, Status, Total};
pub use stamp::Stamp;

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", shown(path))]
pub struct Error {
    path: PathBuf,
    cause: io::Error,
}

impl Error {
    fn refusal(path: &Path, why: impl Into<String>) -> Self {
        at(path)(io::Error::other(why.into()))
    }
}

/// For `map_err`.
fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error { path: path.to_owned(), cause }
}
