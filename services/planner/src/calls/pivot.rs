//! The pivot call, with the options of pandas's `pivot_table`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::catalog::view::ViewTable;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, cast, ident, lit};
use serde::Deserialize;
use serde_json::Value;
use weir_core::names::Name;
use weir_core::{Code, Params, Result};

use super::{Clauses, Found, Items, quote};
use crate::pivot::{Heading, Pivot};
use crate::session::Session;
use crate::sql::Parameters;

const WIDE: &str = "weir:wide";
const IS_TOTAL: &str = "weir:total";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Options {
    index: Items,
    columns: Items,
    values: Items,
    aggfunc: Items,
    r#where: Option<String>,
    on_in: Option<Vec<Value>>,
    /// More columns of the index.
    group_by: Items,
    order_by: Items,
    limit: Option<u64>,
    fill_value: Value,
    dropna: Option<bool>,
    margins: bool,
    margins_name: Option<String>,
}

fn scalar(json: &Value) -> Result<ScalarValue> {
    Params::value_of(&serde_json::value::to_raw_value(json).map_err(|error| Code::BadRequest.error(error))?)
}

fn columns(names: &[String], schema: &Schema) -> Result<Vec<String>> {
    let all = || schema.fields().iter().map(|field| field.name().as_str());
    let unknown =
        |name: &str| Code::UnknownColumn.error(format!("unknown column {name}")).suggest(name, all());
    names
        .iter()
        .map(|name| Ok(Name::unquoted(name).pick(all())?.ok_or_else(|| unknown(name))?.to_owned()))
        .collect()
}

impl Session {
    fn measure(&self, function: &str, value: &str) -> Result<Expr> {
        let name = match function.to_lowercase().as_str() {
            "first" | "last" => format!("{}_value", function.to_lowercase()),
            "std" => "stddev".into(),
            "nunique" | "size" => "count".into(),
            other => other.into(),
        };
        let known = self.state.aggregate_functions();
        let unknown = || {
            Code::UnknownFunction
                .error(format!("unknown aggfunc {function}"))
                .suggest(function, known.keys().map(String::as_str))
        };
        let call = known.get(&name).ok_or_else(unknown)?.call(vec![if function == "size" {
            lit(1i64)
        } else {
            ident(value)
        }]);
        Ok(match function {
            "nunique" => call.distinct().build()?,
            "first" | "last" => call.filter(ident(value).is_not_null()).build()?,
            _ => call,
        })
    }

    pub(super) async fn plan_pivot(
        self: &Arc<Self>,
        table: Found,
        options: Options,
        parameters: &mut Parameters<'_>,
    ) -> Result<LogicalPlan> {
        let schema = table.schema.as_ref();
        let mut index = columns(&options.index.0, schema)?;
        index.extend(
            columns(&options.group_by.0, schema)?
                .into_iter()
                .filter(|name| !index.contains(name))
                .collect::<Vec<_>>(),
        );
        let (on, mut values) = (columns(&options.columns.0, schema)?, columns(&options.values.0, schema)?);
        if values.is_empty() {
            let others = schema
                .fields()
                .iter()
                .filter(|field| !index.contains(field.name()) && !on.contains(field.name()));
            values.extend(
                others.filter(|field| field.data_type().is_numeric()).map(|field| field.name().clone()),
            );
        }
        if on.is_empty() || values.is_empty() {
            return Err(Code::BadRequest.error("a pivot needs columns and values"));
        }
        let mut measures = Vec::new();
        for value in &values {
            let usual =
                [if schema.field_with_name(value)?.data_type().is_numeric() { "mean" } else { "first" }
                    .to_owned()];
            let functions = if options.aggfunc.0.is_empty() { &usual[..] } else { &options.aggfunc.0 };
            for function in functions {
                let parts = [(values.len() > 1).then_some(value), (functions.len() > 1).then_some(function)];
                let suffix = parts
                    .into_iter()
                    .flatten()
                    .cloned()
                    .reduce(|value, function| format!("{value}_{function}"));
                measures.push((self.measure(function, value)?, suffix));
            }
        }

        let filtered =
            Clauses { r#where: options.r#where, ..Clauses::default() }.sql("*", &table.sql, schema)?;
        let mut input = LogicalPlanBuilder::from(self.plan_text(&filtered, parameters).await?);
        if options.dropna.unwrap_or(true) {
            let has_value =
                disjunction(values.iter().map(|value| ident(value).is_not_null())).unwrap_or(lit(true));
            input = input
                .filter(on.iter().fold(has_value, |all, column| all.and(ident(column).is_not_null())))?;
        }
        let pivot = Pivot {
            input: input.build()?,
            index: index.iter().map(ident).collect(),
            on: on.iter().map(ident).collect(),
            measures,
            fill: Some(scalar(&options.fill_value)?).filter(|fill| !fill.is_null()).map(lit),
            total: options.margins.then(|| options.margins_name.unwrap_or("All".into())),
        };
        let heading = |json: &Value| {
            let parts = json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice);
            if parts.len() != on.len() {
                return Err(Code::BadRequest.error(format!("each value of on_in needs {} parts", on.len())));
            }
            Ok(Heading::of(parts.iter().map(scalar).collect::<Result<_>>()?)?)
        };
        let headings = match &options.on_in {
            Some(listed) => listed.iter().map(heading).collect::<Result<_>>()?,
            None => self.headings(pivot.distinct_values(false)?).await?,
        };

        let wide = if pivot.total.is_some() && !index.is_empty() {
            with_total_row(&pivot, &headings)?
        } else {
            sorted(&pivot, pivot.plan(&headings)?)?
        };
        if options.order_by.0.is_empty() {
            return Ok(LogicalPlanBuilder::from(wide)
                .limit(0, options.limit.map(|limit| limit as usize))?
                .build()?);
        }
        let order = Clauses { order_by: options.order_by, limit: options.limit, ..Clauses::default() };
        let statement = weir_engine::parse(&order.sql("*", &quote(WIDE), wide.schema().as_arrow())?)?;
        self.plan_numbered(
            statement,
            &mut Parameters::bound(&Params::default()),
            &[],
            vec![(TableReference::bare(WIDE), Arc::new(ViewTable::new(wide, None)))],
        )
        .await
    }
}

fn sorted(pivot: &Pivot, wide: LogicalPlan) -> Result<LogicalPlan> {
    if pivot.index.is_empty() {
        return Ok(wide);
    }
    Ok(LogicalPlanBuilder::from(wide)
        .sort(pivot.index.iter().map(|key| key.clone().sort(true, false)))?
        .build()?)
}

/// The index becomes text, to hold the total's name, but keeps the order of its values.
fn with_total_row(pivot: &Pivot, headings: &[Heading]) -> Result<LogicalPlan> {
    let (body, total) = (pivot.plan(headings)?, Pivot { index: Vec::new(), ..pivot.clone() }.plan(headings)?);
    let columns =
        |plan: &LogicalPlan| plan.schema().columns().into_iter().map(Expr::Column).collect::<Vec<_>>();
    let names: Vec<_> = body.schema().fields().iter().map(|field| field.name().clone()).collect();
    let marked = |plan: LogicalPlan, blanks: usize, is_total: bool| {
        let values = std::iter::repeat_n(lit(ScalarValue::Null), blanks).chain(columns(&plan));
        let named =
            values.zip(&names).map(|(value, name)| value.alias(name)).chain([lit(is_total).alias(IS_TOTAL)]);
        LogicalPlanBuilder::from(plan).project(named.collect::<Vec<_>>())
    };
    let both = marked(body, 0, false)?.union(marked(total, pivot.index.len(), true)?.build()?)?;
    let order = [ident(IS_TOTAL)].into_iter().chain(pivot.index.clone()).map(|key| key.sort(true, false));
    let label = |(position, name): (usize, &String)| {
        let title = if position == 0 { pivot.total.clone().unwrap_or_default() } else { String::new() };
        let text = datafusion::logical_expr::when(ident(IS_TOTAL), lit(title))
            .otherwise(cast(ident(name), DataType::Utf8))?;
        Ok(if position < pivot.index.len() { text.alias(name) } else { ident(name) })
    };
    Ok(both
        .sort(order)?
        .project(names.iter().enumerate().map(label).collect::<Result<Vec<_>>>()?)?
        .build()?)
}
