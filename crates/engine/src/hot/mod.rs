//! Keeps the decoded columns of Parquet files that are read again and again. A file is known by its path, size, time
//! and ETag, so a changed one is never answered from here.

mod scan;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::BatchCoalescer;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use futures::TryStreamExt;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use weir_core::BATCH_ROWS;

pub use self::scan::HotScan;
pub(crate) use self::scan::batches;

const IDLE: Duration = Duration::from_secs(1800);

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileId {
    store: ObjectStoreUrl,
    path: object_store::path::Path,
    version: (u64, Option<i64>, Option<String>),
    partition: Vec<(FieldRef, ScalarValue)>,
}

impl FileId {
    pub(crate) fn new(store: &ObjectStoreUrl, file: &PartitionedFile, partition: &[FieldRef]) -> Arc<Self> {
        let meta = &file.object_meta;
        Arc::new(Self {
            store: store.clone(),
            path: meta.location.clone(),
            version: (meta.size, meta.last_modified.timestamp_nanos_opt(), meta.e_tag.clone()),
            partition: partition.iter().cloned().zip(file.partition_values.iter().cloned()).collect(),
        })
    }
}

pub(crate) type ColumnId = (Arc<FileId>, FieldRef);

/// All chunks but a file's last have the same length, so those of its columns line up.
pub(crate) type Chunks = Arc<[Chunk]>;

#[derive(Debug)]
pub(crate) struct Chunk {
    values: ArrayRef,
    /// The least and the greatest value, for the types that have a plain order.
    bounds: Option<(ScalarValue, ScalarValue)>,
}

impl Chunk {
    fn new(values: &ArrayRef) -> Result<Self> {
        let data_type = values.data_type();
        // A view would keep its whole page alive.
        let values: ArrayRef = match data_type {
            DataType::Utf8View => Arc::new(values.as_string_view().gc()),
            DataType::BinaryView => Arc::new(values.as_binary_view().gc()),
            _ => values.clone(),
        };
        let bound = |mut accumulator: Box<dyn Accumulator>| {
            accumulator.update_batch(std::slice::from_ref(&values))?;
            accumulator.evaluate()
        };
        let is_ordered = data_type.is_integer()
            || data_type.is_decimal()
            || matches!(data_type, DataType::Date32 | DataType::Timestamp(..) | DataType::Utf8View);
        let bounds = if is_ordered {
            let least = bound(Box::new(MinAccumulator::try_new(data_type)?))?;
            Some((least, bound(Box::new(MaxAccumulator::try_new(data_type)?))?))
        } else {
            None
        };
        Ok(Self { values, bounds })
    }
}

fn bytes_of(chunks: &[Chunk]) -> usize {
    chunks.iter().map(|chunk| chunk.values.get_array_memory_size() + size_of::<Chunk>()).sum()
}

#[derive(Debug)]
pub(crate) struct HotColumns {
    bytes: usize,
    columns: Cache<ColumnId, Chunks>,
    misses: Cache<ColumnId, Arc<AtomicU32>>,
    /// Decoding in the background takes one core at most.
    pub(crate) turn: tokio::sync::Mutex<()>,
}

impl HotColumns {
    pub(crate) fn new(bytes: usize) -> Self {
        let kilobytes =
            |_: &ColumnId, chunks: &Chunks| u32::try_from(bytes_of(chunks) / 1024 + 1).unwrap_or(u32::MAX);
        let columns =
            Cache::builder().max_capacity(bytes as u64 / 1024).weigher(kilobytes).time_to_idle(IDLE);
        Self {
            bytes,
            columns: columns.eviction_policy(EvictionPolicy::lru()).build(),
            misses: Cache::builder().max_capacity(50_000).time_to_idle(IDLE).build(),
            turn: Default::default(),
        }
    }

    /// One scan may not push out everything else.
    pub(crate) fn has_room_for(&self, bytes: usize) -> bool {
        bytes <= self.bytes / 2
    }

    pub(crate) fn get(&self, id: &ColumnId) -> Option<Chunks> {
        self.columns.get(id)
    }

    /// Counts a miss, and says whether to decode the column now: at the 2nd, 4th, 8th and so on, so that little is
    /// wasted where more columns are in use than fit.
    pub(crate) fn is_due(&self, id: &ColumnId) -> bool {
        let misses =
            self.misses.get_with_by_ref(id, Arc::default).fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        misses > 1 && misses.is_power_of_two()
    }

    /// `batches` are a whole file's, in order, with one column for each id.
    pub(crate) async fn fill(
        &self,
        ids: Vec<ColumnId>,
        mut batches: SendableRecordBatchStream,
    ) -> Result<()> {
        let mut even = BatchCoalescer::new(batches.schema(), BATCH_ROWS);
        let mut columns: Vec<Vec<Chunk>> = ids.iter().map(|_| Vec::new()).collect();
        let (mut bytes, mut ended) = (0, false);
        while !ended {
            match batches.try_next().await? {
                Some(batch) => even.push_batch(batch)?,
                None => ended = even.finish_buffered_batch().map(|()| true)?,
            }
            while let Some(batch) = even.next_completed_batch() {
                for (chunks, values) in columns.iter_mut().zip(batch.columns()) {
                    chunks.push(Chunk::new(values)?);
                    bytes += bytes_of(&chunks[chunks.len() - 1..]);
                }
            }
            if !self.has_room_for(bytes) {
                return Ok(());
            }
        }
        ids.into_iter().zip(columns).for_each(|(id, chunks)| self.columns.insert(id, chunks.into()));
        self.columns.run_pending_tasks();
        Ok(())
    }
}
