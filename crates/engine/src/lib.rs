//! Resolves the samples of a perf recording in parallel.
