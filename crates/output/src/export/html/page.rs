//! Putting a page together.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use rayon::prelude::*;
use serde::Serialize;

use crate::export::counts_time;

const HEAD: &str = include_str!("head.html");
const STYLE: &str = include_str!("style.css");
/// The scripts that every page has. Each comes after those that it imports.
const COMMON_SCRIPTS: [&str; 6] = [
    include_str!("scripts/dom.js"),
    include_str!("scripts/format.js"),
    include_str!("scripts/blocks.js"),
    include_str!("scripts/address.js"),
    include_str!("scripts/search.js"),
    include_str!("scripts/flame.js"),
];
/// Pieces are compressed in parallel.
const PIECE_BYTES: usize = 256 << 10;
const COMPRESSION: Compression = Compression::new(2);

/// Bytes in any number of parts, which the page joins.
pub(super) type Block = Vec<Vec<u8>>;

/// What an event's periods are.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Unit {
    /// Nanoseconds on a CPU.
    Cpu,
    /// Nanoseconds of a thread's life.
    Time,
    Count,
}

impl Unit {
    pub fn of(event: &str) -> Self {
        if !counts_time(event) {
            Self::Count
        } else if event.starts_with("cpu-clock") || event.starts_with("task-clock") {
            Self::Cpu
        } else {
            Self::Time
        }
    }
}

/// Nothing from a recording is in the markup as it is, so no name can end an element.
pub(super) fn write(
    body: &str,
    scripts: &[&str],
    description: &impl Serialize,
    blocks: Vec<Block>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let blocks = Vec::from_iter([vec![serde_json::to_vec(description)?]].into_iter().chain(blocks));
    let pack = |block: &Block| {
        let pieces = Vec::from_iter(block.iter().flat_map(|part| part.chunks(PIECE_BYTES)));
        pieces.into_par_iter().with_max_len(1).map(pack_piece).collect::<io::Result<Vec<_>>>()
    };
    let packed = blocks.par_iter().map(pack).collect::<io::Result<Vec<_>>>()?;
    write!(out, "{HEAD}<style>\n{STYLE}</style>\n{body}<script type=\"application/json\" id=\"data\">")?;
    serde_json::to_writer(&mut *out, &packed)?;
    writeln!(out, "</script>\n<script type=\"module\">")?;
    COMMON_SCRIPTS.iter().chain(scripts).try_for_each(|script| out.write_all(without_imports(script).as_bytes()))?;
    writeln!(out, "</script>")
}

fn pack_piece(piece: &[u8]) -> io::Result<String> {
    let mut encoder = ZlibEncoder::new(Vec::new(), COMPRESSION);
    encoder.write_all(piece)?;
    Ok(BASE64_STANDARD.encode(encoder.finish()?))
}

/// The scripts become one module, in which they see each other's names.
fn without_imports(script: &str) -> &str {
    script.rsplit_once(".js\";\n").map_or(script, |(_, code)| code)
}
