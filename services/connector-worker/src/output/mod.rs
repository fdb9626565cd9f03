//! The statements that write rows to a database's table, around the bulk load that each database does in its own way.

mod columns;

use weir_core::connectors::Dialect::{self, MySql, Postgres};
use weir_core::connectors::{COLUMN, Output, Table};
use weir_core::{Code, Error, Result, Rows};

pub(crate) use self::columns::Prepared;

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
        let (Prepared { mut definitions, names, keys }, rows) = Prepared::new(dialect, output, kept, rows)?;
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
