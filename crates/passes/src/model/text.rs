//! Names from recordings and binaries, and how they are made safe to print.

use std::fmt::Write;
use std::sync::Arc;

/// A name from a recording or a binary, which may hold any bytes.
#[derive(Debug)]
pub struct Text {
    bytes: Arc<[u8]>,
    /// Set only if it differs from `bytes`.
    escaped: Option<Box<[u8]>>,
}

impl Text {
    pub(super) fn new(bytes: Arc<[u8]>) -> Self {
        let mut escaped = Vec::new();
        if !is_plain(&bytes) {
            Self::escape(&bytes, &mut escaped);
        }
        Self { bytes, escaped: (!escaped.is_empty()).then(|| escaped.into()) }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The name as UTF-8 that cannot drive a terminal or break a line.
    #[inline]
    pub fn safe(&self) -> &[u8] {
        self.escaped.as_deref().unwrap_or(&self.bytes)
    }

    pub fn safe_string(&self) -> String {
        String::from_utf8_lossy(self.safe()).into_owned()
    }

    /// Appends `bytes` with control characters, changes of writing direction and invalid UTF-8 as `\xNN`.
    pub fn escape(bytes: &[u8], out: &mut Vec<u8>) {
        if is_plain(bytes) {
            return out.extend_from_slice(bytes);
        }
        let mut text = String::new();
        let hex = |text: &mut String, bytes: &[u8]| bytes.iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
        for chunk in bytes.utf8_chunks() {
            for letter in chunk.valid().chars() {
                if letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                    hex(&mut text, letter.encode_utf8(&mut [0; 4]).as_bytes());
                } else {
                    text.push(letter);
                }
            }
            hex(&mut text, chunk.invalid());
        }
        out.extend_from_slice(text.as_bytes());
    }
}

fn is_plain(bytes: &[u8]) -> bool {
    bytes.iter().fold(true, |plain, byte| plain & (b' '..=b'~').contains(byte))
}
