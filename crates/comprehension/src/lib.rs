//! The comprehension language: its parser, and the evaluator that defines what it means.
//!
//! The planner lowers what has a static [`Type`] to relational operators, and calls the [`Evaluator`] for the rest.

mod error;
mod eval;
mod infer;
mod library;
pub mod syntax;
mod types;
pub mod value;

pub use error::{Error, Exception, Result};
pub use eval::{Evaluator, Host, MAX_RANGE, Prepared};
pub use infer::Inference;
pub use library::{Builtin, compile_pattern};
pub use syntax::{Program, parse};
pub use types::Type;
pub use value::Value;
