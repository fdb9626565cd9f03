//! Readers and writers of the formats that Weir exchanges with users.

pub mod flight;
pub mod read;
pub mod write;

use weir_core::{Code, Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    Ndjson,
    Csv,
    /// CSV for a spreadsheet: it says that it is UTF-8, and no text in it can start a formula.
    ExcelCsv,
    Arrow,
    Parquet,
    /// Read from any workbook of Excel or OpenDocument.
    Xlsx,
    Xml,
    Orc,
}

use Format::*;

impl Format {
    pub const READ: [Self; 8] = [Json, Ndjson, Csv, Arrow, Parquet, Xlsx, Xml, Orc];
    pub const WRITTEN: [Self; 7] = [Json, Ndjson, Csv, Arrow, Parquet, Xlsx, ExcelCsv];

    pub fn name(self) -> &'static str {
        match self {
            Json => "json",
            Ndjson => "ndjson",
            Csv => "csv",
            ExcelCsv => "excel-csv",
            Arrow => "arrow",
            Parquet => "parquet",
            Xlsx => "xlsx",
            Xml => "xml",
            Orc => "orc",
        }
    }

    pub fn media_type(self) -> &'static str {
        match self {
            Json => "application/json",
            Ndjson => "application/x-ndjson",
            Csv | ExcelCsv => "text/csv",
            Arrow => "application/vnd.apache.arrow.stream",
            Parquet => "application/vnd.apache.parquet",
            Xlsx => "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
            Xml => "application/xml",
            Orc => "application/vnd.apache.orc",
        }
    }

    /// For a hint.
    pub fn media_types(formats: &[Self]) -> String {
        let types: Vec<_> =
            formats.iter().filter(|format| **format != ExcelCsv).map(|format| format.media_type()).collect();
        types.join(", ")
    }

    pub fn of_media_type(media_type: &str) -> Option<Self> {
        match media_type.to_lowercase().as_str() {
            "text/xml" => Some(Xml),
            "text/tab-separated-values" => Some(Csv),
            "application/vnd.apache.arrow.file" => Some(Arrow),
            other => Self::READ.into_iter().find(|format| format.media_type() == other),
        }
    }

    pub fn of_extension(extension: &str) -> Option<Self> {
        match extension.to_lowercase().as_str() {
            "tsv" => Some(Csv),
            "jsonl" => Some(Ndjson),
            "arrows" | "feather" | "ipc" => Some(Arrow),
            "xlsm" | "xls" | "ods" | "excel" => Some(Xlsx),
            other => Self::READ.into_iter().find(|format| format.name() == other),
        }
    }

    /// For a `format` option of something that reads.
    pub fn to_read(name: &str) -> Result<Self> {
        Self::of_extension(name).ok_or_else(|| unknown(name, &Self::READ))
    }

    pub fn to_write(name: &str) -> Result<Self> {
        let known = Self::WRITTEN.into_iter().find(|format| format.name().eq_ignore_ascii_case(name));
        known.ok_or_else(|| unknown(name, &Self::WRITTEN))
    }
}

fn unknown(name: &str, known: &[Format]) -> Error {
    let names: Vec<_> = known.iter().map(|format| format.name()).collect();
    Code::BadRequest
        .error(format!("unknown format {name}"))
        .with_hint(format!("use one of {}", names.join(", ")))
}
