//! TABLESAMPLE, which DataFusion would ignore.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use arrow::array::Float64Array;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::functions::expr_fn::random;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};
use datafusion::sql::sqlparser::ast::{TableFactor, TableSampleKind, TableSampleUnit};
use weir_core::Code;

use crate::reads::Reads;

pub(super) struct Samples(pub(super) Arc<Reads>);

impl std::fmt::Debug for Samples {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Samples")
    }
}

impl RelationPlanner for Samples {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let sample =
            if let TableFactor::Table { sample, .. } | TableFactor::Derived { sample, .. } = &mut relation {
                sample.take()
            } else {
                None
            };
        let Some(TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) =
            sample
        else {
            return Ok(RelationPlanning::Original(relation.into()));
        };
        let usage =
            || Code::InvalidQuery.error("TABLESAMPLE takes a percentage from 0 to 100, or a number of ROWS");
        let quantity = sample
            .quantity
            .filter(|_| sample.bucket.is_none() && sample.offset.is_none())
            .ok_or_else(usage)?;
        let (size, input) =
            (quantity.value.to_string().parse::<f64>().map_err(|_| usage())?, context.plan(relation)?);
        let draw = match sample.seed {
            Some(seed) => {
                let columns = input.schema().columns().into_iter().map(Expr::Column);
                ScalarUDF::new_from_impl(Draw(Signature::variadic_any(Volatility::Immutable)))
                    .call([lit(seed.value.to_string())].into_iter().chain(columns).collect())
            }
            None => {
                self.0.note_live(std::time::Duration::ZERO);
                random()
            }
        };
        let sampled = match (quantity.unit, LogicalPlanBuilder::from(input)) {
            (Some(TableSampleUnit::Rows), input) if size >= 0.0 => input
                .sort([draw.sort(true, false)])?
                .limit(0, Some((size as usize).min(i64::MAX as usize)))?,
            (_, input) if (0.0..=100.0).contains(&size) => input.filter(draw.lt(lit(size / 100.0)))?,
            _ => return Err(usage().into()),
        };
        Ok(RelationPlanning::Planned(PlannedRelation::new(sampled.build()?, None).into()))
    }
}

/// A number from 0 to 1 that depends only on its arguments, and so not on the order in which rows come.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Draw(Signature);

impl ScalarUDFImpl for Draw {
    fn name(&self) -> &str {
        "draw"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns =
            call.args.iter().map(|column| column.to_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        let rows = RowConverter::new(
            columns.iter().map(|column| SortField::new(column.data_type().clone())).collect(),
        )?
        .convert_columns(&columns)?;
        let draw = |row: arrow::row::Row| {
            let mut hasher = foldhash::quality::FixedState::default().build_hasher();
            hasher.write(row.data());
            (hasher.finish() >> 11) as f64 / (1u64 << 53) as f64
        };
        Ok(ColumnarValue::Array(Arc::new(Float64Array::from_iter_values(rows.iter().map(draw)))))
    }
}
