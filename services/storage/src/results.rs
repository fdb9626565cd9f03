//! The results of jobs, as Arrow files under `jobs/<job>/`.

use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use futures::TryStreamExt;
use object_store::path::Path;
use weir_core::storage::ResultPart;
use weir_core::{Result, Rows};

use crate::warehouse::{Warehouse, below};

impl Warehouse {
    fn part_path(&self, part: &ResultPart) -> Result<Path> {
        below(&self.job_folder(&part.job)?, &format!("{}.arrows", part.number))
    }

    pub(crate) async fn keep_result(&self, part: &ResultPart, mut rows: Rows) -> Result<()> {
        let mut writer = StreamWriter::try_new(Vec::new(), &rows.schema)?;
        while let Some(batch) = rows.batches.try_next().await? {
            writer.write(&batch)?;
        }
        self.put(&self.part_path(part)?, writer.into_inner()?.into()).await
    }

    pub(crate) async fn read_result(&self, part: &ResultPart) -> Result<Rows> {
        let reader =
            StreamReader::try_new(std::io::Cursor::new(self.read(&self.part_path(part)?).await?), None)?;
        Ok(Rows::new(reader.schema(), futures::stream::iter(reader).err_into()))
    }

    pub(crate) async fn drop_result(&self, job: &str) -> Result<()> {
        let files = self.files.list(&self.job_folder(job)?).await?;
        self.delete(files.into_iter().map(|file| file.location).collect()).await
    }
}
