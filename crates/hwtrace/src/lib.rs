//! Internal to fastreport: hardware trace to samples.
