//! The statements that write rows to a database's table, around the bulk load that each database does in its own way.

use arrow::datatypes::{DataType, Field, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use weir_core::connectors::Dialect::{self, MySql, Postgres, Sqlite};
use weir_core::connectors::{COLUMN, Output, Table};
use weir_core::names::Name;
use weir_core::{Code, Error, Result, Rows, types};

pub(crate) struct Plan {
    pub(crate) dialect: Dialect,
    /// The table's quoted name.
    pub(crate) table: String,
    /// The table that the rows are loaded into: itself, one that will take its place, or a temporary one.
    pub(crate) loaded: String,
    pub(crate) before: Vec<String>,
    /// The quoted columns of the rows, with commas.
    pub(crate) columns: String,
    /// A query that has a row if a key repeats.
    pub(crate) repeats: Option<String>,
    step: Step,
    names: Vec<String>,
    keys: Vec<String>,
}

enum Step {
    Done,
    /// Gives the loaded table this name, dropping the one that has it.
    Swap {
        name: String,
        old: Option<String>,
    },
    Merge,
}

pub(crate) fn repeated_key() -> Error {
    Code::DuplicateKey.error("duplicate key: a key is in the rows more than once")
}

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

impl Plan {
    /// `existing` is the table of that name, if there is one. Also returns the rows, in the types that are loaded.
    pub(crate) fn new(
        dialect: Dialect,
        output: &Output,
        existing: Option<&Table>,
        rows: Rows,
    ) -> Result<(Self, Rows)> {
        let quote = |name: &str| dialect.quote_name(name);
        let (schema, name) = existing
            .map_or((output.schema.as_ref().map(|schema| &schema.text), &output.name.text), |table| {
                (Some(&table.name.schema), &table.name.name)
            });
        let qualified = |name: &str| {
            schema.map_or_else(|| quote(name), |schema| format!("{}.{}", quote(schema), quote(name)))
        };
        let kept = existing.filter(|_| !output.replace);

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
            let (sql, data_type) = storage_type(dialect, field.data_type(), keys.contains(field.name()))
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
        // COPY needs the very type of each column, which text is not for an enum, a UUID or JSON.
        let needs_casts =
            |table: &Table| dialect == Postgres && table.columns.iter().any(|column| column.read != COLUMN);
        let (table, unique) = (qualified(name), format!("{:x}", uuid::Uuid::new_v4().as_fields().0));
        let (loaded, create, step) = match kept {
            Some(table) if keys.is_empty() && !needs_casts(table) => (qualified(name), None, Step::Done),
            Some(_) => (format!("weir_rows_{unique}"), Some("CREATE TEMPORARY TABLE"), Step::Merge),
            None => {
                definitions.extend((!keys.is_empty()).then(|| format!("PRIMARY KEY ({})", keys.join(", "))));
                let old = existing.map(|_| qualified(&format!("weir_old_{unique}")));
                (
                    qualified(&format!("weir_new_{unique}")),
                    Some("CREATE TABLE"),
                    Step::Swap { name: quote(name), old },
                )
            }
        };
        let (columns, key_list) = (names.join(", "), keys.join(", "));
        let before = match (create, &step, dialect) {
            // With the table's own types, so that keys compare by its collation.
            (Some(create), Step::Merge, MySql) => {
                vec![format!("{create} {loaded} AS SELECT {columns} FROM {table} LIMIT 0")]
            }
            (create, ..) => create
                .map(|create| format!("{create} {loaded} ({})", definitions.join(", ")))
                .into_iter()
                .collect(),
        };
        let repeats = (matches!(step, Step::Merge) && !keys.is_empty())
            .then(|| format!("SELECT 1 FROM {loaded} GROUP BY {key_list} HAVING count(*) > 1 LIMIT 1"));
        Ok((Self { dialect, table, loaded, before, columns, repeats, step, names, keys }, rows))
    }

    /// Whether the loaded table is a lasting one that is not yet in its place.
    pub(crate) fn builds_aside(&self) -> bool {
        matches!(self.step, Step::Swap { .. })
    }

    /// `cast` is given a column's quoted name, and returns what must follow its value to have the table's type.
    pub(crate) fn after(&self, cast: impl Fn(&str) -> String) -> Vec<String> {
        let Self { dialect, table, loaded, columns, keys, .. } = self;
        let value = |name: &String| format!("s.{name}{}", cast(name));
        match &self.step {
            Step::Done => Vec::new(),
            Step::Swap { old: Some(old), .. } if *dialect == MySql => vec![
                format!("RENAME TABLE {table} TO {old}, {loaded} TO {table}"),
                format!("DROP TABLE {old}"),
            ],
            Step::Swap { .. } if *dialect == MySql => vec![format!("RENAME TABLE {loaded} TO {table}")],
            Step::Swap { name, .. } => vec![
                format!("DROP TABLE IF EXISTS {table}"),
                format!("ALTER TABLE {loaded} RENAME TO {name}"),
            ],
            Step::Merge => {
                let insert = format!(
                    "INSERT INTO {table} ({columns}) SELECT {} FROM {loaded} AS s",
                    self.names.iter().map(value).collect::<Vec<_>>().join(", ")
                );
                if keys.is_empty() {
                    return vec![insert];
                }
                let same = keys
                    .iter()
                    .map(|key| format!("t.{key} = {}", value(key)))
                    .collect::<Vec<_>>()
                    .join(" AND ");
                let prefix = if *dialect == MySql { "t." } else { "" };
                let changes: Vec<_> = self
                    .names
                    .iter()
                    .filter(|name| !keys.contains(name))
                    .map(|name| format!("{prefix}{name} = {}", value(name)))
                    .collect();
                let update = match dialect {
                    MySql => {
                        format!("UPDATE {table} AS t JOIN {loaded} AS s ON {same} SET {}", changes.join(", "))
                    }
                    _ => format!(
                        "UPDATE {table} AS t SET {} FROM {loaded} AS s WHERE {same}",
                        changes.join(", ")
                    ),
                };
                let insert = format!("{insert} LEFT JOIN {table} AS t ON {same} WHERE t.{} IS NULL", keys[0]);
                (!changes.is_empty()).then_some(update).into_iter().chain([insert]).collect()
            }
        }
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
