//! The columns that rows get in a database's table.

use arrow::datatypes::{DataType, Field, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use weir_core::connectors::Dialect::{self, MySql, Postgres, Sqlite};
use weir_core::connectors::{Output, Table};
use weir_core::names::Name;
use weir_core::{Code, Result, Rows, types};

/// The type that holds a column's values in a new table, and the one that they are sent as.
fn storage_type(dialect: Dialect, data_type: &DataType, is_key: bool) -> Option<(String, DataType)> {
    use DataType::*;
    let named = |postgres: &str, mysql: &str, sqlite: &str, sent: DataType| {
        Some(match dialect {
            Postgres => postgres,
            MySql => mysql,
            _ => sqlite,
        })
        .filter(|name| !name.is_empty())
        .map(|name| (name.to_owned(), sent))
    };
    match data_type {
        Boolean => named("boolean", "BIT(1)", "BOOLEAN", Boolean),
        Int8 | UInt8 | Int16 if dialect != Sqlite => named("smallint", "SMALLINT", "", Int16),
        UInt16 | Int32 if dialect != Sqlite => named("integer", "INT", "", Int32),
        UInt64 if dialect != Sqlite => named("numeric(20,0)", "DECIMAL(20,0)", "", Decimal128(20, 0)),
        integer if integer.is_integer() => named("bigint", "BIGINT", "INTEGER", Int64),
        Float32 if dialect != Sqlite => named("real", "FLOAT", "", Float32),
        float if float.is_floating() => named("double precision", "DOUBLE", "REAL", Float64),
        Decimal256(76, scale) => named(
            "numeric",
            &format!("DECIMAL(65,{})", scale.min(&30)),
            "NUMERIC",
            if dialect == MySql { Decimal256(65, *scale.min(&30)) } else { data_type.clone() },
        ),
        Decimal128(precision, scale @ 0..) | Decimal256(precision, scale @ 0..) => {
            let name = format!("DECIMAL({precision},{scale})");
            named(&name, &name, &name, data_type.clone())
        }
        Utf8 | Null => named(
            "text",
            if is_key {
                "VARCHAR(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
            } else {
                "LONGTEXT CHARACTER SET utf8mb4"
            },
            "TEXT",
            Utf8,
        ),
        Binary | FixedSizeBinary(_) => {
            named("bytea", if is_key { "VARBINARY(255)" } else { "LONGBLOB" }, "BLOB", Binary)
        }
        Date32 | Date64 => named("date", "DATE", "DATE", Date32),
        Time32(_) | Time64(_) => {
            named("time", "TIME(6)", "TEXT", if dialect == Sqlite { Utf8 } else { types::TIME })
        }
        Timestamp(_, None) => named("timestamp", "DATETIME(6)", "TIMESTAMP", types::TIMESTAMP),
        // MySQL's TIMESTAMP ends in 2038, so an instant is kept there as its time in UTC.
        Timestamp(_, Some(_)) => named("timestamptz", "DATETIME(6)", "TIMESTAMPTZ", types::instant()),
        Interval(_) | Duration(_) => {
            named("interval", "", "", Interval(arrow::datatypes::IntervalUnit::MonthDayNano))
        }
        List(item) if dialect == Postgres && !item.data_type().is_nested() => {
            storage_type(dialect, item.data_type(), false)
                .map(|(name, sent)| (format!("{name}[]"), DataType::new_list(sent, true)))
        }
        _ => None,
    }
}

/// The same for a [basic](Dialect::is_basic) dialect.
fn basic_storage_type(dialect: Dialect, data_type: &DataType, is_key: bool) -> Option<(String, DataType)> {
    let (usual, sent) = storage_type(Postgres, data_type, is_key)?;
    let [sql_server, oracle, redshift, odbc] = match sent {
        DataType::Boolean => ["bit", "NUMBER(1)", "boolean", "boolean"],
        DataType::Int16 | DataType::Int32 => [&*usual, "NUMBER(10)", &usual, &usual],
        DataType::Int64 => ["bigint", "NUMBER(19)", "bigint", "bigint"],
        DataType::Float32 | DataType::Float64 => ["float", "BINARY_DOUBLE", "float8", "double precision"],
        // SQLite's ODBC driver reads a DECIMAL as text.
        DataType::Decimal128(..) => [&*usual, &usual, &usual, &usual.replace("DECIMAL", "NUMERIC")],
        DataType::Decimal256(_, scale @ ..=20) => {
            return Some((format!("DECIMAL(38,{scale})"), DataType::Decimal128(38, scale)));
        }
        DataType::Utf8 if is_key => {
            ["nvarchar(450) COLLATE Latin1_General_BIN2", "VARCHAR2(1000)", "varchar(1000)", "varchar(255)"]
        }
        DataType::Utf8 => ["nvarchar(max)", "VARCHAR2(4000)", "varchar(65535)", "text"],
        DataType::Binary => ["varbinary(max)", "RAW(2000)", "", ""],
        DataType::Date32 => ["date"; 4],
        DataType::Time64(_) => ["time(6)", "", "time", ""],
        DataType::Timestamp(_, None) => ["datetime2(6)", "TIMESTAMP(6)", "timestamp", "timestamp(6)"],
        DataType::Timestamp(..) => ["datetimeoffset(6)", "TIMESTAMP(6) WITH TIME ZONE", "timestamptz", ""],
        _ => return None,
    };
    let name = match dialect {
        Dialect::SqlServer => sql_server,
        Dialect::Oracle => oracle,
        Dialect::Redshift => redshift,
        _ => odbc,
    };
    (!name.is_empty()).then(|| (name.into(), sent))
}

/// The columns of the rows, as the table has them or will have them. Names and keys are quoted.
pub(crate) struct Prepared {
    pub(crate) definitions: Vec<String>,
    pub(crate) names: Vec<String>,
    pub(crate) keys: Vec<String>,
}

impl Prepared {
    /// `kept` is the table that the rows must fit. Also returns them in the types that are sent.
    pub(crate) fn new(
        dialect: Dialect,
        output: &Output,
        kept: Option<&Table>,
        rows: Rows,
    ) -> Result<(Self, Rows)> {
        let quote = |name: &str| dialect.quote_name(name);
        let column_type = if dialect.is_basic() { basic_storage_type } else { storage_type };
        let mut fields = Vec::new();
        for field in rows.schema.fields() {
            let Some(table) = kept else {
                fields.push(Field::new(field.name(), types::plain(field.data_type()), true));
                continue;
            };
            let found =
                Name::unquoted(field.name()).pick(table.columns.iter().map(|column| column.name.as_str()))?;
            let unknown =
                || Code::UnknownColumn.error(format!("{} has no column {}", table.name, field.name()));
            let column = table
                .columns
                .iter()
                .find(|column| Some(column.name.as_str()) == found)
                .ok_or_else(unknown)?;
            fields.push(Field::new(&column.name, column.data_type.clone(), true));
        }
        let key = |key: &String| {
            let found = Name::unquoted(key).pick(fields.iter().map(|field| field.name().as_str()))?;
            found.map(String::from).ok_or_else(|| {
                Code::UnknownColumn.error(format!("the rows have no column {key}, which is a key"))
            })
        };
        let keys = output.keys.iter().map(key).collect::<Result<Vec<_>>>()?;
        let (mut definitions, mut sent) = (Vec::new(), Vec::new());
        for field in &fields {
            let unsupported = || {
                Code::Unsupported.error(format!(
                    "{} can't hold the column {}, which is {}",
                    dialect.name(),
                    field.name(),
                    types::sql_name(field.data_type())
                ))
            };
            let (sql, data_type) = column_type(dialect, field.data_type(), keys.contains(field.name()))
                .ok_or_else(unsupported)?;
            definitions.push(format!("{} {sql}", quote(field.name())));
            sent.push((field.name(), data_type));
        }
        let rows = fit(
            fit(rows, types::schema_of(fields.iter().map(|field| (field.name(), field.data_type().clone())))),
            types::schema_of(sent),
        );
        let rows = without_null_keys(rows, keys.clone());

        let (names, keys): (Vec<_>, Vec<_>) = (
            fields.iter().map(|field| quote(field.name())).collect(),
            keys.iter().map(|key| quote(key)).collect(),
        );
        Ok((Self { definitions, names, keys }, rows))
    }
}

fn fit(rows: Rows, schema: SchemaRef) -> Rows {
    let sources = (0..schema.fields().len()).map(Some).collect();
    weir_engine::conform(rows, schema, sources)
}

/// In a database NULL equals nothing, so such a row would be added again at each run.
fn without_null_keys(rows: Rows, keys: Vec<String>) -> Rows {
    let check = move |batch: arrow::array::RecordBatch| match keys
        .iter()
        .find(|key| batch.column_by_name(key).is_some_and(|values| values.null_count() > 0))
    {
        Some(key) => {
            Err(Code::InvalidValue.error(format!("column {key} is a key, and a row has NULL in it")))
        }
        None => Ok(batch),
    };
    Rows::new(rows.schema, rows.batches.and_then(move |batch| std::future::ready(check(batch))).boxed())
}
