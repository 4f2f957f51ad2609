//! What `fastreport archive` found for each object of one recording.
//!
//! A build id finds a file in any bundle. The index is for the rest: JIT files, kernel symbol lists, files without a
//! recorded id, and files that the recording host refused, which no other machine could tell.
//!
//! It is text. After [`HEADER`], each line has these fields between tabs: the object's key, the build id of its file or
//! `-`, a shift in hexadecimal, and the names of any members of the bundle.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::io;

use fastreport_units::Pid;

use crate::build_id::BuildId;
use crate::request::{FileRequest, Fingerprint, Request};
use crate::table::Shift;

const HEADER: &str = "fastreport bundle 1";
pub(crate) const INDEX_FOLDER: &str = ".fastreport/recordings/";
/// Members are stored as `HASH/NAME` in here, so recordings share those that are equal.
pub(crate) const MEMBER_FOLDER: &str = ".fastreport/files/";

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Index(pub BTreeMap<String, IndexEntry>);

/// With neither a build id nor members, it says that the recording host had no file to trust.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct IndexEntry {
    pub build_id: Option<BuildId>,
    /// Of a kernel's symbol list.
    pub shift: Shift,
    /// The symbol list, the JIT file or the binary without a build id. Then debug files that have no id.
    pub members: Vec<String>,
}

pub(crate) fn index_name(recording: Fingerprint) -> String {
    format!("{INDEX_FOLDER}{recording}")
}

pub(crate) fn key_of(request: &Request) -> String {
    match request {
        Request::File(FileRequest { path, build_id, inode, .. }) => {
            let inode =
                inode.map(|it| format!("{}:{}:{}:{}", it.device.major, it.device.minor, it.number, it.generation));
            format!("file {} {} {}", or_dash(*build_id), or_dash(inode), path.escape_ascii())
        }
        Request::Vdso { name, is_32_bit, .. } => {
            format!("vdso {} {}", if *is_32_bit { 32 } else { 64 }, name.escape_ascii())
        }
        Request::Kernel { .. } => "kernel".to_owned(),
        Request::Module { name, start, .. } => format!("module {start:x} {}", name.escape_ascii()),
        Request::PerfMap { pid, .. } => format!("perf-map {pid}"),
    }
}

pub(crate) fn jitdump_key(pid: Pid, path: &[u8]) -> String {
    format!("jitdump {pid} {}", path.escape_ascii())
}

/// A file's name, with only the characters that a member's may have.
pub(crate) fn plain_name(name: &[u8]) -> String {
    let plain =
        |&byte: &u8| if byte.is_ascii_alphanumeric() || b"._+-".contains(&byte) { char::from(byte) } else { '_' };
    name.iter().map(plain).collect()
}

fn or_dash(value: Option<impl fmt::Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

impl Index {
    pub fn parse(text: &[u8]) -> io::Result<Self> {
        let mut lines = str::from_utf8(text).map_err(io::Error::other)?.lines();
        if lines.next() != Some(HEADER) {
            return Err(io::Error::other("is not an index, or is from a later version of fastreport"));
        }
        let entries: Option<_> = lines.map(parse_line).collect();
        entries.map(Self).ok_or_else(|| io::Error::other("has a damaged line"))
    }

    pub fn to_text(&self) -> String {
        let mut text = format!("{HEADER}\n");
        for (key, entry) in &self.0 {
            _ = write!(text, "{key}\t{}\t{:x}", or_dash(entry.build_id), entry.shift.0);
            entry.members.iter().for_each(|member| _ = write!(text, "\t{member}"));
            text.push('\n');
        }
        text
    }
}

fn parse_line(line: &str) -> Option<(String, IndexEntry)> {
    let mut fields = line.split('\t');
    let key = fields.next()?.to_owned();
    let build_id = match fields.next()? {
        "-" => None,
        digits => Some(BuildId::from_hex(digits.as_bytes())?),
    };
    let shift = Shift(u64::from_str_radix(fields.next()?, 16).ok()?);
    // A member's name must not lead out of a store.
    let member = |name: &str| {
        let stays_inside = name.strip_prefix(MEMBER_FOLDER)?.split('/').all(|part| part != "..");
        stays_inside.then(|| name.to_owned())
    };
    Some((key, IndexEntry { build_id, shift, members: fields.map(member).collect::<Option<_>>()? }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = "fastreport bundle 1\n\
        file - - /bin/gone\t-\t0\n\
        file - 8:1:77:0 /bin/a\\tb\tabababab\t0\n\
        kernel\t-\tffffffffffe00000\t.fastreport/files/0123456789abcdef/kallsyms\n";

    #[test]
    fn version_1_is_read_and_written() {
        let index = Index::parse(VERSION_1.as_bytes()).unwrap();
        assert_eq!(index.0["file - 8:1:77:0 /bin/a\\tb"].build_id, BuildId::new(&[0xab; 4]));
        assert_eq!(index.0["kernel"].shift, Shift(0x20_0000_u64.wrapping_neg()));
        let gone = Request::File(FileRequest { path: b"/bin/gone".to_vec(), ..FileRequest::default() });
        assert_eq!(index.0[&key_of(&gone)], IndexEntry::default());
        assert_eq!(index.to_text(), VERSION_1);
    }

    #[test]
    fn another_version_and_a_member_outside_the_store_are_refused() {
        for (from, to) in [("bundle 1", "bundle 2"), ("0123456789abcdef", "../.."), (".fastreport/files", "/etc")] {
            assert!(Index::parse(VERSION_1.replace(from, to).as_bytes()).is_err(), "{to}");
        }
    }
}
