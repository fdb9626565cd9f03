//! Has a source aggregate its side of a join first, by the columns that are needed above, where far fewer rows move.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DFSchema, Result, TableReference};
use datafusion::functions_aggregate::expr_fn::{max, min, sum};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, ident, lit,
    when,
};

use super::{Estimator, kept_sides, only_picks_columns, rejoin};
use crate::pushdown::widens;

const MIN_ROWS_FOR_EACH_GROUP: f64 = 8.0;

/// The aggregates, each under a name for its partial result.
struct Partials {
    calls: Vec<Expr>,
    names: Vec<Expr>,
    reads: HashSet<Column>,
    /// Whether a row of NULLs, as an outer join adds, changes none of them.
    ignore_padding: bool,
}

/// It will also be computed for rows that the join drops.
fn cannot_fail(expr: &Expr, schema: &DFSchema) -> bool {
    let may_fail = |node: &Expr| {
        Ok(!match node {
            Expr::Column(_) | Expr::Literal(..) | Expr::Case(_) | Expr::IsNull(_) | Expr::IsNotNull(_) => {
                true
            }
            Expr::Cast(cast) => widens(&cast.expr.get_type(schema)?, cast.field.data_type()),
            Expr::BinaryExpr(binary) => match binary.op {
                Operator::Plus | Operator::Minus | Operator::Multiply => {
                    matches!(
                        node.get_type(schema)?,
                        DataType::Decimal128(..38, _) | DataType::Decimal256(..76, _)
                    )
                }
                op => op.negate().is_some() || op.is_logic_operator(),
            },
            _ => false,
        })
    };
    expr.exists(may_fail).is_ok_and(|found| !found)
}

fn is_column(expr: &Expr) -> bool {
    matches!(expr, Expr::Column(_)) || matches!(expr, Expr::Cast(cast) if is_column(&cast.expr))
}

impl Estimator {
    pub(crate) fn aggregate_early(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut splits = 0;
        let (plan, _) = self.rewrite_up(plan, &mut |node, inputs| match (&node, inputs) {
            (LogicalPlan::Aggregate(aggregate), [input]) if input.home.is_none() => {
                splits += 1;
                Ok(self.split(aggregate, splits)?.unwrap_or(node))
            }
            _ => Ok(node),
        })?;
        Ok(plan)
    }

    fn split(&self, aggregate: &Aggregate, number: usize) -> Result<Option<LogicalPlan>> {
        let (keys, schema) = (&aggregate.group_expr, aggregate.input.schema());
        if keys.iter().any(|key| matches!(key, Expr::GroupingSet(_)) || key.is_volatile()) {
            return Ok(None);
        }
        let mut partials =
            Partials { calls: vec![], names: vec![], reads: HashSet::new(), ignore_padding: true };
        let (mut totals, mut counts) = (Vec::new(), Vec::new());
        for (index, expr) in aggregate.aggr_expr.iter().enumerate() {
            let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else { return Ok(None) };
            let total = match call.func.name() {
                "sum" | "count" => sum,
                "min" => min,
                "max" => max,
                _ => return Ok(None),
            };
            let params = &call.params;
            let mut operands = params.args.iter().chain(params.filter.as_deref());
            if params.distinct || !operands.all(|operand| cannot_fail(operand, schema)) {
                return Ok(None);
            }
            let name = format!("__partial_{number}_{index}");
            partials.ignore_padding &= params.args.iter().all(is_column);
            partials.reads.extend(expr.column_refs().into_iter().cloned());
            counts.push(call.func.name() == "count");
            totals.push(total(ident(&name)));
            partials.names.push(ident(&name));
            partials.calls.push(Expr::AggregateFunction(call).alias(name));
        }
        let needed = keys.iter().flat_map(Expr::column_refs).cloned().collect();
        let Some(input) = self.lower(&aggregate.input, needed, &partials)? else { return Ok(None) };

        let totals = Aggregate::try_new(input.into(), keys.clone(), totals)?;
        let is_count = std::iter::repeat_n(false, keys.len()).chain(counts);
        let restore =
            |((new, (table, old)), is_count): ((Column, (_, &Arc<arrow::datatypes::Field>)), bool)| {
                let new = Expr::Column(new);
                let value =
                    if is_count { when(new.clone().is_null(), lit(0i64)).otherwise(new)? } else { new };
                Ok(value
                    .cast_to(old.data_type(), &totals.schema)?
                    .alias_qualified(Option::<&TableReference>::cloned(table), old.name()))
            };
        let columns = totals.schema.columns().into_iter().zip(aggregate.schema.iter()).zip(is_count);
        let columns = columns.map(restore).collect::<Result<Vec<_>>>()?;
        LogicalPlanBuilder::from(LogicalPlan::Aggregate(totals)).project(columns)?.build().map(Some)
    }

    /// `plan` with its `needed` columns and the partial results, if some source is worth asking for them.
    fn lower(
        &self,
        plan: &LogicalPlan,
        mut needed: HashSet<Column>,
        partials: &Partials,
    ) -> Result<Option<LogicalPlan>> {
        let kept = plan.schema().columns().into_iter().filter(|column| needed.contains(column));
        let kept: Vec<_> = kept.map(Expr::Column).collect();
        let estimate = self.of(plan);
        match plan {
            _ if estimate.home.is_some() => {
                let groups = estimate.groups(&kept, plan.schema());
                let pays = !kept.is_empty()
                    && kept.iter().all(|key| {
                        estimate.spread(key, plan.schema()).is_some_and(|key| key.distinct.is_some())
                    })
                    && !estimate.is_slow_to_group(groups)
                    && groups * MIN_ROWS_FOR_EACH_GROUP <= estimate.rows;
                let groups =
                    pays.then(|| Aggregate::try_new(plan.clone().into(), kept, partials.calls.clone()));
                Ok(groups.transpose()?.map(LogicalPlan::Aggregate))
            }
            LogicalPlan::Projection(projection) if only_picks_columns(projection) => {
                let Some(input) = self.lower(&projection.input, needed, partials)? else { return Ok(None) };
                LogicalPlanBuilder::from(input)
                    .project([kept, partials.names.clone()].concat())?
                    .build()
                    .map(Some)
            }
            LogicalPlan::Join(join) => {
                let compared = join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter);
                let [left, right] = [&join.left, &join.right].map(|side| side.schema());
                if left.join(right).is_err() || compared.clone().any(Expr::is_volatile) {
                    return Ok(None);
                }
                needed.extend(compared.flat_map(Expr::column_refs).cloned());
                let is_outer = matches!(join.join_type, JoinType::Left | JoinType::Right);
                for (index, side) in plan.inputs().into_iter().enumerate() {
                    if (kept_sides(join.join_type)[index] || is_outer && partials.ignore_padding)
                        && partials.reads.iter().all(|column| side.schema().has_column(column))
                        && let Some(side) = self.lower(side, needed.clone(), partials)?
                    {
                        let mut join: Join = join.clone();
                        *[&mut join.left, &mut join.right][index] = side.into();
                        return rejoin(join).map(Some);
                    }
                }
                Ok(None)
            }
            _ => Ok(None),
        }
    }
}
