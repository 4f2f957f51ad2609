//! Saved profiles: Parquet files that other tools can query, and that load back without loss.
//!
//! A row of the file is a [`Row`](crate::Row), with its names spelled out for other readers. Loading needs only the
//! `frames` column of these, which indexes the tables that the footer holds as JSON.

mod lists;
mod load;
mod pages;
mod save;

use serde::{Deserialize, Serialize};

use crate::{Activity, Recording, Weight};

const VERSION: u32 = 1;
/// The most in a row group. Groups are encoded in parallel, and readers scan them in parallel.
const GROUP_ROWS: usize = 1 << 16;

/// The footer's last value is the seal: this text, the version, [`CHECKSUM`] and eight hexadecimal digits.
/// It is found and checked before anything is decoded, so that damage cannot pass for data.
const SEAL: &str = "fastreport-profile/";
const CHECKSUM: &str = " crc32=";

const OBJECTS_KEY: &str = "fastreport.objects";
const FRAMES_KEY: &str = "fastreport.frames";
const RECORDINGS_KEY: &str = "fastreport.recordings";
const TRUST_KEY: &str = "fastreport.trust";
const SEAL_KEY: &str = "fastreport.format";

const SCHEMA: &str = "message profile {
    required binary event (STRING);
    required binary host (STRING);
    required binary recording (STRING);
    required binary comm (STRING);
    required binary process_name (STRING);
    required binary thread_name (STRING);
    optional int32 pid;
    optional int32 tid;
    optional int32 cpu (INTEGER(32, false));
    optional int64 time (INTEGER(64, false));
    required int64 samples (INTEGER(64, false));
    required int64 period (INTEGER(64, false));
    required binary dso (STRING);
    required binary symbol (STRING);
    required group stack (LIST) { repeated group list { required binary element (STRING); } }
    required group frames (LIST) { repeated group list { required int32 element; } }
}";

/// Why bytes are not a profile that can be loaded.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("not a profile saved by fastreport, or one that is cut short")]
    NotAProfile,
    #[error("saved in format version {0}, but this fastreport reads version {VERSION}; use a newer fastreport")]
    Version(u32),
    #[error("the saved profile is damaged or was edited: {0}")]
    Damaged(String),
}

/// The CRC-32 of a file, but for the eight digits at `digits` that hold it.
fn checksum(file: &[u8], digits: usize) -> String {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&file[..digits]);
    crc.update(&file[digits + 8..]);
    format!("{:08x}", crc.finalize())
}

/// The version in a file's seal, and where the digits of its checksum start.
fn find_seal(file: &[u8]) -> Option<(u32, usize)> {
    // Only the writer's name and a few bytes per column follow the seal.
    let tail = file.len().saturating_sub(1024);
    let start = tail + file[tail..].windows(SEAL.len()).rposition(|text| text == SEAL.as_bytes())? + SEAL.len();
    let length = file[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let version = str::from_utf8(&file[start..start + length]).ok()?.parse().ok()?;
    let rest = file[start + length..].strip_prefix(CHECKSUM.as_bytes())?;
    (rest.len() >= 8).then_some((version, file.len() - rest.len()))
}

#[derive(Serialize, Deserialize)]
struct SavedRecording {
    #[serde(flatten)]
    recording: Recording,
    bucket_nanoseconds: u64,
    activity: Vec<SavedActivity>,
}

#[derive(Serialize, Deserialize)]
struct SavedActivity {
    event: String,
    /// CPU, bucket number, samples and period.
    buckets: Vec<(Option<u32>, u64, u64, u64)>,
}

impl SavedRecording {
    fn new(recording: &Recording, activity: &Activity) -> Self {
        let events = activity.events().iter().map(|(event, buckets)| SavedActivity {
            event: event.clone(),
            buckets: buckets.iter().map(|(&(cpu, at), weight)| (cpu, at, weight.samples, weight.period)).collect(),
        });
        Self { recording: recording.clone(), bucket_nanoseconds: activity.bucket_width(), activity: events.collect() }
    }

    fn restore(&self, activity: &mut Activity) {
        activity.widen_to(self.bucket_nanoseconds);
        for SavedActivity { event, buckets } in &self.activity {
            for &(cpu, bucket, samples, period) in buckets {
                activity.add(event, cpu, bucket.saturating_mul(self.bucket_nanoseconds), Weight { samples, period });
            }
        }
    }
}
