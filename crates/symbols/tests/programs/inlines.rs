//! Optimised code with deep inlining, from this crate and from the standard library.

use std::collections::HashMap;

fn main() {
    let mut counts = HashMap::new();
    for word in std::env::args() {
        *counts.entry(word.len()).or_insert(0) += 1;
    }
    println!("{:?}", counts.into_iter().filter(|(len, _)| len % 2 == 0).max_by_key(|&(_, count)| count));
}
