//! The first rows of a join that is sorted by one side probably come from the first rows of that side.
//! If joining only those gives enough rows, they are the answer: every other row would sort after them.

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, FetchType, LogicalPlan, SkipType, Sort, SortExpr};

use super::{Estimator, kept_sides, with_inputs};

const MAX_ROWS: f64 = 20_000.0;
/// The side must be this many times larger than what is taken of it.
const MIN_GAIN: f64 = 20.0;

fn indices(keys: &[SortExpr], schema: &DFSchema) -> Option<Vec<usize>> {
    keys.iter().map(|key| schema.maybe_index_of_column(key.expr.try_as_col()?)).collect()
}

/// The input that has the columns, if leaving out one of its rows only leaves out rows that have that row's values.
fn follow(plan: &LogicalPlan, columns: &[usize]) -> Option<(usize, Vec<usize>)> {
    let find =
        |schema: &DFSchema, column: &dyn Fn(usize) -> Option<datafusion::common::Column>| -> Option<Vec<_>> {
            columns.iter().map(|index| schema.maybe_index_of_column(&column(*index)?)).collect()
        };
    match plan {
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => Some((0, columns.to_vec())),
        LogicalPlan::Projection(projection) => {
            let column = |index: usize| projection.expr[index].clone().unalias().try_as_col().cloned();
            Some((0, find(projection.input.schema(), &column)?))
        }
        LogicalPlan::Join(join) => {
            let column = |index| Some(join.schema.qualified_field(index).into());
            let in_side = |side: usize| Some((side, find(plan.inputs()[side].schema(), &column)?));
            (0..2).filter(|side| kept_sides(join.join_type)[*side]).find_map(in_side)
        }
        _ => None,
    }
}

fn has_join(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(_)) || plan.inputs().into_iter().any(has_join)
}

impl Estimator {
    /// A plan that gives the answer if it gives this many rows.
    pub(crate) fn shortcut(&self, plan: &LogicalPlan) -> Result<Option<(LogicalPlan, usize)>> {
        let above = |input: Option<(LogicalPlan, usize)>, skip: usize| {
            let Some((input, rows)) = input.filter(|(_, rows)| *rows > skip) else { return Ok(None) };
            Ok(Some((with_inputs(plan.clone(), vec![input])?, rows - skip)))
        };
        match plan {
            LogicalPlan::Projection(projection) => above(self.shortcut(&projection.input)?, 0),
            LogicalPlan::Limit(limit) => match (limit.get_skip_type()?, limit.get_fetch_type()?) {
                (SkipType::Literal(skip), FetchType::Literal(Some(fetch))) => above(
                    self.shortcut(&limit.input)?.filter(|(_, rows)| *rows <= skip.saturating_add(fetch)),
                    skip,
                ),
                _ => Ok(None),
            },
            LogicalPlan::Sort(sort @ Sort { fetch: Some(rows), input, .. }) if has_join(input) => {
                let whole = self.of(input);
                let Some(columns) = indices(&sort.expr, input.schema()).filter(|_| !whole.is_guess) else {
                    return Ok(None);
                };
                let share = 2.0 * *rows as f64 / whole.rows;
                above(self.cut(input, &columns, sort, share, false)?.map(|input| (input, *rows)), 0)
            }
            _ => Ok(None),
        }
    }

    /// Keeps the first `share` of the side that has the sort's columns.
    fn cut(
        &self,
        plan: &LogicalPlan,
        columns: &[usize],
        sort: &Sort,
        share: f64,
        is_joined: bool,
    ) -> Result<Option<LogicalPlan>> {
        let estimate = self.of(plan);
        if let Some((side, columns)) =
            follow(plan, columns).filter(|_| estimate.home.is_none() && has_join(plan))
        {
            let mut inputs: Vec<_> = plan.inputs().into_iter().cloned().collect();
            let is_joined = is_joined || matches!(plan, LogicalPlan::Join(_));
            let Some(input) = self.cut(&inputs[side], &columns, sort, share, is_joined)? else {
                return Ok(None);
            };
            inputs[side] = input;
            return with_inputs(plan.clone(), inputs).map(Some);
        }
        let rows = (estimate.rows * share).max(2.0 * sort.fetch.unwrap_or(0) as f64).ceil();
        let key = |(key, index): (&SortExpr, &usize)| {
            key.with_expr(Expr::from(plan.schema().qualified_field(*index)))
        };
        Ok((is_joined && rows <= MAX_ROWS && rows * MIN_GAIN <= estimate.rows).then(|| {
            let expr = sort.expr.iter().zip(columns).map(key).collect();
            LogicalPlan::Sort(Sort { expr, input: plan.clone().into(), fetch: Some(rows as usize) })
        }))
    }
}
