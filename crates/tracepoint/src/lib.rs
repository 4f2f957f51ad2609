//! Internal to fastreport: raw tracepoint fields to text.
