//! A folder or an S3 prefix, in which each data file and each subfolder is a table.

mod listing;
mod located;
mod state;
mod surveyed;
mod web;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::Schema;
use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::execution::object_store::ObjectStoreUrl;
use object_store::local::LocalFileSystem;
use object_store::{ObjectMeta, ObjectStore};
use parking_lot::Mutex;
use weir_core::connectors::{Basis, Fragment, Share, Table};
use weir_core::names::TableName;
use weir_core::{Code, Result, Rows, stable_hash};
use weir_engine::{Engine, Folder, ParquetTable, open_s3};
use weir_formats::{Format, read};

pub(crate) use self::listing::{Fence, unreachable};
use self::listing::{Place, Root};
pub(crate) use self::located::Located;
pub(crate) use self::surveyed::{SurveyedTable, inputs};
pub(crate) use self::web::{failure as web_failure, open_site};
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
        config.text_files.clone(),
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
        Ok(self.table(name, None).await?.map(|(table, _)| table))
    }

    async fn divide(&self, table: &TableName) -> Result<Option<Basis>> {
        Ok(self.table(&table.name, None).await?.map(|(_, text)| Basis { text, hold: Box::new(()) }))
    }

    async fn state(&self, name: &str) -> Result<Option<String>> {
        self.root.state(name).await.map(Some)
    }

    async fn scan(self: Arc<Self>, fragment: Fragment) -> Result<Rows> {
        let table = async |name: String| {
            self.table(&name, fragment.share.as_ref())
                .await?
                .map(|(table, _)| table)
                .ok_or_else(|| Code::UnknownTable.error(format!("unknown table {name}")))
        };
        self.engine.run_fragment(&fragment, |_, name| table(name)).await
    }
}

/// Shares of different listings would have a row twice or not at all.
pub(crate) fn basis_of(folder: &Folder, share: Option<&Share>) -> Result<String> {
    let facts: Vec<_> = folder
        .files
        .iter()
        .map(|file| (folder.name_of(&file.location), file.size, file.last_modified))
        .collect();
    let basis = stable_hash(&format!("{facts:?}")).to_string();
    if share.is_some_and(|share| share.basis != basis) {
        return Err(Code::Unavailable
            .error("cluster.workers do not see the same files, or the files changed meanwhile"));
    }
    Ok(basis)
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

    /// Also gives the text of its basis, which must be that of `share`.
    async fn table(&self, name: &str, share: Option<&Share>) -> Result<Option<(Table, String)>> {
        let Some((folder, format)) = self.root.table_files(name, self.takes_patterns).await? else {
            return Ok(None);
        };
        let basis = basis_of(&folder, share)?;
        let slot = self.opened.lock().entry(name.into()).or_default().clone();
        let mut slot = slot.lock().await;
        let provider = match slot.as_ref().filter(|(files, _)| *files == folder.files) {
            Some((_, provider)) => provider.clone(),
            None => slot.insert((folder.files.clone(), self.open_table(folder, format).await?)).1.clone(),
        };
        Ok(Some((Table::of_provider(TableName::new(&self.name, ONLY_SCHEMA, name), provider), basis)))
    }

    async fn open_table(&self, folder: Folder, format: Format) -> Result<Arc<dyn TableProvider>> {
        Ok(match format {
            Format::Parquet => {
                Arc::new(ParquetTable::discover(&self.engine, self.url.clone(), &folder).await?)
            }
            _ => {
                let (inputs, options) = (inputs(&self.root.store, &folder, format), self.options.clone());
                Arc::new(SurveyedTable::new(&self.name, inputs, &folder, options, &Schema::empty()).await?)
            }
        })
    }
}
