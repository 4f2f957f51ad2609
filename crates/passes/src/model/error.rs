//! Why a recording could not be reported on.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Recording(#[from] fastreport_format::Error),
    /// The receiver of ordered output failed.
    #[error(transparent)]
    Output(io::Error),
    /// One of many inputs could not be read a second time. The text names it.
    #[error("{0}")]
    Reopening(String),
    #[error("{recording}: no context switches were recorded; record with `perf record {flags}`")]
    NoSwitches { recording: String, flags: &'static str },
    #[error("cancelled")]
    Cancelled,
}
