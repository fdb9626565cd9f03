//! Rows to bytes.

mod csv;
mod json;
mod scalar;
mod table;
mod xlsx;

use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use async_stream::try_stream;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde::Deserialize;
use weir_core::shape::Whole;
use weir_core::{Code, Result, Rows, runtime, types};

pub use table::table;

use crate::Format;

/// How JSON holds integers and decimals.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Numbers {
    /// A number where a double holds it, else a string.
    #[default]
    Auto,
    String,
    Number,
}

pub type Chunks = BoxStream<'static, Result<Bytes>>;

/// Below this, handing a batch to another thread costs more than encoding it.
const PARALLEL_ROWS: usize = 1024;
const PARQUET_GROUP_ROWS: usize = 128 * 1024;

/// JSON is an array of objects, unless the rows have another [`Whole`].
pub fn encode(rows: Rows, format: Format, numbers: Numbers) -> Chunks {
    let constant = |text: &'static str| stream::iter([Ok(Bytes::from(text))]);
    match format {
        Format::Json => {
            let (whole, mut first) = (Whole::of(rows.schema.metadata()), true);
            let [open, close] = match whole {
                Whole::List => ["[", "]"],
                Whole::Map => ["{", "}"],
                Whole::Value => ["", ""],
            };
            let objects =
                each_batch(rows, move |batch| json::rows(batch, numbers, [b",", b""], whole == Whole::Map))
                    .map_ok(move |chunk| chunk.slice(usize::from(std::mem::take(&mut first))..));
            constant(open).chain(objects).chain(constant(close)).boxed()
        }
        Format::Ndjson => {
            each_batch(rows, move |batch| json::rows(batch, numbers, [b"", b"\n"], false)).boxed()
        }
        Format::Csv => separated(rows, csv::field),
        Format::ExcelCsv => constant("\u{feff}").chain(separated(rows, csv::inert_field)).boxed(),
        Format::Xlsx => xlsx::workbook(plain(rows)),
        Format::Xml | Format::Orc => {
            stream::iter([Err(Code::Unsupported.error(format!("{} is only read", format.name())))]).boxed()
        }
        Format::Arrow => arrow(plain(rows)).boxed(),
        Format::Parquet => parquet(plain(rows)).boxed(),
    }
}

fn separated(rows: Rows, escape: csv::Escape) -> Chunks {
    let header = csv::header(&rows.schema, escape);
    stream::iter([Ok(header.into())]).chain(each_batch(rows, move |batch| csv::lines(batch, escape))).boxed()
}

fn plain(rows: Rows) -> Rows {
    let schema = types::plain_schema(&rows.schema);
    rows.cast(schema)
}

/// Encodes batches side by side, and keeps their order.
fn each_batch(
    rows: Rows,
    encode: impl Fn(&RecordBatch) -> Result<Vec<u8>> + Copy + Send + 'static,
) -> impl Stream<Item = Result<Bytes>> {
    let encoded =
        rows.batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).map_ok(move |batch| {
            let large = batch.num_rows() >= PARALLEL_ROWS;
            let work = async move { encode(&batch).map(Bytes::from) };
            async move { if large { runtime::run(work).await } else { work.await } }
        });
    encoded.try_buffered(runtime::threads() + 1)
}

fn arrow(mut rows: Rows) -> impl Stream<Item = Result<Bytes>> {
    try_stream! {
        let mut writer = StreamWriter::try_new(Vec::new(), &rows.schema)?;
        while let Some(batch) = rows.batches.try_next().await? {
            writer.write(&batch)?;
            yield std::mem::take(writer.get_mut()).into();
        }
        yield writer.into_inner()?.into();
    }
}

fn parquet(mut rows: Rows) -> impl Stream<Item = Result<Bytes>> {
    let failed = |error| Code::InvalidValue.error(format!("the result can't be written as Parquet: {error}"));
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(PARQUET_GROUP_ROWS))
        .build();
    try_stream! {
        let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema, Some(properties)).map_err(failed)?;
        while let Some(batch) = rows.batches.try_next().await? {
            writer.write(&batch).map_err(failed)?;
            if !writer.inner().is_empty() {
                yield std::mem::take(writer.inner_mut()).into();
            }
        }
        yield writer.into_inner().map_err(failed)?.into();
    }
}
