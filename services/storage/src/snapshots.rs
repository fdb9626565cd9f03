//! Versions of tables, ready to be read. A version never changes, so it is cached without a check.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{ColumnStatistics, ScalarValue};
use datafusion::datasource::file_format::parquet::transform_schema_to_view;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::table_schema::TableSchema;
use object_store::ObjectMeta;
use parking_lot::Mutex;
use parquet::arrow::RowNumber;
use weir_catalog::FileEntry;
use weir_core::Result;
use weir_core::storage::{FILE_COLUMN, ROW_COLUMN, SnapshotId};
use weir_engine::ParquetTable;

use crate::data_file::{DataFile, Shape};
use crate::warehouse::{Warehouse, below};

pub(crate) struct Snapshot {
    version: i64,
    pub(crate) shape: Arc<Shape>,
    pub(crate) entries: Vec<FileEntry>,
    /// Empty for a table that is read from a registered folder.
    pub(crate) files: Vec<Arc<DataFile>>,
    table: tokio::sync::OnceCell<ParquetTable>,
}

/// The newest version that was asked for, of each table.
#[derive(Default)]
pub(crate) struct Snapshots(Mutex<HashMap<String, Arc<Snapshot>>>);

impl Snapshots {
    pub(crate) fn retain(&self, exists: impl Fn(&str) -> bool) {
        self.0.lock().retain(|table_id, _| exists(table_id));
    }
}

impl Warehouse {
    pub(crate) async fn snapshot(&self, id: &SnapshotId) -> Result<Arc<Snapshot>> {
        let cached = self.snapshots.0.lock().get(&id.table_id).cloned();
        if let Some(cached) = cached.as_ref().filter(|cached| cached.version == id.version) {
            return Ok(cached.clone());
        }
        let (definition, entries) = self.catalog.snapshot(id).await?;
        let shape = Arc::new(Shape::new(definition)?);
        let known: HashMap<_, _> =
            cached.iter().flat_map(|cached| &cached.files).map(|file| (&file.path, file)).collect();
        let file = |entry: &FileEntry| {
            known
                .get(&entry.path)
                .map_or_else(|| DataFile::of_entry(entry, &shape).map(Arc::new), |file| Ok(Arc::clone(file)))
        };
        let files = entries
            .iter()
            .filter(|_| shape.definition.registered.is_none())
            .map(file)
            .collect::<Result<_>>()?;
        let snapshot =
            Arc::new(Snapshot { version: id.version, shape, entries, files, table: Default::default() });
        if cached.is_none_or(|cached| cached.version < id.version) {
            self.snapshots.0.lock().insert(id.table_id.clone(), snapshot.clone());
        }
        Ok(snapshot)
    }

    pub(crate) async fn provider(&self, id: &SnapshotId) -> Result<Arc<dyn TableProvider>> {
        let pin = self.pins.pin(&id.table_id, id.version);
        let snapshot = self.snapshot(id).await?;
        let build = async || match &snapshot.shape.definition.registered {
            Some(location) => self.registered_table(location, &snapshot.entries).await,
            None => self.parquet_table(id, &snapshot).await,
        };
        let table = if id.with_row_ids {
            &self.parquet_table(id, &snapshot).await?
        } else {
            snapshot.table.get_or_try_init(build).await?
        };
        Ok(Arc::new(table.holding(pin)))
    }

    async fn parquet_table(&self, id: &SnapshotId, snapshot: &Snapshot) -> Result<ParquetTable> {
        let (shape, folder) = (&snapshot.shape, self.data_folder(&id.table_id).await?);
        let in_files: Arc<Schema> = transform_schema_to_view(&shape.file_schema).into();
        let mut partitions = shape.schema.project(&shape.partitions)?.fields().to_vec();
        let mut shown: Vec<_> = shape.schema.fields().iter().map(|field| field.name().as_str()).collect();
        let mut numbered = Vec::new();
        if id.with_row_ids {
            partitions.push(Field::new(FILE_COLUMN, DataType::UInt32, true).into());
            numbered.push(Arc::new(
                Field::new(ROW_COLUMN, DataType::Int64, false).with_extension_type(RowNumber),
            ));
            shown.extend([FILE_COLUMN, ROW_COLUMN]);
        }
        let file = |(file, index): (&Arc<DataFile>, u32)| {
            let location = below(&folder, &file.path)?;
            let meta = ObjectMeta {
                location,
                size: file.bytes,
                last_modified: Default::default(),
                e_tag: None,
                version: None,
            };
            let partition =
                file.partition.iter().cloned().chain(id.with_row_ids.then_some(ScalarValue::from(index)));
            let whole = PartitionedFile::new_from_meta(meta).with_partition_values(partition.collect());
            let mut statistics = file.statistics.as_ref().clone();
            for (column, field) in statistics.column_statistics.iter_mut().zip(in_files.fields()) {
                let retyped = |bound: &datafusion::common::stats::Precision<ScalarValue>| {
                    bound.cast_to(field.data_type())
                };
                *column = ColumnStatistics {
                    min_value: retyped(&column.min_value)?,
                    max_value: retyped(&column.max_value)?,
                    ..column.clone()
                };
            }
            let mut file = whole.with_statistics(statistics.into());
            if let Some(statistics) = file.statistics.as_mut().filter(|_| id.with_row_ids) {
                Arc::make_mut(statistics).column_statistics.push(ColumnStatistics::new_unknown());
            }
            Ok(file)
        };
        let files = snapshot.files.iter().zip(0..).map(file).collect::<Result<_>>()?;
        let schema = TableSchema::builder(in_files)
            .with_table_partition_cols(partitions)
            .with_virtual_columns(numbered)
            .build();
        Ok(ParquetTable::new(self.files.url.clone(), schema, files)?.showing(shown)?)
    }
}
