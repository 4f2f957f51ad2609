//! Builders of recordings and a naive resolver, for fastreport's tests.
