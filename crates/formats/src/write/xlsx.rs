//! Rows as a workbook. Text is written as text, so none becomes a formula, and so is a value that a cell would round.

use std::io::{Read, Seek};

use arrow::array::Array;
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use rust_xlsxwriter::{ExcelDateTime, Format, Workbook, Worksheet, XlsxError};
use weir_core::{Code, Error, Result, Rows, runtime};

use super::{Chunks, csv, json};

const MAX_ROWS: usize = 1_048_575;
const EXACT_DIGITS: usize = 15;
const CHUNK_BYTES: u64 = 256 << 10;

fn failed(error: impl std::fmt::Display) -> Error {
    Code::InvalidValue.error(format!("the result can't be written as xlsx: {error}"))
}

struct Styles {
    date: Format,
    timestamp: Format,
}

fn cell(
    sheet: &mut Worksheet,
    (row, column): (u32, u16),
    text: &str,
    data_type: &DataType,
    styles: &Styles,
) -> Result<(), XlsxError> {
    let digits = || {
        text.trim_start_matches(['-', '0', '.'])
            .trim_end_matches(['0', '.'])
            .bytes()
            .filter(u8::is_ascii_digit)
            .count()
    };
    let number = || text.parse::<f64>().ok().filter(|number| number.is_finite());
    // A cell keeps no more than milliseconds, and no day before 1900.
    let moment = || {
        ExcelDateTime::parse_from_str(text)
            .ok()
            .filter(|_| text.trim_end_matches(['Z', '0']).len() <= 23 && text >= "1900-03")
    };
    match data_type {
        DataType::Boolean => sheet.write_boolean(row, column, text == "true"),
        _ if data_type.is_numeric()
            && let Some(number) =
                number().filter(|_| data_type.is_floating() || digits() <= EXACT_DIGITS) =>
        {
            sheet.write_number(row, column, number)
        }
        DataType::Date32 if let Some(day) = moment() => {
            sheet.write_datetime_with_format(row, column, day, &styles.date)
        }
        DataType::Timestamp(..) if let Some(time) = moment() => {
            sheet.write_datetime_with_format(row, column, time, &styles.timestamp)
        }
        _ => sheet.write_string(row, column, text),
    }
    .map(drop)
}

pub(super) fn workbook(mut rows: Rows) -> Chunks {
    runtime::produce_blocking(move |output| {
        let (mut book, mut count) = (Workbook::new(), 0);
        let sheet = book.add_worksheet_with_constant_memory().map_err(failed)?;
        let styles = Styles {
            date: Format::new().set_num_format("yyyy-mm-dd"),
            timestamp: Format::new().set_num_format("yyyy-mm-dd hh:mm:ss"),
        };
        for (column, field) in (0..=u16::MAX).zip(rows.schema.fields()) {
            sheet
                .write_string_with_format(0, column, field.name(), &Format::new().set_bold())
                .map_err(failed)?;
            sheet.set_column_width(column, 19).map_err(failed)?;
        }
        sheet.set_freeze_panes(1, 0).map_err(failed)?;
        let next = async |rows: &mut Rows| tokio::select! { batch = rows.batches.try_next() => batch, error = output.closed() => Err(error) };
        while let Some(batch) = tokio::runtime::Handle::current().block_on(next(&mut rows))? {
            if count + batch.num_rows() > MAX_ROWS {
                return Err(Code::TooLarge
                    .error(format!("a sheet holds at most {MAX_ROWS} rows"))
                    .with_hint("use csv or parquet"));
            }
            let (arrays, fields) = (json::unwrapped(batch.columns())?, rows.schema.fields());
            let values = fields.iter().zip(&arrays).map(|(field, array)| {
                Ok((array.logical_nulls(), csv::value(field, array, |text, out| out.extend(text))?))
            });
            let (values, mut text) = (values.collect::<Result<Vec<_>>>()?, Vec::new());
            for row in 0..batch.num_rows() {
                count += 1;
                for (column, ((nulls, append), field)) in (0..).zip(values.iter().zip(fields)) {
                    if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                        text.clear();
                        append(row, &mut text)?;
                        cell(
                            sheet,
                            (count as u32, column),
                            &String::from_utf8_lossy(&text),
                            field.data_type(),
                            &styles,
                        )
                        .map_err(|error| failed(format!("row {count}, column {}: {error}", field.name())))?;
                    }
                }
            }
        }
        let mut file = tempfile::tempfile().map_err(failed)?;
        book.save_to_writer(&mut file).map_err(failed)?;
        file.rewind().map_err(failed)?;
        loop {
            let mut chunk = Vec::new();
            if file.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk).map_err(failed)? == 0 {
                return Ok(());
            }
            output.blocking_send(chunk.into())?;
        }
    })
}
