//! The connector worker over Flight.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use bytes::Bytes;
use prost::Message;
use weir_core::connectors::{
    Basis, Column, Connection, Connectors, Dialect, Fragment, Lookup, Output, Ranges, SourceState, Table,
    TableKind,
};
use weir_core::names::{Name, TableName};
use weir_core::planner::TableListing;
use weir_core::{Result, Rows, types};
use weir_formats::flight::{schema_bytes, schema_from_bytes};
use weir_proto::connectors_call::Call;
use weir_proto::connectors_stream::Call as Stream;
use weir_proto::{self as proto, table};

use crate::wire::{self, name_in, name_out, required};
use crate::{Peer, Service};

pub struct ConnectorsClient(pub Arc<Peer>);

impl ConnectorsClient {
    async fn call<Reply: Message + Default>(&self, call: Call) -> Result<Reply> {
        self.0.call(proto::ConnectorsCall { call: Some(call) }).await
    }
}

#[async_trait]
impl Connectors for ConnectorsClient {
    async fn connections(&self) -> Result<Vec<Connection>> {
        let reply: proto::Connections = self.call(Call::Connections(true)).await?;
        Ok(reply
            .connections
            .into_iter()
            .map(|proto::Connection { name, kind }| Connection { name, kind })
            .collect())
    }

    async fn tables(&self, connection: &str) -> Result<Vec<(TableName, TableKind)>> {
        let reply: proto::Tables = self.call(Call::Tables(connection.into())).await?;
        reply
            .tables
            .into_iter()
            .map(|entry| wire::listing_in(entry).map(|table| (table.name, table.kind)))
            .collect()
    }

    async fn table(&self, connection: &str, schema: Option<&Name>, name: &Name) -> Result<Table> {
        let (schema, name) = (schema.map(name_out), Some(name_out(name)));
        table_in(
            self.call(Call::Table(proto::TableRequest { connection: connection.into(), schema, name }))
                .await?,
        )
    }

    async fn describe_native(&self, connection: &str, sql: &str) -> Result<SchemaRef> {
        let query = proto::Fragment { connection: connection.into(), sql: sql.into(), ..Default::default() };
        schema_from_bytes(self.call::<proto::Fragment>(Call::Describe(query)).await?.schema)
    }

    async fn write(&self, output: Output, rows: Rows) -> Result<u64> {
        wire::json_in(
            self.0.upload(proto::ConnectorsUpload { write: Some(wire::json_out(&output)?) }, rows).await?,
        )
    }

    async fn state(&self, connection: &str, table: &str) -> Result<SourceState> {
        wire::json_in(self.call(Call::State(wire::json_out(&(connection, table))?)).await?)
    }

    async fn scan(&self, fragment: Fragment) -> Result<Rows> {
        let schema = fragment.schema.clone();
        let call = Some(Stream::Scan(fragment_out(fragment)?));
        Ok(self.0.stream(proto::ConnectorsStream { call }).await?.cast(schema))
    }

    async fn divide(&self, table: &TableName) -> Result<Option<Basis>> {
        let call = wire::table_name_out(table.clone()).map(Stream::Divide);
        let held = self.0.stream(proto::ConnectorsStream { call }).await?;
        let text = held.schema.fields().first().map(|column| column.name().clone());
        Ok(text.map(|text| Basis { text, hold: Box::new(held) }))
    }
}

pub struct ConnectorsServer(pub Arc<dyn Connectors>, pub datafusion_distributed::Worker);

#[async_trait]
impl Service for ConnectorsServer {
    async fn stream(&self, call: Bytes) -> Result<Rows> {
        let table = match required(wire::decode::<proto::ConnectorsStream>(call)?.call)? {
            Stream::Scan(fragment) => return self.0.scan(fragment_in(Some(fragment))?).await,
            Stream::Divide(table) => wire::table_name_in(Some(table))?,
        };
        Ok(match self.0.divide(&table).await? {
            Some(Basis { text, hold }) => {
                Rows::new(types::schema_of([(text, DataType::Boolean)]), futures::stream::pending())
                    .holding(hold)
            }
            None => Rows::empty(Schema::empty().into()),
        })
    }

    fn stages(&self) -> Option<datafusion_distributed::Worker> {
        Some(self.1.clone())
    }

    async fn upload(&self, call: Bytes, rows: Rows) -> Result<Vec<u8>> {
        let output = wire::json_in(required(wire::decode::<proto::ConnectorsUpload>(call)?.write)?)?;
        Ok(wire::json_out(&self.0.write(output, rows).await?)?.encode_to_vec())
    }

    async fn call(&self, call: Bytes) -> Result<Vec<u8>> {
        Ok(match required(wire::decode::<proto::ConnectorsCall>(call)?.call)? {
            Call::Connections(_) => {
                let connections = self.0.connections().await?.into_iter();
                let connections =
                    connections.map(|Connection { name, kind }| proto::Connection { name, kind });
                proto::Connections { connections: connections.collect() }.encode_to_vec()
            }
            Call::Tables(connection) => {
                let entry = |(name, kind)| wire::listing_out(TableListing { name, kind, columns: None });
                let tables =
                    self.0.tables(&connection).await?.into_iter().map(entry).collect::<Result<_>>()?;
                proto::Tables { tables }.encode_to_vec()
            }
            Call::Describe(query) => {
                let schema = self.0.describe_native(&query.connection, &query.sql).await?;
                proto::Fragment { schema: schema_bytes(&schema)?, ..Default::default() }.encode_to_vec()
            }
            Call::State(json) => {
                let (connection, table): (String, String) = wire::json_in(json)?;
                wire::json_out(&self.0.state(&connection, &table).await?)?.encode_to_vec()
            }
            Call::Table(request) => {
                let (schema, name) = (request.schema.map(name_in), name_in(required(request.name)?));
                table_out(self.0.table(&request.connection, schema.as_ref(), &name).await?)?.encode_to_vec()
            }
        })
    }
}

pub(crate) fn fragment_out(
    Fragment { connection, sql, schema, ranges, native, share }: Fragment,
) -> Result<proto::Fragment> {
    let ranges = ranges.map(|Ranges { table, sql_before_condition, estimated_rows }| {
        proto::fragment::Ranges { table, sql_before_condition, estimated_rows }
    });
    let share = share.as_ref().map(wire::json_out).transpose()?;
    Ok(proto::Fragment { connection, sql, schema: schema_bytes(&schema)?, ranges, native, share })
}

pub(crate) fn fragment_in(fragment: Option<proto::Fragment>) -> Result<Fragment> {
    let proto::Fragment { connection, sql, schema, ranges, native, share } = required(fragment)?;
    let share = share.map(wire::json_in).transpose()?;
    let ranges = ranges.map(|ranges| Ranges {
        table: ranges.table,
        sql_before_condition: ranges.sql_before_condition,
        estimated_rows: ranges.estimated_rows,
    });
    Ok(Fragment { connection, sql, schema: schema_from_bytes(schema)?, ranges, native, share })
}

pub(crate) fn table_out(table: Table) -> Result<proto::Table> {
    Ok(proto::Table {
        schema: schema_bytes(&table.schema())?,
        name: wire::table_name_out(table.name),
        dialect: table.dialect.name().into(),
        sql_name: table.sql_name,
        columns: table.columns.into_iter().map(column_out).collect(),
        estimated_rows: table.estimated_rows,
    })
}

pub(crate) fn table_in(table: proto::Table) -> Result<Table> {
    let schema = schema_from_bytes(table.schema)?;
    Ok(Table {
        name: wire::table_name_in(table.name)?,
        dialect: Dialect::of_kind(&table.dialect),
        sql_name: table.sql_name,
        columns: schema.fields().iter().zip(table.columns).map(column_in).collect(),
        estimated_rows: table.estimated_rows,
        provider: None,
    })
}

fn column_out(column: Column) -> table::Column {
    let Column { read, exact, lookup, sortable, nullable, indexed, distinct_values, range, json, .. } =
        column;
    let (least, greatest) = range.unzip();
    let (lookup, collation) = match lookup {
        Lookup::None => (table::Lookup::None, String::new()),
        Lookup::Text => (table::Lookup::Text, String::new()),
        Lookup::Uuid => (table::Lookup::Uuid, String::new()),
        Lookup::Collation(collation) => (table::Lookup::Collation, collation),
        Lookup::Superset => (table::Lookup::Superset, String::new()),
    };
    table::Column {
        read,
        exact,
        lookup: lookup.into(),
        collation,
        sortable,
        nullable,
        indexed,
        distinct_values,
        json,
        least,
        greatest,
    }
}

fn column_in((field, column): (&FieldRef, table::Column)) -> Column {
    let lookup = match column.lookup() {
        table::Lookup::None => Lookup::None,
        table::Lookup::Text => Lookup::Text,
        table::Lookup::Uuid => Lookup::Uuid,
        table::Lookup::Collation => Lookup::Collation(column.collation),
        table::Lookup::Superset => Lookup::Superset,
    };
    let range = column.least.zip(column.greatest);
    let table::Column { read, exact, sortable, nullable, indexed, distinct_values, json, .. } = column;
    let (name, data_type) = (field.name().clone(), field.data_type().clone());
    Column { name, data_type, read, exact, lookup, sortable, nullable, indexed, distinct_values, range, json }
}
