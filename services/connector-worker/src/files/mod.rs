//! A folder or an S3 prefix, in which each data file and each subfolder is a table.

mod listing;
mod located;
mod state;
mod text;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::execution::object_store::ObjectStoreUrl;
use object_store::local::LocalFileSystem;
use object_store::{ObjectMeta, ObjectStore};
use parking_lot::Mutex;
use weir_core::connectors::{Fragment, Table};
use weir_core::names::TableName;
use weir_core::{Code, Result, Rows};
use weir_engine::{Engine, Folder, ParquetTable, open_s3};
use weir_formats::{Format, read};

use self::listing::{Fence, Place, Root};
pub(crate) use self::located::Located;
use self::text::TextTable;
use crate::config::Config;
use crate::connector::{Connector, Context, Listed, ONLY_SCHEMA};

type Opened = (Vec<ObjectMeta>, Arc<dyn TableProvider>);

struct Files {
    name: String,
    root: Root,
    url: ObjectStoreUrl,
    engine: Arc<Engine>,
    options: read::Options,
    /// Whether `*` in a name stands for any text. In a connection it does not, or a policy could be passed by.
    takes_patterns: bool,
    /// Each table with the listing that it was made from. Learning a table's types reads its files.
    opened: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Opened>>>>>,
}

pub(crate) fn open_folder(config: &Config, context: &Context) -> Result<Arc<dyn Connector>> {
    let fence = Fence { folder: context.project.join(config.location()), project: context.project.clone() };
    open(config, context, Arc::new(LocalFileSystem::new()), Place::Local(fence))
}

pub(crate) fn open_bucket(config: &Config, context: &Context) -> Result<Arc<dyn Connector>> {
    let (store, prefix) = open_s3(config.location(), &config.s3)?;
    open(config, context, store, Place::Bucket(prefix))
}

fn open(
    config: &Config,
    context: &Context,
    store: Arc<dyn ObjectStore>,
    place: Place,
) -> Result<Arc<dyn Connector>> {
    Ok(Arc::new(Files::new(
        &config.name,
        Root { store, place, format: None },
        config.text_files,
        &context.engine,
    )?))
}

#[async_trait]
impl Connector for Files {
    async fn tables(&self) -> Result<Vec<Listed>> {
        let names = self.root.table_names().await?;
        Ok(names.into_iter().map(|name| Listed::from((ONLY_SCHEMA.into(), name, false, true))).collect())
    }

    async fn describe(&self, schema: Option<&str>, name: &str) -> Result<Option<Table>> {
        if schema.is_some_and(|schema| schema != ONLY_SCHEMA) {
            return Ok(None);
        }
        let Some((folder, format)) = self.root.table_files(name, self.takes_patterns).await? else {
            return Ok(None);
        };
        let slot = self.opened.lock().entry(name.into()).or_default().clone();
        let mut slot = slot.lock().await;
        let provider = match slot.as_ref().filter(|(files, _)| *files == folder.files) {
            Some((_, provider)) => provider.clone(),
            None => slot.insert((folder.files.clone(), self.open_table(folder, format).await?)).1.clone(),
        };
        Ok(Some(Table::of_provider(TableName::new(&self.name, ONLY_SCHEMA, name), provider)))
    }

    async fn state(&self, name: &str) -> Result<Option<String>> {
        self.root.state(name).await.map(Some)
    }

    async fn scan(self: Arc<Self>, fragment: Fragment) -> Result<Rows> {
        let table = async |name: String| {
            self.describe(None, &name)
                .await?
                .ok_or_else(|| Code::UnknownTable.error(format!("unknown table {name}")))
        };
        self.engine.run_fragment(&fragment, |_, name| table(name)).await
    }
}

impl Files {
    fn new(name: &str, root: Root, options: read::Options, engine: &Arc<Engine>) -> Result<Self> {
        let (url, opened) = (engine.register_store(root.store.clone())?, Mutex::default());
        Ok(Self {
            name: name.into(),
            url,
            root,
            engine: engine.clone(),
            options,
            takes_patterns: false,
            opened,
        })
    }

    async fn open_table(&self, folder: Folder, format: Format) -> Result<Arc<dyn TableProvider>> {
        let store = self.root.store.clone();
        Ok(match format {
            Format::Parquet => {
                Arc::new(ParquetTable::discover(&self.engine, self.url.clone(), &folder).await?)
            }
            _ => Arc::new(TextTable::survey(&self.name, store, folder, format, self.options).await?),
        })
    }
}
