//! Changes rows that exist. Every file of a table with keys is sorted by them.
//!
//! A row is replaced where it stands, so only the columns that differ, in the row groups that hold such a row,
//! are encoded again. Everything else in the file is copied as bytes.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, DynComparator, RecordBatch, UInt32Array, make_comparator};
use arrow::compute::{self, SortColumn, concat_batches, filter_record_batch, take_record_batch};
use arrow::util::display::array_value_to_string;
use datafusion::common::ScalarValue;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use weir_core::{Code, Error, Result, Rows, runtime};

use crate::append::gathered;
use crate::conform::check_not_null;
use crate::data_file::{DataFile, Place, Shape};
use crate::encode::{Chunk, Group, Source, new_groups};
use crate::transaction::{Transaction, Workshop};

/// What becomes of a row whose key is in the table.
#[derive(Clone)]
pub(crate) enum OnMatch {
    Refuse,
    /// Takes the columns that are marked, and keeps its others.
    Replace(Arc<[bool]>),
}

/// Rows sorted by key, in portions that fit in memory.
pub(crate) struct Sorted(BoxStream<'static, Result<RecordBatch>>);

pub(crate) fn sort_by_key(
    batches: &[RecordBatch],
    schema: &arrow::datatypes::SchemaRef,
    keys: &[usize],
) -> Result<RecordBatch> {
    let batch = concat_batches(schema, batches)?;
    let order = comparator(batch.project(keys)?.columns(), batch.project(keys)?.columns())?;
    if (1..batch.num_rows()).all(|row| order(row - 1, row).is_le()) {
        return Ok(batch);
    }
    let columns: Vec<_> =
        keys.iter().map(|key| SortColumn { values: batch.column(*key).clone(), options: None }).collect();
    Ok(take_record_batch(&batch, &compute::lexsort_to_indices(&columns, None)?)?)
}

fn comparator(left: &[ArrayRef], right: &[ArrayRef]) -> Result<impl Fn(usize, usize) -> Ordering + use<>> {
    let columns =
        left.iter().zip(right).map(|(left, right)| make_comparator(left, right, Default::default()));
    let columns = columns.collect::<Result<Vec<DynComparator>, _>>()?;
    Ok(move |left, right| {
        columns
            .iter()
            .map(|compare| compare(left, right))
            .find(|order| order.is_ne())
            .unwrap_or(Ordering::Equal)
    })
}

/// The first index in `start..end` for which `is_before` is false.
fn lower_bound(mut start: usize, mut end: usize, is_before: impl Fn(usize) -> bool) -> usize {
    while start < end {
        let middle = start.midpoint(end);
        if is_before(middle) { start = middle + 1 } else { end = middle }
    }
    start
}

fn key_error(what: &str, batch: &RecordBatch, keys: &[usize], row: usize) -> Error {
    let part = |key: &usize| {
        let value = if batch.column(*key).is_null(row) {
            Ok("NULL".into())
        } else {
            array_value_to_string(batch.column(*key), row)
        };
        format!("{} = {:.100}", batch.schema_ref().field(*key).name(), value.unwrap_or_default())
    };
    Code::DuplicateKey
        .error(format!("duplicate key: {} {what}", keys.iter().map(part).collect::<Vec<_>>().join(", ")))
}

impl Transaction {
    /// Reads all of `rows` before it returns.
    pub(crate) async fn sort(&self, rows: Rows) -> Result<Sorted> {
        let (shape, bytes) = (self.shape(), self.workshop.warehouse.buffer_bytes);
        let mut portions = gathered(rows, usize::MAX, bytes).boxed().peekable();
        let first = portions.try_next().await?.unwrap_or_default();
        if std::pin::Pin::new(&mut portions).peek().await.is_none() {
            return Ok(Sorted(stream::iter([sort_by_key(&first, &shape.schema, &shape.keys)]).boxed()));
        }
        let all = stream::iter([Ok(first)])
            .chain(portions)
            .map_ok(|batches| stream::iter(batches).map(Ok))
            .try_flatten();
        let sorted = weir_engine::sort_on_disk(
            Rows::new(shape.schema.clone(), all),
            &shape.keys,
            (4 * bytes).max(64 << 20),
        )?;
        let portions = gathered(sorted, usize::MAX, bytes)
            .map(move |batches| Ok(concat_batches(&shape.schema, &batches?)?));
        let mut portions = runtime::offload(portions);
        let first = portions.try_next().await?;
        Ok(Sorted(stream::iter(first.map(Ok)).chain(portions).boxed()))
    }

    /// Returns the number of rows, and of those that replaced another.
    pub(crate) async fn upsert(&mut self, mut sorted: Sorted, on_match: OnMatch) -> Result<(u64, u64)> {
        let (shape, mut rows, mut updated) = (self.shape(), 0, 0);
        let mut last_key: Option<RecordBatch> = None;
        while let Some(batch) = sorted.0.try_next().await?.filter(|batch| batch.num_rows() > 0) {
            let keys = batch.project(&shape.keys)?;
            let repeat = compute::partition(keys.columns())?
                .ranges()
                .into_iter()
                .find(|run| run.len() > 1)
                .map(|run| run.start);
            if let Some(row) = repeat.or((last_key == Some(keys.slice(0, 1))).then_some(0)) {
                return Err(key_error("is in the rows more than once", &batch, &shape.keys, row));
            }
            last_key = Some(keys.slice(keys.num_rows() - 1, 1));
            rows += batch.num_rows() as u64;
            updated +=
                self.upsert_portion(Arc::new(Incoming { batch, keys, on_match: on_match.clone() })).await?;
        }
        Ok((rows, updated))
    }

    async fn upsert_portion(&mut self, incoming: Arc<Incoming>) -> Result<u64> {
        let shape = self.shape();
        if let OnMatch::Replace(given) = &incoming.on_match {
            check_not_null(&incoming.batch, &shape.definition, |column| given[column])?;
        }
        let candidates: Vec<_> = self
            .files
            .iter()
            .filter(|file| incoming.may_match(file, &shape).unwrap_or(true))
            .cloned()
            .collect();
        let (workshop, shared) = (self.workshop.clone(), incoming.clone());
        let visit = move |file| runtime::run(shared.clone().apply(workshop.clone(), file));
        let outcomes: Vec<Outcome> = stream::iter(candidates)
            .map(visit)
            .buffer_unordered(runtime::threads() + 1)
            .try_collect()
            .await?;

        let mut is_new = vec![true; incoming.batch.num_rows()];
        let (mut added, mut swaps) = (Vec::new(), Vec::new());
        for outcome in outcomes {
            outcome.matched.iter().for_each(|row| is_new[*row as usize] = false);
            added.extend(outcome.moved);
            swaps.extend(outcome.swap);
        }
        self.replace(swaps);
        let is_new = BooleanArray::from(is_new);
        added.push(filter_record_batch(&incoming.batch, &is_new)?);
        self.append(sort_by_key(&added, &shape.schema, &shape.keys)?.into()).await?;
        Ok(is_new.false_count() as u64)
    }

    /// Removes the rows that are marked in each file.
    pub(crate) async fn remove(&mut self, marks: HashMap<usize, Vec<bool>>) -> Result<()> {
        let (files, workshop) = (self.files.clone(), self.workshop.clone());
        let thin = move |(index, marks): (usize, Vec<bool>)| {
            let (file, workshop) = (files[index].clone(), workshop.clone());
            runtime::run(async move {
                if !marks.contains(&false) {
                    return Ok((file, None));
                }
                let (source, mut groups, mut marks) = (workshop.open(&file).await?, Vec::new(), &marks[..]);
                for (group, rows) in source.groups().into_iter().enumerate() {
                    groups.extend(without(
                        &source,
                        group,
                        marks.split_off(..rows).unwrap_or_default(),
                        &workshop.shape,
                    )?);
                }
                Ok((file.clone(), workshop.make(file.partition.clone(), groups).await?))
            })
        };
        self.replace(
            stream::iter(marks).map(thin).buffer_unordered(runtime::threads() + 1).try_collect().await?,
        );
        Ok(())
    }
}

fn copied(source: &Arc<Source>, group: usize, shape: &Shape) -> Group {
    shape.in_files.iter().map(|_| Chunk::Copied(source.clone(), group)).collect()
}

fn without(source: &Arc<Source>, group: usize, marks: &[bool], shape: &Shape) -> Result<Vec<Group>> {
    if !marks.contains(&true) {
        return Ok(vec![copied(source, group, shape)]);
    }
    Ok(new_groups(&filter_record_batch(
        &source.rows(group)?,
        &marks.iter().map(|mark| !mark).collect::<Vec<_>>().into(),
    )?))
}

struct Incoming {
    batch: RecordBatch,
    keys: RecordBatch,
    on_match: OnMatch,
}

/// What the incoming rows did to one file.
#[derive(Default)]
struct Outcome {
    matched: Vec<u32>,
    /// Whole rows that now belong in another partition.
    moved: Vec<RecordBatch>,
    swap: Option<(Arc<DataFile>, Option<Arc<DataFile>>)>,
}

/// The rows of a row group that have an incoming key, and the incoming rows that have it.
struct Matches {
    stored: UInt32Array,
    incoming: UInt32Array,
}

impl Incoming {
    /// Whether the file's bounds allow any of the keys.
    fn may_match(&self, file: &DataFile, shape: &Shape) -> Result<bool> {
        let mut rows = 0..self.keys.num_rows();
        for (position, (column, values)) in shape.keys.iter().zip(self.keys.columns()).enumerate() {
            let (least, greatest) = match shape.place(*column) {
                Place::Partition(level) => (&file.partition[level], &file.partition[level]),
                Place::File(index) => {
                    let bounds = &file.statistics.column_statistics[index];
                    match (
                        bounds.min_value.get_value(),
                        bounds.max_value.get_value(),
                        bounds.null_count.get_value(),
                    ) {
                        (Some(least), Some(greatest), Some(0)) if !least.is_null() => (least, greatest),
                        _ => continue,
                    }
                }
            };
            let order = make_comparator(
                values,
                &ScalarValue::iter_to_array([least.clone(), greatest.clone()])?,
                Default::default(),
            )?;
            if position == 0 {
                rows = lower_bound(0, rows.end, |row| order(row, 0).is_lt())
                    ..lower_bound(0, rows.end, |row| order(row, 1).is_le());
            }
            if !rows.clone().any(|row| order(row, 0).is_ge() && order(row, 1).is_le()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn matches(&self, stored_keys: &[ArrayRef]) -> Result<Matches> {
        let (order, rows, count) =
            (comparator(self.keys.columns(), stored_keys)?, stored_keys[0].len(), self.keys.num_rows());
        let (mut stored, mut incoming) = (Vec::new(), Vec::new());
        // Each side in turn leaps to the other's key, so the cost follows the smaller one.
        let (mut ours, mut theirs) = (0, 0);
        while ours < count && theirs < rows {
            match order(ours, theirs) {
                Ordering::Less => ours = lower_bound(ours + 1, count, |row| order(row, theirs).is_lt()),
                Ordering::Greater => theirs = lower_bound(theirs + 1, rows, |row| order(ours, row).is_gt()),
                Ordering::Equal => {
                    incoming.push(ours as u32);
                    stored.push(theirs as u32);
                    (ours, theirs) = (ours + 1, theirs + 1);
                }
            }
        }
        Ok(Matches { stored: stored.into(), incoming: incoming.into() })
    }

    async fn apply(self: Arc<Self>, workshop: Arc<Workshop>, file: Arc<DataFile>) -> Result<Outcome> {
        let (shape, source) = (&workshop.shape, workshop.open(&file).await?);
        let (mut outcome, mut groups) = (Outcome::default(), Vec::new());
        for (group, rows) in source.groups().into_iter().enumerate() {
            let stored = |column: usize| match shape.place(column) {
                Place::File(index) => source.column(group, index),
                Place::Partition(level) => Ok(file.partition[level].to_array_of_size(rows)?),
            };
            let matches =
                self.matches(&shape.keys.iter().map(|key| stored(*key)).collect::<Result<Vec<_>>>()?)?;
            let given = match (&self.on_match, matches.incoming.values().first()) {
                (_, None) => {
                    groups.push(copied(&source, group, shape));
                    continue;
                }
                (OnMatch::Refuse, Some(row)) => {
                    return Err(key_error(
                        "is already in the table",
                        &self.batch,
                        &shape.keys,
                        *row as usize,
                    ));
                }
                (OnMatch::Replace(given), _) => given,
            };
            outcome.matched.extend(matches.incoming.values());
            let changed = |column: usize| match given[column] && !shape.keys.contains(&column) {
                true => self.patched(&stored(column)?, column, &matches),
                false => Ok(None),
            };
            let columns = (0..shape.schema.fields().len()).map(changed).collect::<Result<Vec<_>>>()?;
            if shape.partitions.iter().all(|column| columns[*column].is_none()) {
                let chunk = |column: &usize| {
                    columns[*column].clone().map_or_else(|| Chunk::Copied(source.clone(), group), Chunk::New)
                };
                groups.push(shape.in_files.iter().map(chunk).collect());
                continue;
            }
            let columns =
                columns.into_iter().enumerate().map(|(column, new)| new.map_or_else(|| stored(column), Ok));
            let patched = RecordBatch::try_new(shape.schema.clone(), columns.collect::<Result<_>>()?)?;
            let home = file.partition.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>, _>>()?;
            let order = comparator(patched.project(&shape.partitions)?.columns(), &home)?;
            let stays = BooleanArray::from((0..rows).map(|row| order(row, 0).is_eq()).collect::<Vec<_>>());
            outcome.moved.push(filter_record_batch(&patched, &compute::not(&stays)?)?);
            groups.extend(new_groups(&filter_record_batch(&patched.project(&shape.in_files)?, &stays)?));
        }
        if !outcome.moved.is_empty() || groups.iter().flatten().any(|chunk| matches!(chunk, Chunk::New(_))) {
            outcome.swap = Some((file.clone(), workshop.make(file.partition.clone(), groups).await?));
        }
        Ok(outcome)
    }

    /// The stored column with the incoming values in their places, unless they are all the same.
    fn patched(&self, stored: &ArrayRef, column: usize, matches: &Matches) -> Result<Option<ArrayRef>> {
        let new = compute::take(self.batch.column(column), &matches.incoming, None)?;
        if *new == *compute::take(stored, &matches.stored, None)? {
            return Ok(None);
        }
        let (stored, new) = (stored.to_data(), new.to_data());
        let mut patched = arrow::array::MutableArrayData::new(vec![&stored, &new], false, stored.len());
        let mut next = 0;
        for (index, row) in matches.stored.values().iter().map(|row| *row as usize).enumerate() {
            patched.try_extend(0, next, row)?;
            patched.try_extend(1, index, index + 1)?;
            next = row + 1;
        }
        patched.try_extend(0, next, stored.len())?;
        Ok(Some(arrow::array::make_array(patched.freeze())))
    }
}
