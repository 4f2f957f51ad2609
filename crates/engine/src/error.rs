//! The library's one error.

use fastreport_analysis::table::TableError;
use fastreport_passes::model;

/// Why a recording could not be read, or a question about it not be answered. It displays as the cause, with the file
/// if that is at fault.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Cause);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error(transparent)]
    Reading(#[from] model::Error),
    #[error(transparent)]
    Table(#[from] TableError),
    #[error(transparent)]
    Pattern(#[from] regex::Error),
}

impl Error {
    pub(crate) fn new(cause: impl Into<Cause>) -> Self {
        Self(cause.into())
    }
}
