//! Abbreviations that keep their meaning although a later flag starts with them too.

use std::ffi::OsString;

/// A command, a flag, and its abbreviations.
const KEPT: [(&str, &str, &[&str]); 12] = [
    ("report", "stats", &["sta"]),
    ("script", "comms", &["co"]),
    ("script", "force", &["for"]),
    ("diff", "max-stack", &["m", "ma", "max", "max-"]),
    ("diff", "output", &["o"]),
    ("diff", "pid", &["p"]),
    ("batch", "output", &["o"]),
    ("batch", "parent", &["pa", "par"]),
    ("info", "output", &["o"]),
    ("info", "strict", &["st"]),
    ("explain", "pid", &["p"]),
    ("explain", "symfs", &["s"]),
];

/// Writes those out in the `words` of a command line.
pub fn spell_out(command: &str, words: &mut [OsString]) {
    for word in words.iter_mut().take_while(|word| *word != "--") {
        let Some(flag) = word.to_str().and_then(|word| word.strip_prefix("--")) else { continue };
        let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
        if let Some((_, whole, _)) = KEPT.iter().find(|(own, _, short)| *own == command && short.contains(&name)) {
            *word = format!("--{whole}{value}").into();
        }
    }
}
