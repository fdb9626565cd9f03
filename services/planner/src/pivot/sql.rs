//! SQL's PIVOT and UNPIVOT.

use std::sync::Arc;

use std::collections::HashMap;

use datafusion::common::{Column, Result, UnnestOptions};
use datafusion::functions_nested::expr_fn::make_array;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, NullInclusion, PivotValueSource, TableFactor};
use parking_lot::Mutex;
use weir_core::Code;

use super::{Heading, Pivot};
use crate::session::Session;
use crate::sql::Parameters;

/// A PIVOT without a list of values has columns that only its data can tell. Planning can't wait for data,
/// so it stops and leaves the query that finds them, and is tried again.
#[derive(Debug, Default)]
pub(crate) struct Pivots {
    wanted: Mutex<Option<(String, LogicalPlan)>>,
    found: Mutex<HashMap<String, Vec<Heading>>>,
}

impl Pivots {
    /// Returns whether planning had stopped for headings.
    pub(crate) async fn look_up_headings(
        &self,
        session: &Arc<Session>,
        parameters: &mut Parameters<'_>,
    ) -> weir_core::Result<bool> {
        let Some((key, plan)) = self.wanted.lock().take() else { return Ok(false) };
        let plan = parameters.bind(plan)?;
        let headings = if parameters.all_bound() { session.headings(plan).await? } else { Vec::new() };
        self.found.lock().insert(key, headings);
        Ok(true)
    }

    fn headings_from(&self, plan: LogicalPlan) -> Result<Vec<Heading>> {
        let key = plan.display_indent().to_string();
        let found = self.found.lock().get(&key).cloned();
        found.ok_or_else(|| {
            *self.wanted.lock() = Some((key, plan));
            Code::Internal.error("a pivot waits for its headings").into()
        })
    }
}

fn other_columns<'a>(input: &LogicalPlan, used: impl IntoIterator<Item = &'a Expr>) -> Vec<Expr> {
    let used: Vec<&Column> = used.into_iter().flat_map(Expr::column_refs).collect();
    let is_used = |column: &Column| {
        used.iter().any(|used| {
            used.name == column.name && (used.relation.is_none() || used.relation == column.relation)
        })
    };
    input.schema().columns().into_iter().filter(|column| !is_used(column)).map(Expr::Column).collect()
}

fn heading(
    value: ExprWithAlias,
    input: &LogicalPlan,
    context: &mut dyn RelationPlannerContext,
) -> Result<Heading> {
    let parts = if let ast::Expr::Tuple(parts) = value.expr { parts } else { vec![value.expr] };
    let text = |part: &ast::Expr| match part {
        ast::Expr::Value(value) | ast::Expr::TypedString(ast::TypedString { value, .. }) => {
            value.clone().into_string().unwrap_or_else(|| value.to_string())
        }
        other => other.to_string(),
    };
    let name =
        value.alias.map_or_else(|| parts.iter().map(text).collect::<Vec<_>>().join("_"), |alias| alias.value);
    Ok(Heading {
        name,
        values: parts
            .into_iter()
            .map(|part| context.sql_to_expr(part, input.schema()))
            .collect::<Result<_>>()?,
    })
}

impl RelationPlanner for Pivots {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let (plan, alias) = match relation {
            TableFactor::Pivot {
                table,
                aggregate_functions,
                value_column,
                value_source,
                default_on_null,
                alias,
            } => {
                let input = context.plan(*table)?;
                let mut plan = |expr| context.sql_to_expr(expr, input.schema());
                let several = aggregate_functions.len() > 1;
                let measure = |ExprWithAlias { expr, alias }| {
                    let name =
                        alias.map(|alias: ast::Ident| alias.value).or(several.then(|| expr.to_string()));
                    Ok((plan(expr)?, name))
                };
                let measures = aggregate_functions.into_iter().map(measure).collect::<Result<Vec<_>>>()?;
                let on = value_column.into_iter().map(&mut plan).collect::<Result<Vec<_>>>()?;
                let fill = default_on_null.map(&mut plan).transpose()?;
                let index =
                    other_columns(&input, on.iter().chain(measures.iter().map(|(measure, _)| measure)));
                let pivot = Pivot { input, index, on, measures, fill, total: None };
                let headings = match value_source {
                    PivotValueSource::List(values) => values
                        .into_iter()
                        .map(|value| heading(value, &pivot.input, context))
                        .collect::<Result<_>>()?,
                    PivotValueSource::Any(order) => self.headings_from(pivot.distinct_values(
                        order.first().is_some_and(|key| key.options.asc == Some(false)),
                    )?)?,
                    PivotValueSource::Subquery(subquery) => {
                        self.headings_from(context.plan(TableFactor::Derived {
                            lateral: false,
                            subquery,
                            alias: None,
                            sample: None,
                        })?)?
                    }
                };
                if headings.iter().any(|heading| heading.values.len() != pivot.on.len()) {
                    return Err(Code::InvalidQuery
                        .error(format!("each value of the PIVOT needs {} parts", pivot.on.len()))
                        .into());
                }
                (pivot.plan(&headings)?, alias)
            }
            TableFactor::Unpivot {
                table,
                value: ast::Expr::Identifier(value),
                name,
                columns,
                null_inclusion,
                alias,
            } => {
                let input = context.plan(*table)?;
                let (mut labels, mut values) = (Vec::new(), Vec::new());
                for ExprWithAlias { expr, alias } in columns {
                    let column = context.sql_to_expr(expr, input.schema())?;
                    labels.push(lit(alias.map_or_else(|| column.qualified_name().1, |alias| alias.value)));
                    values.push(column);
                }
                let lists =
                    [make_array(labels).alias(&name.value), make_array(values.clone()).alias(&value.value)];
                let columns = [other_columns(&input, &values), lists.into()].concat();
                let unnested = [&name, &value].map(|column| Column::new_unqualified(&column.value));
                let long = LogicalPlanBuilder::from(input)
                    .project(columns)?
                    .unnest_columns_with_options(unnested.into(), UnnestOptions::default())?;
                let keep_nulls = null_inclusion == Some(NullInclusion::IncludeNulls);
                (
                    if keep_nulls { long } else { long.filter(ident(&value.value).is_not_null())? }
                        .build()?,
                    alias,
                )
            }
            other => return Ok(RelationPlanning::Original(other.into())),
        };
        Ok(RelationPlanning::Planned(PlannedRelation::new(plan, alias).into()))
    }
}
