//! A known list of Parquet files as one table.

mod read;

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::common::pruning::PrunableStatistics;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::datasource::file_format::parquet::transform_schema_to_view;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};
use weir_core::connectors::Share;
use weir_core::{Code, types};

use crate::{Engine, Folder, Partitions};

const CONCURRENT_FOOTERS: usize = 32;
/// Enough to fetch most footers with one request.
const FOOTER_BYTES: usize = 512 << 10;

#[derive(Debug, Clone)]
pub struct ParquetTable {
    store: ObjectStoreUrl,
    schema: TableSchema,
    files: Arc<[PartitionedFile]>,
    statistics: Statistics,
    /// The columns that are shown, as indices into the files' and then the partitions'.
    shown: Vec<usize>,
    _guard: Option<Arc<dyn std::fmt::Debug + Send + Sync>>,
}

impl ParquetTable {
    pub fn new(store: ObjectStoreUrl, schema: TableSchema, files: Vec<PartitionedFile>) -> Result<Self> {
        let statistics = merged(&files, &schema)?;
        let shown = (0..schema.table_schema().fields().len()).collect();
        Ok(Self { store, schema, files: files.into(), statistics, shown, _guard: None })
    }

    /// Leaves out the files that their partition values or statistics rule out.
    fn files_for(&self, session: &dyn Session, filters: &[Expr]) -> Result<Vec<PartitionedFile>> {
        let Some(filter) = conjunction(filters.iter().cloned()).filter(|_| self.files.len() > 1) else {
            return Ok(self.files.to_vec());
        };
        let schema = self.schema.table_schema();
        let filter =
            session.create_physical_expr(unnormalize_col(filter), &DFSchema::try_from(schema.clone())?);
        let pruner = filter
            .ok()
            .and_then(|filter| PruningPredicateBuilder::new().with_file_schema(schema.clone()).build(filter));
        let statistics = PrunableStatistics::new(
            self.files.iter().map(|file| statistics_of(file, &self.schema)).collect(),
            schema.clone(),
        );
        let Some(wanted) = pruner.and_then(|pruner| pruner.prune(&statistics).ok()) else {
            return Ok(self.files.to_vec());
        };
        Ok(self
            .files
            .iter()
            .zip(wanted)
            .filter(|(_, wanted)| *wanted)
            .map(|(file, _)| file.clone())
            .collect())
    }

    /// Shows these columns, in this order.
    pub fn showing<'a>(self, names: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let shown = names
            .into_iter()
            .map(|name| self.schema.table_schema().index_of(name))
            .collect::<Result<_, _>>()?;
        Ok(Self { shown, ..self })
    }

    pub fn partition_columns(&self) -> Vec<String> {
        self.schema.table_partition_cols().iter().map(|field| field.name().clone()).collect()
    }

    /// A copy that keeps `guard` alive.
    pub fn holding(&self, guard: Arc<dyn std::fmt::Debug + Send + Sync>) -> Self {
        Self { _guard: Some(guard), ..self.clone() }
    }

    /// Learns the columns and statistics from the files' footers.
    pub async fn discover(engine: &Engine, url: ObjectStoreUrl, folder: &Folder) -> weir_core::Result<Self> {
        let runtime = engine.state().runtime_env();
        let store = runtime.object_store(&url)?;
        let footers: Vec<_> = (folder.files.iter())
            .map(|file| {
                let footer = DFParquetMetadata::new(store.as_ref(), file)
                    .with_file_metadata_cache(Some(runtime.cache_manager.get_file_metadata_cache()))
                    .with_metadata_size_hint(Some(FOOTER_BYTES));
                async move {
                    let read = async {
                        Ok::<_, DataFusionError>((
                            footer.fetch_metadata().await?,
                            footer.fetch_schema().await?,
                        ))
                    };
                    read.await.map_err(|error| {
                        Code::SourceError.error(error.message()).within(folder.name_of(&file.location))
                    })
                }
            })
            .collect();
        let footers: Vec<_> = stream::iter(footers).buffered(CONCURRENT_FOOTERS).try_collect().await?;

        let mut columns = Vec::new();
        for (file, (_, schema)) in folder.files.iter().zip(&footers) {
            types::add_columns(&mut columns, schema)
                .map_err(|error| error.within(folder.name_of(&file.location)))?;
        }
        let in_files = Arc::new(transform_schema_to_view(&types::schema_of(columns)));
        let Partitions { fields, values } = folder.partitions(&in_files)?;
        let files = folder.files.iter().zip(values).zip(footers).map(|((file, values), (footer, _))| {
            let statistics = DFParquetMetadata::statistics_from_parquet_metadata(&footer, &in_files)?;
            Ok(PartitionedFile::new_from_meta(file.clone())
                .with_partition_values(values)
                .with_statistics(statistics.into()))
        });
        let files = files.collect::<Result<_>>()?;
        Ok(Self::new(url, TableSchema::builder(in_files).with_table_partition_cols(fields).build(), files)?)
    }
}

/// By their bytes. A row group belongs to the share in which it starts.
fn share_of(files: Vec<PartitionedFile>, share: &Share) -> Vec<PartitionedFile> {
    let (own, mut next) = (share.of(files.iter().map(|file| file.object_meta.size).sum()), 0);
    // Only whole files can come from the hot columns, so many are not cut.
    let cuts = (files.len() as u64) < 4 * share.count;
    let part = |mut file: PartitionedFile| {
        let (start, end) = (next, next + file.object_meta.size);
        next = end;
        if !cuts || own.start <= start && end <= own.end {
            return own.contains(&start).then_some(file);
        }
        let (from, to) = (own.start.max(start), own.end.min(end));
        file.statistics = file.statistics.map(|known| known.as_ref().clone().to_inexact().into());
        (from < to).then(|| file.with_range((from - start) as i64, (to - start) as i64))
    };
    files.into_iter().filter_map(part).collect()
}

fn statistics_of(file: &PartitionedFile, schema: &TableSchema) -> Arc<Statistics> {
    file.statistics.clone().unwrap_or_else(|| Statistics::new_unknown(schema.table_schema()).into())
}

fn merged(files: &[PartitionedFile], schema: &TableSchema) -> Result<Statistics> {
    let each: Vec<_> = files.iter().map(|file| statistics_of(file, schema)).collect();
    Statistics::try_merge_iter(each.iter().map(Arc::as_ref), schema.table_schema())
}

#[async_trait]
impl TableProvider for ParquetTable {
    fn schema(&self) -> SchemaRef {
        let fields = self.schema.table_schema().fields();
        Arc::new(Schema::new(self.shown.iter().map(|index| fields[*index].clone()).collect::<Vec<_>>()))
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(self.statistics.clone().project(Some(&self.shown)))
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = projection.map_or_else(
            || self.shown.clone(),
            |wanted| wanted.iter().map(|index| self.shown[*index]).collect(),
        );
        let mut files = self.files_for(session, filters)?;
        if let Some(share) = session.config().get_extension::<Share>() {
            files = share_of(files, &share);
        }
        self.read(session, files, columns, filters, limit).await
    }
}
