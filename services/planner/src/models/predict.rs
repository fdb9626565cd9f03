//! PREDICT in a query, and for rows that come with a request.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ScalarUDF, ident};
use datafusion::sql::sqlparser::ast::{Statement, TableFactor, Visit, Visitor};
use serde::Deserialize;
use serde_json::Value;
use weir_core::ml::as_input;
use weir_core::names::{Name, number_repeats};
use weir_core::{Code, Error, Result, Rows};
use weir_engine::Predict;

use super::Model;
use crate::functions::Scalar;
use crate::session::Session;

const PREDICTED: &str = "weir:predicted";

/// The models of one statement, found before it is planned.
pub(crate) struct Predictions(Vec<(Predict, Model, Scalar)>);

impl std::fmt::Debug for Predictions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Predictions")
    }
}

struct Calls(Vec<Predict>);

impl Visitor for Calls {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        self.0.extend(Predict::of(factor).map(|(call, _)| call).filter(|call| !self.0.contains(call)));
        ControlFlow::Continue(())
    }
}

impl Model {
    /// For each input, the position of its column among `names`.
    fn positions(&self, names: &[&str]) -> Result<Vec<usize>> {
        let inputs = self.card.inputs.fields();
        let position = |input: &FieldRef| {
            let missing = || {
                Code::UnknownColumn
                    .error(format!("the model {} needs the column {}", self.name, input.name()))
                    .suggest(input.name(), names.iter().copied())
            };
            let name = Name::unquoted(input.name()).pick(names.iter().copied())?.ok_or_else(missing)?;
            Ok(names.iter().position(|other| *other == name).unwrap_or_default())
        };
        inputs.iter().map(position).collect::<Result<_>>().or_else(|error: Error| {
            match self.card.by_position {
                true if names.len() == inputs.len() => Ok((0..names.len()).collect()),
                true => Err(Code::InvalidQuery
                    .error(format!(
                        "the model {} takes {} columns by their positions, and got {}",
                        self.name,
                        inputs.len(),
                        names.len()
                    ))
                    .with_hint("name them with training_columns when you import it")),
                false => Err(error),
            }
        })
    }

    /// A column of the input that has an output's name gets a number, as in `target_1`.
    fn plan(&self, function: &Scalar, input: LogicalPlan) -> Result<LogicalPlan> {
        let columns = input.schema().columns();
        let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        let arguments =
            self.positions(&names)?.into_iter().map(|index| Expr::Column(columns[index].clone())).collect();
        let predicted = ScalarUDF::new_from_impl(function.clone()).call(arguments).alias(PREDICTED);
        let outputs: Vec<_> = match function.returns() {
            DataType::Struct(fields) => fields
                .iter()
                .map(|field| (field.name().clone(), get_field(ident(PREDICTED), field.name().as_str())))
                .collect(),
            _ => vec![(weir_core::ml::TARGET.into(), ident(PREDICTED))],
        };
        let titles = number_repeats(
            outputs.iter().map(|(name, _)| name.as_str()).chain(names).map(String::from).collect(),
        );
        let kept = columns.iter().cloned().map(Expr::Column);
        let renamed = kept.clone().zip(&titles[outputs.len()..]).map(|(column, title)| column.alias(title));
        let all = renamed
            .chain(outputs.iter().map(|(name, output)| output.clone().alias(name)))
            .collect::<Vec<_>>();
        Ok(LogicalPlanBuilder::from(input).project(kept.chain([predicted]))?.project(all)?.build()?)
    }
}

impl RelationPlanner for Predictions {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> datafusion::common::Result<RelationPlanning> {
        let found = Predict::of(&relation)
            .and_then(|(call, query)| Some((self.0.iter().find(|(known, ..)| *known == call)?, query)));
        let (Some(((_, model, function), query)), TableFactor::Table { alias, .. }) = (found, &relation)
        else {
            return Ok(RelationPlanning::Original(relation.into()));
        };
        let input = context.plan(TableFactor::Derived {
            lateral: false,
            subquery: query.clone().into(),
            alias: None,
            sample: None,
        })?;
        Ok(RelationPlanning::Planned(
            PlannedRelation::new(model.plan(function, input)?, alias.clone()).into(),
        ))
    }
}

/// The body of the REST call. Each row is an object, or an array in the order of the features.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Request {
    rows: Vec<Value>,
    version: Option<i64>,
    #[serde(default)]
    probabilities: bool,
}

fn number(name: &str, value: &Value) -> Result<Option<f64>> {
    let instant = |text: &str| {
        let column =
            arrow::compute::cast(&StringArray::from(vec![text]), &weir_core::types::instant()).ok()?;
        arrow::array::AsArray::as_primitive::<arrow::datatypes::Float64Type>(
            &as_input(name, &column, &DataType::Float64).ok()?,
        )
        .iter()
        .next()?
    };
    let number = match value {
        Value::Null => return Ok(None),
        Value::Bool(truth) => Some(f64::from(*truth)),
        Value::String(text) => text.parse().ok().or_else(|| instant(text)),
        other => other.as_f64(),
    };
    number.map(Some).ok_or_else(|| {
        Code::InvalidValue.error(format!("{name} is {:.60}, and not a number", value.to_string()))
    })
}

impl Session {
    pub(crate) async fn predictions(&self, statement: &Statement) -> Result<Predictions> {
        let (mut calls, mut found) = (Calls(Vec::new()), Vec::new());
        let _ = statement.visit(&mut calls);
        for call in calls.0 {
            let model = self.model(&call.model, call.version).await?;
            let function = model.function(self, call.with_probabilities).await?;
            found.push((call, model, function));
        }
        Ok(Predictions(found))
    }

    /// Plans nothing, since one row must take well under a millisecond.
    pub(crate) async fn predict_rows(&self, name: &str, request: Request) -> Result<Rows> {
        let model = self.model(name, request.version).await?;
        let inputs = model.card.inputs.fields();
        let values = |(row, number): (&'_ Value, u32)| -> Result<Vec<Value>> {
            let found = match row {
                Value::Object(members) => {
                    let (names, values): (Vec<_>, Vec<_>) =
                        members.iter().map(|(name, value)| (name.as_str(), value)).unzip();
                    model
                        .positions(&names)
                        .map(|positions| positions.into_iter().map(|index| values[index].clone()).collect())
                }
                Value::Array(values) if values.len() == inputs.len() => Ok(values.clone()),
                _ => Err(Code::BadRequest
                    .error(format!("expected an object, or an array of {} values", inputs.len()))),
            };
            found.map_err(|error| error.within(format!("row {number}")))
        };
        let rows = request.rows.iter().zip(1..).map(values).collect::<Result<Vec<_>>>()?;
        let column = |(index, input): (usize, &FieldRef)| -> Result<ArrayRef> {
            let values = rows.iter().map(|row| &row[index]);
            let text = |value: &Value| {
                (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), String::from))
            };
            Ok(match input.data_type() {
                DataType::Utf8 => Arc::new(values.map(text).collect::<StringArray>()),
                _ => Arc::new(
                    values.map(|value| number(input.name(), value)).collect::<Result<Float64Array>>()?,
                ),
            })
        };
        let columns = inputs.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
        let outputs = model.function(self, request.probabilities).await?.apply(&columns, rows.len())?;
        Ok(match arrow::array::AsArray::as_struct_opt(&outputs) {
            Some(all) => RecordBatch::from(all),
            None => RecordBatch::try_from_iter_with_nullable([(weir_core::ml::TARGET, outputs, true)])?,
        }
        .into())
    }
}
