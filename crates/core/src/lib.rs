//! What every Weir service shares: errors, settings, and the trait of each service.

pub mod access;
pub mod connectors;
mod dialect;
pub mod drain;
mod error;
pub mod footprint;
pub mod literal;
pub mod look;
pub mod metrics;
pub mod ml;
pub mod names;
mod params;
pub mod planner;
mod rows;
pub mod runtime;
pub mod settings;
pub mod shape;
pub mod stages;
pub mod storage;
pub mod telemetry;
pub mod types;

pub use error::{Code, Error, Exception, Result, Span, causes};
pub use params::{Arguments, Params};
pub use rows::{BATCH_ROWS, Rows, size_of};

/// FNV-1a, which unlike the standard hasher is the same in every build.
pub fn stable_hash(text: &str) -> u64 {
    text.bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}
