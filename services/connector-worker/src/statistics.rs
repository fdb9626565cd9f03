//! What a database knows of a table's size, values and indexes. It only steers plans, so it may be a minute old.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::ScalarValue;
use weir_core::Result;
use weir_core::connectors::{Table, position};
use weir_core::names::TableName;

use crate::connector::Connector;

const LIFE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Statistics {
    pub(crate) rows: Option<u64>,
    pub(crate) columns: Vec<ColumnStatistics>,
}

#[derive(Default)]
pub(crate) struct ColumnStatistics {
    pub(crate) name: String,
    pub(crate) indexed: bool,
    pub(crate) distinct: Option<u64>,
    /// The least and the greatest value, as text.
    pub(crate) range: Option<(String, String)>,
}

pub(crate) struct KnownStatistics(moka::sync::Cache<TableName, Arc<Statistics>>);

impl KnownStatistics {
    pub(crate) fn new() -> Self {
        Self(moka::sync::Cache::builder().max_capacity(10_000).time_to_live(LIFE).build())
    }

    pub(crate) async fn add_to(&self, mut table: Table, connector: &dyn Connector) -> Result<Table> {
        let statistics = match self.0.get(&table.name) {
            Some(known) => known,
            None => {
                let Some(found) = connector.statistics(&table.name).await?.map(Arc::new) else {
                    return Ok(table);
                };
                self.0.insert(table.name.clone(), found.clone());
                found
            }
        };
        table.estimated_rows = statistics.rows;
        for known in &statistics.columns {
            if let Some(column) = table.columns.iter_mut().find(|column| column.name == known.name) {
                let place = |text: &String| {
                    position(&ScalarValue::try_from_string(text.clone(), &column.data_type).ok()?)
                };
                column.range = known.range.as_ref().and_then(|(least, most)| place(least).zip(place(most)));
                (column.indexed, column.distinct_values) = (known.indexed, known.distinct);
            }
        }
        Ok(table)
    }
}
