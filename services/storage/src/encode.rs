//! Parquet bytes: reading a file's columns, and writing a file that copies what has not changed.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::arrow_writer::compute_leaves;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression as Codec;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use weir_core::storage::Compression;
use weir_core::{Code, Error, Result};

use crate::data_file::Shape;

/// The unit that an upsert encodes again.
pub(crate) const GROUP_ROWS: usize = 64 * 1024;
/// A column with more distinct values than fit is quicker to write without a dictionary, and no larger.
const DICTIONARY_BYTES: usize = 32 << 10;
/// Stamped into each file, for a later Weir that lays files out differently.
const FORMAT: (&str, &str) = ("weir.format", "1");

fn damaged(error: impl std::fmt::Display) -> Error {
    Code::Internal.error(format!("a table's file can't be read or written: {error}"))
}

pub(crate) struct Source {
    bytes: Bytes,
    metadata: ArrowReaderMetadata,
}

impl Source {
    pub(crate) fn new(bytes: Bytes, schema: &SchemaRef) -> Result<Self> {
        let metadata =
            ArrowReaderMetadata::load(&bytes, ArrowReaderOptions::new().with_schema(schema.clone()))
                .map_err(damaged)?;
        Ok(Self { bytes, metadata })
    }

    /// The number of rows in each row group.
    pub(crate) fn groups(&self) -> Vec<usize> {
        self.metadata.metadata().row_groups().iter().map(|group| group.num_rows() as usize).collect()
    }

    pub(crate) fn column(&self, group: usize, column: usize) -> Result<ArrayRef> {
        let mut reader =
            ParquetRecordBatchReaderBuilder::new_with_metadata(self.bytes.clone(), self.metadata.clone())
                .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), [column]))
                .with_row_groups(vec![group])
                .with_batch_size(self.metadata.metadata().row_group(group).num_rows() as usize)
                .build()
                .map_err(damaged)?;
        Ok(reader.next().ok_or_else(|| damaged("a row group is empty"))?.map_err(damaged)?.column(0).clone())
    }

    pub(crate) fn rows(&self, group: usize) -> Result<RecordBatch> {
        let schema = self.metadata.schema();
        let columns =
            (0..schema.fields().len()).map(|column| self.column(group, column)).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(schema.clone(), columns)?)
    }
}

/// One column of a row group that is being written.
pub(crate) enum Chunk {
    New(ArrayRef),
    /// Made only when its turn comes, so that it is encoded while it is still in the processor's cache.
    Deferred(Box<dyn FnOnce() -> Result<ArrayRef, ArrowError> + Send>),
    /// The same column of this row group of the source, byte for byte.
    Copied(Arc<Source>, usize),
}

pub(crate) type Group = Vec<Chunk>;

pub(crate) fn new_groups(batch: &RecordBatch) -> Vec<Group> {
    let slice = |start| batch.slice(start, GROUP_ROWS.min(batch.num_rows() - start));
    (0..batch.num_rows())
        .step_by(GROUP_ROWS)
        .map(|start| slice(start).columns().iter().cloned().map(Chunk::New).collect())
        .collect()
}

pub(crate) fn encode(shape: &Shape, groups: Vec<Group>) -> Result<(Bytes, ParquetMetaData)> {
    write(shape, groups).map_err(|error| match error {
        ParquetError::NYI(what) => {
            Code::Unsupported.error(format!("Parquet can't hold a column's type: {what}"))
        }
        other => damaged(other),
    })
}

fn write(shape: &Shape, groups: Vec<Group>) -> Result<(Bytes, ParquetMetaData), ParquetError> {
    let codec = match shape.definition.compression {
        Compression::Snappy => Codec::SNAPPY,
        Compression::Zstd => Codec::ZSTD(Default::default()),
        Compression::Gzip => Codec::GZIP(Default::default()),
        Compression::Lz4 => Codec::LZ4_RAW,
        Compression::Brotli => Codec::BROTLI(Default::default()),
        Compression::Uncompressed => Codec::UNCOMPRESSED,
    };
    let properties = WriterProperties::builder()
        .set_compression(codec)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_data_page_row_count_limit(GROUP_ROWS / 4)
        .set_write_batch_size(4096)
        .set_key_value_metadata(Some(vec![KeyValue::new(FORMAT.0.into(), FORMAT.1.to_owned())]))
        .build();
    let (mut file, factory) = ArrowWriter::try_new(Vec::new(), shape.file_schema.clone(), Some(properties))?
        .into_serialized_writer()?;
    // A nested column is several Parquet columns.
    let leaves = file.schema_descr();
    let roots: Vec<_> = (0..leaves.num_columns()).map(|leaf| leaves.get_column_root_idx(leaf)).collect();
    let count = groups.len();
    for (index, group) in groups.into_iter().enumerate() {
        let mut writers = factory.create_column_writers(index)?.into_iter().enumerate();
        let mut output = file.next_row_group()?;
        for (column, chunk) in group.into_iter().enumerate() {
            let own_writers = writers.by_ref().take(roots.iter().filter(|root| **root == column).count());
            let values = match chunk {
                Chunk::New(values) => values,
                Chunk::Deferred(make) => make()?,
                Chunk::Copied(source, group) => {
                    let group = source.metadata.metadata().row_group(group);
                    for metadata in own_writers.map(|(leaf, _)| group.column(leaf).clone()) {
                        let (bytes_written, rows_written) =
                            (metadata.compressed_size() as u64, group.num_rows() as u64);
                        let copied = ColumnCloseResult {
                            bytes_written,
                            rows_written,
                            metadata,
                            bloom_filter: None,
                            column_index: None,
                            offset_index: None,
                        };
                        output.append_column(&source.bytes, copied)?;
                    }
                    continue;
                }
            };
            for ((_, mut writer), leaf) in
                own_writers.zip(compute_leaves(shape.file_schema.field(column), &values)?)
            {
                writer.write(&leaf)?;
                writer.close()?.append_to_row_group(&mut output)?;
            }
        }
        output.close()?;
        if index == 0 {
            // The other groups will be about as large, and growing step by step would copy the file.
            let expected = file.bytes_written() * count;
            file.inner_mut().reserve(expected);
        }
    }
    let footer = file.finish()?;
    Ok((std::mem::take(file.inner_mut()).into(), footer))
}
