//! Hive's text tables: a row on each line, with no quotes and no header. Every column is read as text.

use std::io::{BufRead, BufReader};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use weir_core::{BATCH_ROWS, runtime, types};

use super::{Batches, Input, Options, unreadable};

#[derive(Debug, Clone)]
pub struct HiveText {
    pub separator: char,
    /// The text that stands for NULL.
    pub null: String,
    pub skipped_lines: usize,
    pub columns: Vec<String>,
}

impl HiveText {
    pub(super) fn schema(&self) -> SchemaRef {
        types::schema_of(self.columns.iter().map(|name| (name, DataType::Utf8)))
    }

    /// As in Hive, a short row ends in NULLs.
    pub(super) fn read(self, input: Input, options: Options, columns: SchemaRef) -> Batches {
        runtime::produce_blocking(move |output| {
            let mut lines = BufReader::new(input.text(&options)?).lines().skip(self.skipped_lines).peekable();
            while lines.peek().is_some() {
                let lines =
                    lines.by_ref().take(BATCH_ROWS).collect::<Result<Vec<_>, _>>().map_err(unreadable)?;
                let rows: Vec<Vec<_>> =
                    lines.iter().map(|line| line.split(self.separator).collect()).collect();
                let column = |field: &FieldRef| {
                    let place = self.columns.iter().position(|name| name == field.name());
                    let values = rows.iter().map(|row| row.get(place?).filter(|text| **text != self.null));
                    Arc::new(values.collect::<StringArray>()) as ArrayRef
                };
                let count = RecordBatchOptions::new().with_row_count(Some(rows.len()));
                output.blocking_send(RecordBatch::try_new_with_options(
                    columns.clone(),
                    columns.fields().iter().map(column).collect(),
                    &count,
                )?)?;
            }
            Ok(())
        })
    }
}
