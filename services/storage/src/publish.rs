//! The folder in which other tools see exactly a table's current rows. On local disk its files are hard links,
//! made after each commit. In S3 they are copies, made on request.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use weir_catalog::{Object, TEMPORARY, new_id};
use weir_core::Result;
use weir_core::names::TableName;

use crate::data_file::{DataFile, Shape};
use crate::encode::encode;
use crate::transaction::write_id;
use crate::warehouse::{Warehouse, below, failed, relative};

/// Holds the commit that the folder shows. Readers skip a name that starts with a dot.
const MARKER: &str = ".weir-commit";
const CONCURRENT_COPIES: usize = 16;

impl Warehouse {
    /// A folder that no other table has, and that holds nothing of the user's.
    pub(crate) async fn free_folder(&self, table: &TableName) -> Result<String> {
        let folder = if table.schema.starts_with(TEMPORARY) {
            format!(".temp/{}", new_id())
        } else {
            format!("{}/{}", table.schema, table.name)
        };
        let objects = self.catalog.objects().await?;
        let taken = objects
            .iter()
            .flat_map(Object::definition)
            .any(|other| other.folder.to_lowercase() == folder.to_lowercase());
        let occupied =
            taken || self.files.objects.list(Some(&self.public_folder(&folder)?)).next().await.is_some();
        Ok(if occupied { format!("{folder}-{:.6}", new_id()) } else { folder })
    }

    pub(crate) async fn is_published(&self, table: &Object) -> Result<bool> {
        let marker = self.read(&below(&self.public_folder(&table.definition()?.folder)?, MARKER)?).await;
        Ok(marker.is_ok_and(|commit| commit == table.commit))
    }

    /// Adds before it removes, so that a reader in between may see a row twice but misses none.
    pub(crate) async fn publish(&self, table: &Object, files: &[Arc<DataFile>]) -> Result<()> {
        let definition = table.definition()?;
        let (folder, data) = (self.public_folder(&definition.folder)?, self.data_folder(&table.id).await?);
        let listing = self.files.list(&folder).await?;
        let present: HashSet<_> = listing.iter().map(|file| relative(&folder, &file.location)).collect();
        let missing = files.iter().filter(|file| !present.contains(file.path.as_str()));
        let copies = missing
            .map(|file| Ok((below(&data, &file.path)?, below(&folder, &file.path)?)))
            .collect::<Result<Vec<_>>>()?;
        let objects = self.files.objects.clone();
        let copy = move |(from, to): (Path, Path)| {
            let objects = objects.clone();
            async move { objects.copy(&from, &to).await.map_err(failed) }
        };
        stream::iter(copies).map(copy).buffer_unordered(CONCURRENT_COPIES).try_collect::<()>().await?;

        let live: HashSet<_> = files.iter().map(|file| file.path.as_str()).collect();
        self.delete(
            own_files(table, &listing).filter(|path| !live.contains(relative(&folder, path))).collect(),
        )
        .await?;
        if files.is_empty() {
            // Other tools take a folder without files for a mistake.
            let shape = Shape::new(weir_core::storage::Definition {
                partition_by: Vec::new(),
                ..definition.clone()
            })?;
            let path = below(&folder, &format!("{}-empty-0.parquet", table.id))?;
            self.files.objects.put(&path, encode(&shape, Vec::new())?.0.into()).await.map_err(failed)?;
        }
        self.files
            .objects
            .put(&below(&folder, MARKER)?, table.commit.clone().into())
            .await
            .map(drop)
            .map_err(failed)
    }

    /// Files that the user put in the folder stay.
    pub(crate) async fn unpublish(&self, table: &Object) -> Result<()> {
        let folder = self.public_folder(&table.definition()?.folder)?;
        let listing = self.files.list(&folder).await?;
        self.delete([below(&folder, MARKER)?].into_iter().chain(own_files(table, &listing)).collect()).await
    }
}

fn own_files<'a>(table: &'a Object, listing: &'a [ObjectMeta]) -> impl Iterator<Item = Path> + 'a {
    listing.iter().map(|file| file.location.clone()).filter(|path| write_id(&table.id, path).is_some())
}
