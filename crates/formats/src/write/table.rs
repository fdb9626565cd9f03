//! Rows as an aligned table for a terminal.

use arrow::array::{Array, RecordBatch};
use async_stream::try_stream;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use weir_core::{Result, Rows};

use super::{Chunks, csv, json};

/// The columns are as wide as these first rows need. Later rows stream.
const MEASURED_ROWS: usize = 10_000;

pub fn table(rows: Rows) -> Chunks {
    let stream = try_stream! {
        let mut first = vec![rows.schema.fields().iter().map(|field| printable(field.name())).collect::<Vec<_>>()];
        let mut batches = rows.batches.fuse();
        while first.len() <= MEASURED_ROWS {
            let Some(batch) = batches.try_next().await? else { break };
            first.extend(cells(&batch)?);
        }
        let measure = |(index, field): (usize, &arrow::datatypes::FieldRef)| Column {
            width: first.iter().map(|row| row[index].chars().count()).max().unwrap_or(0),
            numeric: field.data_type().is_numeric(),
        };
        let columns: Vec<_> = rows.schema.fields().iter().enumerate().map(measure).collect();
        let rule: Vec<_> = columns.iter().map(|column| "-".repeat(column.width + 2)).collect();
        let rule = Bytes::from(format!("+{}+\n", rule.join("+")));
        for chunk in [rule.clone(), lines(&first[..1], &columns), rule.clone(), lines(&first[1..], &columns)] {
            yield chunk;
        }
        while let Some(batch) = batches.try_next().await? {
            yield lines(&cells(&batch)?, &columns);
        }
        yield rule;
    };
    stream.boxed()
}

struct Column {
    width: usize,
    numeric: bool,
}

fn lines(rows: &[Vec<String>], columns: &[Column]) -> Bytes {
    let mut out = String::new();
    for row in rows {
        for (cell, column) in row.iter().zip(columns) {
            let padding = " ".repeat(column.width.saturating_sub(cell.chars().count()));
            let (left, right) = if column.numeric { (&padding, cell) } else { (cell, &padding) };
            out.extend(["| ", left, right, " "]);
        }
        out += "|\n";
    }
    out.into()
}

fn cells(batch: &RecordBatch) -> Result<Vec<Vec<String>>> {
    let mut rows = vec![Vec::new(); batch.num_rows()];
    for (column, array) in batch.schema_ref().fields().iter().zip(json::unwrapped(batch.columns())?) {
        let (nulls, append) =
            (array.logical_nulls(), csv::value(column, &array, |text, out| out.extend(text))?);
        for (index, row) in rows.iter_mut().enumerate() {
            let mut text = Vec::new();
            match &nulls {
                Some(nulls) if nulls.is_null(index) => text.extend(b"NULL"),
                _ => append(index, &mut text)?,
            }
            row.push(printable(&String::from_utf8_lossy(&text)));
        }
    }
    Ok(rows)
}

/// Data must not steer the terminal.
fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() { shown.extend(letter.escape_default()) } else { shown.push(letter) }
    }
    shown
}
