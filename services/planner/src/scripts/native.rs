//! Fragments in a source's own dialect, and the rows and values that are written into them.

use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session as DataFusionSession, TableProvider};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use weir_core::connectors::Dialect::{self, Postgres, Redshift};
use weir_core::connectors::Fragment;
use weir_core::literal::postgres_type;
use weir_core::{Result, types};

use super::Source;
use crate::remote::FragmentExec;
use crate::session::Session;

/// `IN (...)` or `NOT IN (...)` with these values, given the text up to the bracket. Returns what goes in the brackets.
pub(super) fn list_sql(dialect: Dialect, values: &dyn Array, before: &mut String) -> Result<String> {
    if !values.is_empty() {
        return Ok(dialect.literals(values)?.join(", "));
    }
    if dialect != Postgres {
        // Redshift takes a bare NULL for a text, and BigQuery for an integer.
        let null = match (dialect, types::plain(values.data_type())) {
            (Redshift, own) if let Some(name) = postgres_type(&own) => format!("CAST(NULL AS {name})"),
            (Dialect::BigQuery, DataType::Utf8) => "CAST(NULL AS STRING)".into(),
            _ => "NULL".into(),
        };
        return Ok(format!("SELECT {null} FROM {} WHERE 0 = 1", dialect.one_row()));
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
