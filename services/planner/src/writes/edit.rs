//! UPDATE, DELETE and MERGE. Each is one query over the table with its row ids, whose rows say which stored row
//! to remove and which row to add.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, new_null_array};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::cmp;
use arrow::datatypes::SchemaRef;
use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::*;
use futures::{StreamExt, TryStreamExt, stream};
use weir_core::storage::{Action, Definition, FILE_COLUMN, Layout, Mode, ROW_COLUMN};
use weir_core::{Code, Result, Rows};
use weir_engine::cast_losslessly;

use super::insert::listed_columns;
use super::{Command, unsupported};
use crate::remote::SourceTable;
use crate::session::{Purpose, Session};
use crate::sql::Parameters;

const TARGET: &str = "weir:target";
const IN_SOURCE: &str = "weir:source";

/// What the three statements have in common.
struct Edit {
    /// The first is the table that changes.
    from: Vec<TableWithJoins>,
    filter: Option<Expr>,
    /// The first whose condition holds applies.
    clauses: Vec<(Option<Expr>, Change)>,
}

enum Change {
    Update(Vec<Assignment>),
    Insert(Vec<ObjectName>, Vec<Expr>),
    Delete,
}

/// Where a clause finds each value of its new row, among the query's columns. `None` adds no row.
type NewRow = Option<Vec<Option<usize>>>;

fn column(table: &Ident, name: &str) -> Expr {
    Expr::CompoundIdentifier(vec![table.clone(), Ident::with_quote('"', name)])
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

fn number(value: usize) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

fn case(branches: impl IntoIterator<Item = (Expr, Expr)>) -> Expr {
    let conditions = branches.into_iter().map(|(condition, result)| CaseWhen { condition, result }).collect();
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions,
        else_result: None,
    }
}

fn select(items: Vec<SelectItem>, from: Vec<TableWithJoins>, filter: Option<Expr>) -> Result<Box<Query>> {
    let Statement::Query(mut query) = weir_engine::parse("SELECT 1")? else {
        return Err(unsupported("SELECT"));
    };
    if let SetExpr::Select(select) = query.body.as_mut() {
        (select.projection, select.from, select.selection) = (items, from, filter);
    }
    Ok(query)
}

fn alias(name: Ident) -> Option<TableAlias> {
    Some(TableAlias { explicit: true, name, columns: Vec::new(), at: None })
}

/// The name by which the statement's columns refer to a table.
fn qualifier(table: &TableFactor) -> Result<Ident> {
    match table {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(alias.name.clone())
        }
        TableFactor::Table { name, .. } => name.0.last().and_then(|part| part.as_ident()).cloned(),
        _ => None,
    }
    .ok_or_else(|| Code::InvalidQuery.error(format!("{table} needs an alias")))
}

impl Edit {
    fn of(statement: Statement) -> Result<Self> {
        Ok(match statement {
            Statement::Update(Update {
                table,
                assignments,
                from,
                selection,
                returning: None,
                or: None,
                limit: None,
                ..
            }) => {
                let others = from.into_iter().flat_map(
                    |(UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from))| from,
                );
                Self {
                    from: [table].into_iter().chain(others).collect(),
                    filter: selection,
                    clauses: vec![(None, Change::Update(assignments))],
                }
            }
            Statement::Delete(Delete {
                tables,
                from,
                using,
                selection,
                returning: None,
                limit: None,
                ..
            }) if tables.is_empty() => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = from;
                // As a subquery, USING may match a row more than once.
                let filter = match using {
                    Some(using) => Some(Expr::Exists {
                        subquery: select(vec![SelectItem::UnnamedExpr(number(1))], using, selection)?,
                        negated: false,
                    }),
                    None => selection,
                };
                Self { from, filter, clauses: vec![(None, Change::Delete)] }
            }
            Statement::Merge(merge @ Merge { output: None, .. }) => Self::of_merge(merge)?,
            _ => return Err(unsupported("RETURNING, LIMIT or OR in a write")),
        })
    }

    fn of_merge(Merge { table, mut source, on, clauses: written, .. }: Merge) -> Result<Self> {
        let stored = Expr::IsNotNull(column(&qualifier(&table)?, ROW_COLUMN).into());
        let mut matched = stored.clone();
        let mut join: fn(_) -> _ = JoinOperator::RightOuter;
        let mut by_source = Expr::value(Value::Boolean(false));
        if written.iter().any(|clause| clause.clause_kind == MergeClauseKind::NotMatchedBySource) {
            let name = qualifier(&source)?;
            let mark = SelectItem::ExprWithAlias {
                expr: Expr::value(Value::Boolean(true)),
                alias: Ident::with_quote('"', IN_SOURCE),
            };
            let subquery = select(
                vec![SelectItem::Wildcard(Default::default()), mark],
                vec![TableWithJoins { relation: source, joins: Vec::new() }],
                None,
            )?;
            by_source = Expr::IsNull(column(&name, IN_SOURCE).into());
            matched = binary(matched, BinaryOperator::And, column(&name, IN_SOURCE));
            (source, join) = (
                TableFactor::Derived { lateral: false, subquery, alias: alias(name), sample: None },
                JoinOperator::FullOuter,
            );
        }
        let mut clauses = Vec::new();
        for MergeClause { clause_kind, predicate, action, .. } in written {
            let applies = match clause_kind {
                MergeClauseKind::Matched => matched.clone(),
                MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => {
                    Expr::UnaryOp { op: UnaryOperator::Not, expr: stored.clone().into() }
                }
                MergeClauseKind::NotMatchedBySource => by_source.clone(),
            };
            let change = match action {
                MergeAction::Delete { .. } => Change::Delete,
                MergeAction::Update(MergeUpdateExpr {
                    assignments,
                    update_predicate: None,
                    delete_predicate: None,
                    ..
                }) => Change::Update(assignments),
                MergeAction::Insert(MergeInsertExpr {
                    columns,
                    kind: MergeInsertKind::Values(mut values),
                    insert_predicate: None,
                    ..
                }) if values.rows.len() == 1 => Change::Insert(columns, values.rows.remove(0).content),
                other => return Err(unsupported(other)),
            };
            clauses.push((
                Some(predicate.into_iter().fold(applies, |all, more| binary(all, BinaryOperator::And, more))),
                change,
            ));
        }
        let join = Join { relation: source, global: false, join_operator: join(JoinConstraint::On(*on)) };
        Ok(Self { from: vec![TableWithJoins { relation: table, joins: vec![join] }], filter: None, clauses })
    }

    /// Swaps the table's name for that of its row ids, and returns the name.
    fn retarget(&mut self) -> Result<ObjectName> {
        let table =
            &mut self.from.first_mut().ok_or_else(|| unsupported("a write without a table"))?.relation;
        let own_alias = alias(qualifier(table)?);
        let TableFactor::Table { name, alias, args: None, .. } = table else {
            return Err(unsupported("a write to a subquery"));
        };
        *alias = own_alias;
        Ok(std::mem::replace(name, Ident::with_quote('"', TARGET).into()))
    }

    /// The query's columns are the row's ids, the number of its clause, and then whatever the new rows need.
    /// Each value has a column of its own, because one type for several could change them.
    fn into_query(self, table: &Definition) -> Result<(Statement, Vec<NewRow>)> {
        let name = qualifier(&self.from[0].relation)?;
        let conditional = self.clauses.iter().any(|(condition, _)| condition.is_some());
        let numbered = self
            .clauses
            .iter()
            .enumerate()
            .filter_map(|(index, (condition, _))| Some((condition.clone()?, number(index))));
        let clause = if conditional { case(numbered) } else { number(0) };
        let mut values = vec![column(&name, FILE_COLUMN), column(&name, ROW_COLUMN), clause.clone()];
        let mut place = |value: Expr| {
            values.push(value);
            Some(values.len() - 1)
        };
        let mut new_rows = Vec::new();
        for (index, (_, change)) in self.clauses.into_iter().enumerate() {
            let keeps_others = matches!(change, Change::Update(_));
            let (names, given) = match change {
                Change::Delete => {
                    new_rows.push(None);
                    continue;
                }
                Change::Insert(names, given) => (names, given),
                Change::Update(assignments) => assignments
                    .into_iter()
                    .map(assigned)
                    .collect::<Result<Vec<_>>>()?
                    .concat()
                    .into_iter()
                    .unzip(),
            };
            let mut sources = vec![None; table.columns.fields().len()];
            for (column, value) in listed_columns(table, &names, given.len())?.into_iter().zip(given) {
                // Guarded, so that a value that fails on another clause's rows does no harm.
                sources[column] = place(if conditional {
                    case([(binary(clause.clone(), BinaryOperator::Eq, number(index)), value)])
                } else {
                    value
                });
            }
            for (source, field) in sources
                .iter_mut()
                .zip(table.columns.fields())
                .filter(|(source, _)| keeps_others && source.is_none())
            {
                *source = place(column(&name, field.name()));
            }
            new_rows.push(Some(sources));
        }
        let items = values.into_iter().enumerate().map(|(index, expr)| SelectItem::ExprWithAlias {
            expr,
            alias: Ident::with_quote('"', format!("weir:{index}")),
        });
        Ok((Statement::Query(select(items.collect(), self.from, self.filter)?), new_rows))
    }
}

fn assigned(Assignment { target, value }: Assignment) -> Result<Vec<(ObjectName, Expr)>> {
    match (target, value) {
        (AssignmentTarget::ColumnName(name), value) => Ok(vec![(name, value)]),
        (AssignmentTarget::Tuple(names), Expr::Tuple(values)) if names.len() == values.len() => {
            Ok(names.into_iter().zip(values).collect())
        }
        (target, _) => Err(Code::InvalidQuery.error(format!("{target} needs a list of as many values"))),
    }
}

/// Turns the query's rows into those that the storage takes.
fn edits(rows: Rows, new_rows: Vec<NewRow>, schema: SchemaRef) -> Rows {
    let target = schema.clone();
    let split = move |batch: RecordBatch| {
        let of_clause = |(index, new_row): (usize, &NewRow)| {
            let rows = filter_record_batch(
                &batch,
                &cmp::eq(
                    batch.column(2).as_primitive::<arrow::datatypes::Int64Type>(),
                    &Int64Array::new_scalar(index as i64),
                )?,
            )?;
            let adds: ArrayRef = Arc::new(BooleanArray::from(vec![new_row.is_some(); rows.num_rows()]));
            let mut columns = vec![rows.column(0).clone(), rows.column(1).clone(), adds];
            for (position, field) in target.fields().iter().skip(3).enumerate() {
                columns.push(match new_row.as_ref().and_then(|sources| sources[position]) {
                    Some(source) => cast_losslessly(rows.column(source), field, 0)?,
                    None => new_null_array(field.data_type(), rows.column(0).len()),
                });
            }
            Ok(RecordBatch::try_new(target.clone(), columns)?)
        };
        stream::iter(new_rows.iter().enumerate().map(of_clause).collect::<Vec<Result<_>>>())
    };
    Rows::new(schema, rows.batches.map_ok(split).try_flatten().boxed())
}

impl Session {
    pub(crate) async fn edit(
        self: &Arc<Self>,
        mut statement: Statement,
        parameters: &mut Parameters<'_>,
    ) -> Result<Command> {
        parameters.number(&mut statement)?;
        let mut edit = Edit::of(statement)?;
        let mut target = self.table_target(&edit.retarget()?).await?;
        if self.purpose != Purpose::Describe && target.existing()?.definition()?.registered.is_some() {
            // Its files are not ours to change, so its rows are copied first.
            self.services.storage.act(&target.name, Action::Alter(Vec::new())).await?;
            target.object = self.services.catalog.object(&target.name).await?;
        }
        let table = target.existing()?;
        let (mode, schema) = (Mode::Edit { version: table.version }, table.definition()?.edit_schema());
        let (query, new_rows) = edit.into_query(table.definition()?)?;
        let with_row_ids =
            SourceTable::provider(self, self.services.storage.open(&table.snapshot(true)).await?);
        let with_row_ids = self.editable(&target, with_row_ids).await?;
        let plan = self
            .plan_numbered(query, parameters, &[], vec![(TableReference::bare(TARGET), with_row_ids)])
            .await?;
        Ok(self.write_plan((target, mode, Layout::default()), plan, |rows| edits(rows, new_rows, schema)))
    }
}
