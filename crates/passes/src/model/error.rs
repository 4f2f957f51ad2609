//! Why a recording could not be reported on.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Recording(#[from] fastreport_format::Error),
    /// The receiver of ordered output failed.
    #[error(transparent)]
    Output(io::Error),
    #[error("cancelled")]
    Cancelled,
}
