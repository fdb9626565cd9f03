//! Views, kept as the statement that made them.

use weir_core::Result;

use crate::{Catalog, failed};

pub struct View {
    pub schema: String,
    pub name: String,
    pub definition: String,
}

impl Catalog {
    pub async fn views(&self) -> Result<Vec<View>> {
        let Some(pool) = self.reader().await? else { return Ok(Vec::new()) };
        let rows =
            sqlx::query_as("SELECT schema_name, name, definition FROM weir_views").fetch_all(pool).await;
        Ok(rows
            .map_err(failed)?
            .into_iter()
            .map(|(schema, name, definition)| View { schema, name, definition })
            .collect())
    }

    /// Returns false if the name is taken and `replace` is not set.
    pub async fn put_view(&self, view: &View, replace: bool) -> Result<bool> {
        let sql = if replace {
            "INSERT INTO weir_views VALUES ($1, $2, $3) ON CONFLICT (schema_name, name) DO UPDATE SET definition = $3"
        } else {
            "INSERT INTO weir_views VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
        };
        let insert = sqlx::query(sql).bind(&view.schema).bind(&view.name).bind(&view.definition);
        Ok(insert.execute(self.writer().await?).await.map_err(failed)?.rows_affected() > 0)
    }

    pub async fn drop_view(&self, view: &View) -> Result<()> {
        let delete = sqlx::query("DELETE FROM weir_views WHERE schema_name = $1 AND name = $2");
        delete.bind(&view.schema).bind(&view.name).execute(self.writer().await?).await.map_err(failed)?;
        Ok(())
    }
}
