//! Where Weir's SQL differs from stock DataFusion, each time so that no value changes silently.

mod aggregates;
mod arithmetic;
mod time;

use std::sync::Arc;

use datafusion::optimizer::{Analyzer, AnalyzerRule};

pub(crate) use aggregates::avg;
pub(crate) use arithmetic::Arithmetic;
pub use arithmetic::Checked;
pub(crate) use time::{SqlTypes, now};

pub(crate) fn analyzer_rules() -> Vec<Arc<dyn AnalyzerRule + Send + Sync>> {
    let mut rules = Analyzer::new().rules;
    rules.insert(0, Arc::new(aggregates::ExactSums));
    rules.push(Arc::new(time::CompareInMicroseconds));
    rules
}
