//! Fragments in a source's own dialect, and the rows and values that are written into them.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session as DataFusionSession, TableProvider};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use weir_core::Result;
use weir_core::connectors::Dialect::{self, MySql, Postgres};
use weir_core::connectors::Fragment;

use super::Source;
use crate::remote::FragmentExec;
use crate::session::Session;

/// A SELECT of these rows.
pub(super) fn rows_sql(dialect: Dialect, rows: &RecordBatch) -> Result<String> {
    let names: Vec<_> =
        rows.schema_ref().fields().iter().map(|field| dialect.quote_name(field.name())).collect();
    if dialect == Postgres && !rows.columns().iter().any(|column| column.data_type().is_nested()) {
        let arrays =
            rows.columns().iter().map(|column| dialect.array(column.as_ref())).collect::<Result<Vec<_>>>()?;
        return Ok(format!("SELECT * FROM unnest({}) AS rows ({})", arrays.join(", "), names.join(", ")));
    }
    let columns =
        rows.columns().iter().map(|column| dialect.literals(column.as_ref())).collect::<Result<Vec<_>>>()?;
    let first = names
        .iter()
        .zip(&columns)
        .map(|(name, values)| format!("{} AS {name}", values.first().map_or("NULL", String::as_str)));
    let first = format!("SELECT {}", first.collect::<Vec<_>>().join(", "));
    // MySQL needs the word ROW, which MariaDB refuses and skips in this comment.
    let keyword = if dialect == MySql { "/*!80019 ROW*/" } else { "" };
    let tuple = |row: usize| {
        format!(
            "{keyword}({})",
            columns.iter().map(|values| values[row].as_str()).collect::<Vec<_>>().join(", ")
        )
    };
    Ok(match rows.num_rows() {
        0 => format!("{first} FROM (SELECT 1) AS one_row WHERE 0 = 1"),
        1 => first,
        count => format!("{first} UNION ALL VALUES {}", (1..count).map(tuple).collect::<Vec<_>>().join(", ")),
    })
}

/// `IN (...)` or `NOT IN (...)` with these values, given the text up to the bracket. Returns what goes in the brackets.
pub(super) fn list_sql(dialect: Dialect, values: &dyn Array, before: &mut String) -> Result<String> {
    if !values.is_empty() {
        return Ok(dialect.literals(values)?.join(", "));
    }
    if dialect != Postgres {
        return Ok("SELECT NULL FROM (SELECT 1) AS one_row WHERE 0".into());
    }
    // Postgres would take that NULL for a text. An array literal gets its type from the other side.
    let start = before.trim_end_matches(|letter: char| letter == '(' || letter.is_whitespace());
    let start = start.get(..start.len().saturating_sub("IN".len())).unwrap_or_default().trim_end();
    *before = match start.len().checked_sub(" NOT".len()).and_then(|at| start.split_at_checked(at)) {
        Some((operand, word)) if word.trim_start().eq_ignore_ascii_case("NOT") => {
            format!("{operand} <> ALL (")
        }
        _ => format!("{start} = ANY ("),
    };
    Ok("'{}'".into())
}

/// It is sent as it is, so Weir picks its columns and filters its rows.
pub(super) struct NativeTable {
    pub(super) session: Arc<Session>,
    pub(super) dialect: Dialect,
    pub(super) fragment: Fragment,
    /// The script and the offset, for an error to point at.
    pub(super) place: (Arc<Source>, usize),
}

impl std::fmt::Debug for NativeTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "@{}", self.fragment.connection)
    }
}

#[async_trait]
impl TableProvider for NativeTable {
    fn schema(&self) -> SchemaRef {
        self.fragment.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn DataFusionSession,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let (source, offset) = self.place.clone();
        let exec = FragmentExec::native(
            self.session.clone(),
            self.fragment.clone(),
            self.dialect,
            Arc::new(move |error| source.blame(offset)(error)),
        );
        crate::remote::with_columns(Arc::new(exec), projection)
    }
}
