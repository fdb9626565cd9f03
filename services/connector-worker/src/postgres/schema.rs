//! Reads Postgres's catalog and maps its types.

use arrow::datatypes::{DataType, IntervalUnit};
use sqlx::postgres::{PgConnection, PgRow};
use sqlx::{Column as _, Executor, Row, Statement};
use weir_core::connectors::{COLUMN, Column, Dialect, Lookup, Table};
use weir_core::names::TableName;
use weir_core::types;

use super::Postgres;
use crate::connector::Listed;
use crate::sqlx_errors::uncached;
use crate::statistics::{ColumnStatistics, Statistics};

const TABLES: &str = r"
    SELECT n.nspname::text, c.relname::text, c.relkind IN ('v', 'm'), n.nspname IS NOT DISTINCT FROM current_schema()
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^(pg_|information_schema$)'
        AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
    ORDER BY 1, 2";

/// A domain is read as its base type. `type` is a built-in type's name, or that of an array's items.
const COLUMNS: &str = r"
    SELECT n.nspname::text AS schema, a.attname::text AS name,
        CASE WHEN item.typnamespace = 'pg_catalog'::regnamespace THEN item.typname::text ELSE '' END AS type,
        item.oid <> base.oid AS array,
        CASE WHEN t.typtype = 'd' THEN t.typtypmod ELSE a.atttypmod END AS modifier,
        co.collname IS NOT DISTINCT FROM 'default' AS default_collation,
        coalesce(co.collisdeterministic, true) AS deterministic,
        getdatabaseencoding() IN ('UTF8', 'SQL_ASCII') AS utf8,
        NOT (a.attnotnull AND c.relkind IN ('r', 'p') AND NOT EXISTS
            (SELECT FROM pg_constraint k WHERE k.conrelid = c.oid AND k.contype = 'n' AND NOT k.convalidated)) AS nullable
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    JOIN pg_type t ON t.oid = a.atttypid
    JOIN pg_type base ON base.oid = CASE WHEN t.typtype = 'd' THEN t.typbasetype ELSE t.oid END
    JOIN pg_type item ON item.oid = CASE WHEN base.typcategory = 'A' AND base.typname LIKE '\_%'
        THEN base.typelem ELSE base.oid END
    LEFT JOIN pg_collation co ON co.oid = a.attcollation
    WHERE c.relname = $2::name AND n.nspname = coalesce($1::name, current_schema())
        AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^(pg_|information_schema$)'
    ORDER BY a.attnum";

const STATISTICS: &str = r"
    SELECT c.reltuples::float8, a.attname::text, s.n_distinct::float8, s.bounds[1], s.bounds[cardinality(s.bounds)],
        EXISTS (SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indkey[0] = a.attnum)
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    JOIN pg_type t ON t.oid = a.atttypid
    LEFT JOIN LATERAL (
        SELECT n_distinct, CASE WHEN t.typcategory IN ('N', 'D') THEN histogram_bounds::text::text[] END AS bounds
        FROM pg_stats WHERE schemaname = n.nspname AND tablename = c.relname AND attname = a.attname
        ORDER BY inherited DESC LIMIT 1) s ON true
    WHERE c.relname = $2::name AND n.nspname = $1::name";

/// The columns of a query's result, given each column's name and type, and the table and column that it comes from.
const RESULT_COLUMNS: &str = r"
    SELECT r.name, CASE WHEN item.typnamespace = 'pg_catalog'::regnamespace THEN item.typname::text ELSE '' END AS type,
        item.oid <> base.oid AS array, coalesce(a.atttypmod, -1) AS modifier, true AS default_collation,
        true AS deterministic, true AS utf8, true AS nullable
    FROM unnest($1::text[], $2::int8[], $3::int8[], $4::int2[]) WITH ORDINALITY r (name, type, relation, number, position)
    JOIN pg_type base ON base.oid = r.type::oid
    JOIN pg_type item ON item.oid = CASE WHEN base.typcategory = 'A' AND base.typname LIKE '\_%'
        THEN base.typelem ELSE base.oid END
    LEFT JOIN pg_attribute a ON a.attrelid = r.relation::oid AND a.attnum = r.number AND a.atttypid = base.oid
    ORDER BY r.position";

pub(super) async fn tables(connection: &mut PgConnection) -> sqlx::Result<Vec<Listed>> {
    let rows: Vec<(String, String, bool, bool)> = sqlx::query_as(TABLES).fetch_all(connection).await?;
    Ok(rows.into_iter().map(Listed::from).collect())
}

pub(super) async fn statistics(connection: &mut PgConnection, table: &TableName) -> sqlx::Result<Statistics> {
    type Found = (f64, String, Option<f64>, Option<String>, Option<String>, bool);
    let found: Vec<Found> =
        sqlx::query_as(STATISTICS).bind(&table.schema).bind(&table.name).fetch_all(connection).await?;
    let whole = |count: f64| (count >= 1.0).then_some(count as u64);
    let rows = found.first().and_then(|(rows, ..)| whole(*rows));
    let column = |(rows, name, distinct, least, most, indexed): Found| ColumnStatistics {
        name,
        indexed,
        // A negative count is a share of the rows.
        distinct: distinct.and_then(|count| whole(if count < 0.0 { -count * rows } else { count })),
        range: least.zip(most),
    };
    Ok(Statistics { rows, columns: found.into_iter().map(column).collect() })
}

impl Postgres {
    pub(super) async fn read_table(
        &self,
        connection: &mut PgConnection,
        schema: Option<&str>,
        name: &str,
    ) -> sqlx::Result<Option<Table>> {
        let rows = sqlx::query(COLUMNS).bind(schema).bind(name).fetch_all(connection).await?;
        let Some(first) = rows.first() else { return Ok(None) };
        let name = TableName::new(&self.name, first.try_get::<String, _>("schema")?, name);
        let columns = rows.iter().map(|row| self.column(row)).collect::<sqlx::Result<_>>()?;
        Ok(Some(Table::new(name, Dialect::Postgres, columns)))
    }

    pub(super) async fn result_columns(
        &self,
        connection: &mut PgConnection,
        sql: &str,
    ) -> sqlx::Result<Vec<Column>> {
        let statement = connection.prepare(uncached(sql)).await?;
        let columns = statement.columns().iter();
        let id = |oid: Option<sqlx::postgres::types::Oid>| oid.map_or(0, |oid| i64::from(oid.0));
        let query = sqlx::query(RESULT_COLUMNS)
            .bind(columns.clone().map(|column| column.name().to_owned()).collect::<Vec<_>>())
            .bind(columns.clone().map(|column| id(column.type_info().oid())).collect::<Vec<_>>())
            .bind(columns.clone().map(|column| id(column.relation_id())).collect::<Vec<_>>())
            .bind(columns.map(|column| column.relation_attribute_no().unwrap_or(0)).collect::<Vec<_>>());
        query.fetch_all(connection).await?.iter().map(|row| self.column(row)).collect()
    }

    fn column(&self, row: &PgRow) -> sqlx::Result<Column> {
        let (name, type_name): (String, &str) = (row.try_get("name")?, row.try_get("type")?);
        let native = self.native_type(type_name, row.try_get("modifier")?);
        let column = match native {
            _ if row.try_get("array")? => {
                let read = if native.is_some() { COLUMN.into() } else { format!("{COLUMN}::text[]") };
                let list = DataType::new_list(native.unwrap_or(DataType::Utf8), true);
                Column { read, exact: None, ..Column::plain(name, list) }
            }
            // Postgres holds a month and 30 days equal.
            Some(interval @ DataType::Interval(_)) => Column { exact: None, ..Column::plain(name, interval) },
            Some(data_type) => Column::plain(name, data_type),
            None => text_column(name, type_name, row)?,
        };
        let json = column.data_type.is_string() && matches!(type_name, "json" | "jsonb");
        Ok(Column { nullable: row.try_get("nullable")?, json, ..column })
    }

    /// `None` for the types that are read as their text.
    fn native_type(&self, name: &str, modifier: i32) -> Option<DataType> {
        Some(match name {
            "bool" => DataType::Boolean,
            "int2" => DataType::Int16,
            "int4" => DataType::Int32,
            "int8" => DataType::Int64,
            "float4" => DataType::Float32,
            "float8" => DataType::Float64,
            "bytea" => DataType::Binary,
            "date" => DataType::Date32,
            "time" => types::TIME,
            "timestamp" => types::TIMESTAMP,
            "timestamptz" => types::instant(),
            "interval" => DataType::Interval(IntervalUnit::MonthDayNano),
            "numeric" if modifier < 0 => types::decimal(76, self.numeric_scale),
            "numeric" => {
                // The scale is an 11-bit signed number, and may be negative or above the precision.
                let (precision, scale) = ((modifier - 4) >> 16, (((modifier - 4) & 0x7ff) ^ 0x400) - 0x400);
                let (whole, places) = ((precision - scale).max(0), scale.max(0));
                match (whole + places, places) {
                    (digits @ ..=76, _) => types::decimal(digits as u8, places as i8),
                    (_, ..=38) => types::decimal(76, places as i8),
                    _ => types::decimal(76, 38),
                }
            }
            _ => return None,
        })
    }
}

fn text_column(name: String, type_name: &str, row: &PgRow) -> sqlx::Result<Column> {
    let stored_as_text = matches!(type_name, "text" | "varchar");
    // The cast also trims a CHAR(n).
    let read = if stored_as_text { COLUMN.into() } else { format!("{COLUMN}::text") };
    let (exact, lookup) = match type_name {
        // "C" orders by the bytes of the database's encoding.
        _ if !row.try_get("utf8")? => (None, Lookup::None),
        _ if stored_as_text && row.try_get("default_collation")? => (Some(read.clone()), Lookup::None),
        other => {
            let lookup = match other {
                "uuid" => Lookup::Uuid,
                "text" | "varchar" | "bpchar" if row.try_get("deterministic")? => Lookup::Text,
                _ => Lookup::None,
            };
            (Some(format!("({read} COLLATE \"C\")")), lookup)
        }
    };
    Ok(Column { read, exact, lookup, ..Column::plain(name, DataType::Utf8) })
}
