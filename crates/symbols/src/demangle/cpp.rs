//! Itanium C++ names.

use cpp_demangle::{DemangleOptions, Symbol};

use super::Bounded;

pub(super) fn demangle(name: &str) -> Option<String> {
    if !name.starts_with("_Z") {
        return None;
    }
    let mut text = Bounded::default();
    Symbol::new(name).ok()?.structured_demangle(&mut text, &DemangleOptions::new()).ok()?;
    Some(text.0)
}
