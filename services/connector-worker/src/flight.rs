//! Any Flight SQL server, another Weir included.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::client::FlightSqlServiceClient;
use arrow_flight::sql::{
    CommandGetTables, CommandStatementIngest, SqlInfo, TableDefinitionOptions, TableExistsOption,
    TableNotExistOption,
};
use arrow_flight::{FlightInfo, IpcMessage};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use weir_core::connectors::{Column, Dialect, Fragment, Output, Table};
use weir_core::names::TableName;
use weir_core::{Code, Error, Result, Rows, types};

use crate::config::{Address, Config, invalid_url, resolved};
use crate::connector::{Connector, Listed, ONLY_SCHEMA};
use crate::native::{BACKSLASH_PROBE, require_known_backslashes, require_query};

type Client = FlightSqlServiceClient<Channel>;

const DIALECT: Dialect = Dialect::FlightSql;
const USUAL_SCHEMAS: [&str; 5] = ["", "main", "public", "root", "dbo"];
const MAX_MESSAGE_BYTES: usize = 1 << 30;

struct Flight {
    name: String,
    address: Address,
    channel: Channel,
    headers: BTreeMap<String, String>,
    /// Another Weir compares every type as this one does.
    is_weir: OnceCell<bool>,
}

pub(crate) fn open(config: &Config) -> Result<Arc<dyn Connector>> {
    let (mut address, has_tls) = (config.address()?, config.scheme().ends_with("+tls"));
    let url = format!(
        "{}://{}:{}",
        if has_tls { "https" } else { "http" },
        address.host,
        address.port.unwrap_or(50051)
    );
    let mut endpoint =
        Endpoint::from_shared(url).map_err(invalid_url)?.connect_timeout(config.connect_timeout);
    if has_tls {
        let tls = match address.options.remove("ca").map(std::fs::read) {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(
                pem.map_err(|error| Code::InvalidSettings.error(error).within("ca"))?,
            )),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        endpoint = endpoint.tls_config(tls).map_err(|error| Code::InvalidSettings.error(error))?;
    }
    address.finish()?;
    let token = config.token.iter().map(|token| ("authorization", format!("Bearer {token}")));
    let headers = config.headers.iter().map(|(name, value)| (name.as_str(), value.clone())).chain(token);
    Ok(Arc::new(Flight {
        name: config.name.clone(),
        address,
        // Many servers take more frequent pings for abuse.
        channel: endpoint
            .http2_keep_alive_interval(Duration::from_secs(300))
            .http2_adaptive_window(true)
            .connect_lazy(),
        headers: headers
            .map(|(name, value)| Ok((name.to_lowercase(), resolved(&value)?)))
            .collect::<Result<_>>()?,
        is_weir: OnceCell::new(),
    }))
}

fn failure(error: FlightError) -> Error {
    let FlightError::Tonic(status) = error else { return Code::SourceError.error(error) };
    let cause =
        weir_core::causes(&*status).skip(1).last().map_or(status.message().into(), ToString::to_string);
    match status.code() {
        tonic::Code::Unavailable | tonic::Code::Unauthenticated => Code::SourceUnavailable,
        tonic::Code::InvalidArgument => Code::InvalidQuery,
        _ => Code::SourceError,
    }
    .error(cause)
}

/// Every part comes from the connection's own server, wherever the answer says that it is.
fn batches(client: Client, info: FlightInfo) -> impl futures::Stream<Item = Result<RecordBatch>> {
    let fetch = move |ticket| {
        let mut client = client.clone();
        async move { client.do_get(ticket).await }
    };
    stream::iter(info.endpoint.into_iter().filter_map(|part| part.ticket))
        .then(fetch)
        .try_flatten()
        .map_err(failure)
}

struct Found {
    listed: Listed,
    path: [String; 3],
    schema: Option<Vec<u8>>,
}

impl Flight {
    async fn client(&self) -> Result<Client> {
        let mut client = Client::new_from_inner(
            FlightServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
        );
        self.headers.iter().for_each(|(name, value)| client.set_header(name, value));
        if !self.address.user.is_empty() {
            client.handshake(&self.address.user, &self.address.password).await.map_err(failure)?;
        }
        Ok(client)
    }

    async fn rows(&self, sql: String, schema: SchemaRef) -> Result<Rows> {
        let mut client = self.client().await?;
        let info = client.execute(sql, None).await.map_err(failure)?;
        let columns = schema.clone();
        let fitted = batches(client, info).map(move |batch| {
            let batch = batch?;
            let arrays = batch
                .columns()
                .iter()
                .zip(columns.fields())
                .map(|(values, field)| weir_engine::cast_losslessly(values, field, 0));
            Ok(RecordBatch::try_new(columns.clone(), arrays.collect::<Result<_>>()?)?)
        });
        Ok(Rows::new(schema, fitted))
    }

    /// Without a catalog in the URL, a table's schema here is its catalog there, and after a dot any unusual schema.
    fn schema_name(&self, catalog: &str, schema: &str) -> String {
        match catalog {
            _ if catalog.is_empty() || !self.address.path.is_empty() => {
                if schema.is_empty() { ONLY_SCHEMA } else { schema }.into()
            }
            _ if catalog == schema || USUAL_SCHEMAS.contains(&schema) => catalog.into(),
            _ => format!("{catalog}.{schema}"),
        }
    }

    /// With `name`, those that may have it, with their columns.
    async fn find(&self, name: Option<&str>) -> Result<Vec<Found>> {
        let mut client = self.client().await?;
        let request = CommandGetTables {
            catalog: Some(self.address.path.clone()).filter(|catalog| !catalog.is_empty()),
            table_name_filter_pattern: name.map(|name| name.replace('\\', "_")),
            include_schema: name.is_some(),
            ..Default::default()
        };
        let (info, mut found) = (client.get_tables(request).await.map_err(failure)?, Vec::new());
        for batch in batches(client, info).try_collect::<Vec<_>>().await? {
            let text = |column: usize, row| {
                Some(batch.columns().get(column)?.as_string_opt::<i32>()?.value(row).to_owned())
            };
            for row in 0..batch.num_rows() {
                let [catalog, schema, table, kind] =
                    [0, 1, 2, 3].map(|column| text(column, row).unwrap_or_default());
                let listed = Listed::from((
                    self.schema_name(&catalog, &schema),
                    table.clone(),
                    kind.contains("VIEW"),
                    false,
                ));
                let columns = batch
                    .columns()
                    .get(4)
                    .and_then(|all| Some(all.as_binary_opt::<i32>()?.value(row).to_vec()));
                found.push(Found { listed, path: [catalog, schema, table], schema: columns });
            }
        }
        found.retain(|table| {
            !table.path[..2]
                .iter()
                .any(|part| ["information_schema", "pg_catalog"].contains(&&*part.to_lowercase()))
        });
        Ok(found)
    }

    async fn is_weir(&self) -> Result<bool> {
        let ask = async || {
            let mut client = self.client().await?;
            let Ok(info) = client.get_sql_info(vec![SqlInfo::FlightSqlServerName]).await else {
                return Ok(false);
            };
            let facts: Vec<_> = batches(client, info).try_collect().await?;
            let name = facts
                .first()
                .filter(|facts| facts.num_rows() > 0)
                .and_then(|facts| Some(facts.columns().get(1)?.as_union_opt()?.value(0)));
            Ok(name.is_some_and(|name| {
                name.as_string_opt::<i32>().is_some_and(|name| name.value(0).eq_ignore_ascii_case("weir"))
            }))
        };
        self.is_weir.get_or_try_init(ask).await.copied()
    }

    async fn check(&self, sql: &str) -> Result<()> {
        require_query(DIALECT, sql)?;
        if !sql.contains('\\') {
            return Ok(());
        }
        let probe = self
            .rows(BACKSLASH_PROBE.into(), types::schema_of([("probe", DataType::Utf8)]))
            .await?
            .collect()
            .await?;
        require_known_backslashes(
            DIALECT,
            probe.iter().find_map(|rows| rows.column(0).as_string::<i32>().iter().next()?),
        )
    }
}

fn columns(schema: &Schema, is_weir: bool) -> Vec<Column> {
    let column = |field: &arrow::datatypes::FieldRef| match types::plain(field.data_type()) {
        own if own.is_integer() => Column::plain(field.name(), own),
        own if is_weir && (own.is_string() || own.is_decimal() || own.is_temporal()) => {
            Column::plain(field.name(), own)
        }
        own => Column::opaque(field.name(), own),
    };
    schema.fields().iter().map(column).collect()
}

#[async_trait]
impl Connector for Flight {
    /// The protocol has no default schema, so a name without one means the usual schema, or that of Weir's own tables.
    async fn tables(&self) -> Result<Vec<Listed>> {
        let mut tables: Vec<_> = self.find(None).await?.into_iter().map(|found| found.listed).collect();
        let only = tables
            .first()
            .map(|first| first.schema.clone())
            .filter(|first| tables.iter().all(|table| table.schema == *first));
        let usual = ["weir"]
            .into_iter()
            .chain(USUAL_SCHEMAS)
            .find(|usual| tables.iter().any(|table| table.schema == *usual));
        let default = only.or(usual.map(String::from));
        tables.iter_mut().for_each(|table| table.in_default_schema = Some(&table.schema) == default.as_ref());
        Ok(tables)
    }

    async fn describe(&self, schema: Option<&str>, name: &str) -> Result<Option<Table>> {
        let Some(schema) = schema else { return Ok(None) };
        let found = self
            .find(Some(name))
            .await?
            .into_iter()
            .find(|found| found.listed.name == name && found.listed.schema == schema);
        let Some(Found { path, schema: Some(bytes), .. }) = found else { return Ok(None) };
        let columns = columns(&Schema::try_from(IpcMessage(bytes.into()))?, self.is_weir().await?);
        Ok(Some(Table {
            sql_name: Some(DIALECT.quote_path(path)),
            ..Table::new(TableName::new(&self.name, schema, name), DIALECT, columns)
        }))
    }

    async fn scan(self: Arc<Self>, fragment: Fragment) -> Result<Rows> {
        if fragment.native {
            self.check(&fragment.sql).await?;
        }
        self.rows(fragment.sql, fragment.schema).await
    }

    async fn describe_native(&self, sql: &str) -> Result<Vec<Column>> {
        self.check(sql).await?;
        let statement = self.client().await?.prepare(sql.into(), None).await.map_err(failure)?;
        let columns = columns(statement.dataset_schema().map_err(failure)?, false);
        statement.close().await.map(|()| columns).map_err(failure)
    }

    async fn write(&self, output: &Output, existing: Option<&Table>, rows: Rows) -> Result<u64> {
        if !output.keys.is_empty() {
            return Err(Code::Unsupported.error("Flight SQL has no way to write by keys"));
        }
        let mut client = self.client().await?;
        let if_exists = if output.replace { TableExistsOption::Replace } else { TableExistsOption::Append };
        let [catalog, schema, table] = match existing {
            Some(Table { name, .. }) => {
                let is_meant =
                    |found: &Found| found.listed.name == name.name && found.listed.schema == name.schema;
                self.find(Some(&name.name))
                    .await?
                    .into_iter()
                    .find(is_meant)
                    .map(|found| found.path)
                    .unwrap_or_default()
            }
            None => {
                let schema = output.schema.as_ref().map(|schema| schema.text.clone()).unwrap_or_default();
                let [catalog, schema] = if self.address.path.is_empty() {
                    [schema, String::new()]
                } else {
                    [self.address.path.clone(), schema]
                };
                [catalog, schema, output.name.text.clone()]
            }
        };
        let command = CommandStatementIngest {
            table_definition_options: Some(TableDefinitionOptions {
                if_not_exist: TableNotExistOption::Create.into(),
                if_exists: if_exists.into(),
            }),
            catalog: Some(catalog).filter(|name| !name.is_empty()),
            schema: Some(schema).filter(|name| !name.is_empty()),
            table,
            ..Default::default()
        };
        // A stream that fails would end like a whole one, which the server would then keep. So all rows are here first.
        let schema = types::plain_schema(&rows.schema);
        let too_many = || Code::TooLarge.error("one write to a Flight SQL server takes at most 1 GB");
        let mut batches =
            rows.cast(schema.clone()).collect_within(MAX_MESSAGE_BYTES).await?.ok_or_else(too_many)?;
        batches.push(RecordBatch::new_empty(schema));
        let count = batches.iter().map(|batch| batch.num_rows() as u64).sum();
        weir_core::runtime::shield(async move {
            client
                .execute_ingest(command, stream::iter(batches).map(Ok))
                .await
                .map(|_| count)
                .map_err(failure)
        })
        .await
    }
}
