//! Turns the link names of Rust, C++, OCaml and Java into the names that their source uses. It knows
//! nothing of files or addresses. It is internal to fastreport and has no stable API.

mod cpp;
mod java;
mod ocaml;

use std::fmt::{self, Write};

/// Longer names are left alone. Back-references let a short name expand without limit.
const LONGEST_MANGLED: usize = 1 << 14;
const LONGEST_DEMANGLED: usize = 1 << 16;

/// The readable form of a mangled name, or `None` if it is not one. A suffix such as `@plt` or
/// `@@GLIBCXX_3.4` is kept.
pub fn demangle(name: &[u8]) -> Option<String> {
    if name.len() > LONGEST_MANGLED || !matches!(name.first()?, b'_' | b'c' | b'L') {
        return None;
    }
    let name = str::from_utf8(name).ok()?;
    let (name, suffix) = name.split_at(name.find('@').unwrap_or(name.len()));
    let text = rust(name)
        .or_else(|| cpp::demangle(name))
        .or_else(|| ocaml::demangle(name))
        .or_else(|| java::demangle(name))?;
    Some(text + suffix)
}

fn rust(name: &str) -> Option<String> {
    // Without its hash, a legacy name is a C++ name.
    if !(name.starts_with("_R") || name.starts_with("_ZN") && name.contains("17h")) {
        return None;
    }
    let mut text = Bounded::default();
    write!(text, "{:#}", rustc_demangle::try_demangle(name).ok()?).ok()?;
    Some(text.0)
}

/// Text that refuses to grow past [`LONGEST_DEMANGLED`].
#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > LONGEST_DEMANGLED {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}
