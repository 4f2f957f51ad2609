//! A `.perfconfig`.

#![no_main]

#[path = "../../fastreport/src/perf_config/syntax.rs"]
mod syntax;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let parsed = syntax::parse(text);
    let lines = parsed.assignments.iter().map(|assignment| assignment.line).chain(parsed.bad_line);
    assert!(lines.is_sorted());
    assert!(
        parsed
            .assignments
            .iter()
            .all(|assignment| assignment.key.contains('.') && assignment.value.len() <= text.len() + 4)
    );
});
