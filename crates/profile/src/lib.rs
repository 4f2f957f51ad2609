//! Internal to fastreport: interned results; saving, merging and comparing them.
