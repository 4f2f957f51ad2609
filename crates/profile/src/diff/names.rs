//! Names under which code can be recognised after a rebuild or a rename.
//!
//! A function is known by its name alone, since the name, path and build id of its object may all change.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::{Frame, FrameName, Profile};

/// Parts of names that compilers and runtimes choose anew on each build or run.
static UNSTABLE: LazyLock<Regex> = LazyLock::new(|| {
    let suffix = r"\.(?:isra|constprop|part|cold|llvm|lto_priv|localalias|__uniq|specialized)(?:\.[0-9]+)?";
    let rust_hash = r"::h[0-9a-f]{16}$";
    let java_hidden_class = r"(?:\$[0-9]+)?[/.]0x[0-9a-f]{16}";
    Regex::new(&format!(r" \[clone [^\]]*\]|(?:{suffix})+$|{rust_hash}|{java_hidden_class}")).expect("a valid pattern")
});

/// A function's name without the parts that change from build to build.
pub(super) fn stable(name: &str) -> String {
    UNSTABLE.replace_all(name, "").into_owned()
}

/// The objects that both sides have.
pub(super) struct Names<'a> {
    build_ids: BTreeSet<&'a str>,
    objects: BTreeSet<&'a str>,
}

impl<'a> Names<'a> {
    pub fn new(before: &'a [Profile], after: &'a [Profile]) -> Self {
        let of = |side: &'a [Profile]| {
            let objects = || side.iter().flat_map(Profile::objects);
            Self {
                build_ids: objects().filter_map(|object| object.build_id.as_deref()).collect(),
                objects: objects().map(|object| object.name.as_str()).collect(),
            }
        };
        let before = of(before);
        let after = of(after);
        Self { build_ids: &before.build_ids & &after.build_ids, objects: &before.objects & &after.objects }
    }

    pub fn of(&self, profile: &Profile, frame: &Frame) -> String {
        let object = profile.object(frame.object);
        let same_build = object.build_id.as_deref().filter(|id| self.build_ids.contains(id));
        let same_name = self.objects.contains(object.name.as_str());
        match (&frame.place, same_build) {
            (FrameName::Function(name), _) => stable(name),
            // An offset means the same code only in the same build.
            (FrameName::Offset(_), Some(_)) if same_name => profile.label(frame).into_owned(),
            (FrameName::Offset(offset), Some(id)) => format!("{id:.12}+{offset:#x}"),
            _ if same_name => profile.label(&Frame { place: FrameName::Unknown, ..frame.clone() }).into_owned(),
            _ => "[unnamed code]".to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::UNSTABLE;

    #[test]
    fn unstable_parts_are_dropped() {
        for (name, stable) in [
            ("parse.constprop.0.isra.0", "parse"),
            ("parse(int) [clone .part.3] [clone .cold]", "parse(int)"),
            ("app::run::h0123456789abcdef", "app::run"),
            ("run.llvm.1234567", "run"),
            ("void App$$Lambda$14/0x0000000801001a08.run()", "void App$$Lambda.run()"),
            ("void App$1.run()", "void App$1.run()"),
            ("main.partition", "main.partition"),
        ] {
            assert_eq!(UNSTABLE.replace_all(name, ""), stable);
        }
    }
}
