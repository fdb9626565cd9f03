//! Adds rows as new files, one or more for each partition. Rows keep their order, so sorted rows make sorted files.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave;
use arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use futures::{Stream, StreamExt, TryStreamExt};
use weir_core::{Code, Result, Rows, runtime, size_of};

use crate::conform::check_not_null;
use crate::data_file::{FILE_ROWS, Shape};
use crate::encode::{Chunk, GROUP_ROWS, Group};
use crate::transaction::Transaction;

const MAX_PARTITIONS: usize = 10_000;

/// The rows of one file, not yet gathered from their batches.
struct Piece {
    batches: Arc<Vec<RecordBatch>>,
    /// A batch and a row in it, for each.
    rows: Vec<(usize, usize)>,
}

impl Transaction {
    /// `rows` have the table's columns. Returns their number.
    pub(crate) async fn append(&mut self, rows: Rows) -> Result<u64> {
        let workshop = self.workshop.clone();
        let pieces = runtime::offload(pieces(rows, self.shape(), workshop.warehouse.buffer_bytes));
        let make = move |piece: Piece| {
            let workshop = workshop.clone();
            runtime::run(async move {
                let (partition, groups) = piece.layout(&workshop.shape)?;
                workshop.make(partition, groups).await
            })
        };
        // One more than the threads, for the file that waits for the disk.
        let files: Vec<_> =
            pieces.map_ok(make).try_buffer_unordered(runtime::threads() + 1).try_collect().await?;
        let rows = files.iter().flatten().map(|file| file.rows as u64).sum();
        self.files.extend(files.into_iter().flatten());
        Ok(rows)
    }
}

impl Piece {
    /// The file's partition and row groups.
    fn layout(self, shape: &Shape) -> Result<(Vec<ScalarValue>, Vec<Group>)> {
        let (batch, row) = self.rows[0];
        let partition = shape
            .partitions
            .iter()
            .map(|column| ScalarValue::try_from_array(self.batches[batch].column(*column), row));
        let group = |rows: &[(usize, usize)]| {
            let rows: Arc<[_]> = rows.into();
            let chunk = |&column: &usize| {
                let (batches, rows) = (self.batches.clone(), rows.clone());
                Chunk::Deferred(Box::new(move || {
                    interleave(
                        &batches.iter().map(|batch| batch.column(column).as_ref()).collect::<Vec<_>>(),
                        &rows,
                    )
                }))
            };
            shape.in_files.iter().map(chunk).collect()
        };
        Ok((partition.collect::<Result<_, _>>()?, self.rows.chunks(GROUP_ROWS).map(group).collect()))
    }
}

/// Takes batches until they hold `rows` rows or `bytes` bytes, or the stream ends.
pub(crate) fn gathered(
    mut input: Rows,
    rows: usize,
    bytes: usize,
) -> impl Stream<Item = Result<Vec<RecordBatch>>> {
    async_stream::try_stream! {
        let (mut batches, mut held_rows, mut held_bytes) = (Vec::new(), 0, 0);
        while let Some(mut batch) = input.batches.try_next().await? {
            while batch.num_rows() > 0 {
                let taken = batch.slice(0, batch.num_rows().min(rows - held_rows));
                batch = batch.slice(taken.num_rows(), batch.num_rows() - taken.num_rows());
                (held_rows, held_bytes) = (held_rows + taken.num_rows(), held_bytes + size_of(&taken));
                batches.push(taken);
                if held_rows == rows || held_bytes >= bytes {
                    (held_rows, held_bytes) = (0, 0);
                    yield std::mem::take(&mut batches);
                }
            }
        }
        if !batches.is_empty() {
            yield batches;
        }
    }
}

fn pieces(rows: Rows, shape: Arc<Shape>, buffer_bytes: usize) -> impl Stream<Item = Result<Piece>> {
    let most_rows = if shape.partitions.is_empty() { FILE_ROWS } else { usize::MAX };
    let split = move |batches: Result<Vec<RecordBatch>>| {
        let batches = Arc::new(batches?);
        batches.iter().try_for_each(|batch| check_not_null(batch, &shape.definition, |_| true))?;
        let pieces = if shape.partitions.is_empty() {
            let rows = batches
                .iter()
                .enumerate()
                .flat_map(|(index, batch)| (0..batch.num_rows()).map(move |row| (index, row)));
            vec![Piece { rows: rows.collect(), batches }]
        } else {
            by_partition(&batches, &shape)?
        };
        Ok::<_, weir_core::Error>(futures::stream::iter(pieces).map(Ok))
    };
    gathered(rows, most_rows, buffer_bytes).map(split).try_flatten()
}

fn by_partition(batches: &Arc<Vec<RecordBatch>>, shape: &Shape) -> Result<Vec<Piece>> {
    let converter = RowConverter::new(
        shape
            .partitions
            .iter()
            .map(|column| SortField::new(shape.schema.field(*column).data_type().clone()))
            .collect(),
    )?;
    let mut partitions: HashMap<Box<[u8]>, Vec<(usize, usize)>, datafusion::common::hash_utils::RandomState> =
        HashMap::default();
    for (index, batch) in batches.iter().enumerate() {
        for (row, key) in
            converter.convert_columns(batch.project(&shape.partitions)?.columns())?.iter().enumerate()
        {
            match partitions.get_mut(key.data()) {
                Some(rows) => rows.push((index, row)),
                None => drop(partitions.insert(key.data().into(), vec![(index, row)])),
            }
        }
        if partitions.len() > MAX_PARTITIONS {
            let error = Code::InvalidValue.error(format!(
                "the rows fall in more than {MAX_PARTITIONS} partitions of {}",
                shape.definition.partition_by.join(", ")
            ));
            return Err(error.with_hint("partition by a column with fewer values"));
        }
    }
    let files =
        partitions.values().flat_map(|rows| rows.chunks(rows.len().div_ceil(rows.len().div_ceil(FILE_ROWS))));
    Ok(files.map(|rows| Piece { batches: batches.clone(), rows: rows.to_vec() }).collect())
}
