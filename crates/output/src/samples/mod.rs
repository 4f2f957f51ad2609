//! Every sample as data: Parquet, Arrow IPC, JSON Lines and CSV. All have the same columns.

#[cfg(feature = "arrow")]
mod arrow;
mod lines;
#[cfg(feature = "parquet")]
mod parquet;

#[cfg(feature = "arrow")]
pub use self::arrow::{write_arrow_file, write_arrow_stream};
pub use self::lines::{write_csv, write_json_lines};
#[cfg(feature = "parquet")]
pub use self::parquet::write_parquet;

/// Raised when a column is removed or changes its meaning or type; not when one is added.
const SCHEMA_VERSION: u32 = 1;

/// What the formats that have metadata say of themselves.
#[cfg(any(feature = "arrow", feature = "parquet"))]
fn metadata() -> [(String, String); 2] {
    [
        ("fastreport.schema".into(), "fastreport.samples".into()),
        ("fastreport.schema_version".into(), SCHEMA_VERSION.to_string()),
    ]
}
