//! Makes a filter's plain comparisons on whole batches. After each selective one, DataFusion's AND would copy the rows
//! that are left and scatter the next result back, which takes longer than comparing them all.

use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::and_kleene;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, conjunction, split_conjunction};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};

type Test = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(crate) struct CompareFirst;

fn is_plain(test: &Test, schema: &Schema) -> bool {
    let is_at_hand = |operand: &Test| {
        (operand.is::<Column>() || operand.is::<Literal>())
            && operand.data_type(schema).is_ok_and(|kind| kind.is_primitive())
    };
    test.downcast_ref::<BinaryExpr>().is_some_and(|test| {
        use Operator::*;
        matches!(test.op(), Eq | NotEq | Lt | LtEq | Gt | GtEq)
            && is_at_hand(test.left())
            && is_at_hand(test.right())
    })
}

impl PhysicalOptimizerRule for CompareFirst {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let rewrite = |node: Arc<dyn ExecutionPlan>| {
            let Some(filter) = node.downcast_ref::<FilterExec>() else { return Ok(Transformed::no(node)) };
            let schema = filter.input().schema();
            let (plain, others): (Vec<_>, Vec<_>) = split_conjunction(filter.predicate())
                .into_iter()
                .cloned()
                .partition(|test| is_plain(test, &schema));
            // The order of the operator's rows may rest on an equality that it no longer shows.
            if plain.len() < 2 || node.properties().output_ordering().is_some() {
                return Ok(Transformed::no(node));
            }
            let predicate = conjunction(std::iter::once(Arc::new(AllOf(plain)) as Test).chain(others));
            Ok(Transformed::yes(
                Arc::new(FilterExecBuilder::from(filter).with_predicate(predicate).build()?) as _
            ))
        };
        Ok(plan.transform_up(rewrite)?.data)
    }

    fn name(&self) -> &str {
        "compare_first"
    }

    fn schema_check(&self) -> bool {
        false
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct AllOf(Vec<Test>);

impl fmt::Display for AllOf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(" AND "))
    }
}

impl PhysicalExpr for AllOf {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let mut kept = BooleanArray::new(arrow::buffer::BooleanBuffer::new_set(batch.num_rows()), None);
        for test in &self.0 {
            if kept.has_true() {
                kept = and_kleene(&kept, test.evaluate(batch)?.into_array(batch.num_rows())?.as_boolean())?;
            }
        }
        Ok(ColumnarValue::Array(Arc::new(kept)))
    }

    fn children(&self) -> Vec<&Test> {
        self.0.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, tests: Vec<Test>) -> Result<Test> {
        Ok(Arc::new(Self(tests)))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
