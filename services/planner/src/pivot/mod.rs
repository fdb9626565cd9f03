//! Long rows to wide ones. The cells are an ordinary GROUP BY, which a source can run, and are then spread over
//! the columns in one pass, so the time does not grow with rows times columns.

mod spread;
mod sql;

use std::sync::Arc;

use arrow::util::display::array_value_to_string;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::core::expr_fn::{coalesce, r#struct};
use datafusion::functions_aggregate::array_agg::array_agg;
use datafusion::functions_nested::expr_fn::array_element;
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{
    Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, ident, lit,
};
use weir_core::Code;
use weir_core::names::number_repeats;

pub(crate) use self::sql::Pivots;
use crate::session::Session;

const MAX_HEADINGS: usize = 10_000;
const SLOT: &str = "weir:slot";

#[derive(Clone)]
pub(crate) struct Pivot {
    pub(crate) input: LogicalPlan,
    pub(crate) index: Vec<Expr>,
    pub(crate) on: Vec<Expr>,
    /// Each aggregate, and what it adds to its columns' names.
    pub(crate) measures: Vec<(Expr, Option<String>)>,
    pub(crate) fill: Option<Expr>,
    /// The name of a last column over all headings.
    pub(crate) total: Option<String>,
}

/// One combination of the values of `Pivot::on`.
#[derive(Debug, Clone)]
pub(crate) struct Heading {
    pub(crate) name: String,
    pub(crate) values: Vec<Expr>,
}

impl Heading {
    pub(crate) fn of(values: Vec<ScalarValue>) -> Result<Self> {
        let text = |value: &ScalarValue| {
            Ok(if value.is_null() { "NULL".into() } else { array_value_to_string(&value.to_array()?, 0)? })
        };
        Ok(Self {
            name: values.iter().map(text).collect::<Result<Vec<_>>>()?.join("_"),
            values: values.into_iter().map(lit).collect(),
        })
    }
}

impl Session {
    /// Each row of `plan` as a heading.
    pub(crate) async fn headings(self: &Arc<Self>, plan: LogicalPlan) -> weir_core::Result<Vec<Heading>> {
        let mut headings = Vec::new();
        for batch in self
            .run(LogicalPlanBuilder::from(plan).limit(0, Some(MAX_HEADINGS + 1))?.build()?)
            .await?
            .collect()
            .await?
        {
            for row in 0..batch.num_rows() {
                headings.push(Heading::of(
                    batch
                        .columns()
                        .iter()
                        .map(|column| ScalarValue::try_from_array(column, row))
                        .collect::<Result<_>>()?,
                )?);
            }
        }
        Ok(headings)
    }
}

fn numbered<'a>(
    prefix: &'a str,
    exprs: impl IntoIterator<Item = Expr> + 'a,
) -> impl Iterator<Item = Expr> + 'a {
    exprs.into_iter().enumerate().map(move |(index, expr)| expr.alias(format!("weir:{prefix}{index}")))
}

fn names(prefix: &str, count: usize) -> impl Iterator<Item = Expr> + Clone + '_ {
    (0..count).map(move |index| ident(format!("weir:{prefix}{index}")))
}

impl Pivot {
    /// The values of `on` that occur, in their order unless `descending` marks one.
    pub(crate) fn distinct_values(&self, descending: bool) -> Result<LogicalPlan> {
        let order = names("on", self.on.len()).map(|column| column.sort(!descending, descending));
        LogicalPlanBuilder::from(self.input.clone())
            .project(numbered("on", self.on.clone()))?
            .distinct()?
            .sort(order)?
            .build()
    }

    /// The index, the slot of a heading, and the measures.
    fn cells(&self, headings: &[Heading]) -> Result<LogicalPlanBuilder> {
        let (index, measures) = (names("index", self.index.len()), names("measure", self.measures.len()));
        let grouped = |on: &[Expr]| {
            let keys: Vec<_> =
                numbered("index", self.index.clone()).chain(numbered("on", on.to_vec())).collect();
            LogicalPlanBuilder::from(self.input.clone()).aggregate(
                keys,
                numbered("measure", self.measures.iter().map(|(measure, _)| measure.clone().unalias())),
            )
        };
        let with_slot =
            |slot: Expr| index.clone().chain([slot.alias(SLOT)]).chain(measures.clone()).collect::<Vec<_>>();
        let rows =
            (0i64..).zip(headings).map(|(slot, heading)| [vec![lit(slot)], heading.values.clone()].concat());
        let cells = if headings.is_empty() {
            grouped(&self.on)?.project(with_slot(lit(ScalarValue::Int64(None))))?
        } else {
            let slots = LogicalPlanBuilder::values(rows.collect())?.alias("weir:headings")?.build()?;
            let mut columns = slots.schema().columns().into_iter().map(Expr::Column);
            let slot = columns.next().unwrap_or_default();
            let same = names("on", self.on.len())
                .zip(columns)
                .map(|(on, value)| binary_expr(on, Operator::IsNotDistinctFrom, value));
            grouped(&self.on)?
                .join_on(slots, JoinType::Left, same.collect::<Vec<_>>())?
                .project(with_slot(slot))?
        };
        match self.total {
            Some(_) => cells.union(grouped(&[])?.project(with_slot(lit(headings.len() as i64)))?.build()?),
            None => Ok(cells),
        }
    }

    pub(crate) fn plan(&self, headings: &[Heading]) -> Result<LogicalPlan> {
        if headings.len() > MAX_HEADINGS {
            return Err(Code::TooComplex
                .error(format!("the pivot would have more than {MAX_HEADINGS} columns"))
                .into());
        }
        if let Some((measure, _)) = self
            .measures
            .iter()
            .find(|(measure, _)| find_aggregate_exprs([measure]) != [measure.clone().unalias()])
        {
            return Err(Code::InvalidQuery
                .error(format!("{} is not a call of an aggregate function", measure.human_display()))
                .into());
        }
        let titles: Vec<_> = headings.iter().map(|heading| &heading.name).chain(&self.total).collect();
        let (index, count) = (names("index", self.index.len()), self.measures.len());
        let gathered = numbered(
            "cells",
            names("measure", count).map(|measure| array_agg(r#struct(vec![ident(SLOT), measure]))),
        );
        let spread = numbered("row", names("cells", count).map(|cells| spread::call(cells, titles.len())));
        let rows = self
            .cells(headings)?
            .aggregate(index.clone(), gathered)?
            .project(index.clone().chain(spread).collect::<Vec<_>>())?;

        let mut columns: Vec<_> = self.index.iter().map(|key| key.qualified_name().1).zip(index).collect();
        for (position, title) in (1i64..).zip(titles) {
            for ((measure, suffix), row) in self.measures.iter().zip(names("row", count)) {
                let counts = matches!(measure.clone().unalias(), Expr::AggregateFunction(call) if call.func.name() == "count");
                let cell = array_element(row, lit(position));
                let filled = self
                    .fill
                    .clone()
                    .or(counts.then(|| lit(0i64)))
                    .map_or(cell.clone(), |fill| coalesce(vec![cell, fill]));
                columns.push((
                    suffix.as_ref().map_or(title.clone(), |suffix| format!("{title}_{suffix}")),
                    filled,
                ));
            }
        }
        let (titles, exprs): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        rows.project(
            exprs
                .into_iter()
                .zip(number_repeats(titles))
                .map(|(expr, name)| expr.alias(name))
                .collect::<Vec<_>>(),
        )?
        .build()
    }
}
