//! INSERT.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{Insert, ObjectName, Spanned, SqliteOnConflict, TableObject};
use weir_core::storage::{Definition, Layout, Mode};
use weir_core::{Code, Result, types};
use weir_engine::{conform, span_of};

use super::{Command, unsupported};
use crate::session::Session;
use crate::sql::Parameters;
use crate::tables::name_parts;

/// The table's columns that `names` lists, or all of them, checked against the number of values.
pub(super) fn listed_columns(table: &Definition, names: &[ObjectName], values: usize) -> Result<Vec<usize>> {
    let mut columns = if names.is_empty() { (0..table.columns.fields().len()).collect() } else { Vec::new() };
    for name in names {
        let last = name_parts(name).pop().ok_or_else(|| unsupported(name))?;
        let column = table.column(&last).map_err(|error| error.at(span_of(name.span())))?;
        if columns.contains(&column) {
            return Err(Code::InvalidQuery
                .error(format!("the column {last} is named twice"))
                .at(span_of(name.span())));
        }
        columns.push(column);
    }
    if columns.len() != values {
        return Err(
            Code::InvalidQuery.error(format!("there are {} columns and {values} values", columns.len()))
        );
    }
    Ok(columns)
}

impl Session {
    pub(crate) async fn insert(
        self: &Arc<Self>,
        insert: Insert,
        parameters: &mut Parameters<'_>,
    ) -> Result<Command> {
        let TableObject::TableName(name) = &insert.table else {
            return Err(unsupported("INSERT into a function"));
        };
        let target = self.table_target(name).await?;
        let replace = insert.replace_into || insert.or == Some(SqliteOnConflict::Replace);
        let is_plain = insert.on.is_none()
            && !insert.ignore
            && (replace || insert.or.is_none())
            && !insert.overwrite
            && insert.returning.is_none()
            && insert.partitioned.is_none();
        let Some(query) = insert.source.filter(|_| is_plain) else {
            return Err(
                unsupported("this form of INSERT").with_hint("to upsert, use INSERT OR REPLACE or MERGE")
            );
        };
        let plan = self.plan_query(query, parameters, &[]).await?;
        let table = target.existing()?.definition()?;
        let columns = listed_columns(table, &insert.columns, plan.schema().fields().len())?;
        let schema = types::all_nullable(&table.columns);
        let sources = (0..schema.fields().len())
            .map(|column| columns.iter().position(|listed| *listed == column))
            .collect();
        let mode = if replace { Mode::Load { partial: false } } else { Mode::Insert };
        Ok(self.write_plan((target, mode, Layout::default()), plan, |rows| conform(rows, schema, sources)))
    }
}
