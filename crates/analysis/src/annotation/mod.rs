//! Annotation: functions as instructions and as source lines, each with its cost.
//!
//! One pass makes an [`Annotation`], which knows the functions and the cost of each address. A [`Listing`] of any of
//! them is then made without the samples, so many can be made in parallel and dropped as they are printed.

mod code;
mod fold;
mod functions;
mod hottest;
mod lines;
mod listing;
mod near_names;
mod sources;

pub use fastreport_disassemble::{Flow, Syntax};
pub use fastreport_symbols::SourcePrefix;

pub use self::code::{Instruction, Target};
pub use self::fold::{Stretch, fold};
pub use self::functions::{AnnotatedFunction, Annotation, EventCosts};
pub use self::hottest::HotFunction;
pub use self::lines::{LineCost, SourceLine};
pub use self::listing::Listing;
pub use self::near_names::NearNames;
pub use self::sources::{SourceFile, SourceFiles};
