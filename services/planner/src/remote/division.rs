//! How a large table is shared out among the tasks of a stage.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_core::Result;
use weir_core::connectors::{Basis, Share};
use weir_core::names::HOME_CONNECTION;

use crate::pushdown::Select;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Division {
    basis: String,
    #[serde(skip)]
    _hold: Option<Arc<Mutex<Box<dyn Send>>>>,
    /// How many tasks the table has work for.
    pub(crate) wanted_tasks: usize,
    task: usize,
    tasks: usize,
}

impl Division {
    /// For each task. With only one, DataFusion would plan as if a task saw all of the rows.
    pub(crate) const PARTITIONS: usize = 2;

    /// `None` if the table has fewer than `least` rows to share, or can't be divided.
    pub(super) async fn of(select: &Select, estimated_rows: f64, least: u64) -> Result<Option<Self>> {
        let Some((table, rows)) = select.divisible(estimated_rows).filter(|(_, rows)| *rows >= least) else {
            return Ok(None);
        };
        let basis = match table.connection == HOME_CONNECTION {
            // A stored table's name holds its version.
            true => Some(Basis { text: String::new(), hold: Box::new(()) }),
            false => select.session.services.connectors.divide(table).await?,
        };
        let wanted_tasks = (2 * rows).checked_div(least).unwrap_or(u64::MAX).min(1 << 16) as usize;
        Ok(basis.map(|Basis { text, hold }| Self {
            basis: text,
            _hold: Some(Arc::new(hold.into())),
            wanted_tasks,
            task: 0,
            tasks: 1,
        }))
    }

    pub(crate) fn for_task(&self, task: usize, tasks: usize) -> Self {
        Self { task, tasks, ..self.clone() }
    }

    pub(super) fn share(&self, partition: usize) -> Share {
        let (index, count) = (self.task * Self::PARTITIONS + partition, self.tasks * Self::PARTITIONS);
        Share { index: index as u64, count: count as u64, basis: self.basis.clone() }
    }
}
