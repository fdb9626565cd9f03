//! One local file, of any format, as rows.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};

use arrow::array::RecordBatchReader;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::{FileReader, StreamReader};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use weir_core::{BATCH_ROWS, Code, Result, Rows, runtime};

use super::{Options, Survey, unreadable};
use crate::Format;

#[derive(Debug, Clone, Copy)]
pub struct FileKind {
    pub format: Format,
    pub compression: FileCompressionType,
}

impl FileKind {
    pub fn uncompressed(format: Format) -> Self {
        Self { format, compression: FileCompressionType::UNCOMPRESSED }
    }

    /// Reads a name such as `orders.csv.gz`, and also returns `orders`.
    pub fn of_name(name: &str) -> Option<(&str, Self)> {
        let (rest, last) = name.rsplit_once('.')?;
        let Some(compression) =
            last.parse::<FileCompressionType>().ok().filter(FileCompressionType::is_compressed)
        else {
            return Some((rest, Self::uncompressed(Format::of_extension(last)?)));
        };
        let (stem, extension) = rest.rsplit_once('.')?;
        let format = Format::of_extension(extension).filter(|format| Survey::new(*format).is_some())?;
        Some((stem, Self { format, compression }))
    }

    pub fn text(self, bytes: impl Read + Send + 'static) -> Result<impl BufRead + Send> {
        Ok(BufReader::with_capacity(256 << 10, self.compression.convert_read(bytes)?))
    }
}

/// Also returns the number of rows, where it is known. For `known`, see [`Survey::finish`].
pub async fn read_file(
    mut file: File,
    kind: FileKind,
    options: Options,
    known: SchemaRef,
) -> Result<(Rows, Option<usize>)> {
    runtime::run_blocking(move || {
        let not_valid = |error: &dyn std::fmt::Display| {
            Code::InvalidValue.error(format!("the data is not valid {}: {error}", kind.format.name()))
        };
        file.rewind().map_err(unreadable)?;
        let Some(mut survey) = Survey::new(kind.format) else {
            let (reader, count) = binary_reader(file, kind.format).map_err(|error| not_valid(&error))?;
            let schema = reader.schema();
            let batches = runtime::produce_blocking(move |output| {
                reader.into_iter().try_for_each(|batch| output.blocking_send(batch?))
            });
            return Ok((Rows { schema, batches }, count));
        };
        let count = survey.add(kind.text(file.try_clone().map_err(unreadable)?)?, options)?;
        let reader = survey.finish(options, &known)?;
        let schema = reader.schema.clone();
        file.rewind().map_err(unreadable)?;
        let batches = runtime::produce_blocking(move |output| {
            reader.read(kind.text(file)?, &reader.schema, |batch| output.blocking_send(batch))
        });
        Ok((Rows { schema, batches }, Some(count)))
    })
    .await
}

type Batches = Box<dyn RecordBatchReader + Send>;

fn binary_reader(
    mut file: File,
    format: Format,
) -> Result<(Batches, Option<usize>), Box<dyn std::error::Error>> {
    if format == Format::Parquet {
        let reader = ParquetRecordBatchReaderBuilder::try_new(file)?.with_batch_size(BATCH_ROWS);
        let count = reader.metadata().file_metadata().num_rows() as usize;
        return Ok((Box::new(reader.build()?), Some(count)));
    }
    let mut magic = [0; 6];
    file.read_exact(&mut magic).and_then(|()| file.rewind())?;
    Ok(match &magic {
        b"ARROW1" => (Box::new(FileReader::try_new_buffered(file, None)?), None),
        _ => (Box::new(StreamReader::try_new_buffered(file, None)?), None),
    })
}
