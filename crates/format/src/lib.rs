//! Internal to fastreport: perf.data containers and records.
