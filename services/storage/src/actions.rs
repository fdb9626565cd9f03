//! What can be done to a table besides reading and writing its rows.

use std::sync::Arc;

use serde_json::{Value, json};
use weir_catalog::{Commit, Object};
use weir_core::names::TableName;
use weir_core::storage::Action;
use weir_core::{Code, Result, types};

use crate::warehouse::{Warehouse, below};

impl Warehouse {
    pub(crate) async fn act(self: &Arc<Self>, name: &TableName, action: Action) -> Result<Value> {
        let unknown = || Code::UnknownTable.error(format!("unknown table {}", name.name));
        let find = async || self.catalog.object(name).await?.ok_or_else(unknown);
        let table = match action {
            Action::Describe => find().await?,
            Action::Compact { compression } => return self.compact(find().await?, 2, compression).await,
            Action::Refresh => self.refresh(find().await?).await?,
            Action::Register { location, layout } => self.register(name, location, layout).await?,
            Action::Alter(alterations) => self.alter(find().await?, alterations).await?,
            Action::Export => {
                let table = find().await?;
                self.export(&table).await.map(|()| table)?
            }
            Action::Drop => {
                let table = find().await?;
                self.drop_table(&table).await?;
                return Ok(json!({"dropped": table.short_name()}));
            }
        };
        self.describe(&table).await
    }

    pub(crate) async fn export(&self, table: &Object) -> Result<()> {
        match table.definition()?.registered {
            Some(_) => Ok(()),
            None => self.publish(table, &self.snapshot(&table.snapshot(false)).await?.files).await,
        }
    }

    /// The links go first: after a crash they are made again, where left-over ones would stay for good.
    pub(crate) async fn drop_table(&self, table: &Object) -> Result<()> {
        self.unpublish(table).await?;
        self.catalog.commit(Commit { old: Some(table.clone()), ..Commit::default() }).await.map(drop)
    }

    async fn describe(&self, table: &Object) -> Result<Value> {
        let (definition, id) = (table.definition()?, table.snapshot(false));
        let snapshot = self.snapshot(&id).await?;
        let public = self.public_folder(&definition.folder)?;
        let (location, file_root) = match &definition.registered {
            Some(location) => (self.location_of(location)?, self.location_of(location)?),
            None if self.is_local() => (self.location(&public), self.location(&public)),
            None => (self.location(&public), self.location(&below(self.data_root().await?, &table.id)?)),
        };
        let statistics = self.provider(&id).await?.statistics();
        Ok(json!({
            "name": table.short_name(),
            "columns": types::columns_json(&definition.columns),
            "keys": definition.keys,
            "partition_by": definition.partition_by,
            "compression": definition.compression,
            "version": table.version,
            "rows": statistics.and_then(|statistics| statistics.num_rows.get_value().copied()).unwrap_or(0),
            "location": location,
            "files": snapshot.entries.iter().map(|file| format!("{file_root}/{}", file.path)).collect::<Vec<_>>(),
        }))
    }
}
