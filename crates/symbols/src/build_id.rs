//! GNU build ids.

use std::fmt;
use std::hash::{Hash, Hasher};

/// How much of an id a recording keeps. Old versions of perf pad shorter ids to this with zeros.
const RECORDED: usize = 20;
const LONGEST: usize = 32;

/// A build id. Two are equal if a recording would store the same 20 bytes for both.
#[derive(Clone, Copy)]
pub struct BuildId {
    bytes: [u8; LONGEST],
    len: u8,
}

impl BuildId {
    /// `None` if `bytes` is empty or all zero, which is how recordings say "unknown".
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let len = bytes.len().min(LONGEST);
        let mut id = Self { bytes: [0; LONGEST], len: len as u8 };
        id.bytes[..len].copy_from_slice(&bytes[..len]);
        id.bytes.iter().any(|&byte| byte != 0).then_some(id)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }

    /// The id that a file or folder is named after.
    pub(crate) fn from_hex(text: &[u8]) -> Option<Self> {
        let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
        let (pairs, []) = text.as_chunks() else { return None };
        let bytes: Option<Vec<u8>> = pairs.iter().map(|&[high, low]| Some(digit(high)? << 4 | digit(low)?)).collect();
        Self::new(&bytes?)
    }

    /// The names that files of this id may be stored under: as given, without padding, with it.
    pub(crate) fn spellings(&self) -> Vec<String> {
        let mut names = vec![self.to_string()];
        for len in [8, 16, RECORDED] {
            let loses_nothing = self.bytes[len..RECORDED].iter().all(|&byte| byte == 0);
            if loses_nothing && len != usize::from(self.len) {
                names.push(Self { len: len as u8, ..*self }.to_string());
            }
        }
        names
    }

    /// The id among a run of ELF notes, each padded to `align` bytes.
    pub(crate) fn in_notes(mut notes: &[u8], big_endian: bool, align: usize) -> Option<Self> {
        const NT_GNU_BUILD_ID: usize = 3;
        loop {
            let word = |at: usize| {
                let bytes = *notes.get(at..)?.first_chunk()?;
                let read = if big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
                usize::try_from(read(bytes)).ok()
            };
            let name_end = word(0)?.checked_add(12)?;
            let start = name_end.checked_next_multiple_of(align)?;
            let end = start.checked_add(word(4)?)?;
            if word(8)? == NT_GNU_BUILD_ID && notes.get(12..name_end)? == b"GNU\0" {
                return Self::new(notes.get(start..end)?);
            }
            notes = notes.get(end.checked_next_multiple_of(align)?..)?;
        }
    }
}

impl PartialEq for BuildId {
    fn eq(&self, other: &Self) -> bool {
        self.bytes[..RECORDED] == other.bytes[..RECORDED]
    }
}

impl Eq for BuildId {}

impl Hash for BuildId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bytes[..RECORDED].hash(state);
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BuildId({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_padded_id_equals_the_short_one_and_knows_its_name() {
        let short = BuildId::new(&[0xab; 8]).unwrap();
        let padded = BuildId::new(&[&[0xab; 8][..], &[0; 12]].concat()).unwrap();
        assert_eq!(short, padded);
        assert_ne!(short, BuildId::new(&[0xab; 20]).unwrap());
        assert!(padded.spellings().contains(&short.to_string()));
        assert!(short.spellings().contains(&padded.to_string()));
    }

    #[test]
    fn zeros_are_no_id() {
        assert_eq!(BuildId::new(&[]), None);
        assert_eq!(BuildId::new(&[0; 20]), None);
    }
}
