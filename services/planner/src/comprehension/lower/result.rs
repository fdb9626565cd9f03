//! The query's value as a table: a list's items are its rows, and their fields its columns.

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use weir_comprehension::syntax::{self as ast, Form, Op};
use weir_comprehension::{Type, Value};
use weir_core::planner::Evaluated;
use weir_core::shape::{Row, Whole};

use super::collections::Many;
use super::shape::{Column, Shape};
use super::{Lower, Lowering, OrUnsupported};
use crate::comprehension::runtime::{Layout, field_names, field_of};

pub(crate) struct Output {
    pub(crate) plan: LogicalPlan,
    /// Marks the plan's columns with what they stand for.
    pub(crate) label: Box<dyn FnOnce(&Schema) -> SchemaRef + Send>,
    pub(crate) evaluated: Vec<Evaluated>,
    pub(crate) hinted: bool,
}

/// One shape for a list's item or for a single value, and two for a map's entry.
type Rows = (Whole, Vec<Shape>);

/// Whether the caller gets it in another form than the plan holds it in.
fn needs_conversion(known: &Type) -> bool {
    known.is_dynamic() || matches!(known, Type::Tuple(_, None)) || known.parts().iter().any(needs_conversion)
}

impl Lowering {
    pub(super) fn result(&mut self, body: &ast::Expr) -> Lower<Output> {
        match self.attempt(|this| this.table(body, Self::rows_of))? {
            Some(output) => Ok(output),
            None => self.table(body, Self::evaluated_rows),
        }
    }

    fn table(&mut self, body: &ast::Expr, rows: fn(&mut Self, &ast::Expr) -> Lower<Rows>) -> Lower<Output> {
        let ((whole, shapes), _) = self.for_each_row(|this| rows(this, body))?;
        let (row, fields) =
            match (&shapes[..], shapes[0].as_record().filter(|record| record.present.is_none())) {
                ([key, value], _) => {
                    (Row::Object, vec![("key".into(), key.clone()), ("value".into(), value.clone())])
                }
                (_, Some(record)) => {
                    let fields = field_names(&shapes[0].known())
                        .into_iter()
                        .zip(record.fields.iter().cloned())
                        .collect();
                    (if record.names.is_some() { Row::Object } else { Row::Array }, fields)
                }
                _ => (Row::Value, vec![("value".into(), shapes[0].clone())]),
            };
        let (mut columns, mut labels) = (Vec::new(), Vec::new());
        for (index, (name, shape)) in fields.into_iter().enumerate() {
            let (column, _) = self.for_each_row(|this| this.output(&name, shape, body.offset))?;
            columns.push(column.expr.alias(format!("result#{index}")));
            labels.push(field_of(&name, &column.known, Layout::Result));
        }
        self.settle_rows()?;
        let order = if self.stream.sorted { self.stream.order.clone() } else { Vec::new() };
        let label = move |schema: &Schema| {
            let typed = labels
                .into_iter()
                .zip(schema.fields())
                .map(|(label, field)| label.with_data_type(field.data_type().clone()));
            Schema::new_with_metadata(typed.collect::<Vec<Field>>(), [whole.entry(), row.entry()].into())
                .into()
        };
        let (evaluated, hinted) = (std::mem::take(&mut self.evaluated), !self.hints.is_empty());
        Ok(Output {
            plan: self.join_all().select(columns, order)?,
            label: Box::new(label),
            evaluated,
            hinted,
        })
    }

    fn output(&mut self, name: &str, shape: Shape, offset: usize) -> Lower<Column> {
        let known = shape.known();
        if !needs_conversion(&known) || (self.is_function && !known.is_dynamic()) {
            return self.pack(&shape);
        }
        let variable = self.named(name, shape, offset);
        if self.is_function {
            // As text, which the function's type is then read from.
            let text = ast::Expr::call("str", vec![variable.clone()], offset);
            let is_none = ast::Expr::new(
                Op::Compare(vec![ast::Comparison::Is]),
                vec![variable.clone(), ast::Expr::constant(Value::None, offset)],
                offset,
            );
            return self.evaluate_as(
                &ast::Expr::new(Op::If, vec![is_none, variable, text], offset),
                Type::Str,
                Layout::Plan,
            );
        }
        self.convert(&variable, Layout::Result)
    }

    fn evaluated_rows(&mut self, body: &ast::Expr) -> Lower<Rows> {
        let value = self.evaluate(body, Layout::Plan)?;
        Ok(match value.known {
            Type::List(_) | Type::Set(_) => (Whole::List, vec![self.unnest(&value.into(), body)?]),
            _ => (Whole::Value, vec![value.into()]),
        })
    }

    fn rows_of(&mut self, body: &ast::Expr) -> Lower<Rows> {
        let is_map = matches!(&body.op, Op::Query(query) if query.form == Form::Map);
        if self.is_constant(body) {
            self.evaluated
                .push(Evaluated { expression: self.text(body), span: self.context.span(body.offset) });
            return self
                .fold(body)
                .map_err(|error| self.fail(error))
                .and_then(|value| self.constant_result(value, is_map, body.offset));
        }
        if let (Op::Query(query), true) = (&body.op, is_map)
            && let Some(entry) = self.attempt(|this| {
                let entry = this.query(query, &body.args)?;
                let (site, key) = this.group_by(&entry[..1], body.offset)?;
                Ok(vec![key[0].clone(), this.last_of(Many::of(site, entry[1].clone()))?.into()])
            })?
        {
            return Ok((Whole::Map, entry));
        }
        if !matches!(self.type_of(body), Type::List(_) | Type::Set(_)) {
            return Ok((Whole::Value, vec![self.value(body)?]));
        }
        let items = self.items_of(body);
        let Op::Query(query) = &items.op else { return Err(super::Stop::Unsupported) };
        Ok((Whole::List, self.query(query, &items.args)?))
    }

    fn constant_result(&mut self, value: Value, is_map: bool, offset: usize) -> Lower<Rows> {
        Ok(match value.entries().filter(|entries| is_map && !entries.is_empty()) {
            Some(entries) => {
                let pair = |(key, value): (Value, Value)| {
                    Value::tuple(
                        vec![if key.length().is_some() { key.as_json_key().into() } else { key }, value],
                        None,
                    )
                };
                let entry = self.constant_rows(&entries.into_iter().map(pair).collect(), offset)?;
                (Whole::Map, entry.as_record().or_unsupported()?.fields.to_vec())
            }
            None if matches!(
                value,
                Value::List(_) | Value::Set(_) | Value::Range(_) | Value::Tuple(_, None)
            ) =>
            {
                (Whole::List, vec![self.constant_rows(&value, offset)?])
            }
            None => (Whole::Value, vec![self.constant_rows(&vec![value].into(), offset)?]),
        })
    }
}
