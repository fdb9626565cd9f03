//! `generate_series` and `range` take timestamps only in nanoseconds, and Weir's are in microseconds.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::catalog::{TableFunction, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, lit};

#[derive(Debug)]
struct InNanoseconds(Arc<dyn TableFunctionImpl>);

impl TableFunctionImpl for InNanoseconds {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let convert = |argument: &Expr| match argument.as_literal().map(|value| (value, value.data_type())) {
            Some((value, DataType::Timestamp(_, zone))) => {
                value.cast_to(&DataType::Timestamp(TimeUnit::Nanosecond, zone)).map(lit)
            }
            _ => Ok(argument.clone()),
        };
        let arguments = call.exprs().iter().map(convert).collect::<Result<Vec<_>>>()?;
        self.0.call_with_args(TableFunctionArgs::new(&arguments, call.session()))
    }
}

pub(crate) fn in_any_unit(series: &TableFunction) -> Arc<dyn TableFunctionImpl> {
    Arc::new(InNanoseconds(series.function().clone()))
}
