//! Rows from elsewhere as the input of a plan.

use std::sync::{Arc, Mutex};

use arrow::datatypes::SchemaRef;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use weir_core::{Code, Result, Rows};

struct Once {
    schema: SchemaRef,
    rows: Mutex<Option<Rows>>,
}

impl std::fmt::Debug for Once {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Once")
    }
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let twice = || {
            Rows::new(
                self.schema.clone(),
                futures::stream::iter([Err(Code::Internal.error("a stream was read twice"))]),
            )
        };
        self.rows.lock().ok().and_then(|mut rows| rows.take()).unwrap_or_else(twice).into()
    }
}

/// Sorts ascending with NULLs first, and spills to disk what is over `memory` bytes.
pub fn sort_on_disk(rows: Rows, columns: &[usize], memory: usize) -> Result<Rows> {
    let schema = rows.schema.clone();
    let key = |index: &usize| {
        PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(*index).name(), *index)))
    };
    let Some(order) = LexOrdering::new(columns.iter().map(key)) else { return Ok(rows) };
    let input = Arc::new(Once { schema: schema.clone(), rows: Mutex::new(Some(rows)) });
    let input = Arc::new(StreamingTableExec::try_new(schema, vec![input], None, [], false, None)?);
    let context = TaskContext::default()
        .with_runtime(RuntimeEnvBuilder::new().with_memory_limit(memory, 1.0).build_arc()?);
    Ok(SortExec::new(order, input).execute(0, Arc::new(context))?.into())
}
