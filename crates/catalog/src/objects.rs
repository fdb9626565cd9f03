//! Tables, views and schemas. Every change to them is one [`Commit`].

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row};
use weir_core::connectors::{FileTable, TableKind};
use weir_core::names::{HOME_CONNECTION, HOME_SCHEMA, TableName};
use weir_core::storage::{Definition, SnapshotId};
use weir_core::{Code, Result};

use crate::{Catalog, FileEntry, failed, files, new_id, now};

/// Starts the name of a schema that holds one caller's temporary tables. No schema of a user's has a colon.
pub const TEMPORARY: &str = "temp:";

#[derive(Debug, Clone)]
pub struct Object {
    pub name: TableName,
    pub id: String,
    /// From one counter for the whole catalog, so it also rises when a table is dropped and made again.
    pub version: i64,
    /// Random, because a restored backup repeats versions.
    pub commit: String,
    pub content: Content,
    /// In seconds since 1970.
    pub expires: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    /// The statement that made it.
    View(String),
    Table(Definition),
    Files(FileTable),
}

impl Object {
    /// One that is not committed yet.
    pub fn new(name: TableName, content: Content, expires: Option<i64>) -> Self {
        Self { name, id: new_id(), version: 0, commit: String::new(), content, expires }
    }

    pub fn kind(&self) -> TableKind {
        if matches!(self.content, Content::View(_)) { TableKind::View } else { TableKind::Table }
    }

    pub fn definition(&self) -> Result<&Definition> {
        match &self.content {
            Content::Table(definition) => Ok(definition),
            Content::Files(_) => Err(Code::ReadOnly
                .error(format!("{} reads files where they are, and is not a stored table", self.name.name))
                .with_hint("copy it with CREATE TABLE ... AS")),
            Content::View(_) => {
                Err(Code::InvalidQuery.error(format!("{} is a view, not a table", self.name.name)))
            }
        }
    }

    pub fn snapshot(&self, with_row_ids: bool) -> SnapshotId {
        SnapshotId {
            name: self.name.name.clone(),
            table_id: self.id.clone(),
            version: self.version,
            with_row_ids,
        }
    }

    /// The name that a user would type.
    pub fn short_name(&self) -> String {
        let TableName { schema, name, .. } = &self.name;
        if schema == HOME_SCHEMA || schema.starts_with(TEMPORARY) {
            name.clone()
        } else {
            format!("{schema}.{name}")
        }
    }
}

/// Replaces `old` by `new`, if `old` is still current. Without `old` it creates, and without `new` it drops.
#[derive(Default)]
pub struct Commit {
    pub old: Option<Object>,
    pub new: Option<Object>,
    pub added: Vec<FileEntry>,
    pub removed: Vec<String>,
    pub note: Option<(String, String)>,
}

pub(crate) fn folded(name: &str) -> String {
    name.to_lowercase().replace('\0', "/")
}

fn object(row: &AnyRow) -> Result<Object> {
    let text = |index| row.try_get::<String, _>(index).map_err(failed);
    Ok(Object {
        name: TableName::new(HOME_CONNECTION, text(0)?, text(1)?),
        id: text(2)?,
        version: row.try_get(3).map_err(failed)?,
        commit: text(4)?,
        content: serde_json::from_str(&text(5)?).map_err(failed)?,
        expires: Some(row.try_get(6).map_err(failed)?).filter(|expires| *expires > 0),
    })
}

pub(crate) type Named = weir_core::look::Look<Result<Vec<Object>>>;

impl Catalog {
    async fn select(&self, condition: &str, value: String) -> Result<Vec<Object>> {
        let Some(pool) = self.reader().await? else { return Ok(Vec::new()) };
        let sql = format!(
            "SELECT schema_name, name, id, version, commit_id, content, expires FROM weir_objects WHERE {condition} ORDER BY 1, 2"
        );
        sqlx::query(AssertSqlSafe(sql))
            .bind(value)
            .fetch_all(pool)
            .await
            .map_err(failed)?
            .iter()
            .map(object)
            .collect()
    }

    pub async fn objects(&self) -> Result<Vec<Object>> {
        self.select("name <> $1", String::new()).await
    }

    /// Those of any schema whose name is `name`, in any letter case.
    pub async fn objects_named(&self, name: &str) -> Result<Vec<Object>> {
        let (arrived, name) = (std::time::Instant::now(), folded(name));
        let look = {
            let mut looks = self.looks.lock();
            looks.get(&name).and_then(std::sync::Weak::upgrade).unwrap_or_else(|| {
                let look = std::sync::Arc::default();
                looks.retain(|_, look| look.strong_count() > 0);
                looks.insert(name.clone(), std::sync::Arc::downgrade(&look));
                look
            })
        };
        look.since(arrived, || self.select("folded_name = $1", name)).await
    }

    /// Of the same objects, only the schema and the commit.
    pub async fn commits_named(&self, name: &str) -> Result<Vec<(String, String)>> {
        let Some(pool) = self.reader().await? else { return Ok(Vec::new()) };
        let select = sqlx::query_as(
            "SELECT schema_name, commit_id FROM weir_objects WHERE folded_name = $1 ORDER BY 1",
        );
        select.bind(folded(name)).fetch_all(pool).await.map_err(failed)
    }

    pub async fn object(&self, name: &TableName) -> Result<Option<Object>> {
        Ok(self.objects_named(&name.name).await?.into_iter().find(|object| object.name == *name))
    }

    /// Returns the new object, with its version.
    pub async fn commit(&self, commit: Commit) -> Result<Option<Object>> {
        let (mut transaction, version) = self.begin().await?;
        if let Some(old) = &commit.old {
            let delete = sqlx::query("DELETE FROM weir_objects WHERE id = $1 AND version = $2")
                .bind(&old.id)
                .bind(old.version);
            if delete.execute(&mut *transaction).await.map_err(failed)?.rows_affected() == 0 {
                let error =
                    Code::Conflict.error(format!("another write changed {} in the meantime", old.name.name));
                return Err(error.with_hint("nothing was written; try again"));
            }
        }
        let new = commit.new.clone().map(|new| Object { version, commit: new_id(), ..new });
        if let Some(new) = &new {
            insert(&mut transaction, new).await?;
        }
        if let Some(note) = &commit.note {
            crate::scripts::put_note(&mut transaction, note).await?;
        }
        files::record(&mut transaction, &commit, version, now()).await.map_err(failed)?;
        transaction.commit().await.map_err(failed)?;
        Ok(new)
    }

    /// Moving the clock first makes the commits of all processes take turns.
    pub(crate) async fn begin(&self) -> Result<(sqlx::Transaction<'static, sqlx::Any>, i64)> {
        let mut transaction = self.writer().await?.begin().await.map_err(failed)?;
        let tick = sqlx::query_scalar("UPDATE weir_catalog SET clock = clock + 1 RETURNING clock");
        let version = tick.fetch_all(&mut *transaction).await.map_err(failed)?.pop();
        Ok((transaction, version.ok_or_else(|| failed("it has no clock"))?))
    }

    pub async fn schemas(&self) -> Result<Vec<String>> {
        let Some(pool) = self.reader().await? else { return Ok(vec![HOME_SCHEMA.into()]) };
        sqlx::query_scalar("SELECT name FROM weir_schemas ORDER BY name")
            .fetch_all(pool)
            .await
            .map_err(failed)
    }

    /// Creates a schema, drops an empty one, or renames one with all that it holds.
    pub async fn change_schema(&self, old: Option<&str>, new: Option<&str>) -> Result<()> {
        let (mut transaction, _) = self.begin().await?;
        if let Some(new) = new {
            let insert = sqlx::query("INSERT INTO weir_schemas VALUES ($1) ON CONFLICT DO NOTHING").bind(new);
            if insert.execute(&mut *transaction).await.map_err(failed)?.rows_affected() == 0 {
                return Err(Code::AlreadyExists.error(format!("the schema {new} already exists")));
            }
        }
        if let Some(old) = old {
            // A write that began under the old name must not bring it back.
            let rename = sqlx::query(
                "UPDATE weir_objects SET schema_name = $1, version = (SELECT clock FROM weir_catalog) WHERE schema_name = $2",
            );
            let moved =
                rename.bind(new.unwrap_or(old)).bind(old).execute(&mut *transaction).await.map_err(failed)?;
            if new.is_none() && moved.rows_affected() > 0 {
                return Err(Code::Conflict
                    .error(format!("the schema {old} is not empty"))
                    .with_hint("add CASCADE"));
            }
            sqlx::query("DELETE FROM weir_schemas WHERE name = $1")
                .bind(old)
                .execute(&mut *transaction)
                .await
                .map_err(failed)?;
        }
        transaction.commit().await.map_err(failed)
    }
}

async fn insert(connection: &mut AnyConnection, new: &Object) -> Result<()> {
    let TableName { schema, name, .. } = &new.name;
    let find_schema = sqlx::query("SELECT 1 FROM weir_schemas WHERE name = $1").bind(schema);
    if !schema.starts_with(TEMPORARY)
        && find_schema.fetch_all(&mut *connection).await.map_err(failed)?.is_empty()
    {
        return Err(Code::UnknownSchema.error(format!("unknown schema {schema}")));
    }
    let insert = sqlx::query(
        "INSERT INTO weir_objects VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING",
    )
    .bind(schema)
    .bind(name)
    .bind(name.to_lowercase())
    .bind(&new.id)
    .bind(new.version)
    .bind(&new.commit)
    .bind(serde_json::to_string(&new.content).map_err(failed)?)
    .bind(new.expires.unwrap_or(0));
    match insert.execute(connection).await.map_err(failed)?.rows_affected() {
        0 => Err(Code::AlreadyExists.error(format!("{name} already exists"))),
        _ => Ok(()),
    }
}
