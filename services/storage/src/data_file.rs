//! One Parquet file of a table, and how the catalog describes it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use parquet::file::metadata::ParquetMetaData;
use serde::{Deserialize, Serialize};
use weir_catalog::FileEntry;
use weir_core::literal::as_text;
use weir_core::storage::Definition;
use weir_core::{Result, types};

use crate::warehouse::failed;

/// Small enough that an upsert copies little, and large enough that a scan opens few.
pub(crate) const FILE_ROWS: usize = 256 * 1024;

/// Which of a table's columns are in its files, and which in the names of their folders.
pub(crate) struct Shape {
    pub(crate) definition: Definition,
    /// All the columns, as batches hold them: nullable.
    pub(crate) schema: SchemaRef,
    pub(crate) file_schema: SchemaRef,
    pub(crate) in_files: Vec<usize>,
    pub(crate) partitions: Vec<usize>,
    pub(crate) keys: Vec<usize>,
}

impl Shape {
    pub(crate) fn new(definition: Definition) -> Result<Self> {
        let (schema, partitions) =
            (types::all_nullable(&definition.columns), definition.indices(&definition.partition_by));
        let in_files: Vec<_> =
            (0..schema.fields().len()).filter(|index| !partitions.contains(index)).collect();
        let (file_schema, keys) = (schema.project(&in_files)?.into(), definition.indices(&definition.keys));
        Ok(Self { definition, schema, file_schema, in_files, partitions, keys })
    }

    /// Where a column of the table is.
    pub(crate) fn place(&self, column: usize) -> Place {
        match self.partitions.iter().position(|index| *index == column) {
            Some(level) => Place::Partition(level),
            None => Place::File(self.in_files.partition_point(|index| *index < column)),
        }
    }
}

pub(crate) enum Place {
    File(usize),
    Partition(usize),
}

#[derive(Debug)]
pub(crate) struct DataFile {
    /// Below the table's folder.
    pub(crate) path: String,
    pub(crate) rows: usize,
    pub(crate) bytes: u64,
    pub(crate) partition: Vec<ScalarValue>,
    /// For the columns in the file.
    pub(crate) statistics: Arc<Statistics>,
}

/// Part of the catalog's format. Values are kept as their text.
#[derive(Serialize, Deserialize)]
struct Details {
    rows: usize,
    bytes: u64,
    partition: Vec<Option<String>>,
    /// The least value, the greatest, and the count of NULLs.
    columns: Vec<(Option<String>, Option<String>, Option<usize>)>,
}

fn from_text(text: Option<String>, data_type: &DataType) -> Result<ScalarValue> {
    Ok(ScalarValue::Utf8(text).cast_to(data_type)?)
}

impl DataFile {
    pub(crate) fn new(
        path: String,
        bytes: usize,
        partition: Vec<ScalarValue>,
        footer: &ParquetMetaData,
        schema: &SchemaRef,
    ) -> Result<Self> {
        let mut statistics = DFParquetMetadata::statistics_from_parquet_metadata(footer, schema)?;
        // Parquet leaves NaN out of its bounds, and a bound must come back from its text unchanged.
        let keep = |bound: &Precision<ScalarValue>| match bound {
            Precision::Exact(value)
                if !value.data_type().is_floating()
                    && from_text(as_text(value), &value.data_type()).is_ok_and(|back| back == *value) =>
            {
                bound.clone()
            }
            _ => Precision::Absent,
        };
        for column in &mut statistics.column_statistics {
            (column.min_value, column.max_value) = (keep(&column.min_value), keep(&column.max_value));
        }
        let rows = footer.file_metadata().num_rows() as usize;
        Ok(Self { path, rows, bytes: bytes as u64, partition, statistics: statistics.into() })
    }

    /// The partition's folders.
    pub(crate) fn folder(&self) -> &str {
        self.path.rsplit_once('/').unwrap_or_default().0
    }

    pub(crate) fn entry(&self) -> Result<FileEntry> {
        let text = |bound: &Precision<ScalarValue>| bound.get_value().and_then(as_text);
        let column = |c: &ColumnStatistics| {
            (
                text(&c.min_value),
                text(&c.max_value),
                c.null_count.get_value().filter(|_| c.null_count.is_exact() == Some(true)).copied(),
            )
        };
        let details = Details {
            rows: self.rows,
            bytes: self.bytes,
            partition: self.partition.iter().map(as_text).collect(),
            columns: self.statistics.column_statistics.iter().map(column).collect(),
        };
        Ok(FileEntry { path: self.path.clone(), details: serde_json::to_string(&details).map_err(failed)? })
    }

    pub(crate) fn of_entry(entry: &FileEntry, shape: &Shape) -> Result<Self> {
        let Details { rows, bytes, partition, columns } =
            serde_json::from_str(&entry.details).map_err(failed)?;
        let partition = partition
            .into_iter()
            .zip(&shape.partitions)
            .map(|(text, index)| from_text(text, shape.schema.field(*index).data_type()));
        let mut statistics = Statistics::new_unknown(&Schema::empty()).with_num_rows(Precision::Exact(rows));
        for ((least, greatest, nulls), field) in columns.into_iter().zip(shape.file_schema.fields()) {
            let bound = |text: Option<String>| {
                text.and_then(|text| from_text(Some(text), field.data_type()).ok())
                    .map_or(Precision::Absent, Precision::Exact)
            };
            let column =
                ColumnStatistics::new_unknown().with_min_value(bound(least)).with_max_value(bound(greatest));
            statistics = statistics.add_column_statistics(
                column.with_null_count(nulls.map_or(Precision::Absent, Precision::Exact)),
            );
        }
        Ok(Self {
            path: entry.path.clone(),
            rows,
            bytes,
            partition: partition.collect::<Result<_>>()?,
            statistics: statistics.into(),
        })
    }
}
