//! How many rows each operator gives.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::DFSchema;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, FetchType, JoinType, LogicalPlan};

use super::Estimator;
use super::selectivity::share;
use crate::access::Barrier;
use crate::pushdown::widens;
use crate::remote::{FragmentTable, SourceTable, columns_of};

/// For a view, or a table that was never analysed.
const UNKNOWN_ROWS: f64 = 10_000.0;
/// The columns of a compound key are far from independent.
const SHARE_FOR_FURTHER_KEY: f64 = 0.25;

#[derive(Debug, Clone)]
pub(crate) struct Estimate {
    pub(crate) rows: f64,
    pub(crate) columns: Vec<Spread>,
    /// The connection that takes fragments and has all of the tables, if there is one.
    pub(super) home: Option<Arc<str>>,
    /// Whether it only filters and joins.
    pub(super) is_plain: bool,
    /// Whether the size of some input is unknown.
    pub(super) is_guess: bool,
    /// The same for the same tables and conditions, whatever their columns and the order of their joins.
    pub(crate) signature: u64,
}

/// A column's values in its table, before any filter.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Spread {
    pub(crate) distinct: Option<f64>,
    /// A bound on the number of distinct values.
    pub(crate) at_most: f64,
    pub(crate) range: Option<(f64, f64)>,
}

impl Spread {
    fn unknown(rows: f64) -> Self {
        Self { distinct: None, at_most: rows.max(1.0), range: None }
    }

    /// How many values two joined columns draw from. An unknown one is taken to refer to the smaller table's key.
    fn domain(self, other: Self) -> f64 {
        let known = self.distinct.into_iter().chain(other.distinct).fold(1.0, f64::max);
        if self.distinct.and(other.distinct).is_some() {
            known
        } else {
            known.max(self.at_most.min(other.at_most))
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Estimate {
    /// A database sends rows faster than it gathers them in a table of groups that outgrows its cache.
    pub(crate) fn is_slow_to_group(&self, groups: f64) -> bool {
        groups >= 50_000.0 && self.rows < groups * 20.0
    }

    fn guess(rows: f64, schema: &DFSchema) -> Self {
        let columns = vec![Spread::unknown(rows); schema.fields().len()];
        Self { rows, columns, home: None, is_plain: false, is_guess: true, signature: 0 }
    }

    pub(crate) fn of_table(table: &dyn TableProvider) -> Self {
        if let Some(fragment) = table.downcast_ref::<FragmentTable>() {
            return Self { home: None, ..fragment.estimate.clone() };
        }
        let source = table.downcast_ref::<SourceTable>().map(|source| &source.table);
        let known = match source {
            Some(table) => table.estimated_rows.map(|rows| rows as f64),
            None => table.statistics().and_then(|all| all.num_rows.get_value().map(|rows| *rows as f64)),
        };
        let rows = known.unwrap_or(UNKNOWN_ROWS).max(1.0);
        let spread = |column: weir_core::connectors::Column| {
            let is_whole =
                column.data_type.is_integer() || column.data_type == arrow::datatypes::DataType::Date32;
            let span = column.range.filter(|_| is_whole).map(|(low, high)| (high - low + 1.0).max(1.0));
            Spread {
                // Values that must repeat probably fill their range.
                distinct: column
                    .distinct_values
                    .map(|count| count as f64)
                    .or(span.filter(|span| *span <= rows / 2.0)),
                at_most: span.map_or(rows, |span| span.min(rows)),
                range: column.range,
            }
        };
        Self {
            rows,
            columns: columns_of(table).into_iter().map(spread).collect(),
            home: source.map(|table| table.name.connection.as_str().into()),
            is_plain: true,
            is_guess: known.is_none(),
            signature: hash(source.map(|table| &table.name)),
        }
    }

    pub(crate) fn keep(mut self, indices: Option<&[usize]>) -> Self {
        if let Some(indices) = indices {
            self.columns = indices.iter().map(|index| self.columns[*index]).collect();
        }
        self
    }

    /// Of the column that `expr` is, looking through casts that change no value.
    pub(super) fn spread(&self, expr: &Expr, schema: &DFSchema) -> Option<Spread> {
        match expr {
            Expr::Column(column) => self.columns.get(schema.maybe_index_of_column(column)?).copied(),
            Expr::Alias(alias) => self.spread(&alias.expr, schema),
            Expr::Cast(cast) if widens(&cast.expr.get_type(schema).ok()?, cast.field.data_type()) => {
                self.spread(&cast.expr, schema)
            }
            _ => None,
        }
    }

    pub(super) fn spread_or_unknown(&self, expr: &Expr, schema: &DFSchema) -> Spread {
        self.spread(expr, schema).unwrap_or(Spread::unknown(self.rows))
    }

    pub(super) fn groups(&self, keys: &[Expr], schema: &DFSchema) -> f64 {
        let values = |key| {
            let spread = self.spread_or_unknown(key, schema);
            spread.distinct.unwrap_or(if spread.range.is_some() {
                spread.at_most.min(self.rows / 4.0)
            } else {
                self.rows.sqrt()
            })
        };
        keys.iter().map(values).product::<f64>().min(self.rows)
    }
}

impl Estimator {
    pub(crate) fn filtered(&self, input: &Estimate, conditions: &[&Expr], schema: &DFSchema) -> Estimate {
        let signature = conditions.iter().map(hash).fold(input.signature, u64::wrapping_add);
        self.corrected(Estimate {
            rows: input.rows * share(input, conditions, schema),
            signature,
            ..input.clone()
        })
    }

    /// `further` is the share of the pairs with equal keys that the other conditions keep.
    pub(super) fn joined(
        &self,
        kind: JoinType,
        [left, right]: [&Estimate; 2],
        keys: &[(Spread, Spread)],
        further: f64,
    ) -> Estimate {
        use JoinType::*;
        let domain = keys.iter().map(|(left, right)| left.domain(*right)).fold(1.0, f64::max)
            / SHARE_FOR_FURTHER_KEY.powi(keys.len().saturating_sub(1) as i32);
        let pairs = left.rows * right.rows / domain * further;
        let unmatched = |rows: f64| rows - pairs.min(rows * 0.75);
        let rows = match kind {
            Inner => pairs,
            Left => pairs.max(left.rows),
            Right => pairs.max(right.rows),
            Full => pairs.max(left.rows).max(right.rows),
            LeftSemi => pairs.min(left.rows),
            RightSemi => pairs.min(right.rows),
            LeftAnti => unmatched(left.rows),
            RightAnti => unmatched(right.rows),
            LeftMark => left.rows,
            RightMark => right.rows,
        };
        let columns = match kind {
            Inner | Left | Right | Full => [&left.columns[..], &right.columns].concat(),
            LeftSemi | LeftAnti => left.columns.clone(),
            RightSemi | RightAnti => right.columns.clone(),
            LeftMark => [&left.columns[..], &[Spread::unknown(2.0)]].concat(),
            RightMark => [&right.columns[..], &[Spread::unknown(2.0)]].concat(),
        };
        self.corrected(Estimate {
            rows,
            columns,
            home: left.home.clone().filter(|_| left.home == right.home),
            is_plain: left.is_plain && right.is_plain,
            is_guess: left.is_guess || right.is_guess,
            signature: left.signature.wrapping_add(if kind == Inner {
                right.signature
            } else {
                hash((kind, right.signature))
            }),
        })
    }

    /// Reads only the schemas of the node's inputs.
    pub(crate) fn node(&self, node: &LogicalPlan, inputs: &[Estimate]) -> Estimate {
        let summary = |input: &Estimate, rows, step: u64| {
            self.corrected(Estimate {
                rows,
                is_plain: false,
                signature: hash((input.signature, step)),
                ..input.clone()
            })
        };
        let limited =
            |input: &Estimate, rows: usize| summary(input, input.rows.min(rows as f64), rows as u64);
        let other = |rows| Estimate {
            is_guess: inputs.iter().any(|input| input.is_guess),
            ..Estimate::guess(rows, node.schema())
        };
        match (node, inputs) {
            (LogicalPlan::TableScan(scan), _) => match source_as_provider(&scan.source) {
                Ok(table) => {
                    self.corrected(Estimate::of_table(table.as_ref()).keep(scan.projection.as_deref()))
                }
                Err(_) => Estimate::guess(UNKNOWN_ROWS, node.schema()),
            },
            (LogicalPlan::Filter(filter), [input]) => {
                self.filtered(input, &split_conjunction(&filter.predicate), filter.input.schema())
            }
            (LogicalPlan::Projection(projection), [input]) => {
                let spread = |expr| input.spread_or_unknown(expr, projection.input.schema());
                Estimate { columns: projection.expr.iter().map(spread).collect(), ..input.clone() }
            }
            (LogicalPlan::Join(join), [left, right]) => {
                let key = |(ours, theirs): &(Expr, Expr)| {
                    (
                        left.spread_or_unknown(ours, join.left.schema()),
                        right.spread_or_unknown(theirs, join.right.schema()),
                    )
                };
                let further = if join.filter.is_some() { 0.5 } else { 1.0 };
                self.joined(
                    join.join_type,
                    [left, right],
                    &join.on.iter().map(key).collect::<Vec<_>>(),
                    further,
                )
            }
            (LogicalPlan::Aggregate(aggregate), [input]) => {
                let (keys, schema) = (&aggregate.group_expr, aggregate.input.schema());
                let groups = summary(input, input.groups(keys, schema), hash(keys));
                let mut columns: Vec<_> =
                    keys.iter().map(|key| input.spread_or_unknown(key, schema)).collect();
                columns.resize(node.schema().fields().len(), Spread::unknown(groups.rows));
                Estimate { columns, is_guess: input.is_guess && !keys.is_empty(), ..groups }
            }
            (LogicalPlan::Sort(sort), [input]) => {
                sort.fetch.map_or_else(|| input.clone(), |rows| limited(input, rows))
            }
            (LogicalPlan::Limit(limit), [input]) => match limit.get_fetch_type() {
                Ok(FetchType::Literal(Some(rows))) => limited(input, rows),
                _ => input.clone(),
            },
            (LogicalPlan::SubqueryAlias(_) | LogicalPlan::Subquery(_), [input]) => input.clone(),
            (_, [input]) if Barrier::of(node).is_some() => input.clone(),
            (LogicalPlan::Values(values), _) => other(values.values.len() as f64),
            (LogicalPlan::EmptyRelation(_), _) => other(1.0),
            (LogicalPlan::Union(_) | LogicalPlan::Window(_) | LogicalPlan::Distinct(_), _) => {
                other(inputs.iter().map(|input| input.rows).sum())
            }
            _ => Estimate::guess(
                inputs.iter().map(|input| input.rows).fold(UNKNOWN_ROWS, f64::max),
                node.schema(),
            ),
        }
    }
}
