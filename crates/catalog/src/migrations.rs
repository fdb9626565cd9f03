//! The catalog's format. Its version is the number of steps applied; a released step never changes.

use sqlx::{AnyConnection, AnyPool};
use weir_core::{Code, Result};

use crate::failed;

const STEPS: &[&str] =
    &[include_str!("migrations/1.sql"), include_str!("migrations/2.sql"), include_str!("migrations/3.sql")];

/// Each starts a transaction that only one process can be in.
pub(crate) const SQLITE_LOCK: &str = "BEGIN IMMEDIATE";
pub(crate) const POSTGRES_LOCK: &str = "BEGIN; SELECT pg_advisory_xact_lock(2003134834)::text";

pub(crate) async fn apply(pool: &AnyPool, lock: &'static str) -> Result<()> {
    if version(&mut *pool.acquire().await.map_err(failed)?).await.ok() == Some(STEPS.len()) {
        return Ok(());
    }
    let mut transaction = pool.begin_with(lock).await.map_err(failed)?;
    let create = "CREATE TABLE IF NOT EXISTS weir_format (version BIGINT NOT NULL)";
    sqlx::raw_sql(create).execute(&mut *transaction).await.map_err(failed)?;
    let applied = version(&mut transaction).await.map_err(failed)?;
    if applied > STEPS.len() {
        let detail = format!("the catalog has format {applied}, and this Weir reads up to {}", STEPS.len());
        return Err(Code::InvalidSettings.error(detail).with_hint("upgrade Weir"));
    }
    for (step, version) in STEPS.iter().zip(1i64..).skip(applied) {
        sqlx::raw_sql(*step).execute(&mut *transaction).await.map_err(failed)?;
        let stamp = sqlx::query("INSERT INTO weir_format VALUES ($1)").bind(version);
        stamp.execute(&mut *transaction).await.map_err(failed)?;
    }
    let name = sqlx::query("UPDATE weir_catalog SET id = $1 WHERE id = ''").bind(crate::new_id());
    name.execute(&mut *transaction).await.map_err(failed)?;
    transaction.commit().await.map_err(failed)
}

async fn version(connection: &mut AnyConnection) -> sqlx::Result<usize> {
    let newest = sqlx::query_scalar::<_, i64>("SELECT coalesce(max(version), 0) FROM weir_format");
    Ok(newest.fetch_one(connection).await? as usize)
}
