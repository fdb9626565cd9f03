//! Statements that change something.

mod edit;
mod insert;
mod schemas;
mod tables;

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{ObjectName, Spanned};
use futures::FutureExt;
use futures::future::BoxFuture;
use weir_catalog::Object;
use weir_core::connectors::TableKind;
use weir_core::storage::{Layout, Mode, Write, Written};
use weir_core::{Code, Error, Result, Rows, types};
use weir_engine::span_of;

use crate::home::Target;
use crate::session::Session;
use crate::tables::name_parts;

/// A planned change. Nothing happens until it runs.
pub(crate) enum Command {
    Silent(BoxFuture<'static, Result<()>>),
    /// Returns the number of rows that it wrote.
    Counting(BoxFuture<'static, Result<u64>>),
    /// The same, for a script's output.
    Building(BoxFuture<'static, Result<u64>>),
}

impl Command {
    pub(crate) fn nothing() -> Self {
        Self::Silent(async { Ok(()) }.boxed())
    }

    /// Holds `locks` until `work` has ended.
    pub(crate) fn silent(
        locks: impl Send + 'static,
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Self {
        Self::Silent(work.inspect(move |_| drop(locks)).boxed())
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        match self {
            Self::Silent(_) => Schema::empty().into(),
            Self::Counting(_) | Self::Building(_) => types::schema_of([("count", DataType::Int64)]),
        }
    }

    pub(crate) async fn run(self) -> Result<Rows> {
        let schema = self.schema();
        Ok(match self {
            Self::Silent(work) => work.await.map(|()| Rows::empty(schema))?,
            Self::Counting(work) | Self::Building(work) => {
                RecordBatch::try_new(schema, vec![Arc::new(Int64Array::from(vec![work.await? as i64]))])?
                    .into()
            }
        })
    }
}

pub(crate) fn already_exists(object: &Object) -> Error {
    let kind = if object.kind() == TableKind::View { "view" } else { "table" };
    Code::AlreadyExists.error(format!("the {kind} {} already exists", object.short_name()))
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    Code::Unsupported.error(format!("{what} is not supported"))
}

impl Session {
    pub(crate) async fn target_of(&self, name: &ObjectName, temporary: Option<bool>) -> Result<Target> {
        self.target(&name_parts(name), temporary).await.map_err(|error| error.at(span_of(name.span())))
    }

    /// A target that is a stored table.
    async fn table_target(&self, name: &ObjectName) -> Result<Target> {
        let target = self.target_of(name, None).await?;
        match target.existing().and_then(Object::definition) {
            Ok(_) => Ok(target),
            Err(error) => Err(error.at(span_of(name.span()))),
        }
    }

    pub(crate) async fn write(
        self: &Arc<Self>,
        target: Target,
        mode: Mode,
        layout: Layout,
        rows: Rows,
    ) -> Result<Written> {
        self.write_noted(target, mode, layout, None, rows).await
    }

    /// `note` is committed together with the rows.
    pub(crate) async fn write_noted(
        self: &Arc<Self>,
        target: Target,
        mode: Mode,
        layout: Layout,
        note: Option<(String, String)>,
        rows: Rows,
    ) -> Result<Written> {
        let (rows, origins) = (self.checked(&target, mode, &layout, rows)?, self.reads.origins(&target.name));
        let write =
            Write { table: target.name.clone(), mode, layout, expires: target.expires(), note, origins };
        self.services.storage.write(write, rows).await
    }

    /// Writes the rows of `plan`, after `shape` has had them.
    fn write_plan(
        self: &Arc<Self>,
        (target, mode, layout): (Target, Mode, Layout),
        plan: LogicalPlan,
        shape: impl FnOnce(Rows) -> Rows + Send + 'static,
    ) -> Command {
        let session = self.clone();
        Command::Counting(Box::pin(async move {
            Ok(session.write(target, mode, layout, shape(session.run(plan).await?)).await?.rows)
        }))
    }
}
