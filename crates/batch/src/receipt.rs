//! What came of an input, and the file in its report's folder that says so.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

const NAME: &str = ".receipt.json";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// There is no report.
    Failed,
    /// The report was made, but did not pass `--strict` or a threshold.
    Rejected,
    /// The report is of what could be read.
    Damaged,
    /// The run has not come to it.
    #[default]
    Pending,
    Ok,
    /// It is not an input after all.
    Skipped,
}

impl Status {
    pub fn has_report(self) -> bool {
        matches!(self, Self::Ok | Self::Damaged | Self::Rejected)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Rejected => "rejected",
            Self::Damaged => "damaged",
            Self::Pending => "pending",
            Self::Ok => "ok",
            Self::Skipped => "skipped",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Total {
    pub samples: u64,
    pub period: u64,
}

/// What the index says about an input, or about the merged report.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub status: Status,
    /// Why it failed, was rejected or was skipped.
    pub reason: Option<String>,
    pub hosts: Vec<String>,
    pub events: BTreeMap<String, Total>,
    pub samples: u64,
    pub unresolved_samples: u64,
    pub lost_samples: u64,
    pub warnings: Vec<String>,
    /// The names of the report's files, and their sizes.
    pub files: BTreeMap<String, u64>,
}

impl Outcome {
    pub fn without_report(status: Status, reason: impl Into<String>) -> Self {
        Self { status, reason: Some(reason.into()), ..Self::default() }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Receipt {
    /// The stamp of all that went into the report.
    pub made_from: String,
    pub outcome: Outcome,
}

impl Receipt {
    /// `None` unless the folder holds a receipt, and each of its files in full. Reports are not forced to disk one by
    /// one, so a crash of the machine can leave a file short.
    pub fn read(folder: &Path) -> Option<Self> {
        let receipt: Self = serde_json::from_slice(&fs::read(folder.join(NAME)).ok()?).ok()?;
        let is_whole = |(name, &size)| fs::metadata(folder.join(name)).is_ok_and(|file| file.len() == size);
        receipt.outcome.files.iter().all(is_whole).then_some(receipt)
    }

    pub fn write(&self, folder: &Path) -> io::Result<()> {
        fs::write(folder.join(NAME), serde_json::to_vec(self)?)
    }
}
