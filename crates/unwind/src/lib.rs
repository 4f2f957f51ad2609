//! Internal to fastreport: stack copies to frames.
