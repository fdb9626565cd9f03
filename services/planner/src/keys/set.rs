//! The keys of a join's left side, gathered as its rows pass.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, new_empty_array};
use arrow::compute::{cast, concat, filter, is_not_null, partition, sort, take};
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::{TryStreamExt, stream};
use parking_lot::Mutex;
use weir_engine::Through;

use super::Plan;

/// More would take longer to use than they could save.
const MAX_KEYS: usize = 2_000_000;

pub(super) struct Keys {
    expr: Arc<dyn PhysicalExpr>,
    gathered: Mutex<Gathered>,
    complete: OnceLock<Arc<KeySet>>,
}

#[derive(Default)]
struct Gathered {
    arrays: Vec<ArrayRef>,
    rows: usize,
    ended: std::collections::HashSet<usize>,
}

/// With NULLs and repeats.
pub(crate) struct KeySet(pub(super) Vec<ArrayRef>);

impl Keys {
    pub(super) fn new(expr: Arc<dyn PhysicalExpr>) -> Self {
        Self { expr, gathered: Mutex::default(), complete: OnceLock::new() }
    }

    pub(super) fn complete(&self) -> Option<Arc<KeySet>> {
        self.complete.get().cloned()
    }

    fn add(&self, batch: &RecordBatch) -> Result<()> {
        let keys = self.expr.evaluate(batch)?.into_array(batch.num_rows())?;
        let mut gathered = self.gathered.lock();
        gathered.rows += keys.len();
        if gathered.rows <= MAX_KEYS {
            gathered.arrays.push(keys)
        } else {
            gathered.arrays.clear()
        }
        Ok(())
    }

    fn end(&self, partition: usize, partitions: usize) {
        let mut gathered = self.gathered.lock();
        gathered.ended.insert(partition);
        if gathered.ended.len() == partitions && gathered.rows <= MAX_KEYS {
            let _ = self.complete.set(Arc::new(KeySet(std::mem::take(&mut gathered.arrays))));
        }
    }
}

impl KeySet {
    /// In order, and without the keys that are NULL or that the type can't hold.
    pub(crate) fn distinct(&self, data_type: &DataType) -> Result<ArrayRef> {
        if self.0.is_empty() {
            return Ok(new_empty_array(data_type));
        }
        let all = cast(&concat(&self.0.iter().map(AsRef::as_ref).collect::<Vec<_>>())?, data_type)?;
        let sorted = sort(&filter(&all, &is_not_null(&all)?)?, None)?;
        let firsts =
            partition(std::slice::from_ref(&sorted))?.ranges().into_iter().map(|run| run.start as u32);
        Ok(take(&sorted, &UInt32Array::from_iter_values(firsts), None)?)
    }
}

pub(super) fn collected(input: Plan, keys: Vec<Arc<Keys>>) -> Plan {
    Through::plan("CollectKeys", input, move |input, partition, context| {
        let (keys, partitions) = (keys.clone(), input.output_partitioning().partition_count());
        Box::pin(async_stream::try_stream! {
            for await batch in input.execute(partition, context)? {
                let batch = batch?;
                keys.iter().try_for_each(|keys| keys.add(&batch))?;
                yield batch;
            }
            keys.iter().for_each(|keys| keys.end(partition, partitions));
        })
    })
}

/// Some operators start to read when they are set up, which is before the keys are there.
pub(super) fn deferred(input: Plan) -> Plan {
    Through::plan("AfterKeys", input, |input, partition, context| {
        Box::pin(stream::once(async move { input.execute(partition, context) }).try_flatten())
    })
}
