//! Bounds on what a recording may make the reader hold or do. Each lies well above real use.

use crate::error::Cause;

pub const EVENTS: u64 = 1 << 16;
/// An event has an id for each CPU and thread that it was opened on.
pub const EVENT_IDS: u64 = 1 << 23;
pub const ATTR_BYTES: u64 = 4096;
/// All the sections after the data together.
pub const FEATURE_BYTES: u64 = 256 << 20;
/// Of one list in such a section.
pub const LIST_ITEMS: u32 = 1 << 20;
/// A higher number in a name is not a ring buffer's.
pub const DATA_FILES: u32 = 1 << 16;
pub const ARCHIVE_ENTRIES: u64 = 200_000;
/// Of the name of an archive's member, with its other extended attributes.
pub const ARCHIVE_NAME_BYTES: u64 = 64 << 10;
/// Files in an archive, beside the recording, that hold names. Each takes a descriptor.
pub const ENCLOSED_FILES: usize = 256;
/// The window of zstd's level 22, the highest that perf offers. xz needs half of it at most.
pub const WINDOW_LOG: u32 = 27;
/// Zeros in a row in what a compressed file expands to.
pub const ZERO_RUN: u64 = 256 << 20;

/// What any input may expand to, or make pass one keep, however small it is.
const ALLOWANCE: u64 = 256 << 20;
/// Stack copies of 64 KiB that hardly differ come to a few thousand.
const EXPANSION_RATIO: u64 = 8192;
const EXPANDED_BYTES: u64 = 1 << 40;
const SIDE_BAND_RATIO: u64 = 64;
/// Keeps the numbers of mappings and tasks within 32 bits.
const SIDE_BAND_BYTES: u64 = 64 << 30;

pub fn check(what: &'static str, amount: u64, limit: u64) -> Result<(), Cause> {
    if amount > limit { Err(Cause::Limit { what, limit }) } else { Ok(()) }
}

pub(crate) fn check_expansion(expanded: u64, stored: u64) -> Result<(), Cause> {
    let limit = stored.saturating_mul(EXPANSION_RATIO).clamp(ALLOWANCE, EXPANDED_BYTES);
    check("the decompressed size in bytes", expanded, limit)
}

/// How many bytes of side-band records may be kept for a recording that takes `stored` bytes as it was given.
pub fn side_band_bytes(stored: u64) -> u64 {
    stored.saturating_mul(SIDE_BAND_RATIO).clamp(ALLOWANCE, SIDE_BAND_BYTES)
}
