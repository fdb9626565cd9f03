//! A SELECT under construction. An operator that comes out of clause order nests what is there so far.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, SortExpr};
use weir_core::connectors::{COLUMN, Dialect, Fragment, Lookup, Ranges};
use weir_core::names::TableName;
use weir_core::types;

use super::Reason;
use super::expression::{Writer, output_cast};
use crate::remote::SourceTable;
use crate::session::Session;

/// Keeps the tables of a fragment apart.
#[derive(Default)]
pub(crate) struct Aliases(usize);

impl Aliases {
    fn next(&mut self) -> String {
        self.0 += 1;
        format!("t{}", self.0)
    }
}

/// One column of a SELECT.
#[derive(Debug, Clone)]
pub(crate) struct Term {
    /// What an error calls it.
    pub(super) label: String,
    pub(super) data_type: DataType,
    /// The SQL for the select list.
    pub(super) read: String,
    /// The SQL that the source computes with exactly as Weir would, if there is any.
    pub(super) exact: Option<String>,
    pub(super) stored: Option<Stored>,
    pub(super) sortable: bool,
    /// False for an expression, which an outer join would not turn into NULL.
    pub(super) is_column: bool,
    pub(super) is_constant: bool,
    /// Whether its values are those of a table's column, so that a test of it can't fail wherever the source makes it.
    pub(super) is_original: bool,
}

/// A term that is a table's own column.
#[derive(Debug, Clone)]
pub(super) struct Stored {
    pub(super) sql: String,
    pub(super) lookup: Lookup,
    pub(super) indexed: bool,
    pub(super) nullable: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Select {
    pub(crate) session: Arc<Session>,
    pub(super) connection: String,
    pub(crate) dialect: Dialect,
    pub(crate) terms: Vec<Term>,
    pub(super) from: From,
    pub(super) conditions: Vec<String>,
    /// An empty list aggregates all rows into one.
    pub(super) group_by: Option<Vec<String>>,
    order_by: Vec<String>,
    limit: Option<(usize, usize)>,
    /// Set while it has a policy's condition, which a source could test after a condition of the caller's.
    is_policed: bool,
}

#[derive(Debug, Clone)]
pub(super) enum From {
    /// `sql` has the alias too.
    Table {
        name: String,
        sql: String,
        table: TableName,
        rows: Option<u64>,
    },
    Nested(String),
    Join(String),
}

impl From {
    /// Not to be read in ranges, each of which would run a subquery or look up keys again.
    pub(super) fn whole(self) -> Self {
        if let Self::Table { .. } = self { Self::Nested(self.to_string()) } else { self }
    }
}

impl std::fmt::Display for From {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Table { sql, .. } | Self::Nested(sql) | Self::Join(sql) => f.write_str(sql),
        }
    }
}

impl Select {
    pub(crate) fn table(source: &SourceTable, aliases: &mut Aliases) -> Self {
        let (table, alias) = (&source.table, aliases.next());
        let quote = |name| table.dialect.quote_name(name);
        let terms = table.columns.iter().map(|column| {
            let sql = format!("{alias}.{}", quote(&column.name));
            Term {
                label: format!("{}.{}", table.name, column.name),
                data_type: column.data_type.clone(),
                read: column.read.replace(COLUMN, &sql),
                exact: column.exact.as_ref().map(|exact| exact.replace(COLUMN, &sql)),
                stored: Some(Stored {
                    sql,
                    lookup: column.lookup.clone(),
                    indexed: column.indexed,
                    nullable: column.nullable,
                }),
                sortable: column.sortable,
                is_column: true,
                is_constant: false,
                is_original: true,
            }
        });
        Self {
            session: source.session.clone(),
            connection: table.name.connection.clone(),
            dialect: table.dialect,
            terms: terms.collect(),
            from: From::Table {
                name: table.quoted_name(),
                sql: format!("{}{}{alias}", table.quoted_name(), table.dialect.before_alias()),
                table: table.name.clone(),
                rows: table.estimated_rows,
            },
            conditions: Vec::new(),
            group_by: None,
            order_by: Vec::new(),
            limit: None,
            is_policed: false,
        }
    }

    pub(super) fn writer<'a>(&'a self, schema: &'a DFSchema) -> Writer<'a> {
        Writer { dialect: self.dialect, schema, terms: &self.terms }
    }

    pub(crate) fn keep(mut self, indices: Option<&[usize]>) -> Self {
        if let Some(indices) = indices {
            self.terms = indices.iter().map(|index| self.terms[*index].clone()).collect();
        }
        self
    }

    pub(super) fn computes_more_than(&self, input: &Self) -> bool {
        self.terms.iter().any(|term| input.terms.iter().all(|old| old.read != term.read))
    }

    /// In a form that takes a GROUP BY or an ORDER BY.
    pub(super) fn filterable(self, aliases: &mut Aliases) -> Self {
        if self.group_by.is_some() || self.limit.is_some() { self.nest(aliases) } else { self }
    }

    pub(super) fn looking_up(mut self, keys: String) -> Self {
        self.conditions.push(keys);
        Self { from: self.from.whole(), ..self }
    }

    /// If it only filters and projects one table: that table, and how many rows the workers would share of it.
    /// A database filters before they get any.
    pub(crate) fn divisible(&self, estimated_rows: f64) -> Option<(&TableName, u64)> {
        let From::Table { table, rows, .. } = &self.from else { return None };
        match self.dialect {
            _ if self.group_by.is_some() || self.limit.is_some() => None,
            Dialect::Weir => Some((table, (*rows)?)),
            Dialect::Postgres => Some((table, estimated_rows as u64)),
            _ => None,
        }
    }

    pub(super) fn has_limit(&self) -> bool {
        self.limit.is_some()
    }

    pub(super) fn policed(self) -> Self {
        Self { is_policed: true, ..self }
    }

    /// In a form that also takes a WHERE or a join. No source moves a condition below a LIMIT.
    pub(super) fn fenced(self, aliases: &mut Aliases) -> Self {
        let limit = self.limit.or(self.is_policed.then_some((i64::MAX as usize, 0)));
        Self { limit, is_policed: false, ..self }.filterable(aliases)
    }

    pub(super) fn nest(self, aliases: &mut Aliases) -> Self {
        let alias = aliases.next();
        let list = self
            .terms
            .iter()
            .enumerate()
            .map(|(index, term)| format!("{} AS c{index}", term.exact.as_ref().unwrap_or(&term.read)));
        let from = From::Nested(format!("({}) AS {alias}", self.sql(list.collect())));
        let terms = self.terms.into_iter().enumerate().map(|(index, term)| {
            let sql = format!("{alias}.c{index}");
            let read = if term.exact.is_some() {
                output_cast(self.dialect, &sql, &term.data_type)
            } else {
                sql.clone()
            };
            Term {
                read,
                exact: term.exact.map(|_| sql),
                stored: None,
                is_column: true,
                is_constant: false,
                ..term
            }
        });
        Self {
            terms: terms.collect(),
            from,
            conditions: Vec::new(),
            group_by: None,
            order_by: Vec::new(),
            limit: None,
            ..self
        }
    }

    pub(super) fn project(
        mut self,
        exprs: &[Expr],
        schema: &DFSchema,
        aliases: &mut Aliases,
    ) -> Result<Self, Reason> {
        let computes = exprs.iter().any(|expr| expr.clone().unalias().try_as_col().is_none());
        // Without its aggregate, a list of constants would be given once for each input row.
        if computes && self.group_by.is_some() {
            self = self.nest(aliases);
        }
        self.terms = exprs.iter().map(|expr| self.writer(schema).term(expr)).collect::<Result<_, _>>()?;
        Ok(self)
    }

    pub(super) fn limit(mut self, rows: usize, skip: usize, aliases: &mut Aliases) -> Self {
        if self.limit.is_some() {
            self = self.nest(aliases);
        }
        Self { limit: Some((rows.min(i64::MAX as usize), skip)), ..self }
    }

    pub(super) fn top(
        self,
        keys: &[SortExpr],
        rows: usize,
        schema: &DFSchema,
        aliases: &mut Aliases,
    ) -> Result<Self, Reason> {
        let mut select = self.filterable(aliases);
        select.order_by =
            keys.iter().map(|key| select.writer(schema).sort_key(key)).collect::<Result<_, _>>()?;
        Ok(select.limit(rows, 0, aliases))
    }

    fn sql(&self, mut list: Vec<String>) -> String {
        if list.is_empty() {
            list.push(
                match (self.group_by.is_some(), self.dialect.is_basic()) {
                    (true, false) => "count(*) > 0 AS c0",
                    (false, false) => "TRUE AS c0",
                    (true, true) => "max(1) AS c0",
                    (false, true) => "1 AS c0",
                }
                .into(),
            );
        }
        let clause = |keyword, items: &[String], separator| {
            if items.is_empty() { String::new() } else { format!(" {keyword} {}", items.join(separator)) }
        };
        let [top, limit] = match (self.limit, self.dialect) {
            (None, _) => Default::default(),
            (Some((rows, _)), Dialect::SqlServer) => [format!("TOP ({rows}) "), String::new()],
            (Some((rows, _)), Dialect::Oracle) => [String::new(), format!(" FETCH FIRST {rows} ROWS ONLY")],
            (Some((rows, 0)), _) => [String::new(), format!(" LIMIT {rows}")],
            (Some((rows, skip)), _) => [String::new(), format!(" LIMIT {rows} OFFSET {skip}")],
        };
        format!(
            "SELECT {top}{} FROM {}{}{}{}{limit}",
            list.join(", "),
            self.from,
            clause("WHERE", &self.conditions, " AND "),
            clause("GROUP BY", self.group_by.as_deref().unwrap_or_default(), ", "),
            clause("ORDER BY", &self.order_by, ", "),
        )
    }

    pub(crate) fn fragment(&self, estimated_rows: f64) -> Fragment {
        let list = self.terms.iter().enumerate().map(|(index, term)| match self.dialect {
            Dialect::Weir | Dialect::FlightSql | Dialect::BigQuery => format!("{} AS c{index}", term.read),
            _ => term.read.clone(),
        });
        let sql = self.sql(list.collect());
        let mut columns: Vec<_> =
            self.terms.iter().map(|term| (term.label.as_str(), types::plain(&term.data_type))).collect();
        if columns.is_empty() {
            columns.push(("", if self.dialect.is_basic() { DataType::Int64 } else { DataType::Boolean }));
        }
        let ranges = match &self.from {
            From::Table { name, .. } if self.group_by.is_none() && self.limit.is_none() => Some(Ranges {
                table: name.clone(),
                sql_before_condition: format!(
                    "{sql} {}",
                    if self.conditions.is_empty() { "WHERE" } else { "AND" }
                ),
                estimated_rows: estimated_rows as u64,
            }),
            _ => None,
        };
        Fragment {
            connection: self.connection.clone(),
            sql,
            schema: types::schema_of(columns),
            ranges,
            native: false,
            share: None,
        }
    }
}
