//! Making long names fit.

use fastreport_analysis::table::{Symbol, SymbolKey};
use fastreport_passes::model::{Catalog, Text};

/// A frame's function or address, safe to print.
pub fn of_frame(frame: SymbolKey, catalog: &Catalog) -> String {
    match frame.symbol() {
        Symbol::Function { id, .. } => catalog.function_name(id).safe_string(),
        Symbol::Unnamed(address) => format!("{address:#x}"),
    }
}

pub fn safe(text: &str) -> String {
    let mut bytes = Vec::new();
    Text::escape(text.as_bytes(), &mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

/// At most `width` characters. Arguments go first, the innermost before the others, and then the outer scopes.
pub fn shorten(name: &str, width: usize) -> String {
    let mut name = name.to_owned();
    for depth in [2, 1, 0] {
        if name.chars().count() <= width {
            return name;
        }
        name = without_arguments(&name, depth);
    }
    if name.chars().count() <= width {
        return name;
    }
    // Java's scopes end in dots. Those in a name without parameters, such as `parse.cold`, end none.
    let separator = if name.contains("::") || !name.ends_with(')') { "::" } else { "." };
    let mut rests = name.match_indices(separator).map(|(at, _)| &name[at + separator.len()..]);
    match rests.find(|rest| rest.chars().count() < width) {
        Some(rest) => format!("…{rest}"),
        None => cut(name.rsplit(separator).next().unwrap_or(&name), width),
    }
}

/// At most `width` characters, from the start.
pub fn cut(text: &str, width: usize) -> String {
    if text.chars().count() <= width {
        return text.to_owned();
    }
    text.chars().take(width.saturating_sub(1)).chain(['…']).take(width).collect()
}

/// With `…` for whatever lies within more than `kept` brackets.
fn without_arguments(name: &str, kept: usize) -> String {
    // The brackets of Rust's `<Type as Trait>::method` hold no arguments.
    let mut short = String::from(if name.starts_with('<') { "<" } else { "" });
    let mut depth = 0;
    for (at, letter) in name.char_indices().skip(short.len()) {
        let before = &name[..at];
        let is_operator = before.trim_end_matches(['<', '>', '=']).ends_with("operator") || before.ends_with('-');
        let outer = depth;
        match letter {
            '<' | '>' if is_operator => {}
            '<' | '(' => depth += 1,
            '>' | ')' if depth > 0 => depth -= 1,
            _ => {}
        }
        if depth <= kept || outer == kept {
            short.push(letter);
        } else if !short.ends_with('…') {
            short.push('…');
        }
    }
    short
}

#[test]
fn arguments_go_before_scopes_and_the_functions_own_name_goes_last() {
    let cpp = "std::vector<std::pair<int, long> >::push_back(std::pair<int, long> const&)";
    for (name, width, short) in [
        (cpp, 80, cpp),
        (cpp, 60, "std::vector<std::pair<…> >::push_back(std::pair<…> const&)"),
        (cpp, 30, "std::vector<…>::push_back(…)"),
        (cpp, 16, "…push_back(…)"),
        ("void com.sun.Attr.visit(com.sun.Tree)", 20, "…sun.Attr.visit(…)"),
        (cpp, 6, "push_…"),
        (cpp, 0, ""),
        ("<alloc::Vec<T, A> as core::Drop>::drop", 36, "<alloc::Vec<…> as core::Drop>::drop"),
        ("a::operator<<(std::ostream&, int)", 20, "a::operator<<(…)"),
        ("a::operator->(long, long)", 20, "a::operator->(…)"),
        ("a_plain_long_name", 8, "a_plain…"),
    ] {
        assert_eq!(shorten(name, width), short);
    }
}
