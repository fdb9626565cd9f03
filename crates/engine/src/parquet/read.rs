//! The plan that reads some columns of some files: from the hot columns where it can, and else from the files.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Operator};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::union::UnionExec;

use super::{ParquetTable, merged};
use crate::hot::{self, ColumnId, FileId, HotColumns, HotScan};

const BYTES_OF_A_TEXT: usize = 32;

/// The columns of a file that are to be decoded, each with its index.
type Due = (PartitionedFile, Vec<(usize, ColumnId)>);

fn rows_of(file: &PartitionedFile) -> Option<usize> {
    file.statistics.as_ref()?.num_rows.get_value().copied()
}

/// Decoding the filter's columns first, and the others only for the rows that it keeps, pays if those are few.
fn filters_first(filters: &[Expr], columns: usize) -> bool {
    let picks_values = |filter: &Expr| match filter {
        Expr::BinaryExpr(test) => test.op == Operator::Eq && test.right.as_literal().is_some(),
        Expr::InList(list) => !list.negated,
        _ => false,
    };
    filters.iter().all(picks_values) && !filters.is_empty() && columns >= filters.len() + 4
}

impl ParquetTable {
    /// `columns` are indices into the files' columns and then the partitions'.
    pub(super) async fn read(
        &self,
        session: &dyn Session,
        mut files: Vec<PartitionedFile>,
        columns: Vec<usize>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = Arc::new(self.schema.table_schema().project(&columns)?);
        let width = |field: &FieldRef| field.data_type().primitive_width().unwrap_or(BYTES_OF_A_TEXT);
        let rows = files.iter().map(rows_of).sum::<Option<usize>>();
        let bytes = rows.map(|rows| rows.saturating_mul(schema.fields().iter().map(width).sum()));
        let cache = session.config().get_extension::<HotColumns>().filter(|cache| {
            bytes.is_some_and(|bytes| bytes > 0 && cache.has_room_for(bytes))
                && self.schema.virtual_columns().is_empty()
        });

        let mut plans: Vec<Arc<dyn ExecutionPlan>> = Vec::new();
        if let Some(cache) = cache {
            let (mut hot_files, mut batches, mut due) = (Vec::new(), Vec::new(), Vec::new());
            let (whole, cut) = files.into_iter().partition::<Vec<_>, _>(|file| file.range.is_none());
            files = cut;
            for file in whole {
                let id = FileId::new(&self.store, &file, self.schema.table_partition_cols());
                let ids = schema.fields().iter().map(|field| (id.clone(), field.clone()));
                if let Some(chunks) = ids.clone().map(|id| cache.get(&id)).collect::<Option<Vec<_>>>() {
                    batches.extend(hot::batches(&schema, &chunks, filters)?);
                    hot_files.push(file);
                    continue;
                }
                // A look at a table's first rows is no reason to read all of it.
                let is_due = |(_, id): &(usize, ColumnId)| {
                    limit.is_none() && cache.get(id).is_none() && cache.is_due(id)
                };
                let missing: Vec<_> = columns.iter().copied().zip(ids).filter(is_due).collect();
                due.extend((!missing.is_empty()).then(|| (file.clone(), missing)));
                files.push(file);
            }
            if !batches.is_empty() {
                let rows = batches.iter().map(|batch| batch.num_rows()).sum();
                let statistics = if filters.is_empty() {
                    self.statistics_of(&hot_files)?.project(Some(&columns))
                } else {
                    Statistics::new_unknown(&schema)
                };
                let statistics = statistics.with_num_rows(Precision::Exact(rows)).with_total_byte_size(
                    Precision::Inexact(rows * schema.fields().iter().map(width).sum::<usize>()),
                );
                let threads = session.config().target_partitions();
                plans.push(Arc::new(HotScan::new(schema.clone(), batches, statistics, threads)));
            }
            if let Some(state) = session.as_any().downcast_ref::<SessionState>().filter(|_| !due.is_empty()) {
                weir_core::runtime::detach(self.clone().warm(cache, state.clone(), due));
            }
        }
        if !files.is_empty() {
            let filters_first = filters_first(filters, columns.len());
            plans.push(self.decode(session, files, columns, limit, filters_first).await?);
        }
        if plans.is_empty() { Ok(Arc::new(EmptyExec::new(schema))) } else { UnionExec::try_new(plans) }
    }

    fn statistics_of(&self, files: &[PartitionedFile]) -> Result<Statistics> {
        if files.len() == self.files.len() && files.iter().all(|file| file.range.is_none()) {
            Ok(self.statistics.clone())
        } else {
            merged(files, &self.schema)
        }
    }

    async fn decode(
        &self,
        session: &dyn Session,
        files: Vec<PartitionedFile>,
        columns: Vec<usize>,
        limit: Option<usize>,
        filters_first: bool,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut options = session.default_table_options().parquet;
        options.global.pushdown_filters = filters_first;
        let format = ParquetFormat::new().with_options(options);
        let config = FileScanConfigBuilder::new(self.store.clone(), format.file_source(self.schema.clone()))
            .with_statistics(self.statistics_of(&files)?)
            .with_file_groups(FileGroup::new(files).split_files(session.config().target_partitions()))
            .with_projection_indices(Some(columns))?
            .with_limit(limit)
            .build();
        format.create_physical_plan(session, config).await
    }

    /// A file that can't be read stays cold, and the queries that read it say why.
    async fn warm(self, cache: Arc<HotColumns>, state: SessionState, due: Vec<Due>) {
        for (file, mut columns) in due {
            let _turn = cache.turn.lock().await;
            columns.retain(|(_, id)| cache.get(id).is_none());
            let (columns, ids): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
            if !ids.is_empty()
                && let Ok(plan) = self.decode(&state, vec![file], columns, None, false).await
                && let Ok(batches) = plan.execute(0, state.task_ctx())
            {
                let _ = cache.fill(ids, batches).await;
            }
        }
    }
}
