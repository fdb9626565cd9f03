//! Writes under a policy. They reach only the rows that it shows, and add only rows that it would show.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use futures::TryStreamExt;
use weir_core::names::{HOME_CONNECTION, HOME_SCHEMA, Name, TableName};
use weir_core::storage::{Layout, Mode};
use weir_core::{Code, Error, Result, Rows};

use super::policy::Restriction;
use super::{Subject, forbidden};
use crate::home::{TEMPORARY_SCHEMA, Target};
use crate::session::Session;
use crate::tables::Address;

fn refused(table: &Subject, what: &str) -> Error {
    Code::Forbidden.error(format!("a policy hides a part of {} from you, so you can't {what}", table.shown()))
}

impl Target {
    /// `None` for a temporary table, which is its maker's.
    pub(crate) fn subject(&self) -> Option<Subject<'_>> {
        self.expires()
            .is_none()
            .then(|| self.object.as_ref().map_or_else(|| Subject::new_stored(&self.name), Subject::stored))
    }
}

impl Session {
    pub(crate) fn require_no_endpoint(&self) -> Result<()> {
        if self.is_endpoint {
            Err(Code::MethodNotAllowed.error("the saved query writes, and a GET never does"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn require_write(&self, table: &Subject) -> Result<()> {
        self.require_no_endpoint()?;
        if !self.any_role(|role| self.grants(&role.write, table)) {
            return Err(forbidden(format!("write {}", table.shown())));
        }
        self.reads.note_write(&table.name);
        Ok(())
    }

    /// A role that only writes is still held to the policies under which the caller reads.
    fn write_restrictions(&self, table: &Subject) -> Option<Vec<Restriction<'_>>> {
        let reading = || {
            self.restrictions(table, |role| self.grants(&role.read, table)).filter(|each| !each.is_empty())
        };
        self.restrictions(table, |role| self.grants(&role.write, table)).or_else(reading)
    }

    /// For what changes all of a table.
    pub(crate) fn require_whole(&self, table: &Subject, what: &str) -> Result<()> {
        self.require_write(table)?;
        self.write_restrictions(table).map_or(Ok(()), |_| Err(refused(table, what)))
    }

    pub(crate) fn require_whole_target(&self, target: &Target, what: &str) -> Result<()> {
        target.subject().map_or(Ok(()), |table| self.require_whole(&table, what))
    }

    /// For a script's output. A stored table is checked again when it is written.
    pub(crate) async fn require_output(&self, Address { connection, schema, name }: &Address) -> Result<()> {
        let schema = schema.as_ref();
        let Some(connection) = connection else {
            let schema = schema.map_or(HOME_SCHEMA, |schema| &schema.text);
            let table = TableName::new(HOME_CONNECTION, schema, &name.text);
            return if Name::unquoted(schema).matches(TEMPORARY_SCHEMA) {
                Ok(())
            } else {
                self.require_write(&Subject::new_stored(&table))
            };
        };
        let table = TableName::new(connection, schema.map_or("", |schema| &schema.text), &name.text);
        // Without a schema, any policy on a table of that name may be meant.
        let known = if self.is_admin() {
            None
        } else {
            self.services.connectors.table(connection, schema, name).await.ok()
        };
        self.require_whole(
            &self.source_subject(known.map_or(table, |known| known.name), schema.is_none()).await,
            "write a script's output to it",
        )
    }

    /// The rows that UPDATE, DELETE and MERGE can reach.
    pub(crate) async fn editable(
        self: &Arc<Self>,
        target: &Target,
        rows: Arc<dyn TableProvider>,
    ) -> Result<Arc<dyn TableProvider>> {
        let Some(table) = target.subject() else { return Ok(rows) };
        let (reading, writing) = (
            self.restrictions(&table, |role| self.grants(&role.read, &table)),
            self.write_restrictions(&table),
        );
        if reading.iter().chain(&writing).flatten().any(Restriction::has_masks) {
            return Err(refused(&table, "change its rows").with_hint("the masks would be written back"));
        }
        let rows = self.admit(&table, rows).await?;
        match writing {
            Some(each) => self.police(&table.name, rows, &each).await,
            None => Ok(rows),
        }
    }

    /// Fails the write at the first row that the caller's policy would hide.
    pub(crate) fn checked(
        self: &Arc<Self>,
        target: &Target,
        mode: Mode,
        layout: &Layout,
        rows: Rows,
    ) -> Result<Rows> {
        let Some(table) = target.subject().filter(|table| self.write_restrictions(table).is_some()) else {
            return Ok(rows);
        };
        let is_keyed = |object: &weir_catalog::Object| {
            layout.keys.is_some() || object.definition().is_ok_and(|table| !table.keys.is_empty())
        };
        match (mode, &target.object) {
            (Mode::Replace, Some(_)) => return Err(refused(&table, "replace it")),
            (Mode::Load { .. }, Some(old)) if is_keyed(old) => {
                return Err(
                    refused(&table, "upsert into it").with_hint("use MERGE, which reaches only your rows")
                );
            }
            _ => {}
        }
        let (session, name, origins) = (self.clone(), table.name, table.origins.clone());
        let check = move |batch: RecordBatch| {
            let (session, name, origins) = (session.clone(), name.clone(), origins.clone());
            async move {
                session
                    .check_rows(&Subject { origins: &origins, ..Subject::new_stored(&name) }, &batch, mode)
                    .await
                    .map(|()| batch)
            }
        };
        Ok(Rows::new(rows.schema, rows.batches.and_then(check)))
    }

    async fn check_rows(
        self: &Arc<Self>,
        table: &Subject<'_>,
        batch: &RecordBatch,
        mode: Mode,
    ) -> Result<()> {
        let added = match mode {
            Mode::Edit { .. } => arrow::compute::filter_record_batch(
                batch,
                arrow::array::AsArray::as_boolean(batch.column(2)),
            )?,
            _ => batch.clone(),
        };
        let (count, each) = (added.num_rows(), self.write_restrictions(table).unwrap_or_default());
        let shown = self
            .police(&table.name, Arc::new(MemTable::try_new(added.schema(), vec![vec![added]])?), &each)
            .await?;
        let shown = self
            .run(LogicalPlanBuilder::scan("rows", provider_as_source(shown), None)?.build()?)
            .await?
            .collect()
            .await?;
        if shown.iter().map(RecordBatch::num_rows).sum::<usize>() == count {
            return Ok(());
        }
        Err(Code::Forbidden
            .error(format!("a new row of {} would be hidden from you by its policy", table.shown()))
            .with_hint("nothing was written"))
    }
}
