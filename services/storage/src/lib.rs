//! Weir's own tables: immutable Parquet files, listed in the catalog.
//!
//! A write makes new files, syncs them, and then swaps the list in one commit. Nothing is changed in place,
//! so a reader keeps its version and a crash leaves only files that no version lists.

mod actions;
mod alter;
mod append;
mod compact;
mod conform;
mod data_file;
mod encode;
mod housekeeping;
mod publish;
mod register;
mod results;
mod snapshots;
mod transaction;
mod upsert;
mod warehouse;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use weir_catalog::Catalog;
use weir_core::connectors::{Fragment, Table};
use weir_core::names::TableName;
use weir_core::settings::Settings;
use weir_core::storage::{Action, ResultPart, SnapshotId, Storage, Write, Written};
use weir_core::telemetry::Step;
use weir_core::{Code, Result, Rows};
use weir_engine::Engine;

use crate::warehouse::Warehouse;

pub struct ParquetStorage(Arc<Warehouse>);

impl ParquetStorage {
    pub fn new(settings: &Settings, engine: Arc<Engine>, catalog: Arc<Catalog>) -> Result<Self> {
        Ok(Self(Arc::new(Warehouse::new(settings, engine, catalog)?)))
    }

    /// Compacts, cleans up and repairs, for as long as it is awaited.
    pub fn keep_house(&self) -> impl Future<Output = Result<()>> + use<> {
        weir_core::runtime::run(self.0.clone().keep_house())
    }
}

#[async_trait]
impl Storage for ParquetStorage {
    async fn open(&self, id: &SnapshotId) -> Result<Table> {
        let step = Step::new("storage open").with("db.collection.name", &id.name);
        Ok(Table::of_provider(id.table_name(), step.run(self.0.provider(id)).await?))
    }

    async fn scan(&self, fragment: Fragment) -> Result<Rows> {
        let open = async |schema: String, name: String| {
            let id = SnapshotId::of_table_name(&schema, &name);
            self.open(&id.ok_or_else(|| Code::UnknownTable.error(format!("unknown table {name}")))?).await
        };
        let step = Step::new("storage scan").with("db.query.text", &fragment.sql);
        step.stream(self.0.engine.run_fragment(&fragment, open)).await
    }

    async fn write(&self, write: Write, rows: Rows) -> Result<Written> {
        Step::new("storage write").run(self.0.write(write, rows)).await
    }

    async fn act(&self, table: &TableName, action: Action) -> Result<Value> {
        self.0.act(table, action).await
    }

    async fn registrable(&self) -> Result<Value> {
        self.0.registrable().await
    }

    async fn keep_result(&self, part: &ResultPart, rows: Rows) -> Result<()> {
        self.0.keep_result(part, rows).await
    }

    async fn read_result(&self, part: &ResultPart) -> Result<Rows> {
        self.0.read_result(part).await
    }

    async fn drop_result(&self, job: &str) -> Result<()> {
        self.0.drop_result(job).await
    }
}
