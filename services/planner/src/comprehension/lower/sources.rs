//! What a `for` goes through: a table, a constant, a nested query, or a list in each row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::functions_table::generate_series::{GenSeriesArgs, GenerateSeriesTable};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast};
use weir_comprehension::syntax::{self as ast, Op};
use weir_comprehension::value::Names;
use weir_comprehension::{Exception, Type, Value};
use weir_core::{BATCH_ROWS, connectors};

use super::relation::{Node, Part, Stream};
use super::shape::{Column, Record, Shape};
use super::{Lower, Lowering, OrUnsupported, Stop, require};
use crate::comprehension::runtime::{Function, Layout, encode, type_of};
use crate::remote::columns_of;

fn column_of(alias: &str, name: &str) -> Expr {
    Expr::Column(datafusion::common::Column::new(Some(TableReference::bare(alias)), name))
}

pub(super) fn row_of(table: &dyn TableProvider, alias: &str) -> Shape {
    let columns = columns_of(table);
    let field = |column: &connectors::Column| {
        let expr = column_of(alias, &column.name);
        Shape::Column(Column {
            expr: if column.data_type == DataType::UInt64 {
                cast(expr, DataType::Decimal128(20, 0))
            } else {
                expr
            },
            known: if column.json { Type::Json } else { type_of(&column.data_type) },
            nullable: column.nullable,
        })
    };
    let names = Names::of_row(columns.iter().map(|column| column.name.as_str().into()).collect());
    Shape::Record(Record {
        fields: columns.iter().map(field).collect(),
        names: Some(names),
        is_dict: false,
        present: None,
    })
}

/// A constant list's item, which can be None only where one of them is.
fn item_in(array: &ArrayRef, column: Column) -> Shape {
    let shape = Shape::Column(Column { nullable: array.logical_null_count() > 0, ..column });
    let Some(record) = shape.as_record().filter(|record| record.present.is_none()) else { return shape };
    let field = |(field, array): (&Shape, _)| {
        if let Shape::Column(column) = field { item_in(array, column.clone()) } else { field.clone() }
    };
    Shape::Record(Record {
        fields: record.fields.iter().zip(array.as_struct().columns()).map(field).collect(),
        ..record
    })
}

impl Lowering {
    /// Gives each row so far a row for each item of `source`, and returns the item.
    pub(super) fn iterate(&mut self, source: &ast::Expr) -> Lower<Shape> {
        if let Some((slot, table)) = source.as_variable().and_then(|slot| self.tables.get_key_value(&slot)) {
            let (name, table) = (self.names[*slot].clone(), table.clone());
            let (alias, rows) = self.scan(name.rsplit('.').next().unwrap_or_default(), table.clone())?;
            return self.absorb(Stream { has_ties: true, ..rows }).map(|()| row_of(table.as_ref(), &alias));
        }
        self.step(1)?;
        if self.is_constant(source) {
            let value = self.fold(source).or_else(|error| self.unless_limit(error))?;
            return self.constant_rows(&value, source.offset);
        }
        match (&source.op, &source.args[..]) {
            (Op::Path { descendants }, [from, label])
                if let Some(found) = self
                    .attempt(|this| this.path(from, label.as_text().or_unsupported()?, *descendants))? =>
            {
                Ok(found)
            }
            (Op::Path { .. }, _) => self.path_over_documents(source),
            _ if !self.is_relation(source) => self.native(source).and_then(|list| self.unnest(&list, source)),
            _ if let Some(("outer", [rows])) = source.as_call() => self.outer_join(rows),
            _ => {
                let (rows, item) = self.subquery(|this| this.relation(source))?;
                self.faults.add(rows.item_faults.clone());
                self.absorb(rows).map(|()| item)
            }
        }
    }

    /// Fills an empty stream.
    pub(super) fn relation(&mut self, source: &ast::Expr) -> Lower<Shape> {
        match (&source.op, &source.args[..]) {
            (Op::Query(query), result) => Ok(self.query(query, result)?.swap_remove(0)),
            (Op::Slice, [rows, start, stop, step]) => {
                let item = self.relation(rows)?;
                let (skip, stop) = (self.bound(start)?.unwrap_or(0), self.bound(stop)?);
                require(matches!(self.bound(step)?, None | Some(1)) && self.stream.correlations.is_empty())?;
                // Only then could a faulty row that is not in the slice have changed it.
                if skip > 0 || self.stream.grouped {
                    self.settle_rows()?;
                }
                let order = if self.stream.sorted { self.stream.order.clone() } else { Vec::new() };
                self.join_all().wrap(|input| Node::Slice {
                    input,
                    order,
                    skip,
                    fetch: stop.map(|stop| stop.saturating_sub(skip)),
                });
                Ok(item)
            }
            _ => {
                let item;
                (item, self.stream.item_faults) = self.for_each_row(|this| this.iterate(source))?;
                Ok(item)
            }
        }
    }

    pub(super) fn bound(&mut self, bound: &ast::Expr) -> Lower<Option<usize>> {
        match self.native(bound)? {
            Shape::Constant(Value::None) => Ok(None),
            Shape::Constant(Value::Int(count @ 0..)) => Ok(Some(count as usize)),
            _ => Err(Stop::Unsupported),
        }
    }

    fn scan(&mut self, name: &str, table: Arc<dyn TableProvider>) -> Lower<(String, Stream)> {
        let mut choices =
            (1..).map(|count| if count == 1 { name.to_owned() } else { format!("{name}_{count}") });
        let alias = choices.find(|alias| self.aliases.insert(alias.clone())).unwrap_or_default();
        let plan =
            LogicalPlanBuilder::scan(TableReference::bare(alias.as_str()), provider_as_source(table), None)?
                .build()?;
        Ok((alias.clone(), Stream { parts: vec![Part::new(plan, &alias)], ..Stream::default() }))
    }

    pub(super) fn constant_rows(&mut self, value: &Value, offset: usize) -> Lower<Shape> {
        let items = value.items().or_else(|error| self.unless_limit(error.at(offset)))?;
        let (rows, key, item) = match value {
            // The series would overflow in taking the step after its last.
            Value::Range(range) if range.stop.checked_add(range.step).is_some() => {
                let args = GenSeriesArgs::Int64Args {
                    start: range.start,
                    end: range.stop,
                    step: range.step,
                    include_end: false,
                    name: "range",
                };
                let schema = Schema::new(vec![Field::new("value", DataType::Int64, false)]);
                let (alias, rows) =
                    self.scan("range", Arc::new(GenerateSeriesTable::new(schema.into(), args)))?;
                let number = column_of(&alias, "value");
                (
                    rows,
                    number.clone().sort(range.step > 0, range.step < 0),
                    Column::new(number, Type::Int).into(),
                )
            }
            _ => {
                let items: Vec<_> = items.collect();
                let known = Type::of_all(items.iter()).bounded();
                let values =
                    encode(&items, &known, Layout::Plan).map_err(|error| self.fail(error.at(offset)))?;
                let positions: ArrayRef = Arc::new(Int64Array::from_iter_values(0..items.len() as i64));
                let all = RecordBatch::try_from_iter_with_nullable([
                    ("item", values, true),
                    ("position", positions, false),
                ]);
                let all = all.map_err(datafusion::common::DataFusionError::from)?;
                let batches = (0..all.num_rows())
                    .step_by(BATCH_ROWS)
                    .map(|first| all.slice(first, BATCH_ROWS.min(all.num_rows() - first)));
                let in_order = vec![vec![super::relation::column("position").sort(true, false)]];
                let table =
                    MemTable::try_new(all.schema(), vec![batches.collect()])?.with_sort_order(in_order);
                let (alias, rows) = self.scan("list", Arc::new(table))?;
                (
                    rows,
                    column_of(&alias, "position").sort(true, false),
                    item_in(all.column(0), Column::new(column_of(&alias, "item"), known)),
                )
            }
        };
        self.absorb(Stream { order: vec![key], sorted: true, ..rows }).map(|()| item)
    }

    /// A list that is None raises, and keeps one row to carry that.
    pub(super) fn unnest(&mut self, list: &Shape, source: &ast::Expr) -> Lower<Shape> {
        let list = self.pack(list)?;
        require(matches!(list.known, Type::List(_) | Type::Set(_)))?;
        let list = self.present(list, source, Exception::Type, "a for can't go through")?;
        // The item takes the place of this copy, so the faults can still read the list.
        let item = self.compute("item", list.expr)?;
        let name = item.try_as_col().or_unsupported()?.name.clone();
        let position = self.new_column("position");
        let part = self.stream.parts.iter_mut().find(|part| part.owners.contains(&name)).or_unsupported()?;
        part.wrap(|input| Node::Unnest(input, name));
        part.wrap(|input| Node::Compute(input, position.clone(), Function::Position.call(Vec::new())));
        part.owners.insert(position.clone());
        self.stream.order.push(super::relation::column(&position).sort(true, false));
        Ok(Column::nullable(item, list.known.item()).into())
    }
}
