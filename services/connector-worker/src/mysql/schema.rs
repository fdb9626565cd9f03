//! Reads MySQL's catalog and maps its types.

use arrow::datatypes::DataType;
use sqlx::mysql::{MySqlConnection, MySqlRow};
use sqlx::{Column as _, Executor, Row, Statement, TypeInfo};
use weir_core::connectors::{COLUMN, Column, Dialect, Lookup, Table};
use weir_core::names::TableName;
use weir_core::types;

use crate::connector::Listed;
use crate::sqlx_errors::uncached;
use crate::statistics::{ColumnStatistics, Statistics};

const SYSTEM_SCHEMAS: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];
/// `max_sort_length`, less room for the stored length.
const MAX_SORTED_BYTES: i64 = 2040;

const TABLES: &str = "
    SELECT table_schema, table_name, table_type = 'VIEW', table_schema <=> DATABASE()
    FROM information_schema.tables ORDER BY 1, 2";

const COLUMNS: &str = "
    SELECT table_schema, table_name, column_name, data_type, column_type, collation_name,
        CAST(numeric_precision AS SIGNED), CAST(numeric_scale AS SIGNED), CAST(character_maximum_length AS SIGNED),
        is_nullable
    FROM information_schema.columns
    WHERE table_schema = coalesce(?, DATABASE()) AND table_name = ? ORDER BY ordinal_position";

/// The distinct values of each column that starts an index, and the table's rows under the empty name.
const STATISTICS: &str = "
    SELECT column_name, CAST(cardinality AS SIGNED) FROM information_schema.statistics
    WHERE table_schema = ? AND table_name = ? AND seq_in_index = 1 AND column_name IS NOT NULL
    UNION ALL SELECT '', CAST(table_rows AS SIGNED) FROM information_schema.tables
    WHERE table_schema = ? AND table_name = ?";

/// MySQL 8 declares some of its catalog's text as binary.
fn text(row: &MySqlRow, index: usize) -> sqlx::Result<&str> {
    Ok(row.try_get_unchecked::<Option<&str>, _>(index)?.unwrap_or_default())
}

fn number(row: &MySqlRow, index: usize) -> sqlx::Result<i64> {
    Ok(row.try_get_unchecked::<Option<i64>, _>(index)?.unwrap_or_default())
}

pub(super) async fn tables(connection: &mut MySqlConnection) -> sqlx::Result<Vec<Listed>> {
    let listed = |row: &MySqlRow| {
        Ok(Listed::from((
            text(row, 0)?.into(),
            text(row, 1)?.into(),
            number(row, 2)? != 0,
            number(row, 3)? != 0,
        )))
    };
    let mut tables = sqlx::query(TABLES)
        .fetch_all(connection)
        .await?
        .iter()
        .map(listed)
        .collect::<sqlx::Result<Vec<_>>>()?;
    tables.retain(|table| !SYSTEM_SCHEMAS.contains(&table.schema.as_str()));
    Ok(tables)
}

pub(super) async fn table(
    connection: &mut MySqlConnection,
    connection_name: &str,
    schema: Option<&str>,
    name: &str,
) -> sqlx::Result<Option<Table>> {
    // The catalog holds three-byte UTF-8, and refuses to compare it with anything longer.
    if name.chars().chain(schema.unwrap_or_default().chars()).any(|letter| letter.len_utf8() > 3) {
        return Ok(None);
    }
    let mut rows = sqlx::query(COLUMNS).bind(schema).bind(name).fetch_all(&mut *connection).await?;
    // The catalog's own comparison may ignore letter case.
    rows.retain(|row| {
        let wanted = |found| schema.is_none_or(|schema| schema == found) && !SYSTEM_SCHEMAS.contains(&found);
        text(row, 0).is_ok_and(wanted) && text(row, 1).is_ok_and(|found| found == name)
    });
    let Some(first) = rows.first() else { return Ok(None) };
    let schema = text(first, 0)?;
    let mut table = Table {
        sql_name: None,
        name: TableName::new(connection_name, schema, name),
        dialect: Dialect::MySql,
        columns: rows.iter().map(column).collect::<sqlx::Result<_>>()?,
        estimated_rows: None,
        provider: None,
    };
    // In MariaDB, JSON is a long text with a check.
    if rows.iter().any(|row| {
        text(row, 3).is_ok_and(|name| name == "longtext")
            && text(row, 5).is_ok_and(|name| name == "utf8mb4_bin")
    }) {
        let quote = |name: &str| Dialect::MySql.quote_name(name);
        let show = sqlx::AssertSqlSafe(format!("SHOW CREATE TABLE {}.{}", quote(schema), quote(name)));
        // A login may read a table and not its definition.
        if let Ok(row) = sqlx::raw_sql(show).fetch_one(&mut *connection).await {
            let definition = text(&row, 1)?.replace('"', "`");
            table.columns.iter_mut().for_each(|column| {
                column.json |= definition.contains(&format!("CHECK (json_valid({}))", quote(&column.name)))
            });
        }
    }
    Ok(Some(table))
}

pub(super) async fn statistics(
    connection: &mut MySqlConnection,
    table: &TableName,
) -> sqlx::Result<Statistics> {
    let (TableName { schema, name, .. }, mut statistics) = (table, Statistics::default());
    for row in
        sqlx::query(STATISTICS).bind(schema).bind(name).bind(schema).bind(name).fetch_all(connection).await?
    {
        let count = u64::try_from(number(&row, 1)?).ok().filter(|count| *count > 0);
        match text(&row, 0)? {
            "" => statistics.rows = count,
            name => statistics.columns.push(ColumnStatistics {
                name: name.into(),
                indexed: true,
                distinct: count,
                range: None,
            }),
        }
    }
    Ok(statistics)
}

/// The protocol names a decimal's digits, but sqlx hides them: they come from its table, or are as many as may be needed.
pub(super) async fn result_columns(connection: &mut MySqlConnection, sql: &str) -> sqlx::Result<Vec<Column>> {
    let statement = connection.prepare(uncached(sql)).await?;
    let mut columns = Vec::new();
    for column in statement.columns() {
        let data_type = match column.type_info().name() {
            "DECIMAL" => {
                let origin = column.origin().table_column().cloned();
                let found = match origin.as_ref().and_then(|origin| origin.table.split_once('.')) {
                    Some((schema, name)) => table(connection, "", Some(schema), name).await?,
                    None => None,
                };
                let declared = found
                    .into_iter()
                    .flat_map(|table| table.columns)
                    .find(|stored| origin.as_ref().is_some_and(|origin| *origin.name == stored.name));
                declared
                    .map(|stored| stored.data_type)
                    .filter(DataType::is_decimal)
                    .unwrap_or(types::decimal(76, 20))
            }
            "BIGINT UNSIGNED" | "BIT" => DataType::UInt64,
            "INT UNSIGNED" | "MEDIUMINT UNSIGNED" | "SMALLINT UNSIGNED" | "TINYINT UNSIGNED" => {
                DataType::UInt32
            }
            "BIGINT" => DataType::Int64,
            "INT" | "MEDIUMINT" | "SMALLINT" | "TINYINT" | "BOOLEAN" | "YEAR" => DataType::Int32,
            "FLOAT" => DataType::Float32,
            "DOUBLE" => DataType::Float64,
            "DATE" => DataType::Date32,
            "DATETIME" => types::TIMESTAMP,
            "TIMESTAMP" => types::instant(),
            "TIME" => types::TIME,
            name if name.contains("BLOB") || name.contains("BINARY") || name == "GEOMETRY" => {
                DataType::Binary
            }
            _ => DataType::Utf8,
        };
        columns.push(Column::plain(column.name(), data_type));
    }
    Ok(columns)
}

fn column(row: &MySqlRow) -> sqlx::Result<Column> {
    let (name, type_name, collation) = (text(row, 2)?, text(row, 3)?, text(row, 5)?);
    let (precision, scale, length) = (number(row, 6)?, number(row, 7)?, number(row, 8)?);
    let plain = |data_type| Column::plain(name, data_type);
    let computed =
        |data_type, sql: String| Column { read: sql.clone(), exact: Some(sql), ..plain(data_type) };
    let unsigned = text(row, 4)?.contains("unsigned");
    let integer = |signed, positive| plain(if unsigned { positive } else { signed });
    // A date that no calendar has, such as 0000-00-00, reads as NULL.
    let dated = |data_type| Column {
        exact: Some(format!("IF(DAY({COLUMN}) BETWEEN 1 AND DAY(LAST_DAY({COLUMN})), {COLUMN}, NULL)")),
        lookup: Lookup::Superset,
        ..plain(data_type)
    };
    let column = match type_name {
        "tinyint" => integer(DataType::Int8, DataType::UInt8),
        "smallint" => integer(DataType::Int16, DataType::UInt16),
        "mediumint" | "int" => integer(DataType::Int32, DataType::UInt32),
        "bigint" => integer(DataType::Int64, DataType::UInt64),
        // A bare YEAR would take 24 for 2024.
        "year" => computed(DataType::Int16, format!("CAST({COLUMN} AS SIGNED)")),
        "bit" if precision == 1 => computed(DataType::Boolean, format!("({COLUMN} = 1)")),
        "bit" => computed(DataType::UInt64, format!("CAST({COLUMN} AS UNSIGNED)")),
        "decimal" => plain(types::decimal(precision as u8, scale as i8)),
        // FLOAT(m,d) and DOUBLE(m,d) compare with a tolerance, and an expression of FLOAT is rounded.
        "double" if !text(row, 4)?.contains('(') => plain(DataType::Float64),
        "double" => Column { exact: None, ..plain(DataType::Float64) },
        "float" => Column { exact: None, ..plain(DataType::Float32) },
        "date" => dated(DataType::Date32),
        "datetime" => dated(types::TIMESTAMP),
        "timestamp" => dated(types::instant()),
        "time" => Column { exact: None, ..plain(types::TIME) },
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
            Column { sortable: length <= MAX_SORTED_BYTES, ..plain(DataType::Binary) }
        }
        "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring"
        | "multipolygon" | "geometrycollection" | "geomcollection" => {
            Column { read: format!("ST_AsText({COLUMN})"), exact: None, ..plain(DataType::Utf8) }
        }
        _ => {
            let converted = format!("CONVERT({COLUMN} USING utf8mb4)");
            let ordinary = type_name.ends_with("char") || type_name.ends_with("text");
            Column {
                read: if collation.is_empty() { converted.clone() } else { COLUMN.into() },
                // Every collation pads or folds something. Bytes don't.
                exact: Some(format!("CAST({converted} AS BINARY)")),
                lookup: if ordinary { Lookup::Collation(collation.into()) } else { Lookup::None },
                sortable: type_name != "json" && length * 4 <= MAX_SORTED_BYTES,
                json: type_name == "json",
                ..plain(DataType::Utf8)
            }
        }
    };
    Ok(Column { nullable: text(row, 9)? != "NO" || column.lookup == Lookup::Superset, ..column })
}
