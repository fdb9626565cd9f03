//! CSV and JSON files as a table.

use std::io::{BufRead, Read};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result as DataFusionResult, ScalarValue, Statistics, project_schema};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{GetResultPayload, ObjectStore, ObjectStoreExt};
use tokio_util::io::{StreamReader, SyncIoBridge};
use weir_core::{Code, Result, Rows, runtime};
use weir_engine::{Folder, Partitions};
use weir_formats::Format;
use weir_formats::read::{FileKind, Options, Reader, Survey};

use super::listing::unreachable;

#[derive(Debug, Clone)]
pub(super) struct TextTable(Arc<Surveyed>);

#[derive(Debug)]
struct Surveyed {
    connection: String,
    store: Arc<dyn ObjectStore>,
    folder: Folder,
    partitions: Partitions,
    reader: Reader,
    schema: SchemaRef,
    rows: usize,
}

impl TextTable {
    pub(super) async fn survey(
        connection: &str,
        store: Arc<dyn ObjectStore>,
        folder: Folder,
        format: Format,
        options: Options,
    ) -> Result<Self> {
        let connection = connection.to_owned();
        runtime::run_blocking(move || {
            let mut survey = Survey::new(format).ok_or_else(|| Code::Internal.error("not a text format"))?;
            let mut rows = 0;
            for file in &folder.files {
                let name = folder.name_of(&file.location);
                rows += open(&store, &file.location)
                    .and_then(|text| survey.add(text, options))
                    .map_err(|e| e.within(name))?;
            }
            let first = folder.files.first().map(|file| folder.name_of(&file.location)).unwrap_or_default();
            let reader = survey.finish(options, &Schema::empty()).map_err(|error| error.within(first))?;
            let partitions = folder.partitions(&reader.schema)?;
            let fields = reader.schema.fields().iter().chain(&partitions.fields).cloned();
            let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
            Ok(Self(Arc::new(Surveyed { connection, store, folder, partitions, reader, schema, rows })))
        })
        .await
    }
}

/// Blocks, so it is for a blocking thread.
fn open(store: &Arc<dyn ObjectStore>, path: &Path) -> Result<impl BufRead + use<>> {
    let object = tokio::runtime::Handle::current().block_on(store.get(path)).map_err(unreachable)?;
    let bytes: Box<dyn Read + Send> = match object.payload {
        GetResultPayload::File(file, _) => Box::new(file),
        GetResultPayload::Stream(chunks) => {
            Box::new(SyncIoBridge::new(StreamReader::new(chunks.map_err(std::io::Error::other))))
        }
    };
    let plain = FileKind::uncompressed(Format::Csv);
    let compression = path.extension().and_then(|extension| extension.parse().ok());
    FileKind { compression: compression.unwrap_or(plain.compression), ..plain }.text(bytes)
}

#[async_trait]
impl TableProvider for TextTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(Statistics::new_unknown(&self.0.schema).with_num_rows(Precision::Inexact(self.0.rows)))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let schema = project_schema(&self.0.schema, projection)?;
        let shares = session.config().target_partitions().min(self.0.folder.files.len());
        let share = |first| {
            Arc::new(Share { table: self.0.clone(), schema: schema.clone(), first, step: shares }) as _
        };
        let shares = (0..shares).map(share).collect();
        Ok(Arc::new(StreamingTableExec::try_new(schema, shares, None, [], false, limit)?))
    }
}

/// Every `step`th file.
#[derive(Debug, Clone)]
struct Share {
    table: Arc<Surveyed>,
    schema: SchemaRef,
    first: usize,
    step: usize,
}

impl PartitionStream for Share {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let share = self.clone();
        let batches = runtime::produce_blocking(move |output| {
            let Surveyed { connection, store, folder, partitions, reader, .. } = share.table.as_ref();
            let in_files =
                share.schema.fields().iter().filter(|field| partitions.fields.find(field.name()).is_none());
            let in_files = Arc::new(Schema::new(in_files.cloned().collect::<Vec<_>>()));
            for (file, values) in
                folder.files.iter().zip(&partitions.values).skip(share.first).step_by(share.step)
            {
                let emit = |batch| output.blocking_send(share.with_partition(&batch, values)?);
                (open(store, &file.location).and_then(|text| reader.read(text, &in_files, emit))).map_err(
                    |error| {
                        error.within(format!("connection {connection}: {}", folder.name_of(&file.location)))
                    },
                )?;
            }
            Ok(())
        });
        Rows { schema: self.schema.clone(), batches }.into()
    }
}

impl Share {
    fn with_partition(&self, batch: &RecordBatch, values: &[ScalarValue]) -> Result<RecordBatch> {
        let column = |name: &String| match self.table.partitions.fields.find(name) {
            Some((index, _)) => values[index].to_array_of_size(batch.num_rows()),
            None => Ok(batch.column(batch.schema_ref().index_of(name)?).clone()),
        };
        let columns =
            self.schema.fields().iter().map(|field| column(field.name())).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }
}
