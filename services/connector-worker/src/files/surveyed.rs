//! The files of any format but Parquet, as a table.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result as DataFusionResult, Statistics, project_schema};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{GetResultPayload, ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio_util::io::{StreamReader, SyncIoBridge};
use weir_core::connectors::Share;
use weir_core::{Result, Rows};
use weir_engine::{Folder, Partitions};
use weir_formats::Format;
use weir_formats::read::{Content, FileKind, Input, Options, Reader};

use super::listing::unreachable;

#[derive(Clone)]
pub(crate) struct SurveyedTable {
    connection: String,
    reader: Arc<Reader>,
    partitions: Arc<Partitions>,
    schema: SchemaRef,
}

impl std::fmt::Debug for SurveyedTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SurveyedTable")
    }
}

pub(crate) fn inputs(store: &Arc<dyn ObjectStore>, folder: &Folder, format: Format) -> Vec<Input> {
    let input = |file: &ObjectMeta| {
        let (store, path, plain) = (store.clone(), file.location.clone(), FileKind::uncompressed(format));
        let compression =
            path.extension().and_then(|extension| extension.parse().ok()).unwrap_or(plain.compression);
        let name = folder.name_of(&path).into();
        let open = move || {
            Ok(
                match tokio::runtime::Handle::current()
                    .block_on(store.get(&path))
                    .map_err(unreachable)?
                    .payload
                {
                    GetResultPayload::File(file, _) => Content::File(file.into()),
                    GetResultPayload::Stream(chunks) => Content::Stream(Box::new(SyncIoBridge::new(
                        StreamReader::new(chunks.map_err(std::io::Error::other)),
                    ))),
                },
            )
        };
        Input { name, kind: FileKind { compression, format }, open: Arc::new(open) }
    };
    folder.files.iter().map(input).collect()
}

impl SurveyedTable {
    /// For `known`, see [`Reader::survey`].
    pub(crate) async fn new(
        connection: &str,
        inputs: Vec<Input>,
        folder: &Folder,
        options: Options,
        known: &Schema,
    ) -> Result<Self> {
        let reader = Arc::new(Reader::survey(inputs, options, known).await?);
        let partitions = Arc::new(folder.partitions(&reader.schema)?);
        let fields = reader
            .schema
            .fields()
            .iter()
            .chain(&partitions.fields)
            .map(|field| field.as_ref().clone().with_nullable(true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(Self { connection: connection.into(), reader, partitions, schema })
    }
}

#[async_trait]
impl TableProvider for SurveyedTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(Statistics::new_unknown(&self.schema).with_num_rows(Precision::Inexact(self.reader.rows)))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let table = Self { schema: project_schema(&self.schema, projection)?, ..self.clone() };
        let step = session.config().target_partitions().min(self.partitions.values.len()).max(1);
        let share = session.config().get_extension();
        let parts = (0..step)
            .map(|first| Arc::new(Part { table: table.clone(), first, step, share: share.clone() }) as _);
        Ok(Arc::new(StreamingTableExec::try_new(
            table.schema.clone(),
            parts.collect(),
            None,
            [],
            false,
            limit,
        )?))
    }
}

/// Every `step`th file.
#[derive(Debug, Clone)]
struct Part {
    /// With only the columns to read.
    table: SurveyedTable,
    first: usize,
    step: usize,
    share: Option<Arc<Share>>,
}

impl PartitionStream for Part {
    fn schema(&self) -> &SchemaRef {
        &self.table.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let Self { table, first, step, share } = self.clone();
        let in_files =
            table.schema.fields().iter().filter(|field| table.partitions.fields.find(field.name()).is_none());
        let in_files = Arc::new(Schema::new(in_files.cloned().collect::<Vec<_>>()));
        let (schema, place) = (table.schema.clone(), format!("connection {}", table.connection));
        let batches =
            stream::iter((first..table.partitions.values.len()).step_by(step)).flat_map(move |file| {
                let table = table.clone();
                table
                    .reader
                    .read(file, in_files.clone(), share.as_deref())
                    .map(move |batch| table.with_partition(&batch?, file))
            });
        Rows::new(schema, batches).map_err(move |error| error.within(&place)).into()
    }
}

impl SurveyedTable {
    fn with_partition(&self, batch: &RecordBatch, file: usize) -> Result<RecordBatch> {
        let column = |name: &String| match self.partitions.fields.find(name) {
            Some((index, _)) => self.partitions.values[file][index].to_array_of_size(batch.num_rows()),
            None => Ok(batch.column(batch.schema_ref().index_of(name)?).clone()),
        };
        let columns =
            self.schema.fields().iter().map(|field| column(field.name())).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }
}
