//! Hive tables. The metastore says where a table's files are and which columns it has, and Weir reads the files.

mod metastore;
mod types;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, Field, Schema};
use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::functions::expr_fn::{nullif, rtrim};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast, ident, lit};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use parking_lot::Mutex;
use weir_core::connectors::{Basis, Fragment, Share, Table};
use weir_core::names::{Name, TableName};
use weir_core::{Code, Error, Result, Rows, runtime};
use weir_engine::{Engine, Folder, ParquetTable, Partitions, S3Options, open_s3};
use weir_formats::Format;
use weir_formats::read::Options;

use self::metastore::{HiveTable, Metastore, Storage};
use crate::config::Config;
use crate::connector::{Connector, Context, Listed};
use crate::files::{Fence, SurveyedTable, basis_of, inputs, unreachable};

const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

type Store = (Arc<dyn ObjectStore>, ObjectStoreUrl);

struct Hive {
    name: String,
    address: String,
    connect_timeout: Duration,
    default_database: String,
    engine: Arc<Engine>,
    s3: S3Options,
    /// Whoever can make a table in the metastore chooses its place, so on local disk that must be inside one of these.
    fences: Vec<Fence>,
    /// By bucket. That of the local disk is empty.
    stores: Mutex<HashMap<String, Store>>,
    /// The last form of each table, with all that it was made from.
    opened: Mutex<HashMap<TableName, (String, Table)>>,
}

pub(crate) fn open(config: &Config, context: &Context) -> Result<Arc<dyn Connector>> {
    let address = config.address()?;
    address.finish()?;
    let own =
        config.warehouse.iter().map(|folder| context.project.join(folder.trim_start_matches("file://")));
    let fence = |folder: PathBuf| Fence { folder, project: context.project.clone() };
    Ok(Arc::new(Hive {
        name: config.name.clone(),
        address: format!("{}:{}", address.host, address.port.unwrap_or(9083)),
        connect_timeout: config.connect_timeout,
        default_database: if address.path.is_empty() { "default".into() } else { address.path },
        engine: context.engine.clone(),
        s3: config.s3.clone(),
        fences: own
            .chain(context.folders.iter().cloned())
            .chain([context.project.clone()])
            .map(fence)
            .collect(),
        stores: Mutex::default(),
        opened: Mutex::default(),
    }))
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    Code::Unsupported.error(format!("{what} can't be read"))
}

impl HiveTable {
    /// The rows of the others are not simply those in their files.
    fn format(&self) -> Result<Format> {
        let property =
            |name: &str| self.properties.get(name).map(|value| value.to_lowercase()).unwrap_or_default();
        let provider = property("spark.sql.sources.provider");
        let serde = self.storage.serde.rsplit('.').next().unwrap_or_default();
        match serde {
            _ if self.kind.contains("VIEW") => Err(unsupported("a view")),
            _ if property("transactional") == "true" => Err(unsupported("a transactional table")),
            _ if !(property("table_type") + &property("storage_handler")).is_empty() => {
                Err(unsupported("a table that another system manages"))
            }
            _ if !["", "hive", "parquet", "orc"].contains(&&*provider) => {
                Err(unsupported(format!("a table of Spark's provider {provider}")))
            }
            "ParquetHiveSerDe" => Ok(Format::Parquet),
            "OrcSerde" => Ok(Format::Orc),
            "LazySimpleSerDe" if provider.is_empty() || provider == "hive" => Ok(Format::Csv),
            _ => Err(unsupported(format!("a table of {serde}"))),
        }
    }

    fn option(&self, name: &str) -> Option<&str> {
        self.properties.get(name).or(self.storage.options.get(name)).map(String::as_str)
    }
}

fn field((name, declared): &(String, String)) -> Result<Field> {
    Ok(Field::new(
        name,
        types::data_type(declared)
            .ok_or_else(|| unsupported(format!("the column {name}, of type {declared},")))?,
        true,
    ))
}

impl Hive {
    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Metastore) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (address, timeout) = (self.address.clone(), self.connect_timeout);
        runtime::run_blocking(move || question(&mut Metastore::connect(&address, timeout)?)).await
    }

    /// The bucket, and the path in it.
    fn place(location: &str) -> Result<(&str, Path)> {
        let (bucket, path) = match location.split_once(':').unwrap_or(("file", location)) {
            ("file", path) => ("", path),
            ("s3" | "s3a" | "s3n", rest) => {
                rest.trim_start_matches('/').split_once('/').unwrap_or((rest.trim_start_matches('/'), ""))
            }
            (other, _) => return Err(unsupported(format!("a table on {other}"))),
        };
        Ok((bucket, Path::parse(path.trim_matches('/')).map_err(unreachable)?))
    }

    fn store(&self, bucket: &str) -> Result<Store> {
        let mut stores = self.stores.lock();
        if let Some(known) = stores.get(bucket) {
            return Ok(known.clone());
        }
        let store =
            if bucket.is_empty() { Arc::new(LocalFileSystem::new()) } else { open_s3(bucket, &self.s3)?.0 };
        Ok(stores.entry(bucket.into()).or_insert((store.clone(), self.engine.register_store(store)?)).clone())
    }

    async fn folder(
        &self,
        table: &HiveTable,
        partitions: &[(Vec<String>, Storage)],
    ) -> Result<(Store, Folder)> {
        let (bucket, root) = Self::place(&table.storage.location)?;
        let (store, keys) = (self.store(bucket)?, table.keys.iter().map(field).collect::<Result<Vec<_>>>()?);
        let list = async |(texts, storage): &(Vec<String>, Storage)| {
            let (own_bucket, path) = Self::place(&storage.location)?;
            if own_bucket != bucket || storage.serde != table.storage.serde {
                return Err(unsupported("a table whose partitions differ in their bucket or format"));
            }
            let mut files = Folder::new(
                path.clone(),
                store.0.list(Some(&path)).try_collect().await.map_err(unreachable)?,
            )
            .files;
            files.retain(|file| file.size > 0);
            if bucket.is_empty()
                && !files.iter().all(|file| self.fences.iter().any(|fence| fence.allows(&file.location)))
            {
                return Err(Code::Forbidden
                    .error("its files are outside the project and its connections")
                    .with_hint("name their folder in the option warehouse"));
            }
            let value = |(text, key): (&String, &Field)| {
                ScalarValue::from(Some(&**text).filter(|text| *text != NULL_PARTITION))
                    .cast_to(key.data_type())
            };
            let values = texts.iter().zip(&keys).map(value).collect::<Result<Vec<_>, _>>()?;
            Ok(files.into_iter().map(|file| (file, values.clone())).collect::<Vec<_>>())
        };
        let lists: Vec<_> = partitions.iter().map(list).collect();
        let (files, values) = stream::iter(lists).buffered(16).try_concat().await?.into_iter().unzip();
        Ok((store.clone(), Folder::declared(root, files, Partitions { fields: keys.clone().into(), values })))
    }

    async fn files(
        &self,
        table: &HiveTable,
        (store, url): Store,
        folder: &Folder,
    ) -> Result<Arc<dyn TableProvider>> {
        let mut options = Options::default();
        let format = match table.format()? {
            Format::Parquet => return Ok(Arc::new(ParquetTable::discover(&self.engine, url, folder).await?)),
            format => format,
        };
        if format == Format::Csv {
            if table.option("escape.delim").is_some()
                || table.option("skip.footer.line.count").is_some_and(|count| count != "0")
            {
                return Err(unsupported("a text table with escapes or a footer"));
            }
            options.hive = Some(weir_formats::read::HiveText {
                separator: table
                    .option("field.delim")
                    .and_then(|text| text.chars().next())
                    .unwrap_or('\u{1}'),
                null: table.option("serialization.null.format").unwrap_or("\\N").into(),
                skipped_lines: table
                    .option("skip.header.line.count")
                    .and_then(|count| count.parse().ok())
                    .unwrap_or(0),
                columns: table.storage.columns.iter().map(|(name, _)| name.clone()).collect(),
            });
        }
        Ok(Arc::new(
            SurveyedTable::new(&self.name, inputs(&store, folder, format), folder, options, &Schema::empty())
                .await?,
        ))
    }

    /// The declared columns. Hive keeps their names in lower case, and older ORC files have none.
    fn view(table: &HiveTable, files: Arc<dyn TableProvider>) -> Result<ViewTable> {
        let stored = files.schema();
        let names = || stored.fields().iter().map(|field| field.name().as_str());
        let column = |(index, declared): (usize, &(String, String))| -> Result<Expr> {
            let (wanted, by_position) = (field(declared)?, format!("_col{index}"));
            let found =
                Name::unquoted(wanted.name()).pick(names())?.or(names().find(|name| *name == by_position));
            let value = match found.map(|name| stored.field_with_name(name)).transpose()? {
                None => lit(ScalarValue::try_new_null(wanted.data_type())?),
                Some(own) if declared.1.starts_with("char") => rtrim(vec![ident(own.name())]),
                Some(own)
                    if own.data_type().is_nested()
                        || weir_core::types::plain(own.data_type()) == *wanted.data_type() =>
                {
                    ident(own.name())
                }
                Some(_) if wanted.data_type().is_nested() => {
                    return Err(unsupported(format!("the nested column {} of a text table", wanted.name())));
                }
                Some(own) if own.data_type() == &DataType::Utf8 => {
                    cast(nullif(ident(own.name()), lit("")), wanted.data_type().clone())
                }
                Some(own) => cast(ident(own.name()), wanted.data_type().clone()),
            };
            Ok(value.alias(wanted.name()))
        };
        let columns = table
            .storage
            .columns
            .iter()
            .chain(&table.keys)
            .enumerate()
            .map(column)
            .collect::<Result<Vec<_>>>()?;
        Ok(ViewTable::new(
            LogicalPlanBuilder::scan("files", provider_as_source(files), None)?.project(columns)?.build()?,
            None,
        ))
    }

    /// Also gives the text of its basis.
    async fn table(
        &self,
        database: &str,
        name: &str,
        share: Option<&Share>,
    ) -> Result<Option<(Table, String)>> {
        // The metastore would find it by any letter case.
        if [database, name].iter().any(|part| part.to_lowercase() != *part || part.contains(['@', '#', '.']))
        {
            return Ok(None);
        }
        let name = TableName::new(&self.name, database, name);
        let own = name.clone();
        let found = self.ask(move |metastore| {
            let Some(table) = metastore.table(&own.schema, &own.name)? else { return Ok(None) };
            let partitions = if table.keys.is_empty() {
                vec![(Vec::new(), table.storage.clone())]
            } else {
                metastore.partitions(&own.schema, &own.name)?
            };
            Ok(Some((table, partitions)))
        });
        let Some((table, partitions)) = found.await? else { return Ok(None) };
        let open = async {
            table.format()?;
            let (store, folder) = self.folder(&table, &partitions).await?;
            let (basis, made_from) = (basis_of(&folder, share)?, format!("{table:?} {folder:?}"));
            if let Some((_, known)) = self.opened.lock().get(&name).filter(|(old, _)| *old == made_from) {
                return Ok((known.clone(), basis));
            }
            let files = self.files(&table, store, &folder).await?;
            let estimated_rows = Table::of_provider(name.clone(), files.clone()).estimated_rows;
            let opened = Table {
                estimated_rows,
                ..Table::of_provider(name.clone(), Arc::new(Self::view(&table, files)?))
            };
            self.opened.lock().insert(name.clone(), (made_from, opened.clone()));
            Ok((opened, basis))
        };
        open.await.map(Some).map_err(|error: Error| error.within(&name.name))
    }
}

#[async_trait]
impl Connector for Hive {
    async fn tables(&self) -> Result<Vec<Listed>> {
        let default = self.default_database.clone();
        self.ask(move |metastore| {
            let mut all = Vec::new();
            for database in metastore.databases()? {
                let listed = |name| Listed::from((database.clone(), name, false, database == default));
                all.extend(metastore.tables(&database)?.into_iter().map(listed));
            }
            Ok(all)
        })
        .await
    }

    async fn describe(&self, schema: Option<&str>, name: &str) -> Result<Option<Table>> {
        Ok(self.table(schema.unwrap_or(&self.default_database), name, None).await?.map(|(table, _)| table))
    }

    async fn divide(&self, name: &TableName) -> Result<Option<Basis>> {
        Ok(self
            .table(&name.schema, &name.name, None)
            .await?
            .map(|(_, text)| Basis { text, hold: Box::new(()) }))
    }

    async fn scan(self: Arc<Self>, fragment: Fragment) -> Result<Rows> {
        let table = async |schema: String, name: String| {
            let found = self.table(&schema, &name, fragment.share.as_ref()).await?;
            found
                .map(|(table, _)| table)
                .ok_or_else(|| Code::UnknownTable.error(format!("unknown table {name}")))
        };
        self.engine.run_fragment(&fragment, table).await
    }
}
