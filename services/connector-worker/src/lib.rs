//! Reads databases and files. The only service that sees their passwords.

mod ado;
mod basic;
mod bigquery;
mod config;
mod connector;
mod decode;
mod files;
mod flight;
mod hive;
mod mysql;
mod native;
mod output;
mod pool;
mod postgres;
mod sqlite;
mod sqlx_errors;
mod statistics;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::TryStreamExt;
use weir_core::connectors::{
    Basis, Connection, Connectors, FILE_TABLES, Fragment, Output, SourceState, Table, TableKind,
};
use weir_core::metrics::METRICS;
use weir_core::names::{Name, TableName, number_repeats};
use weir_core::settings::Settings;
use weir_core::telemetry::Step;
use weir_core::{Code, Error, Result, Rows, stable_hash, types};
use weir_engine::Engine;

use crate::config::Config;
use crate::connector::{Connector, Context, Listed};
use crate::statistics::KnownStatistics;

/// A kind of source, and its connector.
type Source = (&'static str, Result<Arc<dyn Connector>>);

fn connect(config: &Config, context: &Context) -> Source {
    match config.scheme().as_str() {
        "postgres" | "postgresql" => ("postgres", postgres::open(config)),
        "mysql" | "mariadb" => ("mysql", mysql::open(config)),
        "sqlite" => ("sqlite", sqlite::open(config, context)),
        "file" => ("file", files::open_folder(config, context)),
        "s3" => ("s3", files::open_bucket(config, context)),
        "http" | "https" => ("http", files::open_site(config, context)),
        "sqlserver" | "mssql" => ("sqlserver", basic::sqlserver::open(config)),
        "oracle" => ("oracle", basic::oracle::open(config)),
        "redshift" => ("redshift", basic::redshift::open(config)),
        #[cfg(feature = "odbc")]
        "odbc" => ("odbc", basic::odbc::open(config)),
        #[cfg(not(feature = "odbc"))]
        "odbc" => (
            "odbc",
            Err(Code::InvalidSettings
                .error("this build has no ODBC")
                .with_hint("build with --features odbc")),
        ),
        "bigquery" => ("bigquery", bigquery::open(config, context)),
        "flightsql" | "flightsql+tls" | "grpc" | "grpc+tls" => ("flightsql", flight::open(config)),
        "hive" | "thrift" => ("hive", hive::open(config, context)),
        _ => {
            let known = "postgres, mysql, sqlite, sqlserver, oracle, redshift, bigquery, hive, flightsql, odbc, file, s3 or https";
            (
                "unknown",
                Err(Code::InvalidSettings.error(format!("the URL must start with {known}, and then ://"))),
            )
        }
    }
}

pub struct Worker {
    /// A connection that is set up wrongly fails only the queries that read it.
    sources: BTreeMap<String, Source>,
    traits: BTreeMap<String, Traits>,
    located: Arc<files::Located>,
    statistics: KnownStatistics,
}

/// What is kept of a connection's settings.
struct Traits {
    writable: bool,
    cache_ttl: Duration,
    fingerprint: u64,
}

impl Worker {
    pub fn new(settings: &Settings, engine: Arc<Engine>) -> Result<Self> {
        let configs = config::load(&settings.project)?;
        let folders =
            configs.iter().flat_map(|(_, config)| config).filter(|config| config.scheme() == "file");
        let context = Context {
            folders: folders.map(|config| settings.project.join(config.location())).collect(),
            project: settings.project.clone(),
            download_limit: settings.limits.upload_size.0,
            engine,
        };
        let open = |(name, config): (String, Result<Config>)| {
            (name, config.map_or_else(|error| ("unknown", Err(error)), |config| connect(&config, &context)))
        };
        let traits = configs.iter().flat_map(|(_, config)| config).map(|config| {
            let (Config { writable, cache_ttl, .. }, fingerprint) =
                (config, config.fingerprint(&settings.project));
            (config.name.clone(), Traits { writable: *writable, cache_ttl: *cache_ttl, fingerprint })
        });
        Ok(Self {
            located: files::Located::new(configs.iter().flat_map(|(_, config)| config), &context).into(),
            traits: traits.collect(),
            statistics: KnownStatistics::new(),
            sources: configs.into_iter().map(open).collect(),
        })
    }

    fn step(&self, name: &str, connection: &str) -> Step {
        let kind = self.sources.get(connection).map_or("file", |(kind, _)| kind);
        Step::new(name).with("weir.connection", connection).with("db.system.name", kind)
    }

    fn connector(&self, name: &str) -> Result<Arc<dyn Connector>> {
        if name == FILE_TABLES {
            return Ok(self.located.clone());
        }
        let unknown = || Code::UnknownConnection.error(format!("unknown connection {name}"));
        let (_, connector) = self.sources.get(name).ok_or_else(unknown)?;
        connector
            .clone()
            .map_err(|error| in_connection(name)(Error { code: Code::SourceUnavailable, ..error }))
    }
}

fn in_connection(name: &str) -> impl Fn(Error) -> Error + use<> {
    let place = (name != FILE_TABLES).then(|| format!("connection {name}"));
    move |error| place.iter().fold(error, Error::within)
}

#[async_trait]
impl Connectors for Worker {
    async fn connections(&self) -> Result<Vec<Connection>> {
        Ok(self
            .sources
            .iter()
            .map(|(name, (kind, _))| Connection { name: name.clone(), kind: (*kind).into() })
            .collect())
    }

    async fn tables(&self, connection: &str) -> Result<Vec<(TableName, TableKind)>> {
        let listed = self.connector(connection)?.tables().await.map_err(in_connection(connection))?;
        Ok(listed
            .into_iter()
            .map(|table| (TableName::new(connection, table.schema, table.name), table.kind))
            .collect())
    }

    async fn table(&self, connection: &str, schema: Option<&Name>, name: &Name) -> Result<Table> {
        let connector = self.connector(connection)?;
        let in_connection = in_connection(connection);
        let exact_schema = schema.map(|schema| schema.text.as_str());
        if !name.text.contains('\0')
            && !exact_schema.is_some_and(|schema| schema.contains('\0'))
            && let Some(table) = connector.describe(exact_schema, &name.text).await.map_err(&in_connection)?
        {
            return self.statistics.add_to(table, connector.as_ref()).await.map_err(in_connection);
        }
        let listed = connector.tables().await.map_err(&in_connection)?;
        let found = match pick(&listed, schema, name)? {
            Some(table) => {
                connector.describe(Some(&table.schema), &table.name).await.map_err(&in_connection)?
            }
            None => None,
        };
        let table = found.ok_or_else(|| unknown_table(connection, schema, name, &listed))?;
        self.statistics.add_to(table, connector.as_ref()).await.map_err(in_connection)
    }

    async fn scan(&self, fragment: Fragment) -> Result<Rows> {
        let in_connection = in_connection(&fragment.connection);
        let connector = self.connector(&fragment.connection)?;
        let [rows, bytes] =
            [&METRICS.source_rows, &METRICS.source_bytes].map(|all| all.of(&fragment.connection));
        let step = self.step("source scan", &fragment.connection).with("db.query.text", &fragment.sql);
        let Rows { schema, batches } = step.stream(connector.scan(fragment)).await.map_err(&in_connection)?;
        let counted = batches.inspect_ok(move |batch| {
            rows.inc_by(batch.num_rows() as u64);
            bytes.inc_by(weir_core::size_of(batch) as u64);
        });
        Ok(Rows::new(schema, counted).map_err(in_connection))
    }

    async fn divide(&self, table: &TableName) -> Result<Option<Basis>> {
        self.connector(&table.connection)?.divide(table).await.map_err(in_connection(&table.connection))
    }

    async fn describe_native(&self, connection: &str, sql: &str) -> Result<SchemaRef> {
        let columns =
            self.connector(connection)?.describe_native(sql).await.map_err(in_connection(connection))?;
        if columns.is_empty() {
            return Err(in_connection(connection)(
                Code::ReadOnly.error("a fragment must be a query that returns rows"),
            ));
        }
        let names = number_repeats(columns.iter().map(|column| column.name.clone()).collect());
        Ok(types::schema_of(names.into_iter().zip(columns.into_iter().map(|column| column.data_type))))
    }

    async fn write(&self, output: Output, rows: Rows) -> Result<u64> {
        let Output { connection, schema, name, .. } = &output;
        let connector = self.connector(connection)?;
        if !self.traits.get(connection).is_some_and(|traits| traits.writable) {
            let error = Code::ReadOnly.error(format!("connection {connection} is read-only"));
            return Err(error.with_hint("set \"writable\": true for it in connections.json"));
        }
        let existing = match self.table(connection, schema.as_ref(), name).await {
            Err(error) if error.code == Code::UnknownTable => None,
            found => Some(found?),
        };
        // An error of the rows is about where they come from.
        let failure = Arc::new(parking_lot::Mutex::new(None));
        let seen = failure.clone();
        let rows = rows.map_err(move |error| seen.lock().insert(error).clone());
        let step = self.step("source write", connection).with("db.collection.name", &name.text);
        let written = step.run(connector.write(&output, existing.as_ref(), rows)).await;
        written.map_err(|error| failure.lock().take().unwrap_or_else(|| in_connection(connection)(error)))
    }

    async fn state(&self, connection: &str, table: &str) -> Result<SourceState> {
        let of_files = Traits { writable: false, cache_ttl: Duration::ZERO, fingerprint: 0 };
        let Some(traits) = self.traits.get(connection).or((connection == FILE_TABLES).then_some(&of_files))
        else {
            return Ok(SourceState::default());
        };
        let state = self.connector(connection)?.state(table).await?;
        Ok(SourceState {
            live: state.is_none().then_some(traits.cache_ttl),
            text: format!("{:x} {:x}", traits.fingerprint, stable_hash(&state.unwrap_or_default())),
        })
    }
}

fn pick<'a>(listed: &'a [Listed], schema: Option<&Name>, name: &Name) -> Result<Option<&'a Listed>> {
    let schema = match schema {
        Some(schema) => schema.pick(listed.iter().map(|table| table.schema.as_str()))?,
        None => listed.iter().find(|table| table.in_default_schema).map(|table| table.schema.as_str()),
    };
    let mut in_schema = listed.iter().filter(|table| Some(table.schema.as_str()) == schema);
    let name = name.pick(in_schema.clone().map(|table| table.name.as_str()))?;
    Ok(in_schema.find(|table| Some(table.name.as_str()) == name))
}

fn unknown_table(connection: &str, schema: Option<&Name>, name: &Name, listed: &[Listed]) -> Error {
    let schema = schema.map(|schema| format!("{schema}.")).unwrap_or_default();
    let error = Code::UnknownTable.error(format!("unknown table {connection}.{schema}{name}"));
    let nearest = weir_core::names::nearest(&name.text, listed.iter().map(|table| table.name.as_str()));
    match listed
        .iter()
        .filter(|table| Some(table.name.as_str()) == nearest)
        .max_by_key(|t| t.in_default_schema)
    {
        Some(table) if table.in_default_schema => {
            error.with_hint(format!("did you mean {connection}.{}?", table.name))
        }
        Some(table) => error.with_hint(format!("did you mean {connection}.{}.{}?", table.schema, table.name)),
        None => error,
    }
}
