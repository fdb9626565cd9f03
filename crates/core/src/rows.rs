//! A streamed result.

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use crate::{Error, Result};

/// How many rows a reader puts in one batch.
pub const BATCH_ROWS: usize = 8192;

/// Batches that all have `schema`. Dropping them stops the work behind them.
pub struct Rows {
    pub schema: SchemaRef,
    pub batches: BoxStream<'static, Result<RecordBatch>>,
}

impl Rows {
    pub fn new(schema: SchemaRef, batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static) -> Self {
        Self { schema, batches: batches.boxed() }
    }

    /// Casts the columns, by position, to those of `schema`.
    pub fn cast(self, schema: SchemaRef) -> Self {
        let target = schema.clone();
        Self::new(schema, self.batches.map(move |batch| cast_batch(&batch?, &target)))
    }

    /// Keeps `guard` alive for as long as the rows are being read.
    pub fn holding(self, guard: impl Send + 'static) -> Self {
        Self::new(self.schema, self.batches.inspect(move |_| _ = &guard))
    }

    pub fn empty(schema: SchemaRef) -> Self {
        Self::new(schema, stream::empty())
    }

    pub fn map_err(self, change: impl FnMut(Error) -> Error + Send + 'static) -> Self {
        Self::new(self.schema, self.batches.map_err(change))
    }

    pub async fn collect(self) -> Result<Vec<RecordBatch>> {
        self.batches.try_collect().await
    }

    /// `None` as soon as the rows take more than `limit` bytes.
    pub async fn collect_within(mut self, limit: usize) -> Result<Option<Vec<RecordBatch>>> {
        let (mut batches, mut bytes) = (Vec::new(), 0);
        while let Some(batch) = self.batches.try_next().await? {
            bytes += size_of(&batch);
            if bytes > limit {
                return Ok(None);
            }
            batches.push(batch);
        }
        Ok(Some(batches))
    }
}

fn cast_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let columns = (batch.columns().iter().zip(schema.fields()))
        .map(|(column, field)| cast_with_options(column, field.data_type(), &strict))
        .collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        Self::new(batch.schema(), stream::iter([Ok(batch)]))
    }
}

impl From<SendableRecordBatchStream> for Rows {
    fn from(stream: SendableRecordBatchStream) -> Self {
        Self::new(stream.schema(), stream.map_err(Error::from))
    }
}

impl From<Rows> for SendableRecordBatchStream {
    fn from(rows: Rows) -> Self {
        Box::pin(RecordBatchStreamAdapter::new(rows.schema, rows.batches.map_err(Into::into)))
    }
}

/// What a batch's rows take, which for a slice is less than its buffers hold.
pub fn size_of(batch: &RecordBatch) -> usize {
    batch
        .columns()
        .iter()
        .map(|column| {
            column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_array_memory_size())
        })
        .sum()
}
