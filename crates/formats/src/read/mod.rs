//! CSV and JSON to rows, in two passes. The first looks at every value to choose the column types,
//! so a value late in a file can't be misread. The second reads.

mod csv;
mod file;
mod json;
mod layout;
mod records;
mod spelling;

use std::io::BufRead;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use serde::Deserialize;
use weir_core::Result;

pub use file::{FileKind, read_file};
pub use spelling::Guess;

use self::layout::Sheet;
use crate::Format;

/// Settles what a file leaves ambiguous.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub struct Options {
    /// Whether 03/04/2026 is in April.
    pub day_first: Option<bool>,
    /// Whether 1,234 is a little more than one.
    pub decimal_comma: Option<bool>,
    pub separator: Option<char>,
    /// Without one, the columns are `column1`, `column2` and so on.
    pub header: Option<bool>,
}

/// The first pass, over one or more files that make up a table.
pub enum Survey {
    Csv(csv::Survey),
    Json(json::Shape),
}

impl Survey {
    /// `None` for the formats that carry their own types.
    pub fn new(format: Format) -> Option<Self> {
        match format {
            Format::Csv => Some(Self::Csv(csv::Survey::default())),
            Format::Json | Format::Ndjson => Some(Self::Json(json::Shape::default())),
            Format::Arrow | Format::Parquet => None,
        }
    }

    /// Returns the number of rows in the file.
    pub fn add(&mut self, file: impl BufRead, options: Options) -> Result<usize> {
        match self {
            Self::Csv(survey) => survey.add(file, options),
            Self::Json(shape) => json::survey(shape, file),
        }
    }

    /// `known` are the columns of a table that the rows are for. Its text and decimals are read as they are written.
    pub fn finish(self, options: Options, known: &Schema) -> Result<Reader> {
        let (schema, spellings) = match self {
            Self::Csv(survey) => {
                survey.finish(options, known).map(|(schema, spellings)| (schema, Some(spellings)))?
            }
            Self::Json(shape) => (Schema::new(shape.fields(known)).into(), None),
        };
        Ok(Reader { schema, spellings, options })
    }
}

/// The second pass.
#[derive(Debug)]
pub struct Reader {
    pub schema: SchemaRef,
    spellings: Option<csv::Spellings>,
    options: Options,
}

impl Reader {
    /// Reads `columns`, which are some of the schema's. One that the file lacks is NULL.
    pub fn read(
        &self,
        file: impl BufRead,
        columns: &SchemaRef,
        emit: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        match &self.spellings {
            Some(spellings) => csv::read(Sheet::open(file, self.options)?, columns, spellings, emit),
            None => json::read(file, columns, emit),
        }
    }
}

fn unreadable(error: std::io::Error) -> weir_core::Error {
    weir_core::Code::InvalidValue.error(error)
}

fn skip_byte_order_mark(file: &mut impl BufRead) -> Result<()> {
    if file.fill_buf().map_err(unreadable)?.starts_with("\u{feff}".as_bytes()) {
        file.consume(3);
    }
    Ok(())
}
