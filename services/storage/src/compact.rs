//! Merges a partition's small files.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::compute::concat_batches;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use weir_catalog::Object;
use weir_core::storage::{Compression, Definition};
use weir_core::{Result, runtime};

use crate::data_file::{DataFile, FILE_ROWS, Place};
use crate::encode::new_groups;
use crate::transaction::{Transaction, Workshop, redefined};
use crate::upsert::sort_by_key;
use crate::warehouse::Warehouse;

/// Bounds the memory of a merge of wide rows.
const FILE_BYTES: u64 = 32 << 20;

/// The sets of small files that each make one file, in the partitions that have at least `least` small ones.
pub(crate) fn merges(files: &[Arc<DataFile>], least: usize) -> Vec<Vec<Arc<DataFile>>> {
    let mut partitions: BTreeMap<&str, Vec<&Arc<DataFile>>> = BTreeMap::new();
    for file in files.iter().filter(|file| file.rows <= FILE_ROWS / 2 && file.bytes <= FILE_BYTES / 2) {
        partitions.entry(file.folder()).or_default().push(file);
    }
    let mut merges: Vec<Vec<Arc<DataFile>>> = Vec::new();
    for mut small in partitions.into_values().filter(|small| small.len() >= least) {
        small.sort_by_key(|file| file.rows);
        let (mut rows, mut bytes) = (FILE_ROWS, 0);
        for file in small {
            if rows + file.rows > FILE_ROWS || bytes + file.bytes > FILE_BYTES {
                (rows, bytes) = (0, 0);
                merges.push(Vec::new());
            }
            (rows, bytes) = (rows + file.rows, bytes + file.bytes);
            merges.last_mut().into_iter().for_each(|merge| merge.push(file.clone()));
        }
    }
    merges.retain(|merge| merge.len() > 1);
    merges
}

impl Warehouse {
    /// Another `compression` writes every file again, and stays the table's.
    pub(crate) async fn compact(
        self: &Arc<Self>,
        table: Object,
        least: usize,
        compression: Option<Compression>,
    ) -> Result<Value> {
        let (old, snapshot) = (table.definition()?.clone(), self.snapshot(&table.snapshot(false)).await?);
        let new = Definition {
            compression: compression.unwrap_or(old.compression),
            registered: None,
            ..old.clone()
        };
        let (mut transaction, recode) = if old.registered.is_some() {
            (self.with_definition(table, new).await?, false)
        } else {
            let recode = new != old;
            let mut transaction =
                Transaction::anew(self, Some(table.clone()), redefined(&table, new)).await?;
            transaction.files.clone_from(&snapshot.files);
            (transaction, recode)
        };
        let mut merges = merges(&transaction.files, least);
        if recode {
            let merged: std::collections::HashSet<_> =
                merges.iter().flatten().map(|file| file.path.clone()).collect();
            merges.extend(
                transaction
                    .files
                    .iter()
                    .filter(|file| !merged.contains(&file.path))
                    .map(|file| vec![file.clone()]),
            );
        }
        let partitions: std::collections::BTreeSet<_> =
            merges.iter().map(|merge| merge[0].folder().to_owned()).collect();
        let workshop = transaction.workshop.clone();
        let merged = stream::iter(merges).map(move |files| runtime::run(merge(workshop.clone(), files)));
        transaction.replace(merged.buffer_unordered(runtime::threads()).try_concat().await?);
        let files_after = transaction.files.len();
        let version = transaction.commit().await?.version;
        Ok(
            json!({"compacted": partitions, "files_before": snapshot.entries.len(), "files_after": files_after, "version": version}),
        )
    }
}

async fn merge(
    workshop: Arc<Workshop>,
    files: Vec<Arc<DataFile>>,
) -> Result<Vec<(Arc<DataFile>, Option<Arc<DataFile>>)>> {
    let (shape, mut batches) = (&workshop.shape, Vec::new());
    for file in &files {
        let source = workshop.open(file).await?;
        for group in 0..source.groups().len() {
            batches.push(source.rows(group)?);
        }
    }
    // A key that is a partition has one value here.
    let in_file = |key: &usize| if let Place::File(index) = shape.place(*key) { Some(index) } else { None };
    let keys: Vec<_> = shape.keys.iter().filter_map(in_file).collect();
    let rows = if keys.is_empty() {
        concat_batches(&shape.file_schema, &batches)?
    } else {
        sort_by_key(&batches, &shape.file_schema, &keys)?
    };
    let mut merged = workshop.make(files[0].partition.clone(), new_groups(&rows)).await?;
    Ok(files.into_iter().map(|file| (file, merged.take())).collect())
}
