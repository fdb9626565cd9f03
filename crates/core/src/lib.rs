//! What every Weir service shares: errors, settings, and the trait of each service.

pub mod connectors;
mod error;
pub mod names;
mod params;
pub mod planner;
mod rows;
pub mod runtime;
pub mod settings;
pub mod storage;
pub mod telemetry;
pub mod types;

pub use error::{Code, Error, Result, Span};
pub use params::Params;
pub use rows::{BATCH_ROWS, Rows};
