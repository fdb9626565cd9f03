//! Functions and models. Each version of one is a row, whose details are the planner's to read.

use weir_core::{Code, Result};

use crate::objects::folded;
use crate::{Catalog, failed};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RoutineKind {
    Function,
    Model,
}

impl RoutineKind {
    pub fn name(self) -> &'static str {
        if self == Self::Model { "model" } else { "function" }
    }
}

/// Its version, and its details.
pub type Routine = (i64, String);

impl Catalog {
    /// Without a `version`, the newest.
    pub async fn routine(
        &self,
        kind: RoutineKind,
        name: &str,
        version: Option<i64>,
    ) -> Result<Option<Routine>> {
        let Some(pool) = self.reader().await? else { return Ok(None) };
        let sql = "SELECT version, details FROM weir_routines WHERE kind = $1 AND name = $2 AND version <= $3 ORDER BY version DESC LIMIT 1";
        let select =
            sqlx::query_as(sql).bind(kind.name()).bind(folded(name)).bind(version.unwrap_or(i64::MAX));
        Ok(select
            .fetch_all(pool)
            .await
            .map_err(failed)?
            .pop()
            .filter(|(found, _)| version.is_none_or(|version| version == *found)))
    }

    /// The newest version of each.
    pub async fn routines(&self, kind: RoutineKind) -> Result<Vec<Routine>> {
        let Some(pool) = self.reader().await? else { return Ok(Vec::new()) };
        let sql = "SELECT version, details FROM weir_routines r WHERE kind = $1
            AND version = (SELECT max(version) FROM weir_routines WHERE kind = $1 AND name = r.name) ORDER BY name";
        sqlx::query_as(sql).bind(kind.name()).fetch_all(pool).await.map_err(failed)
    }

    /// Returns its version.
    pub async fn add_routine(
        &self,
        kind: RoutineKind,
        name: &str,
        details: &str,
        may_exist: bool,
    ) -> Result<i64> {
        let (mut transaction, _) = self.begin().await?;
        let sql = "INSERT INTO weir_routines SELECT $1, $2, coalesce(max(version), 0) + 1, $3 FROM weir_routines WHERE kind = $1 AND name = $2 RETURNING version";
        let insert = sqlx::query_scalar(sql).bind(kind.name()).bind(folded(name)).bind(details);
        let version = insert.fetch_all(&mut *transaction).await.map_err(failed)?.pop().unwrap_or(1);
        if version > 1 && !may_exist {
            return Err(Code::AlreadyExists.error(format!("the {} {name} already exists", kind.name())));
        }
        transaction.commit().await.map(|()| version).map_err(failed)
    }

    /// Returns all of its versions.
    pub async fn drop_routine(&self, kind: RoutineKind, name: &str) -> Result<Vec<Routine>> {
        let Some(pool) = self.reader().await? else { return Ok(Vec::new()) };
        let delete = sqlx::query_as(
            "DELETE FROM weir_routines WHERE kind = $1 AND name = $2 RETURNING version, details",
        );
        delete.bind(kind.name()).bind(folded(name)).fetch_all(pool).await.map_err(failed)
    }
}
