//! Internal to fastreport: tables, call graphs, script text and exports.

pub mod export;
