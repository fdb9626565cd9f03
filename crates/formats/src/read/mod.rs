//! Files to rows, in two passes. The first looks at every value to choose the column types, so a value late in a file
//! can't be misread. The second reads. A workbook is read as the CSV that it is turned into, and XML as JSON.

mod csv;
mod excel;
mod hive_text;
mod input;
mod ipc;
mod json;
mod spelling;
mod typed;
mod xml;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};
use weir_core::connectors::Share;
use weir_core::{Code, Error, Result, Rows, runtime};

pub use self::hive_text::HiveText;
pub use self::input::{Content, FileKind, Input};
pub use self::spelling::Guess;
use crate::Format;

/// Settles what a file leaves open.
#[derive(Debug, Clone, Default, Serialize, Deserialize, clap::Args, utoipa::IntoParams)]
#[serde(deny_unknown_fields)]
#[group(id = "reading")]
#[command(next_help_heading = "Reading the file")]
pub struct Options {
    /// Whether 03/04/2026 is in April, if the file does not tell
    #[arg(long, value_name = "BOOL")]
    pub day_first: Option<bool>,
    /// Whether 1,234 is a little more than one, if the file does not tell
    #[arg(long, value_name = "BOOL")]
    pub decimal_comma: Option<bool>,
    /// What separates the fields of a CSV file
    #[arg(long, value_name = "CHARACTER")]
    pub separator: Option<char>,
    /// Whether a row names the columns. If not, they are column1, column2 and so on
    #[arg(long, value_name = "BOOL")]
    pub header: Option<bool>,
    /// Whether to leave out a last row that is labelled Total
    #[arg(long, value_name = "BOOL")]
    pub skip_totals: Option<bool>,
    /// Of a text file that is not in UTF-8, such as windows-1252
    #[arg(long)]
    pub encoding: Option<String>,
    /// Of a workbook, in place of its first one with data
    #[arg(long)]
    pub sheet: Option<String>,
    /// The member of a JSON document, or the XML element, that holds the rows, such as data.items
    #[arg(long)]
    pub records: Option<String>,
    #[serde(skip)]
    #[arg(skip)]
    pub hive: Option<HiveText>,
}

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// One or more files of one format, as a table.
pub struct Reader {
    pub schema: SchemaRef,
    pub rows: usize,
    inputs: Vec<Input>,
    options: Options,
    method: Method,
}

enum Method {
    Csv(Vec<Arc<csv::Spellings>>),
    Json(Arc<json::Shape>),
    Typed,
    Hive(HiveText),
}

impl Reader {
    /// The first pass. `known` are the columns of a table that the rows are for, whose text and decimals are read as
    /// they are written.
    pub async fn survey(inputs: Vec<Input>, options: Options, known: &Schema) -> Result<Self> {
        let own = options.clone();
        let convert = move |input: Input| {
            let converted = match input.kind.format {
                Format::Xlsx => excel::as_csv(&input, &own),
                Format::Xml => xml::as_json(&input, &own),
                Format::Json | Format::Ndjson if own.records.is_some() => json::member(&input, &own),
                _ => return Ok(input),
            };
            converted.map_err(input.blame())
        };
        let inputs: Vec<_> = runtime::run_blocking(|| inputs.into_iter().map(convert).collect()).await?;
        let (schema, rows, method) = match inputs.first().map(|input| input.kind.format) {
            // Its types are declared, so nothing is read, and the number of its rows is a guess.
            _ if let Some(text) = &options.hive => {
                (text.schema(), inputs.len() * 100_000, Method::Hive(text.clone()))
            }
            Some(Format::Csv | Format::ExcelCsv | Format::Xlsx) => {
                let (schema, rows, spellings) = csv::survey(&inputs, &options, known).await?;
                (schema, rows, Method::Csv(spellings))
            }
            Some(Format::Json | Format::Ndjson | Format::Xml) => {
                let (inputs, options) = (inputs.clone(), options.clone());
                let (shape, rows) = runtime::run_blocking(move || json::survey(&inputs, &options)).await?;
                (Schema::new(shape.fields(known)).into(), rows, Method::Json(shape.into()))
            }
            Some(Format::Arrow | Format::Parquet | Format::Orc) | None => {
                let inputs = inputs.clone();
                let (schema, rows) = runtime::run_blocking(move || typed::survey(&inputs)).await?;
                (schema, rows, Method::Typed)
            }
        };
        Ok(Self { schema, rows, inputs, options, method })
    }

    /// The second pass over one of the files, in its order. `columns` are some of the schema's, and one that the file
    /// lacks is NULL.
    pub fn read(&self, file: usize, columns: SchemaRef, share: Option<&Share>) -> Batches {
        let (input, options) = (self.inputs[file].clone(), self.options.clone());
        let (own, count) = share.map_or((0, 1), |share| (share.index as usize, share.count as usize));
        let (blame, has_many_files) = (input.blame(), self.inputs.len() >= 4 * count);
        let batches = match &self.method {
            Method::Csv(spellings) if !has_many_files => {
                csv::read(input, options, spellings[file].clone(), columns, move |block| {
                    (file + block) % count == own
                })
            }
            _ if file % count != own => Box::pin(futures::stream::empty()),
            Method::Csv(spellings) => csv::read(input, options, spellings[file].clone(), columns, |_| true),
            Method::Json(shape) => json::read(input, options, shape.clone(), columns),
            Method::Hive(text) => text.clone().read(input, options, columns),
            Method::Typed => typed::read(input, columns),
        };
        Box::pin(batches.map_err(blame))
    }
}

/// One local file. Also gives the number of its rows.
pub async fn read_file(
    file: std::fs::File,
    kind: FileKind,
    options: Options,
    known: SchemaRef,
) -> Result<(Rows, usize)> {
    let reader = Reader::survey(vec![Input::of_file(file, kind)], options, &known).await?;
    Ok((Rows { batches: reader.read(0, reader.schema.clone(), None), schema: reader.schema }, reader.rows))
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Code::InvalidValue.error(error)
}
