//! Reads SQLite's catalog and maps its declared types.

use arrow::datatypes::DataType;
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Result};
use weir_core::connectors::{COLUMN, Column, Dialect, Lookup, Table};
use weir_core::names::TableName;
use weir_core::types;

use super::values;
use crate::connector::{Listed, ONLY_SCHEMA};

const TABLES: &str = r"
    SELECT name, type = 'view' FROM sqlite_master
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name";

const COLUMNS: &str = "
    SELECT c.name, upper(c.type), c.pk = 1 OR EXISTS (
        SELECT 1 FROM pragma_index_list(?1) i, pragma_index_info(i.name) k WHERE k.seqno = 0 AND k.name = c.name)
    FROM pragma_table_xinfo(?1) c WHERE c.hidden <> 1 ORDER BY c.cid";

pub(super) fn tables(connection: &Connection) -> Result<Vec<Listed>> {
    let listed = |row: &rusqlite::Row| Ok(Listed::from((ONLY_SCHEMA.into(), row.get(0)?, row.get(1)?, true)));
    connection.prepare(TABLES)?.query_map([], listed)?.collect()
}

pub(super) fn table(connection: &Connection, name: TableName) -> Result<Option<Table>> {
    let find = "SELECT type = 'view' FROM sqlite_master WHERE type IN ('table', 'view') AND name = ?";
    let Some(view) = connection.query_row(find, [&name.name], |row| row.get::<_, bool>(0)).optional()? else {
        return Ok(None);
    };
    let quoted = Dialect::Sqlite.quote_name(&name.name);
    let utf8 = connection.query_row("PRAGMA encoding", [], |row| row.get::<_, String>(0))? == "UTF-8";
    let column = |row: &rusqlite::Row| {
        let (column, declared): (String, String) = (row.get(0)?, row.get(1)?);
        let data_type = match declared_type(&declared) {
            Some(data_type) => data_type,
            None => sampled_types(
                &mut connection
                    .prepare(&format!("SELECT {} FROM {quoted}", Dialect::Sqlite.quote_name(&column)))?,
            )?
            .remove(0),
        };
        let mut column = describe(&name, column, &declared, data_type);
        // Text sorts by the bytes of the file's encoding.
        column.sortable = utf8;
        column.exact.take_if(|_| !utf8 && column.data_type.is_string());
        Ok(Column { indexed: row.get(2)?, json: declared == "JSON", ..column })
    };
    let columns = connection.prepare(COLUMNS)?.query_map([&name.name], column)?.collect::<Result<_>>()?;
    // The span of the row ids takes two seeks, where a count takes a scan.
    let span =
        format!("SELECT (SELECT max(_rowid_) FROM {quoted}) - (SELECT min(_rowid_) FROM {quoted}) + 1");
    let rows = if view { None } else { connection.query_row(&span, [], |row| row.get::<_, i64>(0)).ok() };
    let estimated_rows = rows.map(|rows| rows.clamp(0, 1_000_000_000) as u64);
    Ok(Some(Table { estimated_rows, ..Table::new(name, Dialect::Sqlite, columns) }))
}

fn has_text_affinity(declared: &str) -> bool {
    !declared.contains("INT") && ["CHAR", "CLOB", "TEXT"].iter().any(|part| declared.contains(part))
}

/// SQLite's own rules of affinity, and the usual names for what it has no type for.
fn declared_type(declared: &str) -> Option<DataType> {
    let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
    let digits = || {
        let inner = declared.split_once('(')?.1.strip_suffix(')')?;
        let (precision, scale) = inner.split_once(',').unwrap_or((inner, "0"));
        let (precision, scale): (u8, u8) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
        ((1..=38).contains(&precision) && scale <= precision)
            .then_some(types::decimal(precision, scale as i8))
    };
    Some(match declared {
        "" | "ANY" | "NUM" => return None,
        _ if has(&["INTERVAL", "POINT"]) && !has(&["FLOAT"]) || has_text_affinity(declared) => DataType::Utf8,
        _ if has(&["REAL", "FLOA", "DOUB"]) => DataType::Float64,
        _ if has(&["INT", "SERIAL"]) => DataType::Int64,
        _ if has(&["BLOB", "BINARY", "BYTEA"]) => DataType::Binary,
        _ if has(&["BOOL"]) => DataType::Boolean,
        _ if has(&["TIMESTAMPTZ", "WITH TIME ZONE"]) => types::instant(),
        _ if has(&["TIMESTAMP", "DATETIME"]) => types::TIMESTAMP,
        "DATE" => DataType::Date32,
        _ if has(&["DEC", "NUM", "MONEY"]) => digits().unwrap_or(DataType::Float64),
        _ => DataType::Utf8,
    })
}

/// For columns without a type, such as expressions, from the first rows. A later value that doesn't fit is an error.
fn sampled_types(statement: &mut rusqlite::Statement) -> Result<Vec<DataType>> {
    const SAMPLE_ROWS: usize = 1000;
    let mut types = vec![DataType::Null; statement.column_count()];
    let mut rows = statement.raw_query();
    for _ in 0..SAMPLE_ROWS {
        let Some(row) = rows.next()? else { break };
        for (index, so_far) in types.iter_mut().enumerate() {
            *so_far = match (row.get_ref(index)?.data_type(), &*so_far) {
                (Type::Null, _) => continue,
                (Type::Integer, DataType::Null | DataType::Int64) => DataType::Int64,
                (Type::Integer | Type::Real, DataType::Null | DataType::Int64 | DataType::Float64) => {
                    DataType::Float64
                }
                (Type::Blob, DataType::Null | DataType::Binary) => DataType::Binary,
                _ => DataType::Utf8,
            };
        }
    }
    Ok(types.into_iter().map(|found| if found.is_null() { DataType::Utf8 } else { found }).collect())
}

/// No columns for a statement that would write.
pub(super) fn result_columns(connection: &Connection, sql: &str) -> Result<Vec<Column>> {
    let mut statement = connection.prepare(sql)?;
    let declared = |column: rusqlite::Column| {
        (column.name().to_owned(), declared_type(&column.decl_type().unwrap_or_default().to_uppercase()))
    };
    let columns: Vec<_> = statement.columns().filter(|_| statement.readonly()).map(declared).collect();
    let sampled = if columns.iter().all(|(_, declared)| declared.is_some()) {
        Vec::new()
    } else {
        sampled_types(&mut statement)?
    };
    Ok(columns
        .into_iter()
        .enumerate()
        .map(|(index, (name, declared))| {
            Column::plain(name, declared.unwrap_or_else(|| sampled[index].clone()))
        })
        .collect())
}

/// Any column can hold any value, so SQLite computes with what our own decoding makes of it.
fn describe(table: &TableName, name: String, declared: &str, data_type: DataType) -> Column {
    let place = Dialect::Sqlite.quote_text(&format!("{table}.{name}"));
    let checked = values::function(&data_type).map(|function| format!("{function}({COLUMN}, {place})"));
    let plain = Column::plain(name, data_type.clone());
    match data_type {
        DataType::Utf8 if has_text_affinity(declared) => Column {
            exact: Some(format!("(CAST({COLUMN} AS TEXT) COLLATE BINARY)")),
            lookup: Lookup::Collation("utf8".into()),
            ..plain
        },
        DataType::Utf8 => {
            let text = format!("CAST({COLUMN} AS TEXT)");
            Column { exact: Some(format!("({text} || '' COLLATE BINARY)")), read: text, ..plain }
        }
        DataType::Int64 | DataType::Float64 => Column { exact: checked, lookup: Lookup::Superset, ..plain },
        _ => Column { exact: checked, ..plain },
    }
}
