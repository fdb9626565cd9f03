//! Flight SQL's catalog calls. A connection is a catalog.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow_flight::sql::metadata::{
    SqlInfoData, SqlInfoDataBuilder, XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder,
};
use arrow_flight::sql::{
    Command, Nullable, Searchable, SqlInfo, SqlSupportedCaseSensitivity, SqlSupportedTransaction,
    XdbcDataType,
};
use weir_core::connectors::TableKind;
use weir_core::planner::{Caller, CatalogFilter, ConnectionListing, Planner, TableListing};
use weir_core::{Code, Result, types};
use weir_formats::flight::flight_error;

use super::unsupported;

const TABLE_TYPES: [&str; 2] = ["TABLE", "VIEW"];

pub(super) fn schema(command: Command) -> Result<SchemaRef> {
    Ok(build(command, &[])?.schema())
}

pub(super) async fn rows(planner: &dyn Planner, caller: Caller, command: Command) -> Result<RecordBatch> {
    let filter = match command.clone() {
        Command::CommandGetCatalogs(_) => CatalogFilter::default(),
        Command::CommandGetDbSchemas(get) => {
            CatalogFilter { connection: get.catalog, ..CatalogFilter::default() }
        }
        Command::CommandGetTables(get) => CatalogFilter {
            connection: get.catalog,
            schema: get.db_schema_filter_pattern,
            table: get.table_name_filter_pattern,
            with_columns: get.include_schema,
        },
        _ => return build(command, &[]),
    };
    build(command, &planner.catalog(caller, filter).await?)
}

fn build(command: Command, connections: &[ConnectionListing]) -> Result<RecordBatch> {
    let tables = || connections.iter().flat_map(|connection| connection.tables.iter().flatten());
    let built = match command {
        Command::CommandGetCatalogs(get) => {
            let mut builder = get.into_builder();
            connections.iter().for_each(|connection| builder.append(&connection.name));
            builder.build()
        }
        Command::CommandGetDbSchemas(get) => {
            let mut builder = get.into_builder();
            for connection in connections {
                connection.schemas.iter().for_each(|schema| builder.append(&connection.name, schema));
            }
            builder.build()
        }
        Command::CommandGetTables(get) => {
            let mut builder = get.into_builder();
            for table in tables() {
                let (name, kind) = (&table.name, TABLE_TYPES[usize::from(table.kind == TableKind::View)]);
                builder
                    .append(&name.connection, &name.schema, &name.name, kind, &columns(table))
                    .map_err(flight_error)?;
            }
            builder.build()
        }
        Command::CommandGetTableTypes(_) => {
            return Ok(RecordBatch::try_from_iter([(
                "table_type",
                Arc::new(StringArray::from(TABLE_TYPES.to_vec())) as _,
            )])?);
        }
        Command::CommandGetSqlInfo(get) => sql_info().and_then(|info| get.into_builder(&info).build()),
        Command::CommandGetXdbcTypeInfo(get) => type_info().and_then(|info| get.into_builder(&info).build()),
        Command::CommandGetPrimaryKeys(_) => Ok(no_rows(PRIMARY_KEY_COLUMNS)),
        Command::CommandGetImportedKeys(_)
        | Command::CommandGetExportedKeys(_)
        | Command::CommandGetCrossReference(_) => Ok(no_rows(FOREIGN_KEY_COLUMNS)),
        Command::Unknown(_) => {
            return Err(Code::BadRequest.error("expected a Flight SQL command, or the JSON of /v1/query"));
        }
        other => return Err(unsupported(other.type_url())),
    };
    built.map_err(flight_error)
}

/// BI tools read a column's SQL type from its metadata.
fn columns(table: &TableListing) -> Schema {
    let describe = |field: &Arc<Field>| {
        let mut facts =
            vec![("TYPE_NAME", types::sql_name(field.data_type())), ("TABLE_NAME", table.name.name.clone())];
        if let Some((precision, scale)) = types::decimal_digits(field.data_type()) {
            facts.extend([("PRECISION", precision.to_string()), ("SCALE", scale.to_string())]);
        }
        let metadata: HashMap<_, _> =
            facts.into_iter().map(|(key, value)| (format!("ARROW:FLIGHT:SQL:{key}"), value)).collect();
        Field::new(field.name(), types::plain(field.data_type()), true).with_metadata(metadata)
    };
    Schema::new(table.columns.iter().flat_map(|schema| schema.fields()).map(describe).collect::<Vec<_>>())
}

type KeyColumns = &'static [(&'static str, DataType, bool)];

const PRIMARY_KEY_COLUMNS: KeyColumns = &[
    ("catalog_name", DataType::Utf8, true),
    ("db_schema_name", DataType::Utf8, true),
    ("table_name", DataType::Utf8, false),
    ("column_name", DataType::Utf8, false),
    ("key_sequence", DataType::Int32, false),
    ("key_name", DataType::Utf8, true),
];

const FOREIGN_KEY_COLUMNS: KeyColumns = &[
    ("pk_catalog_name", DataType::Utf8, true),
    ("pk_db_schema_name", DataType::Utf8, true),
    ("pk_table_name", DataType::Utf8, false),
    ("pk_column_name", DataType::Utf8, false),
    ("fk_catalog_name", DataType::Utf8, true),
    ("fk_db_schema_name", DataType::Utf8, true),
    ("fk_table_name", DataType::Utf8, false),
    ("fk_column_name", DataType::Utf8, false),
    ("key_sequence", DataType::Int32, false),
    ("fk_key_name", DataType::Utf8, true),
    ("pk_key_name", DataType::Utf8, true),
    ("update_rule", DataType::UInt8, false),
    ("delete_rule", DataType::UInt8, false),
];

/// Weir reports no keys, but tools fail if the call does.
fn no_rows(columns: KeyColumns) -> RecordBatch {
    let fields =
        columns.iter().map(|(name, data_type, nullable)| Field::new(*name, data_type.clone(), *nullable));
    RecordBatch::new_empty(Schema::new(fields.collect::<Vec<_>>()).into())
}

fn sql_info() -> arrow_flight::error::Result<SqlInfoData> {
    let mut info = SqlInfoDataBuilder::new();
    info.append(SqlInfo::FlightSqlServerName, "Weir");
    info.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
    info.append(SqlInfo::FlightSqlServerArrowVersion, arrow::ARROW_VERSION);
    info.append(SqlInfo::FlightSqlServerReadOnly, false);
    info.append(SqlInfo::FlightSqlServerSql, true);
    info.append(SqlInfo::FlightSqlServerSubstrait, false);
    info.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::None as i32);
    info.append(SqlInfo::FlightSqlServerCancel, true);
    info.append(SqlInfo::FlightSqlServerBulkIngestion, true);
    info.append(
        SqlInfo::SqlIdentifierCase,
        SqlSupportedCaseSensitivity::SqlCaseSensitivityCaseInsensitive as i32,
    );
    info.append(SqlInfo::SqlIdentifierQuoteChar, "\"");
    info.append(SqlInfo::SqlSearchStringEscape, "\\");
    info.append(SqlInfo::SqlCatalogTerm, "connection");
    info.append(SqlInfo::SqlSchemaTerm, "schema");
    info.append(SqlInfo::SqlCatalogAtStart, true);
    info.append(SqlInfo::SqlAllTablesAreSelectable, true);
    info.append(SqlInfo::SqlTransactionsSupported, false);
    info.build()
}

fn type_info() -> arrow_flight::error::Result<XdbcTypeInfoData> {
    use XdbcDataType::*;
    let mut info = XdbcTypeInfoDataBuilder::new();
    for (name, data_type) in [
        ("boolean", XdbcBit),
        ("tinyint", XdbcTinyint),
        ("smallint", XdbcSmallint),
        ("integer", XdbcInteger),
        ("bigint", XdbcBigint),
        ("real", XdbcReal),
        ("double", XdbcDouble),
        ("decimal", XdbcDecimal),
        ("text", XdbcVarchar),
        ("binary", XdbcVarbinary),
        ("date", XdbcDate),
        ("time", XdbcTime),
        ("timestamp", XdbcTimestamp),
        ("interval", XdbcInterval),
    ] {
        info.append(XdbcTypeInfo {
            type_name: name.into(),
            data_type,
            sql_data_type: data_type,
            nullable: Nullable::NullabilityNullable,
            case_sensitive: name == "text",
            searchable: if name == "text" { Searchable::Full } else { Searchable::Basic },
            ..XdbcTypeInfo::default()
        });
    }
    info.build()
}
