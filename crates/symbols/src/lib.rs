//! Internal to fastreport: finding objects, symbol tables, lines and demangling.
